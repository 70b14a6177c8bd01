"""Shared by the benchmarks: the time and memory of a command, and the machine's peak FLOP/s."""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from typing import Any

_MATRIX_SIZE = 2048


def timed(command: list[Any], cores: range | None = None) -> tuple[str, float, float]:
    """Run `command`, on the CPUs of index `cores` if given; return its output, wall seconds and peak memory in GB."""
    if cores:
        available = sorted(os.sched_getaffinity(0))
        command = ["taskset", "--cpu-list", ",".join(str(available[index]) for index in cores), *command]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        stdout.seek(0)
        stderr.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{stderr.read()[-3000:]}")
        return stdout.read(), seconds, usage.ru_maxrss / 1e6


def torsor(*arguments: Any, cores: range | None = None) -> dict[str, Any]:
    """Run a `torsor` command, and return its JSON with the wall seconds under `wall` and peak memory under `gb`."""
    output, seconds, gigabytes = timed([sys.executable, "-m", "torsor", *arguments, "--json"], cores)
    return json.loads(output) | {"wall": seconds, "gb": gigabytes}


def train(data: Any, *options: Any, cores: range | None = None) -> dict[str, Any]:
    """Run `torsor train` into a temporary directory, and return its JSON with the wall time and peak memory."""
    with tempfile.TemporaryDirectory() as output_directory:
        return torsor("train", data, "--out", output_directory, *options, cores=cores)


def measure_peak_flops() -> dict[str, float]:
    """Return, by precision, the highest FLOP/s that a matrix product of NumPy or XLA reaches on all cores."""
    # Imported here, because child processes inherit this one's peak memory.
    import jax
    import numpy as np

    left = np.random.default_rng(0).random((_MATRIX_SIZE, _MATRIX_SIZE), np.float32)
    right, float32_matrix = left.copy(), jax.device_put(left)
    bfloat16_matrix = float32_matrix.astype("bfloat16")
    square = jax.jit(lambda x: jax.lax.dot(x, x, preferred_element_type="float32"))

    def measure_flops(multiply):
        return 2 * _MATRIX_SIZE**3 / min(timeit.repeat(lambda: jax.block_until_ready(multiply()), number=1, repeat=8))

    return {
        "float32": max(measure_flops(lambda: left @ right), measure_flops(lambda: square(float32_matrix))),
        "bfloat16": measure_flops(lambda: square(bfloat16_matrix)),
    }


if __name__ == "__main__":
    print(json.dumps(measure_peak_flops()))
