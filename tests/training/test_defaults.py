"""The automatic settings. `defaults_snapshot.jsonl` holds the choices of version 0.1.0 on a CPU."""

import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import create_random_graph

from torsor import Graph, Settings
from torsor.devices import machine
from torsor.training.default_table import DEFAULT_TABLE
from torsor.training.defaults import choose_settings, plan_settings
from torsor.training.graph_statistics import GraphStatistics, compute_graph_statistics
from torsor.training.profiles import CPU, GPU, SMALL_GPU

SNAPSHOT = list(map(json.loads, Path(__file__).with_name("defaults_snapshot.jsonl").read_text().splitlines()))
MULTIRELATIONAL = GraphStatistics(14_541, 237, 544_230, 22, 90)


def test_cpu_defaults_match_the_snapshot():
    assert len(SNAPSHOT) == 58
    for case in SNAPSHOT:
        profile = dataclasses.replace(CPU, has_bfloat16=case["bfloat16"])
        settings = plan_settings(GraphStatistics(*case["graph"]), case["overrides"], profile, case["device_count"])
        assert settings == Settings(**case["expected"]), case


def test_graph_statistics_match_their_definitions():
    graph = Graph.from_ids([(0, 0, 1), (0, 0, 2), (0, 1, 3), (1, 2, 2)], n_entities=9)
    assert dataclasses.astuple(compute_graph_statistics(graph)) == pytest.approx((9, 3, 8, 2, 8**0.5))


def test_every_table_row_is_documented():
    text = (Path(__file__).parents[2] / "docs" / "defaults.md").read_text().lower()
    assert [row.name for row in DEFAULT_TABLE if f"| {row.name.lower()} |" not in text] == []


@pytest.mark.parametrize(("flags", "expected"), [("avx2", False), ("avx2 avx512_bf16", True)])
def test_cpu_flags_determine_bfloat16_support(tmp_path, monkeypatch, flags, expected):
    (tmp_path / "cpuinfo").write_text(f"flags: {flags}\n")
    monkeypatch.setattr(machine, "CPU_INFO_PATH", tmp_path / "cpuinfo")
    assert machine.supports_bfloat16(SimpleNamespace(platform="cpu")) is expected


def test_gpu_profile_selects_a_larger_model_and_the_full_softmax_where_they_fit():
    def plan(graph, profile, **overrides):
        settings = plan_settings(graph, overrides, dataclasses.replace(profile, has_bfloat16=True), 1)
        return settings.dim, settings.negatives, settings.precision

    assert plan(MULTIRELATIONAL, GPU) == (2048, "all", "bfloat16")
    assert plan(MULTIRELATIONAL, SMALL_GPU) == (1024, "all", "bfloat16")
    assert plan(MULTIRELATIONAL, CPU) == (512, 256, "bfloat16")
    assert plan(MULTIRELATIONAL, GPU, loss="logistic")[1] != "all"
    dim, negatives, _ = plan(GraphStatistics(5_000_000, 800, 100_000_000, 9, 40), GPU)
    assert dim <= 128 and negatives != "all"


def test_overrides_are_kept_and_select_their_rows():
    def choose(graph, **overrides):
        return choose_settings(graph, overrides, automatic=True)[0]

    sparse, dense = create_random_graph(400, 3, 400), create_random_graph()
    overrides = {"bias_rate": 0.7, "epochs": 300, "check_every": 7, "entity_penalty": 0, "precision": "float32"}
    assert overrides.items() <= choose(sparse, **overrides).to_dict().items()
    assert choose(dense, model="TransE-L2").loss == "softmax"
    assert choose(dense, model="TransE-L2", adversarial=1).loss == "logistic"
