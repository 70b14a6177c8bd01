"""Runs the tutorial's own code blocks."""

import re
import shlex
from pathlib import Path

import polars as pl
from model_fixtures import run_command

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_tutorial_shortlist_contains_only_true_treatments(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace, outputs = {}, {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(block, namespace)
            continue
        for line in block.replace("\\\n", "").splitlines():
            _, *arguments = shlex.split(line)
            status, outputs[arguments[0]], error = run_command(capsys, *arguments)
            assert status == 0, error
    shortlist = pl.read_csv("shortlist.csv")
    assert len(shortlist) == 30
    assert shortlist["probability"].is_sorted(descending=True)
    is_true = [namespace["target"][drug] in namespace["causes"]["disease-7"] for drug in namespace["reviewed"]["head"]]
    assert len(is_true) >= 2
    assert all(is_true)
    assert "-[binds]->" in outputs["explain"]
    assert "True" in outputs["query"]
    assert Path("report.html").exists()
