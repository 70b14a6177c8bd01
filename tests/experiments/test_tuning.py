"""`torsor.tune` on the job runner: resuming, pruning, divergence and the test split."""

import json
import signal
from pathlib import Path

import pytest
from support import create_random_graph

import torsor
from torsor.errors import DivergenceError, TrainingInterrupted

optuna = pytest.importorskip("optuna")
pytestmark = pytest.mark.usefixtures("quick_compiles")

SETTINGS = {"model": "DistMult", "dim": 8, "epochs": 3, "check_every": 1}


class EpochRecorder(torsor.Callback):
    def __init__(self, interrupted_epoch=None):
        self.epochs, self.interrupted_epoch = [], interrupted_epoch

    def on_epoch_end(self, trainer, metrics):
        self.epochs.append(metrics.epoch)
        if len(self.epochs) == self.interrupted_epoch:
            signal.raise_signal(signal.SIGINT)


def record_training(monkeypatch, recorder):
    """Add `recorder` to every run, and return the list that receives each run's graph."""
    graphs = []

    def train_with_recorder(graph, *, callbacks, **options):
        graphs.append(graph)
        return torsor.train(graph, callbacks=[*callbacks, recorder], **options)

    monkeypatch.setattr("torsor.experiments.jobs.train", train_with_recorder)
    return graphs


def test_interrupted_trial_resumes_from_its_checkpoint_without_test_triples(tmp_path, monkeypatch):
    graph, recorder = create_random_graph(), EpochRecorder(interrupted_epoch=4)
    graph.false_triples["test"] = graph.test[:, ::-1]
    graphs = record_training(monkeypatch, recorder)
    with pytest.raises(TrainingInterrupted, match="Repeat the command"):
        torsor.tune(graph, tmp_path, trials=2, **SETTINGS)
    result = torsor.tune(graph, tmp_path, trials=2, **SETTINGS)
    assert recorder.epochs == [1, 2, 3, 1, 2, 3]
    assert not any(len(used.test) or used.false_triples for used in graphs)
    runs = [json.loads(path.read_bytes()) for path in tmp_path.glob("runs/*/selection.json")]
    best = max(runs, key=lambda run: run["valid_mrr"])
    assert result["trials"] == len(runs) == 2 and result["valid_mrr"] == best["valid_mrr"]
    assert json.loads(Path(result["recipe"]).read_bytes()) == best["settings"] | {"devices": None}
    assert not list(tmp_path.rglob("*.safetensors"))


def test_pruned_trial_stops_early(tmp_path, monkeypatch):
    record_training(monkeypatch, recorder := EpochRecorder())
    monkeypatch.setattr(optuna.Trial, "should_prune", lambda trial: trial.number == 1)
    result = torsor.tune(create_random_graph(), tmp_path, trials=2, **SETTINGS)
    assert recorder.epochs == [1, 2, 3, 1] and (result["trials"], result["pruned"]) == (2, 1)


def test_diverged_trial_scores_zero_and_the_search_continues(tmp_path, monkeypatch):
    def diverge(graph, **options):
        raise DivergenceError("The loss is not finite.")

    monkeypatch.setattr("torsor.experiments.jobs.train", diverge)
    result = torsor.tune(create_random_graph(), tmp_path, trials=2, **SETTINGS)
    assert (result["trials"], result["valid_mrr"]) == (2, 0)
