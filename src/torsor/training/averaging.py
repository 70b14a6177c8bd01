"""The running average of the weights, which is what training validates and returns."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from torsor.devices.shards import AXIS, REPLICATED, Shards
from torsor.scoring.weights import TABLE_SPECS, Weights


def compute_snapshot_weight(count: int, window: float) -> float:
    """Return the weight of the `count`-th snapshot, from 1, under Shamir and Zhang's polynomial-decay averaging.

    The mean age of the snapshots equals that of a uniform average over the last `window` fraction of the run, but the
    run's length need not be known.
    """
    return (2 - window) / (2 + (count - 2) * window)


def compile_averaging(shards: Shards) -> Any:
    """Return a function from (average, weights, snapshot weight) to (new average, whether the weights are finite).

    The average is updated in place, and is unchanged if any weight is non-finite.
    """

    def update_average(average: Weights, weights: Weights, snapshot_weight: Array) -> tuple[Weights, Array]:
        is_finite = jnp.isfinite(jax.lax.psum(sum(jnp.sum(table) for table in weights), AXIS))

        def update_table(old: Array, new: Array) -> Array:
            return jnp.where(is_finite, old + snapshot_weight * (new - old), old)

        return jax.tree.map(update_table, average, weights), is_finite

    input_specs = TABLE_SPECS, TABLE_SPECS, REPLICATED
    return shards.compile(update_average, input_specs, (TABLE_SPECS, REPLICATED), donate=True)
