"""Typed descriptions of how a model was trained. `format_1` and `format_2` define their saved form."""

import enum
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class StopReason(enum.Enum):
    """Why the training loop ended."""

    MAX_EPOCHS = enum.auto()
    TIME_LIMIT = enum.auto()
    EARLY_STOPPING = enum.auto()
    DIVERGED = enum.auto()
    INTERRUPTED = enum.auto()
    CALLBACK = enum.auto()


@dataclass(frozen=True)
class EpochMetrics:
    """The metrics of one epoch. Epochs count from 1."""

    epoch: int
    loss: float | None
    valid_mrr: float | None  # filtered by train and valid only; None if the epoch was not validated
    seconds: float  # excludes compilation and validation
    elapsed_seconds: float


@dataclass(frozen=True)
class TrainingSummary:
    """The outcome of one training loop. `stop_reason` is None while the loop is unfinished."""

    epoch_count: int
    seconds: float
    best_epoch: int | None
    stop_reason: StopReason | None
    history: tuple[EpochMetrics, ...]

    @property
    def seconds_per_epoch(self) -> float | None:
        """The median duration of an epoch."""
        return statistics.median(metrics.seconds for metrics in self.history) if self.history else None


@dataclass
class TrainingState:
    """Everything except the weight tables that the training loop needs in order to resume."""

    epoch: int = 0  # completed epochs
    step: int = 0  # within the current epoch
    total_steps: int = 0
    average_count: int = 0  # snapshots in the weight average
    loss_sum: float = 0.0  # over the current epoch's sampled queries
    loss_weight: float = 0.0
    epoch_seconds: float = 0.0
    seconds: float = 0.0
    history: list[EpochMetrics] = field(default_factory=list)
    best_epoch: int | None = None
    best_files: list[str] = field(default_factory=list)  # empty if the current average is to be returned
    stop_reason: StopReason | None = None

    def summarise(self) -> TrainingSummary:
        """Return the part of the state that a finished model keeps."""
        return TrainingSummary(self.epoch, self.seconds, self.best_epoch, self.stop_reason, tuple(self.history))


@dataclass(frozen=True)
class BeforeRefit:
    """The run that preceded a refit. `evaluations` maps a held-out split to its `Evaluation.to_dict()`."""

    summary: TrainingSummary | None
    evaluations: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class UpdateSummary:
    """The numbers of triples, entities and relations that one `update` added, and its options."""

    triple_count: int
    entity_count: int
    relation_count: int
    is_frozen: bool
    epoch_count: int


@dataclass(frozen=True)
class RerankingSummary:
    """The reranker's cross-validated result on the validation split, or the reason that none was fitted."""

    seconds: float = 0.0  # includes calibration
    mrr: float | None = None
    embedding_mrr: float | None = None
    query_count: int = 0
    is_improvement: bool = False
    skip_reason: str | None = None
    text_sources: tuple[str, ...] = ()  # what the reranker reads besides the triples


@dataclass(frozen=True)
class Provenance:
    """The software, hardware and command line that started a run."""

    torsor_version: str
    jax_version: str
    device: str
    command: tuple[str, ...] | None  # None for a call from Python


@dataclass(frozen=True)
class RunOptions:
    """The options of a run other than its settings. The mappings hold only the options that the caller gave."""

    refit: bool = False
    rerank: bool = False
    splitting: Mapping[str, Any] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict)
    text: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingMetadata:
    """How a model was trained. The default describes weights that no Torsor run produced."""

    run_id: str | None = None  # None in format 1
    is_finished: bool = True  # False for a checkpoint
    options: RunOptions = field(default_factory=RunOptions)
    data_digests: Mapping[str, str] = field(default_factory=dict)
    settings_rationale: str = ""
    summary: TrainingSummary | None = None  # of the latest training loop
    reranking: RerankingSummary | None = None
    before_refit: BeforeRefit | None = None
    updates: tuple[UpdateSummary, ...] = ()
    provenance: Provenance | None = None
    format_1_calibration: Mapping[str, Any] | None = None  # the input of `Calibration.from_format_1`

    @property
    def total_seconds(self) -> float:
        """The duration of every stage so far, over all the processes that resumed the run."""
        stages = self.before_refit and self.before_refit.summary, self.reranking, self.summary
        return sum(stage.seconds for stage in stages if stage)


@dataclass(frozen=True)
class RunMarker:
    """Declares that a run has started in a directory. It is written before the data is read."""

    run_id: str | None
    replaced_checksum: str | None  # of the manifest that the run will replace
    options: RunOptions
    settings: Mapping[str, Any]  # those that the caller or the recipe fixed
    has_recipe: bool
