"""Selects each query's candidates by reciprocal rank fusion of several sources."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from torsor.devices.threads import compile_kernel
from torsor.graph.adjacency import Adjacency
from torsor.graph.queries import Ids

_RANK_OFFSET = 3.0


class SparseFeatures(NamedTuple):
    """Feature rows for the entities that a search reached from each query. Column 0 ranks them as candidates."""

    offsets: Int[np.ndarray, " queries+1"]
    entities: Int[np.ndarray, " rows"]
    values: Float[np.ndarray, "rows columns"]


@dataclass(frozen=True, eq=False)
class CandidateSet:
    """The candidates of a block of queries, as consecutive rows."""

    queries: Int[np.ndarray, "queries 2"]  # entity, directed relation
    offsets: Int[np.ndarray, " queries+1"]
    entities: Int[np.ndarray, " rows"]
    source_ranks: Float[np.ndarray, "rows sources"]  # from 0; the shortlist's length for a candidate outside it

    @functools.cached_property
    def owners(self) -> Ids:
        """The index of each row's query."""
        return np.repeat(np.arange(len(self.queries)), np.diff(self.offsets))

    def reduce(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce `values` over the rows of each query. A query without rows gets 0."""
        has_rows = np.diff(self.offsets) > 0
        result = np.zeros((len(self.queries), *values.shape[1:]), values.dtype)
        result[has_rows] = function.reduceat(values, self.offsets[:-1][has_rows])
        return result

    def divide_by_best(self, values: np.ndarray) -> np.ndarray:
        """Divide each row of the non-negative `values` by the maximum over its query."""
        return values / (self.reduce(np.maximum, values)[self.owners] + np.float32(1e-20))

    def subtract_best(self, values: np.ndarray) -> np.ndarray:
        """Subtract from each row of `values` the maximum over its query."""
        return values - self.reduce(np.maximum, values)[self.owners]

    def gather(self, features: SparseFeatures, n_entities: int) -> Float[np.ndarray, "rows columns"]:
        """Return each candidate's row of `features`, or zeros if the search did not reach it."""
        return _gather_rows(features, self.offsets, self.entities, n_entities)


@compile_kernel
def _gather_rows(features: SparseFeatures, offsets: Ids, entities: Ids, n_entities: int) -> np.ndarray:
    result, rows = np.zeros((len(entities), features.values.shape[1]), np.float32), np.full(n_entities, -1)
    for query in range(len(offsets) - 1):
        for row in range(offsets[query], offsets[query + 1]):
            rows[entities[row]] = row
        for index in range(features.offsets[query], features.offsets[query + 1]):
            row = rows[features.entities[index]]
            if row >= offsets[query]:
                for column in range(result.shape[1]):
                    result[row, column] = features.values[index, column]
    return result


@compile_kernel
def _replace_worst(scores: np.ndarray, ids: np.ndarray, size: int, score: float, entity: int) -> None:
    """Replace the root of a heap whose root has the lowest score, and among equal scores the highest id."""
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size and (scores[child + 1], -ids[child + 1]) < (scores[child], -ids[child]):
            child += 1
        if (scores[child], -ids[child]) >= (score, -entity):
            break
        scores[node], ids[node], node = scores[child], ids[child], child
    scores[node], ids[node] = score, entity


@compile_kernel
def select_best(
    scores: Float[np.ndarray, " n"], entities: Ids, is_allowed: Bool[np.ndarray, " entities"], best: Ids
) -> Float[np.ndarray, " k"]:
    """Fill `best` with the allowed entities of highest score, ties by id, padded with −1; return their scores."""
    size, best_scores = len(best), np.full(len(best), -np.inf, np.float32)
    best[:] = -1
    worst = best_scores[0]
    for index in range(len(entities)):
        score = scores[index]
        if score >= worst and is_allowed[entities[index]] and (score > worst or entities[index] < best[0]):
            _replace_worst(best_scores, best, size, score, entities[index])
            worst = best_scores[0]
    for last in range(size - 1, 0, -1):
        score, entity, best_scores[last], best[last] = best_scores[last], best[last], best_scores[0], best[0]
        _replace_worst(best_scores, best, last, score, entity)
    return best_scores


@compile_kernel
def _set_members(adjacency: Adjacency, group: int, flags: np.ndarray, values: np.ndarray, is_hidden: np.bool_) -> None:
    if group >= 0:
        for edge in range(adjacency.group_offsets[group], adjacency.group_offsets[group + 1]):
            flags[adjacency.members[edge]] = values[adjacency.members[edge]] and not is_hidden


@compile_kernel
def shortlist_entities(
    adjacency: Adjacency,
    groups: Ids,
    is_allowed: Bool[np.ndarray, " entities"],
    scores: Float[np.ndarray, " rows"],
    entities: Ids,
    spans: Int[np.ndarray, "queries 3"],
    lengths: Ids,
) -> Int[np.ndarray, "queries max_length"]:
    """Return each query's best `lengths` allowed entities that are not members of its group, padded with −1.

    A row of `spans` gives where a query's `scores` start, where its `entities` start, and their number.
    """
    shortlists, is_open = np.full((len(groups), lengths.max()), -1, np.int32), is_allowed.copy()
    for query in range(len(groups)):
        _set_members(adjacency, groups[query], is_open, is_allowed, np.bool_(True))
        first_score, first_entity, count = spans[query, 0], spans[query, 1], spans[query, 2]
        own_scores, own_entities = scores[first_score:][:count], entities[first_entity:][:count]
        select_best(own_scores, own_entities, is_open, shortlists[query][: lengths[query]])
        _set_members(adjacency, groups[query], is_open, is_allowed, np.bool_(False))
    return shortlists


class Shortlister:
    """Selects the best of the sorted `allowed` ids for a block of queries, other than their training answers.

    `groups` are the queries' groups, and `counts` their numbers of candidates. `get_priors` returns a factor for each
    entity, given a directed relation.
    """

    def __init__(
        self,
        adjacency: Adjacency,
        queries: Int[np.ndarray, "queries 2"],
        groups: Ids,
        allowed: Ids,
        counts: Ids,
        get_priors: Callable[[int], np.ndarray],
    ) -> None:
        self.queries, self.groups, self.allowed, self._counts = queries, groups, allowed, counts
        is_allowed = np.zeros(adjacency.n_entities, bool)
        is_allowed[allowed] = True
        self._select = functools.partial(shortlist_entities, adjacency, groups, is_allowed)
        self.relations, self.relation_indices = np.unique(queries[:, 1], return_inverse=True)
        self._priors = np.stack([get_priors(relation) for relation in self.relations.tolist()])

    def select_sparse(self, search: SparseFeatures, uses_priors: bool = False) -> Int[np.ndarray, "queries length"]:
        """Return the shortlists by column 0 of `search`, multiplied by the priors if `uses_priors`."""
        scores, starts, sizes = search.values[:, 0].copy(), search.offsets[:-1], np.diff(search.offsets)
        if uses_priors:
            scores *= self._priors[np.repeat(self.relation_indices, sizes), search.entities]
        return self._select(scores, search.entities, np.stack([starts, starts, sizes], 1), self._counts)

    def select_dense(self, scores: Float[np.ndarray, "n allowed"], rows: Ids) -> Int[np.ndarray, "queries length"]:
        """Return shortlists of twice the length, for queries whose scores are the `rows` of `scores`."""
        spans = np.stack([rows * len(self.allowed), np.zeros_like(rows), np.full_like(rows, len(self.allowed))], 1)
        return self._select(scores.ravel(), np.array(self.allowed, np.int32), spans, 2 * self._counts)

    def fuse(self, shortlists: Sequence[np.ndarray], weights: Sequence[float]) -> CandidateSet:
        """Return the result of `fuse_shortlists`."""
        return fuse_shortlists(self.queries, shortlists, weights, self._priors, self.relation_indices, self._counts)


def fuse_shortlists(
    queries: Int[np.ndarray, "queries 2"],
    shortlists: Sequence[Int[np.ndarray, "queries length"]],
    weights: Sequence[float],
    priors: Float[np.ndarray, "relations entities"],
    prior_rows: Ids,
    counts: Ids,
) -> CandidateSet:
    """Keep each query's `counts` entities of highest prior × Σ weight / (rank + 3) over the `shortlists`."""
    stacked = np.full((len(queries), len(shortlists), max(x.shape[1] for x in shortlists)), -1, np.int32)
    for source, shortlist in enumerate(shortlists):
        stacked[:, source, : shortlist.shape[1]] = shortlist
    return CandidateSet(queries, *_fuse(stacked, np.array(weights, np.float32), priors, prior_rows, counts))


@compile_kernel
def _fuse(
    shortlists: np.ndarray, weights: np.ndarray, priors: np.ndarray, prior_rows: Ids, counts: Ids
) -> tuple[Ids, Ids, np.ndarray]:
    query_count, source_count, length = shortlists.shape
    offsets, entities = np.zeros(query_count + 1, np.int64), np.empty(counts.sum(), np.int32)
    source_ranks = np.empty((len(entities), source_count), np.float32)
    slots, is_allowed = np.zeros(priors.shape[1], np.int32), np.ones(priors.shape[1], np.bool_)
    union, scores = np.empty(source_count * length, np.int32), np.empty(source_count * length, np.float32)
    ranks = np.empty((len(union), source_count), np.float32)
    for query in range(query_count):
        size = 0
        for source in range(source_count):
            for rank in range(length):
                entity = shortlists[query, source, rank]
                if entity < 0:
                    break
                if slots[entity] >= size or union[slots[entity]] != entity:
                    slots[entity], union[size], scores[size] = size, entity, 0
                    ranks[size] = np.inf
                    size += 1
                scores[slots[entity]] += priors[prior_rows[query], entity] * weights[source] / (rank + _RANK_OFFSET)
                ranks[slots[entity], source] = rank
        offsets[query + 1] = offsets[query] + min(size, counts[query])
        if size:
            select_best(scores[:size], union[:size], is_allowed, entities[offsets[query] : offsets[query + 1]])
        for row in range(offsets[query], offsets[query + 1]):
            for source in range(source_count):
                source_ranks[row, source] = min(ranks[slots[entities[row]], source], 1e4)
    return offsets, entities[: offsets[-1]], source_ranks[: offsets[-1]]
