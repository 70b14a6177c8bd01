"""Complete runs: model selection, stop reasons, callbacks, splitting, progress output and refitting."""

import dataclasses
import re

import jax
import numpy as np
import pytest
from pipeline_helpers import GRAPH, SignalAfterEpoch, stub_validation, train_model
from support import have_same_weights

import torsor
from torsor import Graph, TorsorError
from torsor.errors import InvalidArgumentError
from torsor.pipelines import embedding
from torsor.training.averaging import compute_snapshot_weight
from torsor.training.callbacks import Callback

pytestmark = pytest.mark.usefixtures("quick_compiles")


class StopAfterEpoch(Callback):
    def __init__(self, epoch):
        self.epoch, self.events = epoch, []

    def on_train_begin(self, trainer):
        self.events.append("refit" if trainer.is_refit else "train")

    def on_epoch_end(self, trainer, metrics):
        self.events.append(metrics.valid_mrr)
        if metrics.epoch == self.epoch:
            trainer.request_stop()

    def on_train_end(self, trainer):
        self.events.append("end")

    def on_run_end(self, metrics):
        self.events.append(list(metrics))


@pytest.mark.filterwarnings("ignore:Training stopped early")
@pytest.mark.parametrize(
    ("options", "stopped"),
    [
        ({"epochs": 4}, "all epochs were run"),
        ({"patience": 2}, "validation stopped improving"),
        ({"callbacks": [SignalAfterEpoch(4)]}, "it was interrupted"),
        ({"callbacks": [StopAfterEpoch(4)]}, "a callback requested the stop"),
    ],
)
def test_best_weights_are_returned_for_every_stop_reason(monkeypatch, options, stopped):
    expected = train_model(epochs=2, check_every=0)
    stub_validation(monkeypatch, [0.2, 0.5, 0.4, 0.3])
    model = train_model(**{"epochs": 9, "patience": 9} | options)
    assert [model.record[key] for key in ("epochs", "best_epoch", "stopped")] == [4, 2, stopped]
    assert have_same_weights(model, expected)


def test_callbacks_see_each_loop_and_its_validations(monkeypatch):
    stub_validation(monkeypatch, [0.5, 0.4])
    callback = StopAfterEpoch(2)
    train_model(refit=True, callbacks=[callback])
    assert callback.events == ["train", 0.5, 0.4, "end", "refit", None, "end", ["seconds"]]
    with pytest.raises(InvalidArgumentError, match="callbacks must be a list"):
        train_model(callbacks=[print])


def test_staged_run_selects_only_epochs_that_have_every_triple(monkeypatch):
    stub_validation(monkeypatch, [0.9, 0.8, 0.3, 0.2])
    assert train_model(stages="relation", patience=1).record["best_epoch"] == 3


def test_diverged_run_warns_and_keeps_the_last_finite_weights():
    class CorruptWeights(Callback):
        def on_epoch_end(self, trainer, metrics):
            if metrics.epoch == 2:
                trainer.step_state = jax.tree.map(lambda table: table * np.float32("nan"), trainer.step_state)

    with pytest.warns(UserWarning, match="stopped being finite"):
        model = train_model(check_every=0, callbacks=[CorruptWeights()])
    assert have_same_weights(model, train_model(epochs=2, check_every=0))


def test_progress_shows_the_final_protocol_but_test_triples_never_influence_the_run(capsys):
    model = train_model(devices=2)
    other_test = np.int32(np.c_[GRAPH.valid[:, :2], GRAPH.test[:, 2]])
    other = train_model(dataclasses.replace(GRAPH, test=other_test), devices=2, progress=True)
    assert have_same_weights(model, other) and not have_same_weights(model, train_model(devices=2, seed=1))
    selection_mrrs = [entry["valid_mrr"] for entry in model.record["history"]]
    assert selection_mrrs == [entry["valid_mrr"] for entry in other.record["history"]]
    printed = re.search(rf"epoch {other.record['best_epoch']}: validation MRR (\S+)", capsys.readouterr().err)[1]
    assert printed == f"{other.evaluate(split='valid').mrr:.4f}" != f"{max(selection_mrrs):.4f}"


@pytest.mark.parametrize("window", [0, 0.25, 1])
def test_average_has_the_mean_age_of_a_uniform_average_over_its_window(window):
    mean = 0
    for count in range(1, 1001):
        mean += compute_snapshot_weight(count, window) * (count - mean)
    assert mean == pytest.approx(1000 * (1 - window / 2), abs=2)


def test_refit_keeps_the_first_metrics_and_cannot_be_evaluated():
    first, refit = train_model(), train_model(refit=True)
    assert refit.record["before_refit"]["test"]["mrr"] == first.evaluate().mrr
    assert len(refit.graph.train) == 240 and refit.record["epochs"] == first.record["best_epoch"]
    for graph in (None, GRAPH):
        with pytest.raises(TorsorError, match=r"held out|was trained on"):
            refit.evaluate(graph)


def test_time_limit_ends_the_run():
    record = train_model(minutes=1e-6, epochs=10**6).record
    assert record["stopped"] == "the time was up" and record["epochs"] == 1


def test_run_that_exceeds_memory_is_rejected_before_allocation(monkeypatch):
    monkeypatch.setattr(embedding, "initialise_weights", None)
    with pytest.raises(TorsorError, match=r"needs [\d,.]+ GB .*65536"):
        train_model(Graph.from_ids([[0, 0, 999_999]]), dim=65536, split=False)


def test_disjoint_edges_train_with_nothing_held_out():
    with pytest.warns(UserWarning, match="held out"):
        model = train_model([(f"a{i}", "r", f"b{i}") for i in range(20)])
    assert len(model.graph.train) == 20 and model.record["best_epoch"] is None


def test_splitting_keywords_give_the_split_of_split_graph():
    model = train_model(hold_out="0,1", fractions=(0.6, 0.2, 0.2), keep_twins=False, seed=2, epochs=1)
    expected = torsor.split_graph(GRAPH, relations=["0", "1"], fractions="60,20,20", keep_twins=False, seed=2)
    assert np.array_equal(model.graph.test, expected.test) and model.graph.held_out_relations == ("0", "1")
    with pytest.raises(InvalidArgumentError, match="split=False cannot be combined with hold_out"):
        train_model(split=False, hold_out="0")


def test_leaked_split_is_warned_about_even_without_progress():
    with pytest.warns(UserWarning, match="100.0% are leaked"):
        train_model(dataclasses.replace(GRAPH, test=GRAPH.train[:20]), epochs=1)


def test_record_holds_the_provenance():
    provenance = train_model(epochs=1).record["provenance"]
    assert provenance["jax"] == jax.__version__ and provenance["command"] is None
    assert provenance["device"] == f"1 x {jax.devices()[0].device_kind}"
    assert re.fullmatch(r"\d+\.\d+\.\d+", provenance["torsor"])
