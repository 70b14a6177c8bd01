"""Ranker selection, probabilities and reasons, with a real reranker over an untrained embedding."""

import dataclasses
import itertools
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from model_fixtures import create_family_graph, create_untrained_model, run_command
from polars.testing import assert_frame_equal

import torsor
from torsor.calibration.fitting import fit_calibration
from torsor.reranking.fitting import fit_reranker

GRANDPARENT = "2"
TEST_HEADS = [f"{3 * index:03}" for index in range(120, 160)]


@pytest.fixture(scope="module")
def plain_model():
    return create_untrained_model(create_family_graph())


@pytest.fixture(scope="module")
def reranker(plain_model):
    return fit_reranker(plain_model.embedding)


@pytest.fixture(scope="module")
def model(plain_model, reranker):
    components = {
        "reranker": reranker.to_component(),
        "calibration": plain_model.calibration.to_component(),
        "reranker_calibration": fit_calibration(reranker.cross_validated, plain_model.graph).to_component(),
    }
    return torsor.Model(dataclasses.replace(plain_model.state, components=components))


def test_saved_reranker_ranks_by_default_without_fitting(model, plain_model, monkeypatch):
    monkeypatch.setattr("torsor.inference.selection.fit_reranker", None)
    monkeypatch.setattr("torsor.inference.selection.fit_calibration", None)
    result = torsor.Model(model.state).predict("360", GRANDPARENT, include_known=True, probability=True)
    assert result["tail"][0] == "362"
    expected = plain_model.score(result["head", "relation", "tail"])["score"]
    np.testing.assert_allclose(result["embedding_score"], expected, atol=1e-6)


def test_embedding_only_equals_model_without_reranker(model, plain_model):
    for call in (
        lambda model, **options: model.predict("360", GRANDPARENT, probability=True, **options),
        lambda model, **options: model.pairs(GRANDPARENT, top=5, **options),
        lambda model, **options: model.score([("360", GRANDPARENT, "362")], **options),
    ):
        assert_frame_equal(call(model, embedding_only=True), call(plain_model))
    assert model.evaluate(embedding_only=True).mrr == plain_model.evaluate().mrr < 0.2 < 0.8 < model.evaluate().mrr


def test_with_paths_fits_once_and_leaves_default_unchanged(model, plain_model, reranker, monkeypatch):
    calls = []

    def fit_slowly(embedding):
        calls.append(embedding)
        time.sleep(0.05)  # lets the other threads reach the lock
        return reranker

    monkeypatch.setattr("torsor.inference.selection.fit_reranker", fit_slowly)
    unfitted = torsor.Model(plain_model.state)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda head: unfitted.predict(head, GRANDPARENT, with_paths=True), TEST_HEADS[:4]))
    assert len(calls) == 1
    assert_frame_equal(pl.concat(results), pl.concat(model.predict(head, GRANDPARENT) for head in TEST_HEADS[:4]))
    assert_frame_equal(unfitted.predict("360", GRANDPARENT), plain_model.predict("360", GRANDPARENT))


def test_embedding_ranks_when_reranker_is_no_improvement(plain_model, monkeypatch, caplog):
    validation = SimpleNamespace(mrr=0.1, embedding_mrr=0.2, is_improvement=False)
    monkeypatch.setattr("torsor.inference.selection.fit_reranker", lambda _: SimpleNamespace(validation=validation))
    model = torsor.Model(plain_model.state)
    with caplog.at_level(logging.INFO, "torsor"):
        result = model.predict("360", GRANDPARENT, with_paths=True)
    assert_frame_equal(result, plain_model.predict("360", GRANDPARENT))
    assert "reranking did not improve the validation MRR (0.1000 against 0.2000)" in caplog.text
    assert "ranked by the embedding" in model.evaluate(with_paths=True).description


@pytest.mark.parametrize("embedding_only", [False, True])
@pytest.mark.parametrize("prior", [None, 0.5])
def test_probability_never_rises_and_equals_that_of_score(model, embedding_only, prior):
    options = {"probability": True, "prior": prior, "embedding_only": embedding_only}
    queries = [(head, GRANDPARENT, "?") for head in TEST_HEADS[:5]]
    result = model.predict(queries=queries, top=400, **options)
    assert result.select((pl.col("probability").diff().over("query") <= 0).all()).item()
    scored = model.score(result["head", "relation", "tail"], **options)
    np.testing.assert_allclose(scored["probability"], result["probability"], rtol=1e-3)
    np.testing.assert_allclose(scored["score"], result["score"], atol=1e-4)


def test_prior_implies_probability_and_scales_the_odds(model):
    low, high = (
        model.score([("360", GRANDPARENT, "100")], prior=prior, embedding_only=True)["probability"][0]
        for prior in (0.1, 0.9)
    )
    assert high / (1 - high) == pytest.approx(81 * low / (1 - low))
    assert low > 0


def test_reranked_pairs_are_the_most_probable(model):
    heads, tails = TEST_HEADS[:10], [f"{index:03}" for index in range(355, 395)]
    result = model.pairs(GRANDPARENT, heads=heads, tails=tails, top=30, include_known=True)
    scored = model.score([(h, GRANDPARENT, t) for h, t in itertools.product(heads, tails)], probability=True)
    np.testing.assert_allclose(result["probability"], scored["probability"].sort(descending=True)[:30], rtol=1e-3)
    assert result["known"][:10].all()


def test_reranked_pairs_shortlist_heads_by_embedding(model, monkeypatch):
    monkeypatch.setattr("torsor.inference.pairs._MAX_RERANKED_HEADS", 8)
    messages, queries = [], [(head, GRANDPARENT, "?") for head in TEST_HEADS]
    result = model.pairs(GRANDPARENT, heads=TEST_HEADS, top=5, announce=messages.append)
    best = model.predict(queries=queries, top=1, probability=True, embedding_only=True)
    shortlist = best.top_k(8, by=["probability", "score"])["head"]
    assert_frame_equal(result, model.pairs(GRANDPARENT, heads=shortlist, top=5))
    assert "only the 8 heads" in messages[1]


def test_reranked_relation_query_is_ordered_by_probability(model):
    result = model.predict("360", None, "362", include_known=True)
    assert result["relation"][0] == GRANDPARENT
    assert result["probability"].is_sorted(descending=True)
    assert "probability" in model.predict(queries=[("360", GRANDPARENT, "?"), ("360", "?", "362")]).columns


@pytest.mark.parametrize("query", [{"head": "360"}, {"tail": "362"}])
def test_reasons_summarise_the_paths_of_explain(model, query):
    row = model.predict(relation=GRANDPARENT, **query, top=1, include_known=True, reasons=True).row(0, named=True)
    paths = model.explain("360", GRANDPARENT, "362")
    assert row["reason"] == paths["path"][0] == "360 -[0]-> 361 -[0]-> 362"
    assert paths["rule"][0] == "X -[0]-> A -[0]-> Y"
    assert (row["support"], row["paths"]) == (paths["support"][0], len(paths))
    assert row["evidence"] == pytest.approx(paths["weight"].sum())
    assert float(row["features"].split(", ")[0].split()[-1]) > 0


def test_excluded_relation_changes_reasons_but_not_ranks(model, plain_model):
    options = {"head": "360", "relation": GRANDPARENT, "include_known": True}
    result = model.predict(**options, exclude_relations=["0"])
    assert result["tail"].to_list() == model.predict(**options)["tail"].to_list()
    assert result["reason", "evidence", "paths"].row(0) == (None, 0, 0)
    assert len(plain_model.explain("360", GRANDPARENT, "362"))
    assert plain_model.explain("360", GRANDPARENT, "362", exclude_relations="0").is_empty()


def test_examples_are_the_probable_missing_triples(model):
    # Without the test split, the grandparents that it held are missing, and follow from the parents.
    graph = dataclasses.replace(model.graph, test=model.graph.test[:0])
    state = dataclasses.replace(model.state, embedding=dataclasses.replace(model.embedding, graph=graph))
    result = torsor.Model(state).examples(2, reasons=True)
    assert result["probability"].is_sorted(descending=True)
    assert result["head"][0] in TEST_HEADS
    assert (result["relation"][0], int(result["tail"][0])) == (GRANDPARENT, int(result["head"][0]) + 2)


def test_commands_use_saved_reranker_and_state_probability_meaning(model, tmp_path, capsys):
    model.save(tmp_path)
    command = ["predict", tmp_path, "--head=360", f"--relation={GRANDPARENT}", "--include-known", "--json"]
    _, output, log = run_command(capsys, *command, "--prior=0.5", "--reasons")
    expected = model.predict("360", GRANDPARENT, include_known=True, prior=0.5, reasons=True)
    assert_frame_equal(pl.DataFrame(json.loads(output), expected.schema), expected)
    assert model.calibration.describe(0.5) in log
    assert "embedding_score" not in run_command(capsys, *command, "--embedding-only")[1]
