"""Scored answers as arrays, and the output columns that every ranking command shares."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from torsor.evaluation.caveats import describe_text_use
from torsor.graph import Graph, Vocabulary
from torsor.graph.arrays import find_sorted_indices
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples, invert_triples
from torsor.inference.requests import ScoringRequest
from torsor.inference.selection import SelectedRanker
from torsor.ranking.protocol import CandidateGroups

logger = logging.getLogger(__name__)

BLOCK_ROWS = 1 << 17  # result rows in memory at once


class Answers(NamedTuple):
    """One row for each answer."""

    query_indices: Ids
    queries: Triples  # (entity, directed relation, answer)
    ranks: Ids  # within the query, from 1
    scores: np.ndarray
    probabilities: np.ndarray  # zeros unless the request asks for probabilities

    def select_rows(self, rows: np.ndarray) -> "Answers":
        """Return the rows at the indices, or under the mask, `rows`."""
        return Answers(*(column[rows] for column in self))

    def sort_across_queries(self) -> "Answers":
        """Return the rows by descending probability, then descending score, then ids."""
        return self.select_rows(np.lexsort((*self.queries.T[::-1], -self.scores, -self.probabilities)))


def concatenate_answers(parts: Iterable[Answers]) -> Answers:
    """Return the rows of at least one part, in order."""
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))


def get_forward_triples(graph: Graph, queries: Triples) -> Triples:
    """Return answered tail and head queries as rows of (head, relation, tail)."""
    relation_count = graph.vocabulary.n_relations
    return np.where(queries[:, 1:2] >= relation_count, invert_triples(queries, -relation_count), queries)


def group_candidates(graph: Graph, queries: Triples, candidates: Ids | None, is_type: bool) -> CandidateGroups:
    """Return the candidates of `queries`: the entities of the types that each takes, limited to `candidates`.

    With `is_type`, `candidates` is a type that the user named, and replaces the type constraints.
    """
    if candidates is not None and is_type:
        return [(np.arange(len(queries)), candidates)]
    return [
        (indices, members if candidates is None else candidates[find_sorted_indices(members, candidates) >= 0])
        for indices, members in graph.index.type_constraints.group_queries(queries)
    ]


def log_score_meaning(selected: SelectedRanker, request: ScoringRequest) -> None:
    """Log whether text is used and, if `request` asks for probabilities, their definition.

    Raises:
        DataError: Probabilities are requested, and there is no calibration.
    """
    logger.info("%s", describe_text_use(selected.text_sources))
    if request.probability:
        logger.info(selected.calibration.describe(request.prior))


def compute_probabilities(
    selected: SelectedRanker, queries: Triples, scores: np.ndarray, request: ScoringRequest
) -> np.ndarray:
    """Return the calibrated probability of each row of `queries`, or zeros unless `request.probability` is set."""
    if not request.probability or not len(queries):
        return np.zeros(len(queries))
    return selected.calibration.compute_probabilities(selected.ranker, selected.graph, queries, scores, request.prior)


def select_top_answers(
    selected: SelectedRanker,
    queries: Triples,
    groups: CandidateGroups,
    known: FilterIndex | None,
    top: int,
    request: ScoringRequest,
) -> Answers:
    """Return each query's best `top` answers that are not `known`, ordered by query and rank.

    When `known` is given, an entity answers its own query only if the relation has self-loops in the training split.
    """
    groups = [(indices, candidates) for indices, candidates in groups if len(indices) and len(candidates)]
    scores, ids = np.zeros((len(queries), 0), np.float32), np.zeros((len(queries), 0), np.int32)
    if groups:
        scores, ids = selected.ranker.select_top_k(queries, groups, known, top + 1)
    is_answer = np.isfinite(scores)
    if known is not None:
        is_answer &= (ids != queries[:, :1]) | selected.graph.index.has_self_loops[queries[:, 1:2]]
    ranks = is_answer.cumsum(1)
    rows, columns = np.nonzero(is_answer & (ranks <= top))
    answered, scores = np.column_stack([queries[rows, :2], ids[rows, columns]]), scores[rows, columns]
    probabilities = compute_probabilities(selected, answered, scores, request)
    return Answers(rows, answered, ranks[rows, columns], scores, probabilities)


def build_score_columns(selected: SelectedRanker, queries: Triples, scores: np.ndarray) -> list[pl.Series]:
    """Return the label, name and type columns of answered `queries`, `score` and, if reranked, `embedding_score`."""
    columns = selected.graph.to_frame(get_forward_triples(selected.graph, queries)).get_columns()
    columns.append(pl.Series("score", scores, pl.Float32))
    if selected.reranker is not None:
        columns.append(pl.Series("embedding_score", selected.embedding.score_triples(queries), pl.Float32))
    return columns


def build_description_columns(vocabulary: Vocabulary, entity_ids: Ids) -> list[pl.Series]:
    """Return the column `description` of `entity_ids`, or no column if the entity table has none."""
    table = vocabulary.entities_with_attributes
    return [table["description"].gather(entity_ids)] if "description" in table.columns else []


def build_known_column(graph: Graph, queries: Triples) -> pl.Series:
    """Return the column `known`: whether any split holds each answered query."""
    return pl.Series("known", graph.index.get_filter_index(queries).contains(queries))
