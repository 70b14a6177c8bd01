"""Batch independence, compilation, memory and concurrency of the ranking kernels."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from support import create_embedding, create_random_graph, create_random_tables, create_scorer

from torsor import Graph
from torsor.errors import InvalidArgumentError
from torsor.graph.filter_index import FilterIndex

ENTITY_COUNT = 700
GRAPH = create_random_graph(entities=ENTITY_COUNT, triple_count=3000)
QUERIES, CANDIDATES = GRAPH.train[::10], np.arange(ENTITY_COUNT)
KNOWN = FilterIndex([GRAPH.train], GRAPH.vocabulary)


def create_random_embedding(name, devices=1, tile=None, graph=GRAPH, dim=40):
    scorer = create_scorer(model=name, dim=dim, biases=2)
    return create_embedding(graph, scorer, create_random_tables(scorer, graph, scale=0.1), devices, tile)


def select_top_k(embedding, queries, k, known=KNOWN, candidates=CANDIDATES):
    return embedding.select_top_k(queries, [(np.arange(len(queries)), candidates)], known, k)


@pytest.fixture(scope="module", params=[("ComplEx", 1, None), ("RotationE", 2, 160)], ids=["one_tile", "sharded"])
def embedding(request):
    return create_random_embedding(*request.param)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="GPU libraries choose a summation order by shape")
@pytest.mark.parametrize("name", ["ComplEx", "RotationE", "RotH", "TransE"])
def test_scores_are_bit_identical_in_any_batch(name):
    embedding = create_random_embedding(name)
    all_scores, triple_scores = embedding.score_all(QUERIES, CANDIDATES), embedding.score_triples(QUERIES)
    for batch in (slice(5, 6), slice(7, 9), slice(20, 31), slice(100, 170)):
        np.testing.assert_array_equal(embedding.score_all(QUERIES[batch], CANDIDATES), all_scores[batch])
        np.testing.assert_array_equal(embedding.score_triples(QUERIES[batch]), triple_scores[batch])


def test_all_scoring_methods_agree(embedding):
    rng, expected = np.random.default_rng(0), embedding.score_all(QUERIES, CANDIDATES)
    subset = np.sort(rng.choice(ENTITY_COUNT, 450, replace=False))
    np.testing.assert_array_equal(embedding.score_all(QUERIES, subset), expected[:, subset])
    indices = rng.integers(len(QUERIES), size=1500)
    for candidate_count in (1, 25, 70):
        candidates = rng.integers(ENTITY_COUNT, size=(len(indices), candidate_count))
        actual = embedding.score_candidates(QUERIES[indices], candidates)
        np.testing.assert_allclose(actual, expected[indices[:, None], candidates], atol=1e-5)
    expected = embedding.score_all(GRAPH.train, CANDIDATES)[np.arange(len(GRAPH.train)), GRAPH.train[:, 2]]
    np.testing.assert_allclose(embedding.score_triples(GRAPH.train), expected, atol=1e-5)


@pytest.mark.parametrize("k", [1, 17, 200, 5000])
def test_top_k_equals_a_full_sort(embedding, k):
    scores = embedding.score_all(QUERIES, CANDIDATES)
    for row, query in zip(scores, QUERIES, strict=True):
        row[GRAPH.train[(GRAPH.train[:, :2] == query[:2]).all(1), 2]] = -np.inf
    expected_ids = np.argsort(-scores, kind="stable")[:, :k]
    actual_scores, actual_ids = select_top_k(embedding, QUERIES, k)
    np.testing.assert_array_equal(actual_scores, np.take_along_axis(scores, expected_ids, 1))
    np.testing.assert_array_equal(actual_ids[np.isfinite(actual_scores)], expected_ids[np.isfinite(actual_scores)])


def test_empty_inputs_give_empty_results(embedding):
    assert embedding.score_all(QUERIES[:0], CANDIDATES).shape == (0, ENTITY_COUNT)
    assert embedding.score_all(QUERIES, CANDIDATES[:0]).shape == (len(QUERIES), 0)
    assert embedding.score_triples(QUERIES[:0]).shape == (0,)
    assert embedding.gather_rows(CANDIDATES[:0]).shape == (0, embedding.scorer.width)
    assert select_top_k(embedding, QUERIES, 5, candidates=CANDIDATES[:0])[1].shape == (len(QUERIES), 0)


def test_nothing_compiles_after_warm_up(embedding, caplog):
    embedding.warm_up()
    with jax.log_compiles():
        for count, k, candidates in ((1, 3, CANDIDATES), (9, 50, CANDIDATES[5:90]), (50, 7, CANDIDATES[::3])):
            for queries in (QUERIES[:count], GRAPH.train[: 10 * count].astype(np.int64)):
                embedding.score_all(queries, candidates)
                embedding.score_candidates(queries, np.tile(candidates[:k], (len(queries), 1)))
                select_top_k(embedding, queries, k * count, candidates=candidates)
                embedding.geometry.find_nearest_entities(embedding.get_entity_vectors(queries[:, 0])[0], candidates, k)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


def test_concurrent_calls_give_sequential_results(embedding):
    def run_query(index):
        queries = QUERIES[index : index + 2]
        scores, ids = select_top_k(embedding, queries, 5, candidates=CANDIDATES[index % 7 :: 2])
        return scores.tolist(), ids.tolist(), embedding.score_triples(queries).tolist()

    with ThreadPoolExecutor(6) as executor:
        assert list(executor.map(run_query, range(60))) == list(map(run_query, range(60)))


def test_encoded_rows_rank_as_their_ids_do(embedding):
    queries = QUERIES[:40]
    encoded = embedding.encode_queries(queries * [0, 1, 1] - [1, 0, 0], embedding.gather_rows(queries[:, 0]))
    expected = embedding.score_all(queries, CANDIDATES)
    np.testing.assert_allclose(embedding.score_all(encoded, CANDIDATES), expected, atol=1e-6)
    np.testing.assert_array_equal(select_top_k(embedding, encoded, 3)[1], np.argsort(-expected)[:, :3])
    filtered = select_top_k(embedding, embedding.encode_queries(queries), 100)
    np.testing.assert_array_equal(filtered, select_top_k(embedding, queries, 100))
    with pytest.raises(InvalidArgumentError, match=r"entity_rows must have shape \(40, 42\)"):
        embedding.encode_queries(queries, np.zeros((40, 40)))


def test_extra_entity_scores_as_the_entity_whose_row_it_copies(embedding):
    graph = Graph.from_ids(GRAPH.train, n_entities=ENTITY_COUNT + 1)
    extended = embedding.with_extra_entities(graph, np.insert(CANDIDATES, 2, -1), embedding.gather_rows(np.array([9])))
    expected = embedding.score_all(np.array([[9, 1], [2, 4]]), CANDIDATES)[:, np.insert(CANDIDATES, 2, 9)]
    actual = extended.score_all(np.array([[2, 1], [3, 4]]), np.arange(ENTITY_COUNT + 1))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_candidates_beyond_the_cache_capacity_score_the_same(monkeypatch):
    expected = create_random_embedding("ComplEx", tile=160).score_all(QUERIES, CANDIDATES)
    monkeypatch.setattr("torsor.ranking.tiles._MAX_CACHE_BYTES_PER_DEVICE", 60_000)
    embedding = create_random_embedding("ComplEx", tile=160)
    for candidates in (CANDIDATES, CANDIDATES[:100], CANDIDATES[100:200], CANDIDATES):
        np.testing.assert_array_equal(embedding.score_all(QUERIES, candidates), expected[:, candidates])


def test_repeated_hub_query_uses_bounded_memory():
    answers, candidates = np.arange(1, 100_001), np.arange(100_100)
    graph = Graph.from_ids(np.c_[0 * answers, 0 * answers, answers], n_entities=len(candidates))
    embedding, queries = create_random_embedding("DistMult", graph=graph, dim=2), graph.train[:1024]
    known, scores = FilterIndex([graph.train], graph.vocabulary), embedding.score_all(queries[:1], candidates)[0]
    unknown = np.delete(candidates, answers)
    tracemalloc.start()
    ranks = embedding.compute_ranks(queries, [(np.arange(len(queries)), candidates)], known)
    _, ids = select_top_k(embedding, queries, 3, known, candidates)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(ranks, 1 + (scores[unknown] > scores[queries[:, 2], None]).sum(1))
    assert (ids == unknown[np.argsort(-scores[unknown])[:3]]).all()
    assert peak_bytes < 40e6  # one index per known answer for a block of 512 queries would take 410 MB
