"""Process-wide JAX configuration. A setting that the user has made takes precedence."""

import contextlib
import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from torsor.io.cache import get_cache_directory

_MAX_COMPILATION_CACHE_BYTES = 1 << 28


def configure_runtime(cpu_device_count: int) -> None:
    """Set the CPU device count, GPU memory allocation and the persistent compilation cache.

    The first two have no effect once JAX has initialised its backends.
    """
    # By default JAX reserves 75% of each GPU, so a second command could not run beside the first.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.config.values["jax_num_cpu_devices"] <= 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # the backends are already initialised
            jax.config.update("jax_num_cpu_devices", cpu_device_count)
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    if jax.distributed.is_initialized():
        # Only process 0 writes cache entries. When it loads a program that the others compile, JAX 0.12 deadlocks in
        # the program's first collective operation. This overrides the user's setting.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
    elif jax.config.values["jax_compilation_cache_dir"] is None:
        _enable_compilation_cache()


def _delete_incomplete_entries(directory: Path) -> None:
    """Delete the entries that a kill or a full disk truncated, which JAX would warn about and never replace.

    JAX writes an entry in place, and then its access time.
    """
    with contextlib.suppress(OSError):
        names = set(os.listdir(directory))  # noqa: PTH208
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                (directory / name).unlink(missing_ok=True)


def _enable_compilation_cache() -> None:
    """Use a directory that only this user can write, since entries are executable code. A read-only one is skipped."""
    directory = get_cache_directory() / "compiled"
    with contextlib.suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK) or (hasattr(os, "getuid") and directory.stat().st_uid != os.getuid()):
        return
    jax.config.update("jax_compilation_cache_dir", str(directory))
    if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:  # without a size limit, JAX writes no access times
        _delete_incomplete_entries(directory)
    for name, value in (
        ("jax_compilation_cache_max_size", _MAX_COMPILATION_CACHE_BYTES),
        ("jax_persistent_cache_min_compile_time_secs", 0),
    ):
        if name.upper() not in os.environ:
            jax.config.update(name, value)
