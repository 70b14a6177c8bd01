"""Reads a process's position in a run from the environment variables of Slurm or Open MPI.

JAX's own detection is not used: it does not expose the coordinator's address, which is needed to restrict the
listening socket to it; it gives each process one GPU; and under Open MPI 5 it requires mpi4py.
"""

import os
import re
from typing import NamedTuple

_FIRST_PORT, _PORT_COUNT = 61_440, 4096
# The first host of "node1,node2" or of "rack[01-04,07]n[1-2]" ends at the first comma outside brackets.
_FIRST_SLURM_HOST = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_SLURM_RANGE = re.compile(r"\[(\d+)[^\]]*\]")
_OPEN_MPI_URI = re.compile(r"(\d+)\.\d+;.*?tcp6?://(?:\[([^,\]]+)|([^,:]+))")


class Launch(NamedTuple):
    """What a launcher tells one process."""

    process_count: int
    process_index: int
    coordinator: str | None  # HOST:PORT; Open MPI 5 does not provide it
    local_index: int | None  # among the processes of this host; None if it has only one


def detect_launch() -> Launch | None:
    """Return this process's position, or None unless Open MPI or `srun` started several processes."""
    variables = os.environ
    if (count := int(variables.get("OMPI_COMM_WORLD_SIZE", 1))) > 1:
        coordinator = None
        if match := _OPEN_MPI_URI.match(variables.get("OMPI_MCA_orte_hnp_uri", "")):
            # The low 16 bits of the job id are the same for every mpirun.
            coordinator = _format_address(match[3] or f"[{match[2]}]", int(match[1]) >> 16)
        shares_host = int(variables.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1)) > 1
        local_index = int(variables["OMPI_COMM_WORLD_LOCAL_RANK"]) if shares_host else None
        return Launch(count, int(variables["OMPI_COMM_WORLD_RANK"]), coordinator, local_index)
    if (count := int(variables.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        coordinator = None
        if match := _FIRST_SLURM_HOST.match(variables.get("SLURM_STEP_NODELIST", "")):
            coordinator = _format_address(_SLURM_RANGE.sub(r"\1", match[0]), int(variables.get("SLURM_JOB_ID", 0)))
        shares_host = count > int(variables.get("SLURM_STEP_NUM_NODES", count))
        local_index = int(variables["SLURM_LOCALID"]) if shares_host else None
        return Launch(count, int(variables["SLURM_PROCID"]), coordinator, local_index)
    return None


def _format_address(host: str, job_id: int) -> str:
    return f"{host}:{os.environ.get('JAX_COORDINATOR_PORT') or _FIRST_PORT + job_id % _PORT_COUNT}"


def select_local_device_ids(launch: Launch | None) -> list[int] | None:
    """Return one GPU for a process that shares its host, or None for all the GPUs that the process can see."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    is_assigned = "JAX_LOCAL_DEVICE_IDS" in os.environ or (visible and "," not in visible)
    return None if launch is None or launch.local_index is None or is_assigned else [launch.local_index]
