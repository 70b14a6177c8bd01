import csv
import json
import subprocess
import sys

import polars as pl
import pytest
from model_fixtures import ODD_NAME, create_clinic_graph, create_untrained_model, run_command

from torsor.cli.output import escape_control_characters


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    model, directory = create_untrained_model(create_clinic_graph()), tmp_path_factory.mktemp("model")
    model.save(directory)
    return model, directory


@pytest.fixture
def model_directory(saved_model, monkeypatch, tmp_path):
    """The commands get the model in memory, because loading it again would recompile its kernels."""
    monkeypatch.setattr("torsor.model.load_model", lambda _: saved_model[0].state)
    monkeypatch.chdir(tmp_path)
    return saved_model[1]


def test_query_file_gives_one_json_list(model_directory, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("torsor.inference.prediction.BLOCK_ROWS", 2)
    (tmp_path / "q.tsv").write_text("00002\ttreats\t?\n?\ttreats\t00003\nnobody\ttreats\t?\n")
    command = ["predict", model_directory, "--queries", "q.tsv", "--top", 2]
    assert "Row 3" in run_command(capsys, *command)[2]
    rows = json.loads(run_command(capsys, *command, "--keep-unknown", "--json")[1])
    assert [(row["query"], row["rank"]) for row in rows] == [(0, 1), (0, 2), (1, 1), (1, 2), (2, None)]
    assert (rows[0]["head"], rows[3]["tail"], rows[4]["status"]) == ("00002", "00003", "unknown head")
    assert "probability" not in rows[0]
    lines = run_command(capsys, *command, "--keep-unknown")[1].splitlines()
    assert [line.split("\t")[0] for line in lines] == ["query", "0", "0", "1", "1", "2"]


def test_csv_output_warns_of_popularity_and_escapes_formulas(model_directory, capsys, tmp_path):
    (tmp_path / "drugs.txt").write_text("00000\n\n00001\n")
    options = ["--relation=treats", "--tail=disease 0", "--candidates=drugs.txt", "--out=list.csv"]
    command = ["predict", model_directory, *options]
    assert "1 of 2 answers are marked popular" in run_command(capsys, *command)[2]
    with (tmp_path / "list.csv").open() as file:
        assert {row["head_name"] for row in csv.DictReader(file)} == {"drug 0", "'" + ODD_NAME}
    assert "exists already" in run_command(capsys, *command)[2]
    assert json.loads(run_command(capsys, *command, "--overwrite", "--json")[1])["rows"] == 2


def test_pairs_command_writes_api_result(saved_model, model_directory, capsys, tmp_path):
    (tmp_path / "drugs.txt").write_text("drug 2\ndrug 3\n")
    options = ["--heads=drugs.txt", "--top=5", "--out=pairs.parquet"]
    status, _, log = run_command(capsys, "pairs", model_directory, "treats", *options)
    assert status == 0
    assert "Scoring up to 24 pairs: 2 heads, 12 tails." in log
    assert pl.read_parquet("pairs.parquet").equals(saved_model[0].pairs("treats", heads=["drug 2", "drug 3"], top=5))


@pytest.mark.parametrize(
    "command",
    [
        ["predict", "--head=DRUG 2", "--relation=treats"],
        ["explain", "DRUG 2", "treats", "disease 1", "--exclude-relations=binds,eases"],
        ["similar", "DRUG 2"],
    ],
)
def test_command_shows_resolved_entity(model_directory, capsys, command):
    status, _, log = run_command(capsys, command[0], model_directory, *command[1:])
    assert status == 0
    assert "'00002' (drug 2, type drug)." in log


@pytest.mark.parametrize(
    "command",
    [
        ["predict", "--queries=input.tsv"],
        ["predict", "--head=drug 2", "--relation=treats", "--candidates=input.tsv"],
        ["pairs", "treats", "--heads=input.tsv"],
        ["pairs", "treats", "--tails=input.tsv"],
        ["score", "input.tsv"],
        ["similar", "drug 2", "--candidates=input.tsv"],
    ],
)
def test_output_never_replaces_input(model_directory, capsys, tmp_path, command):
    (tmp_path / "input.tsv").write_text("content")
    output = f"--out={tmp_path / 'input.tsv'}"
    status, _, error = run_command(capsys, command[0], model_directory, *command[1:], output, "--overwrite")
    assert (status, (tmp_path / "input.tsv").read_text()) == (1, "content")
    assert "would replace the input" in error


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["predict", "--head=drug 2", "--relation=treats", "--candidates=x"], "neither an entity type nor a file"),
        (["predict", "--head=drug 222", "--relation=treats", "--json"], "Did you mean 'drug 2'"),
        (["predict", "--head=drug 2", "--relation=treats", "--prior=2"], "Invalid prior"),
        (["pairs", "treats", "--with-paths", "--embedding-only"], "at most one"),
        (["pairs", "treats", "--out={}/pairs.csv"], "in the model's directory"),
        (["similar", "drug 2", "--out=near.txt"], "must end in"),
    ],
)
def test_invalid_input_ends_in_one_error_line(model_directory, capsys, command, message):
    arguments = (word.format(model_directory) for word in command[1:])
    status, output, log = run_command(capsys, command[0], model_directory, *arguments)
    assert (status, output) == (1, "")
    assert log.splitlines()[-1].startswith("Error: ")
    assert message in log.splitlines()[-1]


@pytest.mark.parametrize("text", ["می\u200cخواهم", "10\u00a0mg", "👩\u200d🔬", "東京\u3000駅", "שלום\u200f"])
def test_printable_text_is_not_escaped(text):
    assert escape_control_characters(text) == text


def test_control_and_bidirectional_override_codes_are_escaped():
    text = "\x1b[2J\n\x9b\u202e\u2066\u2028\udc80"
    assert escape_control_characters(text) == r"\x1b[2J\n\x9b\u202e\u2066\u2028\udc80"


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"jax", "numba", "numpy", "polars"}),
        (["predict", "{}", "--head=drug 2", "--relation=treats"], {"numba", "optax", "scipy", "torsor.training"}),
    ],
)
def test_command_imports_only_what_it_needs(saved_model, arguments, unneeded):
    program = "import sys, torsor.cli; torsor.cli.main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    command = [sys.executable, "-c", program, *(word.format(saved_model[1]) for word in arguments)]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "torsor.cli" in imported
    assert not imported & unneeded
