"""`torsor.train` and the pipeline behind it: split, embed, rerank, calibrate, refit and save."""

import contextlib
import logging
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

from torsor.devices import cluster
from torsor.graph import Graph, load_graph
from torsor.model import Model
from torsor.pipelines.embedding import show_progress_logs
from torsor.pipelines.evaluation import Evaluations, evaluate_trained_model
from torsor.pipelines.planning import RunPlan, match_saved_graph, plan_new_run, plan_run
from torsor.pipelines.request import Recipe, TrainingRequest, list_input_paths, merge_setting_overrides
from torsor.pipelines.splitting import apply_split_options, collect_split_options, report_graph
from torsor.pipelines.stages import run_stages
from torsor.pipelines.text import collect_text_options
from torsor.storage import runs
from torsor.storage.directory import ModelDirectory
from torsor.storage.metadata import TrainingMetadata
from torsor.storage.models import ModelState, publish_model
from torsor.training.callbacks import Callback
from torsor.training.trackers import open_tracker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    """The model, its final evaluations by split if requested, and the time that earlier processes spent on the run."""

    model: Model
    evaluations: Evaluations
    previous_seconds: float


def train(
    graph: Any,
    *,
    recipe: Recipe = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_seconds: float | None = None,
    refit: bool = False,
    rerank: bool | None = None,
    text: bool | None = None,
    text_encoder: str | os.PathLike[str] | None = None,
    entity_vectors: str | os.PathLike[str] | None = None,
    split: bool = True,
    fractions: str | Sequence[float] | None = None,
    hold_out: str | Sequence[str] | None = None,
    after: str | int | date | None = None,
    keep_twins: bool = True,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    tracker: Literal["mlflow", "tensorboard"] | None = None,
    **options: Any,
) -> Model:
    """Train a model and return it.

    Args:
        graph: Anything that `load_graph` takes. A supplied split is used as given, unless a splitting option is set.
        recipe: A recipe's name, a JSON file of settings, or a model directory whose run to repeat. Without one, the
            settings that `options` omits are chosen from the graph.
        out: The directory for checkpoints and the model. Without it, Ctrl-C returns the best weights so far.
        resume: Continue the run in `out`, with its saved values for omitted options, or start if there is none.
        overwrite: Replace the model or unfinished run in `out`.
        checkpoint_seconds: The interval between checkpoints. The default is 30, or more for a large model.
        refit: Afterwards, train the same settings on all triples. The metrics remain those of the first run.
        rerank: Whether to fit the reranker. By default it is fitted unless `model` or `recipe` is given.
        text: Whether the reranker reads names and descriptions. By default it does if any entity has a description.
        text_encoder: The name or directory of a `sentence-transformers` model. It needs the `text` extra.
        entity_vectors: A file of vectors for some or all entities: .npz, Parquet or delimited text.
        split: Whether to split a graph that has no held-out triples.
        fractions: The shares of train, valid and test, such as `(0.8, 0.1, 0.1)`.
        hold_out: The relations from which triples are held out, and on which the reranker concentrates.
        after: Hold out the triples dated after this day, month or year.
        keep_twins: Keep a triple in one split with its reverse and its restatements in redundant relations.
        progress: Print progress on standard error.
        callbacks: Instances of `Callback`.
        tracker: Log the run to MLflow, or to TensorBoard under `out`.
        **options: Fields of `Settings`. They override the recipe.

    Raises:
        TorsorError: The data or an option is invalid, `out` cannot be used, or the run does not fit in memory.
        KeyboardInterrupt: SIGINT or SIGTERM stopped a run with `out`, which `resume=True` continues.
    """
    request = TrainingRequest(
        source=graph,
        out=out,
        recipe=recipe,
        settings=options,
        splitting=collect_split_options(
            split=split, fractions=fractions, hold_out=hold_out, after=after, keep_twins=keep_twins
        ),
        text=collect_text_options(text, text_encoder, entity_vectors),
        resume=resume,
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
        refit=bool(refit),
        rerank=rerank,
        progress=progress,
        callbacks=callbacks,
        tracker=tracker,
    )
    return run_training_pipeline(request).model


def run_training_pipeline(request: TrainingRequest) -> TrainingResult:
    """Run `request`. In a distributed run, every process calls this with the same request."""
    overrides = merge_setting_overrides(request.recipe, request.settings)
    directory = None if request.out is None else ModelDirectory(request.out)
    with show_progress_logs(request.progress and cluster.is_primary_process()), contextlib.ExitStack() as stack:
        if directory is None:
            plan = plan_new_run(request, overrides, replaced_checksum=None)
        else:
            stack.enter_context(runs.acquire_write_lock(directory))
            cluster.synchronize_processes()
            plan = plan_run(request, overrides, directory)
        if plan.saved and plan.is_finished:
            state = plan.saved.read_state(_prepare_graph(request, plan))
            runs.delete_finished_checkpoint(plan.saved.directory)
            logger.info("The run in %s has already finished.", request.out)
        else:
            with runs.mark_run(directory, plan.marker) if directory else contextlib.nullcontext():
                if request.tracker and cluster.is_primary_process():
                    tracker = open_tracker(request.tracker, plan.marker.run_id or uuid.uuid4().hex, request.out)
                    request = replace(request, callbacks=[*request.callbacks, stack.enter_context(tracker)])
                state = _train_and_save(request, plan, directory)
        model = Model(state)
        evaluations = evaluate_trained_model(model) if request.evaluate else {}
        for callback in request.callbacks:
            callback.on_run_end(_collect_final_metrics(state.metadata, evaluations))
    return TrainingResult(model, evaluations, plan.saved.manifest.metadata.total_seconds if plan.saved else 0.0)


def _train_and_save(request: TrainingRequest, plan: RunPlan, directory: ModelDirectory | None) -> ModelState:
    graph = _prepare_graph(request, plan)
    if directory is None:
        return run_stages(request, plan, graph, None)
    vector_paths = [Path(value) for name, value in plan.marker.options.text.items() if name == "entity_vectors"]
    runs.validate_inputs_are_kept(directory, [*list_input_paths(graph, request.recipe), *vector_paths])
    state = run_stages(request, plan, graph, directory.checkpoint)
    publish_model(directory, state)
    return state


def _prepare_graph(request: TrainingRequest, plan: RunPlan) -> Graph:
    options = plan.marker.options
    graph = load_graph(request.source, **options.reading)
    is_supplied_split, graph = graph.is_split, apply_split_options(graph, options.splitting, plan.seed)
    if plan.saved:
        graph = match_saved_graph(graph, plan.saved, request, is_supplied_split)
    if cluster.is_primary_process():
        report_graph(graph)
    return graph


def _collect_final_metrics(metadata: TrainingMetadata, evaluations: Evaluations) -> dict[str, float]:
    metrics = {"seconds": metadata.total_seconds}
    for split, result in evaluations.items():
        names = "mrr", "embedding_mrr", "hits@1", "hits@3", "hits@10", "mean_rank"
        metrics |= {f"{split}/{name}": result[name] for name in names if result.get(name) is not None}
    return metrics
