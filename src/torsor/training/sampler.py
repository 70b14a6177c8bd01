"""The `Sampler` protocol and its host implementation. A batch depends only on the seed, its position and train."""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from torsor.devices.shards import SHARDED
from torsor.training.batches import Batch, BatchBuilder
from torsor.training.layout import QueryLayout


class Sampler(Protocol):
    """Supplies a compiled step with the batches of consecutive steps."""

    layout: QueryLayout
    input_spec: Any  # the partition spec of the result of `prepare_input`
    fixed_step_count: int | None  # the steps of every epoch, if all epochs are known to be equally long

    def count_steps(self, epoch: int) -> int:
        """Return the number of steps in `epoch`."""

    def prepare_input(self, epoch: int, start: int, step_count: int) -> Any:
        """On the host, return the program argument for `step_count` steps from step `start` of `epoch`."""

    def unpack_batches(self, argument: Any, step_count: int) -> Batch:
        """On a device, return its `[steps, chunks, ...]` batches. Those past the end of the epoch must not be run."""


class EpochPlan(NamedTuple):
    """Every query index of an epoch, shuffled into chunks of one candidate group."""

    indices: np.ndarray  # [devices, steps, chunks, queries]
    groups: np.ndarray  # [devices, steps, chunks]


class _HostRandom(NamedTuple):
    generator: np.random.Generator

    def draw_integers(self, high: int, shape: tuple[int, ...]) -> Any:
        return self.generator.integers(high, size=shape)

    def draw_below(self, highs: Any, shape: tuple[int, ...]) -> Any:
        return (self.generator.random(shape) * highs).astype(np.int64)


class HostSampler(Sampler):
    """Shuffles and samples in NumPy."""

    def __init__(self, layout: QueryLayout) -> None:
        self.layout, self.input_spec, self.fixed_step_count = layout, SHARDED, None
        self._plans: dict[int, EpochPlan] = {}

    def count_steps(self, epoch: int) -> int:
        return self._get_plan(epoch).groups.shape[1]

    def prepare_input(self, epoch: int, start: int, step_count: int) -> Any:
        return jax.tree.map(self.layout.shards.shard_input, self.sample_batches(epoch, start, step_count))

    def unpack_batches(self, argument: Any, step_count: int) -> Batch:
        return jax.tree.map(lambda array: array[0], argument)

    def sample_batches(self, epoch: int, start: int, step_count: int) -> Batch:
        """Return every device's batches for `step_count` steps from `start`. Those past the end repeat the last."""
        layout, plan, epoch_steps = self.layout, self._get_plan(epoch), self.count_steps(epoch)
        random = _HostRandom(np.random.default_rng([layout.settings.seed, 4, epoch, start]))
        devices = np.arange(layout.shards.count).reshape(-1, 1, 1, 1)
        builder = BatchBuilder(np, layout.tables, random, devices, layout.settings, layout.shape, layout.n_relations)

        def get_chunks(steps: Any, chunks: Any) -> tuple[Any, Any]:
            return plan.indices[devices[..., 0], steps, chunks], plan.groups[devices[..., 0], steps, chunks]

        window = np.minimum(np.arange(start, start + step_count), epoch_steps - 1)
        return builder.build_batches(plan.indices.take(window, 1), plan.groups.take(window, 1), epoch_steps, get_chunks)

    def _get_plan(self, epoch: int) -> EpochPlan:
        if epoch not in self._plans:
            self._plans.clear()  # first, so that only one plan is ever in memory
            self._plans[epoch] = self._create_plan(epoch)
        return self._plans[epoch]

    def _create_plan(self, epoch: int) -> EpochPlan:
        layout = self.layout
        devices, shape, buckets = layout.shards.count, layout.shape, layout.get_buckets(epoch)
        rng, per_shard = np.random.default_rng([layout.settings.seed, 3, epoch]), shape.queries // devices
        sizes, chunk_counts, steps = layout.count_chunks(buckets)
        positions = [np.split(rng.permutation(steps * shape.chunks), np.cumsum(counts)) for counts in chunk_counts.T]
        indices = np.full((devices, steps * shape.chunks, devices, per_shard), -1, np.int32)
        groups = np.zeros((devices, steps * shape.chunks), np.int32)
        for bucket, members in buckets.items():
            group, device, source = np.unravel_index(bucket, sizes.shape)
            chunks = positions[device][group]
            padded = np.full(len(chunks) * per_shard, -1, np.int32)
            padded[: len(members)] = members
            rng.shuffle(padded)
            indices[device, chunks, source] = padded.reshape(-1, per_shard)
            groups[device, chunks] = group
        return EpochPlan(indices.reshape(devices, steps, shape.chunks, -1), groups.reshape(devices, steps, -1))
