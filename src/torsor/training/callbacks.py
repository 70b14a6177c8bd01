"""The hooks through which validation, checkpoints, progress output and user code observe a training run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torsor.storage.metadata import EpochMetrics
    from torsor.training.trainer import Trainer


class Callback:
    """Base class of `torsor.train(callbacks=...)`. Override any of the hooks, which do nothing by default.

    A hook may read `trainer.settings`, `trainer.state`, `trainer.max_epochs` and `trainer.is_refit`, and may call
    `trainer.request_stop()`. In a distributed run every process calls the hooks, and all must stop together.
    """

    def on_train_begin(self, trainer: "Trainer") -> None:
        """Called before the first step of a training loop, including a resumed loop and the loop of a refit."""

    def on_epoch_end(self, trainer: "Trainer", metrics: "EpochMetrics") -> None:
        """Called after each epoch and its validation, if it has one."""

    def on_steps_end(self, trainer: "Trainer") -> None:
        """Called after each compiled call of up to about half a second of steps, and after any `on_epoch_end`."""

    def on_train_end(self, trainer: "Trainer") -> None:
        """Called when the training loop exits, also by an exception."""

    def on_run_end(self, metrics: Mapping[str, float]) -> None:
        """Called once, after the model is saved. `metrics` holds the final results that the run computed."""
