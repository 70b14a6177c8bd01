"""Loading, cleaning and validation of the cells of the columns that have a role."""

from collections.abc import Mapping

import polars as pl

from torsor.graph.limits import MAX_LABEL_BYTES
from torsor.graph.reading.columns import ColumnMap
from torsor.graph.reading.raw_table import OVERFLOW_COLUMNS, RawTable
from torsor.graph.reading.roles import ROLES, TYPE_ROLES

OVERFLOW = "has_extra_cells"
_CONTROL_CHARACTERS = ["\n", "\r", "\t", "\0"]
_LABEL_ROLES = (*ROLES, *TYPE_ROLES, "label", "type")


def load_cells(table: RawTable, columns: ColumnMap, flags: Mapping[str, pl.Expr] | None = None) -> pl.DataFrame:
    """Return `row` and a column of stripped text for each role, in which an empty cell is null.

    Args:
        table: The table.
        columns: The index of each role.
        flags: Further Boolean columns, computed from undecoded cells that are named by their index. The flag
            `OVERFLOW` is added if some row may have more than `columns.width` cells.
    """
    flags = dict(flags or {})
    available = table.width + table.overflow_columns
    indices = {role: index for role, index in columns.indices.items() if index < available}
    beyond = range(columns.width, min(available, columns.width + OVERFLOW_COLUMNS))
    flag_indices = (int(name) for flag in flags.values() for name in flag.meta.root_names())
    cells = table.load(sorted({*indices.values(), *beyond, *flag_indices}))
    cells = cells.slice(cells["row"].search_sorted(table.first_row + columns.start))
    if overflowing := [str(index) for index in beyond if cells[str(index)].count()]:
        flags[OVERFLOW] = pl.any_horizontal(pl.col(overflowing).str.strip_chars() != "")
    cells = cells.select(
        "row",
        *(
            (pl.col(str(indices[role])) if role in indices else pl.lit(None, pl.String)).alias(role)
            for role in columns.indices
        ),
        *(flag.fill_null(False).alias(name) for name, flag in flags.items()),
    )
    text = pl.selectors.by_name(list(indices)).as_expr()
    for decode in table.decoders:
        cells = cells.with_columns(decode(text))
    if table.is_clean:
        return cells
    cells = cells.with_columns(_clean_text(cells[role], is_label=role in _LABEL_ROLES) for role in indices)
    return cells.with_columns(pl.when(text != "").then(text).name.keep())


def reject_rows(table: RawTable, cells: pl.DataFrame, is_invalid: pl.Expr, problem: str, shown: str = "") -> None:
    """Raise `DataError` for the first row of `cells` where `is_invalid` holds, quoting its column `shown`."""
    index = cells.select(is_invalid.arg_true().first()).item()
    if index is not None:
        found = f" Found {(cells[shown][index] or '')[:60]!r}." if shown else ""
        raise table.create_error(cells["row"][index], problem + found)


def reject_overflow(table: RawTable, cells: pl.DataFrame, columns: ColumnMap) -> None:
    """Raise `DataError` for the first row of `cells` that has too many cells."""
    if OVERFLOW in cells.columns:
        problem = f"expected at most {columns.width} cells, but found more. Does a label contain the separator?"
        reject_rows(table, cells, pl.col(OVERFLOW), problem)


def validate_labels(table: RawTable, cells: pl.DataFrame) -> None:
    """Raise `DataError` if a label or a type in `cells` is too long or contains a control character."""
    labels = pl.selectors.by_name(_LABEL_ROLES, require_all=False).as_expr()
    is_invalid = labels.str.len_bytes() > MAX_LABEL_BYTES
    if not table.is_clean:
        is_invalid |= labels.str.contains_any(_CONTROL_CHARACTERS)
    for role in (column.name for column in cells.select(is_invalid.any()) if column.item()):
        text = pl.col(role).str
        reject_rows(table, cells, text.len_bytes() > MAX_LABEL_BYTES, f"the {role} is over {MAX_LABEL_BYTES:,} bytes.")
        # The usual cause is an unclosed quote, which makes the following rows part of one cell.
        problem = f"the {role} contains a tab, a line break or a NUL. Is a quote unclosed?"
        reject_rows(table, cells, text.contains_any(_CONTROL_CHARACTERS), problem, role)


def _clean_text(cells: pl.Series, is_label: bool) -> pl.Expr:
    text = pl.col(cells.name)
    if not is_label:
        text = text.str.replace_all(r"[\t\r\n\x00]+", " ")
    if (cells.str.len_bytes() != cells.str.len_chars()).any():
        text = text.str.replace_all("\ufeff", "", literal=True).str.normalize("NFC")
    return text.str.strip_chars()
