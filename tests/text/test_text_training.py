"""Training with text and vectors, as a user runs it."""

import json
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from model_fixtures import run_command
from text_helpers import create_catalogue_graph, create_category_vectors, remove_descriptions

import torsor
from torsor.errors import DataError, InvalidArgumentError, MissingDependencyError, ModelFormatError
from torsor.graph import write_graph
from torsor.io.components import Component
from torsor.pipelines import stages
from torsor.pipelines.text import collect_text_options, prepare_text
from torsor.reranking import fitting
from torsor.reranking.features.text import create_text_features
from torsor.reranking.state import RerankerState
from torsor.text.encoder import load_encoder

pytestmark = pytest.mark.usefixtures("quick_compiles")

GRAPH = create_catalogue_graph()
OPTIONS = {"model": "DistMult", "dim": 8, "epochs": 1, "progress": False}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "model"


@pytest.fixture(scope="module")
def model(output_directory):
    return torsor.train(GRAPH, rerank=True, out=output_directory, **OPTIONS)


def test_descriptions_are_used_by_default_and_survive_saving(model, output_directory):
    loaded = torsor.load(output_directory)
    assert loaded.record["reranking"]["text"] == ["names", "descriptions"]
    assert loaded.evaluate().mrr == model.evaluate().mrr > 0.9 > 0.2 > model.evaluate(embedding_only=True).mrr


def test_new_entity_is_ranked_by_its_description(model):
    category = GRAPH.vocabulary.entities.row(-1, named=True)
    entities = pl.DataFrame({"id": ["a"], "name": ["new"], "description": [f"a kind of {category['name']}"]})
    assert model.with_extra_facts(entities=entities).predict("a", "is_a", top=1)["tail"].item() == category["label"]


def test_command_line_saves_supplied_vectors_in_the_model(tmp_path, capsys):
    path, labels = tmp_path / "vectors.npz", GRAPH.vocabulary.entities["label"].to_list()
    np.savez(path, labels=labels, vectors=create_category_vectors())
    write_graph(GRAPH, tmp_path / "graph")
    options = "--model", "DistMult", "--dim", 8, "--epochs", 1, "--no-text", "--entity-vectors", path, "--json"
    summary = json.loads(run_command(capsys, "train", tmp_path / "graph", "--out", tmp_path / "model", *options)[1])
    assert summary["reranking"]["text"] == ["entity vectors"] and summary["test"]["mrr"] > 0.7
    path.unlink()
    loaded = torsor.load(tmp_path / "model")
    assert loaded.evaluate().mrr == pytest.approx(summary["test"]["mrr"])
    component = loaded.state.components["reranker"]
    arrays = {**component.arrays, "text.vectors.values": component.arrays["text.vectors.values"][:-1]}
    with pytest.raises(ModelFormatError, match="entity vectors"):
        RerankerState.from_component(Component(component.metadata, arrays), loaded.graph.vocabulary)


@pytest.mark.parametrize(("text_mrr", "expected"), [(0.4, "graph"), (0.5, "graph"), (0.6, "text")])
def test_text_is_kept_only_if_it_improves_validation(model, monkeypatch, text_mrr, expected):
    fitted = model.selector.select_ranker().reranker

    def create_reranker(mrr):
        return fitting.Reranker(model.embedding, replace(fitted.state, validation=fitted.validation._replace(mrr=mrr)))

    rerankers = {"graph": create_reranker(0.5), "text": create_reranker(text_mrr)}
    monkeypatch.setattr(fitting, "_fit_networks", lambda *arguments: rerankers["text" if arguments[-1] else "graph"])
    assert (
        fitting.fit_reranker(model.embedding, text=create_text_features(GRAPH.vocabulary, True)) is rerankers[expected]
    )


@pytest.mark.parametrize(
    ("graph", "text", "expected"),
    [
        (GRAPH, None, ("names", "descriptions")),
        (GRAPH, False, None),
        (remove_descriptions(GRAPH), None, None),
        (remove_descriptions(GRAPH), True, ("names",)),
    ],
)
def test_text_option_selects_sources(graph, text, expected):
    features = prepare_text(graph.vocabulary, collect_text_options(text, None, None), progress=False)
    assert (features and features.sources) == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"text": "yes"}, InvalidArgumentError, "text must be"),
        ({"text": True, "rerank": False}, InvalidArgumentError, "--no-rerank"),
        ({"text": False, "text_encoder": "name"}, InvalidArgumentError, "--no-text"),
        ({"entity_vectors": np.eye(2)}, InvalidArgumentError, "entity_vectors must be"),
        ({"entity_vectors": "absent.npz"}, DataError, "no file absent.npz"),
        ({"text_encoder": "name"}, MissingDependencyError, r"\[text\]"),
    ],
)
def test_invalid_options_fail_before_training(monkeypatch, options, error, message):
    load_encoder.cache_clear()
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    monkeypatch.setattr(stages.EmbeddingStage, "train", lambda *_, **__: pytest.fail("Training started."))
    with pytest.raises(error, match=message):
        torsor.train(GRAPH, **OPTIONS, **options)


def test_resuming_with_other_text_options_is_rejected(model, output_directory):
    with pytest.raises(InvalidArgumentError, match=r"text \(was None, now False\)"):
        torsor.train(GRAPH, out=output_directory, resume=True, text=False)


def test_query_report_says_that_text_was_used(model, output_directory, tmp_path, capsys):
    query = "--head", "e0599", "--relation", "is_a"
    assert run_command(capsys, "report", output_directory, *query, "--out", tmp_path / "report.html")[0] == 0
    assert "Text was used (names, descriptions)" in (tmp_path / "report.html").read_text()
