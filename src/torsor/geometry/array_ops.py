"""Splitting and concatenating arrays without losing vectorisation.

XLA's CPU backend fuses arithmetic into the concatenation that follows it, and then computes one element at a time:
a training step takes three times as long. A barrier before each concatenation, those in gradients too, prevents it.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

# The CPU backend's pass that drops barriers before it fuses. It must be disabled for them to have any effect.
BARRIER_REMOVAL = "cse_barrier_expander"


def prevent_cpu_fusion[T](arrays: T) -> T:
    """Return `arrays` behind an optimisation barrier on a CPU, and unchanged on other backends."""
    return jax.lax.optimization_barrier(arrays) if jax.default_backend() == "cpu" else arrays


def concatenate_arrays(arrays: Sequence[Array], axis: int = -1) -> Array:
    """Concatenate `arrays` along `axis`, behind a barrier that prevents fusion."""
    return arrays[0] if len(arrays) == 1 else jnp.concatenate(prevent_cpu_fusion(list(arrays)), axis)


def split_array(x: Array, sizes: int | Sequence[int], axis: int = -1) -> list[Array]:
    """Split `x` along `axis` into arrays of the given `sizes`, or into that many equal arrays."""
    return _split(x, (x.shape[axis] // sizes,) * sizes if isinstance(sizes, int) else tuple(sizes), axis % x.ndim)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _split(x: Array, sizes: tuple[int, ...], axis: int) -> list[Array]:
    return list(jax.lax.split(x, sizes, axis))


_split.defvjp(
    lambda x, sizes, axis: (_split(x, sizes, axis), None),
    lambda _, axis, __, arrays: (concatenate_arrays(arrays, axis),),
)
