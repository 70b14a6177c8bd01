"""A run resumes exactly, with its saved options, and a checkpoint belongs to one run."""

import dataclasses
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from pipeline_helpers import GRAPH, Killed, SignalAfterEpoch, train_model
from support import get_tables, have_same_weights

import torsor
from torsor import TorsorError
from torsor.errors import InvalidArgumentError, OutputError, TrainingInterrupted
from torsor.graph import merge_splits
from torsor.pipelines import embedding, training
from torsor.storage import runs
from torsor.training.callbacks import Callback

pytestmark = pytest.mark.usefixtures("quick_compiles")


class InterruptEveryFourCalls(Callback):
    def __init__(self):
        self.call_count, self.steps_at_interrupts = 0, []

    def on_steps_end(self, trainer):
        self.call_count += 1
        if self.call_count % 4 == 0:
            self.steps_at_interrupts.append(trainer.state.step)
            signal.raise_signal(signal.SIGINT)


def interrupt_run(out, graph=GRAPH, **options):
    with pytest.raises(TrainingInterrupted):
        train_model(graph, out=out, callbacks=[SignalAfterEpoch(2)], **options)


def resume_run(out, graph=GRAPH, **options):
    return torsor.train(graph, out=out, resume=True, progress=False, **options)


def raise_killed(*_, **__):
    raise Killed


@pytest.mark.parametrize("options", [{"optimiser": "adam", "dropout": 0.2, "devices": 2}, {"refit": True}])
def test_run_interrupted_within_epochs_resumes_to_the_same_weights(tmp_path, monkeypatch, options):
    create_training_step = embedding.create_training_step

    def create_step_with_short_calls(*arguments):
        step = create_training_step(*arguments)
        step.steps_per_call = 3
        return step

    monkeypatch.setattr(embedding, "create_training_step", create_step_with_short_calls)
    expected, callback = train_model(epochs=3, **options), InterruptEveryFourCalls()
    while not (tmp_path / "model.json").exists():
        try:
            model = train_model(out=tmp_path, resume=True, epochs=3, callbacks=[callback], **options)
        except TrainingInterrupted:
            assert np.isfinite(get_tables(torsor.load(tmp_path).embedding).entities).all()
    assert any(callback.steps_at_interrupts) and have_same_weights(model, expected)
    assert not (tmp_path / "checkpoint").exists()


def test_signal_in_the_last_call_stops_the_run_before_its_refit(tmp_path):
    with pytest.raises(TrainingInterrupted):
        train_model(out=tmp_path, refit=True, epochs=1, callbacks=[SignalAfterEpoch(1, signal.SIGTERM)])
    assert have_same_weights(resume_run(tmp_path), train_model(refit=True, epochs=1))


def test_finished_run_is_unchanged_and_other_data_or_settings_are_rejected(tmp_path):
    model = train_model(out=tmp_path)
    manifest = (tmp_path / "model.json").read_bytes()
    assert have_same_weights(resume_run(tmp_path), model)
    for graph, options, message in [
        (GRAPH, {"dim": 16}, r"dim \(was 8, now 16\)"),
        (GRAPH, {"rerank": True}, r"rerank \(was False, now True\)"),
        (dataclasses.replace(GRAPH, train=GRAPH.train[1:]), {}, r"data \(train triples\)"),
        (GRAPH, {"hold_out": "1"}, r"data \(test triples\)"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            resume_run(tmp_path, graph, **options)
    with pytest.raises(OutputError, match="already holds a model"):
        train_model(out=tmp_path)
    assert (tmp_path / "model.json").read_bytes() == manifest
    assert have_same_weights(torsor.train(GRAPH, recipe=tmp_path, progress=False), model)


@pytest.mark.parametrize("graph", [GRAPH, merge_splits(GRAPH)], ids=["supplied split", "unsplit"])
def test_omitted_splitting_options_are_the_saved_ones(tmp_path, graph):
    options = {"hold_out": "1", "fractions": "60,20,20", "keep_twins": False}
    interrupt_run(tmp_path, graph, **options)
    assert have_same_weights(resume_run(tmp_path, graph), train_model(graph, **options))


@pytest.mark.parametrize("is_killed_before_cleanup", [False, True])
def test_superseded_checkpoint_never_replaces_a_newer_model(tmp_path, monkeypatch, is_killed_before_cleanup):
    interrupt_run(tmp_path)
    if is_killed_before_cleanup:
        monkeypatch.setattr(runs, "delete_checkpoint", lambda _: None)
    updated = torsor.update(train_model(), [("new", "0", "01")], out=tmp_path, overwrite=True, progress=False)
    assert (tmp_path / "checkpoint").exists() == is_killed_before_cleanup
    with pytest.raises(InvalidArgumentError, match="cannot resume with other data"):
        resume_run(tmp_path)
    assert have_same_weights(torsor.load(tmp_path), updated)


def test_format_1_checkpoint_is_superseded_by_a_later_model(tmp_path):
    fixtures = Path(__file__).parents[1] / "storage" / "fixtures" / "format-1"
    shutil.copytree(fixtures / "checkpoint", tmp_path, dirs_exist_ok=True)
    shutil.copytree(fixtures / "updated", tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    directory = runs.ModelDirectory(tmp_path)
    assert runs.find_latest_run(directory) is directory


@pytest.mark.parametrize("previous", ["model", "checkpoint"])
def test_run_killed_before_its_first_checkpoint_is_the_one_that_resumes(tmp_path, monkeypatch, previous):
    train_model(out=tmp_path) if previous == "model" else interrupt_run(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(training, "load_graph", raise_killed)
        train_model(out=tmp_path, overwrite=True, seed=5)
    assert have_same_weights(resume_run(tmp_path), train_model(seed=5))


def test_invalid_input_does_not_supersede_a_checkpoint(tmp_path):
    interrupt_run(tmp_path)
    with pytest.raises(TorsorError, match=r"absent\.tsv"):
        train_model("absent.tsv", out=tmp_path, overwrite=True, seed=5)
    assert have_same_weights(resume_run(tmp_path), train_model())
