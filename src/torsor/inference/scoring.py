"""Scores for given triples, in their order."""

import numpy as np
import polars as pl

from torsor.inference.answers import (
    build_known_column,
    build_score_columns,
    compute_probabilities,
    log_score_meaning,
)
from torsor.inference.requests import ScoreRequest
from torsor.inference.selection import RankerSelector
from torsor.inference.tables import STATUS_OK, resolve_table


def score_table(selector: RankerSelector, request: ScoreRequest) -> pl.DataFrame:
    """Return a row for each row of `request.triples`, scored as an answer to (head, relation, ?)."""
    table = resolve_table(selector.embedding, request.triples, keep_unknown=request.keep_unknown)
    selected = selector.select_ranker(request)
    log_score_meaning(selected, request)
    row_indices = np.flatnonzero(table.statuses == STATUS_OK)
    triples = table.triples[row_indices]
    scores = selected.ranker.score_triples(triples)
    columns = [*build_score_columns(selected, triples, scores), build_known_column(selected.graph, triples)]
    if request.probability:
        columns.append(pl.Series("probability", compute_probabilities(selected, triples, scores, request), pl.Float64))
    if not request.keep_unknown:
        return pl.DataFrame(columns)
    frame = pl.DataFrame([*columns, pl.Series("row", row_indices)])
    return table.restore_unresolved_rows(frame, "row", np.arange(len(table.rows))).drop("row")
