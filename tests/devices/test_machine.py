"""Core and memory limits, and JAX's process-wide configuration."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest
from support import create_random_graph, have_same_weights

import torsor
from torsor.devices import machine


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "350000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cgroup_quota_and_affinity_limit_core_count(tmp_path, monkeypatch, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert machine.count_available_cores() == expected


@pytest.mark.parametrize(
    ("statistics", "expected"),
    [(None, None), ({"bytes_in_use": 3}, None), ({"bytes_limit": 9}, 9), ({"bytes_limit": 9, "bytes_in_use": 3}, 6)],
)
def test_gpu_memory_statistics_may_be_missing(statistics, expected):
    assert machine.get_free_memory(SimpleNamespace(platform="gpu", memory_stats=lambda: statistics)) == expected


def read_runtime_configuration(preamble, **variables):
    """Return the device count, the compilation cache directory and the preallocation flag of a new process."""
    script = f"import jax, json, os, torsor.devices.machine as m\n{preamble}\nm.count_available_cores = lambda: 3\n"
    script += "print(json.dumps([len(m.find_devices()), jax.config.jax_compilation_cache_dir, "
    script += "os.environ['XLA_PYTHON_CLIENT_PREALLOCATE']]))"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    environment |= {"JAX_PLATFORMS": "cpu"} | variables
    return json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment, timeout=120))


def test_default_runtime_configuration(tmp_path):
    assert read_runtime_configuration("", TORSOR_CACHE=str(tmp_path)) == [3, str(tmp_path / "compiled"), "false"]
    assert (tmp_path / "compiled").stat().st_mode & 0o077 == 0


def test_user_configuration_takes_precedence(tmp_path):
    variables = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "XLA_PYTHON_CLIENT_PREALLOCATE": "true"}
    assert read_runtime_configuration("jax.devices()", **variables) == [1, str(tmp_path), "true"]


def test_unusable_cache_directory_disables_the_cache(tmp_path):
    (tmp_path / "file").touch()
    assert read_runtime_configuration("", TORSOR_CACHE=str(tmp_path / "file"))[1] is None


@pytest.mark.skipif(os.environ["JAX_PLATFORMS"] != "cpu", reason="only CPU runs are bitwise reproducible")
def test_enable_x64_does_not_change_the_weights():
    graph, options = create_random_graph(), {"dim": 8, "epochs": 2, "progress": False}
    expected = torsor.train(graph, **options)
    with jax.enable_x64(True):
        model = torsor.train(graph, **options)
        assert have_same_weights(model, expected) and model.evaluate().mrr == expected.evaluate().mrr
