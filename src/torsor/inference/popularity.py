"""Flags the answers that counting alone, without the query entity, would also rank highly."""

import numpy as np

from torsor.graph import Graph
from torsor.graph.arrays import find_sorted_indices, sort_unique
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples, find_distinct_queries

_POPULAR_RANK = 10
_HUB_FACTOR = 2  # a hub answers a relation at least this many times as often as its average answer


def flag_popular_answers(
    graph: Graph, queries: Triples, ranks: Ids, candidates: Ids, known: FilterIndex | None
) -> np.ndarray:
    """Return whether each answer is a hub that its training count ranks in the top ten, or as high as the model does.

    Time and memory are linear in the rows and in the triples of their relations.

    Args:
        graph: The graph whose training split is counted.
        queries: Rows of (entity, directed relation, answer).
        ranks: The model's rank of each row.
        candidates: The sorted ids among which the answers were ranked.
        known: The answers that the ranking left out, if any.
    """
    is_popular = np.zeros(len(queries), bool)
    if not len(queries):
        return is_popular
    relations = sort_unique(queries[:, 1])
    hub_relations, hubs, counts = _find_hubs(graph, relations, candidates)

    def find_hub_indices(directed_relations: Ids, answers: Ids) -> Ids:
        stride = np.int64(graph.vocabulary.n_entities)
        return find_sorted_indices(hub_relations * stride + hubs, directed_relations * stride + answers)

    hub_indices = find_hub_indices(queries[:, 1], queries[:, 2])
    if not len(rows := np.flatnonzero(hub_indices >= 0)):
        return is_popular
    answer_counts = counts[hub_indices[rows]]
    higher_counts = _count_above(hub_relations, counts, queries[rows, 1], answer_counts)
    if known is not None:
        distinct_queries, query_indices = find_distinct_queries(queries[rows])
        owners, known_answers = known.get_answers(distinct_queries)
        known_indices = find_hub_indices(distinct_queries[owners, 1], known_answers)
        is_hub = known_indices >= 0
        higher_counts -= _count_above(owners[is_hub], counts[known_indices[is_hub]], query_indices, answer_counts)
    is_popular[rows] = higher_counts < np.maximum(ranks[rows], _POPULAR_RANK)
    return is_popular


def _find_hubs(graph: Graph, relations: Ids, candidates: Ids) -> tuple[Ids, Ids, Ids]:
    """Return the relation, id and count of each hub of the sorted `relations` among `candidates`, in that order."""
    answer_lists, count_lists = zip(*map(graph.index.count_answers, relations.tolist()), strict=True)
    sizes, answers, counts = list(map(len, answer_lists)), np.concatenate(answer_lists), np.concatenate(count_lists)
    totals = np.repeat(graph.index.relation_counts[relations % graph.vocabulary.n_relations], sizes)
    indices = np.flatnonzero(counts * np.repeat(sizes, sizes) >= _HUB_FACTOR * totals)
    indices = indices[find_sorted_indices(candidates, answers[indices]) >= 0]
    return np.repeat(relations, sizes)[indices], answers[indices], counts[indices]


def _count_above(groups: Ids, counts: Ids, query_groups: Ids, thresholds: Ids) -> Ids:
    """Return, for each of `query_groups`, how many of that group's `counts` exceed its entry of `thresholds`."""
    stride = np.int64(max(counts.max(initial=0), thresholds.max())) + 1
    keys = np.sort(groups * stride + counts)
    stops = np.searchsorted(keys, (query_groups + 1) * stride)
    return stops - np.searchsorted(keys, query_groups * stride + thresholds, "right")
