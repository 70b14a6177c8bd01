"""The rerank and calibrate stages, which fit a trained embedding's components on the validation split."""

# These import Numba, Optax and SciPy, which a run without a second stage does not need.
__lazy_modules__ = ["torsor.calibration.fitting", "torsor.reranking.fitting"]

import logging
import time
from dataclasses import replace

from torsor.calibration.fitting import fit_calibration
from torsor.devices import cluster
from torsor.errors import DataError
from torsor.graph import Graph
from torsor.pipelines.text import prepare_text
from torsor.ranking.protocol import Ranker
from torsor.reranking.fitting import MIN_VALID_TRIPLES, fit_reranker
from torsor.storage.metadata import RerankingSummary, RunOptions
from torsor.storage.models import ModelState

logger = logging.getLogger(__name__)

_EMBEDDING_TIME_FRACTION = 0.55


def get_embedding_time_fraction(graph: Graph, options: RunOptions) -> float:
    """Return the embedding's fraction of `Settings.minutes`, which is 1 unless a reranker will be fitted."""
    return _EMBEDDING_TIME_FRACTION if options.rerank and len(graph.valid) >= MIN_VALID_TRIPLES else 1.0


def fit_components(state: ModelState, progress: bool = False) -> ModelState:
    """Return `state` with its reranker, if its options request one, and with the calibrations that it must store.

    With reranking, the ranker that the model will use is calibrated. Otherwise the embedding is calibrated on first
    use, unless a refit will consume the validation split. A component for which that split is too small is omitted.
    `progress` shows a progress bar while text is encoded.
    """
    embedding, options, start_time = state.embedding, state.metadata.options, time.perf_counter()
    graph, components = embedding.graph, dict(state.components)
    summary, rankers = None, dict[str, Ranker]()
    if options.rerank:
        target_relations = [graph.vocabulary.find_relation_id(label) for label in graph.held_out_relations]
        text = prepare_text(graph.vocabulary, options.text, progress) if len(graph.valid) >= MIN_VALID_TRIPLES else None
        try:
            reranker = fit_reranker(
                embedding, target_relations=target_relations, seconds=_get_remaining_seconds(state), text=text
            )
        except DataError as error:
            summary = RerankingSummary(skip_reason=str(error))
            logger.info("No reranker is fitted. %s", error)
        else:
            result, components["reranker"] = reranker.validation, reranker.to_component()
            summary = RerankingSummary(
                mrr=float(result.mrr),
                embedding_mrr=float(result.embedding_mrr),
                query_count=int(result.query_count),
                is_improvement=bool(result.is_improvement),
                text_sources=reranker.state.text_sources,
            )
            if result.is_improvement:
                rankers["reranker_calibration"] = reranker.cross_validated
    if options.refit or (options.rerank and not rankers):
        rankers["calibration"] = embedding
    for name, ranker in rankers.items():
        try:
            components[name] = fit_calibration(ranker, graph).to_component()
        except DataError as error:
            if not (summary and summary.skip_reason):  # the same cause has been logged
                logger.info("The model has no probabilities. %s", error)
            break
    summary = summary and replace(summary, seconds=time.perf_counter() - start_time)
    return ModelState(embedding, replace(state.metadata, reranking=summary), components)


def _get_remaining_seconds(state: ModelState) -> float | None:
    """Return the part of `Settings.minutes` that the embedding left. It is the same on every process."""
    minutes, summary = state.embedding.scorer.settings.minutes, state.metadata.summary
    if minutes is None:
        return None
    used_seconds = cluster.reduce_max([round(summary.seconds) if summary else 0])[0]
    return 60 * minutes - min(used_seconds, 60 * minutes * _EMBEDDING_TIME_FRACTION)
