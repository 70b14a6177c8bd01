"""Multi-process runs: initialisation, and the collective operations outside the training step."""

import contextlib
import os
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from torsor.devices.launchers import detect_launch, select_local_device_ids
from torsor.devices.machine import count_available_cores
from torsor.devices.runtime import configure_runtime
from torsor.errors import DistributedError, InvalidArgumentError, TorsorError

_HEARTBEAT_TIMEOUT_SECONDS = 60


def join(coordinator: str | None = None, processes: int | None = None, index: int | None = None) -> bool:
    """Connect to the other processes of a run. Call it before anything else uses JAX.

    Args:
        coordinator: HOST:PORT of process 0, which listens on that address only. The default is
            `$JAX_COORDINATOR_ADDRESS`, or the address that Slurm or Open MPI 4 provides.
        processes: The number of processes. Slurm and Open MPI provide it.
        index: This process's index, from 0. Slurm and Open MPI provide it.

    Returns:
        Whether the run has several processes.

    Raises:
        InvalidArgumentError: A value is missing or out of range.
    """
    launch = detect_launch()
    if launch and processes is None:
        processes, index = launch.process_count, launch.process_index
    if (coordinator, processes, index) == (None, None, None):
        return False
    if processes is None or index is None or not 0 <= index < processes:
        raise InvalidArgumentError(
            "A multi-process run needs --processes and a --process-index from 0 to one less than that; "
            f"got {processes} and {index}."
        )
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS") or (launch.coordinator if launch else None)
    if coordinator is None or not coordinator.rpartition(":")[2].isdigit():
        raise InvalidArgumentError(f"{processes} processes need --coordinator HOST:PORT, an address of process 0.")
    jax.distributed.initialize(
        coordinator,
        processes,
        index,
        local_device_ids=select_local_device_ids(launch),
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
    )
    configure_runtime(count_available_cores())
    return processes > 1


def is_primary_process() -> bool:
    """Return whether this is process 0. Unlike `jax.process_index`, it does not initialise JAX's backends."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


@contextlib.contextmanager
def translate_collective_errors() -> Iterator[None]:
    """In a multi-process run, raise `DistributedError` when the enclosed collective operation fails."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises ValueError for some of Gloo's statuses
        if not jax.distributed.is_initialized() or isinstance(error, TorsorError):
            raise
        cause = str(error).partition("\n")[0]
        raise DistributedError(
            f"A collective operation failed ({cause}). "
            "If another process of this run has stopped, start them all again with --resume."
        ) from error


def gather_from_processes(values: np.ndarray) -> np.ndarray:
    """Return every process's `values`, stacked. No process returns until all have called it."""
    if not jax.distributed.is_initialized():
        return values[None]
    with translate_collective_errors():
        return np.asarray(multihost_utils.process_allgather(values))


def reduce_max(values: Sequence[int]) -> list[int]:
    """Return each value's maximum over the processes, so that all act on a timer or a signal that one has seen."""
    return gather_from_processes(np.array(values, np.int32)).max(0).tolist()


def synchronize_processes() -> None:
    """Block until every process has called this."""
    reduce_max([0])
