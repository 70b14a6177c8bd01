"""Reading of one table of triples."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from torsor.errors import DataError
from torsor.graph.reading.cells import OVERFLOW, load_cells, reject_overflow, reject_rows, validate_labels
from torsor.graph.reading.columns import ColumnMap, resolve_columns
from torsor.graph.reading.entity_types import select_types
from torsor.graph.reading.formats import open_table
from torsor.graph.reading.formats.frames import read_python_object
from torsor.graph.reading.headers import has_edge_header
from torsor.graph.reading.layouts import DEFAULT_EDGE_LAYOUT
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.plausibility import validate_column_order, validate_first_row
from torsor.graph.reading.raw_table import RawTable, count_filled, format_cells
from torsor.graph.reading.roles import DEFAULT_RELATION, ROLES, SIDES, TYPE_ROLES
from torsor.graph.reading.values import DEFAULT_WEIGHT, parse_dates, parse_negated, parse_undirected, parse_weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TripleTable:
    """The triples of one source, and the tables of entities and relations that the source embeds."""

    source: str
    triples: pl.DataFrame
    """`head`, `relation` and `tail`, with any of their types and names, `weight`, `date` and `is_undirected`."""
    notes: list[str]
    has_relation: bool
    """Whether the source has a relation column."""
    entities: RawTable | None
    relations: RawTable | None
    paths: tuple[Path, ...]


def read_label_rows(source: Any, options: ReaderOptions) -> pl.DataFrame:
    """Return the labels and types in every row of `source`, in order."""
    reader = _TripleReader(open_table(source, options, lambda rows: has_edge_header(rows, options)), options)
    cells = reader.read_labels(DEFAULT_RELATION, check_plausibility=False)
    for note in reader.notes:
        logger.info(note)
    return cells.select(role for role in (*ROLES, *TYPE_ROLES) if role in cells.columns)


def read_triple_table(
    source: Any, options: ReaderOptions, *, check_plausibility: bool = True, default_relation: str = DEFAULT_RELATION
) -> TripleTable:
    """Read the triples that a table states, with their weights, dates and directions.

    Args:
        source: A path or an in-memory object.
        options: The reader options.
        check_plausibility: Whether to reject an improbable reading. The checks need a representative table.
        default_relation: The relation of the edges for which the table gives none.

    Raises:
        DataError: The table is malformed, ambiguous or implausible.
    """
    table = open_table(source, options, lambda rows: has_edge_header(rows, options))
    reader = _TripleReader(table, options)
    cells = reader.read_labels(default_relation, check_plausibility)
    if reader.columns:
        reader.notes.insert(0, _describe_reading(table, reader.columns, len(cells), default_relation))
        cells = reader.parse_values(cells, reader.columns)
    return TripleTable(
        table.source,
        cells.drop("row"),
        [*reader.notes, *table.notes],
        has_relation=reader.columns is None or "relation" in reader.columns.indices,
        entities=reader.entities or table.entities,
        relations=table.relations,
        paths=table.paths,
    )


@dataclass
class _TripleReader:
    table: RawTable
    options: ReaderOptions
    columns: ColumnMap | None = None
    entities: RawTable | None = None
    notes: list[str] = field(default_factory=list)

    def read_labels(self, default_relation: str, check_plausibility: bool) -> pl.DataFrame:
        table = self.table
        if table.is_blank:
            if table.width + table.overflow_columns and (table.load([0])["0"].str.strip_chars() != "").any():
                raise DataError(f"{table.source} starts with {len(table.preview)} blank rows. Remove them.")
            return pl.DataFrame(schema={"row": pl.UInt32} | dict.fromkeys(ROLES, pl.String))
        self.columns = columns = resolve_columns(table, self.options)
        cells = self._drop_non_data_rows(load_cells(table, columns, _create_layout_flags(columns)), columns)
        if "is_literal" in cells.columns:
            cells = self._extract_literals(cells, columns)
        if "relation" in cells.columns and (columns.layout.allows_blank_relation or table.entities):
            self._add_count(cells["relation"].null_count(), f"edges without a relation, read as {default_relation!r}")
            cells = cells.with_columns(pl.col("relation").fill_null(default_relation))
        cells = self._drop_invalid_rows(cells, columns)
        if "head_type" in cells.columns:
            is_untyped = not any(cells[role].count() for role in TYPE_ROLES)
            cells = cells.drop(TYPE_ROLES) if is_untyped else cells.with_columns(map(select_types, cells[TYPE_ROLES]))
        elif columns.id_spaces:
            cells = cells.with_columns(pl.lit(columns.id_spaces.get(s), pl.String).alias(f"{s}_type") for s in SIDES)
        validate_labels(table, cells)
        is_header_guessed = bool(table.paths) and columns.header is None and self.options.header is None
        if check_plausibility and is_header_guessed and (note := validate_first_row(table, cells)):
            self._add_note(note)
        if check_plausibility and self.options.columns is None:
            validate_column_order(table, columns, cells)
        return cells if "relation" in cells.columns else cells.with_columns(relation=pl.lit(default_relation))

    def parse_values(self, cells: pl.DataFrame, columns: ColumnMap) -> pl.DataFrame:
        if "negated" in cells.columns:
            is_negated = parse_negated(self.table, cells)
            self._add_count(int(is_negated.sum()), "negated rows skipped")
            cells = cells.filter(~is_negated).drop("negated")
        if "weight" in cells.columns:
            name = columns.get_name(columns.indices["weight"])
            self._add_note(f"triples are weighted by column {name}; --weight-column none ignores it")
            self._add_count(cells["weight"].null_count(), f"blank weights read as {DEFAULT_WEIGHT:g}")
            cells = cells.with_columns(parse_weights(self.table, cells))
        if "date" in cells.columns:
            dates = parse_dates(cells["date"])
            if self.options.date_column is not None:
                problem = "expected a date like 2024-01-31, a year or an integer time step."
                reject_rows(self.table, cells, pl.lit(dates).is_null(), problem, "date")
            if dates.has_nulls():
                self._add_note("the dates were ignored, since not every row has one like 2024-01-31")
            cells = cells.drop("date") if dates.has_nulls() else cells.with_columns(dates)
        # `is_undirected` is absent, or null, where the input does not state a direction.
        sources = [pl.lit(parse_undirected(self.table, cells))] if "directed" in cells.columns else []
        if columns.layout.undirected_prefix:
            sources.append(pl.col("relation").str.starts_with(columns.layout.undirected_prefix))
        if self.table.directed is not None:
            sources.append(pl.lit(not self.table.directed))
        return (
            cells.with_columns(is_undirected=pl.coalesce(sources)).drop("directed", strict=False) if sources else cells
        )

    def _drop_non_data_rows(self, cells: pl.DataFrame, columns: ColumnMap) -> pl.DataFrame:
        table, roles = self.table, [role for role in ROLES if role in columns.indices]
        conditions = [pl.col("is_comment")] if "is_comment" in cells.columns else []
        if columns.layout.has_entity_rows:
            self.entities = table
            conditions.append(pl.all_horizontal(pl.col(SIDES).is_null()))
        elif not (table.has_schema and table.row_unit == "row"):  # a frame has missing values, but no blank lines
            conditions.append(is_blank := pl.all_horizontal(pl.col(roles).is_null()))
            if columns.width > len(roles):  # other cells of such a row may be filled
                self._add_count(cells.select(is_blank.sum()).item(), "rows without any part of a triple skipped")
        if columns.header and not table.has_schema:  # concatenated files repeat their header
            names = dict(enumerate(columns.header))
            conditions.append(pl.all_horizontal(pl.col(r).eq_missing(names.get(columns.indices[r])) for r in roles))
        if conditions and cells.select(pl.any_horizontal(conditions).any()).item():
            cells = cells.filter(~pl.any_horizontal(conditions))
        return cells.drop("is_comment", strict=False)

    def _extract_literals(self, cells: pl.DataFrame, columns: ColumnMap) -> pl.DataFrame:
        literals = cells.filter("is_literal")
        self._add_count(len(literals), "statements with a literal value skipped")
        text = pl.col("tail").str.replace(r"^'(.*)'@[\w-]+$", "$1").str.replace_all(r"\\(['\"|])", "$1")
        roles = columns.layout.literal_roles
        values = {role: pl.when(pl.col("relation") == relation).then(text) for relation, role in roles.items()}
        self.entities = read_python_object(
            literals.filter(pl.col("relation").is_in(list(roles))).select(id="head", **values)
        )
        return cells.filter(~pl.col("is_literal")).drop("is_literal")

    def _drop_invalid_rows(self, cells: pl.DataFrame, columns: ColumnMap) -> pl.DataFrame:
        roles = [role for role in ROLES if role in columns.indices]
        is_incomplete = pl.any_horizontal(pl.col(roles).is_null())
        if self.options.skip_invalid_rows:
            is_invalid = is_incomplete | pl.col(OVERFLOW) if OVERFLOW in cells.columns else is_incomplete
            if len(invalid := cells.filter(is_invalid)):
                self._add_count(
                    len(invalid), f"invalid rows skipped (first: {self.table.row_unit} {invalid['row'][0]})"
                )
                cells = cells.filter(~is_invalid)
        reject_overflow(self.table, cells, columns)
        if any(cells[role].has_nulls() for role in roles):
            row = cells.filter(is_incomplete).row(0, named=True)
            found = format_cells([row[role] or "" for role in roles])
            missing = " and no ".join(role for role in roles if row[role] is None)
            raise self.table.create_error(
                row["row"],
                f"expected a {', a '.join(roles[:-1])} and a tail, but found {found} and no {missing}. "
                "--skip-invalid-rows skips and counts such rows.",
            )
        return cells.drop(OVERFLOW, strict=False)

    def _add_note(self, text: str) -> None:
        self.notes.append(f"{self.table.source}: {text}.")

    def _add_count(self, count: int, description: str) -> None:
        if count:
            self._add_note(f"{description}: {count:,}")


def _create_layout_flags(columns: ColumnMap) -> dict[str, pl.Expr]:
    layout, flags = columns.layout, {}
    if layout.comment_prefix:
        flags["is_comment"] = pl.col("0").str.starts_with(layout.comment_prefix)
    if layout.literal_patterns:
        head, tail = (pl.col(str(columns.indices[side])).str for side in SIDES)
        flags["is_literal"] = pl.any_horizontal(
            tail.contains(pattern) & ~head.contains(pattern).any() for pattern in layout.literal_patterns
        )
    return flags


def _describe_reading(table: RawTable, columns: ColumnMap, row_count: int, default_relation: str) -> str:
    names = dict(enumerate(columns.header or []))
    layout = "" if columns.layout.name == DEFAULT_EDGE_LAYOUT.name else f" ({columns.layout.name} layout)"
    parts = [f"{row_count:,} rows read as {table.format_name}{layout}", *([] if names else ["no header"])]
    parts.append(", ".join(f"{role} = {names.get(i) or f'column {i + 1}'}" for role, i in columns.indices.items()))
    if "relation" not in columns.indices:
        parts.append(f"no relation column, so the relation is {default_relation!r}")
        if unused := [name for index, name in names.items() if name and index not in columns.indices.values()]:
            parts.append(f"ignored {format_cells(unused)}")
    if title_count := sum(count_filled(row) > 0 for row in table.preview[: columns.start]) - bool(names):
        parts.append(f"title rows skipped: {title_count}")
    return f"{table.source}: {'; '.join(parts)}."
