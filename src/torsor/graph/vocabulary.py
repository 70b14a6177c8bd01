"""The labels, names and types of a graph's entities and relations, and their ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from torsor.errors import DataError
from torsor.graph.name_lookup import EntityLookup, RelationLookup

ENTITY_SCHEMA = pl.Schema({"label": pl.String, "name": pl.String, "type": pl.String})
RELATION_SCHEMA = pl.Schema({"label": pl.String, "name": pl.String})
UNKNOWN_TYPE = "unknown"


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary:
    """Tables of entities and relations, in which a row's index is its id.

    Entities are sorted by type and label, so each type is one range of ids. Relations are sorted by label.
    Either every entity has a type or none has.
    """

    entities: pl.DataFrame
    relations: pl.DataFrame
    attributes: pl.DataFrame | None = None
    """Text columns such as `description`, with a row for each entity. Equality ignores them."""

    def __post_init__(self) -> None:
        if self.entities.schema != ENTITY_SCHEMA or self.relations.schema != RELATION_SCHEMA:
            raise DataError("A vocabulary needs string columns: label, name, type for entities; label, name otherwise.")
        if self.entities["type"].null_count() not in (0, self.n_entities):
            raise DataError("In a vocabulary, either every entity has a type or none has.")
        if self.attributes is not None and len(self.attributes) != self.n_entities:
            raise DataError(
                f"attributes has {len(self.attributes):,} rows, but there are {self.n_entities:,} entities."
            )
        label, type_name = pl.col("label"), pl.col("type")
        by_label = label > label.shift()
        by_type = (type_name > type_name.shift()) | ((type_name == type_name.shift()) & by_label)
        for table, is_sorted in ((self.entities, by_type if self.typed else by_label), (self.relations, by_label)):
            if table["label"].has_nulls() or not table.select(is_sorted.all()).item():
                raise DataError("A vocabulary's labels must be present, distinct and sorted.")

    @classmethod
    def from_tables(
        cls, entities: pl.DataFrame, relations: pl.DataFrame, attribute_columns: Sequence[str] = ("description",)
    ) -> "Vocabulary":
        """Create a vocabulary from tables of distinct labels in any order.

        Args:
            entities: `label`, and optionally `name`, `type` and attribute columns.
            relations: `label`, and optionally `name`.
            attribute_columns: The columns of `entities` to keep as `attributes`, unless absent or all null.
        """
        kept = [name for name in attribute_columns if name in entities.columns and entities[name].count()]
        entities = _select_string_columns(entities, [*ENTITY_SCHEMA, *kept])
        if entities["type"].count():
            entities = entities.with_columns(pl.col("type").fill_null(UNKNOWN_TYPE)).sort("type", "label").rechunk()
        else:
            entities = entities.sort("label").rechunk()
        relations = _select_string_columns(relations, list(RELATION_SCHEMA)).sort("label")
        return cls(entities.drop(kept), relations, entities.select(kept) if kept else None)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Vocabulary)
            and self.entities.equals(other.entities)
            and self.relations.equals(other.relations)
        )

    def __hash__(self) -> int:
        return hash((self.n_entities, self.n_relations))

    def __repr__(self) -> str:
        return f"Vocabulary({self.n_entities:,} entities, {len(self.types)} types, {self.n_relations:,} relations)"

    @property
    def n_entities(self) -> int:
        return self.entities.height

    @property
    def n_relations(self) -> int:
        return self.relations.height

    @cached_property
    def typed(self) -> bool:
        return self.entities["type"].null_count() < self.n_entities

    @cached_property
    def types(self) -> tuple[str, ...]:
        """The type names in id order. It is empty for an untyped graph."""
        return tuple(self.entities["type"].gather(self.type_starts[:-1])) if self.typed else ()

    @cached_property
    def type_starts(self) -> NDArray[np.int64]:
        """Type `i` has the ids from `type_starts[i]` up to `type_starts[i + 1]`. An untyped graph has one range."""
        sizes = self.entities["type"].rle().struct.field("len").to_list() if self.typed else [self.n_entities]
        return np.cumsum([0, *sizes], dtype=np.int64)

    @property
    def entities_with_attributes(self) -> pl.DataFrame:
        """The columns of `entities`, followed by those of `attributes`."""
        return self.entities if self.attributes is None else self.entities.hstack(self.attributes)

    def get_type_ids(self, ids: ArrayLike) -> NDArray[np.int32]:
        """Return the index in `types` of each entity id."""
        return (np.searchsorted(self.type_starts, np.asarray(ids), side="right") - 1).astype(np.int32)

    def find_entity_id(self, text: str, types: Sequence[int] | None = None, *, suggestions: bool = True) -> int:
        """Return the id of the entity whose label, `type:label` or case-insensitive name is `text`, in that order.

        Args:
            text: The label or name.
            types: The ids of the only types to search. None or an empty sequence searches every type.
            suggestions: Whether the error lists near matches, which scans every entity of `types`.

        Raises:
            UnknownNameError: No entity of `types` matches, or several do.
        """
        return self._entity_lookup.find_id(str(text), () if types is None else tuple(map(int, types)), suggestions)

    def find_relation_id(self, text: str) -> int:
        """Return the id of the relation whose label is `text`, or else whose name or label is `text` in any case.

        Raises:
            UnknownNameError: No relation matches, or several do.
        """
        return self._relation_lookup.find_id(str(text))

    def describe_ids(self, ids: ArrayLike, role: str) -> pl.DataFrame:
        """Return a row for each id, with `{role}`, `{role}_name` and, unless `role` is "relation", `{role}_type`."""
        table = self.relations if role == "relation" else self.entities
        rows = pl.Series(np.ravel(ids).astype(np.uint32))
        # Indexing a frame starts Polars' thread pool, which costs more than gathering a few rows column by column.
        names = role, f"{role}_name", f"{role}_type"
        return pl.DataFrame(
            [column[rows].alias(name) for column, name in zip(table.get_columns(), names, strict=False)]
        )

    def map_ids_to(self, other: "Vocabulary") -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return the id in `other`, or -1, for each entity id and for each relation id.

        When only one vocabulary has types, a label matches unless it occurs under several of those types.
        """
        keys = ["type", "label"] if self.typed and other.typed else ["label"]
        entities = look_up_ids(self.entities, other.entities.with_row_index("id").unique(keys, keep="none"), keys)
        if self.typed and not other.typed:
            entities = np.where(self.entities["label"].is_duplicated().to_numpy(), np.int32(-1), entities)
        return entities, look_up_ids(self.relations, other.relations.with_row_index("id"), ["label"])

    def union(self, other: "Vocabulary") -> "Vocabulary":
        """Return every entity and relation of both. This vocabulary's names and attributes take precedence.

        Raises:
            DataError: Only one vocabulary has types, and a label of the other occurs under several of them.
        """
        left, right = self.entities_with_attributes, other.entities_with_attributes
        if self.typed and not other.typed:
            right = _copy_types(right, left)
        elif other.typed and not self.typed:
            left = _copy_types(left, right)
        first_values = pl.all().drop_nulls().first()
        entities = pl.concat([left, right], how="diagonal").group_by("type", "label").agg(first_values)
        relations = pl.concat([self.relations, other.relations]).group_by("label").agg(first_values)
        return Vocabulary.from_tables(entities, relations, entities.drop(list(ENTITY_SCHEMA)).columns)

    @cached_property
    def _entity_lookup(self) -> EntityLookup:
        return EntityLookup(self.entities, self.types, self.type_starts.tolist())

    @cached_property
    def _relation_lookup(self) -> RelationLookup:
        return RelationLookup(self.relations)


def look_up_ids(rows: pl.DataFrame, numbered: pl.DataFrame, keys: list[str]) -> NDArray[np.int32]:
    """Return the `id` of the row of `numbered` that has the same `keys` as each of `rows`, or -1."""
    joined = rows.select(keys).join(numbered.select(*keys, "id"), on=keys, how="left", maintain_order="left")
    return joined["id"].cast(pl.Int32).fill_null(-1).to_numpy()


def _select_string_columns(table: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    absent = (pl.lit(None, pl.String).alias(name) for name in names if name not in table.columns)
    table = table.with_columns(absent)
    return pl.DataFrame([table[name].cast(pl.String) for name in names])


def _copy_types(untyped: pl.DataFrame, typed: pl.DataFrame) -> pl.DataFrame:
    joined = untyped.drop("type").join(typed.select("label", "type"), on="label", how="left")
    ambiguous = joined.filter(pl.col("label").is_duplicated())
    if len(ambiguous):
        raise DataError(f"{ambiguous['label'][0]!r} has several types. Add head_type and tail_type columns.")
    return joined.with_columns(pl.col("type").fill_null(UNKNOWN_TYPE))
