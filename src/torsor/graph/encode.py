"""Encoding of tables of labels as a graph of ids."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from torsor.errors import DataError
from torsor.graph.graph import Graph
from torsor.graph.numbering import factorize_rows
from torsor.graph.reading.roles import SIDES, TYPE_ROLES
from torsor.graph.triples import create_empty_triples, deduplicate_triples, merge_duplicates, pack_triples
from torsor.graph.vocabulary import ENTITY_SCHEMA, UNKNOWN_TYPE, Vocabulary, look_up_ids

_HELD_OUT_SPLITS = ("valid", "test")


def encode_graph(
    splits: Mapping[str, pl.DataFrame],
    entities: pl.DataFrame | None = None,
    relations: pl.DataFrame | None = None,
    notes: Sequence[str] = (),
) -> Graph:
    """Build a graph from tables of labels.

    Args:
        splits: The triples of `train`, and of any of `valid`, `test`, `valid_negatives` and `test_negatives`.
        entities: `label`, with any of `name`, `type` and attribute columns.
        relations: `label` and `name`.
        notes: The start of the graph's notes.

    Raises:
        DataError: An entity's type is ambiguous, or `entities` has none of the graph's labels.
    """
    notes = list(notes)
    splits = {name: triples for name, triples in splits.items() if len(triples)}
    has_row_types = any("head_type" in triples.columns for triples in splits.values())
    if has_row_types:
        splits = _fill_missing_types(splits, entities)
    keys = ["type", "label"] if has_row_types else ["label"]
    endpoints = pl.concat(
        (_select_side(triples, side) for side in SIDES for triples in splits.values()), how="diagonal"
    )
    distinct, codes = factorize_rows(endpoints)
    relation_labels = pl.concat(triples.select(label="relation") for triples in splits.values())
    attribute_columns = [] if entities is None else [name for name in entities.columns if name not in ENTITY_SCHEMA]
    vocabulary = Vocabulary.from_tables(
        _build_entity_table(distinct, entities, keys, attribute_columns, notes),
        _join_names(relation_labels.unique(), relations, ["label"]),
        attribute_columns,
    )
    rows = np.empty((len(relation_labels), 3), np.int32)
    rows[:, ::2] = look_up_ids(distinct, vocabulary.entities.with_row_index("id"), keys)[codes].reshape(2, -1).T
    rows[:, 1] = look_up_ids(relation_labels, vocabulary.relations.with_row_index("id"), ["label"])
    offsets = np.cumsum([len(triples) for triples in splits.values()])[:-1]
    ids = {name: triples.copy() for name, triples in zip(splits, np.split(rows, offsets), strict=True)}
    weights, dates = (
        {name: triples[column].to_numpy() for name, triples in splits.items() if column in triples.columns}
        for column in ("weight", "date")
    )
    sizes = vocabulary.n_entities, vocabulary.n_relations
    train = deduplicate_triples(ids["train"], *sizes)
    train_weights, train_dates = weights.get("train"), dates.get("train")
    if train_weights is not None or train_dates is not None:
        packed = pack_triples(ids["train"], *sizes)
        train_weights = merge_duplicates(packed, train_weights, np.maximum)
        train_dates = merge_duplicates(packed, train_dates, np.minimum)
    return Graph(
        vocabulary,
        train,
        ids.get("valid", create_empty_triples()),
        ids.get("test", create_empty_triples()),
        weights=train_weights,
        false_triples={name: ids[f"{name}_negatives"] for name in _HELD_OUT_SPLITS if f"{name}_negatives" in ids},
        notes=tuple(notes),
        held_out_weights={name: weights[name] for name in _HELD_OUT_SPLITS if name in weights},
        dates=train_dates,
        repeats=len(ids["train"]) - len(train),
    )


def _select_side(triples: pl.DataFrame, side: str) -> pl.DataFrame:
    """Return the `label`, and the `type` and `name` if present, of the entities on one side."""
    names = {side: "label", f"{side}_type": "type", f"{side}_name": "name"}
    return triples.select(pl.col(old).alias(new) for old, new in names.items() if old in triples.columns)


def _fill_missing_types(splits: dict[str, pl.DataFrame], entities: pl.DataFrame | None) -> dict[str, pl.DataFrame]:
    """Fill each missing type with the one that other rows, or `entities`, give the same label."""
    splits = {
        name: triples.with_columns(pl.lit(None, pl.String).alias(c) for c in TYPE_ROLES if c not in triples.columns)
        for name, triples in splits.items()
    }
    if not any(triples[column].has_nulls() for triples in splits.values() for column in TYPE_ROLES):
        return splits
    sources = [_select_side(triples, side) for triples in splits.values() for side in SIDES]
    if entities is not None and "type" in entities.columns:
        sources.append(entities)
    types = pl.concat(source.select("label", "type").drop_nulls().unique() for source in sources).unique()
    ambiguous = types.filter(pl.col("label").is_duplicated())
    types = types.unique("label", keep="none")
    for name, triples in splits.items():
        for side, column in zip(SIDES, TYPE_ROLES, strict=True):
            untyped = _select_side(triples, side).filter(pl.col("type").is_null())
            _reject_ambiguous_types(ambiguous.join(untyped, on="label", how="semi"))
            inferred = pl.col(side).replace_strict(types["label"], types["type"], default=UNKNOWN_TYPE)
            splits[name] = triples = triples.with_columns(pl.col(column).fill_null(inferred))
    return splits


def _reject_ambiguous_types(entities: pl.DataFrame) -> None:
    if len(entities):
        label = entities["label"].sort()[0]
        types = " and ".join(entities.filter(pl.col("label") == label)["type"].sort())
        raise DataError(
            f"The label {label!r} has the types {types}, and a triple does not say which it means. "
            "Give the triples head_type and tail_type columns."
        )


def _build_entity_table(
    distinct: pl.DataFrame, listed: pl.DataFrame | None, keys: list[str], attribute_columns: list[str], notes: list[str]
) -> pl.DataFrame:
    entities = _merge_names(distinct, keys) if "name" in distinct.columns else distinct
    if listed is None:
        return entities
    join_keys = [key for key in keys if key in listed.columns and listed[key].count()]
    used = listed.join(entities, on=join_keys, how="semi", maintain_order="left")
    if used.is_empty():
        raise DataError(
            f"The entity table lists none of the graph's entities: it has labels like {listed['label'][0]!r}, "
            f"and the triples have labels like {entities['label'].min()!r}. --entities none ignores the table."
        )
    if len(used) < len(listed):
        notes.append(f"{len(listed) - len(used):,} rows of the entity table occur in no triple and were skipped.")
    if "type" in used.columns and "type" not in keys:
        types = used.select("label", "type").drop_nulls().unique()
        _reject_ambiguous_types(types.filter(pl.col("label").is_duplicated()))
        entities = entities.join(types, on="label", how="left")
        if 0 < len(types) < len(entities):
            notes.append(f"{len(entities) - len(types):,} entities have no type and were typed {UNKNOWN_TYPE!r}.")
    entities = _join_names(entities, used, join_keys)
    if attribute_columns:
        attributes = used.group_by(join_keys).agg(pl.col(name).drop_nulls().first() for name in attribute_columns)
        entities = entities.join(attributes, on=join_keys, how="left")
    return entities


def _merge_names(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return one row for each key. Different names are joined in sorted order, so row order does not matter."""
    if not rows.select(keys).is_duplicated().any():
        return rows.select(*keys, "name")
    names = pl.col("name").drop_nulls().unique().sort().str.join("|")
    return rows.group_by(keys).agg(names).with_columns(pl.col("name").replace("", None))


def _join_names(rows: pl.DataFrame, listed: pl.DataFrame | None, keys: list[str]) -> pl.DataFrame:
    """Add the names in `listed` to `rows`, in preference to the names that `rows` has."""
    if listed is None or "name" not in listed.columns:
        return rows
    joined = rows.join(_merge_names(listed, keys).rename({"name": "listed_name"}), on=keys, how="left")
    names = pl.coalesce(column for column in ("listed_name", "name") if column in joined.columns)
    return joined.with_columns(name=names).drop("listed_name")
