"""The training paths between two entities that match a rule, each weighted by the degrees along it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from torsor.graph import Graph
from torsor.graph.adjacency import Adjacency
from torsor.graph.arrays import expand_ranges
from torsor.graph.queries import Ids
from torsor.graph.triples import contains, find_run_starts
from torsor.rules.table import PSEUDOCOUNT, RuleTable

_MAX_PATHS = 1 << 17  # of each length, from each end and in the join
_PATHS_PER_RULE = 3


class EvidencePath(NamedTuple):
    """One path. `confidence`, `support` and `pairs` describe its rule, which has `path_count` paths for this triple."""

    entities: list[int]
    relations: list[int]  # directed
    weight: float  # the rule's confidence times the product of the path's edge weights
    confidence: float
    support: int
    pairs: int
    path_count: int


class Evidence(NamedTuple):
    """Up to three `paths` for each rule, strongest first, and the `total` weight of all paths."""

    paths: list[EvidencePath]
    total: float


class _Paths(NamedTuple):
    entities: Int[np.ndarray, "n length+1"]
    relations: Int[np.ndarray, "n length"]
    weights: Float[np.ndarray, " n"]

    def select(self, rows: np.ndarray) -> "_Paths":
        return _Paths(*(array[rows] for array in self))

    def encode(self, relation: int, radix: int) -> Ids:
        digits = np.column_stack([np.full(len(self.weights), relation), self.relations]).astype(np.int64) + 1
        return digits @ radix ** np.arange(digits.shape[1])[::-1]


def find_evidence(
    graph: Graph, rules: RuleTable, head: int, relation: int, tail: int, excluded_relations: Sequence[int] = ()
) -> Evidence:
    """Return the paths from `head` to `tail` that repeat no entity, use no excluded relation and match a rule.

    The search meets in the middle. Where it exceeds its limit, it keeps the paths through the smallest degrees.
    """
    adjacency = graph.index.adjacency
    is_usable = np.tile(~np.isin(np.arange(adjacency.n_relations), excluded_relations), 2)
    forward, backward = (_Paths(np.array([[end]]), np.zeros((1, 0), np.int32), np.ones(1)) for end in (head, tail))
    paths: list[EvidencePath] = []
    total = 0.0
    for length in range(1, rules.max_length + 1):
        if length % 2:
            forward = _extend_paths(adjacency, forward, is_usable)
            forward = forward.select(contains(rules.codes, forward.encode(relation, rules.radix)))
        else:
            backward = _extend_paths(adjacency, backward, is_usable)
        joined = _join_paths(adjacency, forward, backward)
        rows = rules.find_rows(joined.encode(relation, rules.radix))
        joined, rows = joined.select(rows >= 0), rows[rows >= 0]
        confidences = rules.support[rows].astype(np.float64) / (rules.pairs[rows] + PSEUDOCOUNT)
        weights = confidences * joined.weights
        total += float(weights.sum())
        order = np.lexsort((-weights, rows))
        starts = np.flatnonzero(find_run_starts(rows[order]))
        counts = np.diff(starts, append=len(order))
        owners, positions = expand_ranges(starts, starts + np.minimum(counts, _PATHS_PER_RULE))
        best = order[positions]
        statistics = rules.support[rows[best]].astype(int), rules.pairs[rows[best]].astype(int), counts[owners]
        columns = joined.entities[best], joined.relations[best], weights[best], confidences[best], *statistics
        paths += map(EvidencePath, *(column.tolist() for column in columns))
    return Evidence(sorted(paths, key=lambda path: -path.weight), total)


def _expand_within_limit(starts: Ids, stops: Ids, weights: np.ndarray) -> tuple[Ids, Ids]:
    """As `expand_ranges`, up to `_MAX_PATHS` members, from the ranges with the most weight for each member."""
    sizes = stops - starts
    if sizes.sum() > _MAX_PATHS:
        order = np.argsort(-weights / np.maximum(sizes, 1), kind="stable")
        sizes[order] = np.diff(np.minimum(np.cumsum(sizes[order]), _MAX_PATHS), prepend=0)
    return expand_ranges(starts, starts + sizes)


def _extend_paths(adjacency: Adjacency, paths: _Paths, is_usable: np.ndarray) -> _Paths:
    ends = paths.entities[:, -1]
    parents, groups = _expand_within_limit(
        adjacency.entity_offsets[ends], adjacency.entity_offsets[ends + 1], paths.weights
    )
    relations = adjacency.group_relations[groups]
    starts = adjacency.group_offsets[groups]
    stops = np.where(is_usable[relations], adjacency.group_offsets[groups + 1], starts)
    owners, edges = _expand_within_limit(starts, stops, paths.weights[parents])
    paths = paths.select(parents[owners])
    return _Paths(
        np.column_stack([paths.entities, adjacency.members[edges]]),
        np.column_stack([paths.relations, relations[owners]]),
        paths.weights * adjacency.edge_weights[edges],
    )


def _join_paths(adjacency: Adjacency, forward: _Paths, backward: _Paths) -> _Paths:
    """Return the paths without a repeated entity that continue a `forward` path along a reversed `backward` one."""
    backward = backward.select(np.argsort(backward.entities[:, -1], kind="stable"))
    starts = np.searchsorted(backward.entities[:, -1], forward.entities[:, -1], "left")
    stops = np.searchsorted(backward.entities[:, -1], forward.entities[:, -1], "right")
    forward_rows, backward_rows = _expand_within_limit(starts, stops, forward.weights)
    forward, backward = forward.select(forward_rows), backward.select(backward_rows)
    entities = np.hstack([forward.entities[:, :-1], backward.entities[:, ::-1]])
    relations = np.hstack([forward.relations, adjacency.invert_relations(backward.relations[:, ::-1])])
    return _Paths(entities, relations, forward.weights * backward.weights).select(np.diff(np.sort(entities)).all(1))
