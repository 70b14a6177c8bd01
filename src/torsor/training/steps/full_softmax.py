"""The dense step: one matrix product scores the batch against the whole entity table, and every row is updated."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from torsor.devices.shards import AXIS
from torsor.scoring.weights import Weights
from torsor.training.batches import Batch
from torsor.training.losses import BatchRows, compute_objective, compute_reported_loss
from torsor.training.optimisers import SparseGradient, add_gradient, gather_rows
from torsor.training.steps.base import CompiledStep
from torsor.training.steps.protocol import StepState

_ROW_MULTIPLE = 128  # tensor cores need aligned operands


def _resize_entity_tables(state: StepState, row_count: int) -> StepState:
    def resize(tables: Weights) -> Weights:
        padding = max(0, row_count - len(tables.entities))
        return tables._replace(entities=jnp.pad(tables.entities[:row_count], ((0, padding), (0, 0))))

    return StepState(resize(state.weights), tuple(map(resize, state.moments)))


class FullSoftmaxStep(CompiledStep):
    """Has the gradients of `SampledStep` with `negatives="all"`, without gathering and scattering the candidates.

    Each device all-gathers the table and scores its own queries, and the table's gradient is reduce-scattered.
    Entities that are not of a chunk's candidate types are masked. The sampler's batches must have `groups`.
    """

    def run_loop(self, state: StepState, batches: Batch, count: Array | int, total_steps: Array) -> tuple[Any, Array]:
        row_count = self.shards.rows_per_shard
        state = _resize_entity_tables(state, -(-row_count // _ROW_MULTIPLE) * _ROW_MULTIPLE)
        state, total = super().run_loop(state, batches, count, total_steps)
        return _resize_entity_tables(state, row_count), total

    def _create_candidate_mask(self, groups: Array, slots: Array) -> Array:
        """Return `[chunks, slots]`: 1 for a candidate of the chunk's group, and otherwise 0."""
        layout = self.sampler.layout
        type_rows, all_groups = layout.tables.type_rows, layout.constraints.groups
        # Padding rows lie past the last type, and get a type of their own that no group has.
        types = jnp.sum(slots[:, None] // len(type_rows) >= jnp.asarray(type_rows[:, 1:])[slots % len(type_rows)], -1)
        is_allowed = np.zeros((len(all_groups), type_rows.shape[1]), np.float32)
        for group, group_types in enumerate(all_groups):
            is_allowed[group, list(group_types)] = 1
        # The barrier keeps these lookups out of the kernels that read the scores.
        return jax.lax.optimization_barrier(jnp.asarray(is_allowed)[groups][:, types])

    def compute_gradients(
        self, weights: Weights, batch: Batch, prepared: None, key: Array, index: Array
    ) -> tuple[Weights, Array]:
        table = jax.lax.all_gather(weights.entities, AXIS, axis=1).reshape(-1, self.scorer.width)  # indexed by slot
        slots = jnp.arange(len(table))
        mask = self._create_candidate_mask(batch.groups, slots)
        batch = batch._replace(negatives=jnp.broadcast_to(slots, mask.shape), importance_weights=mask)
        if len(mask) == 1:
            batch = jax.tree.map(lambda x: x[0], batch)
        rows = BatchRows(gather_rows(table, batch.heads), gather_rows(table, batch.tails), table)
        (rows, relations, shared), sample = jax.grad(compute_objective, (1, 2, 3), has_aux=True)(
            self.scorer, rows, weights.relations, weights.shared, batch, key
        )
        positives = [SparseGradient(batch.heads, rows.heads), SparseGradient(batch.tails, rows.tails)]
        by_shard = add_gradient(rows.negatives, positives).reshape(len(weights.entities), self.shards.count, -1)
        entities = jax.lax.psum_scatter(by_shard, AXIS, scatter_dimension=1)
        return Weights(entities, *jax.lax.psum((relations, shared), AXIS)), compute_reported_loss(self.scorer, sample)
