"""Vector files, their reduction, and the relation maps."""

import gzip

import numpy as np
import polars as pl
import pytest
from text_helpers import ITEM_COUNT, create_catalogue_graph, create_category_vectors, create_vocabulary

from torsor.errors import DataError, LimitExceededError
from torsor.graph import Vocabulary
from torsor.reranking.features import text_fitting
from torsor.reranking.features.text import create_text_features
from torsor.text.vector_files import read_entity_vectors
from torsor.text.vectors import EntityVectors, create_entity_vectors

RELATIONS = pl.DataFrame({"label": ["r"]})
VOCABULARY = Vocabulary.from_tables(pl.DataFrame({"label": ["007", "7", "b"]}), RELATIONS)
TYPED = Vocabulary.from_tables(pl.DataFrame({"label": ["1", "1", "2"], "type": ["drug", "gene", "gene"]}), RELATIONS)
LABELS, VECTORS = ["b", "other", "007"], [[1.0, 2.0], [3.0, 4.0], [5.0, -0.5]]


def write_file(path, content):
    if isinstance(content, str):
        path.write_bytes(gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode())
    elif path.suffix == ".npz":
        np.savez(path, **content)
    else:
        pl.DataFrame(content).write_parquet(path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.npz", {"labels": LABELS, "vectors": VECTORS}),
        ("v.parquet", {"label": LABELS, "name": LABELS, "vector": VECTORS}),
        ("v.parquet", {"x": [1, 3, 5], "id": LABELS, "y": [2.0, 4.0, -0.5]}),
        ("v.tsv.gz", "b\t1\t2\nother\t3\t4\n007\t5\t-5e-1\n"),
        ("v.csv", '\ufeffid,0,1\r\n"b",1,2\r\nother,3,4\r\n007,5,-0.5\r\n'),
        ("v.csv", "drug,x,y\nb,1,2\nother,3,4\n007,5,-0.5"),
        ("v.txt", "3 2\nb 1 2 \nother 3 4 \n007 5 -0.5 \n"),
    ],
)
def test_formats_give_the_same_vectors(tmp_path, name, content):
    ids, vectors = read_entity_vectors(write_file(tmp_path / name, content), VOCABULARY)
    assert ids.tolist() == [2, 0] and vectors.tolist() == [VECTORS[0], VECTORS[2]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.tsv", "", "not a valid file"),
        ("v.tsv", "b\n7\n", "one vector for each"),
        ("v.tsv", "b\t1\t2\n7\t3\n", "'7' has a missing or non-finite"),
        ("v.tsv", "b\tnan\n7\t3\n", "'b' has a missing or non-finite"),
        ("v.tsv", "b\t1\n7\tx\n", "not a valid file"),
        ("v.tsv", "b\t1\n7\t2\nb\t3\n", "'b' has several vectors"),
        ("v.tsv", "x\t1\ny\t2\n", "No label .* 'x'.* '007'"),
        ("v.tsv", "b\t1\n7\t1\n", "different vectors"),
        ("v.npz", "text", "not a valid file"),
        ("v.npz", {"vectors": VECTORS}, "labels and vectors"),
        ("v.npz", {"labels": np.array(LABELS, object), "vectors": VECTORS}, "not a valid file"),
        ("v.npz", {"labels": LABELS[:2], "vectors": VECTORS}, "one vector for each"),
        ("v.parquet", {"id": ["b", "7"], "vector": [[1.0], [1.0, 2.0]]}, "not a valid file"),
    ],
)
def test_invalid_files_are_rejected(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        read_entity_vectors(write_file(tmp_path / name, content), VOCABULARY)


def test_dimension_is_limited(tmp_path):
    with pytest.raises(LimitExceededError, match="8,193"):
        read_entity_vectors(write_file(tmp_path / "v.npz", {"labels": LABELS, "vectors": np.eye(3, 8193)}), VOCABULARY)


def test_label_of_several_types_needs_its_type(tmp_path):
    with pytest.raises(DataError, match="type:label"):
        read_entity_vectors(write_file(tmp_path / "v.tsv", "1\t1\n2\t2\n"), TYPED)
    with pytest.raises(DataError, match="several vectors"):
        read_entity_vectors(write_file(tmp_path / "v.tsv", "gene:2\t1\n2\t2\n"), TYPED)
    table = {"id": ["1", "2"], "type": ["gene", "gene"], "x": [1, 2]}
    for path in write_file(tmp_path / "v.tsv", "gene:1\t1\n2\t2\n"), write_file(tmp_path / "v.parquet", table):
        assert read_entity_vectors(path, TYPED)[0].tolist() == [1, 2]


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_reduction_keeps_centred_cosines_and_saved_vectors_follow_labels(scale):
    supplied = np.random.default_rng(0).normal(3, 1, (4, 300))
    vectors = create_entity_vectors(create_vocabulary([None] * 5), None, (np.arange(4), np.float32(scale * supplied)))
    centred = supplied - supplied.mean(0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    assert vectors.values.shape == (5, 256) and not vectors.values[4].any()
    assert np.float32(vectors.values[:4] @ vectors.values[:4].T) == pytest.approx(centred @ centred.T, abs=2e-3)
    other = Vocabulary.from_tables(pl.DataFrame({"label": ["a", "e0002"]}), RELATIONS)
    values = EntityVectors.from_arrays(vectors.to_arrays(), None).bind_vocabulary(other).values
    assert not values[0].any() and np.array_equal(values[1], vectors.values[2])


def create_features(graph, values):
    vectors = create_entity_vectors(graph.vocabulary, None, (np.arange(len(values)), values))
    return create_text_features(graph.vocabulary, False, vectors)


def compute_accuracy(text, triples):
    categories = np.arange(ITEM_COUNT, text.vocabulary.n_entities)
    scores = text.scorers[0].score_all(triples[:, 0], np.ones(len(triples), int), categories)
    return np.mean(categories[scores.argmax(1)] == triples[:, 2])


def test_map_generalises_to_entities_without_triples():
    graph = create_catalogue_graph()
    text = create_features(graph, create_category_vectors())
    assert (
        compute_accuracy(text_fitting.fit_relation_maps(text, graph.train, [], np.array([1, 2]), 0), graph.test) > 0.9
    )


def test_fold_map_has_not_memorised_its_hidden_triples():
    graph = create_catalogue_graph()
    noise = np.random.default_rng(0).normal(size=(graph.vocabulary.n_entities, 16)).astype(np.float32)
    folds = np.split(graph.train[:300], 3)
    text = text_fitting.fit_relation_maps(create_features(graph, noise), graph.train, folds, np.array([1, 2]), 0)
    for index, hidden in enumerate(folds):
        fold_text = text_fitting.select_fold_features(text, index)
        assert len(fold_text.scorers) == 1
        assert compute_accuracy(fold_text, hidden) < 0.1 and compute_accuracy(fold_text, graph.train[300:]) > 0.25
