import csv
import resource
import unicodedata

import polars as pl
import pytest
from graph_helpers import TRIPLES, format_tsv, get_contents, get_triples, write_file
from hypothesis import example, given, settings
from hypothesis import strategies as st

from torsor.errors import OutputError, TorsorError
from torsor.graph import load_graph, split_graph, write_graph, write_table
from torsor.graph.undirected import make_undirected

EDGE_CASE_LABELS = ["head", "relation", "tail", "id", "name", '"a"', '""', "#", "=1+1", "a,b;c,d;e", "h", "r", "t", "'"]
TEXT = st.text(st.characters(exclude_categories=["Cc", "Cs", "Cf"]), min_size=1, max_size=4)
LABELS = st.sampled_from(EDGE_CASE_LABELS) | TEXT.map(lambda text: unicodedata.normalize("NFC", text).strip()).filter(
    bool
)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(LABELS, LABELS, LABELS, LABELS, st.floats(2**-20, 1e6, width=32)), min_size=1, max_size=12),
    extras=st.sets(st.sampled_from(["head_type", "tail_name", "weight"])),
)
@example(rows=[("head", "relation", "tail", "x", 1.0), ("a", "b", "c", "x", 1.0)], extras=set())
@example(rows=[("head", "relation", "tail", "x", 1.0), ("subject", "predicate", "object", "x", 1.0)], extras={"weight"})
def test_write_graph_round_trip(tmp_path_factory, rows, extras):
    frame = pl.DataFrame(rows, ["head", "relation", "tail", "head_type", "weight"], orient="row")
    frame = frame.with_columns(tail_name="head_type", tail_type="head_type")
    graph = load_graph(frame.select("head", "relation", "tail", *extras, *["tail_type"] * ("head_type" in extras)))
    assert set(get_triples(graph)) == {row[:3] for row in rows}
    split, directory = split_graph(graph), tmp_path_factory.mktemp("graph")
    write_graph(split, directory)
    assert get_contents(load_graph(directory)) == get_contents(split)


def test_plain_graph_has_three_columns_and_no_header(tmp_path):
    write_graph(load_graph(TRIPLES), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["test.tsv", "train.tsv", "valid.tsv"]
    assert (tmp_path / "train.tsv").read_bytes().decode() == format_tsv(sorted(TRIPLES))


def test_overwrite_replaces_only_outputs(tmp_path):
    write_file(tmp_path, "train.tsv", "old\tr\tgraph\n")
    write_file(tmp_path, "thesis.txt", "mine")
    graph = load_graph(TRIPLES)
    with pytest.raises(TorsorError, match="--overwrite"):
        write_graph(graph, tmp_path)
    write_graph(graph, tmp_path, overwrite=True)
    assert get_contents(load_graph(tmp_path)) == get_contents(graph)
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_only_csv_escapes_formulas(tmp_path):
    labels = ["=SUM(A1)", "+x", "-x", "@x", "-5", "a=b"]
    frame = pl.DataFrame({"head": labels, "score": -1.5})
    for name in ("t.csv", "t.tsv", "t.parquet"):
        write_table((frame[start : start + 2] for start in (0, 2, 4)), tmp_path / name)
    escaped = ["'=SUM(A1)", "'+x", "'-x", "'@x", "-5", "a=b"]
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1:] == [[text, "-1.5"] for text in escaped]
    assert pl.read_csv(tmp_path / "t.tsv", separator="\t").equals(frame)
    assert pl.read_parquet(tmp_path / "t.parquet").equals(frame)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.parquet"])
def test_failed_write_keeps_previous_file(tmp_path, name):
    def iterate_frames():
        yield pl.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    path = write_file(tmp_path, name, "old")
    with pytest.raises(KeyboardInterrupt):
        write_table(iterate_frames(), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("name", ["a.tsv", "a.parquet"])
def test_file_size_limit_raises_output_error(tmp_path, name):
    path = write_file(tmp_path, name, "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(TorsorError, match=f"Cannot write .*{name}.*too large"):
            write_table(pl.select(a=pl.int_range(100_000).hash()), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("source", "names", "message"),
    [
        (".", ["train.csv"], "contains train.csv"),
        (".", ["train.tsv"], "replace the input .*train.tsv"),
        ("test.tsv", ["test.tsv"], "replace the input .*test.tsv"),
        ("edges.tsv", ["edges.tsv", "test.txt", "train.tsv", "validation.csv"], "contains test.txt, validation.csv"),
    ],
)
def test_overwrite_never_changes_inputs_or_unrelated_files(tmp_path, source, names, message):
    files = {write_file(tmp_path, name, format_tsv(TRIPLES)): format_tsv(TRIPLES).encode() for name in names}
    with pytest.raises(OutputError, match=message):
        write_graph(split_graph(load_graph(tmp_path / source, separator="tab")), tmp_path, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_output_linked_to_input_raises(tmp_path):
    source = write_file(tmp_path, "data/train.tsv", format_tsv(TRIPLES))
    (tmp_path / "link").symlink_to(source.parent)
    with pytest.raises(OutputError, match="replace the input"):
        write_graph(load_graph(source), tmp_path / "link", overwrite=True)


def test_escaped_csv_loads_as_the_same_entities(tmp_path):
    labels = ["@alice", "'@alice", "''@alice", "=1+1", "-5", "'-5", "-x", "'tis"]
    triples = [(label, "+follows", "bob") for label in labels]
    write_table(pl.DataFrame(triples, ["head", "relation", "tail"], orient="row"), tmp_path / "pairs.csv")
    assert get_triples(load_graph(tmp_path / "pairs.csv")) == sorted(triples)


def test_undirected_relations_attributes_and_time_steps_round_trip(tmp_path):
    edges = pl.DataFrame(TRIPLES, ["head", "relation", "tail"], orient="row").with_columns(
        date=pl.Series([1, 20, 3, 4])
    )
    entities = pl.DataFrame({"id": ["aspirin", "ulcer"], "description": ['A "drug".', None]})
    graph = make_undirected(load_graph(edges, entities=entities), ["causes"])
    write_graph(graph, tmp_path)
    loaded = load_graph(tmp_path)
    assert (get_contents(loaded), loaded.undirected_relations) == (get_contents(graph), ("causes",))
    assert loaded.vocabulary.attributes["description"].drop_nulls().to_list() == ['A "drug".']
    assert sorted(loaded.dates.tolist()) == [1, 3, 4, 4, 20, 20]
