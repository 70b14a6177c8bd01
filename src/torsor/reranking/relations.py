"""The importance of each relation to a reranker, and its row in the networks' parameters."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from torsor.graph.queries import Ids

_MAX_SLOTS = 1024
_WEIGHT_PSEUDOCOUNT = 100


class RelationTable(NamedTuple):
    """Slots count from 1 in order of importance. Slot 0 is shared by the least important and by new relations."""

    slots: Int[np.ndarray, " directed_relations"]
    weights: Float[np.ndarray, " directed_relations"]  # the importance of one triple, about 1 on average

    def list_by_slot(self) -> Ids:
        """Return the directed relation of each slot from 1, or −1 if the graph lacks it."""
        relations = np.full(self.slots.max() + 1, -1)
        relations[self.slots] = np.arange(len(self.slots))
        return relations[1:]

    def remap(self, relation_ids: Ids, n_relations: int) -> "RelationTable":
        """Return the table for a vocabulary of `n_relations` in which relation r has id `relation_ids[r]` or −1."""
        slots, weights, is_kept = np.zeros((2, n_relations), np.int32), np.ones((2, n_relations)), relation_ids >= 0
        slots[:, relation_ids[is_kept]] = self.slots.reshape(2, -1)[:, is_kept]
        weights[:, relation_ids[is_kept]] = self.weights.reshape(2, -1)[:, is_kept]
        return RelationTable(slots.ravel(), weights.ravel())


def create_relation_table(shares: Float[np.ndarray, " relations"], triple_counts: Ids) -> RelationTable:
    """Return the table for relations that have these `shares` of the queries and `triple_counts` in training."""
    slots = np.argsort(np.argsort(-np.tile(shares, 2), kind="stable")) + 1
    weights = (shares * triple_counts.sum() + _WEIGHT_PSEUDOCOUNT) / (triple_counts + _WEIGHT_PSEUDOCOUNT)
    return RelationTable(np.where(slots < _MAX_SLOTS, slots, 0).astype(np.int32), np.tile(weights, 2))
