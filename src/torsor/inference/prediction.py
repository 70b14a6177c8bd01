"""The best answers to queries that have one open slot."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from torsor.errors import InvalidArgumentError
from torsor.graph.arrays import find_sorted_indices, sort_unique
from torsor.graph.queries import Ids, Triples, invert_triples
from torsor.inference.answers import (
    BLOCK_ROWS,
    Answers,
    build_description_columns,
    build_known_column,
    build_score_columns,
    compute_probabilities,
    group_candidates,
    log_score_meaning,
    select_top_answers,
)
from torsor.inference.explanation import build_reason_columns
from torsor.inference.filters import filter_entities
from torsor.inference.labels import (
    OPEN_SLOT,
    get_answer_types,
    has_valid_answer_type,
    resolve_candidates,
    resolve_triple,
)
from torsor.inference.popularity import flag_popular_answers
from torsor.inference.requests import PredictRequest, RankingRequest
from torsor.inference.selection import RankerSelector, SelectedRanker
from torsor.inference.tables import STATUS_OK, ResolvedTable, resolve_table

# The reranker answers one query for each candidate relation, so the embedding shortlists them beyond this number.
_MAX_RERANKED_RELATIONS = 256


def stream_predictions(selector: RankerSelector, request: PredictRequest) -> Iterator[pl.DataFrame]:
    """Return at least one frame of answers, in the order of the queries. Each frame has a bounded size.

    The input is resolved and validated before this returns; the ranking happens during iteration.
    """
    if request.queries is None:
        triples = resolve_triple(selector.embedding, request.head, request.relation, request.tail)
        return stream_resolved_predictions(selector, triples, request)
    table = resolve_table(selector.embedding, request.queries, open_slots=True, keep_unknown=request.keep_unknown)
    if len(invalid := np.flatnonzero((table.triples == OPEN_SLOT).sum(1) != 1)):
        raise InvalidArgumentError(f"Row {invalid[0] + 1}: a query has ? in exactly one of head, relation and tail.")
    return stream_resolved_predictions(selector, table.triples, request, table)


def stream_resolved_predictions(
    selector: RankerSelector, triples: Triples, request: PredictRequest, table: ResolvedTable | None = None
) -> Iterator[pl.DataFrame]:
    """As `stream_predictions`, for `triples` of ids with one `OPEN_SLOT` each. `table` is their source, if any."""
    embedding = selector.embedding
    is_resolved = np.ones(len(triples), bool) if table is None else table.statuses == STATUS_OK
    queries = np.where(triples[:, :1] == OPEN_SLOT, invert_triples(triples, embedding.vocabulary.n_relations), triples)
    has_relation_query = bool((queries[is_resolved, 1] == OPEN_SLOT).any())
    if has_relation_query and (request.candidates is not None or request.where):
        name = "where" if request.where else "candidates"
        raise InvalidArgumentError(f"{name} applies to a missing head or tail, not to a missing relation.")
    candidates = _resolve_query_candidates(selector, queries[is_resolved], request)
    selected = selector.select_ranker(request)
    if has_relation_query:
        request = require_comparable_scores(selected, request)
    log_score_meaning(selected, request)
    return _iterate_frames(selected, queries, is_resolved, candidates, table, request)


def require_comparable_scores[R: RankingRequest](selected: SelectedRanker, request: R) -> R:
    """Return `request` with `probability` set if it is reranked, as reranker scores compare only within a query."""
    return request if selected.reranker is None else request.model_copy(update={"probability": True})


def build_prediction_frame(
    selected: SelectedRanker, answers: Answers, degrees: pl.Series, is_popular: np.ndarray, request: RankingRequest
) -> pl.DataFrame:
    """Return the output columns of `predict` for `answers`."""
    columns = [
        pl.Series("query", answers.query_indices),
        pl.Series("rank", answers.ranks),
        *build_score_columns(selected, answers.queries, answers.scores),
        degrees.alias("degree"),
        pl.Series("popular", is_popular),
    ]
    if request.include_known:
        columns.append(build_known_column(selected.graph, answers.queries))
    if request.probability:
        columns.append(pl.Series("probability", answers.probabilities, pl.Float64))
    if request.reasons:
        columns += build_reason_columns(selected, answers.queries, request.exclude_relations)
    return pl.DataFrame(columns + build_description_columns(selected.graph.vocabulary, answers.queries[:, 2]))


def _resolve_query_candidates(selector: RankerSelector, queries: Triples, request: PredictRequest) -> Ids | None:
    if request.candidates is None and not request.where:
        return None
    embedding, relations = selector.embedding, sort_unique(queries[:, 1]).tolist()
    type_ids = {type_id for relation in relations for type_id in get_answer_types(embedding, relation) or ()}
    candidates = resolve_candidates(embedding.vocabulary, request.candidates, sorted(type_ids) or None)
    return filter_entities(embedding.vocabulary, candidates, request.where)


def _iterate_frames(
    selected: SelectedRanker,
    queries: Triples,
    is_resolved: np.ndarray,
    candidates: Ids | None,
    table: ResolvedTable | None,
    request: PredictRequest,
) -> Iterator[pl.DataFrame]:
    vocabulary, is_relation_query = selected.graph.vocabulary, is_resolved & (queries[:, 1] == OPEN_SLOT)
    rows_per_query = max(min(request.top, vocabulary.n_entities), vocabulary.n_relations * is_relation_query.any())
    block_size = max(BLOCK_ROWS // rows_per_query, 1)
    for start in range(0, max(len(queries), 1), block_size):
        block = np.arange(start, min(start + block_size, len(queries)))
        indices = block[is_resolved[block] & ~is_relation_query[block]]
        answers, is_popular = _predict_entities(selected, queries[indices], candidates, request)
        answers = answers._replace(query_indices=indices[answers.query_indices])
        degrees = pl.Series(selected.graph.index.degrees[answers.queries[:, 2]])
        frame = build_prediction_frame(selected, answers, degrees, is_popular, request)
        if len(indices := block[is_relation_query[block]]):
            answers = _predict_relations(selected, queries[indices], request)
            answers = answers._replace(query_indices=indices[answers.query_indices])
            row_count = len(answers.ranks)
            relations = build_prediction_frame(
                selected, answers, degrees.clear(row_count), np.zeros(row_count, bool), request
            )
            relations = relations.drop("description", strict=False)  # it would describe the given tail
            frame = pl.concat([frame, relations], how="diagonal").sort("query", maintain_order=True)
        yield table.restore_unresolved_rows(frame, "query", block) if table and request.keep_unknown else frame


def _predict_entities(
    selected: SelectedRanker, queries: Triples, candidates: Ids | None, request: PredictRequest
) -> tuple[Answers, np.ndarray]:
    """Return the answers to head and tail queries, and whether each is popular."""
    graph = selected.graph
    groups = group_candidates(graph, queries, candidates, isinstance(request.candidates, str))
    known = None if request.include_known else graph.index.get_filter_index(queries)
    answers = select_top_answers(selected, queries, groups, known, request.top, request)
    is_popular = np.zeros(len(answers.ranks), bool)
    for indices, group_candidate_ids in groups:
        rows = np.flatnonzero(find_sorted_indices(indices, answers.query_indices) >= 0)
        is_popular[rows] = flag_popular_answers(
            graph, answers.queries[rows], answers.ranks[rows], group_candidate_ids, known
        )
    return answers, is_popular


def _predict_relations(selected: SelectedRanker, queries: Triples, request: PredictRequest) -> Answers:
    """Score each relation that can link the two entities' types as the tail query (head, relation, ?)."""
    graph, relation_count = selected.graph, selected.graph.vocabulary.n_relations
    triples = np.repeat(queries, relation_count, 0)
    triples[:, 1] = np.tile(np.arange(relation_count), len(queries))
    is_valid = has_valid_answer_type(graph, triples)
    is_valid &= has_valid_answer_type(graph, invert_triples(triples, relation_count))
    is_known = graph.index.get_filter_index(triples).contains(triples)
    rows = np.flatnonzero(is_valid | is_known if request.include_known else is_valid & ~is_known)
    query_indices, triples, zeros = rows // relation_count, triples[rows], np.zeros(len(rows))
    answers = Answers(query_indices, triples, rows, selected.embedding.score_triples(triples), zeros)
    if selected.reranker is not None:
        answers = _keep_best_of_each_query(answers, max(request.top, _MAX_RERANKED_RELATIONS))
        answers = answers._replace(scores=selected.ranker.score_triples(answers.queries))
    answers = answers._replace(probabilities=compute_probabilities(selected, answers.queries, answers.scores, request))
    return _keep_best_of_each_query(answers, request.top)


def _keep_best_of_each_query(answers: Answers, top: int) -> Answers:
    answers = answers.select_rows(np.lexsort((-answers.scores, -answers.probabilities, answers.query_indices)))
    ranks = np.arange(1, len(answers.scores) + 1) - np.searchsorted(answers.query_indices, answers.query_indices)
    return answers._replace(ranks=ranks).select_rows(ranks <= top)
