"""Probabilities, on a graph whose triples are drawn with known chances."""

import dataclasses

import numpy as np
import pytest
from model_fixtures import create_untrained_model

from torsor import Graph
from torsor.calibration.curves import fit_rising_curve
from torsor.calibration.fitting import fit_calibration
from torsor.calibration.model import Calibration
from torsor.errors import DataError

ENTITY_COUNT = 300


@pytest.fixture(scope="module")
def ranker():
    """A random embedding over triples that are likelier where it scores higher, split at random."""
    rng, ids = np.random.default_rng(0), np.arange(ENTITY_COUNT, dtype=np.int32)
    pairs = np.stack(np.broadcast_arrays(ids[:, None], np.int32(0), ids), -1).reshape(-1, 3)
    placeholder = Graph.from_ids(pairs[:1], n_entities=ENTITY_COUNT)
    embedding = create_untrained_model(placeholder, reciprocals=False).embedding
    scores = embedding.score_triples(pairs)
    triples = rng.permutation(pairs[rng.random(len(pairs)) < 1 / (1 + np.exp(4 - 2 * scores / scores.std()))])
    valid, test, train = np.split(triples, [len(triples) // 5, 2 * len(triples) // 5])
    return dataclasses.replace(embedding, graph=Graph.from_ids(train, valid, test, n_entities=ENTITY_COUNT))


@pytest.fixture(scope="module")
def calibration(ranker):
    return fit_calibration(ranker, ranker.graph)


def compute_probabilities(calibration, ranker, triples, prior=None):
    return calibration.compute_probabilities(ranker, ranker.graph, triples, ranker.score_triples(triples), prior)


def list_open_triples(graph):
    labels = np.zeros((ENTITY_COUNT, ENTITY_COUNT), int)
    for label, triples in zip((-1, -1, 1), graph.splits.values(), strict=True):
        labels[triples[:, 0], triples[:, 2]] = label
    heads, tails = np.nonzero(labels >= 0)
    return np.stack([heads, 0 * heads, tails], 1).astype(np.int32), labels[heads, tails] == 1


def test_share_of_test_triples_matches_the_probability(ranker, calibration):
    triples, is_test = list_open_triples(ranker.graph)
    probabilities = compute_probabilities(calibration, ranker, triples)
    for low, high in [(0, 0.01), (0.01, 0.05), (0.05, 0.2), (0.2, 1)]:
        selected = (probabilities > low) & (probabilities <= high)
        assert is_test[selected].sum() > 100
        assert probabilities[selected].mean() == pytest.approx(is_test[selected].mean(), rel=0.25)


@pytest.mark.parametrize("prior", [None, 0.3])
def test_probability_rises_with_the_score_and_ignores_other_rows(ranker, calibration, prior):
    triples = list_open_triples(ranker.graph)[0][:2000]
    probabilities, is_first = compute_probabilities(calibration, ranker, triples, prior), triples[:, 0] == 0
    assert (np.diff(probabilities[is_first][np.argsort(ranker.score_triples(triples[is_first]))]) > 0).all()
    assert compute_probabilities(calibration, ranker, triples[-1:], prior) == pytest.approx(probabilities[-1], rel=1e-6)


@pytest.mark.parametrize("prior", [0.1, 0.5])
def test_prior_gives_the_share_of_true_triples_in_a_mixed_list(ranker, calibration, prior):
    rng, true = np.random.default_rng(0), ranker.graph.test
    false = true[rng.integers(len(true), size=round(len(true) * (1 - prior) / prior))]
    false[np.arange(len(false)), rng.choice([0, 2], len(false))] = rng.integers(ENTITY_COUNT, size=len(false))
    false = false[~ranker.graph.index.get_filter_index(false).contains(false)]
    prior = len(true) / (len(true) + len(false))
    probabilities = compute_probabilities(calibration, ranker, np.vstack([true, false]), prior)
    assert probabilities.mean() == pytest.approx(prior, rel=0.15)


def test_test_triples_and_saving_change_nothing(ranker, calibration):
    graph = ranker.graph
    other = dataclasses.replace(ranker, graph=dataclasses.replace(graph, test=graph.test[:, ::-1].copy()))
    loaded = Calibration.from_component(fit_calibration(other, other.graph).to_component())
    for prior in (None, 0.5):
        expected = compute_probabilities(calibration, ranker, graph.test, prior)
        np.testing.assert_array_equal(compute_probabilities(loaded, other, graph.test, prior), expected)


def test_curve_recovers_known_log_odds_from_a_weighted_sample():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=200_000)
    labels = rng.random(len(inputs)) < 1 / (1 + np.exp(3 - 1.5 * inputs))
    is_kept = labels | (rng.random(len(inputs)) < 0.1)
    curve = fit_rising_curve(inputs[is_kept], labels[is_kept], np.where(labels[is_kept], 1.0, 10.0))[0]
    assert curve.evaluate(np.array([-1.0, 0, 1, 2])) == pytest.approx([-4.5, -3, -1.5, 0], abs=0.2)


def test_small_validation_split_is_rejected(ranker):
    with pytest.raises(DataError, match="at least 20 validation triples"):
        fit_calibration(ranker, dataclasses.replace(ranker.graph, valid=ranker.graph.valid[:19]))
