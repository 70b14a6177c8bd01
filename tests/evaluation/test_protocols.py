"""Evaluation protocols and metrics, on models with fixed scores."""

import dataclasses

import numpy as np
import polars as pl
import pytest
from support import (
    create_random_graph,
    create_stub_model,
    create_typed_graph,
)

from torsor import Graph, TorsorError, load_graph
from torsor.evaluation import metrics
from torsor.evaluation.negatives import sample_negative_entities
from torsor.graph import StoredNegatives
from torsor.graph.filter_index import FilterIndex
from torsor.graph.type_constraints import TypeConstraints


def get_tail_ranks(model, **options):
    return model.evaluate(**options).ranks.filter(side="tail")["rank"].to_list()


def test_answers_of_every_split_are_filtered():
    graph = Graph.from_ids([[0, 0, 1]], [[0, 0, 2]], [[0, 0, 3], [0, 0, 4]])
    assert get_tail_ranks(create_stub_model(graph, [0, 4, 3, 2, 1])) == [1, 1]
    assert get_tail_ranks(create_stub_model(Graph.from_ids([[1, 0, 2]], test=[[0, 0, 4]]), [0, 4, 3, 2, 1])) == [4]


def test_summarise_ranks_matches_known_values():
    ranks = pl.DataFrame(
        {"rank": [1.0, 2, 4], "popularity_rank": 2.0, "embedding_rank": 4.0, "leaked": [True, False, False]}
    )
    result = metrics.summarise_ranks(ranks).row(0, named=True)
    values = [
        result[name]
        for name in ("mean_rank", "mrr", "hits@1", "hits@3", "popularity_mrr", "embedding_mrr", "unleaked_mrr")
    ]
    assert values == pytest.approx([2.333, 0.5833, 1 / 3, 2 / 3, 0.5, 0.25, 0.375], abs=1e-3)


def test_typed_protocol_restricts_candidates():
    train = [("drug", 0, "treats", "disease", 0), ("gene", 0, "in", "gene", 1)]
    test = [("drug", 1, "treats", "disease", 1), ("drug", 2, "treats", "gene", 5)]
    graph = create_typed_graph({"drug": 3, "disease": 4, "gene": 50}, [train, [], test])
    model = create_stub_model(graph, [0] * 7 + [1] * 50)
    typed = model.evaluate()
    assert typed.protocol == "typed" and typed.ranks["rank"].to_list() == [2.5, 5, 2, 2]
    assert typed.ranks["popularity_rank"].to_list() == [3, 5, 2.5, 2.5]
    assert get_tail_ranks(model, protocol="filtered") == [54, 25.5]


def test_negatives_are_uniform_over_unknown_answers():
    graph = Graph.from_ids([[0, 0, t] for t in (0, 2, 3, 7)] + [[1, 0, t] for t in range(8)])
    types, known = TypeConstraints(graph.train, graph.vocabulary), FilterIndex([graph.train], graph.vocabulary)
    negatives = sample_negative_entities(
        np.array([[1, 0, 0], [0, 0, 0], [5, 0, 0]]), types, known, 4000, np.random.default_rng(0)
    )
    assert set(negatives[0]) == {-1} and set(negatives[2]) == set(range(8))
    assert np.bincount(negatives[1], minlength=8) / 1000 == pytest.approx([0, 1, 0, 0, 1, 1, 1, 0], abs=0.1)


def test_ogb_protocol_uses_stored_negatives_unfiltered():
    graph = Graph.from_ids([[0, 0, 5]], test=[[0, 0, 3]], n_entities=7)
    local = {"tail": np.uint16([[0, 3, 4, 5]]), "head": np.uint16([[0, 0, 1, 1]])}
    stored = StoredNegatives(local, {"tail": np.int32([1]), "head": np.int32([1])})
    result = create_stub_model(
        dataclasses.replace(graph, stored_negatives={"test": stored}), [1, 0, 2, 3, 3, 5, 6], devices=2
    ).evaluate()
    assert result.protocol == "ogb" and "stored" in result.description and result.ranks["rank"].to_list() == [3.5, 3]
    assert "not OGB's own" in create_stub_model(graph, np.arange(7)).evaluate(protocol="ogb").description


def test_random_model_scores_chance_under_paired_protocol():
    result = create_stub_model(
        create_random_graph(400, 3, 100, 2000), np.random.default_rng(0).normal(size=400)
    ).evaluate(protocol="paired")
    assert result.chance_mrr == 0.75 and result.mrr == pytest.approx(0.75, abs=0.02)
    assert result.mrr == pytest.approx((1 + result.hits(1)) / 2, abs=0.002)


def test_threshold_is_fitted_on_supplied_validation_negatives():
    graph = Graph.from_ids([[0, 0, 1]], [[0, 0, 6], [0, 0, 7]], [[1, 0, 7], [1, 0, 6], [1, 0, 3], [1, 0, 0]])
    false = {"valid": np.int32([[2, 0, 4], [2, 0, 2]]), "test": np.int32([[2, 0, 7], [2, 0, 4], [2, 0, 1]])}
    result = (
        create_stub_model(dataclasses.replace(graph, false_triples=false), np.arange(8) - 1.5)
        .evaluate(classify=True)
        .classification
    )
    assert result["above_zero"] == pytest.approx(
        {"threshold": 0, "precision": 3 / 5, "recall": 3 / 4, "accuracy": 4 / 7}
    )
    assert result["fitted_on_valid"] == pytest.approx(
        {"threshold": 3.5, "precision": 2 / 3, "recall": 1 / 2, "accuracy": 4 / 7}
    )


def test_external_triples_are_matched_by_label():
    model = create_stub_model(load_graph([("a", "r", "b"), ("b", "r", "c")]), [0, 2, 1])
    result = model.evaluate([("a", "r", "z"), ("a", "r", "c")])
    assert result.queries == 4 and result.unseen == 1
    assert result.ranks.filter(side="tail").select("tail", "rank").rows() == [("c", 1), ("z", 4)]


def test_evaluating_trained_triples_raises():
    graph = create_random_graph()
    model, everything = create_stub_model(graph, np.arange(30)), Graph.from_ids(np.vstack(list(graph.splits.values())))
    assert model.evaluate(everything).ranks.equals(model.evaluate().ranks)
    for other in (Graph.from_ids(graph.test, test=graph.train), Graph.from_ids(graph.train[:50], n_entities=30)):
        with pytest.raises(TorsorError, match="was trained on"):
            model.evaluate(other)
    assert "no test" in model.evaluate(split="train").description
    assert create_stub_model(dataclasses.replace(graph, test=graph.train[:5]), np.arange(30)).evaluate().leaked == 5
