"""Sample predictions: the most probable missing triples that a bounded set of queries finds."""

__lazy_modules__ = ["torsor.rules.mining", "torsor.rules.table"]

import collections
import math

import numpy as np
import polars as pl

from torsor.embeddings.model import EmbeddingModel
from torsor.graph import Graph
from torsor.graph.queries import Ids, Triples, add_inverse_triples
from torsor.inference.answers import build_score_columns, get_forward_triples, group_candidates, select_top_answers
from torsor.inference.explanation import build_reason_columns
from torsor.inference.labels import OPEN_SLOT, get_answer_types, get_type_members, replace_labels_with_names
from torsor.inference.requests import ExamplesRequest, ScoringRequest
from torsor.inference.selection import RankerSelector
from torsor.reranking.features.degrees import ENTITY_COLUMNS, get_degree_model
from torsor.rules.mining import mine_partitioned_rules
from torsor.rules.table import RuleTable

_MIN_QUERIES, _MAX_QUERIES = 32, 512
_MAX_SCORED_PAIRS = 1 << 26
_SHARE_DEPTH = 10
_MINING_EFFORT = 0.02  # for all relations together; `explain` spends five times this on each


def find_examples(selector: RankerSelector, request: ExamplesRequest) -> pl.DataFrame:
    """Return up to `request.n` varied triples that no split holds, by display name, the most probable first.

    Without a saved calibration, they are ordered by their softmax share among their query's best answers, and the
    frame has no `probability` column.
    """
    selected, graph, count = selector.select_ranker(), selector.embedding.graph, request.n
    query_count = int(np.clip(_MAX_SCORED_PAIRS // graph.vocabulary.n_entities, _MIN_QUERIES, _MAX_QUERIES))
    queries = _select_queries(selector.embedding, max(query_count, 4 * count))
    scoring = ScoringRequest(probability=selected.reranker is not None or selector.has_saved_calibration)
    groups, known = group_candidates(graph, queries, None, False), graph.index.get_filter_index(queries)
    answers = select_top_answers(selected, queries, groups, known, 1 if scoring.probability else _SHARE_DEPTH, scoring)
    if not scoring.probability:
        best_scores = answers.scores[np.searchsorted(answers.query_indices, answers.query_indices)]
        totals = np.bincount(answers.query_indices, np.exp(answers.scores - best_scores))
        answers = answers._replace(probabilities=1 / totals[answers.query_indices]).select_rows(answers.ranks == 1)
    answers = answers.select_rows(~_is_superseded(graph, answers.queries)).sort_across_queries()
    answers = answers.select_rows(_select_varied_rows(get_forward_triples(graph, answers.queries), count))
    columns = build_score_columns(selected, answers.queries, answers.scores)
    if scoring.probability:
        columns.append(pl.Series("probability", answers.probabilities, pl.Float64))
    if request.reasons:
        needs_rules = selected.reranker is None and len(answers.queries) > 0
        rules = _mine_example_rules(graph, get_forward_triples(graph, answers.queries)) if needs_rules else None
        columns += build_reason_columns(selected, answers.queries, (), rules)
    return replace_labels_with_names(pl.DataFrame(columns))


def _mine_example_rules(graph: Graph, triples: Triples) -> "RuleTable":
    """Mine the relations of `triples` in one pass, whose cost does not grow with their number."""
    shares = np.isin(np.arange(2 * graph.vocabulary.n_relations), triples[:, 1]).astype(np.float64)
    return mine_partitioned_rules(graph.index.adjacency, shares, _MINING_EFFORT).table


def _is_superseded(graph: Graph, queries: Triples) -> np.ndarray:
    """Return whether an end of each row has the relation only in held-out triples.

    The ranker sees that this entity lacks the relation, but not that a held-out triple supplies it. Since that triple
    is filtered as known, the answer that remains is usually the ranker's mistake.
    """
    triples = get_forward_triples(graph, queries)
    ends = add_inverse_triples(triples, graph.vocabulary.n_relations)
    is_trained = graph.index.get_training_filter_index(ends).count_answers(ends) > 0
    return (~is_trained & (graph.index.get_filter_index(ends).count_answers(ends) > 0)).reshape(2, -1).any(0)


def _select_queries(embedding: EmbeddingModel, count: int) -> Triples:
    """Return up to `count` distinct queries that are likely to have a missing answer. The test split is not read.

    Directed relations are sampled as often as the validation split has them, or else the training split. Half of a
    relation's queries are the entities that have fewest of its triples, relative to what their other triples predict.
    The other half are those that have the most.
    """
    graph, relation_count = embedding.graph, embedding.vocabulary.n_relations
    reference = graph.valid if len(graph.valid) else graph.train
    frequencies = np.tile(np.bincount(reference[:, 1], minlength=relation_count), 2)
    quotas = np.random.default_rng(0).multinomial(count // 2, frequencies / frequencies.sum())
    valid_queries, queries = add_inverse_triples(graph.valid, relation_count), []
    for relation in np.flatnonzero(quotas).tolist():
        source_types = get_answer_types(embedding, (relation + relation_count) % (2 * relation_count))
        entities = get_type_members(embedding.vocabulary, source_types)
        features = dict(zip(ENTITY_COLUMNS, get_degree_model(graph).get_entity_table(relation), strict=True))
        # A validation triple probably is the answer that its entity lacks, and is not a new prediction.
        is_answered = np.isin(entities, valid_queries[valid_queries[:, 1] == relation, 0])
        priorities = np.where(is_answered, -np.inf, features["count_residual"][entities]), features["count"][entities]
        chosen = np.union1d(*(entities[np.argsort(-row, kind="stable")[: quotas[relation]]] for row in priorities))
        queries.append(np.column_stack([chosen, np.full_like(chosen, relation), np.full_like(chosen, OPEN_SLOT)]))
    return np.concatenate(queries)


def _select_varied_rows(triples: Triples, count: int) -> Ids:
    """Return the sorted indices of up to `count` early rows, each with a different pair of entities.

    As far as the rows allow, no entity appears twice and no relation has more than half of the rows.
    """
    chosen: dict[frozenset[int], int] = {}
    entity_counts, relation_counts = collections.Counter[int](), collections.Counter[int]()
    for entity_limit, relation_limit in ((1, math.ceil(count / 2)), (1, count), (count, count)):
        for index, (head, relation, tail) in enumerate(triples.tolist()):
            pair = frozenset((head, tail))
            is_varied = max(entity_counts[head], entity_counts[tail]) < entity_limit
            if len(chosen) < count and pair not in chosen and is_varied and relation_counts[relation] < relation_limit:
                chosen[pair] = index
                entity_counts.update(pair)
                relation_counts[relation] += 1
    return np.array(sorted(chosen.values()), np.int64)
