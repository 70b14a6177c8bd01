"""Seeded negatives for evaluation. Known answers are skipped by counting, so a dense relation needs no retries."""

import numpy as np
from jaxtyping import Int

from torsor.graph.arrays import find_sorted_indices
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Triples, find_distinct_queries, invert_triples
from torsor.graph.type_constraints import TypeConstraints


def sample_negative_entities(
    queries: Triples, types: TypeConstraints, known: FilterIndex, count: int, rng: np.random.Generator
) -> Int[np.ndarray, "n count"]:
    """Return `count` uniform draws, with replacement, from each query's candidates that are not `known`, or -1."""
    negatives = np.empty((len(queries), count), np.int32)
    for rows, candidates in types.group_queries(queries):
        distinct, inverse = find_distinct_queries(queries[rows])
        query_indices, answers = known.get_answers(distinct)
        known_indices = find_sorted_indices(candidates, answers)
        query_indices, known_indices = query_indices[known_indices >= 0], known_indices[known_indices >= 0]
        known_counts = np.bincount(query_indices, minlength=len(distinct))
        offsets, free_counts = np.cumsum(known_counts) - known_counts, (len(candidates) - known_counts)[inverse, None]
        # The u-th free index is u plus the number of known indices that have at most u free ones before them.
        free_before = known_indices - (np.arange(len(query_indices)) - offsets[query_indices])
        draws = np.sort((rng.random((len(rows), count)) * free_counts).astype(np.int32), 1)
        keys = query_indices * len(candidates) + free_before
        skipped = np.searchsorted(keys, draws + inverse[:, None] * len(candidates), "right") - offsets[inverse, None]
        negatives[rows] = np.where(free_counts > 0, candidates.take(draws + skipped, mode="clip"), -1)
    return negatives


def corrupt_triples(
    triples: Triples, n_relations: int, types: TypeConstraints, known: FilterIndex, rng: np.random.Generator
) -> Triples:
    """Return each triple with its head or its tail replaced by a negative, or by -1 if every candidate is `known`."""
    replace_head = rng.integers(2, size=(len(triples), 1)).astype(bool)
    queries = np.where(replace_head, invert_triples(triples, n_relations), triples)
    negatives = sample_negative_entities(queries, types, known, 1, rng)
    corrupted = triples.copy()
    np.put_along_axis(corrupted, np.where(replace_head, 0, 2), negatives, 1)
    return corrupted
