"""The rules-only baseline: a `Ranker` with no embedding and no learnt combination of features."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from torsor.devices.threads import compile_kernel, map_in_threads
from torsor.graph import Graph
from torsor.graph.adjacency import Adjacency
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples
from torsor.ranking.protocol import CandidateGroups, Ranker
from torsor.rules.mining import mine_rules
from torsor.rules.search import Workspace, create_workspace, locate_knot, search_paths
from torsor.rules.table import Trie

_TIE_BREAK_WEIGHT = 1e-3
_BLOCK_QUERIES = 256


class RuleRanker(Ranker):
    """Scores an answer by the best confidence of the rules of `graph.train` that reach it. Their sum breaks ties."""

    def __init__(self, graph: Graph) -> None:
        self._adjacency, self._rules = graph.index.adjacency, mine_rules(graph)

    def score_candidates(self, queries: Triples, candidates: Int[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
        result = np.empty(candidates.shape, np.float32)

        def store_scores(index: int, scores: np.ndarray) -> None:
            result[index] = scores[candidates[index]]

        self._visit_scores(queries, np.arange(len(queries)), store_scores)
        return result

    def select_top_k(
        self, queries: Triples, groups: CandidateGroups, known: FilterIndex | None, k: int
    ) -> tuple[Float[np.ndarray, "n k"], Int[np.ndarray, "n k"]]:
        best_scores, best_ids = np.full((len(queries), k), -np.inf, np.float32), np.zeros((len(queries), k), np.int32)

        def store_best(candidates: Ids, index: int, scores: np.ndarray) -> None:
            scores[known.get_answers(queries[[index]])[1] if known else []] = -np.inf
            ids = candidates[np.argsort(-scores[candidates], kind="stable")[:k]]
            best_scores[index, : len(ids)], best_ids[index, : len(ids)] = scores[ids], ids

        for indices, candidates in groups:
            self._visit_scores(queries, indices, functools.partial(store_best, candidates))
        return best_scores, best_ids

    def compute_ranks(self, queries: Triples, groups: CandidateGroups, known: FilterIndex) -> Float[np.ndarray, " n"]:
        ranks = np.empty(len(queries))

        def store_rank(candidates: Ids, is_candidate: np.ndarray, index: int, scores: np.ndarray) -> None:
            target = scores[queries[index, 2]] if is_candidate[index] else -1
            scores[known.get_answers(queries[[index]])[1]] = -np.inf
            negatives = scores[candidates]
            ranks[index] = 1 + (np.count_nonzero(negatives > target) + np.count_nonzero(negatives >= target)) / 2

        for indices, candidates in groups:
            is_candidate = np.isin(queries[:, 2], candidates)
            self._visit_scores(queries, indices, functools.partial(store_rank, candidates, is_candidate))
        return ranks

    def _visit_scores(self, queries: Triples, indices: Ids, visit: Callable[[int, np.ndarray], None]) -> None:
        """Call `visit` with each of `indices` and its query's score for every entity, on all cores."""
        adjacency, trie, confidences = self._adjacency, self._rules.trie, self._rules.confidences

        def visit_block(start: int) -> None:
            work = create_workspace(adjacency, trie)
            for index in indices[start : start + _BLOCK_QUERIES].tolist():
                visit(index, _score_entities(adjacency, trie, work, confidences, *queries[index, :2].tolist()))

        list(map_in_threads(visit_block, range(0, len(indices), _BLOCK_QUERIES)))


@compile_kernel
def _score_entities(
    adjacency: Adjacency, trie: Trie, work: Workspace, confidences: np.ndarray, source: int, relation: int
) -> np.ndarray:
    best, total = np.zeros(len(work.state_indices), np.float32), np.zeros(len(work.state_indices), np.float32)
    nothing_hidden = np.int64(0), np.int64(0)
    for segment in range(
        1, search_paths(adjacency, trie, work, source, relation, trie.roots[relation], nothing_hidden)
    ):
        for state in range(work.segment_offsets[segment], work.segment_offsets[segment + 1]):
            (knot, share), entity, node = locate_knot(work.weights[state]), work.entities[state], work.nodes[segment]
            confidence = confidences[node, knot] * (1 - share) + confidences[node, knot + 1] * share
            best[entity] = max(best[entity], confidence)
            total[entity] += confidence
    return best + np.float32(_TIE_BREAK_WEIGHT) * total
