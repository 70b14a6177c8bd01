"""`torsor.update`: adds entities, relations and triples to a trained model without retraining it."""

__lazy_modules__ = ["torsor.reranking.state"]

import contextlib
import functools
import numbers
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from torsor.devices import cluster
from torsor.devices.shards import Shards
from torsor.embeddings.model import EmbeddingModel
from torsor.errors import DataError, InvalidArgumentError
from torsor.graph import Graph, Vocabulary, load_graph
from torsor.graph.merge import merge_graphs
from torsor.inference.matching import match_labels
from torsor.io.components import Component
from torsor.model import Model
from torsor.pipelines.embedding import EmbeddingStage, show_progress_logs
from torsor.pipelines.splitting import log_reading_notes
from torsor.reranking.state import RerankerState
from torsor.scoring import Scorer
from torsor.scoring.weights import Weights, initialise_weights
from torsor.storage import runs
from torsor.storage.directory import ModelDirectory
from torsor.storage.graphs import compute_data_digests
from torsor.storage.metadata import TrainingMetadata, UpdateSummary
from torsor.storage.models import ModelState, publish_model

_REPLAY_RATIO = 3.0  # old triples for each new one
_MIN_REPLAY_TRIPLES = 2000
_REPLAY_WEIGHT = 7.0
_EPOCH_DIVISOR = 8
_FINE_TUNING_RATE_FACTOR = 0.02


def update(
    model: Model,
    facts: Any,
    *,
    freeze: bool = False,
    epochs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Model:
    """Return a new model that is also trained on `facts`. `model` is unchanged, and its components are carried over.

    The new entities and relations are trained first, with all other weights frozen. All weights are then fine-tuned.

    Args:
        model: The model to start from.
        facts: The new triples, in any form that `load_graph` takes. Names are resolved as `Model.predict` does.
        freeze: Skip the fine-tuning, so that every old vector is unchanged.
        epochs: Passes over the new triples. The default is an eighth of the model's best epoch, and at least 2.
        out: The directory in which to save the new model.
        overwrite: Replace a model or an unfinished run in `out`.
        progress: Print progress on standard error.

    Raises:
        DataError: No triple is new, a name is ambiguous or has the wrong type, or a type cannot be inferred.
        OutputError: `out` is occupied or not writable, or an input file would be replaced.
    """
    if not isinstance(model, Model):
        raise InvalidArgumentError(f"model must be a Model, as torsor.load returns, got {type(model).__name__}.")
    if model.is_view:
        raise InvalidArgumentError("model must be the trained model, not a view from with_extra_facts or with_graph.")
    if epochs is not None and (not isinstance(epochs, numbers.Integral) or epochs < 1):
        raise InvalidArgumentError(f"epochs must be an integer >= 1, got {epochs!r}.")
    directory, metadata = None if out is None else ModelDirectory(out), model.state.metadata
    with contextlib.ExitStack() as stack:
        stack.enter_context(show_progress_logs(progress))
        additions = load_graph(facts)
        if directory:
            stack.enter_context(runs.acquire_write_lock(directory))
            runs.validate_output_directory(directory, overwrite)
            runs.validate_inputs_are_kept(directory, (*model.graph.source_paths, *additions.source_paths))
            cluster.synchronize_processes()
        if progress:
            log_reading_notes(additions)
        graph, is_new = merge_graphs(model.graph, match_labels(model.embedding, additions))
        if not is_new.any():
            raise DataError("There is nothing to learn: the model was trained on all of these triples.")
        components = _extend_text_features(model.state.components, graph.vocabulary)
        trained_epochs = (metadata.summary and metadata.summary.best_epoch) or model.settings.epochs
        epochs = int(epochs or max(2, trained_epochs // _EPOCH_DIVISOR))
        embedding = _train_additions(model.embedding, graph, is_new, epochs, freeze, EmbeddingStage(progress=progress))
        summary = UpdateSummary(
            triple_count=int(is_new.sum()),
            entity_count=graph.vocabulary.n_entities - model.graph.vocabulary.n_entities,
            relation_count=graph.vocabulary.n_relations - model.graph.vocabulary.n_relations,
            is_frozen=bool(freeze),
            epoch_count=epochs,
        )
        metadata = replace(metadata, data_digests=compute_data_digests(graph), updates=(*metadata.updates, summary))
        state = ModelState(embedding, metadata, components)
        if directory:
            publish_model(directory, state)
        return Model(state)


def _extend_text_features(components: Mapping[str, Component], vocabulary: Vocabulary) -> Mapping[str, Component]:
    """Return `components` with the text vectors of the new entities, so that prediction needs no encoder."""
    if "reranker" not in components or "text" not in components["reranker"].metadata:
        return components
    state = RerankerState.from_component(components["reranker"], vocabulary)
    return {**components, "reranker": state.to_component(vocabulary)}


def _train_additions(
    old: EmbeddingModel, graph: Graph, is_new: np.ndarray, epochs: int, freeze: bool, stage: EmbeddingStage
) -> EmbeddingModel:
    overrides = {"minutes": None, "stages": "none", "stage_order": (), "devices": old.shards.count, "epochs": epochs}
    settings = old.scorer.settings.with_overrides(overrides)
    replay_graph = _build_replay_graph(graph, is_new, settings.seed)
    initialiser = functools.partial(_initialise_from_model, old, graph.vocabulary, freeze)
    metadata = TrainingMetadata(settings_rationale="The old vectors are frozen.")
    embedding = stage.train(replay_graph, settings, metadata, initialiser=initialiser).embedding
    if not freeze:
        weights = embedding.weights
        settings = settings.with_overrides(
            {"learning_rate": settings.learning_rate * _FINE_TUNING_RATE_FACTOR, "epochs": 1 + epochs // _EPOCH_DIVISOR}
        )
        metadata = TrainingMetadata(settings_rationale="All vectors are fine-tuned.")
        embedding = stage.train(replay_graph, settings, metadata, initialiser=lambda *_: (weights, None)).embedding
    return replace(embedding, graph=graph, scorer=old.scorer)


def _build_replay_graph(graph: Graph, is_new: np.ndarray, seed: int) -> Graph:
    """Return the new triples and a sample of the old ones, importance-weighted to represent all the old ones.

    Without the weights, new entities would be answers far more often than in the full graph, and would outrank old
    ones. Against frozen vectors they do so even under unbiased weights, which `_REPLAY_WEIGHT` corrects.
    """
    old_rows = np.random.default_rng(seed).permutation(np.flatnonzero(~is_new))
    sample = old_rows[: max(int(_REPLAY_RATIO * is_new.sum()), _MIN_REPLAY_TRIPLES)]
    rows = np.sort(np.concatenate([np.flatnonzero(is_new), sample]))
    weights = np.where(is_new[rows], 1, _REPLAY_WEIGHT * len(old_rows) / len(sample))
    weights *= 1 if graph.weights is None else graph.weights[rows]
    return Graph(graph.vocabulary, graph.train[rows], weights=weights.astype(np.float32))


def _initialise_from_model(
    old: EmbeddingModel, vocabulary: Vocabulary, freeze_untrained: bool, scorer: Scorer, shards: Shards
) -> tuple[Weights, Weights]:
    """Return `old`'s weights extended to `vocabulary`, and the mask of frozen rows.

    An old row that no training triple contains is trained like a new one, unless `freeze_untrained` is true.
    """
    entity_ids, relation_ids = vocabulary.map_ids_to(old.vocabulary)
    old_relation_count = old.vocabulary.n_relations
    if scorer.settings.reciprocals:
        relation_ids = np.concatenate([relation_ids, np.where(relation_ids < 0, -1, relation_ids + old_relation_count)])
    initial = initialise_weights(scorer, shards, vocabulary.n_relations)
    initial_rows = shards.get_local_shards(initial.entities)

    def copy_existing_rows(shard: int) -> np.ndarray:
        ids = entity_ids.take(shards.get_ids(shard, np.arange(shards.rows_per_shard)), mode="clip")
        return np.where(ids[:, None] < 0, initial_rows[shard], old.gather_rows(np.maximum(ids, 0)))

    relations = np.where(relation_ids[:, None] < 0, initial.relations, np.asarray(old.weights.relations)[relation_ids])
    weights = Weights(
        shards.create_table(copy_existing_rows),
        shards.replicate(relations),
        shards.replicate(np.asarray(old.weights.shared)),
    )
    is_trained_entity = old.graph.index.degrees > 0
    is_trained_relation = np.bincount(old.graph.train[:, 1], minlength=old_relation_count) > 0
    frozen = Weights(
        (entity_ids >= 0) & (freeze_untrained | is_trained_entity[entity_ids]),
        (relation_ids >= 0) & (freeze_untrained | is_trained_relation[relation_ids % old_relation_count]),
        np.ones(1, bool),
    )
    return weights, frozen
