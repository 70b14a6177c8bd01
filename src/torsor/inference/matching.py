"""Matches the labels of new triples with a model's entities and relations, by the rules that `predict` uses."""

import functools
import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from torsor.embeddings.model import EmbeddingModel
from torsor.errors import DataError, UnknownNameError, quote_text
from torsor.graph import Graph, Vocabulary
from torsor.graph.queries import Ids, Triples
from torsor.graph.vocabulary import UNKNOWN_TYPE, look_up_ids
from torsor.inference.labels import get_role_types

logger = logging.getLogger(__name__)

_NEW = -1
_MAX_LOGGED_MATCHES = 10
_TYPE_ADVICE = "Add head_type and tail_type columns"


def match_labels(embedding: EmbeddingModel, additions: Graph) -> Graph:
    """Return the triples of `additions` under the union of its vocabulary and that of `embedding`.

    An entity without a stated type is resolved among the types that its relation takes. If it matches no entity of any
    type, it is created with the only type that all of its relations take.

    Raises:
        DataError: A name is ambiguous or matches only an entity of another type, or a type cannot be inferred.
    """
    known, given = embedding.vocabulary, additions.vocabulary
    if given.typed and not known.typed:
        logger.info("The model has no entity types, so the types of the new triples are ignored.")
    relation_ids = np.array([_find_relation(known, label) for label in given.relations["label"]], np.int32)
    relations = given.relations.with_columns(_replace_matches(given.relations, known.relations, relation_ids, "label"))

    # One label can identify entities of different types in different slots, so each slot is resolved separately.
    triples = np.concatenate(list(additions.splits.values()))
    rows = [np.c_[triples[:, column], relation_ids[triples[:, 1]], np.full(len(triples), column)] for column in (0, 2)]
    slots, slot_indices = np.unique(np.concatenate(rows), axis=0, return_inverse=True)
    entities = _resolve_slots(embedding, given, slots)

    distinct_entities = entities.unique(["type", "label"], maintain_order=True)
    attribute_columns = [] if given.attributes is None else given.attributes.columns
    vocabulary = known.union(Vocabulary.from_tables(distinct_entities, relations.unique("label"), attribute_columns))
    keys = ["type", "label"] if vocabulary.typed else ["label"]
    heads, tails = look_up_ids(entities, vocabulary.entities.with_row_index("id"), keys)[slot_indices].reshape(2, -1)
    merged_relation_ids = look_up_ids(relations, vocabulary.relations.with_row_index("id"), ["label"])
    matched: Triples = np.stack([heads, merged_relation_ids[triples[:, 1]], tails], 1)
    train, valid, test = np.split(matched, np.cumsum([len(additions.train), len(additions.valid)]))
    undirected = tuple(relations["label"][given.find_relation_id(label)] for label in additions.undirected_relations)
    return replace(
        additions,
        vocabulary=vocabulary,
        train=train,
        valid=valid,
        test=test,
        false_triples={},
        stored_negatives={},
        dates=None,
        undirected_relations=undirected,
    )


def _replace_matches(rows: pl.DataFrame, known: pl.DataFrame, ids: Ids, column: str) -> pl.Series:
    """Return `column` of `rows`, with the value in `known` wherever `ids` is not `_NEW`."""
    return known[column].gather(np.maximum(ids, 0)).zip_with(pl.Series(ids != _NEW), rows[column])


def _find_relation(vocabulary: Vocabulary, text: str) -> int:
    try:
        return vocabulary.find_relation_id(text)
    except UnknownNameError as error:
        if text.lower() in {name.lower() for row in vocabulary.relations.iter_rows() for name in row if name}:
            raise DataError(str(error)) from None
        return _NEW


def _find_entity(vocabulary: Vocabulary, text: str, type_ids: tuple[int, ...]) -> int:
    try:
        return vocabulary.find_entity_id(text, type_ids, suggestions=False)
    except UnknownNameError as error:
        if error.suggestions:  # without `suggestions`, only an ambiguous name has any
            raise DataError(str(error)) from None
        return _NEW


def _resolve_slots(embedding: EmbeddingModel, given: Vocabulary, slots: np.ndarray) -> pl.DataFrame:
    """Return the entity row for each of `slots`: an id in `given`, a known relation id or `_NEW`, and a column."""
    known, entities = embedding.vocabulary, given.entities_with_attributes[slots[:, 0]]
    type_ids_by_name = {name.lower(): index for index, name in enumerate(known.types)}
    type_ids_by_name |= {name: index for index, name in enumerate(known.types)}

    @functools.cache
    def get_slot_types(relation: int, column: int) -> tuple[int, ...]:
        return tuple(get_role_types(embedding, relation, "tail" if column else "head") or range(len(known.types)))

    ids, types = np.full(len(slots), _NEW), list[str | None]([None] * len(slots))
    untyped_slots: dict[str, list[int]] = defaultdict(list)
    for index, (label, stated_type) in enumerate(entities.select("label", "type").iter_rows()):
        if known.typed and stated_type not in (None, UNKNOWN_TYPE):
            type_id = type_ids_by_name.get(stated_type, type_ids_by_name.get(stated_type.lower()))
            types[index] = stated_type if type_id is None else known.types[type_id]
            ids[index] = _NEW if type_id is None else _find_entity(known, label, (type_id,))
        else:
            ids[index] = _find_entity(known, label, get_slot_types(*slots[index, 1:].tolist()))
            if ids[index] == _NEW and known.typed:
                untyped_slots[label].append(index)
    for label, indices in untyped_slots.items():
        type_name = _infer_type(known, label, [get_slot_types(*slots[index, 1:].tolist()) for index in indices])
        for index in indices:
            types[index] = type_name

    entities = entities.with_columns(type=pl.Series(types, dtype=pl.String))
    resolved = entities.with_columns(
        _replace_matches(entities, known.entities, ids, name) for name in ("label", "type")
    )
    _log_name_matches(entities["label"], resolved)
    return resolved


def _infer_type(known: Vocabulary, label: str, slot_types: list[tuple[int, ...]]) -> str:
    """Return the type of the new entity `label`, whose slots take the type ids in `slot_types`."""
    try:
        known.find_entity_id(label, suggestions=False)
        has_other_type = True
    except UnknownNameError as error:
        has_other_type = bool(error.suggestions)
    if has_other_type:
        try:
            known.find_entity_id(label, slot_types[0])
        except UnknownNameError as error:
            raise DataError(f"{error} {_TYPE_ADVICE} to use that entity, or to create another.") from None
    candidates = sorted(set(slot_types[0]).intersection(*slot_types))
    if len(candidates) != 1:
        names = " or ".join(known.types[type_id] for type_id in candidates)
        cause = f"its relations allow {names}" if candidates else "its relations take no type in common"
        raise DataError(f"The type of the new entity {quote_text(label)} cannot be inferred: {cause}. {_TYPE_ADVICE}.")
    return known.types[candidates[0]]


def _log_name_matches(texts: pl.Series, resolved: pl.DataFrame) -> None:
    matches = resolved.select("label", "type", text=texts).filter(pl.col("label") != pl.col("text"))
    matches = matches.unique(maintain_order=True)
    for label, type_name, text in matches.head(_MAX_LOGGED_MATCHES).iter_rows():
        logger.info("%s is the existing %s %s.", quote_text(text), type_name or "entity", quote_text(label))
    if len(matches) > _MAX_LOGGED_MATCHES:
        logger.info("%d more names matched existing entities.", len(matches) - _MAX_LOGGED_MATCHES)
