"""`torsor compare` and `torsor.compare`."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from example_runner import run_cli, write_stand_in_graph

import torsor
from torsor.errors import DataError, InvalidArgumentError, OutputError, UnknownNameError
from torsor.experiments.comparison_result import classify_relations, compute_breakdown
from torsor.experiments.formatting import format_latex_table, format_markdown_table
from torsor.scoring import SCORERS

SETTINGS = {"dim": 8, "epochs": 3}
MODELS = ["DistMult", "RotationE"]


@pytest.fixture(scope="module")
def edges(tmp_path_factory):
    """An unsplit edge table."""
    directory = tmp_path_factory.mktemp("comparison") / "graph"
    write_stand_in_graph(directory)
    return directory / "train.tsv"


@pytest.fixture(scope="module")
def finished(edges):
    """The output directory and the result of one comparison."""
    output_directory = edges.parents[1] / "out"
    return output_directory, torsor.compare(edges, MODELS, seeds=2, out=output_directory, **SETTINGS)


@pytest.fixture
def output_directory(finished, tmp_path):
    return Path(shutil.copytree(finished[0], tmp_path / "out"))


def test_runs_share_split_budget_and_loss(finished):
    models = [torsor.load(run["directory"]) for run in finished[1].runs]
    assert [(model.settings.model, model.settings.seed) for model in models] == [(m, s) for m in MODELS for s in (0, 1)]
    assert all(np.array_equal(model.graph.test, models[0].graph.test) for model in models)
    for name in ("dim", "epochs", "batch_size", "loss", "negatives", "relation_loss", "self_weight"):
        assert len({getattr(model.settings, name) for model in models}) == 1, name


def test_metrics_equal_those_of_the_saved_models(finished):
    comparison = finished[1]
    models = [torsor.load(run["directory"]) for run in comparison.runs if run["model"] == "DistMult"]
    evaluations = [model.evaluate() for model in models]
    rows = {row["model"]: row for row in comparison.table.to_dicts()}
    assert rows["DistMult"]["mrr"] == pytest.approx(np.mean([evaluation.mrr for evaluation in evaluations]))
    assert rows["DistMult"]["mrr_error"] == pytest.approx(6.353 * abs(evaluations[0].mrr - evaluations[1].mrr), 1e-3)
    assert rows["Popularity"]["mrr"] == pytest.approx(evaluations[0].popularity_mrr)
    assert rows["Rules"]["mrr"] > rows["Popularity"]["mrr"]
    vocabulary = models[0].graph.vocabulary
    assert rows["DistMult"]["parameters"] == 8 * (vocabulary.n_entities + 2 * vocabulary.n_relations)

    ranks = pl.concat(evaluation.ranks for evaluation in evaluations).filter(side="head")
    group = comparison.breakdown.filter(model="DistMult", side="head", cardinality="all")
    assert group["mrr"].item() == pytest.approx((1 / ranks["rank"]).mean())


def test_others_are_tested_against_best_on_validation(finished):
    table, best = finished[1].table, finished[1].best
    assert best == table.filter(pl.col("model").is_in(MODELS)).sort("valid_mrr")["model"][-1]
    others = table.filter(pl.col("model") != best)
    assert np.allclose(others["difference"], others["mrr"] - table.filter(model=best)["mrr"].item())
    assert others["adjusted_p_value"].min() == pytest.approx(min(1, len(others) * others["p_value"].min()))


def test_command_resumes_and_writes_every_format(edges, finished, output_directory, monkeypatch):
    (output_directory / "runs" / "DistMult-seed1" / "ranks-filtered.json").unlink()
    trained, train = [], torsor.train
    monkeypatch.setattr("torsor.experiments.jobs.train", lambda g, **o: trained.append(o["out"].name) or train(g, **o))
    arguments = f"compare {edges} --models distmult,RotationE --seeds 2 --dim 8 --epochs 3 --out {output_directory}"
    document = json.loads(run_cli([*arguments.split(), "--json"]))
    text = run_cli(arguments.split())
    assert trained == ["DistMult-seed1"]
    assert document["table"] == finished[1].table.to_dicts()
    assert json.loads((output_directory / "comparison.json").read_bytes())["table"] == document["table"]
    assert pl.read_csv(output_directory / "comparison.csv")["mrr"].to_list() == finished[1].table["mrr"].to_list()
    assert pl.read_csv(output_directory / "breakdown.csv").shape == finished[1].breakdown.shape
    mrr = f"{document['table'][0]['mrr']:.3f}"
    assert f"{mrr} ± " in text and f"| {mrr} ± " in (output_directory / "comparison.md").read_text("utf-8")
    assert rf"& {mrr} $\pm$ " in (output_directory / "comparison.tex").read_text("utf-8")
    assert (output_directory / "comparison.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("change", "message"), [({"dim": 16}, "other settings"), ({"split_seed": 1}, "other data")])
def test_changed_inputs_are_rejected(edges, output_directory, change, message):
    with pytest.raises(OutputError, match=message):
        torsor.compare(edges, MODELS, seeds=2, out=output_directory, **SETTINGS | change)


def test_editing_custom_scorer_invalidates_its_runs(edges, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "import torsor\nclass Edited(torsor.Scorer):\n    def query(self, head, relation):\n        return head "

    def compare_source(expression):
        (tmp_path / "edited_scorer.py").write_text(source + expression)
        try:
            return torsor.compare(edges, ["edited_scorer:Edited"], seeds=1, out=tmp_path / "out", **SETTINGS)
        finally:
            sys.modules.pop("edited_scorer", None)
            SCORERS.pop("Edited", None)

    assert compare_source("* relation['vector']\n").best == "Edited"
    with pytest.raises(OutputError, match="other scorer code"):
        compare_source("+ 2 * relation['vector']\n")


def test_unequal_settings_are_reported(edges, tmp_path):
    (recipe := tmp_path / "tuned.json").write_text(json.dumps({"model": "DistMult", "negatives": 32}))
    comparison = torsor.compare(edges, {"plain": "DistMult", "tuned": recipe}, seeds=1, baselines=False, **SETTINGS)
    assert sorted(comparison.table["model"]) == ["plain", "tuned"]
    assert "negatives (plain 256, tuned 32)" in repr(comparison)
    assert "ignore the variance between seeds" in repr(comparison)


@pytest.mark.parametrize(
    ("models", "options", "error"),
    [
        ([], {}, InvalidArgumentError),
        (["ComplEx", "complex"], {}, InvalidArgumentError),
        ({"../outside": "ComplEx"}, {}, InvalidArgumentError),
        ({"rules": "ComplEx"}, {}, InvalidArgumentError),
        (["ComplEx"], {"seeds": 0}, InvalidArgumentError),
        (["ComplEx"], {"model": "TransE"}, InvalidArgumentError),
        (["ComplEx", "QuatE"], {"dim": 6}, InvalidArgumentError),
        (["ComplEx", "CompleX2"], {}, UnknownNameError),
        (["ComplEx"], {"protocol": "paired"}, UnknownNameError),
    ],
)
def test_invalid_arguments_are_rejected_before_training(edges, tmp_path, models, options, error):
    with pytest.raises(error):
        torsor.compare(edges, models, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_graph_without_held_out_triples_is_rejected():
    with pytest.raises(DataError, match="test triples are required"), pytest.warns(match="No triples were held out"):
        torsor.compare([("a", "r", "b")], ["ComplEx"])


def test_breakdown_by_cardinality():
    triples = [(0, 0, 1), (2, 0, 3), (0, 1, 1), (0, 1, 2), (1, 2, 0), (2, 2, 0)]
    triples += [(head, 3, tail) for head in (0, 1) for tail in (2, 3)]
    graph = torsor.Graph.from_ids(triples, test=[(0, 1, 3), (3, 2, 0), (0, 4, 1)])
    assert classify_relations(graph) == ["1-1", "1-N", "N-1", "N-N", None]
    breakdown = compute_breakdown(graph, {"model": np.array([[1, 2, 4, 5, 8, 10]])}).filter(pl.col("side") != "both")
    assert breakdown.filter(pl.col("cardinality") != "all").select("cardinality", "side", "mean_rank").rows() == [
        ("1-N", "head", 5),
        ("1-N", "tail", 1),
        ("N-1", "head", 8),
        ("N-1", "tail", 2),
    ]


def test_names_are_escaped_in_tables():
    rows = [{"Model": "my_model|<b>", "MRR": "50% & ±"}]
    assert format_markdown_table(rows).splitlines()[2] == r"| my\_model\|\<b\> | 50% \& ± |"
    assert r"my\_model$|$$<$b$>$ & 50\% \& $\pm$ \\" in format_latex_table(rows, "caption")
