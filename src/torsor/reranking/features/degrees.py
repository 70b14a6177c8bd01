"""Degree features: how many triples of the relation an entity has, and how many it should have."""

import functools
import weakref
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from torsor.graph import Graph
from torsor.graph.adjacency import Adjacency
from torsor.graph.queries import Ids

if TYPE_CHECKING:
    from torsor.reranking.candidates import CandidateSet

ENTITY_COLUMNS = ("count", "expected_count", "count_residual", "missing_rate", "opposite_count", "degree")
RELATION_COLUMNS = ("mean_fanout", "mean_fanin", "triple_count", "symmetry")
COLUMNS = (
    *(f"{role}_{name}" for role in ("candidate", "query") for name in ENTITY_COLUMNS),
    *(f"relation_{name}" for name in RELATION_COLUMNS),
    "is_query_entity",
)
PROFILE_SIZE = 12
PROFILE_COLUMNS = tuple(f"{role}_profile_{index}" for role in ("candidate", "query") for index in range(PROFILE_SIZE))
_MAX_PREDICTORS = 1024  # the most frequent directed relations predict the others' counts
_RIDGE = 20.0
_MAX_SMOOTHED_COUNT = 6
_MIN_PRIOR = 0.1
_CACHED_FLOATS = 1 << 24


class DegreeModel:
    """Per-entity statistics of each directed relation, computed on first use."""

    def __init__(self, adjacency: Adjacency) -> None:
        self.adjacency, directed_count = adjacency, 2 * adjacency.n_relations
        self._sizes = np.diff(adjacency.group_offsets)
        entries = np.log1p(self._sizes, dtype=np.float32), adjacency.group_relations, adjacency.entity_offsets
        profiles = scipy.sparse.csr_array(entries, (adjacency.n_entities, directed_count))
        self._profiles = profiles.tocsc()
        self._group_counts = np.diff(self._profiles.indptr)
        self._triple_counts = np.bincount(adjacency.group_relations, self._sizes, directed_count)
        self._predictor_ids = np.argsort(-self._group_counts, kind="stable")[:_MAX_PREDICTORS]
        self._predictors = profiles[:, self._predictor_ids]
        gram = (self._predictors.T @ self._predictors).toarray().astype(np.float64)
        self._precision = np.linalg.inv(gram + _RIDGE * np.eye(len(gram)))
        self._log_degrees = np.log1p(adjacency.get_degrees(np.arange(adjacency.n_entities)))
        cache_size = max(4, _CACHED_FLOATS // (len(ENTITY_COLUMNS) * adjacency.n_entities))
        self.get_entity_table = functools.lru_cache(cache_size)(self._compute_entity_table)
        self.get_relation_row = functools.cache(self._compute_relation_row)

    def _get_log_counts(self, relation: int) -> Float[np.ndarray, " entities"]:
        span = slice(*self._profiles.indptr[relation : relation + 2])
        counts = np.zeros(self.adjacency.n_entities, np.float32)
        counts[self._profiles.indices[span]] = self._profiles.data[span]
        return counts

    def compute_profiles(self, relations: Ids) -> Float[np.ndarray, "entities profile_size"]:
        """Return each entity's log counts of the first `PROFILE_SIZE` directed `relations`; −1 stands for none."""
        profiles = np.zeros((self.adjacency.n_entities, PROFILE_SIZE), np.float32)
        for column, relation in enumerate(relations[:PROFILE_SIZE].tolist()):
            if relation >= 0:
                profiles[:, column] = self._get_log_counts(relation)
        return profiles

    def _compute_entity_table(self, relation: int) -> Float[np.ndarray, "columns entities"]:
        """Return `ENTITY_COLUMNS` for every entity as the source of a directed `relation`."""
        log_counts = self._get_log_counts(relation)
        if len(own := np.flatnonzero(self._predictor_ids == relation)):
            # A ridge regression of one column on all the others is a row of the precision matrix.
            coefficients = -self._precision[own[0]] / self._precision[own[0], own[0]]
            coefficients[own[0]] = 0
        else:
            coefficients = self._precision @ (self._predictors.T @ log_counts)
        expected = self._predictors @ coefficients.astype(np.float32)
        # Good-Turing: if triples are missing at random, an entity with c of them lacks (c + 1) N[c + 1] / N[c].
        counts = np.rint(np.expm1(log_counts)).astype(np.int64)
        capped = np.minimum(counts, _MAX_SMOOTHED_COUNT + 1)
        histogram = np.bincount(capped, minlength=_MAX_SMOOTHED_COUNT + 2) + 1.0
        rates = np.arange(1, len(histogram)) * histogram[1:] / histogram[:-1]
        missing_rates = np.where(counts < _MAX_SMOOTHED_COUNT, rates.take(capped, mode="clip"), counts)
        opposite = self._get_log_counts(int(self.adjacency.invert_relations(np.array(relation))))
        columns = log_counts, expected, expected - log_counts, np.log(missing_rates), opposite, self._log_degrees
        return np.array(columns, np.float32)

    def _compute_relation_row(self, relation: int) -> Float[np.ndarray, " columns"]:
        """Return `RELATION_COLUMNS`. Symmetry is the cosine of the entities' counts in the two directions."""
        directions = [relation, int(self.adjacency.invert_relations(np.array(relation)))]
        forward, backward = map(self._get_log_counts, directions)
        symmetry = forward @ backward / (np.linalg.norm(forward) * np.linalg.norm(backward) + 1e-9)
        mean_sizes = self._triple_counts[directions] / np.maximum(self._group_counts[directions], 1)
        return np.array([*np.log1p([*mean_sizes, self._triple_counts[relation]]), symmetry], np.float32)

    def compute_priors(self, relation: int) -> Float[np.ndarray, " entities"]:
        """Return a factor up to 1 that is low for entities that rarely answer `relation` once more."""
        log_counts, _, _, log_rates, _, _ = self.get_entity_table(
            int(self.adjacency.invert_relations(np.array(relation)))
        )
        return np.clip(np.exp((log_rates - log_rates[log_counts.argmin()]) / 2), _MIN_PRIOR, 1)

    def compute_entity_features(self, entities: Ids, relations: Ids) -> Float[np.ndarray, "n columns"]:
        """Return `ENTITY_COLUMNS` for each (entity, directed relation) pair."""
        values = np.empty((len(entities), len(ENTITY_COLUMNS)), np.float32)
        for relation in np.unique(relations).tolist():
            values[relations == relation] = self.get_entity_table(relation)[:, entities[relations == relation]].T
        return values

    def compute_query_features(self, queries: Int[np.ndarray, "n 2"]) -> Float[np.ndarray, "n columns"]:
        """Return `ENTITY_COLUMNS` and `RELATION_COLUMNS` for each query."""
        relation_rows = np.array([self.get_relation_row(relation) for relation in queries[:, 1].tolist()])
        return np.hstack([self.compute_entity_features(queries[:, 0], queries[:, 1]), relation_rows])

    def compute_features(self, candidates: "CandidateSet") -> Float[np.ndarray, "rows columns"]:
        """Return `COLUMNS` for each candidate."""
        entities, relations = candidates.queries[candidates.owners].T
        own = self.compute_entity_features(candidates.entities, self.adjacency.invert_relations(relations))
        context = self.compute_query_features(candidates.queries)[candidates.owners]
        return np.hstack([own, context, (candidates.entities == entities)[:, None]], dtype=np.float32)


_MODELS: weakref.WeakKeyDictionary[Graph, DegreeModel] = weakref.WeakKeyDictionary()


def get_degree_model(graph: Graph) -> DegreeModel:
    """Return the model of `graph.train`, which the reranker and the calibration share while the graph exists."""
    if graph not in _MODELS:
        _MODELS[graph] = DegreeModel(graph.index.adjacency)
    return _MODELS[graph]
