"""The quoting and escaping conventions that the table writer and the reader share."""

import polars as pl

QUOTED_PATTERN = r'^"(?:[^"]|"")*"$'
# Text that already starts with apostrophes is escaped too, which makes the escape reversible.
_FORMULA_PATTERN = r"^'*(\s*[=+\-@]|[\t\r])"
_NUMBER_PATTERN = r"^[+-]?\d+(\.\d+)?$"


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix an apostrophe to each value of `text` that a spreadsheet would evaluate as a formula."""
    return pl.when(_requires_escape(text)).then("'" + text).otherwise(text).name.keep()


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Invert `escape_formulas`. Any other leading apostrophe is part of the value."""
    unescaped = text.str.strip_prefix("'")
    return pl.when(_requires_escape(unescaped)).then(unescaped).otherwise(text).name.keep()


def unquote_cells(text: pl.Expr, condition: pl.Expr | bool = True) -> pl.Expr:
    """Remove the quotes that enclose a whole cell of `text`, where `condition` holds."""
    stripped = text.str.strip_chars()
    content = stripped.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    return pl.when(condition & stripped.str.contains(QUOTED_PATTERN)).then(content).otherwise(text).name.keep()


def _requires_escape(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_NUMBER_PATTERN)
