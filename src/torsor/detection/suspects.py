"""Ranks the triples of a graph from the most suspicious, as frames."""

import functools
import logging
from collections.abc import Iterator

import numpy as np
import polars as pl
import scipy.special

from torsor.detection.corrections import Corrections
from torsor.detection.detector import MIN_TRIPLES, Detector, fit_detector
from torsor.detection.diagnosis import NOT_SUSPICIOUS, Diagnoser
from torsor.detection.pool import TriplePool
from torsor.detection.request import DetectErrorsRequest
from torsor.errors import DataError, quote_text
from torsor.graph import Graph
from torsor.graph.queries import Ids
from torsor.inference.labels import ROLES, replace_labels_with_names

_MAX_BLOCK_ROWS = 1 << 14
_MAX_HIDDEN_SHARE = 0.05  # of the graph; a block of suspects is hidden while it is diagnosed


def stream_suspects(graph: Graph, request: DetectErrorsRequest) -> Iterator[pl.DataFrame]:
    """Yield the `request.top` most suspicious triples of all splits of `graph`, as consecutive frames.

    Raises:
        UnknownNameError: `request.relation` does not exist.
        DataError: The graph has too few triples, or none of `request.relation`.
    """
    relation = None if request.relation is None else graph.vocabulary.find_relation_id(request.relation)
    pool = TriplePool(graph)
    rows = np.arange(len(pool.triples)) if relation is None else np.flatnonzero(pool.triples[:, 1] == relation)
    if request.relation is not None and not len(rows):
        raise DataError(f"The graph has no triple of the relation {quote_text(request.relation)}.")
    detector = fit_detector(pool, rows)
    rows = rows[np.argsort(-detector.logits[rows], kind="stable")[: request.top]]
    diagnoser, suspect_count = Diagnoser(detector), np.count_nonzero(detector.logits[rows] > 0)
    suspect_block_rows = min(int(_MAX_HIDDEN_SHARE * len(pool.triples)), _MAX_BLOCK_ROWS)
    for start in range(0, suspect_count, suspect_block_rows):
        block = rows[start : min(start + suspect_block_rows, suspect_count)]
        yield _build_frame(graph, detector, block, start, *diagnoser.diagnose(block))
    for start in range(suspect_count, len(rows), _MAX_BLOCK_ROWS):
        block = rows[start : start + _MAX_BLOCK_ROWS]
        no_corrections = Corrections(pool.triples[block], np.full(len(block), np.inf))
        yield _build_frame(graph, detector, block, start, np.full(len(block), NOT_SUSPICIOUS), no_corrections)


@functools.cache
def warm_up_detection(relation_count: int) -> None:
    """Compile the kernels of `stream_suspects` for graphs with `relation_count` relations, without logging."""
    triples = np.random.default_rng(0).integers([MIN_TRIPLES, 1, MIN_TRIPLES], size=(2 * MIN_TRIPLES, 3))
    triples[0, 1] = relation_count - 1  # the shape of the networks depends on the number of relations
    pool, logger = TriplePool(Graph.from_ids(triples)), logging.getLogger("torsor.detection")
    previous_level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        rows = np.arange(len(pool.triples))
        Diagnoser(fit_detector(pool, rows)).diagnose(rows[:1])
    finally:
        logger.setLevel(previous_level)


def _build_frame(
    graph: Graph, detector: Detector, rows: Ids, start: int, reasons: np.ndarray, corrections: Corrections
) -> pl.DataFrame:
    corrected = graph.to_frame(corrections.triples)
    text = replace_labels_with_names(corrected).select(pl.format("{} -[{}]-> {}", *ROLES)).to_series()
    correction_columns = pl.DataFrame(
        {
            "correction": text,
            "correction_score": scipy.special.expit(corrections.logits),
            **{f"correction_{role}": corrected[role] for role in ROLES},
        }
    ).select(pl.when(pl.Series(np.isfinite(corrections.logits))).then(pl.all()))
    return graph.to_frame(detector.pool.triples[rows]).select(
        pl.int_range(start + 1, start + len(rows) + 1).alias("rank"),
        pl.all(),
        pl.Series("score", scipy.special.expit(detector.logits[rows])),
        pl.Series("reason", reasons.tolist(), pl.String),
        *correction_columns,
    )
