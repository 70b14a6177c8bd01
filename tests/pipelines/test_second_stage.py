"""The rerank and calibrate stages: when they run, their time, and their survival of resume, refit and update."""

import errno
import json
import logging
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from model_fixtures import create_family_graph, run_command
from pipeline_helpers import GRAPH, Killed, SignalAfterEpoch, train_model
from support import have_same_weights

import torsor
from torsor.errors import OutputError, TrainingInterrupted
from torsor.graph import write_graph
from torsor.pipelines import evaluation, second_stage, stages
from torsor.training.callbacks import Callback

pytestmark = pytest.mark.usefixtures("quick_compiles")

# Relation 2 follows from a path of two steps, which the reranker finds and a small embedding does not.
FAMILY = create_family_graph()
SMALL_VALID = replace(GRAPH, valid=GRAPH.valid[:3])


class LoopRecorder(Callback):
    def __init__(self):
        self.trainers = []

    def on_train_begin(self, trainer):
        self.trainers.append(trainer)


def have_same_component(first, second, name):
    first, second = (model.state.components[name] for model in (first, second))
    return first.arrays.keys() == second.arrays.keys() and all(
        np.array_equal(array, second.arrays[key], equal_nan=True) for key, array in first.arrays.items()
    )


@pytest.fixture(scope="module")
def reranked_model():
    return train_model(FAMILY, rerank=True)


@pytest.fixture
def fit_calls(monkeypatch, reranked_model):
    """Replace the slow fits by the shared model's results, and return the keywords of each call of `fit_reranker`."""
    monkeypatch.setattr(second_stage, "fit_calibration", lambda *_: reranked_model.calibration)
    calls, reranker = [], reranked_model.selector.select_ranker().reranker
    monkeypatch.setattr(second_stage, "fit_reranker", lambda _, **keywords: calls.append(keywords) or reranker)
    return calls


def test_reranker_is_saved_calibrated_and_used(reranked_model, tmp_path):
    reranked_model.save(tmp_path)
    model = torsor.load(tmp_path)
    assert set(model.state.components) == {"reranker", "reranker_calibration"} and model.record["reranking"]["used"]
    assert model.evaluate().mrr == reranked_model.evaluate().mrr > model.evaluate(embedding_only=True).mrr + 0.2


def test_reranking_is_the_default_only_if_torsor_chooses_the_model(tmp_path, caplog):
    (tmp_path / "recipe.json").write_text("{}")
    with caplog.at_level(logging.INFO, "torsor"):
        automatic = train_model(SMALL_VALID, model=None, out=tmp_path / "run")
    assert automatic.record["rerank"] and automatic.record["reranking"]["skipped"] and not automatic.state.components
    assert sum("No reranker" in message or "probabilities" in message for message in caplog.messages) == 1
    for options, expected in [
        ({}, False),
        ({"rerank": True}, True),
        ({"model": None, "rerank": False}, False),
        ({"model": None, "recipe": tmp_path / "recipe.json"}, False),
        ({"model": None, "recipe": tmp_path / "run"}, True),
    ]:
        assert train_model(SMALL_VALID, epochs=1, **options).record["rerank"] == expected, options


def test_minutes_are_divided_between_the_stages_also_after_resuming(tmp_path, fit_calls):
    graph, recorder = replace(FAMILY, held_out_relations=("2",)), LoopRecorder()
    with pytest.raises(TrainingInterrupted):
        train_model(graph, rerank=True, minutes=100, out=tmp_path, callbacks=[recorder, SignalAfterEpoch(2)])
    model = train_model(graph, minutes=100, out=tmp_path, resume=True, callbacks=[recorder])
    train_model(SMALL_VALID, rerank=False, minutes=100, callbacks=[recorder])
    assert [trainer.max_seconds for trainer in recorder.trainers] == pytest.approx([3300, 3300, 6000])
    assert model.settings.minutes == 100
    assert fit_calls == [{"target_relations": [2], "seconds": 6000 - round(model.record["seconds"]), "text": None}]


def fail_with_full_disk(*_, **__):
    def raise_error(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    os.fsync = raise_error


def raise_killed(*_, **__):
    raise Killed


@pytest.mark.parametrize(
    ("event", "error"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), TrainingInterrupted),
        (lambda: signal.raise_signal(signal.SIGTERM), TrainingInterrupted),
        (raise_killed, Killed),
        (fail_with_full_disk, OutputError),
    ],
    ids=["SIGINT", "SIGTERM", "kill", "full disk"],
)
def test_failure_in_the_second_stage_resumes_without_retraining(tmp_path, monkeypatch, fit_calls, event, error):
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(os, "fsync", os.fsync)
        patch.setattr(stages, "fit_components", lambda state, _: event() or state)
        train_model(FAMILY, rerank=True, out=tmp_path)
    assert not torsor.load(tmp_path).record["finished"]
    recorder = LoopRecorder()
    model = train_model(FAMILY, out=tmp_path, resume=True, callbacks=[recorder])
    assert not recorder.trainers and len(fit_calls) == 1 and have_same_weights(model, train_model(FAMILY))
    assert set(torsor.load(tmp_path).state.components) == {"reranker", "reranker_calibration"}


def test_interrupt_without_a_directory_returns_the_embedding(monkeypatch):
    monkeypatch.setattr(stages, "fit_components", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.warns(UserWarning, match="interrupted after training"):
        model = train_model(FAMILY, rerank=True, refit=True)
    assert have_same_weights(model, train_model(FAMILY)) and not model.state.components


def test_components_survive_an_interrupted_refit_and_an_update(tmp_path, monkeypatch, reranked_model, fit_calls):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(stages, "evaluate_splits", raise_killed)
        train_model(FAMILY, rerank=True, refit=True, out=tmp_path)
    with pytest.raises(TrainingInterrupted):
        train_model(FAMILY, out=tmp_path, resume=True, callbacks=[SignalAfterEpoch(1)])
    train_model(FAMILY, out=tmp_path, resume=True)
    refit = torsor.load(tmp_path)
    assert len(fit_calls) == 1 and refit.record["before_refit"]["test"]["mrr"] == pytest.approx(
        reranked_model.evaluate().mrr, abs=0.02
    )
    updated = torsor.update(refit, [("a", "0", "b"), ("b", "0", "c")], freeze=True, progress=False)
    for model in (refit, updated):
        assert set(model.state.components) == {"reranker", "reranker_calibration", "calibration"}
        assert have_same_component(model, reranked_model, "reranker")
    assert updated.predict(head="a", relation="2", top=1, probability=True)["tail"].item() == "c"


def test_summary_states_what_was_cross_validated_and_what_was_not_reranked(
    tmp_path, capsys, monkeypatch, reranked_model
):
    write_graph(FAMILY, tmp_path / "data")
    reranked_model.save(tmp_path / "run")
    command = "train", tmp_path / "data", "--out", tmp_path / "run", "--resume"
    stdout = run_command(capsys, *command)[1]
    assert "embedding_mrr" in stdout and "Reranking raised the cross-validated selection score" in stdout
    monkeypatch.setattr(evaluation, "_MAX_RERANKED_QUERIES", 2 * len(FAMILY.test))
    _, stdout, stderr = run_command(capsys, *command, "--json")
    summary = json.loads(stdout)
    assert summary["test"]["mrr"] > summary["test"]["embedding_mrr"] and "left to evaluate --split valid" in stderr
    assert "embedding alone" in summary["valid"]["description"]
