"""Random walks: the probability of reaching a candidate in each number of steps, whatever the relations."""

import numpy as np
from jaxtyping import Int

from torsor.devices.threads import compile_kernel
from torsor.graph.adjacency import Adjacency
from torsor.reranking.candidates import SparseFeatures
from torsor.rules.search import find_cutoff, get_priority_bin

_STEP_COUNT = 6
_EDGES_PER_STEP = 1500
COLUMNS = ("walk_sum", *(f"walk_step_{step}" for step in range(1, _STEP_COUNT + 1)))


def compute_walk_features(adjacency: Adjacency, queries: Int[np.ndarray, "n 2"], step_count: int) -> SparseFeatures:
    """Return `COLUMNS`, with 0 after `step_count` steps.

    Each step follows a bounded number of edges, those that carry the most probability.
    """
    return SparseFeatures(*_walk(adjacency, queries, min(step_count, _STEP_COUNT)))


@compile_kernel
def _walk(adjacency: Adjacency, queries: np.ndarray, step_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    entity_offsets, group_offsets, members = adjacency.entity_offsets, adjacency.group_offsets, adjacency.members
    capacity = len(queries) * min(_STEP_COUNT * _EDGES_PER_STEP + 1, len(entity_offsets))
    offsets, reached = np.zeros(len(queries) + 1, np.int64), np.empty(capacity, np.int32)
    values, rows = np.empty((capacity, _STEP_COUNT + 1), np.float32), np.full(len(entity_offsets), -1, np.int32)
    histogram, row_count = np.empty(512, np.int64), 0
    for query in range(len(queries)):
        first_row = rows[queries[query, 0]] = row_count
        reached[row_count], values[row_count] = queries[query, 0], 0
        values[row_count, 0] = 1  # column 0 holds step 0 until the walk has ended
        row_count += 1
        for step in range(step_count):
            histogram[:], last_row = 0, row_count
            for row in range(first_row, last_row):
                if values[row, step] > 0:
                    degree = (
                        group_offsets[entity_offsets[reached[row] + 1]] - group_offsets[entity_offsets[reached[row]]]
                    )
                    histogram[get_priority_bin(values[row, step] / max(degree, 1))] += degree
            cutoff, remainder = find_cutoff(histogram, np.int64(_EDGES_PER_STEP))
            for row in range(first_row, last_row):
                if values[row, step] == 0:
                    continue
                start, stop = (
                    group_offsets[entity_offsets[reached[row]]],
                    group_offsets[entity_offsets[reached[row] + 1]],
                )
                probability = values[row, step] / max(stop - start, 1)
                if get_priority_bin(probability) <= cutoff:
                    stop = min(stop, start + remainder) if get_priority_bin(probability) == cutoff else start
                    remainder -= stop - start
                for edge in range(start, stop):
                    if rows[members[edge]] < first_row:
                        rows[members[edge]], reached[row_count] = row_count, members[edge]
                        for column in range(_STEP_COUNT + 1):
                            values[row_count, column] = 0
                        row_count += 1
                    values[rows[members[edge]], step + 1] += probability
        for row in range(first_row, row_count):
            values[row, 0] = 0
            for step in range(1, _STEP_COUNT + 1):
                values[row, 0] += values[row, step]
        offsets[query + 1] = row_count
    return offsets, reached[:row_count], values[:row_count]
