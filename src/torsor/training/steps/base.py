"""What every training step shares: the compiled loop over steps, the optimiser, and prefetching."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from torsor.devices.program import wait_for_result
from torsor.devices.shards import AXIS, REPLICATED
from torsor.scoring.scorer import Scorer
from torsor.scoring.weights import TABLE_SPECS, Weights, get_declared_parameters, pack_parameters
from torsor.training.batches import Batch
from torsor.training.cost_model import choose_steps_per_call
from torsor.training.optimisers import Gradient, add_gradient, apply_gradient, get_moment_widths
from torsor.training.sampler import Sampler
from torsor.training.steps.protocol import StepPosition, StepResult, StepState, TrainingStep


def _compute_learning_rates(scorer: Scorer) -> Weights:
    """Return a learning rate for each column of each table."""
    settings = scorer.settings
    entity_rates = np.array([1] * scorer.coordinates + [settings.bias_rate] * settings.biases, np.float32)
    parameter_rates = (
        settings.relation_rate
        * pack_parameters([np.full(p.size, p.rate) for p in get_declared_parameters(scorer, shared).values()], 1)
        for shared in (False, True)
    )
    return Weights(*(settings.learning_rate * rates for rates in (entity_rates, *parameter_rates)))


def _add_frobenius_gradients(scorer: Scorer, weights: Weights, gradients: Weights, query_weights: Array) -> Weights:
    """Return dense gradients that include those of the tables' Frobenius norms.

    The norms are added to the step's mean loss. `gradients` belong to its summed loss, hence the `term_count` factor.
    """
    settings = scorer.settings
    term_count = jax.lax.psum(query_weights.sum(), AXIS) * (1 + settings.negative_weight)

    def add_norm_gradient(gradient: Gradient, table: Array, squared_norm: Array, penalty: float) -> Array:
        return add_gradient(table * (penalty * term_count * jax.lax.rsqrt(squared_norm + 1e-30)), gradient)

    vectors, relations = weights.entities * (np.arange(scorer.width) < scorer.coordinates), weights.relations
    entity_norm = jax.lax.psum(jnp.sum(vectors**2), AXIS)
    return gradients._replace(
        entities=add_norm_gradient(gradients.entities, vectors, entity_norm, settings.entity_penalty),
        relations=add_norm_gradient(gradients.relations, relations, jnp.sum(relations**2), settings.relation_penalty),
    )


class CompiledStep(TrainingStep):
    """Runs many steps in one call of one program, which keeps Python off the hot path and updates the state in place.

    A subclass defines the gradients. Its methods run on each device.
    """

    def __init__(self, scorer: Scorer, sampler: Sampler) -> None:
        self.scorer, self.sampler, layout = scorer, sampler, sampler.layout
        self.shards, shape = layout.shards, layout.shape
        self.first_complete_epoch = layout.first_complete_epoch
        self.steps_per_call = choose_steps_per_call(scorer, layout, sampler.count_steps(self.first_complete_epoch))
        # Averaging reads the whole table, so it waits until the steps have touched as many rows.
        queries_per_call = self.steps_per_call * shape.chunks * shape.queries
        self.calls_per_average = 1 + 2 * self.shards.rows_per_shard // queries_per_call
        moment_count = len(get_moment_widths(scorer.settings.optimiser, 1))
        state_specs = StepState(TABLE_SPECS, (TABLE_SPECS,) * moment_count)
        input_specs = state_specs, sampler.input_spec, REPLICATED, REPLICATED
        self._program = self.shards.compile(self._run_on_device, input_specs, (state_specs, REPLICATED), donate=True)
        self._prefetched: dict[tuple[int, int], Any] = {}

    def prepare_batches(self, batches: Batch) -> Any:
        """Return the per-step arrays that `compute_gradients` needs besides the batch. It runs once for each call."""
        return None

    @abstractmethod
    def compute_gradients(
        self, weights: Weights, batch: Batch, prepared: Any, key: Array, index: Array
    ) -> tuple[Weights, Array]:
        """Return the whole batch's gradient for this device's tables, and the loss to report for step `index`."""

    def run_loop(self, state: StepState, batches: Batch, count: Array | int, total_steps: Array) -> tuple[Any, Array]:
        """Apply the first `count` of `batches`, and return the state and this device's summed loss and weight."""
        scorer, settings, prepared = self.scorer, self.scorer.settings, self.prepare_batches(batches)
        rates = _compute_learning_rates(scorer)
        # A row of the two small tables mixes parameters of different kinds, so it never shares one accumulator.
        optimisers = Weights(settings.optimiser, *[settings.optimiser.removeprefix("row-")] * 2)
        device_key = jax.random.fold_in(jax.random.key(settings.seed), jax.lax.axis_index(AXIS))

        def run_step(index: Array, carry: tuple[StepState, Weights, Array]) -> tuple[StepState, Weights, Array]:
            (state, scratches, total), step = carry, total_steps + index
            batch, extra = jax.tree.map(lambda x: x[index], (batches, prepared))
            key = jax.random.fold_in(device_key, step)
            gradients, loss = self.compute_gradients(state.weights, batch, extra, key, index)
            if settings.table_norm == "frobenius":
                gradients = _add_frobenius_gradients(scorer, state.weights, gradients, batch.weights)
            by_table = optimisers, state.weights, zip(*state.moments, strict=True), scratches, gradients, rates
            weights, moments, buffers = zip(*map(apply_gradient, *by_table, [step] * 3), strict=True)
            return StepState(Weights(*weights), tuple(map(Weights, *moments))), Weights(*buffers), total + loss

        scratches = Weights(*(jnp.zeros(len(table), jnp.int32) for table in state.weights))
        state, _, total = jax.lax.fori_loop(0, count, run_step, (state, scratches, jnp.zeros(2)))
        return state, total

    def _run_on_device(self, state: StepState, argument: Any, count: Array, total_steps: Array) -> tuple[Any, Array]:
        batches = self.sampler.unpack_batches(argument, self.steps_per_call)
        # With a constant trip count, a GPU does not synchronise with the host at every step.
        is_constant = self.sampler.fixed_step_count == self.steps_per_call
        state, total = self.run_loop(state, batches, self.steps_per_call if is_constant else count, total_steps)
        return state, jax.lax.psum(total, AXIS)

    def run_steps(self, state: StepState, position: StepPosition) -> StepResult:
        epoch, step, total_steps = position
        epoch_steps = self.sampler.count_steps(epoch)
        # A checkpoint from another platform may lie inside a call, or past the end of this sampler's epoch.
        if step >= epoch_steps:
            return StepResult(state, 0, step, np.zeros(2, np.float32), 0.0)
        start = 0 if self.sampler.fixed_step_count == self.steps_per_call else step
        argument = self._prefetched.pop((epoch, start), None)
        argument = argument or self.sampler.prepare_input(epoch, start, self.steps_per_call)
        count = min(self.steps_per_call, epoch_steps - step)
        arguments = state, argument, np.int32(count), np.int32(total_steps)
        compile_seconds = self._program.compile(*arguments)
        state, loss = self._program.dispatch(*arguments)
        # The next input is prepared while the devices work. A long epoch's plan is too costly to prepare speculatively.
        if step + count < epoch_steps or step == 0:
            following = (epoch, step + count) if step + count < epoch_steps else (epoch + 1, 0)
            self._prefetched = {following: self.sampler.prepare_input(*following, self.steps_per_call)}
        return StepResult(state, count, epoch_steps, np.asarray(wait_for_result(loss)), compile_seconds)
