"""Operations on sorted integer arrays."""

import numpy as np

from torsor.graph.queries import Ids
from torsor.graph.triples import find_run_starts


def sort_unique(values: Ids) -> Ids:
    """Return the sorted distinct `values`. `np.unique` hashes, which is several times slower on large arrays."""
    ordered = np.sort(values)
    return ordered[find_run_starts(ordered)]


def expand_ranges(starts: Ids, stops: Ids) -> tuple[Ids, Ids]:
    """Return the range index and the value of every member of every half-open range."""
    counts = stops - starts
    range_indices = np.repeat(np.arange(len(counts)), counts)
    return range_indices, np.arange(len(range_indices)) + (stops - np.cumsum(counts))[range_indices]


def find_sorted_indices(ordered: Ids, ids: Ids) -> Ids:
    """Return the index of each of `ids` in the sorted, distinct array `ordered`, or -1."""
    if not len(ordered):
        return np.full(ids.shape, -1)
    if ordered[-1] - ordered[0] + 1 == len(ordered):  # a contiguous range, as candidates usually are
        return np.where((ids >= ordered[0]) & (ids <= ordered[-1]), ids - ordered[0], -1)
    indices = np.minimum(np.searchsorted(ordered, ids), len(ordered) - 1)
    return np.where(ordered[indices] == ids, indices, -1)
