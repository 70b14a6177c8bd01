"""`torsor evaluate`, run in process on a saved model."""

import json

import polars as pl
import pytest
from model_fixtures import create_clinic_graph, create_untrained_model, run_command

from torsor.graph import write_table


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluate") / "model"
    create_untrained_model(create_clinic_graph()).save(directory)
    return directory


def test_side_restricts_metrics_and_ranks(model_directory, tmp_path, capsys):
    both = json.loads(run_command(capsys, "evaluate", model_directory, "--json")[1])
    options = "--side", "head", "--embedding-only", "--ranks", tmp_path / "ranks.tsv", "--json"
    heads = json.loads(run_command(capsys, "evaluate", model_directory, *options)[1])
    ranks = pl.read_csv(tmp_path / "ranks.tsv", separator="\t")
    assert ranks["side"].to_list() == ["head"] * 4
    assert heads["mrr"] == heads["embedding_mrr"] == pytest.approx((1 / ranks["rank"]).mean())
    assert heads["mrr"] == pytest.approx(both["by_side"][0]["mrr"])
    table = run_command(capsys, "evaluate", model_directory)[1].splitlines()
    assert table[2].split()[:2] == ["heads", f"{heads['mrr']:.4f}"]


def test_ranks_never_replace_the_input(model_directory, tmp_path, capsys):
    graph, path = create_clinic_graph(), tmp_path / "test.tsv"
    write_table(graph.to_frame(graph.test).select("head", "relation", "tail", "head_type", "tail_type"), path)
    expected = path.read_bytes()
    status, _, error = run_command(capsys, "evaluate", model_directory, path, "--ranks", path, "--overwrite")
    assert (status, path.read_bytes()) == (1, expected)
    assert "replace the input" in error
