"""What release 0.1 documented still works, and a seed still gives the weights that it gave there."""

import json
import re
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from example_runner import extract_blocks, run_blocks, split_commands, write_stand_in_graph
from release_probes import RELEASE_DIRECTORY, WEIGHT_CASES, observe_interface, train_entity_vectors

import torsor
from torsor.cli import app
from torsor.scoring import SCORERS

_SECTIONS = re.split(r"^## (\w+)\n", (RELEASE_DIRECTORY / "examples.md").read_text("utf-8"), flags=re.MULTILINE)
PAGES = dict(zip(_SECTIONS[1::2], map(extract_blocks, _SECTIONS[2::2]), strict=True))

# Appended to the commands that would otherwise take minutes or hours.
EXTRA_OPTIONS = {
    "torsor train animals": "--epochs 3",
    "torsor train edges.csv --out run": "--epochs 3",
    "torsor train ogbl-biokg --recipe biokg-complex": "--dim 8 --epochs 1",
    "torsor reproduce quate": "--dim 8 --epochs 1 --only quate-dereg-seed0",
}
# Parameters that the release had but its manual did not show.
UNDOCUMENTED_NAMES = {"announce"}


def adapt_command(command):
    """Skip installation, which `scripts/check_install.sh` covers, and the benchmark scripts."""
    if command.startswith(("pip ", "pytest ", "python benchmarks/")):
        return None
    if command.startswith("torsor reproduce quate "):
        return f"{command} --only quate-base-seed0"
    return f"{command} {EXTRA_OPTIONS.get(command, '')}".strip()


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Return a function that runs a page's examples on stand-in graphs and returns their outputs."""
    monkeypatch.chdir(tmp_path)
    for name in ("animals", "ogbl-biokg", "biokg-sample", "hetionet-subset"):
        write_stand_in_graph(Path(name))
    yield lambda page, **options: [output.stdout for output in run_blocks(PAGES[page], adapt_command, **options)]
    SCORERS.pop("Stretch", None)


def test_readme_examples(run_page):
    rows = [f"drug-{i},treats,{disease}" for i in range(80) for disease in (f"disease-{i % 9}", f"symptom-{i % 7}")]
    Path("edges.csv").write_text("\n".join(["head,relation,tail", "drug-0,treats,asthma", *rows]))
    animals, _, shortlist, _, python = run_page("README")
    assert re.search(r"test\s+0\.\d+", animals)
    assert torsor.load("runs/animals").settings.epochs == 3
    assert len(re.findall(r"(?m)^\s*\d+\s+drug-\d+", shortlist)) == 30
    assert "<html" in Path("report.html").read_text("utf-8")
    assert 0 < float(python.splitlines()[0]) <= 1


def test_api_example(run_page):
    namespace = {}
    (output,) = run_page("api", namespace=namespace)
    *metrics, protocol = output.splitlines()[0].split()
    assert [0 <= float(value) <= 1 for value in metrics] == [True] * 3
    assert protocol == "filtered"
    assert namespace["model"].evaluate().mrr == namespace["result"].mrr
    assert len(namespace["newer"].predict(head="labradoodle", relation="kind_of", top=5)) == 5


def test_data_examples(run_page):
    summary, _ = run_page("data")
    assert "820" in summary
    assert [len(split) for split in torsor.load_graph("my-split").splits.values()] == [656, 82, 82]


def test_custom_scorer_example(run_page):
    assert re.match(r"Evaluation\(test, filtered: mrr=0\.\d+", run_page("models")[0])


def test_protocol_examples(run_page):
    _, by_relation, ogb = run_page("protocols")
    assert "Protocol filtered" in by_relation and "member_of" in by_relation
    assert "Protocol ogb" in ogb
    assert pl.read_csv("ranks.csv")["side"].value_counts()["count"].to_list() == [62, 62]


def test_quaternion_examples(run_page):
    _, *tables = run_page("quaternions")
    assert torsor.load("runs/ogbl-biokg").settings.relation_loss == 0.25
    for table, directory in zip(tables, ("runs/quate", "sample", "hetionet"), strict=True):
        assert "| Chance | 0.750" in table
        assert Path(directory, "table.md").read_text("utf-8") in table


def test_training_examples(run_page):
    answers = run_page("training")[3]
    assert re.findall(r"(?m)^\s*(\d)\s", answers) == ["1", "2", "3"]
    recipe = json.loads(Path("search/recipe.json").read_bytes())
    assert torsor.load("tuned").settings.learning_rate == recipe["learning_rate"]


def test_tutorial_examples(run_page):
    namespace = {}
    explanation = run_page("tutorial", namespace=namespace)[5]
    assert len(pl.read_csv("shortlist.csv")) == 30
    targets = [namespace["target"][drug] for drug in namespace["reviewed"]["head"]]
    assert targets and set(targets) <= set(namespace["causes"]["disease-7"])
    assert "-[binds]->" in explanation
    assert Path("report.html").exists()


def test_cluster_examples_parse():
    """They need several hosts, which `tests/devices` simulates."""
    commands = [command.removeprefix("srun ") for _, block in PAGES["scaling"] for command in split_commands(block)]
    slurm, manual = (app.parse_args(command.split()[1:], exit_on_error=False)[1].arguments for command in commands)
    assert slurm["resume"] and slurm["settings"].dim == 128
    assert (manual["hosts"].processes, manual["hosts"].process_index) == (8, 3)


def test_options_keys_columns_and_files_still_exist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected, observed = json.loads((RELEASE_DIRECTORY / "interface.json").read_bytes()), observe_interface()
    missing = {probe: set(names) - set(observed[probe]) - UNDOCUMENTED_NAMES for probe, names in expected.items()}
    assert {probe: names for probe, names in missing.items() if names} == {}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the weights were recorded on a CPU")
@pytest.mark.parametrize("case", WEIGHT_CASES)
def test_seed_gives_released_weights(case, tmp_path):
    expected = np.load(RELEASE_DIRECTORY / "vectors.npz")[case]
    # Other instruction sets round differently: SSE4.2 in place of AVX-512 gives a relative error of 2e-5.
    assert np.linalg.norm(train_entity_vectors(case, tmp_path) - expected) < 1e-3 * np.linalg.norm(expected)
