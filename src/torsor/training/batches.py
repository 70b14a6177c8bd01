"""Builds fixed-shape batches from query indices. The same code runs in NumPy on the host and in JAX on a device.

Query index q is triple q // 2, inverted if q is odd; −1 is padding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from torsor.config.settings import Settings


class Batch(NamedTuple):
    """Arrays of `[devices, steps, chunks, ...]`. Entities are slots; padding has weight 0 and an out-of-range slot."""

    heads: Any
    relations: Any
    tails: Any
    weights: Any
    negatives: Any = None
    importance_weights: Any = None  # the number of candidates that each negative represents
    negative_heads: Any = None  # when negatives replace more than the answer; −1 for padding
    negative_relations: Any = None
    penalty_weights: Any = None  # for the head's, the relation's and the tail's row: 1 / its uses in an epoch
    groups: Any = None  # each chunk's candidate group, in place of `negatives`


@dataclass(frozen=True)
class BatchShape:
    """One device's batch. `queries` and `negatives` are per chunk, and are multiples of the number of devices."""

    chunks: int
    queries: int
    negatives: int
    is_exhaustive: bool = False  # whether every candidate is a negative exactly once


class BatchTables(NamedTuple):
    """The lookup tables from which batches are built.

    Each group's candidates are numbered shard by shard, as ranges of rows, so that one random integer selects one.
    """

    triples: Any
    triple_weights: Any  # or None
    slots: Any  # by entity id
    type_starts: Any  # the first id of each entity type, then the number of entities
    type_rows: Any  # [shards, types + 1]: the first row of each type
    candidate_counts: Any  # [groups, shards]
    candidate_starts: Any  # [groups, shards]: the first candidate number
    range_ends: Any  # in candidate numbers
    range_offsets: Any  # from a candidate number to its row
    use_counts: Any  # per epoch, of each entity and of each directed relation; None without table penalties


class RandomSource(Protocol):
    """Uniform random integers."""

    def draw_integers(self, high: int, shape: tuple[int, ...]) -> Any:
        """Return integers below one bound."""

    def draw_below(self, highs: Any, shape: tuple[int, ...]) -> Any:
        """Return integers below an array of bounds that broadcasts to `shape`; 0 where the bound is 0."""


def gather_queries(triples: Any, indices: Any, n_relations: int) -> tuple[Any, Any, Any]:
    """Return the query entity, the directed relation and the answer of each non-negative query index."""
    rows, is_inverse = triples.take(indices >> 1, 0), (indices & 1).astype(np.int32)
    swap = (rows[..., 2] - rows[..., 0]) * is_inverse
    return rows[..., 0] + swap, rows[..., 1] + n_relations * is_inverse, rows[..., 2] - swap


@dataclass(frozen=True)
class BatchBuilder:
    """Builds the batches of the devices in `device_indices`, which has the shape `[devices, 1, 1, 1]`."""

    xp: Any  # numpy or jax.numpy
    tables: BatchTables
    random: RandomSource
    device_indices: Any
    settings: Settings
    shape: BatchShape
    n_relations: int

    @property
    def _device_count(self) -> int:
        return len(self.tables.type_rows)

    @property
    def _padding_slot(self) -> int:
        return -(-len(self.tables.slots) // self._device_count) * self._device_count

    def build_positives(self, indices: Any) -> Batch:
        """Return the queries of `indices` as a batch with no negatives."""
        xp, tables, is_real = self.xp, self.tables, indices >= 0
        heads, relations, tails = gather_queries(tables.triples, xp.maximum(indices, 0), self.n_relations)
        weights = is_real.astype(np.float32)
        if tables.triple_weights is not None:
            weights = is_real * tables.triple_weights[indices >> 1]
        penalty_weights = None
        if tables.use_counts is not None:
            entity_uses, relation_uses = tables.use_counts
            uses = xp.stack([entity_uses[heads], relation_uses[relations], entity_uses[tails]], -1)
            penalty_weights = (is_real[..., None] / uses).astype(np.float32)
        heads, tails = (xp.where(is_real, tables.slots[ids], self._padding_slot) for ids in (heads, tails))
        return Batch(heads, relations, tails, weights, penalty_weights=penalty_weights)

    def build_batches(
        self, indices: Any, groups: Any, step_count: Any, get_chunks: Callable[[Any, Any], tuple[Any, Any]]
    ) -> Batch:
        """Return the queries of `indices` with their negatives.

        Args:
            indices: Query indices, `[devices, steps, chunks, queries]`.
            groups: Each chunk's candidate group.
            step_count: The number of steps in the epoch.
            get_chunks: Maps step and chunk indices of the epoch to their `indices` and `groups`.
        """
        batch = self.build_positives(indices)
        if self.settings.corrupt == "triple":  # the negatives take their heads and relations from random chunks
            steps = self.random.draw_integers(step_count, groups.shape)
            indices, groups = get_chunks(steps, self.random.draw_integers(self.shape.chunks, groups.shape))
        if self.settings.corrupt != "answer":
            heads, relations, _ = gather_queries(self.tables.triples, self.xp.maximum(indices, 0), self.n_relations)
            heads = self.xp.where(indices >= 0, self._sample_same_type(heads), -1)
            batch = batch._replace(negative_heads=heads, negative_relations=relations)
        negatives, importance_weights = self._sample_negatives(groups)
        return batch._replace(negatives=negatives, importance_weights=importance_weights)

    def _sample_negatives(self, groups: Any) -> tuple[Any, Any]:
        """Draw uniformly from each chunk's candidates. Nothing is redrawn, so a dense relation cannot stall."""
        xp, tables, devices = self.xp, self.tables, self._device_count
        per_shard = self.shape.negatives // devices
        shape, counts = (*groups.shape, devices, per_shard), tables.candidate_counts[groups][..., None]
        if self.shape.is_exhaustive:
            numbers = xp.broadcast_to(xp.arange(per_shard), shape)
            weights = (numbers < counts).astype(np.float32)
        else:
            numbers = self.random.draw_below(counts, shape)
            weights = xp.broadcast_to((counts / per_shard).astype(np.float32), shape)
            if surplus := self.shape.negatives - int(self.settings.negatives):  # from rounding up; these are masked
                rotation = self.random.draw_integers(devices, (*groups.shape, 1))
                is_unused = ((xp.arange(devices) + rotation) % devices < surplus)[..., None]
                scale = np.float32(self.shape.negatives / (self.shape.negatives - surplus))
                weights = xp.where(is_unused & (xp.arange(per_shard) == 0), 0, weights * scale)
        numbers = numbers + tables.candidate_starts[groups][..., None]
        is_typed = len(tables.type_starts) > 2
        ranges = xp.searchsorted(tables.range_ends[:-1], numbers, "right") if is_typed else np.s_[:, None]
        slots = (numbers + tables.range_offsets[ranges]) * devices + xp.arange(devices)[:, None]
        slots = xp.where(weights > 0, slots, self._padding_slot).astype(np.int32)
        return slots.reshape(*groups.shape, -1), weights.reshape(*groups.shape, -1)

    def _sample_same_type(self, ids: Any) -> Any:
        """Return, for each entity, the slot of a random entity of its type on the same device."""
        tables, device = self.tables, self.device_indices
        types = self.xp.searchsorted(tables.type_starts[1:], ids, "right") if len(tables.type_starts) > 2 else 0
        low, high = tables.type_rows[device, types], tables.type_rows[device, types + 1]
        return ((low + self.random.draw_below(high - low, ids.shape)) * self._device_count + device).astype(np.int32)
