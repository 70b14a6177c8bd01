"""The training loop: it runs a `TrainingStep`, averages the weights and invokes callbacks."""

import contextlib
import time
from collections.abc import Sequence

import numpy as np

from torsor.config.settings import Settings
from torsor.devices import cluster
from torsor.devices.shards import Shards
from torsor.scoring.weights import Weights
from torsor.storage.metadata import EpochMetrics, StopReason, TrainingState
from torsor.training.averaging import compile_averaging, compute_snapshot_weight
from torsor.training.callbacks import Callback
from torsor.training.steps.protocol import StepPosition, StepState, TrainingStep


class Trainer:
    """Runs `step` from `step_state`, `average` and `state` until `state.stop_reason` is set. It writes no files."""

    def __init__(
        self,
        step: TrainingStep,
        settings: Settings,
        shards: Shards,
        step_state: StepState,
        average: Weights,
        state: TrainingState,
    ) -> None:
        self.step, self.settings, self.shards = step, settings, shards
        self.step_state, self.average, self.state = step_state, average, state
        self.is_refit = False
        self.max_epochs = settings.epochs
        self.max_seconds = None if settings.minutes is None else 60 * settings.minutes
        self._epoch_fraction = 0.0
        self._update_average = compile_averaging(shards)

    @property
    def completed_fraction(self) -> float:
        """The used fraction of the epoch limit or of the time limit, whichever is larger."""
        by_time = self.state.seconds / self.max_seconds if self.max_seconds else 0
        return max((self.state.epoch + self._epoch_fraction) / self.max_epochs, by_time)

    def request_stop(self, reason: StopReason = StopReason.CALLBACK) -> None:
        """End the loop before the next step. If it is already ending, the first reason is kept."""
        self.state.stop_reason = self.state.stop_reason or reason

    def run(self, callbacks: Sequence[Callback]) -> None:
        """Train until a limit is reached, the weights diverge or a callback requests a stop."""
        with contextlib.ExitStack() as stack:
            for callback in callbacks:
                callback.on_train_begin(self)
                stack.callback(callback.on_train_end, self)
            while not self.state.stop_reason:
                self._run_steps(callbacks)
                for callback in callbacks:
                    callback.on_steps_end(self)

    def _run_steps(self, callbacks: Sequence[Callback]) -> None:
        state, start_time = self.state, time.perf_counter()
        result = self.step.run_steps(self.step_state, StepPosition(state.epoch, state.step, state.total_steps))
        self.step_state = result.state
        state.step += result.step_count
        state.total_steps += result.step_count
        is_timed_out = self._is_timed_out(state.seconds + time.perf_counter() - start_time)
        is_epoch_end = is_timed_out or state.step == result.epoch_step_count
        self._record_step_metrics(result.loss, is_epoch_end)
        state.epoch_seconds += time.perf_counter() - start_time - result.compile_seconds
        if is_epoch_end and not state.stop_reason:
            self._end_epoch(is_timed_out)
            for callback in callbacks:
                callback.on_epoch_end(self, state.history[-1])
        self._epoch_fraction = state.step / result.epoch_step_count
        state.seconds += time.perf_counter() - start_time

    def _is_timed_out(self, seconds: float) -> bool:
        return self.max_seconds is not None and bool(cluster.reduce_max([seconds >= self.max_seconds])[0])

    def _record_step_metrics(self, loss: np.ndarray, is_epoch_end: bool) -> None:
        """Accumulate the loss, update the average if it is due, and stop if either is non-finite."""
        state, is_finite = self.state, np.isfinite(loss).all()
        if is_finite and (is_epoch_end or state.step // self.step.steps_per_call % self.step.calls_per_average == 0):
            weight = np.float32(compute_snapshot_weight(state.average_count + 1, self.settings.average))
            self.average, is_finite = self._update_average(self.average, self.step_state.weights, weight)
            state.average_count += bool(is_finite)
        if is_finite:
            state.loss_sum += float(loss[0])
            state.loss_weight += float(loss[1])
        else:
            self.request_stop(StopReason.DIVERGED)

    def _end_epoch(self, is_timed_out: bool) -> None:
        state = self.state
        state.epoch += 1
        loss = state.loss_sum / state.loss_weight if state.loss_weight else None
        state.history.append(EpochMetrics(state.epoch, loss, None, state.epoch_seconds, state.seconds))
        state.step, state.loss_sum, state.loss_weight, state.epoch_seconds = 0, 0.0, 0.0, 0.0
        if is_timed_out:
            self.request_stop(StopReason.TIME_LIMIT)
        elif state.epoch >= self.max_epochs:
            self.request_stop(StopReason.MAX_EPOCHS)
