"""The interface between the trainer and the code that updates the weights."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from torsor.scoring.weights import Weights


class StepState(NamedTuple):
    """The live weights and the optimiser's moments."""

    weights: Weights
    moments: tuple[Weights, ...]


class StepPosition(NamedTuple):
    """With the seed, this determines the next batches, so a resumed run is exact."""

    epoch: int
    step: int  # within the epoch
    total_steps: int


class StepResult(NamedTuple):
    """The outcome of one `TrainingStep.run_steps` call."""

    state: StepState
    step_count: int
    epoch_step_count: int
    loss: Float[np.ndarray, "2"]  # the summed loss of a sample of the queries, and their summed weight
    compile_seconds: float


class TrainingStep(Protocol):
    """Samples batches and applies the optimiser."""

    steps_per_call: int
    calls_per_average: int
    first_complete_epoch: int  # in staged training, the first epoch that has every triple

    def run_steps(self, state: StepState, position: StepPosition) -> StepResult:
        """Run up to `steps_per_call` steps from `position`, within one epoch. The arrays of `state` are donated."""
