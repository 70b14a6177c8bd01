import itertools
import json

import pytest
from cyclopts import App
from graph_helpers import format_tsv, get_contents, get_triples, write_file

from torsor.cli import data
from torsor.errors import TorsorError
from torsor.graph import load_graph

ROWS = [(f"n{a}", "r,s" if a % 2 else "q", f"n{b}") for a, b in itertools.combinations(range(16), 2)]


@pytest.fixture
def run_command(capsys):
    app = App(result_action="return_value")
    app.command(data.inspect)
    app.command(data.split)

    def run_command(*arguments):
        app([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run_command


def test_inspect_counts_distinct_triples(run_command, tmp_path):
    path = write_file(tmp_path, "edges.tsv", format_tsv((t, r, h) for h, r, t in ROWS + ROWS[:3]))
    report = json.loads(run_command("inspect", path, "--columns", "3,2,1", "--json"))
    assert [report[key] for key in ("entities", "relations", "triples", "duplicates")] == [16, 2, 120, 3]
    assert report["sample"][0]["head"] == "n0"
    assert "16 entities, 2 relations, 120 distinct triples (not split)" in run_command("inspect", path)


def test_split_requires_overwrite(run_command, tmp_path):
    path, out = write_file(tmp_path, "edges.tsv", format_tsv(ROWS)), tmp_path / "out"
    sizes = json.loads(run_command("split", path, "--out", out, "--fractions", "0.5,0.25,0.25", "--json"))
    assert [sizes[name] for name in ("train", "valid", "test")] == [60, 30, 30]
    with pytest.raises(TorsorError, match="--overwrite"):
        run_command("split", path, "--out", out)
    run_command("split", path, "--out", out, "--hold-out", "r,s", "--seed", 3, "--overwrite")
    assert {relation for _, relation, _ in get_triples(load_graph(out), "test")} == {"r,s"}
    assert "Held-out triples" in run_command("inspect", out)


def test_supplied_split_is_kept_by_default():
    graph = data.SplitOptions().apply(load_graph(ROWS), seed=0)
    assert len(graph.test) == 12
    assert get_contents(data.SplitOptions().apply(graph, seed=1)) == get_contents(graph)
    assert len(data.SplitOptions(fractions="50,0,50").apply(graph, seed=1).test) == 60
