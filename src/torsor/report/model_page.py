"""The template variables of the report on a whole model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from torsor.evaluation.metrics import Evaluation, summarise_ranks
from torsor.graph import Graph
from torsor.inference.labels import get_display_names
from torsor.model import Model
from torsor.report import charts
from torsor.report.projection import project_entities
from torsor.storage.format_1 import STOP_REASON_TEXTS

_EXAMPLE_COUNT = 10
_MAX_CHARTED_RELATIONS = 12


def get_report_split(graph: Graph) -> str | None:
    """Return the split that a report evaluates: test, or else valid, or None if nothing is held out."""
    return next((name for name in ("test", "valid") if len(graph.splits[name])), None)


def get_saved_result(model: Model) -> Mapping[str, Any] | None:
    """Return the evaluation that `model` saved before its refit, or None."""
    before_refit = model.state.metadata.before_refit
    return (
        None if before_refit is None else before_refit.evaluations.get("test") or before_refit.evaluations.get("valid")
    )


def build_model_context(model: Model) -> dict[str, Any]:
    """Evaluate `model` and draw its charts. A chart that would have a single point is None."""
    result, by_degree = get_saved_result(model), []
    if split := get_report_split(model.graph):
        evaluation = model.evaluate(split=split, reliability=split == "test")
        result, by_degree = evaluation.to_dict(), _summarise_by_degree(model.graph, evaluation)
    by_relation = _summarise_by_relation(model.graph, result["by_relation"]) if result else []
    reliability = result.get("reliability") if result else None
    is_reranked = bool(result and result.get("reranked"))
    metadata = model.state.metadata
    summary = metadata.before_refit.summary if metadata.before_refit else metadata.summary
    projection = project_entities(model)

    def draw_groups(rows: list[dict[str, Any]]) -> str | None:
        return charts.draw_mrr_by_group(rows, is_reranked) if len(rows) > 1 else None

    curve = reliability["curve"] if reliability else []
    return {
        "result": result,
        "by_relation": by_relation,
        "by_degree": by_degree,
        "relation_chart": draw_groups(by_relation[:_MAX_CHARTED_RELATIONS]),
        "degree_chart": draw_groups(by_degree),
        "reliability": reliability,
        "reliability_chart": charts.draw_reliability_curve(curve) if len(curve) > 1 else None,
        "summary": summary,
        "stop_text": STOP_REASON_TEXTS[summary.stop_reason] if summary and summary.stop_reason else None,
        "learning_chart": charts.draw_learning_curve(summary.history) if summary and len(summary.history) > 1 else None,
        "projection": projection,
        "projection_chart": charts.draw_projection(projection),
        "examples": model.examples(_EXAMPLE_COUNT, reasons=True),
    }


def _summarise_by_relation(graph: Graph, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    relations = graph.vocabulary.relations
    names = dict(zip(relations["label"], get_display_names(relations), strict=True))
    named = [row | {"group": names.get(row["relation"], row["relation"])} for row in rows]
    return sorted(named, key=lambda row: -row["queries"])


def _summarise_by_degree(graph: Graph, evaluation: Evaluation) -> list[dict[str, Any]]:
    """Group the ranks by the bit length of the answer's training degree."""
    triples = graph.splits[evaluation.split]
    bit_lengths = np.frexp(graph.index.degrees[np.concatenate([triples[:, 2], triples[:, 0]])])[1]
    rows = summarise_ranks(evaluation.ranks.with_columns(pl.Series("bits", bit_lengths)), "bits").to_dicts()
    return [row | {"group": _format_degree_range(row["bits"])} for row in rows]


def _format_degree_range(bit_length: int) -> str:
    return str(bit_length) if bit_length < 2 else f"{2 ** (bit_length - 1):,}–{2**bit_length - 1:,}"
