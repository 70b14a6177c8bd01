"""The structural features of whole triples, from both of their ends, on a graph with some triples hidden."""

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
from jaxtyping import Float

from torsor.detection.pool import TriplePool
from torsor.devices.threads import map_in_threads
from torsor.graph.adjacency import Adjacency
from torsor.graph.arrays import expand_ranges
from torsor.graph.queries import Ids, Triples, add_inverse_triples
from torsor.graph.triples import find_run_starts
from torsor.reranking.candidates import CandidateSet, SparseFeatures
from torsor.reranking.features import constants, degrees, paths, walks
from torsor.rules.mining import MinedRules

type Features = Float[np.ndarray, "n columns"]

BLOCK_QUERIES = 128
_MAX_COMPONENT_SIZE, _MAX_ANSWERS = 256, 16
_DIFFUSION_DIM, _DIFFUSION_EDGES = 32, 6_000_000
_MIN_DIFFUSION_STEPS, _MAX_DIFFUSION_STEPS = 3, 30
_DIFFUSION_STAGES = 0.1, 0.33, 1.0  # the shares of the steps after which the vectors are compared

_SIDE_COLUMNS = (
    *(*paths.COLUMNS, "relative_paths"),
    *(*constants.QUERY_COLUMNS, "relative_constants"),
    *(*walks.COLUMNS, "relative_walks"),
    *constants.ANSWER_COLUMNS,
    *("walk_reach", "component_size", "mean_answer_count", "max_answer_count"),
    *degrees.ENTITY_COLUMNS,
    *(f"profile_{index}" for index in range(degrees.PROFILE_SIZE)),
)
COLUMNS = (
    *(f"{side}/{name}" for side in ("head", "tail") for name in _SIDE_COLUMNS),
    *degrees.RELATION_COLUMNS,
    *(f"diffusion_{stage}" for stage in range(len(_DIFFUSION_STAGES))),
    *("type_rarity", "is_loop", "has_reverse"),
)


def get_side_columns(values: Features, name: str) -> Float[np.ndarray, "n 2"]:
    """Return the feature `name` as computed from the head and from the tail."""
    return values[:, [COLUMNS.index(f"{side}/{name}") for side in ("head", "tail")]]


class FoldFeatures:
    """Computes `COLUMNS` on `pool` without `hidden_rows`. Rule confidences come from other entities' queries."""

    def __init__(self, pool: TriplePool, rules: MinedRules, hidden_rows: Ids) -> None:
        self._pool, self._rules, self._hidden_rows = pool, rules, hidden_rows
        self.adjacency = pool.build_adjacency(hidden_rows)
        self._degree_model = degrees.DegreeModel(self.adjacency)
        frequent_relations = np.argsort(-np.repeat(pool.relation_counts, 2), kind="stable")
        self._profiles = self._degree_model.compute_profiles(
            frequent_relations // 2 + frequent_relations % 2 * pool.n_relations
        )
        transitions = _build_transition_matrix(self.adjacency)
        self._diffused_vectors = _diffuse_vectors(transitions)
        # A triple that alone joins a small component to the rest is hardly ever an added error.
        components = scipy.sparse.csgraph.connected_components(transitions, connection="strong")[1]
        self._component_sizes = np.minimum(np.bincount(components)[components], _MAX_COMPONENT_SIZE)

    def search(self, queries: Triples) -> tuple[SparseFeatures, ...]:
        """Return what path rules, rules with constants and random walks reach from a block of `queries`."""
        adjacency, trie, queries = self.adjacency, self._rules.table.trie, np.array(queries[:, :2], np.int64, order="C")
        return (
            paths.compute_path_features(adjacency, trie, self._rules.held_out_confidences, queries),
            constants.compute_query_features(adjacency, queries, trie.budgets),
            walks.compute_walk_features(adjacency, queries, trie.max_length),
        )

    def compute(self, triples: Triples) -> Features:
        """Return a row of `COLUMNS` for each of `triples`, which must be hidden or absent from the pool."""
        if not len(triples):
            return np.zeros((0, len(COLUMNS)), np.float32)
        pool, (heads, relations, tails) = self._pool, triples.T
        directed = add_inverse_triples(triples, pool.n_relations)
        # Ordered by relation and entity, so that the triples of one query share its searches.
        distinct, inverse = np.unique(directed[:, [1, 0, 2]], axis=0, return_inverse=True)
        distinct = distinct[:, [1, 0, 2]]
        starts = np.flatnonzero(find_run_starts(distinct[:, 0]) | find_run_starts(distinct[:, 1]))
        blocks = np.split(distinct, starts[BLOCK_QUERIES::BLOCK_QUERIES])
        sides = np.vstack(list(map_in_threads(self._compute_side, blocks)))[inverse.ravel()]
        reverse_rows = pool.find_rows(triples[:, ::-1])
        columns = [
            *np.split(sides, 2),
            np.array([self._degree_model.get_relation_row(relation) for relation in relations.tolist()]),
            *((vectors[heads] * vectors[tails]).sum(1) for vectors in self._diffused_vectors),
            -np.log(pool.compute_type_shares(triples) + 1e-3),
            heads == tails,
            (reverse_rows >= 0) & ~np.isin(reverse_rows, self._hidden_rows),
        ]
        return np.column_stack(columns).astype(np.float32)

    def _compute_side(self, rows: Triples) -> Features:
        starts = np.flatnonzero(find_run_starts(rows[:, 0]) | find_run_starts(rows[:, 1]))
        queries, no_ranks = rows[starts, :2], np.zeros((0, 0))
        answers = CandidateSet(queries, np.append(starts, len(rows)), np.array(rows[:, 2], np.int32), no_ranks)
        columns = []
        for reached in self.search(queries):
            values = answers.gather(reached, self.adjacency.n_entities)
            best = CandidateSet(queries, *reached[:2], no_ranks).reduce(np.maximum, reached.values[:, 0])
            columns += [values, values[:, 0] / (best[answers.owners] + np.float32(1e-20))]
        groups = self.adjacency.find_groups(queries[:, 0], queries[:, 1])
        columns.append(constants.compute_answer_features(self.adjacency, answers, groups))
        columns += [np.diff(reached.offsets)[answers.owners], self._component_sizes[rows[:, 0]]]
        columns.append(self._count_known_answers(queries, groups)[answers.owners])
        columns += [self._degree_model.compute_entity_features(rows[:, 0], rows[:, 1]), self._profiles[rows[:, 0]]]
        return np.column_stack(columns)

    def _count_known_answers(self, queries: Triples, groups: Ids) -> Float[np.ndarray, "n 2"]:
        """Return the mean and the maximum log count of the relation among a sample of each query's known answers."""
        adjacency = self.adjacency
        starts, sizes = adjacency.group_offsets[groups], np.minimum(adjacency.get_group_sizes(groups), _MAX_ANSWERS)
        owners, edges = expand_ranges(starts, starts + sizes)
        inverse_groups = adjacency.find_groups(adjacency.members[edges], adjacency.invert_relations(queries[owners, 1]))
        counts, maxima = np.log1p(adjacency.get_group_sizes(inverse_groups)), np.zeros(len(groups))
        np.maximum.at(maxima, owners, counts)
        return np.column_stack([np.bincount(owners, counts, len(groups)) / np.maximum(sizes, 1), maxima])


def _build_transition_matrix(adjacency: Adjacency) -> scipy.sparse.csr_array:
    offsets = adjacency.group_offsets[adjacency.entity_offsets]
    weights = np.repeat(1 / np.maximum(np.diff(offsets), 1), np.diff(offsets)).astype(np.float32)
    transitions = scipy.sparse.csr_array((weights, adjacency.members, offsets), (adjacency.n_entities,) * 2, copy=True)
    transitions.sum_duplicates()
    return transitions


def _diffuse_vectors(transitions: scipy.sparse.csr_array) -> list[Float[np.ndarray, "entities dim"]]:
    """Return random unit vectors after each stage of averaging over neighbours.

    Their cosine tells whether two entities lie in one region of the graph, beyond the range of the searches.
    """
    size, entity_degrees = transitions.shape[0], np.diff(transitions.indptr)
    stationary = (entity_degrees / transitions.nnz).astype(np.float32)
    step_count = np.clip(_DIFFUSION_EDGES // transitions.nnz, _MIN_DIFFUSION_STEPS, _MAX_DIFFUSION_STEPS)
    vectors, stages = np.random.default_rng(0).standard_normal((size, _DIFFUSION_DIM), np.float32), []
    for stage_steps in np.diff(np.ceil(step_count * np.array(_DIFFUSION_STAGES)), prepend=0):
        for _ in range(int(stage_steps)):
            vectors = transitions @ vectors
        vectors = (vectors - stationary @ vectors) * (entity_degrees > 0)[:, None]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-20)
        stages.append(vectors)
    return stages
