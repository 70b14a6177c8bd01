"""Exported vectors, indexes and nearest neighbours, against NumPy and Faiss."""

import json
from urllib.parse import unquote

import faiss
import numpy as np
import polars as pl
import pytest
from model_fixtures import create_clinic_graph, create_untrained_model

from torsor import TorsorError, load_graph

# One model for each comparator and each shape of query.
CASES = {
    "ComplEx": {"biases": 2, "separate": True},
    "RotationE": {"biases": 1, "reciprocals": False},
    "MuRP": {"curvature": "relation", "initial_curvature": 0.5},
    "MetricE": {"biases": 2},
    "PairRE": {"biases": 1},
    "RotatE": {},
    "TransH": {"biases": 1},
}


def normalise(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def map_to_ball(x, c=0.5):
    return normalise(x) * np.tanh(c**0.5 * np.linalg.norm(x, axis=-1, keepdims=True)) / c**0.5


def compute_ball_distance(x, y, c=0.5):
    gaps = (1 - c * (x * x).sum(-1)) * (1 - c * (y * y).sum(-1))
    return np.arccosh(1 + 2 * c * ((x - y) ** 2).sum(-1) / gaps) / c**0.5


DISTANCES = {
    "ComplEx": lambda x, y: 1 - normalise(y) @ normalise(x),
    "RotationE": lambda x, y: np.linalg.norm(x - y, axis=-1),
    "MetricE": lambda x, y: np.linalg.norm(x - y, axis=-1),
    "TransH": lambda x, y: np.linalg.norm(x - y, axis=-1),
    "MuRP": lambda x, y: compute_ball_distance(map_to_ball(x), map_to_ball(y)),
    "PairRE": lambda x, y: np.abs(normalise(x) - normalise(y)).sum(-1),
    "RotatE": lambda x, y: np.hypot((x - y)[:, :4], (x - y)[:, 4:]).sum(-1),
}


@pytest.fixture(scope="module")
def models():
    return {name: create_untrained_model(create_clinic_graph(), name, **options) for name, options in CASES.items()}


def get_entity_rows(model):
    return np.asarray(model.embedding.weights.entities)


@pytest.mark.parametrize("name", CASES)
def test_similar_uses_the_comparator_distance(models, name):
    drugs = get_entity_rows(models[name])[12:32, :8].astype(float)
    distances = DISTANCES[name](drugs[3], drugs)
    expected, actual = np.argsort(distances)[1:6], models[name].similar("drug 3", top=5)
    assert actual["entity"].to_list() == [f"{i:05}" for i in expected]
    np.testing.assert_allclose(actual["distance"], distances[expected], rtol=1e-4)


def search_index(directory, query_index):
    """Return the labels of the ten keys that Faiss ranks first."""
    queries, keys = (np.load(directory / f"{name}.npy") for name in ("queries", "keys"))
    metric = json.loads((directory / "export.json").read_text())["metric"]
    index = faiss.IndexFlat(keys.shape[1], {"l1": faiss.METRIC_L1, "inner product": faiss.METRIC_INNER_PRODUCT}[metric])
    index.add(keys)
    labels = pl.read_csv(directory / "keys.tsv", separator="\t", infer_schema=False, quote_char=None)["label"]
    return labels.gather(index.search(queries[query_index, None], 10)[1][0]).to_list()


def predict_heads(model, disease):
    return model.predict(None, "treats", f"disease {disease}", include_known=True)["head"].to_list()


@pytest.mark.parametrize("name", [name for name in CASES if name != "RotatE"])
def test_exact_index_ranks_as_the_model_does(models, name, tmp_path):
    manifest = models[name].export_index(tmp_path, "treats", answers="head")
    assert manifest["exact"] and manifest["recall@10"] == 1
    assert search_index(tmp_path, 4) == predict_heads(models[name], 4)


def test_rotate_index_ranks_by_euclidean_distance_and_reports_its_recall(models, tmp_path):
    model = models["RotatE"]
    manifest = model.export_index(tmp_path, "treats", answers="head")
    rows = get_entity_rows(model).astype(float)
    entities = rows[:, :4] + 1j * rows[:, 4:]
    rotation = np.exp(1j * np.asarray(model.embedding.weights.relations)[5])  # the reciprocal of "treats"
    overlaps = []
    for disease in range(12):
        expected = np.linalg.norm(entities[disease] * rotation - entities[12:32], axis=1).argsort()[:10]
        actual = search_index(tmp_path, disease)
        assert actual == [f"{drug:05}" for drug in expected]
        overlaps.append(len({*actual} & {*predict_heads(model, disease)}) / 10)
    assert not manifest["exact"]
    assert manifest["recall@10"] == pytest.approx(np.mean(overlaps))


def test_biases_in_the_ball_make_an_index_approximate(tmp_path):
    manifest = create_untrained_model(create_clinic_graph(200), "RotH", biases=2).export_index(tmp_path, "treats")
    assert not manifest["exact"]
    assert 0.8 < manifest["recall@10"] < manifest["recall@100"] == 1


def test_parquet_holds_both_vectors_and_the_biases(models, tmp_path):
    models["ComplEx"].export(tmp_path)
    table = pl.read_parquet(tmp_path / "vectors.parquet")
    assert table.select("label", "name", "type").equals(create_clinic_graph().vocabulary.entities)
    actual = np.column_stack([table["vector"].to_numpy(), table["head_bias"], table["tail_bias"]])
    np.testing.assert_array_equal(actual, get_entity_rows(models["ComplEx"]))
    with pytest.raises(TorsorError, match="not empty"):
        models["ComplEx"].export(tmp_path)
    with pytest.raises(TorsorError, match="not hyperbolic"):
        models["ComplEx"].export(tmp_path, ball=True, overwrite=True)


@pytest.mark.parametrize("ball", [False, True])
def test_coordinates_match_the_manifest(models, ball, tmp_path, monkeypatch):
    monkeypatch.setattr("torsor.export.formats.BLOCK_FLOATS", 160)
    models["MuRP"].export(tmp_path, format="numpy", ball=ball)
    manifest, tangent = json.loads((tmp_path / "export.json").read_text()), get_entity_rows(models["MuRP"])
    assert (manifest["coordinates"], manifest["curvature"]) == ("ball" if ball else "tangent", pytest.approx(0.5))
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), map_to_ball(tangent) if ball else tangent, atol=1e-6)


def test_word2vec_preserves_special_characters_in_labels(tmp_path):
    model = create_untrained_model(load_graph([("nan", "r", "NA"), ("007", "r", 'a "b" c'), ("5%20", "r", "2,4-D")]))
    model.export(tmp_path, format="word2vec")
    header, *lines = (line.split() for line in (tmp_path / "vectors.txt").read_text().splitlines())
    assert header == ["6", "8"]
    assert [unquote(line[0]) for line in lines] == model.graph.vocabulary.entities["label"].to_list()
    np.testing.assert_array_equal(np.array([line[1:] for line in lines], np.float32), get_entity_rows(model))
