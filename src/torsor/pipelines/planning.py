"""Decides what a training request does: start a run, or continue the one in its output directory."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torsor.config.settings import Settings
from torsor.errors import InvalidArgumentError
from torsor.graph import Graph, merge_splits
from torsor.pipelines.request import TrainingRequest
from torsor.pipelines.text import requires_reranker
from torsor.scoring.registry import find_saved_scorer
from torsor.storage import runs
from torsor.storage.directory import ModelDirectory
from torsor.storage.graphs import compute_data_digests, read_graph_files
from torsor.storage.manifest import Manifest
from torsor.storage.metadata import RunMarker, RunOptions
from torsor.storage.models import ModelState, read_manifest, read_model


@dataclass(frozen=True)
class SavedRun:
    """The checkpoint or finished model that a request resumes."""

    directory: ModelDirectory
    manifest: Manifest

    def read_state(self, graph: Graph) -> ModelState:
        """Return the saved model on `graph`, which unlike the saved graph has stored negatives and source paths."""
        state = read_model(self.directory)
        return state if state.metadata.before_refit else replace(state, embedding=replace(state.embedding, graph=graph))


@dataclass(frozen=True)
class RunPlan:
    """The run's identity and effective options, and its saved progress if it has any."""

    marker: RunMarker
    saved: SavedRun | None = None
    is_finished: bool = False

    @property
    def seed(self) -> int:
        return self.marker.settings.get("seed", Settings.seed)


def plan_new_run(request: TrainingRequest, overrides: Mapping[str, Any], replaced_checksum: str | None) -> RunPlan:
    """Return the plan that starts `request` from the beginning, with the fixed settings `overrides`."""
    repeated = _read_recipe_options(request)
    rerank = _decide_reranking(request, overrides, repeated)
    # The recipe's vector file belongs to its own graph, so it is not inherited.
    inherited = {name: value for name, value in repeated.text.items() if rerank and name != "entity_vectors"}
    text = request.text if request.text.keys() - {"entity_vectors"} else {**inherited, **request.text}
    options = RunOptions(request.refit, rerank, request.splitting, request.reading, text)
    return RunPlan(RunMarker(uuid.uuid4().hex, replaced_checksum, options, overrides, request.recipe is not None))


def plan_run(request: TrainingRequest, overrides: Mapping[str, Any], directory: ModelDirectory) -> RunPlan:
    """Return the plan for `request`, whose fixed settings are `overrides`, in the locked `directory`.

    Raises:
        OutputError: The directory is occupied, and the request neither resumes nor overwrites.
        InvalidArgumentError: The request resumes a run with different settings.
    """
    latest = runs.find_latest_run(directory) if request.resume else None
    if latest is None:
        runs.validate_output_directory(directory, request.overwrite)
        return plan_new_run(request, overrides, runs.read_checksum(directory))
    if isinstance(latest, RunMarker):
        marker, saved = latest, None
    else:
        saved = SavedRun(latest, read_manifest(latest))
        find_saved_scorer(saved.manifest.settings.model, directory.path)
        metadata, settings = saved.manifest.metadata, saved.manifest.settings.to_dict()
        marker = RunMarker(metadata.run_id, runs.read_checksum(directory), metadata.options, settings, has_recipe=True)
    _validate_resume_settings(request, overrides, marker, directory)
    options = replace(
        marker.options,
        splitting={**marker.options.splitting, **request.splitting},
        reading={**marker.options.reading, **request.reading},
    )
    marker = replace(marker, options=options, settings={**marker.settings, **overrides})
    return RunPlan(marker, saved, is_finished=latest is directory)


def _read_recipe_options(request: TrainingRequest) -> RunOptions:
    """Return the options of the model that the recipe names, or the defaults if it names none."""
    source = None if request.recipe is None else ModelDirectory(request.recipe)
    return read_manifest(source).metadata.options if source and runs.read_checksum(source) else RunOptions()


def _decide_reranking(request: TrainingRequest, overrides: Mapping[str, Any], repeated: RunOptions) -> bool:
    """Rerank by default if text is requested, if Torsor chooses the model, or if the `repeated` run reranked."""
    if request.rerank is not None:
        return request.rerank
    return requires_reranker(request.text) or ("model" not in overrides if request.recipe is None else repeated.rerank)


def _validate_resume_settings(
    request: TrainingRequest, overrides: Mapping[str, Any], marker: RunMarker, directory: ModelDirectory
) -> None:
    saved = {**marker.settings, "refit": marker.options.refit, "rerank": marker.options.rerank}
    saved |= {name: marker.options.text.get(name) for name in request.text}
    requested = {**overrides, **request.text, "refit": request.refit or None, "rerank": request.rerank}
    changes = [
        f"{name} (was {saved[name]}, now {value})"
        for name, value in requested.items()
        if value is not None and saved.get(name, value) != value
    ]
    if changes:
        raise InvalidArgumentError(f"The run in {directory.path} cannot resume with other {', '.join(changes)}.")


def match_saved_graph(graph: Graph, saved: SavedRun, request: TrainingRequest, is_supplied_split: bool) -> Graph:
    """Return the split on which the saved run continues, given the `graph` that `request` produced.

    Raises:
        InvalidArgumentError: The data differs from the saved run's.
    """
    metadata, digests = saved.manifest.metadata, compute_data_digests(graph)
    changes = [name for name, digest in digests.items() if metadata.data_digests.get(name) != digest]
    if not changes:
        return graph
    if not request.splitting and not is_supplied_split and not metadata.updates:
        # Format 1 has no splitting options, so the stored split is used if it holds exactly the input's triples.
        stored = read_graph_files(saved.directory, saved.manifest)
        if compute_data_digests(merge_splits(stored)) == compute_data_digests(merge_splits(graph)):
            return replace(stored, notes=(), source_paths=graph.source_paths)
    differences = ", ".join(f"data ({name})" for name in changes)
    raise InvalidArgumentError(f"The run in {request.out} cannot resume with other {differences}.")
