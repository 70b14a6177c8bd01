"""Delimited text: TSV, CSV and SIF."""

import io
import itertools
import re
from collections.abc import Callable
from pathlib import Path

import polars as pl

from torsor.errors import DataError
from torsor.graph.limits import check_column_count
from torsor.graph.reading.escaping import unescape_formulas, unquote_cells
from torsor.graph.reading.formats.separator import SEPARATOR_NAMES, detect_separator, parse_separator, split_lines
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import OVERFLOW_COLUMNS, PREVIEW_ROWS, HeaderTest, RawTable, count_filled
from torsor.io.compression import get_format_suffix, get_stem
from torsor.io.parse_errors import translate_parse_errors
from torsor.io.text import read_text

# A line 0 makes row indices equal line numbers, and stops Polars from taking a label like "x^2" for a zlib stream.
_LINE_ZERO = b"0\n"


def get_part_stem(path: Path) -> str:
    """Return the stem of `path` without the part number that a bulk export adds: `roles` for `roles-part001.csv`."""
    return re.sub(r"[-_]part[-_]?\d+$", "", get_stem(path))


def find_header_file(path: Path) -> Path | None:
    """Return the file that holds the header of `path`, as `roles_header.csv` does for `roles.csv` in Neo4j imports."""
    candidates = (path.with_name(f"{get_part_stem(path)}{mark}header{get_format_suffix(path)}") for mark in "-_")
    return next(filter(Path.is_file, candidates), None)


def read_delimited(path: Path, options: ReaderOptions, has_header: HeaderTest, min_width: int) -> RawTable:
    """Open the delimited text file `path`. `has_header` and `min_width` guide the detection of its separator."""
    header_path = find_header_file(path)
    prefix = read_text(header_path, options.encoding).partition(b"\n")[0] + b"\n" if header_path else _LINE_ZERO
    text, first_row = read_text(path, options.encoding, prefix=prefix), 0 if header_path else 1
    if b'"' in text:  # Polars rejects a space after a closing quote
        text = text.replace(b'" \n', b'"\n')
    lines = [line.decode().rstrip("\n") for line in itertools.islice(io.BytesIO(text), first_row, PREVIEW_ROWS + 1)]
    suffix = get_format_suffix(path)
    # Under a header of more than three columns, the further cells of SIF are attributes and not more targets.
    if suffix == ".sif" and not has_header([row for row in split_lines(lines, "\t") if count_filled(row) > 3]):
        return _read_sif(path, text, lines, has_header)
    if options.separator is None:
        separator = detect_separator(path, lines, has_header, min_width)
    else:
        separator = parse_separator(options.separator)
    preview = split_lines(lines, separator)
    width = max(map(len, preview), default=0)
    check_column_count(width, path)

    def load(indices: list[int]) -> pl.DataFrame:
        if separator == " ":
            rows = _read_lines(text).select("row", cells=pl.col("line").str.extract_all(r"\S+"))
            return rows.select("row", *(pl.col("cells").list.get(i, null_on_oob=True).alias(str(i)) for i in indices))
        with translate_parse_errors(path, "CSV"):
            try:
                return (
                    _scan_cells(text, separator, width + OVERFLOW_COLUMNS).select("row", *map(str, indices)).collect()
                )
            except pl.exceptions.PolarsError:
                _validate_quoting(path, text, separator)
                raise

    decoders: list[Callable[[pl.Expr], pl.Expr]] = []
    if b'"' in text and separator != " ":
        # The CSV parser has removed the quotes, except from a cell that starts with a space.
        decoders.append(lambda cells: unquote_cells(cells, separator == "\t" or cells.str.starts_with(" ")))
    if suffix == ".csv" and b"'" in text:
        decoders.append(unescape_formulas)
    return RawTable(
        str(path),
        f"{SEPARATOR_NAMES[separator]}-separated text",
        preview,
        load,
        first_row,
        overflow_columns=OVERFLOW_COLUMNS,
        decoders=tuple(decoders),
        allows_decimal_comma=separator != ",",
        is_clean=text.isascii() and not any(mark.encode() in text for mark in '" \t\v\f' if mark != separator),
        paths=(header_path,) if header_path else (),
    )


def _scan_cells(text: bytes, separator: str, width: int) -> pl.LazyFrame:
    cells = pl.scan_csv(
        text,
        has_header=False,
        separator=separator,
        quote_char=None if separator == "\t" else '"',
        schema=dict.fromkeys(map(str, range(width)), pl.String),
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    )
    return cells.with_row_index("row").slice(1)


def _read_lines(text: bytes) -> pl.DataFrame:
    return pl.read_lines(text, row_index_name="row").slice(1)


def _validate_quoting(path: Path, text: bytes, separator: str) -> None:
    cell = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
    malformed = _read_lines(text).filter(~pl.col("line").str.contains(f"^{cell}(?:[{separator}]{cell})*$"))
    if len(malformed):
        raise DataError(
            f"{path}, line {malformed['row'][0]}: a quote is misplaced. In CSV, a cell that contains a quote or the "
            'separator is enclosed in quotes, with no space outside them and inner quotes doubled: "3"" disc".'
        )


def _read_sif(path: Path, text: bytes, lines: list[str], has_header: HeaderTest) -> RawTable:
    """Read Cytoscape's format: a source, a relation and any number of targets. Spaces separate only if no tab does."""
    separator = "\t" if b"\t" in text else " "
    line, cells = pl.col("line"), pl.col("cells")
    split = line.str.strip_chars_end().str.split("\t") if separator == "\t" else line.str.extract_all(r"\S+")
    rows = _read_lines(text).filter(~line.str.starts_with("# ")).select("row", cells=split)
    isolated_count = rows.filter(cells.list.len() == 1, cells.list.first() != "").height
    edges = (
        rows.filter(cells.list.len() > 1)
        .select("row", cells.list.get(0).alias("0"), cells.list.get(1).alias("1"), cells.list.slice(2).alias("2"))
        .explode("2", empty_as_null=True)
    )
    preview = [row[:3] if count_filled(row) > 1 else [] for row in split_lines(lines, separator)]
    has_schema = not has_header(preview)  # without a header, the format fixes the column order
    return RawTable(
        str(path),
        "SIF",
        [["source", "relation", "target"]] if has_schema else preview,
        lambda indices: edges.select("row", *map(str, indices)),
        first_row=0 if has_schema else 1,
        has_schema=has_schema,
        decoders=(unquote_cells,),
        notes=(f"{path}: nodes without an edge skipped: {isolated_count:,}.",) if isolated_count else (),
    )
