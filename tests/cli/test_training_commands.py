"""`train`, `update` and `tune` on the command line."""

import json
import subprocess
import sys

import polars as pl
import pytest
from model_fixtures import run_command

import torsor
from torsor.training.recipes import load_builtin_recipes

pytestmark = pytest.mark.usefixtures("quick_compiles")

OPTIONS = "--model", "complex", "--dim", "8", "--epochs", "2"
TRIPLES = [(f"p{i}", "visits", f"t{i % 4}-{j}") for i in range(40) for j in range(6)]


@pytest.fixture(autouse=True)
def create_input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("\n".join(["Subject;Predicate;Object", *map(";".join, TRIPLES)]))


@pytest.fixture
def run_json(capsys):
    def run_json(*arguments):
        status, stdout, stderr = run_command(capsys, *arguments, "--json")
        assert status == 0, stderr
        return json.loads(stdout)

    return run_json


def test_train_evaluate_and_update_from_an_unsplit_file(run_json, tmp_path):
    trained = run_json("train", "edges.csv", *OPTIONS, "--seed", "3")
    assert trained["epochs"] == 2 and 0 < trained["seconds_per_epoch"] < trained["seconds"]
    assert run_json("train", "edges.csv", *OPTIONS)["out"] != trained["out"]
    for data in ([], ["edges.csv"]):
        result = run_json("evaluate", trained["out"], *data)
        for key in ("mrr", "hits@1", "mean_rank", "queries", "popularity_mrr", "protocol"):
            assert result[key] == trained["test"][key]
    (tmp_path / "new.tsv").write_text("p99\tvisits\tt1-1\n")
    updated = run_json("update", trained["out"], "new.tsv", "--out", "newer")
    assert (updated["facts"], updated["entities"]) == (1, 1)
    assert [entity["label"] for entity in updated["created_entities"]] == ["p99"]


def test_resume_uses_the_saved_options_and_reports_the_time_of_the_whole_run(run_json):
    options = "--columns", "3,2,1", "--hold-out", "visits", "--fractions", "70,20,10", "--seed", "3"
    trained = run_json("train", "edges.csv", *OPTIONS, *options, "--out", "run")
    resumed = run_json("train", "edges.csv", "--out", "run", "--resume")
    assert resumed["test"] == trained["test"] and resumed["seconds"] > torsor.load("run").record["seconds"]
    assert torsor.load("run").record["provenance"]["command"][0] == "torsor"


def test_train_keeps_its_input_and_prints_how_it_was_read(capsys, tmp_path):
    path = tmp_path / "edges-1767679200000000.parquet"
    frame = pl.DataFrame(TRIPLES, ["head", "relation", "tail"], orient="row")
    frame.with_columns(weight=(pl.int_range(pl.len()) > 9).cast(int)).write_parquet(path)
    status, _, stderr = run_command(capsys, "train", path, *OPTIONS, "--out", tmp_path, "--json")
    assert status == 0 and path.exists() and "weight" in stderr
    assert sum(map(len, torsor.load(tmp_path).graph.splits.values())) == len(TRIPLES) - 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "ragged.tsv"], "line 2"),
        (["train", "edges.csv", "--model", "RotatH"], "Unknown model 'RotatH'"),
        (["train", "edges.csv", "--model", "QuatE", "--dim", "6"], "multiple of 4"),
        (["train", "edges.csv", "--recipe", "wn18"], "Unknown recipe"),
        (["train", "edges.csv", "--dim", "many"], "--dim"),
        (["train", "edges.csv", "--resume"], "--out"),
        (["train", "edges.csv", "--processes", "2"], "--process-index"),
        (["train", "absent.csv"], "absent.csv"),
        (["evaluate", "nowhere"], "no model in nowhere"),
        (["update", "one", "edges.csv", "--out", "./one"], "never replaces"),
        (["update", "one/checkpoint", "edges.csv", "--out", "one", "--overwrite"], "never replaces"),
        (["tune", "edges.csv", "--out", "search", "--trials", "0"], "trials must be"),
        (["tune", "edges.csv", "--out", "."], "recipe.json exists and is not part of a search"),
    ],
)
def test_invalid_input_gives_one_error_line(tmp_path, capsys, arguments, cause):
    (tmp_path / "ragged.tsv").write_text("a\tr\tb\nc\tr\n")
    (tmp_path / "recipe.json").write_text("{}")
    status, stdout, stderr = run_command(capsys, *arguments, "--json")
    assert status and not stdout and stderr.count("Error") == 1 and cause in stderr.splitlines()[-1]
    assert not list(tmp_path.glob("runs/*"))


def test_help_imports_neither_jax_nor_polars():
    script = (
        "import sys; from torsor.cli import main; main(['--help']); assert not {'jax', 'polars'} & set(sys.modules)"
    )
    assert "predict" in subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)


@pytest.mark.parametrize("name", load_builtin_recipes())
def test_every_recipe_is_a_valid_model(name):
    settings = torsor.Settings(**load_builtin_recipes()[name])
    assert torsor.scoring.find_scorer(settings.model)(settings).name == settings.model


def test_tuning_continues_and_writes_a_recipe_that_train_accepts(run_json, capsys):
    command = "tune", "edges.csv", *OPTIONS, "--out", "search"
    first, second = run_json(*command, "--trials", "1"), run_json(*command, "--trials", "2")
    assert second["trials"] == 2 and second["valid_mrr"] >= first["valid_mrr"] > 0
    trained = run_json("train", "edges.csv", "--recipe", second["recipe"])
    assert trained["settings"]["learning_rate"] == second["searched"]["learning_rate"]
    assert torsor.load(trained["out"]).record["history"][-1]["valid_mrr"] == pytest.approx(second["valid_mrr"])
    for options, cause in (
        (("--seed", "1"), "other data or settings"),
        (("--recipe", second["recipe"]), "recipe.json"),
    ):
        status, _, stderr = run_command(capsys, *command, *options)
        assert status == 1 and cause in stderr.splitlines()[-1]
