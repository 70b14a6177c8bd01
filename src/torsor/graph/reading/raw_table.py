"""The representation that every format is converted to before its header and columns are resolved."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from torsor.errors import DataError

PREVIEW_ROWS = 200
OVERFLOW_COLUMNS = 3
Rows = list[list[str]]
HeaderTest = Callable[[Rows], bool]
"""Returns whether some rows contain a known header. It selects a file's separator or a workbook's sheet."""


@dataclass(frozen=True)
class RawTable:
    """Text cells whose columns have no role yet."""

    source: str
    format_name: str
    preview: Rows
    """The first rows, with stripped cells. A missing cell is an empty string."""
    load: Callable[[list[int]], pl.DataFrame]
    """Returns the given columns, each named by its index, and `row`, the row number for messages."""
    first_row: int = 1
    """The row number of `preview[0]`."""
    has_schema: bool = False
    """Whether `preview[0]` is known to hold the column names, in which case `load` omits it."""
    row_unit: str = "line"
    overflow_columns: int = 0
    """The number of columns beyond `width` that `load` can return, to detect rows with too many cells."""
    decoders: tuple[Callable[[pl.Expr], pl.Expr], ...] = ()
    """Functions that remove the format's remaining quotes and escapes from loaded cells."""
    allows_decimal_comma: bool = False
    is_clean: bool = False
    """Whether every cell is known to be null or non-empty ASCII without white space."""
    nested_columns: frozenset[int] = frozenset()
    """The columns that hold lists, which `load` joins with `|`, or records."""
    directed: bool | None = None
    """The direction that a graph document declares for its edges."""
    entities: "RawTable | None" = None
    """The nodes of a graph document."""
    relations: "RawTable | None" = None
    paths: tuple[Path, ...] = ()
    """The files that were read."""
    notes: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return max(map(len, self.preview), default=0)

    @property
    def is_blank(self) -> bool:
        return not any(map(count_filled, self.preview))

    def sample_values(self, index: int, start: int) -> list[str]:
        """Return the non-empty values near the top of column `index`, from preview row `start` onwards."""
        if self.has_schema:
            return self.load([index])[str(index)].drop_nulls().head(PREVIEW_ROWS).to_list()
        return get_column_values(self.preview[start:], index)

    def create_error(self, row_number: int, problem: str) -> DataError:
        """Return an error that reports `problem` at `row_number`."""
        return DataError(f"{self.source}, {self.row_unit} {row_number}: {problem}")


def count_filled(row: list[str]) -> int:
    """Return the number of non-empty cells in `row`."""
    return sum(map(bool, row))


def get_column_values(rows: Rows, index: int) -> list[str]:
    """Return the non-empty cells of column `index` of `rows`."""
    return [row[index] for row in rows if index < len(row) and row[index]]


def format_cells(cells: list[str]) -> str:
    """Return a short, quoted list of the non-empty `cells` for a message."""
    quoted = [repr(cell[:40]) for cell in cells if cell]
    return ", ".join(quoted[:12]) + (", ..." if len(quoted) > 12 else "") or "none"
