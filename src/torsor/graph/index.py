"""Lookup structures derived from a graph, each built on first use and cached."""

import functools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool

from torsor.graph.adjacency import Adjacency, build_adjacency
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples, compute_degrees
from torsor.graph.type_constraints import TypeConstraints
from torsor.graph.vocabulary import Vocabulary

_MAX_INDEXED_TRIPLES = 2_000_000
# Scanning the training split is quicker than sorting it by relation, up to about this many scans.
_MAX_RELATION_SCANS = 8


class GraphIndex:
    """Available as `Graph.index`. Only `get_filter_index` reads the validation and test splits."""

    def __init__(self, vocabulary: Vocabulary, splits: Mapping[str, Triples]) -> None:
        self._vocabulary, self._splits, self._train = vocabulary, splits, splits["train"]
        self._answer_counts: dict[int, tuple[Ids, Ids]] = {}

    @functools.cached_property
    def degrees(self) -> Ids:
        """The number of training triples that contain each entity."""
        return compute_degrees(self._train, self._vocabulary.n_entities)

    @functools.cached_property
    def relation_counts(self) -> Ids:
        """The number of training triples of each relation."""
        return np.bincount(self._train[:, 1], minlength=self._vocabulary.n_relations)

    @functools.cached_property
    def type_constraints(self) -> TypeConstraints:
        """The answer types that the training triples show for each query."""
        return TypeConstraints(self._train, self._vocabulary)

    @functools.cached_property
    def adjacency(self) -> Adjacency:
        """The training triples as adjacency lists."""
        return build_adjacency(self._train, self._vocabulary.n_entities, self._vocabulary.n_relations)

    @functools.cached_property
    def has_self_loops(self) -> Bool[np.ndarray, " directed_relations"]:
        """Whether a training triple links an entity to itself, for each directed relation."""
        relations = self._train[self._train[:, 0] == self._train[:, 2], 1]
        return np.tile(np.bincount(relations, minlength=self._vocabulary.n_relations) > 0, 2)

    @functools.cached_property
    def _full_filter_index(self) -> FilterIndex:
        return FilterIndex(self._splits.values(), self._vocabulary)

    def get_filter_index(self, queries: Triples) -> FilterIndex:
        """Return an index of the answers in every split that covers `queries`.

        Above `_MAX_INDEXED_TRIPLES` the full index is too large to keep, so the splits are scanned for `queries`.
        """
        if len(self._train) <= _MAX_INDEXED_TRIPLES:
            return self._full_filter_index
        return FilterIndex(self._splits.values(), self._vocabulary, queries)

    @functools.cached_property
    def _training_filter_index(self) -> FilterIndex:
        return FilterIndex([self._train], self._vocabulary)

    def get_training_filter_index(self, queries: Triples) -> FilterIndex:
        """As `get_filter_index`, for the answers in the training split alone."""
        if len(self._train) <= _MAX_INDEXED_TRIPLES:
            return self._training_filter_index
        return FilterIndex([self._train], self._vocabulary, queries)

    def count_answers(self, directed_relation: int) -> tuple[Ids, Ids]:
        """Return the sorted ids that answer `directed_relation` in the training triples, and the count of each."""
        if directed_relation not in self._answer_counts:
            is_head, relation = divmod(directed_relation, self._vocabulary.n_relations)
            answers = self._train[self._find_relation_rows(relation), 0 if is_head else 2]
            self._answer_counts[directed_relation] = np.unique(answers, return_counts=True)
        return self._answer_counts[directed_relation]

    def is_unseen(self, triples: Triples) -> Bool[np.ndarray, " n"]:
        """Return whether each triple has an id of -1, or an entity or relation that no training triple has."""
        is_trained = (self.degrees[triples[:, ::2]] > 0).all(1) & (self.relation_counts[triples[:, 1]] > 0)
        return ~(is_trained & (triples >= 0).all(1))

    @functools.cached_property
    def _rows_by_relation(self) -> list[Ids]:
        return np.split(np.argsort(self._train[:, 1]), np.cumsum(self.relation_counts)[:-1])

    def _find_relation_rows(self, relation: int) -> Ids:
        if len(self._answer_counts) < _MAX_RELATION_SCANS:
            return np.flatnonzero(self._train[:, 1] == relation)
        return self._rows_by_relation[relation]
