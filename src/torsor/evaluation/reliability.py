"""Checks probabilities against the test split, on queries that are drawn without looking at it."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl

from torsor.evaluation.metrics import Values
from torsor.graph import Graph
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Triples, find_distinct_queries, invert_triples
from torsor.ranking.protocol import Ranker

QUERY_COUNT = 2000
_CUTOFFS = 1, 3, 10, 30
_BIN_EDGES = 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8


class Calibrator(Protocol):
    """Converts a ranker's scores to probabilities."""

    @property
    def meaning(self) -> str:
        """A sentence that defines the probability."""

    def compute_probabilities(self, ranker: Ranker, graph: Graph, queries: Triples, scores: Values) -> Values:
        """Return the probability of each row's own answer, given its score."""


def sample_queries(graph: Graph, count: int, relations: Sequence[int], sides: Sequence[str]) -> Triples:
    """Return at most `count` distinct seeded queries that depend on the training split alone.

    Each query takes the relation and a side of a random training triple of `relations`. Half keep that triple's
    entity. The others take a random training entity of the same type, which may have no answer at all.
    """
    rng, vocabulary = np.random.default_rng(0), graph.vocabulary
    rows = np.flatnonzero(np.isin(graph.train[:, 1], relations))
    if not len(rows):
        return graph.train[:0]
    triples = graph.train[rng.choice(rows, count)]
    is_head_query = rng.choice(sides, (count, 1)) == "head"
    queries = np.where(is_head_query, invert_triples(triples, vocabulary.n_relations), triples)
    trained = np.flatnonzero(graph.index.degrees)
    type_starts, type_ids = np.searchsorted(trained, vocabulary.type_starts), vocabulary.get_type_ids(queries[::2, 0])
    queries[::2, 0] = trained[rng.integers(type_starts[type_ids], type_starts[type_ids + 1])]
    return find_distinct_queries(queries)[0]


def compute_precision_at_k(ranker: Ranker, graph: Graph, queries: Triples) -> dict[int, float | None]:
    """Return the share of the top k answers to `queries` that are test triples, for each cutoff k."""
    answers = _select_answers(ranker, graph, queries)[1]
    return {k: answers.filter(pl.col("rank") <= k).select(pl.mean("precision")).item() for k in _CUTOFFS}


def measure_reliability(
    ranker: Ranker, graph: Graph, calibration: Calibrator, sides: Sequence[str] = ("tail", "head")
) -> dict[str, Any] | None:
    """Compare the probabilities of the top answers to sampled queries with the share that are test triples.

    Args:
        ranker: Selects the answers.
        graph: The graph that `ranker` was trained on. The queries use its `held_out_relations`, or else the
            relations of its validation split.
        calibration: The calibration of `ranker`.
        sides: The sides to predict.

    Returns:
        `precision_at_k`, the reliability `curve` and its count-weighted mean absolute `error`, with the `meaning` of
        the probabilities and the sample's size. None if no query has a candidate.
    """
    held_out = [graph.vocabulary.find_relation_id(label) for label in graph.held_out_relations]
    queries = sample_queries(graph, QUERY_COUNT, held_out or np.unique(graph.valid[:, 1]).tolist(), sides)
    if not len(queries):
        return None
    rows, answers = _select_answers(ranker, graph, queries)
    if not len(rows):
        return None
    probabilities = calibration.compute_probabilities(ranker, graph, rows, answers["score"].to_numpy())
    answers = answers.with_columns(
        probability=np.asarray(probabilities, np.float64), bin=np.digitize(probabilities, _BIN_EDGES)
    )
    summary = pl.mean("probability", "precision"), pl.len().alias("answers")
    curve = answers.group_by("bin").agg(*summary).sort("bin").drop("bin")
    return {
        "meaning": calibration.meaning,
        "queries": len(queries),
        "test_to_valid_ratio": len(graph.test) / len(graph.valid) if len(graph.valid) else None,
        "precision_at_k": [
            {"k": k} | answers.filter(pl.col("rank") <= k).select(*summary).row(0, named=True) for k in _CUTOFFS
        ],
        "curve": curve.to_dicts(),
        "error": float(np.average((curve["probability"] - curve["precision"]).abs(), weights=curve["answers"])),
    }


def _select_answers(ranker: Ranker, graph: Graph, queries: Triples) -> tuple[Triples, pl.DataFrame]:
    """Return the top answers as query rows, and the `rank`, `score` and `precision` (in test or not) of each.

    Candidates have the relation's types, and exclude the answers in train and valid. They exclude the query entity
    too, unless the relation has self-loops in train.
    """
    known = FilterIndex([graph.train, graph.valid], graph.vocabulary, queries)
    groups = list(graph.index.type_constraints.group_queries(queries))
    scores, ids = ranker.select_top_k(queries, groups, known, _CUTOFFS[-1] + 1)
    is_answer = np.isfinite(scores) & ((ids != queries[:, :1]) | graph.index.has_self_loops[queries[:, 1:2]])
    ranks = np.cumsum(is_answer, 1)
    is_answer &= ranks <= _CUTOFFS[-1]
    rows = np.column_stack([queries[is_answer.nonzero()[0], :2], ids[is_answer]]).astype(np.int32)
    is_test = FilterIndex([graph.test], graph.vocabulary, queries).contains(rows)
    return rows, pl.DataFrame({"rank": ranks[is_answer], "score": scores[is_answer], "precision": is_test})
