"""Set operations on arrays of (head, relation, tail) ids, through one int64 key for each triple."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from torsor.graph.limits import check_graph_size

Triples = NDArray[np.int32]
Keys = NDArray[np.int64]
_BLOCK_SIZE = 2**20


def create_empty_triples() -> Triples:
    """Return an array of shape [0, 3]."""
    return np.empty((0, 3), np.int32)


def pack_triples(triples: Triples, n_entities: int, n_relations: int) -> Keys:
    """Return one key for each triple. The keys sort in (head, relation, tail) order."""
    check_graph_size(n_entities, n_relations)
    keys = triples[:, 0].astype(np.int64)
    keys *= n_relations
    keys += triples[:, 1]
    keys *= n_entities
    keys += triples[:, 2]
    return keys


def find_run_starts(ordered: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask that is true at the first element of each run of equal values."""
    starts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def deduplicate_triples(triples: Triples, n_entities: int, n_relations: int) -> Triples:
    """Return the distinct triples in (head, relation, tail) order, without copying if they already are."""
    keys = pack_triples(triples, n_entities, n_relations)
    if (keys[1:] > keys[:-1]).all():
        return triples
    keys.sort()
    starts = find_run_starts(keys)
    result = np.empty((np.count_nonzero(starts), 3), np.int32)
    row_count = 0
    for start in range(0, len(keys), _BLOCK_SIZE):  # in blocks, since each division makes two int64 copies
        prefixes, tails = np.divmod(keys[start : start + _BLOCK_SIZE][starts[start : start + _BLOCK_SIZE]], n_entities)
        rows = result[row_count : row_count + len(prefixes)]
        rows[:, 0], rows[:, 1] = np.divmod(prefixes, n_relations)
        rows[:, 2] = tails
        row_count += len(prefixes)
    return result


def merge_duplicates(keys: Keys, values: NDArray[Any] | None, merge: np.ufunc) -> NDArray[Any] | None:
    """Reduce `values` with `merge` to one value for each distinct key, in ascending key order."""
    if values is None or not len(keys):
        return values
    order = np.argsort(keys)
    return merge.reduceat(values[order], np.flatnonzero(find_run_starts(keys[order])))


def contains(ordered: Keys, keys: Keys) -> NDArray[np.bool_]:
    """Return whether each of `keys` occurs in the sorted array `ordered`."""
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return ordered[np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)] == keys
