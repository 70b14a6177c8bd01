"""Progress output on standard error: a bar with the remaining time, and a line for each validation."""

__lazy_modules__ = ["rich.console", "rich.progress"]

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from torsor.devices import cluster
from torsor.training.callbacks import Callback
from torsor.training.trainer import Trainer
from torsor.training.validation import Validator


class ProgressCallback(Callback):
    """Prints on the primary process. Every process must run it, since all take part in ranking."""

    def __init__(self, validator: Validator | None) -> None:
        self._validator = validator
        self._console = Console(
            stderr=True, highlight=False, markup=False, soft_wrap=True, quiet=not cluster.is_primary_process()
        )
        self._is_live = self._console.is_terminal or self._console.is_jupyter
        columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn(), TextColumn("left at most")
        self._bar = Progress(
            *columns, console=self._console, transient=True, refresh_per_second=4, disable=not self._is_live
        )
        self._task = self._bar.add_task("compiling", total=1)
        self._last_epoch = 0

    def on_train_begin(self, trainer: Trainer) -> None:
        self._last_epoch = trainer.state.epoch
        self._bar.start()

    # The line is printed here because the time spent in `on_epoch_end` counts towards the time limit, and this ranking
    # depends on the test split.
    def on_steps_end(self, trainer: Trainer) -> None:
        state, fraction = trainer.state, trainer.completed_fraction
        self._bar.update(self._task, completed=fraction, description=f"epoch {state.epoch}/{trainer.max_epochs}")
        is_new_epoch, self._last_epoch = state.epoch > self._last_epoch, state.epoch
        if self._validator and is_new_epoch and (selection_mrr := state.history[-1].valid_mrr) is not None:
            reported, selection = f"{self._validator.compute_reported_mrr(trainer):.4f}", f"{selection_mrr:.4f}"
            line = f"epoch {state.epoch}: validation MRR {reported}"
            if selection != reported:
                line += f" (selection score {selection})"
            if not self._is_live and not state.stop_reason:
                line += f", at most {max(state.seconds * (1 / fraction - 1), 0):.0f} s left"
            self._console.print(line)

    def on_train_end(self, trainer: Trainer) -> None:
        if self._is_live:
            self._bar.stop()
