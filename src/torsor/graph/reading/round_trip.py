"""Tells a writer when a table needs a header in order to be read back unchanged."""

import polars as pl

from torsor.errors import DataError
from torsor.graph.reading.columns import ColumnMap, find_first_content_row
from torsor.graph.reading.formats.frames import read_python_object
from torsor.graph.reading.headers import has_edge_header
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.plausibility import validate_column_order, validate_first_row
from torsor.graph.reading.raw_table import PREVIEW_ROWS
from torsor.graph.reading.roles import ROLES


def requires_header(triples: pl.DataFrame) -> bool:
    """Return whether `triples`, written as TSV without a header, would be misread or rejected."""
    if triples.width > len(ROLES):
        return True
    table = read_python_object(triples.head(PREVIEW_ROWS).rows())
    columns = ColumnMap(dict(zip(ROLES, range(3), strict=True)), 0, None, 3, is_positional=True)
    try:
        validate_first_row(table, triples.with_row_index("row"))
        validate_column_order(table, columns, triples)
    except DataError:
        return True
    return has_edge_header(table.preview, ReaderOptions()) or find_first_content_row(table.preview) > 0
