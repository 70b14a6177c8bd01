"""Tables that already have columns: data frames, arrays, lists, Parquet and workbooks."""

__lazy_modules__ = ["narwhals"]

import io
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from torsor.errors import DataError, InvalidArgumentError, import_extra
from torsor.graph.limits import check_column_count
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import PREVIEW_ROWS, HeaderTest, RawTable
from torsor.io.compression import DECOMPRESSORS, read_blocks, validate_expansion
from torsor.io.parse_errors import translate_parse_errors

_BATCH_ROWS = 50_000
_COLLECTIONS = (list, tuple, set, frozenset, dict, np.ndarray)


def read_python_object(source: Any) -> RawTable:
    """Open a data frame, a two-dimensional array or an iterable of rows. Rows are numbered from 0."""
    if isinstance(source, pl.LazyFrame | pl.DataFrame):
        return create_frame_table("The data frame", "a data frame", source.lazy().collect(), first_row=-1)
    if not isinstance(source, list | tuple | np.ndarray):
        with translate_parse_errors("The data frame", "a table", nw.exceptions.NarwhalsError):
            frame = nw.from_native(source, pass_through=True)
        if isinstance(frame, nw.DataFrame | nw.LazyFrame):
            return _read_narwhals_frame(frame.collect() if isinstance(frame, nw.LazyFrame) else frame)
    if hasattr(source, "__array__") and (array := np.asarray(source)).ndim == 2:
        columns = [pl.Series(c) if c.dtype.kind in "iufU" else _convert_values(c.tolist()) for c in array.T]
        return _create_unnamed_table("The array", "an array", columns, first_row=0)
    if not isinstance(source, Iterable) or isinstance(source, Mapping | bytes):
        raise InvalidArgumentError(
            f"Expected a path, a data frame, an array, a list of triples or a graph, got {type(source).__name__}."
        )
    return read_rows("The list", "a list", source, first_row=0)


def read_rows(source: str, format_name: str, rows: Iterable[Any], first_row: int = 1) -> RawTable:
    """Open `rows`, which are all mappings or all sequences, and of which the first has the number `first_row`.

    The keys of a nested mapping become columns such as `start.id`.

    Raises:
        DataError: A row is not of the first row's kind.
    """
    batches: list[pl.DataFrame] = []
    nested_names, has_keys = set(), False
    for batch in itertools.batched(enumerate(rows, first_row), _BATCH_ROWS):
        has_keys = has_keys if batches else isinstance(batch[0][1], Mapping)
        columns: dict[str | int, list[Any]] = defaultdict(lambda: [None] * len(batch))  # noqa: B023
        for index, (row_number, row) in enumerate(batch):
            if not isinstance(row, Mapping if has_keys else tuple | list | np.ndarray):
                expected = "a mapping" if has_keys else "(head, relation, tail)"
                raise DataError(f"{source}, row {row_number}: expected {expected}, but found {row!r:.60}.")
            for name, value in _flatten_mapping(row) if isinstance(row, Mapping) else enumerate(row):
                columns[name][index] = value
                if type(value) is not str and isinstance(value, _COLLECTIONS):
                    nested_names.add(str(name))
            check_column_count(len(columns), source)
        batches.append(pl.DataFrame({str(name): _convert_values(values) for name, values in columns.items()}))
    check_column_count(len({name for batch in batches for name in batch.columns}), source)
    frame = pl.concat(batches, how="diagonal") if batches else pl.DataFrame()
    if has_keys:
        table = create_frame_table(source, format_name, frame, first_row - 1)
    else:
        table = _create_unnamed_table(source, format_name, frame.get_columns(), first_row)
    return replace(table, nested_columns=frozenset(map(frame.get_column_index, nested_names)))


def read_parquet(path: Path) -> RawTable:
    """Open the Parquet file `path`. Only the columns that get a role are decoded."""
    content = b"".join(read_blocks(path)) if path.suffix.lower() in DECOMPRESSORS else path
    with translate_parse_errors(path, "Parquet", OSError):
        return create_frame_table(str(path), "Parquet", pl.scan_parquet(content, glob=False), first_row=0)


def read_excel(path: Path, options: ReaderOptions, has_header: HeaderTest) -> RawTable:
    """Open `options.sheet` of the workbook `path`, or else its only sheet with a header, or with any content."""
    fastexcel = import_extra("fastexcel", "excel")
    content = b"".join(read_blocks(path))
    tables = {}
    error_types = (fastexcel.FastExcelError, zipfile.BadZipFile, NotImplementedError, ValueError)
    with translate_parse_errors(path, "a workbook", *error_types):
        if zipfile.is_zipfile(io.BytesIO(content)):
            members = zipfile.ZipFile(io.BytesIO(content)).infolist()
            validate_expansion(sum(member.file_size for member in members), len(content), path)
        workbook = fastexcel.read_excel(content)
        if options.sheet is not None and options.sheet not in workbook.sheet_names:
            raise DataError(f"{path} has no sheet {options.sheet!r}. Its sheets: {', '.join(workbook.sheet_names)}.")
        for name in [options.sheet] if options.sheet else workbook.sheet_names:
            cells = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            tables[name] = _create_unnamed_table(str(path), f"the sheet {name!r}", cells.get_columns(), first_row=1)
    non_blank = [name for name, table in tables.items() if not table.is_blank] or list(tables)[:1]
    candidates = [name for name in non_blank if has_header(tables[name].preview)] or non_blank
    if len(candidates) != 1:
        raise DataError(f"{path} has the sheets {', '.join(map(repr, candidates))}. Choose one with --sheet.")
    return tables[candidates[0]]


def create_frame_table(source: str, format_name: str, frame: pl.DataFrame | pl.LazyFrame, first_row: int) -> RawTable:
    """Wrap `frame`, whose header has the row number `first_row`."""
    schema = frame.collect_schema()

    def get_column(index: int) -> pl.Series:
        with translate_parse_errors(source, format_name, OSError):
            return frame.lazy().select(pl.nth(index)).collect().to_series()

    nested = [index for index, dtype in enumerate(schema.dtypes()) if dtype.is_nested()]
    return _create_named_table(source, format_name, schema.names(), get_column, first_row, nested)


def _read_narwhals_frame(frame: nw.DataFrame[Any]) -> RawTable:
    def get_column(index: int) -> pl.Series:
        column = frame[:, index]
        is_null = column.is_null().to_list()
        return _convert_values([None if null else value for value, null in zip(column.to_list(), is_null, strict=True)])

    first_values = frame.row(0) if len(frame) else ()
    nested = [index for index, value in enumerate(first_values) if isinstance(value, _COLLECTIONS)]
    return _create_named_table("The data frame", "a data frame", list(map(str, frame.columns)), get_column, -1, nested)


def _create_named_table(
    source: str,
    format_name: str,
    names: list[str],
    get_column: Callable[[int], pl.Series],
    first_row: int,
    nested_columns: list[int],
) -> RawTable:
    def load(indices: list[int]) -> pl.DataFrame:
        columns = [_cast_to_text(get_column(i), f"{source}: column {names[i]!r}").alias(str(i)) for i in indices]
        return pl.DataFrame(columns).with_row_index("row", first_row + 1)

    preview, nested = [[name.strip() for name in names]], frozenset(nested_columns)
    return RawTable(source, format_name, preview, load, first_row, True, row_unit="row", nested_columns=nested)


def _create_unnamed_table(source: str, format_name: str, columns: Sequence[pl.Series], first_row: int) -> RawTable:
    frame = pl.DataFrame([_cast_to_text(column, source).alias(str(index)) for index, column in enumerate(columns)])
    preview = [[(cell or "").strip() for cell in row] for row in frame.head(PREVIEW_ROWS).iter_rows()]

    def load(indices: list[int]) -> pl.DataFrame:
        return frame.select(map(str, indices)).with_row_index("row", first_row)

    return RawTable(source, format_name, preview, load, first_row, row_unit="row", allows_decimal_comma=True)


def _cast_to_text(column: pl.Series, source: str) -> pl.Series:
    """Integral floats lose their `.0`, because one missing value turns a column of integers into floats."""
    if column.dtype == pl.Object:
        return _convert_values(column.to_list())
    if column.dtype.is_float():
        number = pl.first().fill_nan(None)
        integral = pl.when(number == number.floor()).then(number.cast(pl.Int64, strict=False).cast(pl.String))
        return column.to_frame().select(pl.coalesce(integral, number.cast(pl.String))).to_series()
    with translate_parse_errors(source, "text"):
        return column.cast(pl.List(pl.String)).list.join("|") if column.dtype.is_nested() else column.cast(pl.String)


def _flatten_mapping(row: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if type(value) is dict:
            yield from ((f"{key}.{inner_key}", inner_value) for inner_key, inner_value in value.items())
        else:
            yield str(key), value


def _convert_values(values: list[Any]) -> pl.Series:
    try:
        return pl.Series([value if type(value) is str else _format_value(value) for value in values], dtype=pl.String)
    except UnicodeError as error:
        raise DataError(f"A label is not valid UTF-8 text: {error}.") from error


def _format_value(value: Any) -> str | None:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values in a list of rows
        return None
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(int(value) if float(value).is_integer() else value)
    if isinstance(value, _COLLECTIONS):
        return "|".join(map(str, value))
    return value.decode() if isinstance(value, bytes) else str(value)
