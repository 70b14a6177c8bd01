"""Feature families, candidate selection and folds, against direct formulas."""

import numpy as np
import pytest
from support import create_random_graph

from torsor.graph.queries import add_inverse_triples
from torsor.reranking.candidates import CandidateSet, select_best
from torsor.reranking.features import constants, degrees, regression, walks
from torsor.reranking.folds import generate_folds
from torsor.reranking.optimisation import INPUT_RESOLUTION, sample_examples

GRAPH = create_random_graph(entities=20, relations=2, triple_count=160)
ADJACENCY = GRAPH.index.adjacency
LINKS = np.zeros((20, 4, 20))  # by entity, directed relation and answer
LINKS[*add_inverse_triples(GRAPH.train, 2).T] = 1
PROPERTIES = LINKS.reshape(20, -1)
QUERIES = np.array([[3, 0], [7, 3], [11, 1]])
CANDIDATES = CandidateSet(QUERIES, np.arange(0, 61, 20), np.tile(np.arange(20, dtype=np.int32), 3), np.zeros((60, 4)))
GROUPS = ADJACENCY.find_groups(*QUERIES.T)


def get_column(values, names, name):
    return values[:, names.index(name)].reshape(len(QUERIES), 20)


def test_walk_features_are_powers_of_the_transition_matrix():
    values = CANDIDATES.gather(walks.compute_walk_features(ADJACENCY, QUERIES, 6), 20)
    transitions = LINKS.sum(1) / LINKS.sum((1, 2))[:, None]
    for step in range(1, 7):
        expected = np.linalg.matrix_power(transitions, step)[QUERIES[:, 0]]
        assert get_column(values, walks.COLUMNS, f"walk_step_{step}") == pytest.approx(expected, abs=1e-5)


def test_rules_with_constants_equal_their_definitions():
    query_side = CANDIDATES.gather(constants.compute_query_features(ADJACENCY, QUERIES, np.full(4, 4096)), 20)
    query_side = get_column(query_side, constants.QUERY_COLUMNS, "query_best_confidence")
    answer_side = constants.compute_answer_features(ADJACENCY, CANDIDATES, GROUPS)
    answer_side = get_column(answer_side, constants.ANSWER_COLUMNS, "answer_best_confidence")
    for index, (entity, relation) in enumerate(QUERIES):
        is_peer = LINKS[:, relation].any(1) & (np.arange(20) != entity)
        bodies = PROPERTIES[is_peer][:, PROPERTIES[entity] > 0]
        assert query_side[index] == pytest.approx((LINKS[is_peer, relation].T @ bodies / (bodies.sum(0) + 5)).max(1))
        confidences = LINKS[entity, relation] @ PROPERTIES / (PROPERTIES.sum(0) + 5)
        assert answer_side[index] == pytest.approx((PROPERTIES * confidences).max(1))


def predict_by_ridge(matrix, column, ridge):
    others = np.delete(matrix, column, 1)
    return others @ np.linalg.solve(others.T @ others + ridge * np.eye(others.shape[1]), others.T @ matrix[:, column])


def test_expected_counts_are_ridge_regressions_on_the_other_counts():
    table = degrees.DegreeModel(ADJACENCY).get_entity_table(2)
    expected = predict_by_ridge(np.log1p(LINKS.sum(2)), 2, 20)
    assert table[degrees.ENTITY_COLUMNS.index("expected_count")] == pytest.approx(expected, abs=1e-4)


def test_property_regression_is_a_ridge_regression_on_the_other_frequent_properties():
    values = regression.PropertyRegression(ADJACENCY, np.ones(4)).compute_features(CANDIDATES, GROUPS)
    frequent = np.flatnonzero(PROPERTIES.sum(0) >= 4).tolist()
    expected = np.zeros(PROPERTIES.shape)
    for column, index in enumerate(frequent):
        expected[:, index] = predict_by_ridge(PROPERTIES[:, frequent], column, 40)
    expected = expected.reshape(LINKS.shape)[*QUERIES.T]
    assert expected.any() and get_column(values, regression.COLUMNS, "query_side") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("k", [1, 7, 80])
def test_select_best_orders_by_score_and_then_id(k):
    rng = np.random.default_rng(k)
    scores, entities = rng.integers(6, size=60).astype(np.float32), rng.permutation(60).astype(np.int32)
    is_allowed, best = rng.random(60) < 0.8, np.empty(k, np.int32)
    select_best(scores, entities, is_allowed, best)
    expected = [entity for _, entity in sorted(zip(-scores, entities, strict=True)) if is_allowed[entity]]
    assert best.tolist() == (expected + [-1] * k)[:k]


def test_sampled_negatives_estimate_their_total():
    count, size = 400, 100
    offsets, positions = np.arange(count + 1) * size, np.tile(np.arange(size, dtype=np.int32), count)
    candidates = CandidateSet(np.zeros((count, 2), int), offsets, positions, np.zeros((count * size, 4)))
    zeros = np.zeros(count, int)
    examples = sample_examples(candidates, positions[:, None] * INPUT_RESOLUTION, positions % 10 == 0, zeros, zeros)
    assert np.exp(examples.negative_log_weights).sum(1).mean() == pytest.approx(90, rel=0.03)
    assert examples.positive_weights.sum(1) == pytest.approx(10)
    assert (examples.inputs[examples.positive_weights > 0] % 10 == 0).all()


@pytest.mark.parametrize("keeps_reverse", [True, False])
def test_folds_hide_the_reverse_triple_only_if_validation_does(keeps_reverse):
    edges = np.array([(2 * x, 0, 2 * x + 1) for x in range(1200)], np.int32)
    valid, symmetric = edges[:200], np.vstack([edges[200:], edges[200:, ::-1]])
    train = np.vstack([symmetric, valid[:, ::-1]]) if keeps_reverse else symmetric
    shares = []
    for visible, hidden in generate_folds(train, valid, 2400, np.ones(1), 300):
        visible_rows = set(map(tuple, visible.tolist()))
        assert visible_rows.isdisjoint(map(tuple, hidden.tolist()))
        shares += [(t, r, h) in visible_rows for h, r, t in hidden.tolist()]
    assert len(shares) > 200 and (np.mean(shares) > 0.7 if keeps_reverse else np.mean(shares) < 0.05)
