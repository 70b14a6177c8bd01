"""Fits a calibration on the validation split, over all queries and not only those with a validation answer."""

import dataclasses

import numpy as np
import scipy.sparse

from torsor.calibration.context import QueryContext, compute_context, expand_features
from torsor.calibration.curves import Values, fit_group_lines, fit_rising_curve
from torsor.calibration.model import BalancedModel, Calibration, MissingTripleModel
from torsor.errors import DataError
from torsor.evaluation.evaluator import Evaluator
from torsor.graph import Graph
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples, add_inverse_triples, find_distinct_queries
from torsor.ranking.protocol import Ranker
from torsor.reranking.features.degrees import get_degree_model
from torsor.reranking.validation import select_validation_triples

MIN_VALID_TRIPLES = 20
_ANSWERED_QUERY_COUNT, _MAX_UNANSWERED_QUERY_COUNT, _BALANCED_TRIPLE_COUNT = 5000, 2500, 500
_MAX_SAMPLED_RELATIONS = 512
_FULLY_SAMPLED_RANKS, _TAIL_SAMPLE_SIZE = 6, 8
_FEATURE_QUANTILES = 0, 0.03, 0.15, 0.4, 0.7, 0.92, 1
_RATE_PSEUDOCOUNT = 2


def fit_calibration(ranker: Ranker, graph: Graph) -> Calibration:
    """Calibrate `ranker`, which must not have been fitted on `graph.valid`. The test split is not read.

    Raises:
        DataError: The validation split has fewer than `MIN_VALID_TRIPLES` triples that train lacks.
    """
    valid = select_validation_triples(graph, MIN_VALID_TRIPLES, "Calibrating probabilities")
    missing = _fit_missing_model(ranker, graph, valid)
    return Calibration(missing, _fit_balanced_model(ranker, graph, valid, missing), len(valid))


def _sample_queries(graph: Graph, valid: Triples, rng: np.random.Generator) -> tuple[Triples, Values]:
    """Return a stratified sample of all well-typed queries, and the inverse of each one's inclusion probability."""
    n_relations, index = graph.vocabulary.n_relations, graph.index
    answered = find_distinct_queries(add_inverse_triples(valid, n_relations))[0]
    sample = rng.permutation(answered)[:_ANSWERED_QUERY_COUNT]
    queries, weights = [sample], [np.full(len(sample), len(answered) / len(sample))]
    shares = np.sqrt(np.bincount(answered[:, 1], minlength=2 * n_relations) + 0.1) * np.tile(
        index.relation_counts > 0, 2
    )
    shares /= shares.sum()
    relation_rates = np.minimum(shares * _MAX_SAMPLED_RELATIONS, 1)
    total_count = min(_MAX_UNANSWERED_QUERY_COUNT, 4 * len(answered))
    type_ids = index.type_constraints.get_type_ids(np.arange(graph.vocabulary.n_entities))
    for relation in np.flatnonzero(rng.random(len(shares)) < relation_rates).tolist():
        sources = index.count_answers((relation + n_relations) % (2 * n_relations))[0]
        is_unanswered = np.isin(type_ids, type_ids[sources])
        is_unanswered[answered[answered[:, 1] == relation, 0]] = False
        entities = np.flatnonzero(is_unanswered)
        log_counts, expected = get_degree_model(graph).get_entity_table(relation)[:2, entities]
        priorities = log_counts + np.maximum(expected, 0)
        priorities += priorities.sum() / max(len(entities), 1) / 2 + 1e-9
        rates = np.minimum(total_count * shares[relation] / relation_rates[relation] * priorities / priorities.sum(), 1)
        is_drawn = rng.random(len(entities)) < rates
        queries.append(np.column_stack(np.broadcast_arrays(entities[is_drawn], relation, 0)))
        weights.append(1 / (rates[is_drawn] * relation_rates[relation]))
    return np.concatenate(queries).astype(np.int32), np.concatenate(weights)


def _sample_answers(
    graph: Graph, queries: Triples, context: QueryContext, rng: np.random.Generator
) -> tuple[Ids, Ids, Values]:
    """Sample the best answers, more thinly down the list, and the other candidates uniformly.

    Returns each sample's query index, entity and inverse sampling rate.
    """
    is_listed = np.isfinite(context.scores)
    rates = np.minimum(_FULLY_SAMPLED_RANKS / np.arange(1, is_listed.shape[1] + 1), 1)
    top_owners, ranks = np.nonzero(is_listed & (rng.random(is_listed.shape) < rates))
    tail_ids, tail_weights = np.empty((len(queries), _TAIL_SAMPLE_SIZE), np.int32), np.empty(len(queries))
    for indices, candidates in graph.index.type_constraints.group_queries(queries):
        tail_ids[indices] = rng.choice(candidates, (len(indices), _TAIL_SAMPLE_SIZE))
        tail_weights[indices] = len(candidates) / _TAIL_SAMPLE_SIZE
    tail_owners, columns = np.nonzero((tail_ids[:, :, None] != np.where(is_listed, context.ids, -1)[:, None]).all(2))
    entities = np.r_[context.ids[top_owners, ranks], tail_ids[tail_owners, columns]]
    return np.r_[top_owners, tail_owners], entities, np.r_[1 / rates[ranks], tail_weights[tail_owners]]


def _fit_missing_model(ranker: Ranker, graph: Graph, valid: Triples) -> MissingTripleModel:
    rng, vocabulary = np.random.default_rng(0), graph.vocabulary
    queries, query_weights = _sample_queries(graph, valid, rng)
    valid_counts = np.bincount(valid[:, 1], minlength=vocabulary.n_relations) + _RATE_PSEUDOCOUNT
    valid_rates = np.log(
        valid_counts / (graph.index.relation_counts + _RATE_PSEUDOCOUNT * len(graph.train) / len(valid))
    )
    context = compute_context(ranker, graph, queries, valid_rates)

    in_valid, in_train = FilterIndex([valid], vocabulary), graph.index.get_training_filter_index(queries)
    owners, entities, weights = _sample_answers(graph, queries, context, rng)
    rows = np.column_stack([queries[owners, :2], entities])
    is_negative = ~in_valid.contains(rows) & ~in_train.contains(rows)
    positive_owners, answers = in_valid.get_answers(queries)
    owners, entities = np.r_[positive_owners, owners[is_negative]], np.r_[answers, entities[is_negative]]
    weights = np.r_[np.ones(len(answers)), weights[is_negative]] * query_weights[owners] / query_weights[0]
    labels = np.arange(len(owners)) < len(answers)

    scores = ranker.score_triples(np.column_stack([queries[owners, :2], entities]).astype(np.int32))
    log_shares = scores - context.normalisers[owners]
    feature_knots = np.quantile(context.features, _FEATURE_QUANTILES, axis=0)
    features = expand_features(context.features, feature_knots)
    share_curve, coefficients = fit_rising_curve(log_shares, labels, weights, features, owners)
    log_odds = share_curve.evaluate(log_shares) + (features @ coefficients)[owners]
    output_curve = fit_rising_curve(log_odds, labels, weights)[0]
    rates_by_label = dict(zip(vocabulary.relations["label"], valid_rates.tolist(), strict=True))
    return MissingTripleModel(rates_by_label, feature_knots, coefficients, share_curve, output_curve)


def _fit_balanced_model(ranker: Ranker, graph: Graph, valid: Triples, missing: MissingTripleModel) -> BalancedModel:
    """Fit on the validation triples against the supplied false triples, or else against seeded corruptions."""
    has_supplied_negatives = "valid" in graph.false_triples
    sample = np.random.default_rng(0).permutation(valid)[: None if has_supplied_negatives else _BALANCED_TRIPLE_COUNT]
    without_test = dataclasses.replace(
        graph, valid=sample, test=graph.test[:0], stored_negatives={}, held_out_weights={}
    )
    true, false = Evaluator(without_test).get_labelled_triples("valid")
    if not len(false):
        raise DataError("Calibrating probabilities needs false triples, but every corruption of valid is known.")
    triples, labels = np.concatenate([true, false]), graph.vocabulary.relations["label"]
    inputs = missing.compute_log_odds(ranker, graph, triples, ranker.score_triples(triples).astype(np.float64))
    is_true, relations = np.arange(len(triples)) < len(true), scipy.sparse.eye_array(len(labels), format="csr")
    curve, offsets = fit_rising_curve(inputs, is_true, np.ones(len(triples)), relations, triples[:, 1])
    lines = fit_group_lines(curve.evaluate(inputs) + offsets[triples[:, 1]], is_true, triples[:, 1], len(labels))
    lines[:, 0] += lines[:, 1] * offsets
    return BalancedModel(
        curve, dict(zip(labels, lines.tolist(), strict=True)), len(true), len(false), has_supplied_negatives
    )
