"""Ranks, ties and protocols, with scores that each test specifies."""

import tracemalloc

import numpy as np
import pytest
from support import (
    compute_expected_score,
    create_embedding,
    create_model,
    create_random_graph,
    create_random_tables,
    create_scorer,
    create_stub_model,
)

from torsor import Graph
from torsor.evaluation import metrics
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import add_inverse_triples


def compute_tail_ranks(model, **options):
    return model.evaluate(**options).ranks.filter(side="tail")["rank"].to_list()


def create_one_query_graph(answer, entities=10):
    return Graph.from_ids([[1, 1, 2]], test=[[0, 0, answer]], n_entities=entities)


@pytest.mark.parametrize(
    ("nan_indices", "rank"), [(slice(None), 10), (9, 10), (3, 2)], ids=["all", "answer", "negative"]
)
def test_nan_score_counts_against_the_answer(nan_indices, rank):
    scores = np.arange(10.0)
    scores[nan_indices] = np.nan
    assert compute_tail_ranks(create_stub_model(create_one_query_graph(9), scores)) == [rank]
    assert metrics.compute_ranks_among(scores[9:], scores[None, :9], np.ones((1, 9), bool)) == [rank]


@pytest.mark.parametrize("answer", [0, 9])
def test_a_constant_model_gets_the_mean_rank(answer):
    assert compute_tail_ranks(create_stub_model(create_one_query_graph(answer), np.ones(10))) == [5.5]


@pytest.mark.parametrize(("name", "dim"), [("RotH", 32), ("QuatE", 200), ("RotationE", 34), ("RotatE", 20)])
def test_rounding_never_hides_ties(name, dim):
    graph = Graph.from_ids([[0, 1, 1]], test=[[i, 0, 99 - i] for i in range(0, 100, 9)])
    scorer = create_scorer(model=name, dim=dim, biases=2)
    tables = create_random_tables(scorer, graph, scale=0.1)
    tables.entities[:] = tables.entities[0]
    for tile, devices in ((1, 1), (7, 2), (100, 1)):
        model = create_model(create_embedding(graph, scorer, tables, devices, tile))
        assert set(model.evaluate().ranks["rank"]) == {50.5}
        assert devices == 1 or set(model.evaluate(protocol="ogb").ranks["rank"]) == {251}


def test_ranks_and_top_k_are_exact_on_any_mesh_and_tile():
    graph, scorer = (
        create_random_graph(entities=101, triple_count=900, held_out=40),
        create_scorer(model="RotationH", dim=8, biases=2),
    )
    tables, queries, all_queries = (
        create_random_tables(scorer, graph),
        add_inverse_triples(graph.test, 3),
        add_inverse_triples(np.vstack(list(graph.splits.values())), 3),
    )
    tables.entities[50:60] = tables.entities[50]
    scores = np.array([[compute_expected_score(scorer, tables, h, r, t) for t in range(101)] for h, r, _ in queries])
    counts = np.array(
        [
            np.bincount(add_inverse_triples(graph.train, 3)[:, 2], add_inverse_triples(graph.train, 3)[:, 1] == r, 101)
            for r in queries[:, 1]
        ]
    )
    known = np.array(
        [np.isin(np.arange(101), all_queries[(all_queries[:, :2] == query[:2]).all(1), 2]) for query in queries]
    )

    def compute_expected_ranks(scores):
        answer_scores = scores[np.arange(len(queries)), queries[:, 2], None]
        return (
            1 + ((scores > answer_scores) & ~known).sum(1) + ((scores == answer_scores) & ~known).sum(1) / 2
        ).tolist()

    for devices, tile in ((1, None), (2, 20), (4, None)):
        embedding = create_embedding(graph, scorer, tables, devices, tile)
        actual = create_model(embedding).evaluate().ranks
        assert actual["rank"].to_list() == compute_expected_ranks(scores) and actual[
            "popularity_rank"
        ].to_list() == compute_expected_ranks(counts)
        answers = FilterIndex(graph.splits.values(), graph.vocabulary)
        best = embedding.select_top_k(
            queries, list(embedding.graph.index.type_constraints.group_queries(queries)), answers, 7
        )[1]
        assert best.tolist() == np.argsort(np.where(known, np.inf, -scores), kind="stable")[:, :7].tolist()


def test_top_k_of_a_wide_tile_breaks_ties_by_id():
    scores = np.random.default_rng(0).integers(400, size=5000)
    embedding = create_stub_model(create_one_query_graph(1, 5000), scores, devices=2).embedding
    best = embedding.select_top_k(embedding.graph.test, [(np.arange(1), np.arange(5000))], None, 16)
    assert best[1][0].tolist() == np.argsort(-scores, kind="stable")[:16].tolist()


def test_memory_is_bounded_and_ranks_do_not_depend_on_tile_size():
    rng = np.random.default_rng(0)
    graph = Graph.from_ids(
        [[0, 1, 1]], test=np.c_[np.arange(256), np.zeros(256, int), rng.permutation(200_000)[:256]], n_entities=200_000
    )
    scores = rng.permutation(200_000)
    for tile in (None, 700):
        model = create_stub_model(graph, scores, tile=tile)
        tracemalloc.start()
        actual = compute_tail_ranks(model)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert actual == (200_000 - scores[graph.test[:, 2]]).tolist()
        assert peak < 512 * 200_000 / 2  # under half a byte for each score
