"""Evaluates the ranker that a request selects."""

import dataclasses
import logging

from torsor.errors import DataError
from torsor.evaluation.held_out import evaluate_held_out
from torsor.evaluation.inductive import label_inductive_result, merge_held_out_splits
from torsor.evaluation.metrics import Evaluation
from torsor.graph import load_graph
from torsor.inference.requests import EvaluateRequest
from torsor.inference.selection import RankerSelector
from torsor.inference.views import ViewSelector

logger = logging.getLogger(__name__)


def evaluate_model(selector: RankerSelector, request: EvaluateRequest) -> Evaluation:
    """Return the metrics of the selected ranker on the held-out triples that `request` names."""
    graph = None if request.graph is None else load_graph(request.graph)
    view = selector if isinstance(selector, ViewSelector) else None
    is_inductive, data = view is not None and view.is_inductive, graph or selector.embedding.graph
    if is_inductive and graph is None and not data.is_split:
        raise DataError("The inference graph has no valid or test triples. Give the triples to evaluate on as well.")
    has_merged_splits = is_inductive and request.split is None and len(data.valid) > 0
    selected, calibration = selector.select_ranker(request), None
    if request.reliability and not is_inductive:
        try:
            calibration = selected.calibration
        except DataError as error:
            logger.info("Probabilities are not evaluated. %s", error)
    result = evaluate_held_out(
        selected.embedding,
        merge_held_out_splits(data) if has_merged_splits else graph,
        request.split or "test",
        request.protocol or ("filtered" if is_inductive else None),
        request.classify and not is_inductive,
        reranker=selected.reranker,
        side=request.side,
        calibration=calibration,
        fitted_on=None if view is None else view.origin.embedding.graph,
    )
    result = dataclasses.replace(result, text=selected.text_sources if result.reranked else ())
    if is_inductive:
        result = label_inductive_result(result, has_merged_splits)
    if selected.fallback_reason is None:
        return result
    return dataclasses.replace(result, description=f"{result.description}; {selected.fallback_reason}")
