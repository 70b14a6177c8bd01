"""The sampled step: gather the batch's rows, differentiate with respect to those alone, and scatter the update."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from torsor.devices.machine import compute_block_size
from torsor.devices.shards import AXIS
from torsor.geometry.array_ops import concatenate_arrays, split_array
from torsor.scoring.weights import Weights, select_relation_rows
from torsor.training.batches import Batch
from torsor.training.losses import BatchRows, compute_objective, compute_reported_loss
from torsor.training.optimisers import SparseGradient, gather_rows
from torsor.training.steps.base import CompiledStep

_CPU_STEPS_PER_REPORT = 4


def _exchange_blocks(blocks: list[Array]) -> list[Array]:
    """Send block j of device i to block i of device j. The CPU compiler elides the concatenation and the split."""
    if len(blocks) == 1:
        return blocks
    return jnp.split(jax.lax.all_to_all(jnp.concatenate(blocks), AXIS, 0, 0, tiled=True), len(blocks))


class SampledStep(CompiledStep):
    """Scores each chunk against its own negatives, and updates only the rows that a batch touches."""

    def prepare_batches(self, batches: Batch) -> Array:
        """Return the rows that each device requests from this one: `[steps, devices, chunks, answers + negatives]`."""
        devices, (steps, chunks) = self.shards.count, batches.heads.shape[:2]
        slots = jnp.concatenate([x.reshape(steps, chunks, devices, -1) for x in (batches.tails, batches.negatives)], -1)
        return jnp.stack(_exchange_blocks([slots[:, :, device] for device in range(devices)]), 1) // devices

    def _compute_pass_objective(
        self, local: Array, received: list[Array], relations: Array, shared: Array, batch: Batch, key: Array
    ) -> Any:
        heads = [x[0] for x in split_array(local, len(local), 0)]
        answer_count = batch.heads.shape[-1] // len(received)
        blocks = (split_array(block, [answer_count, block.shape[1] - answer_count], 1) for block in received)
        tails, negatives = (concatenate_arrays(x, 1) for x in zip(*blocks, strict=True))
        rows = BatchRows(heads[0], tails, negatives, *heads[1:])
        if len(tails) == 1:  # XLA's sums over arrays with a leading axis of length 1 are twenty times slower
            rows, batch = jax.tree.map(lambda x: x[0], (rows, batch))
        return compute_objective(self.scorer, rows, relations, shared, batch, key)

    def _report_loss(self, sample: Any, index: Array, start: Array) -> Array:
        if self.shards.platform != "cpu":  # a conditional would synchronise with the host
            return compute_reported_loss(self.scorer, sample)
        is_due = (index % _CPU_STEPS_PER_REPORT == 0) & (start == 0)
        return jax.lax.cond(is_due, lambda: compute_reported_loss(self.scorer, sample), lambda: jnp.zeros(2))

    def compute_gradients(
        self, weights: Weights, batch: Batch, prepared: Array, key: Array, index: Array
    ) -> tuple[Weights, Array]:
        scorer, devices = self.scorer, self.shards.count
        (chunks, queries), negatives = batch.heads.shape, batch.negatives.shape[-1]
        # Devices synchronise twice a step, so steps are large. A CPU processes one in passes that fit its cache.
        pass_size = compute_block_size(chunks, queries * negatives + (2 * queries + negatives) * scorer.width)
        local_slots = jnp.stack([x for x in (batch.heads, batch.negative_heads) if x is not None])
        local_ids = jnp.where(local_slots < 0, len(weights.entities), local_slots // devices)
        has_sparse_relations = len(weights.relations) > devices * local_ids.size and not scorer.settings.relation_loss

        def run_pass(carry: tuple[list[Array], Array, Array], start: Array) -> tuple[Any, Any]:
            blocks, relation_total, shared_total = carry
            part, received = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, pass_size), (batch, blocks))
            # Without the barrier, XLA would copy every block before overwriting a slice of it.
            received = jax.lax.optimization_barrier(received)
            ids = jax.lax.dynamic_slice_in_dim(local_ids, start, pass_size, 1)
            relation_ids, relations = None, weights.relations
            if has_sparse_relations:
                used = jnp.stack([x for x in (part.relations, part.negative_relations) if x is not None])
                relation_ids, positions = select_relation_rows(used, len(relations))
                relations = relations[relation_ids]
                part = part._replace(relations=positions[0], negative_relations=positions[-1])
            tables = gather_rows(weights.entities, ids), received, relations, weights.shared
            (local, received, relations, shared), sample = jax.grad(
                self._compute_pass_objective, (0, 1, 2, 3), has_aux=True
            )(*tables, part, jax.random.fold_in(key, start))
            # Each row's gradient overwrites the row, which is still in the cache.
            blocks = jax.tree.map(
                lambda x, new: jax.lax.dynamic_update_slice_in_dim(x, new, start, 0), blocks, received
            )
            relation_total = relation_total if has_sparse_relations else relation_total + relations
            relation_gradient = SparseGradient(relation_ids, relations) if has_sparse_relations else None
            outputs = SparseGradient(ids, local), relation_gradient, self._report_loss(sample, index, start)
            return (blocks, relation_total, shared_total + shared), outputs

        blocks = _exchange_blocks([gather_rows(weights.entities, ids) for ids in prepared])
        carry = (
            blocks,
            jnp.zeros(() if has_sparse_relations else weights.relations.shape),
            jnp.zeros_like(weights.shared),
        )
        (blocks, relation_total, shared_total), (local_gradient, relation_gradient, losses) = jax.lax.scan(
            run_pass, carry, jnp.arange(0, chunks, pass_size)
        )
        entities = [local_gradient, *map(SparseGradient, prepared, _exchange_blocks(blocks))]
        relation_total, shared_total = jax.lax.psum((relation_total, shared_total), AXIS)
        relations = [jax.lax.all_gather(relation_gradient, AXIS)] if has_sparse_relations else relation_total
        return Weights(entities, relations, shared_total), losses[0]
