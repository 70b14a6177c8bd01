"""Infers the rows of entities that training did not see, by ridge regression from their triples.

An entity is the answer to one query for each of its triples. The regression maps the mean direction of those queries'
vectors, and the entity's counts of each relation, to its row. It needs no gradient, so it works with every scorer.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
import scipy.sparse
from jaxtyping import Bool, Float

from torsor.embeddings.model import EmbeddingModel
from torsor.graph import Graph
from torsor.graph.queries import Ids, Triples, find_distinct_queries, iterate_query_blocks

type Rows = Float[np.ndarray, "n width"]

_SAMPLE_SIZE = 8192
_MAX_EDGES = 96  # for each entity
_MAX_PROFILE_RELATIONS = 512
_RIDGE = 0.01  # as a multiple of the mean eigenvalue of the inputs' Gram matrix
_MAX_HOPS = 3
_BLOCK_QUERIES = 8192


class EntityOrigins(NamedTuple):
    """How the entities of a graph relate to those of a trained embedding."""

    source_ids: Ids  # each entity's id in the embedding, or −1
    is_unanchored: Bool[np.ndarray, " entities"]  # whether its row is too uninformative to rank its queries


class _LinearMap(NamedTuple):
    weights: Float[np.ndarray, "inputs outputs"]
    intercept: Float[np.ndarray, " outputs"]

    def apply(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weights + self.intercept


def _fit_linear_map(*blocks: np.ndarray, targets: np.ndarray) -> _LinearMap:
    """Regress `targets` on the columns of `blocks`. Each block's penalty follows its own scale."""
    inputs = np.hstack(blocks)
    means = inputs.mean(0)
    inputs -= means
    gram = (inputs.T @ inputs).astype(np.float64)
    variances = np.split(np.diag(gram), np.cumsum([block.shape[1] for block in blocks])[:-1])
    penalties = np.concatenate([np.full(len(part), _RIDGE * part.mean() + 1e-9) for part in variances])
    weights = scipy.linalg.solve(gram + np.diag(penalties), inputs.T @ targets, assume_a="pos").astype(np.float32)
    return _LinearMap(weights, targets.mean(0) - means @ weights)


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))


def _list_edges(graph: Graph, entities: Ids) -> Triples:
    """Return the training queries that `entities` answer, with each answer as its index in `entities`."""
    indices = np.full(graph.vocabulary.n_entities, -1, np.int32)
    indices[entities] = np.arange(len(entities))
    blocks = iterate_query_blocks([graph.train], graph.vocabulary.n_relations)
    edges = np.concatenate([block[indices[block[:, 2]] >= 0] for block in blocks])
    edges[:, 2] = indices[edges[:, 2]]
    return edges


def _sample_edges(edges: Triples) -> Triples:
    """Return a seeded sample of at most `_MAX_EDGES` of each answer's edges."""
    edges = edges[np.lexsort((np.random.default_rng(0).random(len(edges)), edges[:, 2]))]
    return edges[np.arange(len(edges)) - np.searchsorted(edges[:, 2], edges[:, 2]) < _MAX_EDGES]


class RowRegression:
    """Fitted on first use to a sample of the entities of `embedding`. The result is deterministic."""

    def __init__(self, embedding: EmbeddingModel) -> None:
        self._embedding, graph, rng = embedding, embedding.graph, np.random.default_rng(0)
        self._relations = np.argsort(-np.tile(graph.index.relation_counts, 2), kind="stable")[:_MAX_PROFILE_RELATIONS]
        entities = np.sort(rng.permutation(np.flatnonzero(graph.index.degrees))[:_SAMPLE_SIZE])
        edges = _list_edges(graph, entities)
        self._profiles, self._targets = self._compute_profiles(edges, len(entities)), embedding.gather_rows(entities)
        self._edges = edges

    @functools.cached_property
    def _profile_map(self) -> _LinearMap:
        return _fit_linear_map(self._profiles, targets=self._targets)

    @functools.cached_property
    def _neighbour_map(self) -> _LinearMap:
        messages = self._average_queries(self._edges, len(self._targets), self._embedding.gather_rows)
        return _fit_linear_map(self._profiles, messages, targets=self._targets)

    def infer_rows(self, graph: Graph, source_ids: Ids) -> tuple[Rows, Bool[np.ndarray, " n"]]:
        """Infer a row for each entity of `graph` whose `source_ids` entry, its id in the embedding, is −1.

        An entity with no embedded neighbour uses its neighbours' inferred rows, up to `_MAX_HOPS` triples away, or
        else only its counts of each relation.

        Returns:
            The rows in the order of the entities' ids, and whether each entity has a neighbour in the embedding.
        """
        new_ids, has_row = np.flatnonzero(source_ids < 0), source_ids >= 0
        edges = _list_edges(graph, new_ids)
        profiles = self._compute_profiles(edges, len(new_ids))
        rows = self._profile_map.apply(profiles)
        has_embedded_neighbour = np.bincount(edges[has_row[edges[:, 0]], 2], minlength=len(new_ids)) > 0

        def gather_rows(ids: Ids) -> Rows:
            gathered, is_new = self._embedding.gather_rows(np.maximum(source_ids[ids], 0)), source_ids[ids] < 0
            gathered[is_new] = rows[np.searchsorted(new_ids, ids[is_new])]
            return gathered

        for _ in range(_MAX_HOPS):
            frontier = edges[has_row[edges[:, 0]] & ~has_row[new_ids[edges[:, 2]]]]
            if not len(frontier):
                break
            reached, frontier[:, 2] = np.unique(frontier[:, 2], return_inverse=True)
            messages = self._average_queries(frontier, len(reached), gather_rows)
            rows[reached] = self._neighbour_map.apply(np.hstack([profiles[reached], messages]))
            has_row[new_ids[reached]] = True
        return rows, has_embedded_neighbour

    def _compute_profiles(self, edges: Triples, entity_count: int) -> Float[np.ndarray, "entities columns"]:
        """Return the log counts of the most frequent directed relations, as a unit vector, and the log degree."""
        shape = entity_count, 2 * self._embedding.vocabulary.n_relations
        counts = scipy.sparse.csr_array((np.ones(len(edges), np.float32), (edges[:, 2], edges[:, 1])), shape)
        profiles = _normalise_rows(np.log1p(counts[:, self._relations].toarray()))
        return np.column_stack([profiles, np.log1p(counts.sum(1))])

    def _average_queries(self, edges: Triples, entity_count: int, gather_rows: Callable[[Ids], Rows]) -> np.ndarray:
        """Return the mean vector, scaled to unit length, of the queries that each entity answers in `edges`."""
        edges = _sample_edges(edges)
        queries, owners = find_distinct_queries(edges)
        entries = np.ones(len(edges), np.float32), (edges[:, 2], owners)
        matrix = scipy.sparse.csc_array(entries, (entity_count, len(queries)))

        def sum_block(start: int) -> np.ndarray:
            block = queries[start : start + _BLOCK_QUERIES]
            leaves = jax.tree.leaves(self._embedding.encode_queries(block, gather_rows(block[:, 0])).query)
            vectors = np.hstack([leaf.reshape(len(block), -1) for leaf in leaves if leaf.ndim > 1], dtype=np.float32)
            return matrix[:, start : start + _BLOCK_QUERIES] @ vectors

        return _normalise_rows(functools.reduce(np.add, map(sum_block, range(0, len(queries), _BLOCK_QUERIES))))
