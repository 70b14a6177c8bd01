"""Runs the stages from the embedding to the refit, skipping those that a checkpoint has completed."""

import warnings
from dataclasses import replace

from torsor.config.settings import Settings
from torsor.devices import cluster
from torsor.graph import Graph, merge_splits
from torsor.model import Model
from torsor.pipelines.embedding import ABNORMAL_STOPS, EmbeddingStage
from torsor.pipelines.evaluation import evaluate_splits
from torsor.pipelines.planning import RunPlan
from torsor.pipelines.provenance import collect_provenance
from torsor.pipelines.request import TrainingRequest
from torsor.pipelines.second_stage import fit_components, get_embedding_time_fraction
from torsor.pipelines.text import validate_text_inputs
from torsor.storage.components import read_components
from torsor.storage.directory import ModelDirectory
from torsor.storage.graphs import compute_data_digests
from torsor.storage.metadata import BeforeRefit, RerankingSummary, TrainingMetadata
from torsor.storage.models import ModelState, write_model
from torsor.training.checkpoints import STOP_SIGNALS, create_interruption, handle_signals
from torsor.training.defaults import choose_settings


def run_stages(request: TrainingRequest, plan: RunPlan, graph: Graph, checkpoint: ModelDirectory | None) -> ModelState:
    """Return the model that `plan` produces on the split `graph`. Checkpoints are written to `checkpoint`, if given."""
    options, saved = plan.marker.options, plan.saved
    stage = EmbeddingStage(
        checkpoint=checkpoint,
        checkpoint_seconds=request.checkpoint_seconds,
        progress=request.progress,
        callbacks=request.callbacks,
        stop_on_interrupt=True,
        time_fraction=get_embedding_time_fraction(graph, options),
    )
    if saved is None:
        settings, metadata = _configure_run(request, plan, graph, stage.time_fraction)
    else:
        settings, metadata = (
            saved.manifest.settings,
            replace(saved.manifest.metadata, is_finished=True, options=options),
        )
    resume_from = saved.manifest if saved else None
    if not metadata.reranking:
        validate_text_inputs(graph.vocabulary, options.text)

    if saved and metadata.before_refit:
        components = read_components(saved.directory, saved.manifest.files)
    else:
        if saved and saved.manifest.training_state is None:
            state = replace(saved.read_state(graph), metadata=metadata)
        else:
            state = stage.train(graph, settings, metadata, resume_from=resume_from)
        summary, is_refit_due = state.metadata.summary, options.refit and graph.is_split
        if (summary and summary.stop_reason in ABNORMAL_STOPS) or not (options.rerank or is_refit_due):
            return state
        shows_progress = request.progress and cluster.is_primary_process()
        if checkpoint:
            state = _run_second_stage_with_checkpoints(state, checkpoint, is_refit_due, shows_progress)
        else:
            try:
                state = _run_second_stage(state, is_refit_due, shows_progress)
            except KeyboardInterrupt:
                warnings.warn("The run was interrupted after training, so the model is the embedding.", stacklevel=2)
                reranking = RerankingSummary(skip_reason="The run was interrupted.") if options.rerank else None
                return replace(state, metadata=replace(state.metadata, reranking=reranking))
        if not is_refit_due:
            return state
        metadata, components, resume_from = state.metadata, dict(state.components), None
        del state  # frees the first embedding

    assert metadata.before_refit and metadata.before_refit.summary
    max_epochs = metadata.before_refit.summary.best_epoch or metadata.before_refit.summary.epoch_count
    return stage.train(
        merge_splits(graph), settings, metadata, components, resume_from=resume_from, max_epochs=max_epochs
    )


def _configure_run(
    request: TrainingRequest, plan: RunPlan, graph: Graph, time_fraction: float
) -> tuple[Settings, TrainingMetadata]:
    """Choose the open settings for the embedding's share of the time. The saved `minutes` is the whole time."""
    overrides, minutes = dict(plan.marker.settings), plan.marker.settings.get("minutes")
    if minutes:
        overrides["minutes"] = minutes * time_fraction
    settings, rationale = choose_settings(graph, overrides, not plan.marker.has_recipe)
    metadata = TrainingMetadata(
        run_id=plan.marker.run_id,
        options=plan.marker.options,
        data_digests=compute_data_digests(graph),
        settings_rationale=rationale,
        provenance=collect_provenance(settings, request.command),
    )
    return replace(settings, minutes=minutes), metadata


def _has_second_stage(state: ModelState) -> bool:
    return bool(state.components or state.metadata.reranking)


def _run_second_stage(state: ModelState, is_refit_due: bool, shows_progress: bool) -> ModelState:
    """Fit the missing components. If a refit follows, record the evaluations that it will make impossible."""
    state = state if _has_second_stage(state) else fit_components(state, shows_progress)
    if not is_refit_due:
        return state
    before_refit = BeforeRefit(state.metadata.summary, evaluate_splits(Model(state)))
    return replace(state, metadata=replace(state.metadata, before_refit=before_refit, summary=None))


def _run_second_stage_with_checkpoints(
    state: ModelState, checkpoint: ModelDirectory, is_refit_due: bool, shows_progress: bool
) -> ModelState:
    """Checkpoint the trained embedding, so that a signal can stop the second stage at once and lose only its work."""
    received: list[int] = []

    def raise_interruption(number: int) -> None:
        received.append(number)
        raise create_interruption(number, "after training the embedding", checkpoint)

    def write_checkpoint() -> None:
        with handle_signals(STOP_SIGNALS, received.append):
            write_model(checkpoint, replace(state, metadata=replace(state.metadata, is_finished=False)))
        if received:
            raise_interruption(received[0])

    with handle_signals(STOP_SIGNALS, raise_interruption):
        if not _has_second_stage(state):
            write_checkpoint()
            state = fit_components(state, shows_progress)
            if is_refit_due and "reranker" in state.components:
                write_checkpoint()
        return _run_second_stage(state, is_refit_due, shows_progress)
