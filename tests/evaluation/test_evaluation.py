"""Leakage, reranked evaluation, intervals and reliability, with rankers that need no training."""

import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from support import create_random_graph

from torsor import Graph, TorsorError
from torsor.cli.evaluate import print_metrics
from torsor.evaluation.evaluator import Evaluator
from torsor.evaluation.held_out import evaluate_held_out
from torsor.evaluation.metrics import compute_bootstrap_interval
from torsor.evaluation.popularity import PopularityRanker
from torsor.evaluation.reliability import measure_reliability, sample_queries
from torsor.graph import audit
from torsor.graph.queries import add_inverse_triples
from torsor.ranking.protocol import Ranker


class TableRanker(Ranker):
    """Reads `scores[entity, directed relation, answer]`, and ranks by brute force."""

    def __init__(self, graph, scores):
        self.graph, self.scores = graph, scores

    def score_candidates(self, queries, candidates):
        return self.scores[queries[:, :1], queries[:, 1:2], candidates]

    def compute_ranks(self, queries, groups, known):
        scores, targets = self.filter_scores(queries, known), self.score_triples(queries)[:, None]
        return 1 + (scores > targets).sum(1) + (scores == targets).sum(1) / 2

    def select_top_k(self, queries, groups, known, k):
        scores = self.filter_scores(queries, known)
        ids = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(scores, ids, 1), ids

    def filter_scores(self, queries, known):
        scores = self.scores[queries[:, 0], queries[:, 1]]
        scores[known.get_answers(queries)] = -np.inf
        return scores


def create_ranker(graph, true_triples=None):
    """Return a ranker that scores 1 for `true_triples` in both directions, and 0 otherwise."""
    n_entities, n_relations = graph.vocabulary.n_entities, graph.vocabulary.n_relations
    scores = np.zeros((n_entities, 2 * n_relations, n_entities))
    if true_triples is not None:
        scores[*add_inverse_triples(true_triples, n_relations).T] = 1
    return TableRanker(graph, scores)


@pytest.mark.parametrize("protocol", ["filtered", "ogb", "paired"])
def test_reranker_is_evaluated_beside_the_embedding(protocol):
    graph = create_random_graph()
    embedding, reranker = create_ranker(graph), create_ranker(graph, np.vstack([graph.valid, graph.test]))
    reranker.cross_validated = create_ranker(graph, graph.valid[:1])
    baseline = evaluate_held_out(embedding, protocol=protocol)
    result = evaluate_held_out(embedding, protocol=protocol, reranker=reranker)
    assert (result.mrr, result.reranked, baseline.reranked) == (1, True, False)
    assert result.embedding_mrr == baseline.mrr == baseline.embedding_mrr < 0.8
    validation_file = Graph(graph.vocabulary, graph.valid)
    for options in ({"split": "valid"}, {"graph": validation_file}):
        result = evaluate_held_out(embedding, protocol=protocol, reranker=reranker, **options)
        assert result.embedding_mrr < result.mrr < 0.8
        assert "cross-validated" in result.description
    assert not evaluate_held_out(embedding, split="train", protocol=protocol, reranker=reranker).reranked


@pytest.mark.parametrize("protocol", ["filtered", "ogb"])
def test_one_side_matches_its_rows_of_both_sides(protocol):
    graph = create_random_graph()
    embedding = TableRanker(graph, np.random.default_rng(0).random(create_ranker(graph).scores.shape))
    both = evaluate_held_out(embedding, protocol=protocol)
    for row in both.to_dict()["by_side"]:
        result = evaluate_held_out(embedding, protocol=protocol, side=row["side"])
        assert result.ranks.equals(both.ranks.filter(side=row["side"]))
        assert (result.mrr, *result.mrr_interval) == pytest.approx((row["mrr"], *row["mrr_interval"]))
    with pytest.raises(TorsorError, match="side must be 'both'"):
        evaluate_held_out(embedding, protocol="paired", side="head")


def test_evaluation_and_audit_agree_on_leakage(capsys):
    chain = [[index, 0, index + 1] for index in range(10)]
    inverses = [[tail, 1, head] for head, _, tail in chain]
    leaked, clean = [[1, 0, 0], inverses[0]], [[0, 0, 7]]
    graph = Graph.from_ids(chain + inverses[1:], test=leaked + clean)
    embedding = create_ranker(graph, np.int32(leaked))
    result = evaluate_held_out(embedding)
    assert result.ranks["leaked"].to_list() == [True, True, False] * 2
    assert result.leaked / 3 == pytest.approx(audit(graph).held_out["test"].leaked_share)
    assert result.unleaked_mrr == pytest.approx(1 / 5.5)  # tied with 9 unfiltered entities on each side
    unsplit_model = TableRanker(replace(graph, test=graph.test[:0]), embedding.scores)
    assert evaluate_held_out(unsplit_model, Graph(graph.vocabulary, graph.test)).leaked == 2
    print_metrics([result.to_dict()])
    output = capsys.readouterr().out
    assert "2 test triples (66.7%) are leaked" in output
    assert "The MRR of the others is 0.1818" in output


def test_popularity_ranks_match_brute_force():
    graph = create_random_graph(12, 6, 200, 40)
    counts = np.zeros((12, 12))
    np.add.at(counts, tuple(add_inverse_triples(graph.train, 6)[:, 1:].T), 1)
    ranks = Evaluator(graph).evaluate(TableRanker(graph, np.tile(counts, (12, 1, 1))), "test").ranks
    assert ranks["popularity_rank"].to_list() == ranks["rank"].to_list()


def test_hub_evaluation_memory_is_linear():
    triples = np.array([[0, 0, tail] for tail in range(1, 20_001)])
    graph = Graph.from_ids(triples[1000:], test=triples[:1000])
    tracemalloc.start()
    Evaluator(graph).evaluate(PopularityRanker(graph), "test")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 20e6  # listing the hub's answers for every query takes 160 MB for each array


def test_bootstrap_interval_matches_scipy():
    values = 1 / np.random.default_rng(0).integers(1, 50, 300)
    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    assert compute_bootstrap_interval(values) == pytest.approx(tuple(expected), abs=0.002)


def test_reliability_recovers_true_probabilities():
    rng = np.random.default_rng(0)
    probabilities = rng.random((150, 150)) ** 6
    is_test = rng.random(probabilities.shape) < probabilities
    is_train = rng.random(probabilities.shape) < 0.05
    train, test = (np.insert(np.argwhere(mask), 1, 0, axis=1) for mask in (is_train, is_test & ~is_train))
    graph = Graph.from_ids(train, train[:1], test)
    ranker = TableRanker(graph, np.stack([probabilities, probabilities.T], 1))

    def measure(scale):
        calibration = SimpleNamespace(meaning="", compute_probabilities=lambda *arguments: scale * arguments[3])
        return measure_reliability(ranker, graph, calibration)

    result = measure(1)
    assert result["error"] < 0.02 < 0.2 < measure(0.5)["error"]
    assert [row["answers"] / result["queries"] for row in result["precision_at_k"]] == [1, 3, 10, 30]
    assert all(row["precision"] == pytest.approx(row["probability"], abs=0.04) for row in result["precision_at_k"])
    samples = [sample_queries(data, 50, [0], ["head", "tail"]) for data in (graph, replace(graph, test=graph.test[:9]))]
    assert np.array_equal(*samples)
