"""Periodic checkpoints, and the handling of SIGINT and SIGTERM during training."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from torsor.devices import cluster
from torsor.devices.shards import Shards
from torsor.errors import TrainingInterrupted
from torsor.graph import Graph
from torsor.io.components import Component
from torsor.scoring.scorer import Scorer
from torsor.scoring.weights import Weights, compute_table_shapes
from torsor.storage.directory import ModelDirectory
from torsor.storage.manifest import FileNames
from torsor.storage.metadata import StopReason, TrainingMetadata
from torsor.storage.models import commit_manifest, write_static_files
from torsor.storage.tables import read_tables, write_tables
from torsor.training.callbacks import Callback
from torsor.training.steps.protocol import StepState
from torsor.training.steps.state import compute_moment_shapes
from torsor.training.trainer import Trainer

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM

_MOMENT_ROLES = "first", "second"
_DEFAULT_INTERVAL_SECONDS = 30.0
_MAX_OVERHEAD = 0.05


@contextlib.contextmanager
def handle_signals(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` on the signals `numbers` during the block. Only the main thread can install handlers."""
    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda received, _: handler(received)) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, signal.SIG_DFL if previous_handler is None else previous_handler)


def create_interruption(signal_number: int, position: str, checkpoint: ModelDirectory) -> TrainingInterrupted:
    """Return the exception that reports a run as stopped at `position` and resumable from `checkpoint`."""
    message = f"Stopped {position} and saved in {checkpoint.path.parent}. Continue with --resume (resume=True)."
    return TrainingInterrupted(signal_number, message)


class InterruptCallback(Callback):
    """Defers SIGINT to the end of the current steps, then stops the loop. A second SIGINT is raised at once."""

    signal_numbers: tuple[int, ...] = (signal.SIGINT,)

    def __init__(self) -> None:
        self._received: list[int] = []
        self._handlers = contextlib.ExitStack()

    def _record_signal(self, number: int) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.append(number)

    def on_train_begin(self, trainer: Trainer) -> None:
        self._handlers.enter_context(handle_signals(self.signal_numbers, self._record_signal))

    def on_steps_end(self, trainer: Trainer) -> None:
        # The interrupt replaces a normal stop reason, so that it also cancels the later stages.
        if cluster.reduce_max([len(self._received)])[0] and trainer.state.stop_reason != StopReason.DIVERGED:
            trainer.state.stop_reason = StopReason.INTERRUPTED

    def on_train_end(self, trainer: Trainer) -> None:
        self._handlers.close()


class CheckpointCallback(InterruptCallback):
    """Writes a checkpoint every `interval_seconds`, and on SIGINT or SIGTERM, when it raises `TrainingInterrupted`.

    A checkpoint is a model directory with the best weights so far, plus the tables and state that resume the loop.
    Without `interval_seconds`, the interval is 30 seconds, or longer if writing would take over 5% of the time.
    """

    signal_numbers = STOP_SIGNALS

    def __init__(
        self,
        directory: ModelDirectory,
        graph: Graph,
        scorer: Scorer,
        metadata: TrainingMetadata,
        components: Mapping[str, Component],
        interval_seconds: float | None,
    ) -> None:
        super().__init__()
        self._directory, self._graph, self._scorer = directory, graph, scorer
        self._metadata, self._components, self._interval_seconds = metadata, components, interval_seconds
        self._static_files: FileNames = {}
        self._schedule_next_write(0.0)

    def _schedule_next_write(self, write_seconds: float) -> None:
        default_interval = max(_DEFAULT_INTERVAL_SECONDS, write_seconds / _MAX_OVERHEAD)
        interval = default_interval if self._interval_seconds is None else self._interval_seconds
        self._next_write_time = time.monotonic() + interval

    def on_steps_end(self, trainer: Trainer) -> None:
        state, is_due_here = trainer.state, time.monotonic() >= self._next_write_time
        signal_number, is_due = cluster.reduce_max([max(self._received, default=0), is_due_here])
        if signal_number and state.stop_reason != StopReason.DIVERGED:
            self._write_checkpoint(trainer)
            position = f"in epoch {min(state.epoch + 1, trainer.max_epochs)}"
            raise create_interruption(signal_number, position, self._directory)
        if is_due and not state.stop_reason:
            self._write_checkpoint(trainer)

    def _write_checkpoint(self, trainer: Trainer) -> None:
        start_time, state = time.monotonic(), trainer.state
        self._static_files = self._static_files or write_static_files(self._directory, self._graph, self._components)
        tables = {"average": trainer.average, "live": trainer.step_state.weights}
        tables |= dict(zip(_MOMENT_ROLES, trainer.step_state.moments, strict=False))
        files = {role: write_tables(self._directory, role, trainer.shards, table) for role, table in tables.items()}
        files |= self._static_files | {"weights": state.best_files or files["average"]}
        metadata = replace(self._metadata, is_finished=False, summary=state.summarise())
        commit_manifest(self._directory, self._graph, self._scorer, files, metadata, state)
        self._schedule_next_write(time.monotonic() - start_time)


def read_checkpoint_tables(
    directory: ModelDirectory, files: FileNames, scorer: Scorer, shards: Shards, relation_count: int
) -> tuple[StepState, Weights]:
    """Return the step state and the averaged weights in the checkpoint's `files`."""
    shapes = compute_table_shapes(scorer, relation_count)
    live, average = (read_tables(directory, files[role], shards, shapes) for role in ("live", "average"))
    moments = tuple(
        read_tables(directory, files[role], shards, moment_shapes)
        for role, moment_shapes in zip(_MOMENT_ROLES, compute_moment_shapes(scorer, relation_count), strict=False)
    )
    return StepState(live, moments), average
