"""Numba kernels that release the GIL, and the thread pool that runs them on every core."""

import collections
import contextlib
import functools
import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numba
import numpy as np
from numba.core.caching import FunctionCache

from torsor.devices.machine import count_available_cores

logger = logging.getLogger(__name__)

# Numba compiles a kernel once more for each literal that another kernel passes, so callers wrap those in np.int64.
type Integer = int | np.int64


class _OptionalCache(FunctionCache):
    """Numba's disk cache, in which an entry that cannot be read or written costs a compilation and raises no error."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._delete_index()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:
            # Numba writes the index first, so it may now refer to the machine code of an earlier source version.
            self._delete_index()
            _warn_once_about_cache(error.strerror)

    def _delete_index(self) -> None:
        with contextlib.suppress(OSError):
            Path(self._cache_file._index_path).unlink()


@functools.cache
def _warn_once_about_cache(cause: str) -> None:
    logger.warning(
        "Compiled kernels cannot be cached (%s), so each process compiles them. Set NUMBA_CACHE_DIR to another path.",
        cause,
    )


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, and cache the machine code on disk if that is possible."""
    kernel: Any = numba.njit(function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    try:
        kernel._cache = _OptionalCache(function)  # what `cache=True` does, with Numba's own class
    except RuntimeError:
        _warn_once_about_cache("no cache directory is writable")
    return kernel


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each item in order, with a bounded number of results in memory.

    A distributed run uses one thread, because all processes must launch their collectives in the same order.
    """
    items = list(items)
    worker_count = 1 if jax.distributed.is_initialized() else min(count_available_cores(), len(items))
    if worker_count <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(worker_count) as pool:
        pending: collections.deque[Future[R]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
