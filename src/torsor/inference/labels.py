"""Resolves labels and names to ids, among the entity types that a relation takes, and formats ids for display."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from torsor.embeddings.model import EmbeddingModel
from torsor.errors import InvalidArgumentError, look_up_name, quote_text
from torsor.graph import Graph, Vocabulary
from torsor.graph.arrays import find_sorted_indices, sort_unique
from torsor.graph.queries import Ids, Triples

logger = logging.getLogger(__name__)

ROLES = ("head", "relation", "tail")
UNKNOWN_ID = -1
OPEN_SLOT = -2

type Candidates = str | Iterable[str] | None  # the name of an entity type, or a list of entities


def get_answer_types(embedding: EmbeddingModel, directed_relation: int) -> list[int] | None:
    """Return the ids of the types that answer `directed_relation` in the training triples.

    The result is `None`, which stands for every type, if the graph is untyped or the relation is not given.
    """
    if not embedding.vocabulary.typed or directed_relation < 0:
        return None
    constraints, first_ids = embedding.graph.index.type_constraints, embedding.vocabulary.type_starts[:-1]
    groups = constraints.get_group_ids(np.stack([first_ids, np.full_like(first_ids, directed_relation)], 1))
    return sorted({type_id for group in groups for type_id in constraints.groups[group]})


def get_role_types(embedding: EmbeddingModel, relation: int, role: str) -> list[int] | None:
    """Return the ids of the types that `relation` takes as its "head" or "tail", or `None` for every type."""
    is_head = role == "head" and relation >= 0
    return get_answer_types(embedding, relation + is_head * embedding.vocabulary.n_relations)


def get_type_members(vocabulary: Vocabulary, type_ids: Sequence[int] | None) -> Ids:
    """Return the entity ids of the sorted `type_ids`, or of every entity if it is `None`."""
    starts = vocabulary.type_starts
    ranges = [(0, vocabulary.n_entities)] if type_ids is None else [starts[i : i + 2] for i in type_ids]
    return np.concatenate([np.arange(start, stop, dtype=np.int32) for start, stop in ranges])


def has_valid_answer_type(graph: Graph, queries: Triples) -> np.ndarray:
    """Return whether the training triples show each answer's type for its relation and its query entity's type."""
    is_valid = np.ones(len(queries), bool)
    for indices, candidates in graph.index.type_constraints.group_queries(queries):
        is_valid[indices] = find_sorted_indices(candidates, queries[indices, 2]) >= 0
    return is_valid


def format_type_mismatch(vocabulary: Vocabulary, triple: Sequence[int]) -> str:
    """Return the error message for a triple whose relation never links the types of its head and tail."""
    head, relation, tail = map(int, triple)
    head_type, tail_type = (quote_text(vocabulary.entities["type"][entity]) for entity in (head, tail))
    label = quote_text(vocabulary.relations["label"][relation])
    return f"No training triple of {label} has a head of type {head_type} and a tail of type {tail_type}."


def find_type_id(vocabulary: Vocabulary, name: str) -> int:
    """Return the id of the entity type `name`, in any letter case. Raises `UnknownNameError` if there is none."""
    if not vocabulary.typed:
        raise InvalidArgumentError(f"The graph has no entity types, so {name!r} is not one. Give a list of entities.")
    if name in vocabulary.types:
        return vocabulary.types.index(name)
    return look_up_name("type", name, {type_name: index for index, type_name in enumerate(vocabulary.types)})


def resolve_triple(embedding: EmbeddingModel, head: str | None, relation: str | None, tail: str | None) -> Triples:
    """Return the result of `find_triple_ids`, and log the entities that matched."""
    triples = find_triple_ids(embedding, head, relation, tail)
    for role, entity_id in zip(("head", "tail"), triples[0, ::2].tolist(), strict=True):
        if entity_id != OPEN_SLOT:
            log_resolved_entity(embedding.vocabulary, role, entity_id)
    return triples


def find_triple_ids(embedding: EmbeddingModel, head: str | None, relation: str | None, tail: str | None) -> Triples:
    """Return one row of ids, with `OPEN_SLOT` for each argument that is `None`.

    Raises:
        UnknownNameError: The relation does not exist, or no entity of a type that it takes matches.
        InvalidArgumentError: The relation never links the head's type to the tail's type.
    """
    vocabulary = embedding.vocabulary
    relation_id = OPEN_SLOT if relation is None else vocabulary.find_relation_id(relation)
    entity_ids = {
        role: vocabulary.find_entity_id(text, get_role_types(embedding, relation_id, role))
        for role, text in (("head", head), ("tail", tail))
        if text is not None
    }
    triples = np.array([[entity_ids.get("head", OPEN_SLOT), relation_id, entity_ids.get("tail", OPEN_SLOT)]], np.int32)
    if triples.min() >= 0 and not has_valid_answer_type(embedding.graph, triples)[0]:
        raise InvalidArgumentError(format_type_mismatch(vocabulary, triples[0]))
    return triples


def log_resolved_entity(vocabulary: Vocabulary, role: str, entity_id: int) -> None:
    """Log the label, name and type of the entity that the user's text for `role` resolved to."""
    if logger.isEnabledFor(logging.INFO):
        label, name, type_name = vocabulary.entities.row(entity_id)
        details = ", ".join(filter(None, [name, type_name and f"type {type_name}"]))
        logger.info("Using %s %s%s.", role, quote_text(label), f" ({details})" if details else "")


def resolve_candidates(vocabulary: Vocabulary, candidates: Candidates, type_ids: Sequence[int] | None = None) -> Ids:
    """Return the sorted, distinct entity ids of `candidates`.

    Args:
        vocabulary: The model's vocabulary.
        candidates: A type's name, a list of entities, or `None` for every entity of `type_ids`.
        type_ids: The types among which a list is resolved. A type that is named explicitly may lie outside them.

    Raises:
        UnknownNameError: The type or an entity does not exist.
        InvalidArgumentError: The list is empty.
    """
    if candidates is None:
        return get_type_members(vocabulary, type_ids)
    if isinstance(candidates, str):
        type_id = find_type_id(vocabulary, candidates)
        if type_ids is not None and type_id not in type_ids:
            logger.warning("No training triple of the relation has type %s in that role.", quote_text(candidates))
        return get_type_members(vocabulary, [type_id])
    entity_ids = np.array([vocabulary.find_entity_id(text, type_ids) for text in candidates], np.int32)
    if not len(entity_ids):
        raise InvalidArgumentError("The list of candidates is empty.")
    return sort_unique(entity_ids)


def select_display_name(name_column: str, label_column: str) -> pl.Expr:
    """Return an expression for the first `|`-separated name in `name_column`, or else the label."""
    return pl.coalesce(pl.col(name_column).str.extract(r"^([^|]+)"), label_column).alias(label_column)


def get_display_names(table: pl.DataFrame) -> list[str]:
    """Return the display name of each row of a vocabulary's `entities` or `relations` table."""
    return table.select(select_display_name("name", "label")).to_series().to_list()


def replace_labels_with_names(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a frame of triples with one column of display names for each role."""
    named = frame.with_columns(select_display_name(f"{role}_name", role) for role in ROLES)
    return named.drop([f"{role}_{suffix}" for role in ROLES for suffix in ("name", "type")], strict=False)
