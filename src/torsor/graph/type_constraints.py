"""The entity types that can answer each query."""

from collections.abc import Iterator

import numpy as np

from torsor.graph.arrays import sort_unique
from torsor.graph.queries import Ids, Triples, iterate_query_blocks
from torsor.graph.vocabulary import Vocabulary


class TypeConstraints:
    """The answer types that `train` shows for each directed relation, given the type of the query entity.

    Queries with the same answer types form a group. A query type that never occurs with a relation gets all of that
    relation's answer types, and a relation that `train` lacks gets every type. With `typed=False` there is one group.
    """

    def __init__(self, train: Triples, vocabulary: Vocabulary, typed: bool = True) -> None:
        self.starts = vocabulary.type_starts if typed else np.array([0, vocabulary.n_entities])
        n_types = len(self.starts) - 1
        self._type_ids = np.repeat(np.arange(n_types, dtype=np.int32), np.diff(self.starts)) if n_types > 1 else None
        self.groups: list[tuple[int, ...]] = [tuple(range(n_types))]
        self._group_ids = np.zeros((2 * vocabulary.n_relations, n_types), np.int32)
        if self._type_ids is None:
            return
        codes = [np.zeros(0, np.int64)]
        for block in iterate_query_blocks([train], vocabulary.n_relations):
            query_codes = block[:, 1].astype(np.int64) * n_types + self._type_ids[block[:, 0]]
            codes.append(sort_unique(query_codes * n_types + self._type_ids[block[:, 2]]))
        observed: dict[int, dict[int, list[int]]] = {}
        for code in sort_unique(np.concatenate(codes)).tolist():
            observed.setdefault(code // n_types**2, {}).setdefault(code // n_types % n_types, []).append(code % n_types)
        group_ids = {self.groups[0]: 0}
        for relation, by_query_type in observed.items():
            all_answer_types = tuple(sorted(set().union(*by_query_type.values())))
            self._group_ids[relation] = group_ids.setdefault(all_answer_types, len(group_ids))
            for query_type, answer_types in by_query_type.items():
                self._group_ids[relation, query_type] = group_ids.setdefault(tuple(answer_types), len(group_ids))
        self.groups = list(group_ids)

    def get_type_ids(self, ids: Ids) -> Ids:
        """Return the type id of each entity id."""
        return np.zeros(ids.shape, np.int32) if self._type_ids is None else self._type_ids[ids]

    def get_group_ids(self, queries: Triples) -> Ids:
        """Return each query's index in `groups`."""
        return self._group_ids[queries[:, 1], self.get_type_ids(queries[:, 0])]

    def get_candidates(self, group: int) -> Ids:
        """Return the sorted entity ids of the types in `group`."""
        ranges = (self.starts[type_id : type_id + 2] for type_id in self.groups[group])
        return np.concatenate([np.arange(start, stop, dtype=np.int32) for start, stop in ranges])

    def group_queries(self, queries: Triples) -> Iterator[tuple[Ids, Ids]]:
        """Yield the query indices and the candidates of each group that occurs in `queries`."""
        group_ids = self.get_group_ids(queries)
        for group in sort_unique(group_ids):
            yield np.flatnonzero(group_ids == group), self.get_candidates(group)
