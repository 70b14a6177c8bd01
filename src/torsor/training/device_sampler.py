"""Shuffling and negative sampling on the device. The host sends only the position of each call.

An epoch's order is never stored: it is a keyed permutation that is evaluated at the positions a call needs.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from torsor.devices.shards import AXIS, REPLICATED, hash_integers
from torsor.training.batches import Batch, BatchBuilder
from torsor.training.layout import QueryLayout
from torsor.training.sampler import Sampler

_SHUFFLE_ROUNDS = 48


def _hash_pair(first: Array, second: Array) -> Array:
    mixed = hash_integers(hash_integers(first) ^ second.astype(jnp.uint32))
    return mixed ^ (mixed >> 16)


def permute_indices(indices: Array, sizes: Array, seeds: Array) -> Array:
    """Map each index through the pseudo-random permutation of `range(size)` that its uint32 seed selects.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). Each round pairs x with `pivot − x`, and a hash
    of the pair decides whether they swap. The arguments broadcast, and sizes must be positive.
    """

    def run_round(round_index: Array, values: Array) -> Array:
        round_seeds = _hash_pair(seeds, round_index)
        partners = (round_seeds % sizes.astype(jnp.uint32)).astype(jnp.int32) - values
        partners = jnp.where(partners < 0, partners + sizes, partners)
        return jnp.where(_hash_pair(jnp.maximum(values, partners), round_seeds) >> 31, partners, values)

    shape = jnp.broadcast_shapes(indices.shape, sizes.shape, seeds.shape)
    return jax.lax.fori_loop(0, _SHUFFLE_ROUNDS, run_round, jnp.broadcast_to(indices, shape))


class _BucketTables(NamedTuple):
    """The buckets of `QueryLayout`, in arrays whose shapes are the same in every epoch."""

    members: Any  # the query indices of all buckets, concatenated
    starts: Any  # [groups, devices, shards]
    sizes: Any  # [groups, devices, shards]
    chunk_counts: Any  # [groups, devices]


class _DeviceRandom:
    def __init__(self, key: Array) -> None:
        self._key = key

    def draw_below(self, highs: Any, shape: tuple[int, ...]) -> Any:
        self._key, key = jax.random.split(self._key)
        return jax.random.randint(key, shape, 0, highs, jnp.int32)

    draw_integers = draw_below


class DeviceSampler(Sampler):
    """Keeps the triples on every device. Without `with_negatives`, batches have `groups` in place of negatives."""

    def __init__(self, layout: QueryLayout, with_negatives: bool = True) -> None:
        self.layout, self.input_spec, self._with_negatives = layout, REPLICATED, with_negatives
        self._tables = jax.tree.map(self._upload, layout.tables)
        self._buckets: dict[tuple[int, int], tuple[_BucketTables, int]] = {}
        step_counts = {self.count_steps(layout.first_complete_epoch + parity) for parity in (0, 1)}
        self.fixed_step_count = step_counts.pop() if len(step_counts) == 1 and not layout.first_complete_epoch else None

    def _upload(self, array: np.ndarray) -> Array:
        return self.layout.shards.replicate(array.astype(np.float32 if array.dtype.kind == "f" else np.int32))

    def _get_buckets(self, epoch: int) -> tuple[_BucketTables, int]:
        layout = self.layout
        key = min(epoch, layout.first_complete_epoch), 0 if layout.settings.reciprocals else epoch % 2
        if key not in self._buckets:
            self._buckets = {other: value for other, value in self._buckets.items() if other[0] == key[0]}
            buckets = layout.get_buckets(epoch, alternate=True)
            sizes, chunk_counts, step_count = layout.count_chunks(buckets)
            members = np.zeros(len(layout.tables.triples) * (1 + layout.settings.reciprocals), np.int32)
            np.concatenate(list(buckets.values()), out=members[: sizes.sum()])
            tables = _BucketTables(members, np.cumsum(sizes).reshape(sizes.shape) - sizes, sizes, chunk_counts)
            self._buckets[key] = jax.tree.map(self._upload, tables), step_count
        return self._buckets[key]

    def count_steps(self, epoch: int) -> int:
        return self._get_buckets(epoch)[1]

    def prepare_input(self, epoch: int, start: int, step_count: int) -> Any:
        buckets, epoch_steps = self._get_buckets(epoch)
        return self._tables, buckets, np.array([epoch, start, epoch_steps], np.int32)

    def unpack_batches(self, argument: Any, step_count: int) -> Batch:
        layout, (tables, buckets, (epoch, start, epoch_steps)) = self.layout, argument
        shape, device = layout.shape, jax.lax.axis_index(AXIS)
        seed = _hash_pair(_hash_pair(jnp.uint32(layout.settings.seed), epoch), device)

        def get_chunks(steps: Array, chunks: Array) -> tuple[Array, Array]:
            positions = permute_indices(steps * shape.chunks + chunks, epoch_steps * shape.chunks, seed)
            return self._gather_chunks(buckets, device, positions, seed)

        random = _DeviceRandom(jax.random.wrap_key_data(jnp.stack([seed, start.astype(jnp.uint32)])))
        builder = BatchBuilder(jnp, tables, random, device, layout.settings, shape, layout.n_relations)
        steps = jnp.minimum(start + jnp.arange(step_count), epoch_steps - 1)
        indices, groups = get_chunks(steps[:, None], jnp.arange(shape.chunks))
        if self._with_negatives:
            return builder.build_batches(indices, groups, epoch_steps, get_chunks)
        return builder.build_positives(indices)._replace(groups=groups)

    def _gather_chunks(self, buckets: _BucketTables, device: Array, positions: Array, seed: Array) -> tuple[Any, Any]:
        """Return the query indices and the group of the chunks at `positions`, where chunks are ordered by group."""
        shard_count = self.layout.shards.count
        per_shard, chunk_counts = self.layout.shape.queries // shard_count, buckets.chunk_counts[:, device]
        chunk_ends = jnp.cumsum(chunk_counts)
        is_real = positions < chunk_ends[-1]
        groups = jnp.where(is_real, jnp.searchsorted(chunk_ends, positions, "right", method="scan_unrolled"), 0)
        offsets = jnp.where(is_real, positions - (chunk_ends - chunk_counts)[groups], 0)[..., None, None]
        capacities = jnp.maximum(chunk_counts[groups] * per_shard, 1)[..., None, None]
        seeds = _hash_pair(groups[..., None, None] * shard_count + jnp.arange(1, shard_count + 1)[:, None], seed)
        ranks = permute_indices(offsets * per_shard + jnp.arange(per_shard), capacities, seeds)
        members = buckets.members.at[buckets.starts[groups, device][..., None] + ranks].get(mode="clip")
        is_member = is_real[..., None, None] & (ranks < buckets.sizes[groups, device][..., None])
        return jnp.where(is_member, members, -1).reshape(*positions.shape, -1), groups
