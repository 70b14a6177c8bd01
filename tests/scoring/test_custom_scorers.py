"""Importing and validating scorers that users define."""

import sys

import jax.numpy as jnp
import pytest
from cyclopts import App

from torsor import Settings
from torsor.cli.scorer_option import apply_scorer_option
from torsor.errors import InvalidArgumentError, UnknownNameError
from torsor.scoring import SCORERS, Parameter, constant, find_scorer
from torsor.scoring.registry import find_saved_scorer, resolve_scorer
from torsor.scoring.validation import validate_scorer

MODULE_SOURCE = """
import torsor

class Scaled(torsor.Scorer):
    def query(self, head, relation):
        return head * relation["vector"]
"""


@pytest.fixture(autouse=True)
def scorer_module(tmp_path, monkeypatch):
    """Write custom_scorers.py to the working directory, and restore the registry afterwards."""
    (tmp_path / "custom_scorers.py").write_text(MODULE_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    registered = dict(SCORERS)
    yield
    sys.modules.pop("custom_scorers", None)
    SCORERS.clear()
    SCORERS.update(registered)


def create_custom_scorer(methods, base=SCORERS["DistMult"], **options):
    return type("Custom", (base,), {"__module__": __name__} | methods)(Settings(dim=8, **options))


def test_only_an_explicit_import_path_imports_code():
    with pytest.raises(UnknownNameError, match=r"--model package\.module:Class"):
        find_saved_scorer("custom_scorers:Scaled", "run")
    with pytest.raises(UnknownNameError):
        find_scorer("custom_scorers:Scaled")
    assert "custom_scorers" not in sys.modules
    assert resolve_scorer("custom_scorers:Scaled") is find_saved_scorer("Scaled", "run")
    assert resolve_scorer("quate").name == "QuatE"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("missing_module:Scaled", "No module named 'missing_module'"),
        ("custom_scorers:Missing", "no attribute 'Missing'"),
        ("custom_scorers:torsor", "subclass of torsor.Scorer"),
        ("torsor:Scorer", "defines query"),
        (3, "got 3"),
    ],
)
def test_invalid_model_argument_is_rejected(model, message):
    with pytest.raises(InvalidArgumentError, match=message):
        resolve_scorer(model)


def test_model_option_is_consumed_only_by_commands_that_open_a_model():
    app = App()
    app.command(lambda model: None, name="evaluate")
    app.command(lambda data: None, name="train")
    for unchanged in (["train", "data", "--model", "custom_scorers:Scaled"], ["evaluate", "--model", "run"], []):
        assert apply_scorer_option(app, unchanged) == unchanged
    assert "Scaled" not in SCORERS
    for option in (["--model", "custom_scorers:Scaled"], ["--model=custom_scorers:Scaled"]):
        assert apply_scorer_option(app, ["evaluate", *option, "run"]) == ["evaluate", "run"]
    assert "Scaled" in SCORERS


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"query": lambda _, head, relation: head / jnp.linalg.norm(head)}, "axis=-1"),
        ({"key": lambda _, tail: tail / jnp.linalg.norm(tail)}, "axis=-1"),
        ({"prepare": lambda _, relation: {"vector": relation["vector"] / relation["vector"].std()}}, "axis=-1"),
        ({"key": lambda _, tail: tail - tail.mean(1, keepdims=True)}, "in a nested batch"),
        ({"query": lambda _, head, relation: head * relation["vectors"]}, "KeyError: 'vectors'"),
        ({"reverse": lambda _, relation: {"vector": -relation["vector"]}}, r"through reverse\(\)"),
        ({"key": lambda _, tail, relation: tail}, r"must be key\(self, tail\)"),
        (
            {
                "parameters": lambda self: {"vector": Parameter(self.dim, constant(0))},
                "query": lambda _, head, relation: head * jnp.linalg.norm(relation["vector"], axis=-1, keepdims=True),
            },
            "non-finite score or gradient at initial weights",
        ),
    ],
)
def test_incorrect_scorer_is_rejected(methods, message):
    with pytest.raises(InvalidArgumentError, match=message):
        validate_scorer(create_custom_scorer(methods, reciprocals="reverse" not in methods))


@pytest.mark.parametrize(("name", "options"), [("RotH", {"biases": 2}), ("TransH", {"reciprocals": False})])
def test_correct_scorer_is_accepted(name, options):
    scorer = create_custom_scorer({}, SCORERS[name], **options)
    assert not scorer.is_built_in()
    validate_scorer(scorer)
