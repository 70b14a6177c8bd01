"""Batches from either sampler, as host arrays."""

import jax
import numpy as np
from support import create_typed_graph

from torsor.devices.shards import SHARDED
from torsor.training.sampler import HostSampler

TYPED_GRAPH = create_typed_graph(
    {"drug": 5, "disease": 7, "gene": 40, "species": 1},
    [
        [("drug", i, "treats", "disease", j) for i in range(5) for j in range(3)]
        + [("gene", i, "in", "species", 0) for i in range(40)]
        + [("drug", i, "touches", "gene", i) for i in range(5)]
        + [("gene", i, "touches", "drug", i) for i in range(4)]
    ],
)


def sample_epoch(sampler, epoch=0):
    """Return every batch of `epoch` as `[devices, steps, chunks, ...]`."""
    step_count = sampler.count_steps(epoch)
    if isinstance(sampler, HostSampler):
        return sampler.sample_batches(epoch, 0, step_count)

    def unpack_batches(argument):
        return jax.tree.map(lambda x: x[None], sampler.unpack_batches(argument, step_count))

    program = sampler.layout.shards.compile(unpack_batches, (sampler.input_spec,), SHARDED)
    return jax.device_get(program(sampler.prepare_input(epoch, 0, step_count)))


def convert_slots_to_ids(batch, shards):
    slots = {name: getattr(batch, name) for name in ("heads", "tails", "negatives", "negative_heads")}
    return batch._replace(
        **{
            name: np.where(value < 0, value, shards.get_ids(value % shards.count, value // shards.count))
            for name, value in slots.items()
            if value is not None
        }
    )
