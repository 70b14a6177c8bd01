"""Callbacks that log a run to MLflow or TensorBoard. Each is an optional dependency."""

import contextlib
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from torsor.errors import InvalidArgumentError, OutputError, import_extra
from torsor.storage.metadata import EpochMetrics
from torsor.training.callbacks import Callback
from torsor.training.trainer import Trainer

_RUN_ID_TAG = "torsor.run_id"


class _Tracker(Callback):
    """Logs each epoch's metrics under `train/` or `refit/`, and the run's final metrics at step 0."""

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        raise NotImplementedError

    def on_epoch_end(self, trainer: Trainer, metrics: EpochMetrics) -> None:
        prefix = "refit" if trainer.is_refit else "train"
        values = {"loss": metrics.loss, "selection_score": metrics.valid_mrr, "epoch_seconds": metrics.seconds}
        self.log_metrics(
            {f"{prefix}/{name}": value for name, value in values.items() if value is not None}, metrics.epoch
        )

    def on_run_end(self, metrics: Mapping[str, float]) -> None:
        self.log_metrics(metrics, 0)


class _TensorBoardTracker(_Tracker):
    def __init__(self, directory: Path) -> None:
        self.writer = import_extra("tensorboard.summary", "tensorboard").Writer(str(directory))

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        for name, value in metrics.items():
            self.writer.add_scalar(name, value, step)


class _MLflowTracker(_Tracker):
    def __init__(self, run_id: str, run_name: str | None) -> None:
        self._mlflow = import_extra("mlflow", "mlflow")
        experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "torsor")
        try:
            self._client = client = self._mlflow.MlflowClient()
            experiment = client.get_experiment_by_name(experiment_name)
            experiment_id = experiment.experiment_id if experiment else client.create_experiment(experiment_name)
            runs = client.search_runs([experiment_id], f"tags.`{_RUN_ID_TAG}` = '{run_id}'")
            run = runs[0] if runs else client.create_run(experiment_id, tags={_RUN_ID_TAG: run_id}, run_name=run_name)
            self._run_id = run.info.run_id
            client.update_run(self._run_id, "RUNNING")
        except self._mlflow.MlflowException as error:
            raise OutputError(f"Cannot start an MLflow run: {error}") from error

    @contextlib.contextmanager
    def _warn_on_failure(self) -> Iterator[None]:
        """A tracking store that fails during training must not end the run."""
        try:
            yield
        except self._mlflow.MlflowException as error:
            warnings.warn(f"Cannot log to MLflow: {error}", stacklevel=2)

    def on_train_begin(self, trainer: Trainer) -> None:
        settings = trainer.settings.to_dict()
        parameters = [self._mlflow.entities.Param(name, str(value)) for name, value in settings.items()]
        with self._warn_on_failure():
            self._client.log_batch(self._run_id, params=parameters)

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        timestamp = int(1000 * time.time())
        # MLflow does not allow "@" in a metric's name.
        batch = [
            self._mlflow.entities.Metric(name.replace("@", "_at_"), value, timestamp, step)
            for name, value in metrics.items()
        ]
        with self._warn_on_failure():
            self._client.log_batch(self._run_id, metrics=batch)

    def set_final_status(self, status: str) -> None:
        with self._warn_on_failure():
            self._client.set_terminated(self._run_id, status)


@contextlib.contextmanager
def open_tracker(name: str, run_id: str, out: str | os.PathLike[str] | None) -> Iterator[Callback]:
    """Yield a callback that logs to the tracker `name`. A resumed run, which has the same `run_id`, continues its log.

    Raises:
        InvalidArgumentError: `name` is unknown, or is "tensorboard" and `out` is None.
        MissingDependencyError: The tracker's extra is not installed.
        OutputError: The MLflow tracking store cannot be used.
    """
    if name == "tensorboard":
        if out is None:
            raise InvalidArgumentError("tracker='tensorboard' writes to the run's directory: give out=.")
        tensorboard = _TensorBoardTracker(Path(out, "tensorboard", run_id))
        with contextlib.closing(tensorboard.writer):
            yield tensorboard
    elif name == "mlflow":
        mlflow, status = _MLflowTracker(run_id, None if out is None else Path(out).resolve().name), "FAILED"
        try:
            yield mlflow
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            mlflow.set_final_status(status)
    else:
        raise InvalidArgumentError(f"tracker must be 'mlflow' or 'tensorboard', got {name!r}.")
