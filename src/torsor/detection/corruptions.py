"""Samples false triples, from which the classifier learns what an error looks like."""

import numpy as np

from torsor.detection.pool import TriplePool
from torsor.graph.queries import Ids, Triples

# How a head or a tail is replaced, or else what happens to the triple.
_KIND_SHARES = {"any_entity": 0.2, "same_type": 0.15, "same_role": 0.3, "both": 0.15, "relation": 0.1, "reversal": 0.1}
# An error either takes the place of a true triple, which is then absent, or stands beside it.
_REPLACEMENT_SHARE = 0.3


class CorruptionSampler:
    """Corrupts the triples of `pool`. A corruption keeps the relation of its source."""

    def __init__(self, pool: TriplePool, rng: np.random.Generator) -> None:
        self._pool, self._rng = pool, rng
        self._rows_by_relation = np.argsort(pool.triples[:, 1], kind="stable")
        self._relation_starts = np.cumsum(pool.relation_counts) - pool.relation_counts
        self._entities = np.flatnonzero(pool.degrees)
        self._type_starts = np.searchsorted(self._entities, pool.vocabulary.type_starts)

    def sample(self, hidden_rows: Ids, count: int, only_hidden: bool = False) -> Triples:
        """Return up to `count` triples that the pool lacks, with the relations of `hidden_rows` in proportion.

        The sources are `hidden_rows` and, unless `only_hidden` is true, other triples of their relations.
        """
        pool, rng = self._pool, self._rng
        triples = pool.triples[np.resize(rng.permutation(hidden_rows), count)]
        if not only_hidden:
            is_replacement = rng.random((count, 1)) < _REPLACEMENT_SHARE
            triples = np.where(is_replacement, triples, self._sample_triples(triples[:, 1]))
        kinds = rng.choice(list(_KIND_SHARES), count, p=list(_KIND_SHARES.values()))
        is_head, same_relation = rng.random(count) < 0.5, self._sample_triples(triples[:, 1])
        any_relation, result = pool.triples[rng.integers(len(pool.triples), size=count)], triples.copy()
        for column, is_replaced in ((0, is_head), (2, ~is_head)):
            types = pool.vocabulary.get_type_ids(triples[:, column])
            same_type = self._entities[rng.integers(self._type_starts[types], self._type_starts[types + 1])]
            for mask, entities in (
                (is_replaced & (kinds == "any_entity"), rng.choice(self._entities, count)),
                (is_replaced & (kinds == "same_type") | (kinds == "both"), same_type),
                (is_replaced & (kinds == "same_role"), same_relation[:, column]),
                (kinds == "relation", any_relation[:, column]),
                (kinds == "reversal", triples[:, 2 - column]),
            ):
                result[mask, column] = entities[mask]
        return result[pool.find_rows(result) < 0]

    def _sample_triples(self, relations: Ids) -> Triples:
        indices = self._relation_starts[relations] + self._rng.integers(self._pool.relation_counts[relations])
        return self._pool.triples[self._rows_by_relation[indices]]
