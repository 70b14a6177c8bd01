"""Triples as compressed adjacency lists, along and against their direction."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from torsor.graph.queries import Ids, Triples, add_inverse_triples
from torsor.graph.triples import find_run_starts

# The exponent of degree-weighted path counts (Himmelstein and Baranzini, 2015).
DEGREE_DAMPING = 0.4
_SHUFFLE_BITS = 20


class Adjacency(NamedTuple):
    """A *group* is an (entity, directed relation) pair, and its *members* are the answers to that query.

    Groups are sorted by entity and relation. Members are in pseudo-random order, so any prefix is a uniform sample.
    """

    entity_offsets: Int[np.ndarray, " entities+1"]  # into the groups
    group_keys: Int[np.ndarray, " groups"]  # entity * 2 * n_relations + directed relation
    group_relations: Int[np.ndarray, " groups"]
    group_offsets: Int[np.ndarray, " groups+1"]  # into the edges
    members: Int[np.ndarray, " edges"]
    edge_weights: Float[np.ndarray, " edges"]  # (the edge's group size * its inverse's group size) ** −DEGREE_DAMPING
    memberships: Int[np.ndarray, " edges"]  # over each entity's edge range: the groups that contain it, smallest first
    n_relations: int

    @property
    def n_entities(self) -> int:
        return len(self.entity_offsets) - 1

    def find_groups(self, entities: Ids, relations: Ids) -> Ids:
        """Return the group of each (entity, directed relation) pair, or −1 if it has no members."""
        keys = entities.astype(np.int64) * (2 * self.n_relations) + relations
        groups = np.minimum(np.searchsorted(self.group_keys, keys), len(self.group_keys) - 1)
        return np.where(self.group_keys[groups] == keys, groups, -1)

    def get_group_sizes(self, groups: Ids) -> Ids:
        """Return the member count of each of `groups`, with 0 for −1."""
        return np.where(groups < 0, 0, self.group_offsets[groups + 1] - self.group_offsets[groups])

    def get_degrees(self, entities: Ids) -> Ids:
        """Return the number of edges that leave each of `entities`."""
        return self.group_offsets[self.entity_offsets[entities + 1]] - self.group_offsets[self.entity_offsets[entities]]

    def invert_relations(self, relations: Ids) -> Ids:
        """Return the opposite direction of each directed relation."""
        return (relations + self.n_relations) % (2 * self.n_relations)


def build_adjacency(triples: Triples, n_entities: int, n_relations: int) -> Adjacency:
    """Index `triples`, which must be distinct and not empty."""
    edges = add_inverse_triples(triples, n_relations)
    keys = edges[:, 0].astype(np.int64) * (2 * n_relations) + edges[:, 1]
    bits = min(_SHUFFLE_BITS, 62 - (n_entities * 2 * n_relations).bit_length())
    hashes = (keys * 0x2545F491 + edges[:, 2]).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    order = np.argsort(keys << bits | (hashes >> np.uint64(64 - bits)).view(np.int64))
    keys = keys[order]
    is_first = find_run_starts(keys)
    group_keys, group_offsets = keys[is_first], np.append(np.flatnonzero(is_first), len(keys))
    groups = np.empty(len(edges), np.int32)
    groups[order] = np.cumsum(is_first) - 1
    inverse_groups, sizes = np.roll(groups, len(triples))[order], np.diff(group_offsets)
    damping = sizes.astype(np.float32) ** np.float32(-DEGREE_DAMPING)
    by_size = np.argsort(sizes, kind="stable").astype(np.int32)
    size_ranks = np.empty(len(sizes), np.int64)
    size_ranks[by_size] = np.arange(len(sizes))
    memberships = np.sort(keys // (2 * n_relations) * len(sizes) + size_ranks[inverse_groups]) % len(sizes)
    return Adjacency(
        entity_offsets=np.searchsorted(group_keys, np.arange(n_entities + 1) * (2 * n_relations)),
        group_keys=group_keys,
        group_relations=(group_keys % (2 * n_relations)).astype(np.int32),
        group_offsets=group_offsets,
        members=edges[order, 2].astype(np.int32),
        edge_weights=np.repeat(damping, sizes) * damping[inverse_groups],
        memberships=by_size[memberships],
        n_relations=n_relations,
    )
