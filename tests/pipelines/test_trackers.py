"""The trackers write to real local stores, and a resumed run continues its log."""

import json

import pytest
from model_fixtures import run_command
from pipeline_helpers import SignalAfterEpoch, train_model

from torsor.errors import InvalidArgumentError, TrainingInterrupted

pytestmark = pytest.mark.usefixtures("quick_compiles")


def interrupt_run(out, tracker):
    with pytest.raises(TrainingInterrupted):
        train_model(out=out, tracker=tracker, callbacks=[SignalAfterEpoch(2)])


def test_tensorboard_holds_every_epoch_of_a_resumed_run(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    interrupt_run(tmp_path, "tensorboard")
    record = train_model(out=tmp_path, tracker="tensorboard", resume=True).record
    store = events.EventAccumulator(str(tmp_path / "tensorboard" / record["run_id"]), {events.TENSORS: 0}).Reload()
    for tag, key in (("train/loss", "loss"), ("train/selection_score", "valid_mrr")):
        logged = {event.step: event.tensor_proto.float_val[0] for event in store.Tensors(tag)}
        assert logged == pytest.approx({entry["epoch"]: entry[key] for entry in record["history"]})


@pytest.fixture
def mlflow_client(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    return pytest.importorskip("mlflow").MlflowClient()


def test_mlflow_holds_one_run_with_its_settings_epochs_and_final_metrics(tmp_path, mlflow_client, capsys):
    def list_runs():
        return mlflow_client.search_runs([mlflow_client.get_experiment_by_name("torsor").experiment_id])

    interrupt_run("run", "mlflow")
    assert [run.info.status for run in list_runs()] == ["KILLED"]
    history = train_model(out="run", tracker="mlflow", resume=True).record["history"]
    [run] = list_runs()
    assert (run.info.status, run.info.run_name, run.data.params["dim"]) == ("FINISHED", "run", "8")
    losses = {metric.step: metric.value for metric in mlflow_client.get_metric_history(run.info.run_id, "train/loss")}
    assert losses == {entry["epoch"]: entry["loss"] for entry in history}

    (tmp_path / "edges.tsv").write_text("".join(f"p{i}\tvisits\tt{i % 4}-{j}\n" for i in range(40) for j in range(6)))
    options = "--model", "complex", "--dim", 8, "--epochs", 2, "--tracker", "mlflow", "--json"
    summary = json.loads(run_command(capsys, "train", "edges.tsv", *options)[1])
    assert list_runs()[0].data.metrics["test/hits_at_10"] == summary["test"]["hits@10"]


@pytest.mark.parametrize(("tracker", "message"), [("wandb", "tracker must be"), ("tensorboard", "give out=")])
def test_invalid_tracker_is_rejected_before_the_data_is_read(tracker, message):
    with pytest.raises(InvalidArgumentError, match=message):
        train_model("absent.tsv", tracker=tracker)
