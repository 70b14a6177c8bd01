"""The definition of leakage that the audit, evaluation and the report share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torsor.graph.graph import Graph
from torsor.graph.queries import Triples, drop_unknown_triples
from torsor.graph.redundant_relations import RedundantPair, compute_group_keys, find_redundant_relations
from torsor.graph.triples import contains, deduplicate_triples, pack_triples

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Leaks:
    """Disjoint masks over held-out triples, one for each way in which the training split can reveal a triple."""

    in_train: Mask
    """The triple itself is a training triple."""
    mirrored: Mask
    """Its reverse is a training triple of the same relation."""
    restated: Mask
    """A redundant relation links the same two entities in train."""

    @property
    def is_leaked(self) -> Mask:
        return self.in_train | self.mirrored | self.restated


def find_leaks(graph: Graph, triples: Triples, redundant_pairs: list[RedundantPair] | None = None) -> Leaks:
    """Return which of `triples` the training split of `graph` reveals.

    Args:
        graph: The graph. Rows with an id of -1 are ignored in every split.
        triples: Held-out triples. A row with an id of -1 is never leaked.
        redundant_pairs: The redundant relations of all splits together, if already computed.
    """
    sizes = graph.vocabulary.n_entities, graph.vocabulary.n_relations
    if redundant_pairs is None:
        all_triples = drop_unknown_triples(np.concatenate(list(graph.splits.values())))
        redundant_pairs = find_redundant_relations(deduplicate_triples(all_triples, *sizes), *sizes)
    is_known, triples = (triples >= 0).all(1), np.maximum(triples, 0)
    is_involved = np.zeros(sizes[0], bool)
    is_involved[triples[:, ::2]] = True
    train = drop_unknown_triples(graph.train)
    train = train[is_involved[train[:, 0]] & is_involved[train[:, 2]]]
    keys, group_keys = np.sort(pack_triples(train, *sizes)), np.sort(compute_group_keys(train, redundant_pairs, *sizes))
    in_train = is_known & contains(keys, pack_triples(triples, *sizes))
    mirrored = is_known & ~in_train & contains(keys, pack_triples(triples[:, ::-1], *sizes))
    in_group = is_known & contains(group_keys, compute_group_keys(triples, redundant_pairs, *sizes))
    return Leaks(in_train, mirrored, in_group & ~in_train & ~mirrored)
