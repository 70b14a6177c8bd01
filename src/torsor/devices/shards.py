"""The entity table, partitioned by rows over a mesh. One device is the trivial case."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from torsor.devices.machine import request_huge_pages
from torsor.devices.program import Program

AXIS = "shards"
SHARDED, REPLICATED = PartitionSpec(AXIS), PartitionSpec()

Ids = Int[np.ndarray, "..."]


def hash_integers(values: Any) -> Any:
    """Return a multiplicative uint32 hash of each element of a NumPy or JAX array. Its high bits are the best mixed."""
    mixed = values.astype(np.uint32) * np.uint32(0x9E3779B1)
    return (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA77)


def _compute_shard_offsets(rows: Ids) -> Ids:
    return (hash_integers(rows) >> 12).astype(np.int32)


class Shards:
    """Assigns each block of `count` consecutive ids to the shards round-robin, from a pseudo-random first shard.

    The partition is therefore random, as accuracy requires, yet ids keep their order within a shard, and each entity
    type stays one range of rows. An entity's *slot* is `row * count + shard`.
    """

    def __init__(self, devices: Sequence[Any], n_entities: int) -> None:
        self.mesh = Mesh(np.array(devices), (AXIS,))
        self.count = len(devices)
        self.platform: str = devices[0].platform
        self.n_entities = n_entities
        self.rows_per_shard = -(-n_entities // self.count)
        self.local_shards = [
            shard for shard, device in enumerate(devices) if device.process_index == jax.process_index()
        ]
        self._sharded, self._replicated = NamedSharding(self.mesh, SHARDED), NamedSharding(self.mesh, REPLICATED)

    def get_slots(self, ids: Ids) -> Ids:
        """Return the slot of each entity id."""
        if self.count == 1:
            return ids
        rows = ids // self.count
        return rows * self.count + (ids + _compute_shard_offsets(rows)) % self.count

    def get_ids(self, shard: int | Ids, rows: Ids) -> Ids:
        """Return the entity ids in `rows` of `shard`. A shard's last row may be padding, whose id is out of range."""
        return rows * self.count + (shard - _compute_shard_offsets(rows)) % self.count

    def find_first_rows(self, ids: Ids) -> Int[np.ndarray, "shards ids"]:
        """Return, for each shard and each of `ids`, the first row whose id is not lower."""
        rows = ids // self.count
        return rows + (self.get_ids(np.arange(self.count)[:, None], rows) < ids)

    def partition_ids(self, ids: Int[np.ndarray, "n k"], multiple: int) -> tuple[Ids, Ids, Ids]:
        """Split each list of `ids` by shard.

        Returns:
            The rows, `[shards, n, columns]`, padded with an out-of-range row to a `multiple` of columns; and the shard
            and the column of each id.
        """
        slots = self.get_slots(ids)
        rows = slots // self.count
        owners, columns = slots - rows * self.count, np.zeros(ids.shape, np.int32)
        for shard in range(self.count):
            is_owned = owners == shard
            columns += is_owned * (np.cumsum(is_owned, 1, dtype=np.int32) - 1)
        width = -(-(int(columns.max()) + 1) // multiple) * multiple
        partitioned = np.full((self.count, len(ids), width), self.rows_per_shard, np.int32)
        partitioned.ravel()[(owners * len(ids) + np.arange(len(ids))[:, None]) * width + columns] = rows
        return partitioned, owners, columns

    def create_table(self, create_shard: Callable[[int], np.ndarray]) -> Array:
        """Return an array sharded along its first axis. `create_shard` is called for each local shard in turn."""
        arrays = [
            jax.device_put(create_shard(shard), self.mesh.devices[shard]).block_until_ready()
            for shard in self.local_shards
        ]
        shape = (self.count * len(arrays[0]), *arrays[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, self._sharded, list(map(request_huge_pages, arrays)))

    def get_local_shards(self, table: Array) -> dict[int, np.ndarray]:
        """Return this process's shards of `table`, by shard index."""
        by_device = {shard.device: shard.data for shard in table.addressable_shards}
        return {shard: np.asarray(by_device[self.mesh.devices[shard]]) for shard in self.local_shards}

    def shard_input(self, array: np.ndarray) -> Any:
        """Return a program argument of which device i receives `array[i]`."""
        return (
            array if len(self.local_shards) == self.count else self.create_table(lambda shard: array[shard : shard + 1])
        )

    def replicate(self, array: np.ndarray) -> Array:
        """Return a copy of `array` on every device."""
        return jax.make_array_from_callback(array.shape, self._replicated, lambda _: array.copy())

    def copy[T](self, arrays: T) -> T:
        """Return a copy of a tree of arrays, with the same sharding."""

        def copy_array(array: Array) -> Array:
            copies = [jax.device_put(shard.data, may_alias=False) for shard in array.addressable_shards]
            return jax.make_array_from_single_device_arrays(array.shape, array.sharding, copies)

        return jax.tree.map(copy_array, arrays)

    def compile(self, function: Callable[..., Any], inputs: Any, outputs: Any, donate: bool = False) -> Program:
        """Return `function` as a `Program` on this mesh, with the partition specs `inputs` and `outputs`."""
        return Program(function, self.mesh, inputs, outputs, donate)
