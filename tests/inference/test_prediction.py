"""`predict`, `pairs`, `score` and `examples` with the embedding as the ranker."""

import dataclasses
import inspect
import itertools
import logging
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from model_fixtures import create_clinic_graph, create_untrained_model, replace_graph
from polars.testing import assert_frame_equal
from support import create_random_graph, create_typed_graph

import torsor
from torsor.embeddings.model import EmbeddingModel
from torsor.errors import DataError, InvalidArgumentError, UnknownNameError
from torsor.graph import Graph
from torsor.graph.undirected import make_undirected
from torsor.inference.popularity import flag_popular_answers
from torsor.rules import mining
from torsor.scoring.weights import unpack_parameters


@pytest.fixture(scope="module")
def model():
    return create_untrained_model(create_clinic_graph(), devices=2)


def compute_expected_scores(model, directed_relation, entities, answers):
    """DistMult in float64."""
    embedding = model.embedding
    vector = unpack_parameters(embedding.scorer, *map(np.asarray, embedding.weights[1:]))["vector"][directed_relation]
    left, right = (embedding.gather_rows(np.array(ids)).astype(float) for ids in (entities, answers))
    return (left * np.asarray(vector)) @ right.T


def get_known_triples(model):
    return {tuple(row) for split in model.graph.splits.values() for row in split.tolist()}


def test_tail_query_returns_best_new_entities_of_relation_type(model):
    scores = compute_expected_scores(model, 2, [14], range(12))[0]
    expected = [tail for tail in np.argsort(-scores) if (14, 2, tail) not in get_known_triples(model)]
    result = model.predict("drug 2", "treats", top=100)
    assert len(expected) == 9  # one triple of each split is filtered
    assert result["tail_name"].to_list() == [f"disease {tail}" for tail in expected]
    assert result["rank"].to_list() == list(range(1, 10))
    assert result["degree"].to_list() == [(model.graph.train[:, ::2] == tail).sum() for tail in expected]
    assert "embedding_score" not in result.columns
    np.testing.assert_allclose(result["score"], scores[expected], atol=1e-6)


def test_head_query_scores_with_reciprocal_and_returns_forward_triples(model):
    result = model.predict(relation="treats", tail="00004", top=20, include_known=True)
    order = np.argsort(-compute_expected_scores(model, 5, [4], range(12, 32))[0])
    assert result["head"].to_list() == [f"{index:05}" for index in order]
    assert result.select("relation", "tail_type").unique().rows() == [("treats", "disease")]
    assert result["known"].to_list() == [(12 + index, 2, 4) in get_known_triples(model) for index in order]


def test_relation_query_returns_new_relations_that_match_types(model):
    result = model.predict("drug 7", None, "disease 0")
    scores = {name: compute_expected_scores(model, r, [19], [0]).item() for r, name in ((1, "eases"), (2, "treats"))}
    assert result["relation"].to_list() == sorted(scores, key=scores.get, reverse=True)
    assert result["degree"].null_count() == 2
    assert model.predict("drug 7", None, "disease 7")["relation"].to_list() == ["eases"]


def test_candidate_list_resolves_among_relation_types(model):
    result = model.predict("drug 2", "treats", candidates=iter(["00009", "disease 8", "disease 2"]))
    assert sorted(result["tail_name"]) == ["disease 8", "disease 9"]


def test_candidate_list_gives_each_query_only_its_own_types(model):
    queries = [("drug 2", "treats", "?"), ("drug 2", "binds", "?"), ("?", "treats", "disease 0")]
    result = model.predict(queries=queries, candidates=["disease 9", "gene 5"])
    assert result.select("query", "tail_name").rows() == [(0, "disease 9"), (1, "gene 5")]


def test_explicit_candidate_type_overrides_constraints_with_warning(model, caplog):
    assert set(model.predict("drug 2", "treats", candidates="Gene")["tail_type"]) == {"gene"}
    assert "No training triple of the relation has type 'Gene'" in caplog.text


def test_query_entity_is_not_its_own_new_answer(model):
    assert "drug 2" not in model.predict("drug 2", "treats", candidates="drug", top=20)["tail_name"]
    assert "drug 2" in model.predict("drug 2", "treats", candidates="drug", top=20, include_known=True)["tail_name"]


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.predict(relation="treats", tail="gene 3"),
        lambda model: model.predict(queries=[("?", "treats", "gene 3")]),
        lambda model: model.predict("drug 2", "treats", candidates=["gene 3"]),
        lambda model: model.score([("drug 2", "treats", "gene 3")]),
        lambda model: model.explain("drug 2", "treats", "gene 3"),
        lambda model: model.pairs("treats", tails=["gene 3"]),
    ],
)
def test_entity_of_wrong_type_is_rejected(model, call):
    with pytest.raises(UnknownNameError, match="disease"):
        call(model)


def test_unique_label_of_wrong_type_is_rejected(model):
    rows = [("00002", "treats", "00019")]  # only a drug has this label
    with pytest.raises(UnknownNameError, match="Row 1"):
        model.score(rows)
    assert model.score(rows, keep_unknown=True)["status"].to_list() == ["wrong tail type"]


def test_type_combination_absent_from_training_is_rejected():
    train = [("a", 0, "r", "b", 0), ("c", 0, "r", "d", 0)]
    model = create_untrained_model(create_typed_graph(dict.fromkeys("abcd", 1), [train]))
    for call in (lambda: model.score([("a:000", "r", "d:000")]), lambda: model.explain("a:000", "r", "d:000")):
        with pytest.raises(InvalidArgumentError, match="head of type 'a' and a tail of type 'd'"):
            call()


def test_type_columns_must_match_relation(model):
    row = {"head": "00002", "relation": "treats", "tail": "00003", "head_type": "drug", "tail_type": "disease"}
    assert model.score(pl.DataFrame([row])).select("head_name", "tail_name").row(0) == ("drug 2", "disease 3")
    with pytest.raises(InvalidArgumentError, match="takes a head of type 'drug', got 'gene'"):
        model.score(pl.DataFrame([row | {"head_type": "gene"}]))


def test_resolved_entity_is_logged(model, caplog):
    with caplog.at_level(logging.INFO, "torsor"):
        model.predict(relation="treats", tail="DISEASE 4")
    assert caplog.messages == ["Using tail '00004' (disease 4, type disease).", "No text was used."]


def test_only_hub_answer_is_flagged_popular(model):
    result = model.predict(relation="treats", tail="disease 0", top=20)
    assert result.filter("popular")["head_name"].to_list() == ["drug 0"]


def test_popularity_rank_skips_known_answers():
    hubs = [(100 + entity, 0, hub) for hub in range(15) for entity in range(40 - hub)]
    rare = [(99, 0, answer) for answer in range(200, 300)]
    graph = Graph.from_ids(hubs + rare + [(98, 0, hub) for hub in range(5)])
    queries = np.array([(97, 0, 12), (98, 0, 12), (97, 0, 12), (97, 0, 200)])
    known = graph.index.get_filter_index(queries)
    flags = flag_popular_answers(graph, queries, np.array([1, 1, 13, 500]), np.arange(300), known)
    assert flags.tolist() == [False, True, True, False]


def test_popularity_memory_is_linear_for_repeated_hub_query():
    graph = Graph.from_ids([(0, 0, tail) for tail in range(2, 20_000)] + [(head, 0, 1) for head in range(2, 50)])
    queries = np.tile([0, 0, 1], (1000, 1))
    known = graph.index.get_filter_index(queries)
    tracemalloc.start()
    flags = flag_popular_answers(graph, queries, np.ones(1000, int), np.arange(20_000), known)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert flags.all()
    assert peak_bytes < 10_000_000  # one id for each row and known answer would take 160 MB


def test_mixed_queries_keep_order_for_any_block_size(model, monkeypatch):
    queries = [
        ("?", "treats", "00003"),
        ("drug 7", "?", "disease 0"),
        ("00002", "binds", "?"),
        ("drug 0", "eases", "?"),
    ]
    singles = [model.predict(*(None if cell == "?" else cell for cell in row), top=3) for row in queries]
    expected = pl.concat(frame.with_columns(pl.col("query") + index) for index, frame in enumerate(singles))
    assert_frame_equal(model.predict(queries=queries, top=3), expected)
    monkeypatch.setattr("torsor.inference.prediction.BLOCK_ROWS", 6)
    monkeypatch.setattr("torsor.graph.index._MAX_INDEXED_TRIPLES", 0)
    blocks = list(model.stream(queries, top=3))
    assert len(blocks) == 2
    assert_frame_equal(pl.concat(blocks), expected)


@pytest.mark.parametrize("block_rows", [2, 1000])
def test_keep_unknown_gives_unresolved_queries_a_status(model, monkeypatch, block_rows):
    monkeypatch.setattr("torsor.inference.prediction.BLOCK_ROWS", block_rows)
    queries = [("nobody", "treats", "?"), ("drug 2", "treats", "?"), ("?", "cures", "x"), ("?", "treats", "gene 1")]
    result = model.predict(queries=queries, top=2, keep_unknown=True)
    assert result.select("query", "rank", "status").rows() == [
        (0, None, "unknown head"),
        (1, 1, "ok"),
        (1, 2, "ok"),
        (2, None, "unknown relation"),
        (3, None, "wrong tail type"),
    ]
    assert result["head"][0] == "nobody"
    assert result["tail"][1:3].to_list() == model.predict("drug 2", "treats", top=2)["tail"].to_list()


def test_score_rejects_unknown_label_or_gives_status(model):
    rows = [("drug 2", "treats", "disease 2"), ("drug 1x", "treats", "disease 1"), ("drug 3", "treats", "disease 9")]
    with pytest.raises(UnknownNameError, match=r"Row 2: .*'drug 1x'.* Did you mean 'drug 1") as raised:
        model.score(rows)
    assert raised.value.suggestions
    result = model.score(rows, keep_unknown=True)
    assert result.select("status", "known").rows() == [("ok", True), ("unknown head", None), ("ok", False)]
    assert result["head"][1] == "drug 1x"
    expected = compute_expected_scores(model, 2, [14, 15], [2, 9]).diagonal()
    np.testing.assert_allclose(result["score"][::2], expected, atol=1e-6)
    assert model.score(rows[1:2], keep_unknown=True)["score"].to_list() == [None]


def test_score_is_independent_of_batch_and_thread(model):
    first, second = ("drug 2", "treats", "disease 5"), ("drug 9", "binds", "gene 1")
    expected = model.score([first])["score"][0]
    assert model.score([second])["score"][0] != expected
    assert model.score([second] * 1500 + [first])["score"][-1] == expected
    with ThreadPoolExecutor(2) as executor:
        assert set(executor.map(lambda _: model.score([first])["score"][0], range(8))) == {expected}


def test_pairs_equal_brute_force_and_score_only_relation_types(monkeypatch):
    rows = np.random.default_rng(1).normal(0, 0.3, (1000, 8))
    rows[100:103] *= 5  # these heads have many of the best pairs, which takes a second, deeper pass
    model, messages, candidate_counts = create_untrained_model(create_clinic_graph(100, 200, 700), rows=rows), [], set()
    select_top_k = EmbeddingModel.select_top_k

    def record_candidates(embedding, queries, groups, known, k):
        candidate_counts.update(len(candidates) for _, candidates in groups)
        return select_top_k(embedding, queries, groups, known, k)

    monkeypatch.setattr(EmbeddingModel, "select_top_k", record_candidates)
    monkeypatch.setattr("torsor.inference.pairs._BLOCK_PAIRS", 10_000)
    result = model.pairs("treats", top=100, announce=messages.append)
    scores, known = compute_expected_scores(model, 2, range(100, 300), range(100)), get_known_triples(model)
    new = [(h, t) for h, t in itertools.product(range(200), range(100)) if (100 + h, 2, t) not in known]
    expected = sorted(new, key=lambda pair: -scores[pair])[:100]
    assert [(int(head), int(tail)) for head, tail in result.select("head", "tail").rows()] == expected
    assert result["head"].value_counts()["count"].max() > 7
    assert candidate_counts == {100}
    assert "20,000 pairs" in messages[0]


@pytest.mark.parametrize("top", [1, 15, 1000])
def test_undirected_pair_is_listed_once_with_its_higher_score(top):
    model = create_untrained_model(make_undirected(create_random_graph(), ["0"]))
    scores, known = compute_expected_scores(model, 0, range(30), range(30)), get_known_triples(model)
    combine = itertools.combinations_with_replacement if model.graph.index.has_self_loops[0] else itertools.combinations
    new = [(a, b) for a, b in combine(range(30), 2) if (a, 0, b) not in known]
    expected = sorted(new, key=lambda pair: -max(scores[pair], scores[pair[::-1]]))[:top]
    assert [tuple(sorted(map(int, row))) for row in model.pairs("0", top=top)["head", "tail"].rows()] == expected


def test_uncalibrated_examples_are_new_varied_and_ordered_by_softmax_share(model):
    result = model.examples(4)
    assert result.columns == ["head", "relation", "tail", "score"]
    assert model.score(result.drop("score"))["known"].to_list() == [False] * 4
    assert len({*result["head"], *result["tail"]}) == 8
    shares = []
    for head, relation, tail, score in result.rows():
        lists = model.predict(head, relation)["score"], model.predict(None, relation, tail)["score"]
        scores = next(scores for scores in lists if scores[0] == pytest.approx(score, abs=1e-6))
        shares.append(np.exp(score) / scores.exp().sum())
    assert shares == sorted(shares, reverse=True)


def test_example_reasons_of_all_relations_are_mined_once(model, monkeypatch):
    tables, mine_rounds = [], mining._mine_rounds
    monkeypatch.setattr(mining, "_mine_rounds", lambda *a: tables.append(mine_rounds(*a)) or tables[-1])
    result = replace_graph(model, dataclasses.replace(model.graph, valid=model.graph.valid[:0])).examples(reasons=True)
    assert len(tables) == 1 and result["relation"].n_unique() > 1 and result["paths"].sum() > 0
    for row in result.iter_rows(named=True):
        paths = model.explain(row["head"], row["relation"], row["tail"])["path"]
        assert row["reason"] == next(iter(paths), None)


def test_examples_omit_an_entity_whose_only_triple_of_the_relation_is_held_out(model):
    graph, eases = model.graph, model.graph.vocabulary.find_relation_id("eases")
    valid = np.int32([[15, eases, 6]])  # so that only this relation is queried
    before = replace_graph(model, dataclasses.replace(graph, valid=valid)).examples(40)
    test = np.int32([[drug, eases, 0] for drug in range(12, 32) if drug != 15])
    after = replace_graph(model, dataclasses.replace(graph, valid=valid, test=test)).examples(40)
    assert before["head"].n_unique() > 5 and set(after["head"]) <= {"drug 3"}


def test_example_queries_do_not_depend_on_test_split(model, monkeypatch):
    recorded, select_top_k = [], EmbeddingModel.select_top_k
    monkeypatch.setattr(EmbeddingModel, "select_top_k", lambda *a: recorded.append(a[1]) or select_top_k(*a))
    model.examples()
    replace_graph(model, dataclasses.replace(model.graph, test=np.int32([[20, 0, 35]]))).examples()
    np.testing.assert_array_equal(*recorded)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"relation": None}, InvalidArgumentError, "Give two of"),
        ({"head": None}, InvalidArgumentError, "use `pairs`"),
        ({"head": None, "relation": None, "queries": [("?", "treats", "?")]}, InvalidArgumentError, "Row 1: a query"),
        ({"relation": "treat"}, UnknownNameError, "Did you mean 'treats'"),
        ({"top": 0}, InvalidArgumentError, "Invalid top: .* 1, got 0"),
        ({"prior": 1.0}, InvalidArgumentError, "Invalid prior"),
        ({"candidates": "genes"}, UnknownNameError, "Unknown type"),
        ({"candidates": []}, InvalidArgumentError, "empty"),
        ({"keep_unknown": True}, InvalidArgumentError, "table of queries"),
        ({"with_paths": True, "embedding_only": True}, InvalidArgumentError, "at most one"),
        ({"probability": True}, DataError, "validation"),
        ({"with_paths": True}, DataError, "validation"),
        ({"exclude_relations": ["bind"]}, UnknownNameError, "Did you mean 'binds'"),
    ],
)
def test_invalid_prediction_request_names_its_cause(model, options, error, message):
    with pytest.raises(error, match=message):
        model.predict(**{"head": "drug 2", "relation": "treats"} | options)


TABLE_ARGUMENTS = "extra_facts", "graph", "queries", "triples"  # these accept a list
VALID_ARGUMENTS = {
    "evaluate": {},
    "predict": {"head": "drug 2", "relation": "treats"},
    "pairs": {"relation": "treats"},
    "score": {"triples": [("drug 2", "treats", "disease 1")]},
    "query": {"pattern": "?drug treats ?disease"},
    "examples": {},
    "explain": {"head": "drug 2", "relation": "treats", "tail": "disease 1"},
    "similar": {"entity": "drug 2"},
    "export": {"out": "out"},
    "export_index": {"out": "out", "relation": "treats"},
    "save": {"path": "out"},
}


@pytest.mark.parametrize("method_name", VALID_ARGUMENTS)
@pytest.mark.parametrize("value", [object(), 2.5, b"bytes", [["nested"]]], ids=["object", "float", "bytes", "list"])
def test_every_argument_of_wrong_type_raises_invalid_argument_error(model, method_name, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    method = getattr(model, method_name)
    for name in inspect.signature(method).parameters:
        if not (isinstance(value, list) and name in TABLE_ARGUMENTS):
            with pytest.raises(InvalidArgumentError, match=f"Invalid {name}:"):
                method(**VALID_ARGUMENTS[method_name] | {name: value})


def test_stream_and_load_validate_arguments_immediately(model):
    with pytest.raises(InvalidArgumentError, match="Unknown parameter 'tops'"):
        model.stream([("drug 2", "treats", "?")], tops=3)
    with pytest.raises(InvalidArgumentError, match="Invalid path"):
        torsor.load(None)


def test_numpy_and_polars_arguments_are_accepted(model):
    result = model.predict(
        np.str_("drug 2"), "treats", top=np.int64(1), include_known=np.True_, candidates=pl.Series(["disease 2"])
    )
    assert result["known"].to_list() == [True]
