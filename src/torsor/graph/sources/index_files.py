"""The files in which OpenKE and DGL-KE map integer indices to labels."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from torsor.errors import DataError
from torsor.graph.reading.cells import load_cells, reject_overflow, reject_rows, validate_labels
from torsor.graph.reading.columns import ColumnMap, find_first_content_row
from torsor.graph.reading.formats import open_table
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.roles import SIDES

INDEXED_ROLES = {"entity_index": SIDES, "relation_index": ("relation",)}


def read_index_file(path: Path, column_order: str, encoding: str | None) -> pl.DataFrame:
    """Return the columns `index` and `label` of `path`, which has them in `column_order`, such as "label,index".

    Raises:
        DataError: A row is not an integer and a label, or repeats one of them.
    """
    table = open_table(path, ReaderOptions(encoding=encoding), lambda _: False, min_width=2)
    indices = {role: index for index, role in enumerate(column_order.split(","))}
    # The ICEWS data sets add columns, and OpenKE starts with the number of rows.
    columns = ColumnMap(indices, find_first_content_row(table.preview), None, max(2, table.width))
    cells = load_cells(table, columns).filter(pl.any_horizontal(pl.col("index", "label").is_not_null()))
    reject_overflow(table, cells, columns)
    is_valid = pl.col("index").str.contains(r"^\d+$").fill_null(False) & pl.col("label").is_not_null()
    reject_rows(table, cells, ~is_valid, f"expected the columns {column_order}, with an integer index.")
    for role in indices:
        reject_rows(table, cells, ~pl.col(role).is_first_distinct(), f"the {role} repeats an earlier one.", role)
    validate_labels(table, cells)
    return cells.select("index", "label")


def uses_indices(splits: Mapping[str, pl.DataFrame], roles: tuple[str, ...]) -> bool:
    """Return whether the columns `roles` hold only integers without leading zeros, unlike WordNet's offsets."""
    is_index = pl.all_horizontal(pl.col(roles).str.contains(r"^(0|[1-9]\d*)$").all())
    return all(triples.select(is_index).item() for triples in splits.values())


def replace_indices(triples: pl.DataFrame, roles: tuple[str, ...], mapping: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Return `triples` with the indices in the columns `roles` replaced by the labels of `mapping`.

    Raises:
        DataError: `mapping`, which was read from `path`, lacks an index.
    """
    for role in roles:
        labels = triples[role].replace_strict(mapping["index"], mapping["label"], default=None, return_dtype=pl.String)
        if labels.has_nulls():
            raise DataError(
                f"{path} has no index {triples[role].filter(labels.is_null())[0]}, which a triple has as its {role}. "
                "If the triples' columns are in another order, give --columns HEAD,RELATION,TAIL as positions from 1."
            )
        triples = triples.with_columns(labels)
    return triples
