"""The final evaluation of a training run, within a time limit."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from torsor.devices import cluster
from torsor.model import Model
from torsor.training.cost_model import estimate_ranking_seconds

logger = logging.getLogger(__name__)

Evaluations = Mapping[str, Mapping[str, Any]]

_MAX_RANKING_SECONDS = 900
_MAX_RERANKED_QUERIES = 200_000


def evaluate_splits(model: Model, embedding_only_splits: Collection[str] = ()) -> Evaluations:
    """Return `Evaluation.to_dict()` for each non-empty held-out split of `model`."""
    evaluations = {}
    for split in ("valid", "test"):
        if len(model.graph.splits[split]):
            evaluations[split] = model.evaluate(split=split, embedding_only=split in embedding_only_splits).to_dict()
            if split in embedding_only_splits:
                evaluations[split]["description"] += "; ranked by the embedding alone, to save time"
    return evaluations


def evaluate_trained_model(model: Model) -> Evaluations:
    """Return the evaluations that summarise a run: those from before its refit, or else new ones.

    The result is empty if ranking would take longer than both 15 minutes and the run. A split that would take the
    reranker past `_MAX_RERANKED_QUERIES` is ranked by the embedding. Both cases are logged.
    """
    metadata = model.state.metadata
    if metadata.before_refit:
        return metadata.before_refit.evaluations
    seconds = estimate_ranking_seconds(model.graph, model.settings)
    if seconds > max(_MAX_RANKING_SECONDS, cluster.reduce_max([round(metadata.total_seconds)])[0]):
        logger.info("The final evaluation would take about %.0f minutes, so it is left to evaluate.", seconds / 60)
        return {}
    embedding_only_splits, remaining_count = [], _MAX_RERANKED_QUERIES
    for split in ("test", "valid") if metadata.reranking and metadata.reranking.is_improvement else ():
        query_count = 2 * len(model.graph.splits[split])
        if query_count <= remaining_count:
            remaining_count -= query_count
        else:
            embedding_only_splits.append(split)
            logger.info("Reranking %s %s queries is left to evaluate --split %s.", f"{query_count:,}", split, split)
    return evaluate_splits(model, embedding_only_splits)
