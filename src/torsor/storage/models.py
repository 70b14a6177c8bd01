"""Saves and loads complete models."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import safetensors

from torsor.devices import cluster
from torsor.devices.machine import find_devices
from torsor.devices.shards import Shards
from torsor.embeddings.model import EmbeddingModel
from torsor.errors import DataError, ModelFormatError
from torsor.graph import Graph
from torsor.io.components import Component
from torsor.io.parse_errors import POLARS_ERRORS
from torsor.ranking.tiled import TiledRanker
from torsor.scoring import Scorer
from torsor.scoring.registry import find_saved_scorer
from torsor.scoring.weights import compute_table_shapes, get_declared_parameters
from torsor.storage import format_1, format_2, runs
from torsor.storage.components import read_components, write_components
from torsor.storage.directory import ModelDirectory
from torsor.storage.graphs import read_graph_files, write_graph_files
from torsor.storage.manifest import FileNames, Manifest, validate_field_types
from torsor.storage.metadata import TrainingMetadata, TrainingState
from torsor.storage.tables import read_tables, write_tables

_FLOATS_PER_DEVICE = 1 << 21
_DECODERS = {1: format_1.decode_manifest, 2: format_2.decode_manifest}


@dataclass(frozen=True, eq=False)
class ModelState:
    """Everything that a model directory holds. `components` are the fitted stages after the embedding, by name."""

    embedding: EmbeddingModel
    metadata: TrainingMetadata = field(default_factory=TrainingMetadata)
    components: Mapping[str, Component] = field(default_factory=dict)

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """`metadata` as the JSON object that the manifest holds."""
        return json.loads(json.dumps(format_2.encode_metadata(self.metadata)))


def load_model(path: str | os.PathLike[str]) -> ModelState:
    """Return the model in the directory `path`, or else the best weights of its checkpoint.

    If a concurrent run replaces the files during the read, the read restarts from the new manifest.

    Raises:
        ModelFormatError: There is no model, or it is corrupt or in a newer format.
    """
    directory = ModelDirectory(path)
    while True:
        version = _read_manifests(directory)
        try:
            return read_model(directory.checkpoint if version[1] and not directory.has_model else directory)
        except (ModelFormatError, FileNotFoundError):
            if _read_manifests(directory) == version:
                raise


def _read_manifests(directory: ModelDirectory) -> list[bytes | None]:
    contents: list[bytes | None] = [None, None]
    for index, candidate in enumerate((directory, directory.checkpoint)):
        with contextlib.suppress(OSError):
            if candidate.manifest_path.is_file() and not candidate.manifest_path.is_symlink():
                contents[index] = candidate.manifest_path.read_bytes()
    return contents


def save_model(state: ModelState, path: str | os.PathLike[str], overwrite: bool) -> None:
    """Write `state` to the directory `path`, replacing a model or checkpoint there only if `overwrite` is true.

    Raises:
        OutputError: The directory is occupied, locked or not writable, or an input file would be replaced.
    """
    directory = ModelDirectory(path)
    with runs.acquire_write_lock(directory):
        runs.validate_output_directory(directory, overwrite)
        runs.validate_inputs_are_kept(directory, state.embedding.graph.source_paths)
        cluster.synchronize_processes()
        publish_model(directory, state)


def publish_model(directory: ModelDirectory, state: ModelState) -> None:
    """Write `state` to the locked `directory`, then delete the checkpoint that it supersedes."""
    write_model(directory, state)
    runs.delete_checkpoint(directory)


def write_model(directory: ModelDirectory, state: ModelState) -> None:
    """Write and commit all files of `state`. Every process must call this."""
    embedding = state.embedding
    files = write_static_files(directory, embedding.graph, state.components)
    files["weights"] = write_tables(directory, "weights", embedding.shards, embedding.weights)
    commit_manifest(directory, embedding.graph, embedding.scorer, files, state.metadata)


def write_static_files(directory: ModelDirectory, graph: Graph, components: Mapping[str, Component]) -> FileNames:
    """Write the files that training does not change, on the primary process, and return their names there."""
    if not cluster.is_primary_process():
        return {}
    return write_graph_files(directory, graph) | write_components(directory, components)


def commit_manifest(
    directory: ModelDirectory,
    graph: Graph,
    scorer: Scorer,
    files: FileNames,
    metadata: TrainingMetadata,
    training_state: TrainingState | None = None,
) -> None:
    """Replace the manifest. Every process calls this after writing its files, and blocks until it is replaced."""
    if cluster.is_primary_process():
        manifest = Manifest(
            settings=scorer.settings,
            columns=_describe_columns(scorer),
            files=files,
            metadata=metadata,
            training_state=training_state,
            undirected_relations=graph.undirected_relations,
            held_out_relations=graph.held_out_relations,
        )
        directory.commit(format_2.encode_manifest(manifest))
    cluster.synchronize_processes()


def _describe_columns(scorer: Scorer) -> dict[str, Any]:
    """Return the name and shape of each parameter in each table, in column order."""
    columns = {"entities": [["coordinates", [scorer.coordinates]], ["biases", [scorer.settings.biases]]]}
    for table, is_shared in (("relations", False), ("shared", True)):
        parameters = get_declared_parameters(scorer, is_shared)
        columns[table] = [[name, list(parameter.axes)] for name, parameter in parameters.items()]
    return columns


@contextlib.contextmanager
def _translate_decoding_errors(directory: ModelDirectory) -> Iterator[None]:
    try:
        yield
    except (
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        json.JSONDecodeError,
        DataError,
        *POLARS_ERRORS,
        safetensors.SafetensorError,
    ) as error:
        raise directory.create_corruption_error(f"its files are inconsistent ({error!r})") from error


def read_manifest(directory: ModelDirectory) -> Manifest:
    """Return the decoded manifest of `directory`, or raise `ModelFormatError`."""
    document = directory.read_document()
    with _translate_decoding_errors(directory):
        manifest = _DECODERS[document["format"]](document)
        validate_field_types(manifest)
    return manifest


def read_model(directory: ModelDirectory) -> ModelState:
    """Return the model whose manifest is in `directory` itself, or raise `ModelFormatError`."""
    manifest = read_manifest(directory)
    scorer = find_saved_scorer(manifest.settings.model, directory.path)(manifest.settings)
    with _translate_decoding_errors(directory):
        if manifest.columns != _describe_columns(scorer):
            raise directory.create_corruption_error(f"its parameters are not the ones that {scorer.name} declares")
        graph = read_graph_files(directory, manifest)
        entity_count = graph.vocabulary.n_entities
        shards = Shards(find_devices(None, 1 + entity_count * scorer.width // _FLOATS_PER_DEVICE), entity_count)
        shapes = compute_table_shapes(scorer, graph.vocabulary.n_relations)
        weights = read_tables(directory, manifest.files["weights"], shards, shapes)
        embedding = EmbeddingModel(graph, scorer, shards, weights, TiledRanker(scorer, shards))
        return ModelState(embedding, manifest.metadata, read_components(directory, manifest.files))
