"""Reading of tables that give the names, types and attributes of entities, or the names of relations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from torsor.errors import DataError
from torsor.graph.limits import MAX_COLUMNS
from torsor.graph.reading.cells import OVERFLOW, load_cells, reject_overflow, reject_rows, validate_labels
from torsor.graph.reading.columns import ColumnMap, find_first_content_row
from torsor.graph.reading.entity_types import select_types, select_types_from_labels
from torsor.graph.reading.formats import open_table
from torsor.graph.reading.headers import find_columns, match_name, strip_property_type
from torsor.graph.reading.layouts import ENTITY_LAYOUTS, ID_KEYS, INDEX_KEYS, EntityLayout
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import RawTable, Rows, count_filled, format_cells

ID_SPACE = "id_space"
_MAX_TITLE_ROWS = 20
_RESERVED_NAMES = ("row", "id", "label", "name", "type", "labels", "edge", ID_SPACE, OVERFLOW)


def open_entity_table(source: Any, encoding: str | None) -> RawTable:
    """Open the entity table in `source`, which may be the nodes of a graph document."""
    options = ReaderOptions(encoding=encoding)
    table = open_table(source, options, lambda rows: find_entity_header(rows) is not None, min_width=2)
    return replace(table.entities, paths=table.paths) if table.entities else table


def find_entity_header(rows: Rows) -> tuple[int, EntityLayout] | None:
    """Return the index in `rows` of the header of an entity table, with its layout, or None."""
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if len(row) > MAX_COLUMNS or any(count_filled(above) >= count_filled(row) for above in rows[:index]):
            continue
        for layout in ENTITY_LAYOUTS:
            keys = find_columns(row, layout.keys)
            has_id = layout.is_multi_file or find_columns(row, ID_KEYS)
            if keys and (has_id or any(find_columns(row, names, keys[:1]) for names in layout.columns.values())):
                return index, layout
    return None


def read_entity_table(table: RawTable, graph_labels: pl.Series) -> pl.DataFrame:
    """Return the column `label` of `table`, with any of `name`, `type`, `labels`, `ID_SPACE` and the attributes.

    Args:
        table: The table, which is id, name and type in that order if it has no header.
        graph_labels: A sample of the labels in the triples. It selects the key among several id and name columns.

    Raises:
        DataError: The table has no key column, or a row is malformed.
    """
    if table.is_blank:
        return pl.DataFrame(schema={"label": pl.String})
    columns = _resolve_entity_columns(table, graph_labels)
    cells = load_cells(table, columns)
    reject_overflow(table, cells, columns)
    if "edge" in cells.columns:
        cells = cells.filter(pl.col("edge").is_null())
    cells = cells.drop(OVERFLOW, "edge", strict=False).filter(pl.any_horizontal(pl.exclude("row").is_not_null()))
    reject_rows(table, cells, pl.col("label").is_null(), "expected an id, but the cell is empty.")
    if "type" in cells.columns:
        cells = cells.with_columns(select_types(cells["type"]))
    validate_labels(table, cells)
    return cells.drop("row").with_columns(pl.lit(space).alias(ID_SPACE) for space in columns.id_spaces.values())


def merge_entity_tables(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate results of `read_entity_table`, and derive `type` from property graph labels and id spaces."""
    entities = pl.concat(tables, how="diagonal")
    if "labels" in entities.columns:
        entities = entities.with_columns(select_types_from_labels(entities["labels"]))
    if sources := [name for name in ("labels", "type", ID_SPACE) if name in entities.columns]:
        entities = entities.with_columns(type=pl.coalesce(sources)).drop("labels", strict=False)
    # Nodes of different id spaces must stay distinct even if they have the same id and label.
    if ID_SPACE in entities.columns and entities.n_unique(["type", "label"]) < entities.n_unique([ID_SPACE, "label"]):
        entities = entities.with_columns(type=pl.coalesce(ID_SPACE, "type"))
    return entities


def _resolve_entity_columns(table: RawTable, graph_labels: pl.Series) -> ColumnMap:
    found = find_entity_header(table.preview)
    if found is None:
        start = find_first_content_row(table.preview)
        if table.has_schema or max(map(count_filled, table.preview)) > 3:
            raise DataError(
                f"{table.source}: an entity table needs a column named id, but it starts with "
                f"{format_cells(table.preview[start])}."
            )
        return ColumnMap({"label": 0, "name": 1, "type": 2}, start, None, 3)
    header_index, layout = found
    header, start = table.preview[header_index], header_index + 1
    keys = {
        i: match for pattern in layout.keys for i, name in enumerate(header) if (match := match_name(pattern, name))
    }

    def count_matches(index: int) -> int:
        values = load_cells(table, ColumnMap({"label": index}, start, header, len(header)))["label"]
        return int(graph_labels.is_in(values.implode()).sum())

    key = max(keys, key=count_matches) if len(keys) > 1 else next(iter(keys))
    indices = {"label": key}
    for role, patterns in layout.columns.items():
        if candidates := find_columns(header, patterns, indices.values()):
            indices[role] = candidates[0]
    for pattern in layout.columns.get("type", ()) if layout.type_prefix else ():
        for index in find_columns(header, [pattern]):
            if any(layout.type_prefix in value for value in table.sample_values(index, start)):
                indices["type"] = index
    if "name" not in indices and match_name(INDEX_KEYS, header[key]) and (ids := find_columns(header, ID_KEYS)):
        indices["name"] = ids[0]
    if "labels" in indices and "type" in indices:
        # In APOC's exports, `type` is a property or tells nodes from relationships. Elsewhere `labels` may be synonyms.
        is_apoc = "edge" in indices or any(v.startswith(":") for v in table.sample_values(indices["labels"], start))
        del indices["type" if is_apoc else "labels"]
    # The columns from `edge` onwards belong to the edge rows.
    for index, cell in enumerate(header[: indices.get("edge")]):
        name = strip_property_type(cell)
        is_ignored = not name or index in table.nested_columns or match_name(f"{INDEX_KEYS}|.*:ignore", name)
        if not is_ignored and index not in indices.values():
            indices.setdefault(f"{name}_attribute" if name in _RESERVED_NAMES else name.strip("^*"), index)
    space = keys[key].groupdict().get("space")
    return ColumnMap(indices, start, header, len(header), id_spaces={"label": space} if space else {})
