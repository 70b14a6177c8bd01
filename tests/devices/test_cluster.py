"""Multi-process runs: launcher detection, and two processes on the loopback interface."""

import contextlib
import json
import os
import re
import socket
import time

import jax
import psutil
import pytest
from support import have_same_weights, start_torsor

import torsor
from torsor.devices import cluster
from torsor.errors import InvalidArgumentError

OPTIONS = "--model", "ComplEx", "--dim", 8, "--negatives", 16, "--check-every", 20, "--patience", 999, "--json"
TIMEOUT_SECONDS = 200
SLURM = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_JOB_ID": "4097", "SLURM_LOCALID": "1"}
SLURM |= {"SLURM_STEP_NUM_NODES": "4", "SLURM_STEP_NODELIST": "node[007-009,012],login"}
OPEN_MPI = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}

requires_cpu = pytest.mark.skipif(os.environ["JAX_PLATFORMS"] != "cpu", reason="two processes cannot share one GPU")


@pytest.fixture
def initialize_calls(monkeypatch):
    """Replace `jax.distributed.initialize`, so that no connection is opened, and return its recorded arguments."""
    calls = []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **kwargs: calls.append((args, kwargs)))
    return calls


@pytest.mark.parametrize(
    ("variables", "coordinator", "local_device_ids"),
    [
        (SLURM, "node007:61441", None),
        (SLURM | {"SLURM_STEP_NODELIST": "a,b", "JAX_COORDINATOR_PORT": "7000"}, "a:7000", None),
        (SLURM | {"SLURM_STEP_NODELIST": "r[1-2]n[3,5]", "SLURM_STEP_NUM_NODES": "2"}, "r1n3:61441", [1]),
        (SLURM | {"SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "1"}, "node007:61441", None),
        (OPEN_MPI | {"OMPI_MCA_orte_hnp_uri": "131072.0;tcp://192.0.2.1,192.0.2.2:5"}, "192.0.2.1:61442", None),
        (OPEN_MPI | {"OMPI_MCA_orte_hnp_uri": "131072.0;tcp6://[2001:db8::1,::1]:5"}, "[2001:db8::1]:61442", None),
        (OPEN_MPI | {"JAX_COORDINATOR_ADDRESS": "a:7000", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, "a:7000", [1]),
    ],
)
def test_join_reads_launcher_variables(monkeypatch, initialize_calls, variables, coordinator, local_device_ids):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cluster.join()
    [(args, kwargs)] = initialize_calls
    assert args == (coordinator, 4, 3) and kwargs["coordinator_bind_address"] == coordinator
    assert kwargs["local_device_ids"] == local_device_ids and kwargs["cluster_detection_method"] == "deactivate"


def test_open_mpi_5_requires_only_a_coordinator(monkeypatch, initialize_calls):
    for name, value in OPEN_MPI.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InvalidArgumentError, match="4 processes need --coordinator"):
        cluster.join()
    assert cluster.join("a:7000") and initialize_calls[0][0] == ("a:7000", 4, 3)


def wait_for_checkpoint(output_directory, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (output_directory / "checkpoint" / "model.json").exists():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()  # otherwise reading its output would block
            pytest.fail(f"No checkpoint was written: {process.communicate(timeout=TIMEOUT_SECONDS)[1]}")
        time.sleep(0.05)


@contextlib.contextmanager
def start_two_processes(output_directory, *options, environment=None):
    """With `environment`, the processes get their indices from Slurm's variables, and otherwise from options."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = "train", "animals", *OPTIONS, "--out", output_directory, "--coordinator", f"127.0.0.1:{port}", *options
    processes = [
        start_torsor(*command, env=environment | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": str(index)})
        if environment
        else start_torsor(*command, "--processes", 2, "--process-index", index)
        for index in range(2)
    ]
    try:
        yield processes, port
    finally:
        for process in processes:
            process.kill()
            process.wait()


@requires_cpu
def test_two_processes_match_two_devices_and_bypass_the_compilation_cache(tmp_path):
    cache_directory = tmp_path / "cache"
    environment = {"JAX_COMPILATION_CACHE_DIR": str(cache_directory), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    with start_two_processes(tmp_path / "model", "--epochs", 2, environment=environment) as (processes, _):
        (primary_output, errors), (secondary_output, _) = (p.communicate(timeout=TIMEOUT_SECONDS) for p in processes)
        assert [process.returncode for process in processes] == [0, 0], errors
    # An entry would deadlock the next run.
    assert not list(cache_directory.glob("*-cache"))
    summary, model = json.loads(primary_output), torsor.load(tmp_path / "model")
    assert not secondary_output and summary["settings"]["devices"] == 2
    assert summary["test"]["mrr"] == pytest.approx(model.evaluate().mrr)
    assert have_same_weights(model, torsor.train("animals", recipe=tmp_path / "model", progress=False))


@requires_cpu
@pytest.mark.parametrize("killed_index", [0, 1])
def test_killing_one_process_stops_the_other_and_leaves_a_checkpoint(tmp_path, killed_index):
    with start_two_processes(tmp_path, "--epochs", 10_000, "--checkpoint-seconds", 0) as (processes, port):
        wait_for_checkpoint(tmp_path, processes[0])
        listening = {c.laddr.ip for c in psutil.Process(processes[0].pid).net_connections() if c.laddr.port == port}
        assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        # When the coordinator is killed, JAX's own heartbeat may fail first.
        expected = "another process of this run has stopped" + "|another task died" * (killed_index == 0)
        processes[killed_index].kill()
        survivor = processes[1 - killed_index]
        errors = survivor.communicate(timeout=TIMEOUT_SECONDS)[1]
        assert survivor.returncode != 0 and re.search(expected, errors) and "Traceback" not in errors, errors
    model = torsor.load(tmp_path)
    assert model.settings.devices == 2 and model.evaluate().queries == 2 * len(model.graph.test)
