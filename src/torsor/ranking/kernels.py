"""Operations that all ranking kernels share."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from torsor.devices.shards import AXIS, Shards

# Two threads that launch collectives concurrently can each occupy some of the devices and deadlock.
_COLLECTIVE_LOCK = threading.Lock()


def compile_collective(shards: Shards, function: Callable[..., Any], inputs: Any, outputs: Any) -> Callable[..., Any]:
    """Compile a `function` in which devices communicate. On several devices, one such launch runs at a time."""
    kernel = shards.compile(function, inputs, outputs)

    def launch_exclusively(*arguments: Any) -> Any:
        with _COLLECTIVE_LOCK:
            return jax.block_until_ready(kernel(*arguments))

    return kernel if shards.count == 1 else launch_exclusively


def gather_sharded_rows(shards: Shards, table: Array, slots: Array) -> Array:
    """Return, on every device, the rows in `slots` of the sharded `table`. This is a collective."""
    is_local = slots % shards.count == jax.lax.axis_index(AXIS)
    return jax.lax.psum(jnp.where(is_local[..., None], table[slots // shards.count], 0), AXIS)


def pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Return `array` with its last row repeated up to `row_count` rows."""
    return array if len(array) == row_count else array.take(np.arange(row_count), 0, mode="clip")
