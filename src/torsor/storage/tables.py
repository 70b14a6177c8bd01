"""Sharded weight tables as safetensors, one file for each shard. A process accesses only its own rows."""

import functools

import numpy as np
import safetensors
import safetensors.numpy

from torsor.devices import cluster
from torsor.devices.shards import Shards
from torsor.scoring.weights import Weights
from torsor.storage.directory import DIGEST_LENGTH, ModelDirectory

_BLOCK_FLOATS = 1 << 24


def write_tables(directory: ModelDirectory, stem: str, shards: Shards, tables: Weights) -> list[str]:
    """Write this process's shards, and return the file names of all shards. Every process must call this.

    The file of shard 0 also holds the two replicated tables.
    """
    digests = np.zeros((shards.count, DIGEST_LENGTH), np.uint8)
    for shard, rows in shards.get_local_shards(tables.entities).items():
        tensors = {"entities": rows, "ids": shards.get_ids(shard, np.arange(shards.rows_per_shard, dtype=np.int32))}
        if shard == 0:
            tensors |= {"relations": np.asarray(tables.relations), "shared": np.asarray(tables.shared)}
        write = functools.partial(safetensors.numpy.save_file, tensors)
        name = directory.add_file(f"{stem}-{shard}", ".safetensors", write)
        digests[shard] = list(name.removesuffix(".safetensors")[-DIGEST_LENGTH:].encode())
    all_digests = cluster.gather_from_processes(digests).max(0)
    return [f"{stem}-{shard}-{bytes(digest).decode()}.safetensors" for shard, digest in enumerate(all_digests)]


def read_tables(directory: ModelDirectory, names: list[str], shards: Shards, shapes: Weights) -> Weights:
    """Return the tables in the files `names`, distributed over `shards`, which may differ from the writer's.

    `shapes` holds the expected shape of one entity row and of the two replicated tables.

    Raises:
        ModelFormatError: A file is corrupt, a shape differs or an entity has no row.
    """
    verify_file = functools.cache(directory.verify_file)

    def read_shard(shard: int) -> np.ndarray:
        rows = np.zeros((shards.rows_per_shard, *shapes.entities), np.float32)
        is_missing = shards.get_ids(shard, np.arange(shards.rows_per_shard)) < shards.n_entities
        block_size = max(1, _BLOCK_FLOATS // shapes.entities[0])
        # With the writer's shard count, all of a shard's rows are in one file.
        for name in names[shard : shard + 1] if len(names) == shards.count else names:
            with safetensors.safe_open(verify_file(name), "numpy") as file:
                ids = file.get_tensor("ids")
                if file.get_slice("entities").get_shape() != [len(ids), *shapes.entities]:
                    raise directory.create_corruption_error(f"the entity table in {name} does not match the settings")
            for start in range(0, len(ids), block_size):
                # Reopening for each block unmaps the pages already read, which bounds resident memory.
                with safetensors.safe_open(verify_file(name), "numpy") as file:
                    block = file.get_slice("entities")[start : min(start + block_size, len(ids))]
                indices, owners = np.divmod(shards.get_slots(ids[start : start + block_size]), shards.count)
                is_local = (owners == shard) & (indices >= 0) & (indices < shards.rows_per_shard)
                rows[indices[is_local]] = block[is_local]
                is_missing[indices[is_local]] = False
        if is_missing.any():
            raise directory.create_corruption_error("some entities have no weights")
        return rows

    with safetensors.safe_open(verify_file(names[0]), "numpy") as file:
        replicated = [file.get_tensor(name).astype(np.float32) for name in ("relations", "shared")]
    if [table.shape for table in replicated] != list(shapes[1:]):
        raise directory.create_corruption_error(
            "the relation parameters do not have the shape that the scorer declares"
        )
    return Weights(shards.create_table(read_shard), *map(shards.replicate, replicated))
