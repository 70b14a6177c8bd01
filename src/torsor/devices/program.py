"""A function compiled for every device of a mesh."""

import time
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding

from torsor.devices.cluster import translate_collective_errors
from torsor.geometry.array_ops import BARRIER_REMOVAL


def get_compiler_options(platform: str, device_count: int) -> dict[str, Any] | None:
    """Return the XLA options for a mesh of `device_count` devices of `platform`."""
    if platform == "gpu":
        # Autotuning compiles and times many kernels for each matrix product, so cuBLAS's own choice is used.
        return {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
    if platform != "cpu":
        return None
    # With several devices each has one core, so splitting its loops over threads only adds contention.
    # `xla_cpu_multi_thread_eigen` stays on: without it, JAX 0.12 compiles small matrix products to scalar loops.
    return {"xla_disable_hlo_passes": BARRIER_REMOVAL + ",cpu-parallel-task-assigner" * (device_count > 1)}


class Program:
    """Runs `function` on each device's shard of its arguments, with 32-bit types whatever `jax_enable_x64` is.

    Args:
        function: The per-device function.
        mesh: The devices.
        input_specs: The partition specs of the arguments.
        output_specs: The partition specs of the result.
        donate: Whether the first argument is updated in place.
    """

    def __init__(
        self, function: Callable[..., Any], mesh: Mesh, input_specs: Any, output_specs: Any, donate: bool
    ) -> None:
        mapped = jax.shard_map(function, mesh=mesh, in_specs=input_specs, out_specs=output_specs, check_vma=False)
        inputs, outputs = jax.tree.map(lambda spec: NamedSharding(mesh, spec), (input_specs, output_specs))
        self._function: Any = jax.jit(
            mapped,
            in_shardings=inputs,
            out_shardings=outputs,
            donate_argnums=(0,) if donate else (),
            compiler_options=get_compiler_options(mesh.devices[0].platform, mesh.size),
        )
        self._is_distributed, self._is_compiled = jax.distributed.is_initialized(), False

    def compile(self, *arguments: Any) -> float:
        """Compile ahead of time, which fixes the shapes to those of `arguments`, and return the seconds taken."""
        if self._is_compiled:
            return 0.0
        started = time.perf_counter()
        with jax.enable_x64(False):
            self._function, self._is_compiled = self._function.lower(*arguments).compile(), True
        return time.perf_counter() - started

    def dispatch(self, *arguments: Any) -> Any:
        """Start the program and return at once. Pass the result to `wait_for_result` before reading it."""
        with jax.enable_x64(False), translate_collective_errors():
            return self._function(*arguments)

    def __call__(self, *arguments: Any) -> Any:
        """Run the program. A multi-process run waits for it, so that a failure raises `DistributedError` here."""
        result = self.dispatch(*arguments)
        return wait_for_result(result) if self._is_distributed else result


def wait_for_result[T](result: T) -> T:
    """Block until the arrays of `result` are computed, and return it.

    Raises:
        DistributedError: A collective operation of a multi-process run failed.
    """
    with translate_collective_errors():
        return jax.block_until_ready(result)
