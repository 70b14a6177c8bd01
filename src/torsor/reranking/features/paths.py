"""Path features: the confidences of the rules that reach a candidate, at the weight of their paths."""

import numpy as np
from jaxtyping import Float, Int

from torsor.devices.threads import compile_kernel
from torsor.graph.adjacency import Adjacency
from torsor.reranking.candidates import SparseFeatures
from torsor.rules.search import Workspace, create_workspace, locate_knot, search_paths
from torsor.rules.table import Trie

COLUMNS = (
    "squared_confidence_sum",
    "best_confidence",
    "second_confidence",
    "third_confidence",
    "confidence_sum",
    "best_rule_confidence",
    "relative_weight_sum",
    "specificity_sum",
    "rule_count",
    *(f"best_confidence_length_{length}" for length in (1, 2, 3, 4)),  # 4 stands for 4 and more
    *(f"weighted_confidence_length_{length}" for length in (1, 2, 3, 4)),
)
_COLUMN_COUNT = len(COLUMNS)


def compute_path_features(
    adjacency: Adjacency,
    trie: Trie,
    confidences: Float[np.ndarray, "partitions nodes knots+1"],
    queries: Int[np.ndarray, "n 2"],
) -> SparseFeatures:
    """Return `COLUMNS` for every entity that a rule reaches. A query uses its entity's partition of `confidences`."""
    capacity = np.minimum(trie.budgets[queries[:, 1]] * trie.max_length, adjacency.n_entities).sum()
    return SparseFeatures(
        *_aggregate(adjacency, trie, create_workspace(adjacency, trie), confidences, queries, capacity)
    )


@compile_kernel
def _aggregate(
    adjacency: Adjacency, trie: Trie, work: Workspace, confidences: np.ndarray, queries: np.ndarray, capacity: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets, reached = np.zeros(len(queries) + 1, np.int64), np.empty(capacity, np.int32)
    values, rows = np.empty((capacity, _COLUMN_COUNT), np.float32), np.full(len(work.state_indices), -1, np.int32)
    entities, weights, segment_offsets, row_count = work.entities, work.weights, work.segment_offsets, 0
    for query in range(len(queries)):
        source, relation, first_row = queries[query, 0], queries[query, 1], row_count
        table, nothing_hidden = confidences[source % len(confidences)], (np.int64(0), np.int64(0))
        segment_count = search_paths(adjacency, trie, work, source, relation, trie.roots[relation], nothing_hidden)
        for segment in range(1, segment_count):
            node, length = work.nodes[segment], min(work.lengths[segment], 4) - 1
            start, stop, overall = segment_offsets[segment], segment_offsets[segment + 1], table[node, -1]
            if overall == 0:
                continue
            total_weight = 0.0
            for state in range(start, stop):
                total_weight += weights[state]
            relative_scale, specificity = overall * (stop - start) / total_weight, overall / (stop - start)
            for state in range(start, stop):
                row = rows[entities[state]]
                if row < first_row:
                    row = rows[entities[state]] = row_count
                    reached[row] = entities[state]
                    for column in range(_COLUMN_COUNT):
                        values[row, column] = 0
                    row_count += 1
                knot, share = locate_knot(weights[state])
                confidence = np.float32(table[node, knot] * (1 - share) + table[node, knot + 1] * share)
                values[row, 0] += confidence * confidence
                values[row, 3] = max(values[row, 3], min(values[row, 2], confidence))
                values[row, 2] = max(values[row, 2], min(values[row, 1], confidence))
                values[row, 1] = max(values[row, 1], confidence)
                values[row, 4] += confidence
                values[row, 5] = max(values[row, 5], overall)
                values[row, 6] += relative_scale * weights[state]
                values[row, 7] += specificity
                values[row, 8] += 1
                values[row, 9 + length] = max(values[row, 9 + length], confidence)
                values[row, 13 + length] += overall * weights[state]
        offsets[query + 1] = row_count
    return offsets, reached[:row_count], values[:row_count]
