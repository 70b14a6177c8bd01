"""The baseline that ranks answers by how often they answer the relation in the training split."""

import numpy as np
from jaxtyping import Float, Int

from torsor.graph import Graph
from torsor.graph.arrays import sort_unique
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples, find_distinct_queries
from torsor.ranking.protocol import CandidateGroups, Ranker


class PopularityRanker(Ranker):
    """Scores a candidate by its count in `graph.index.count_answers`, whatever the query entity."""

    def __init__(self, graph: Graph) -> None:
        self._index, self._n_entities = graph.index, graph.vocabulary.n_entities

    def score_candidates(self, queries: Triples, candidates: Int[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
        scores = np.empty(candidates.shape, np.float32)
        for relation in sort_unique(queries[:, 1]).tolist():
            mask = queries[:, 1] == relation
            scores[mask] = self._get_dense_counts(relation)[candidates[mask]]
        return scores

    def select_top_k(
        self, queries: Triples, groups: CandidateGroups, known: FilterIndex | None, k: int
    ) -> tuple[Float[np.ndarray, "n k"], Int[np.ndarray, "n k"]]:
        scores, ids = np.full((len(queries), k), -np.inf, np.float32), np.zeros((len(queries), k), np.int32)
        for indices, candidates in groups:
            for relation in sort_unique(queries[indices, 1]).tolist():
                counts = self._get_dense_counts(relation)
                ordered = candidates[np.argsort(-counts[candidates], kind="stable")]
                for index in indices[queries[indices, 1] == relation]:
                    answers = known.get_answers(queries[[index]])[1] if known else ordered[:0]
                    best = np.setdiff1d(ordered[: k + len(answers)], answers, assume_unique=True)[:k]
                    scores[index, : len(best)], ids[index, : len(best)] = counts[best], best
        return scores, ids

    def compute_ranks(self, queries: Triples, groups: CandidateGroups, known: FilterIndex) -> Float[np.ndarray, " n"]:
        ranks = np.empty(len(queries))
        for indices, candidates in groups:
            is_candidate = np.zeros(self._n_entities, bool)
            is_candidate[candidates] = True
            for relation in sort_unique(queries[indices, 1]).tolist():
                rows = indices[queries[indices, 1] == relation]
                levels = (self._get_dense_counts(relation) + 1) * is_candidate
                ranks[rows] = _rank_by_level(queries[rows], levels, known)
        return ranks

    def _get_dense_counts(self, directed_relation: int) -> Ids:
        answers, counts = self._index.count_answers(directed_relation)
        dense = np.zeros(self._n_entities, np.int64)
        dense[answers] = counts
        return dense


def _rank_by_level(queries: Triples, levels: Ids, known: FilterIndex) -> Float[np.ndarray, " n"]:
    """Return filtered ranks from a histogram of `levels`, which are positive for candidates and 0 otherwise."""
    histogram, targets = np.bincount(levels), levels[queries[:, 2]]
    histogram[0] = 0
    competitors = (histogram.sum() - np.cumsum(histogram) + histogram / 2)[targets]
    # Each distinct query's answers are listed once, which keeps a hub linear in its degree.
    distinct, inverse = find_distinct_queries(queries)
    query_indices, answers = known.get_answers(distinct)
    keys = np.sort((query_indices * len(histogram) + levels[answers])[levels[answers] > 0])
    target_keys = inverse * len(histogram) + targets
    tie_midpoints = (np.searchsorted(keys, target_keys, "left") + np.searchsorted(keys, target_keys, "right")) / 2
    known_competitors = np.searchsorted(keys, (inverse + 1) * len(histogram)) - tie_midpoints
    return 1 + competitors - known_competitors
