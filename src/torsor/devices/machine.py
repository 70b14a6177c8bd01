"""The cores and memory that this process may use, and JAX's devices on them."""

import contextlib
import ctypes
import math
import mmap
import os
import sys
from pathlib import Path
from typing import Any

import jax
import psutil

from torsor.devices.runtime import configure_runtime
from torsor.errors import InvalidArgumentError

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CPU_INFO_PATH = Path("/proc/cpuinfo")

_CACHE_BLOCK_FLOATS = 100_000  # leaves space in a core's L2 cache for the intermediate arrays
_MIN_HUGE_PAGE_BYTES = 1 << 23
_MADV_COLLAPSE = 25


def _read_cgroup_limits(controller: str, *file_names: str) -> list[list[float]]:
    """Return the numbers in `file_names` for each enclosing control group that sets all of them."""
    limits = []
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines() if CGROUP_MEMBERSHIP_PATH.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for directory in (group, *group.parents):
                # A group with no limit has no such file, or has "max" in it.
                with contextlib.suppress(OSError, ValueError):
                    texts = [(CGROUP_ROOT / controllers / directory / name).read_text() for name in file_names]
                    limits.append([float(word) for word in " ".join(texts).split()])
    return limits


def count_available_cores() -> int:
    """Return the number of cores that the CPU affinity and every enclosing control group's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count(logical=False) or 1
    quotas = _read_cgroup_limits("", "cpu.max") + _read_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    # Rounded down: devices synchronise at every step, so a throttled one delays all the others. `loky.cpu_count`
    # rounds up, and reads only the root control group, which misses a Slurm job's quota.
    return min([cores, *(max(1, math.floor(quota / period)) for quota, period in quotas if quota > 0)])


def get_memory_limit(device: Any) -> int | None:
    """Return the bytes that JAX may allocate on an accelerator, or None if its allocator does not report them."""
    return (device.memory_stats() or {}).get("bytes_limit") or None


def get_free_memory(device: Any) -> int | None:
    """Return the free bytes of an accelerator (None if unknown), or of this host for a CPU device."""
    if device.platform != "cpu":
        limit = get_memory_limit(device)
        return limit and limit - device.memory_stats().get("bytes_in_use", 0)
    limits = _read_cgroup_limits("", "memory.max") + _read_cgroup_limits("memory", "memory.limit_in_bytes")
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(limit) - used for (limit,) in limits)])


def supports_bfloat16(device: Any) -> bool:
    """Return whether `device` multiplies bfloat16 in hardware. Emulation is no faster than float32.

    The answer is False for the CPUs of a multi-process run, whose hosts may differ but must choose the same settings.
    """
    if device.platform != "cpu":
        capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
        return not capability.startswith(("5.", "6.", "7."))  # NVIDIA GPUs before Ampere
    return jax.process_count() == 1 and CPU_INFO_PATH.exists() and "avx512_bf16" in CPU_INFO_PATH.read_text()


def compute_block_size(count: int, floats: int) -> int:
    """Return how many of `count` items of `floats` numbers each to process at once.

    That is all of them on an accelerator, and on a CPU the largest divisor of `count` that fits the cache.
    """
    max_size = max(1, _CACHE_BLOCK_FLOATS // floats) if jax.default_backend() == "cpu" else count
    return max(size for size in range(1, min(max_size, count) + 1) if count % size == 0)


def request_huge_pages(array: jax.Array) -> jax.Array:
    """Advise Linux to back a large `array` with huge pages, as NumPy does for its own, and return it.

    On small pages, TLB misses make a step on ten million rows a third slower.
    """
    if sys.platform == "linux" and array.nbytes >= _MIN_HUGE_PAGE_BYTES and jax.default_backend() == "cpu":
        start = array.unsafe_buffer_pointer() // mmap.PAGESIZE * mmap.PAGESIZE
        for advice in (mmap.MADV_HUGEPAGE, _MADV_COLLAPSE):
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(array.nbytes), advice)
    return array


def find_devices(count: int | None = None, max_cpu_devices: int | None = None) -> list[Any]:
    """Configure JAX and return the devices of a run.

    Args:
        count: The exact number of devices. By default, all of them.
        max_cpu_devices: Without `count`, the most devices that a single-process CPU run uses.

    Raises:
        InvalidArgumentError: JAX has fewer than `count` devices, or a multi-process run has a different number.
    """
    configure_runtime(max(count_available_cores(), count or 0))
    devices = jax.devices()
    if jax.process_count() > 1 and count not in (None, len(devices)):
        raise InvalidArgumentError(f"A multi-process run uses all {len(devices)} of its devices, got devices={count}.")
    if count is None:
        return devices[:max_cpu_devices] if devices[0].platform == "cpu" and jax.process_count() == 1 else devices
    if count > len(devices):
        raise InvalidArgumentError(
            f"devices={count}, but JAX has {len(devices)}. On a CPU, set JAX_NUM_CPU_DEVICES before the process starts."
        )
    return devices[:count]
