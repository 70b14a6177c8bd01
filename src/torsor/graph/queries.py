"""Triples as queries.

A query is a row of (entity, directed relation, answer). The answer of directed relation r is a tail, and that of
r + n_relations is a head.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Int

Triples = Int[np.ndarray, "n 3"]
Ids = Int[np.ndarray, " n"]

# Passes over all triples work in blocks, which bounds their temporary arrays.
_BLOCK_SIZE = 1 << 21


def invert_triples(triples: Triples, n_relations: int) -> Triples:
    """Return the head query of each triple."""
    return triples[:, ::-1] + np.array([0, n_relations, 0], np.int32)


def add_inverse_triples(triples: Triples, n_relations: int) -> Triples:
    """Return every tail query, followed by every head query."""
    return np.concatenate([triples, invert_triples(triples, n_relations)])


def iterate_query_blocks(splits: Iterable[Triples], n_relations: int) -> Iterator[Triples]:
    """Yield the tail and head queries of every triple in `splits`, in blocks of bounded size."""
    for triples in splits:
        for start in range(0, len(triples), _BLOCK_SIZE):
            yield triples[start : start + _BLOCK_SIZE]
            yield invert_triples(triples[start : start + _BLOCK_SIZE], n_relations)


def find_distinct_queries(queries: Triples) -> tuple[Triples, Ids]:
    """Return one row for each distinct (entity, directed relation), and each query's index among those rows."""
    keys = queries[:, 0].astype(np.int64) << 32 | queries[:, 1]
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return queries[first_indices], inverse


def compute_degrees(triples: Triples, n_entities: int) -> Ids:
    """Return how often each entity occurs in `triples`. `Graph.index.degrees` caches this for the training split."""
    counts = np.zeros(n_entities, np.int64)
    for start in range(0, len(triples), 4 * _BLOCK_SIZE):
        counts += np.bincount(triples[start : start + 4 * _BLOCK_SIZE, ::2].ravel(), minlength=n_entities)
    return counts


def drop_unknown_triples(triples: Triples) -> Triples:
    """Return the rows of `triples` that contain no id of -1."""
    return triples if triples.min(initial=0) >= 0 else triples[(triples >= 0).all(1)]
