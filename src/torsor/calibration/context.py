"""The features of a query that predict how many answers it lacks."""

__lazy_modules__ = ["torsor.reranking.features.degrees"]

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from torsor.graph import Graph
from torsor.graph.queries import Triples
from torsor.ranking.protocol import Ranker
from torsor.reranking.features.degrees import get_degree_model

_TOP_COUNT = 64
_MIN_LOG_SHARE = -30


class QueryContext(NamedTuple):
    """For each query: its best answers outside the training split, their log-sum-exp, and its features."""

    scores: Float[np.ndarray, "queries top"]
    ids: Int[np.ndarray, "queries top"]
    normalisers: Float[np.ndarray, " queries"]
    features: Float[np.ndarray, "queries columns"]


def compute_context(ranker: Ranker, graph: Graph, queries: Triples, valid_rates: np.ndarray) -> QueryContext:
    """Describe distinct `queries`. `valid_rates` are the relations' log ratios of validation to training triples."""
    groups = list(graph.index.type_constraints.group_queries(queries))
    scores, ids = ranker.select_top_k(queries, groups, graph.index.get_training_filter_index(queries), _TOP_COUNT)
    normalisers = np.nan_to_num(np.logaddexp.reduce(scores.astype(np.float64), 1), neginf=0)
    log_shares = np.maximum(scores - normalisers[:, None], _MIN_LOG_SHARE)
    entropies = -(np.exp(log_shares) * log_shares).sum(1)
    degree_features = get_degree_model(graph).compute_query_features(queries[:, :2])
    rates = valid_rates[queries[:, 1] % len(valid_rates)]
    features = np.column_stack([normalisers, log_shares[:, 0], entropies, rates, degree_features])
    return QueryContext(scores, ids, normalisers, features)


def expand_features(features: np.ndarray, knots: Float[np.ndarray, "knots columns"]) -> np.ndarray:
    """Return each feature's position, from −0.5 to 0.5, between each pair of its consecutive `knots`."""
    positions = (features[:, None] - knots[:-1]) / np.maximum(np.diff(knots, axis=0), 1e-3)
    return np.clip(positions, 0, 1).reshape(len(features), -1) - 0.5
