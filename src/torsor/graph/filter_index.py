"""The known answers of queries, which filtered ranking excludes."""

from collections.abc import Iterable

import numpy as np

from torsor.graph.arrays import expand_ranges, find_sorted_indices, sort_unique
from torsor.graph.queries import Ids, Triples, iterate_query_blocks
from torsor.graph.triples import contains
from torsor.graph.vocabulary import Vocabulary


class FilterIndex:
    """Indexes the answers in `splits`. If `queries` is given, only the entities of those queries are indexed."""

    def __init__(self, splits: Iterable[Triples], vocabulary: Vocabulary, queries: Triples | None = None) -> None:
        self._n_entities, self._n_relations = vocabulary.n_entities, vocabulary.n_relations
        is_indexed = np.full(self._n_entities, queries is None)
        if queries is not None:
            is_indexed[queries[:, 0]] = True
        blocks = [block[is_indexed[block[:, 0]]] for block in iterate_query_blocks(splits, self._n_relations)]
        rows = np.concatenate([np.zeros((0, 3), np.int32), *blocks])
        # A key for a full row could overflow, so each query is represented by its index among the distinct queries.
        order = np.argsort(self._pack_queries(rows))
        keys = self._pack_queries(rows[order])
        self._keys = sort_unique(keys)
        key_indices = np.cumsum(np.diff(keys, prepend=keys[:1]) > 0)
        self._pairs = sort_unique(key_indices * self._n_entities + rows[order, 2])

    def get_answers(self, queries: Triples) -> tuple[Ids, Ids]:
        """Return the query index and the id of each known answer, sorted by both.

        A repeated query repeats its answers, so a hub makes the result quadratic. Pass the rows that
        `find_distinct_queries` returns, or bound the block with `count_answers`.
        """
        query_indices, pair_indices = expand_ranges(*self._find_ranges(queries))
        return query_indices, self._pairs[pair_indices] % self._n_entities

    def count_answers(self, queries: Triples) -> Ids:
        """Return the number of known answers of each query."""
        starts, stops = self._find_ranges(queries)
        return stops - starts

    def contains(self, queries: Triples) -> np.ndarray:
        """Return whether each query's own answer is known."""
        key_indices = find_sorted_indices(self._keys, self._pack_queries(queries))
        return (key_indices >= 0) & contains(self._pairs, key_indices * self._n_entities + queries[:, 2])

    def _pack_queries(self, queries: Triples) -> Ids:
        return queries[:, 0].astype(np.int64) * 2 * self._n_relations + queries[:, 1]

    def _find_ranges(self, queries: Triples) -> tuple[Ids, Ids]:
        keys = self._pack_queries(queries)
        first, last = np.searchsorted(self._keys, keys, "left"), np.searchsorted(self._keys, keys, "right")
        return np.searchsorted(self._pairs, first * self._n_entities), np.searchsorted(
            self._pairs, last * self._n_entities
        )
