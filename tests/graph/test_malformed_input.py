"""Malformed and ambiguous input to the project's own parsers gives a `TorsorError`, a note or the correct result."""

import io
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
from graph_helpers import write_file

from torsor.errors import DataError, InvalidArgumentError, LimitExceededError
from torsor.graph import load_graph, split_graph
from torsor.graph.sources.pickles import read_torch_file
from torsor.inference.filters import filter_entities
from torsor.text.vector_files import read_entity_vectors

GRAPH = load_graph([("x^2", "r", "b"), ("b", "r", "café")])


def write_rows(directory, rows):
    return write_file(directory, "a.tsv", rows.replace(" ", "\t").replace(",", "\n"))


@pytest.mark.parametrize(
    "rows",
    [
        "Drug Effect Illness,Aspirin treats Headache,Ibuprofen causes Nausea",
        "person link city,Alice LIVES_IN Paris,Bob WORKS_IN Rome",
    ],
)
def test_short_file_with_a_first_row_in_another_case_is_rejected(tmp_path, rows):
    with pytest.raises(DataError, match=r"line 1: .*may be a header.*--no-header"):
        load_graph(write_rows(tmp_path, rows))
    assert len(load_graph(write_rows(tmp_path, rows), header=False).train) == 3


@pytest.mark.parametrize(
    ("rows", "is_ambiguous"),
    [
        ("drug effect illness,aspirin treats headache,ibuprofen treats fever", True),
        ("Alice knows Bob,dog is_a animal,cat is_a animal", True),
        ("Von Nach,Bonn Ulm", True),
        ("alice knows bob,carol knows dan", False),
        ("Alice Knows Bob,Bob likes Carol,Carol likes Dan", False),
        ("alice knows bob", False),
    ],
)
def test_short_file_loads_with_a_note_if_its_first_row_may_be_a_header(tmp_path, rows, is_ambiguous):
    graph = load_graph(write_rows(tmp_path, rows))
    assert len(graph.train) == rows.count(",") + 1
    assert any("may be a header" in note for note in graph.notes) == is_ambiguous
    assert not any("may be a header" in note for note in load_graph(write_rows(tmp_path, rows), header=False).notes)


@pytest.mark.parametrize("fractions", [0.8, [0.8, None, 0.2], [10**400, 1, 1]])
def test_invalid_fractions_are_rejected(fractions):
    with pytest.raises(InvalidArgumentError, match="fractions must be"):
        split_graph(GRAPH, fractions=fractions)


def test_date_may_be_followed_only_by_a_time():
    columns = {"head": ["a", "b"], "relation": "r", "tail": ["b", "c"], "date": ["2024-01-01", "2024-03-01"]}
    graph = load_graph(pl.DataFrame(columns))
    for after in ("2024-01-31T12:00:00Z", "2024-01-31 12:00", "20240131"):
        assert len(split_graph(graph, after=after).train) == 1
    with pytest.raises(InvalidArgumentError, match="after must be a date"):
        split_graph(graph, after="2024-01-311")


def test_filter_values_are_normalised_and_may_hold_undecodable_bytes():
    vocabulary, ids = GRAPH.vocabulary, np.arange(3)
    assert filter_entities(vocabulary, ids, {"label": ["CAFE\u0301"]}).tolist() == [vocabulary.find_entity_id("café")]
    with pytest.raises(InvalidArgumentError, match="No candidate"):
        filter_entities(vocabulary, ids, {"label": ["caf\udce9"]})


def test_pickled_scalar_is_limited(tmp_path):
    items = 0x1950A86A20F9469CFC6C, 1001, {}, np.str_("x" * 1000)
    path = write_file(tmp_path, "a.pt", b"".join(pickle.dumps(item, 4) for item in items))
    with pytest.raises(DataError, match="a scalar has over"):
        read_torch_file(path, path)


@pytest.mark.parametrize("text", ["x^2 1 0\nb 0 1\n", "2 2\r\nx^2 1 0 \r\nb 0 1 \r\n", "\ufeffx^2,1,0\nb,0,1"])
def test_text_vectors_are_read(tmp_path, text):
    ids, vectors = read_entity_vectors(write_file(tmp_path, "a.txt", text.encode()), GRAPH.vocabulary)
    assert GRAPH.vocabulary.entities["label"][ids].to_list() == ["x^2", "b"] and vectors.tolist() == [[1, 0], [0, 1]]


def create_npy(dtype, shape, data=b""):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": dtype, "fortran_order": False, "shape": shape})
    return buffer.getvalue() + data


@pytest.mark.parametrize(
    ("create_content", "error_type", "message"),
    [
        (lambda: create_npy("<f4", (2, 2**45)), DataError, "too short"),
        (lambda: create_npy("<U0", (2**45,)), DataError, "too short"),
        (lambda: create_npy("<c8", (2, 2), bytes(32)), DataError, "real numbers"),
        (lambda: create_npy("<f4", (2, 2)).replace(b"}", b"("), DataError, "not a valid file"),
        (lambda: create_npy("<f4", (2, 2**24), bytes(2**27)), LimitExceededError, "expands"),
    ],
    ids=["forged shape", "zero item size", "complex", "malformed header", "decompression bomb"],
)
def test_invalid_array_of_vectors_is_rejected(tmp_path, create_content, error_type, message):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.npy", create_npy("|S1", (2,), b"ab"))
        archive.writestr("vectors.npy", create_content())
    with pytest.raises(error_type, match=message):
        read_entity_vectors(tmp_path / "a.npz", GRAPH.vocabulary)


def test_corrupt_compressed_vectors_are_rejected_or_unchanged(tmp_path):
    path, error_count = tmp_path / "a.npz", 0
    np.savez_compressed(path, labels=["x^2", "b"], vectors=np.eye(2))
    content = path.read_bytes()
    for index in range(0, len(content), 3):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x55]) + content[index + 1 :])
        try:
            assert read_entity_vectors(path, GRAPH.vocabulary)[1].tolist() == [[1, 0], [0, 1]]
        except (DataError, LimitExceededError):
            error_count += 1
    assert error_count > 50
