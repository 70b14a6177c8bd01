"""The commands and recipes that reproduce the two papers."""

import json
from pathlib import Path

import numpy as np
import pytest
from example_runner import run_cli, write_stand_in_graph
from support import create_random_graph, get_tables

import torsor
from torsor.errors import InvalidArgumentError


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    """Return a function that runs `torsor reproduce` on a small stand-in for `animals`, and returns its JSON."""
    monkeypatch.chdir(tmp_path)
    write_stand_in_graph(Path("animals"))
    return lambda arguments: json.loads(run_cli(["reproduce", *arguments.split(), "--json"]))


def test_hyperbolic_study_resumes(reproduce, monkeypatch):
    assert [row["seeds"] for row in reproduce("rotation-h --quick --only seed1")["table"]] == [1]
    result = reproduce("rotation-h --quick")
    assert result["table"][0]["seeds"] == 2 and result["table"][0]["mrr_error"] > 0
    assert [point["curvature"] for point in result["figure"]][:2] == [None, 1]
    assert Path(result["out"], "figure.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setattr("torsor.experiments.jobs.train", None)
    assert reproduce("rotation-h --quick") == result


def test_quaternion_study_reports_both_protocols(reproduce):
    result = reproduce("quate --quick")
    assert [(row["protocol"], row["model"]) for row in result["table"]] == [
        (protocol, model) for protocol in ("ogb", "paired") for model in ("quate-staged", "ComplEx")
    ]
    assert "| Chance | 0.750" in Path(result["out"], "table.md").read_text("utf-8")


def test_filter_that_matches_no_run_is_rejected(reproduce, capsys):
    with pytest.raises(SystemExit):
        reproduce("quate animals --only quate-dreg")
    assert "No run's name contains 'quate-dreg'" in capsys.readouterr().err


def train_recipe(graph, recipe, **overrides):
    return torsor.train(graph, recipe=recipe, dim=8, rerank=False, progress=False, split=False, **overrides)


def test_frobenius_penalty_matches_dense_adam_in_numpy():
    """With no negatives and one batch in an epoch, the authors' objective is deterministic."""
    graph, penalties, rate, steps = create_random_graph(30, 3, 20, 0), (0.01, 0.05), 0.01, 6
    overrides = {"model": "DistMult", "negative_weight": 0, "init_scale": 0.3}
    initial = get_tables(train_recipe(graph, "quate-base-code", learning_rate=1e-20, epochs=1, **overrides).embedding)
    tables, (heads, relations, tails) = [np.float64(table) for table in initial[:2]], graph.train.T
    moments = [[0, 0], [0, 0]]
    for step in range(1, steps + 1):
        head, relation, tail = tables[0][heads], tables[1][relations], tables[0][tails]
        slope = -1 / (1 + np.exp(np.sum(head * relation * tail, 1, keepdims=True))) / len(heads)
        gradients = [penalty * table / np.linalg.norm(table) for penalty, table in zip(penalties, tables, strict=True)]
        np.add.at(gradients[0], heads, slope * relation * tail)
        np.add.at(gradients[0], tails, slope * head * relation)
        np.add.at(gradients[1], relations, slope * head * tail)
        for table, gradient, moment in zip(tables, gradients, moments, strict=True):
            moment[:] = 0.9 * moment[0] + 0.1 * gradient, 0.999 * moment[1] + 0.001 * gradient**2
            table -= rate * moment[0] / (1 - 0.9**step) / np.sqrt(moment[1] / (1 - 0.999**step))
    actual = get_tables(train_recipe(graph, "quate-base-code", learning_rate=rate, epochs=steps, **overrides).embedding)
    np.testing.assert_allclose(actual.entities, tables[0], atol=2e-4)
    np.testing.assert_allclose(actual.relations, tables[1], atol=2e-4)


def test_staging_one_relation_at_a_time_needs_an_epoch_for_each():
    with pytest.raises(InvalidArgumentError, match="epochs >= 3"):
        train_recipe(create_random_graph(30, 3, 200, 0), "quate-staged-paper", epochs=2)


def test_hyperbolic_paper_recipe_gives_a_triple_one_score():
    """Equation 3 has no reciprocals, so head queries and tail queries agree."""
    graph = create_random_graph(30, 3, 200, 0)
    model = train_recipe(graph, "wn18rr-rotationh-paper", epochs=2, learning_rate=0.1, init_scale=0.2)
    answers = model.predict(relation=graph.vocabulary.relations["label"][0], tail=graph.vocabulary.entities["label"][0])
    scores = model.score(answers.select("head", "relation", "tail"))
    np.testing.assert_allclose(answers["score"], scores["score"], rtol=1e-3, atol=1e-4)
    assert answers["score"].n_unique() == len(answers)
