"""The embedding stage: assembles a trainer and its callbacks, and runs one training loop."""

__lazy_modules__ = ["torsor.reranking.precompilation"]

import contextlib
import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from torsor.config.settings import Settings
from torsor.devices import cluster
from torsor.devices.machine import find_devices
from torsor.devices.shards import Shards
from torsor.embeddings.model import EmbeddingModel
from torsor.errors import DivergenceError
from torsor.graph import Graph
from torsor.io.components import Component
from torsor.ranking.tiled import TiledRanker
from torsor.reranking.precompilation import precompile_kernels
from torsor.scoring import Scorer, find_scorer
from torsor.scoring.validation import validate_scorer
from torsor.scoring.weights import Weights, compute_table_shapes, initialise_weights
from torsor.storage.directory import ModelDirectory
from torsor.storage.format_1 import STOP_REASON_TEXTS
from torsor.storage.manifest import Manifest
from torsor.storage.metadata import StopReason, TrainingMetadata, TrainingState
from torsor.storage.models import ModelState
from torsor.storage.tables import read_tables
from torsor.training.callbacks import Callback
from torsor.training.checkpoints import CheckpointCallback, InterruptCallback, read_checkpoint_tables
from torsor.training.progress import ProgressCallback
from torsor.training.steps.factory import create_training_step
from torsor.training.steps.state import initialise_step_state
from torsor.training.trainer import Trainer
from torsor.training.validation import EarlyStoppingCallback, Validator

logger = logging.getLogger(__name__)

ABNORMAL_STOPS = StopReason.DIVERGED, StopReason.INTERRUPTED

# Returns the initial weights, and optionally a mask of the rows to freeze in each table, with entities by id.
Initialiser = Callable[[Scorer, Shards], tuple[Weights, Weights | None]]


@contextlib.contextmanager
def show_progress_logs(is_enabled: bool) -> Iterator[None]:
    """Print Torsor's INFO messages on standard error for the block, unless the application has configured logging."""
    root = logging.getLogger("torsor")
    with contextlib.ExitStack() as stack:
        if is_enabled and not root.hasHandlers():
            handler = logging.StreamHandler(sys.stderr)
            stack.callback(root.setLevel, root.level)
            stack.callback(root.removeHandler, handler)
            root.addHandler(handler)
            root.setLevel(logging.INFO)
        yield


@dataclass(frozen=True, kw_only=True)
class EmbeddingStage:
    """The checkpoint directory, checkpoint interval, progress output and callbacks of a run's training loops."""

    checkpoint: ModelDirectory | None = None
    checkpoint_seconds: float | None = None
    progress: bool = False
    callbacks: Sequence[Callback] = ()
    stop_on_interrupt: bool = False  # without a checkpoint: whether SIGINT returns the best weights so far
    time_fraction: float = 1.0  # of `Settings.minutes`

    def train(
        self,
        graph: Graph,
        settings: Settings,
        metadata: TrainingMetadata | None = None,
        components: Mapping[str, Component] | None = None,
        *,
        resume_from: Manifest | None = None,
        max_epochs: int | None = None,
        initialiser: Initialiser | None = None,
    ) -> ModelState:
        """Train on `graph.train`, and return the best validated weights, or else the last finite average.

        Args:
            graph: The triples. `graph.valid` selects the best epoch.
            settings: The model and training settings.
            metadata: Saved in checkpoints, and returned with the loop's summary.
            components: Saved in checkpoints, and returned.
            resume_from: The manifest of the checkpoint to continue.
            max_epochs: Overrides `settings.epochs`.
            initialiser: Supplies the initial weights in place of random ones.

        Raises:
            DivergenceError: The loop ended before the first finite weight average.
            TrainingInterrupted: A signal arrived, and a checkpoint was written.
        """
        metadata, components = metadata or TrainingMetadata(), components or {}
        scorer = find_scorer(settings.model)(settings)
        validate_scorer(scorer)
        shards = Shards(find_devices(settings.devices), graph.vocabulary.n_entities)
        trainer, ranker = (
            self._create_trainer(graph, scorer, shards, resume_from, initialiser),
            TiledRanker(scorer, shards),
        )
        trainer.is_refit, trainer.max_epochs = metadata.before_refit is not None, max_epochs or settings.epochs
        if trainer.max_seconds:
            trainer.max_seconds *= self.time_fraction
        if self.progress and cluster.is_primary_process():
            logger.info("%s", f"{_describe_loop(trainer)} {metadata.settings_rationale}".strip())

        with tempfile.TemporaryDirectory(prefix="torsor-") as temporary_path:
            directory = self.checkpoint or ModelDirectory(temporary_path)
            validator = Validator(graph, scorer, ranker) if len(graph.valid) and settings.check_every else None
            callbacks: list[Callback] = [EarlyStoppingCallback(validator, directory)] if validator else []
            callbacks += [ProgressCallback(validator)] if self.progress else []
            callbacks += self.callbacks
            if self.checkpoint:
                interval = self.checkpoint_seconds
                callbacks.append(CheckpointCallback(directory, graph, scorer, metadata, components, interval))
            elif self.stop_on_interrupt:
                callbacks.append(InterruptCallback())
            should_precompile = shards.platform != "cpu" and metadata.options.rerank and not trainer.is_refit
            with precompile_kernels() if should_precompile else contextlib.nullcontext():
                trainer.run(callbacks)

            state = trainer.state
            _report_abnormal_stop(state)
            del trainer.step_state  # frees the live tables before the best ones are read
            if state.best_files:
                del trainer.average
                shapes = compute_table_shapes(scorer, graph.vocabulary.n_relations)
                trainer.average = read_tables(directory, state.best_files, shards, shapes)
        embedding = EmbeddingModel(graph, scorer, shards, trainer.average, ranker)
        return ModelState(embedding, replace(metadata, summary=state.summarise()), components)

    def _create_trainer(
        self, graph: Graph, scorer: Scorer, shards: Shards, saved: Manifest | None, initialiser: Initialiser | None
    ) -> Trainer:
        step = create_training_step(graph, scorer, shards)  # checks the memory before any table is allocated
        relation_count = graph.vocabulary.n_relations
        if self.checkpoint and saved and saved.training_state:
            step_state, average = read_checkpoint_tables(self.checkpoint, saved.files, scorer, shards, relation_count)
            return Trainer(step, scorer.settings, shards, step_state, average, saved.training_state)
        if initialiser:
            weights, frozen = initialiser(scorer, shards)
        else:
            weights, frozen = initialise_weights(scorer, shards, relation_count), None
        step_state = initialise_step_state(scorer, shards, weights, frozen)
        return Trainer(step, scorer.settings, shards, step_state, shards.copy(weights), TrainingState())


def _describe_loop(trainer: Trainer) -> str:
    settings, device_count = trainer.settings, trainer.shards.count
    verb = "Resuming" if trainer.state.total_steps else "Refitting" if trainer.is_refit else "Training"
    return (
        f"{verb} {settings.model} at dimension {settings.dim}: {settings.loss} loss, {settings.negatives} negatives, "
        f"up to {trainer.max_epochs} epoch{'s' * (trainer.max_epochs != 1)}, "
        f"{device_count} device{'s' * (device_count != 1)}."
    )


def _report_abnormal_stop(state: TrainingState) -> None:
    reason = STOP_REASON_TEXTS[state.stop_reason or StopReason.CALLBACK]
    if not state.average_count:
        raise DivergenceError(f"Training stopped before the first weight average: {reason}.")
    if state.stop_reason in ABNORMAL_STOPS:
        warnings.warn(f"Training stopped early, and keeps its best finite weights: {reason}.", stacklevel=2)
