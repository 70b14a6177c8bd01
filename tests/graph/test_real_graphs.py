"""The readers on real graphs. Tests with the fixture `shared_data` need files that the repository cannot include."""

import csv
import gzip
import hashlib
import json
import re

import networkx as nx
import numpy as np
import polars as pl
import pyoxigraph
import pytest
from graph_helpers import get_triples, write_file

from torsor.errors import TorsorError
from torsor.graph import audit, load_graph, read_triples
from torsor.graph.sources import builtin


def test_bundled_graph_has_documented_content():
    graph = load_graph("Animals")
    report = audit(graph)
    assert (report.splits, report.warnings()) == ({"train": 29_348, "valid": 1_630, "test": 1_630}, [])
    triples = {triple for split in graph.splits for triple in get_triples(graph, split)}
    assert {("dog", "kind_of", "mammal"), ("dog", "member_of", "Canis"), ("bird", "has_part", "wing")} <= triples
    directory = builtin.fetch_builtin_graph("animals")
    assert sum(path.stat().st_size for path in directory.iterdir()) <= 300_000
    assert "Princeton University" in (directory / "LICENSE").read_text()


@pytest.fixture(scope="module")
def animal_triples():
    """The bundled graph's test split, parsed without Torsor."""
    content = gzip.decompress((builtin.fetch_builtin_graph("animals") / "test.tsv.gz").read_bytes())
    return sorted(tuple(line.split("\t")) for line in content.decode().splitlines())


def write_with_csv_module(path, triples):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([(":END_ID", ":TYPE", ":START_ID"), *(triple[::-1] for triple in triples)])


def create_frame(triples):
    return pl.DataFrame(triples, ["subject", "predicate", "object"], orient="row")


def create_network(triples):
    return nx.MultiDiGraph((head, tail, {"label": relation}) for head, relation, tail in triples)


WRITERS = {
    "neo4j.csv": write_with_csv_module,
    "kgx.jsonl": lambda path, triples: create_frame(triples).write_ndjson(path),
    "rows.json": lambda path, triples: create_frame(triples).write_json(path),
    "kgx.parquet": lambda path, triples: create_frame(triples).write_parquet(path),
    "graph.graphml.gz": lambda path, triples: nx.write_graphml(create_network(triples), path),
    "node-link.json": lambda path, triples: path.write_text(json.dumps(nx.node_link_data(create_network(triples)))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_from_independent_writer_loads_same_triples(tmp_path, animal_triples, name):
    WRITERS[name](tmp_path / name, animal_triples)
    assert get_triples(load_graph(tmp_path / name)) == animal_triples


@pytest.mark.parametrize("suffix", ["nt", "nq", "ttl", "trig", "rdf", "jsonld"])
def test_rdf_syntax_loads_same_triples(tmp_path, animal_triples, suffix):
    expected = [tuple(f"http://example.org/{label}" for label in triple) for triple in animal_triples]
    statements = (pyoxigraph.Triple(*map(pyoxigraph.NamedNode, triple)) for triple in expected)
    pyoxigraph.serialize(statements, tmp_path / f"a.{suffix}")
    assert get_triples(load_graph(tmp_path / f"a.{suffix}")) == expected


def test_real_graph_in_head_tail_relation_order_is_rejected(tmp_path, animal_triples):
    path = write_file(tmp_path, "a.txt", "".join(f"{h}\t{t}\t{r}\n" for h, r, t in animal_triples))
    with pytest.raises(TorsorError, match="--columns 1,3,2"):
        load_graph(path)


def test_wn18rr_audit_reports_unseen_and_symmetric_triples(shared_data):
    report = audit(load_graph(shared_data / "wn18rr"))
    assert (report.entities, report.splits) == (40_943, {"train": 86_835, "valid": 3_034, "test": 3_134})
    assert (report.held_out["test"].unseen, report.held_out["test"].mirrored) == (210, 1_086)
    assert "_derivationally_related_form" in report.symmetric


def test_codex_has_false_triples_names_and_expected_checksums(shared_data):
    graph = load_graph(shared_data / "codex-s")
    assert {split: len(rows) for split, rows in graph.false_triples.items()} == {"valid": 1_827, "test": 1_828}
    assert graph.vocabulary.find_relation_id("Cause of death") == graph.vocabulary.find_relation_id("P509")
    for download in builtin.DOWNLOADS["codex-s"]:
        compressed = (shared_data / "codex-s" / download.file_name).with_suffix(".tsv.gz").read_bytes()
        assert hashlib.sha256(gzip.decompress(compressed)).hexdigest() == download.sha256


def test_kgx_and_sif_files_match_csv_module(shared_data):
    paths = [*shared_data.glob("formats/kgx/*edges*"), *shared_data.glob("formats/sif/*")]
    assert len(paths) == 7
    for path in paths:
        text = (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode()
        rows = list(csv.reader(text.splitlines(), delimiter="," if path.suffix == ".csv" else "\t"))
        names = ("subject", "predicate", "object") if "subject" in rows[0] else ("source", "metaedge", "target")
        if names[0] in rows[0]:
            rows = [[row[rows[0].index(name)] for name in names] for row in rows[1:]]
        assert set(get_triples(load_graph(path))) == set(map(tuple, rows)), path.name


def test_rdf_files_match_pyoxigraph(shared_data):
    # An ontology is converted, so its statements are not its edges.
    paths = [path for path in shared_data.glob("formats/rdf/*") if "someValuesFrom" not in path.read_text()]
    assert len(paths) == 4
    for path in paths:
        links = [quad.triple for quad in pyoxigraph.parse(path=path) if not isinstance(quad.object, pyoxigraph.Literal)]
        named = {tuple(node.value for node in link) for link in links if "_:" not in str(link)}
        found = get_triples(load_graph(path))
        assert len(found) == len(set(links)), path.name
        assert named <= set(found), path.name


def test_w3c_n_triples_syntax_suite(shared_data):
    directory = shared_data / "formats" / "w3c-ntriples"
    manifest = (directory / "manifest.ttl").read_text()
    cases = re.findall(r"TestNTriples(Positive|Negative)Syntax.*?mf:action\s+<(.*?)>", manifest, re.DOTALL)
    assert len(cases) > 60
    for outcome, name in cases:
        if outcome == "Positive":
            assert read_triples(directory / name).columns == ["head", "relation", "tail"]
        else:
            with pytest.raises(TorsorError, match=f"{name} cannot be read as N-Triples: .*line"):
                read_triples(directory / name)


@pytest.mark.parametrize("container", ["legacy", "zipped"])
def test_ogb_replica_has_typed_negatives(shared_data, container, tmp_path, monkeypatch):
    monkeypatch.setenv("TORSOR_CACHE", str(tmp_path))
    graph = load_graph(shared_data / "ogb-layout" / f"biokg-small-{container}.zip")
    vocabulary = graph.vocabulary
    assert vocabulary.type_starts.tolist() == [0, 10_687, 21_220, 66_305, 83_804, 93_773]
    assert [len(part) for part in graph.splits.values()] == [14_445, 100, 100]
    assert get_triples(graph, "test")[0] == ("C0027651", "disease-protein", "4057")
    negatives = graph.stored_negatives["test"].rows("tail", 0, 100)
    assert (negatives.shape, negatives.dtype) == ((100, 500), np.int32)
    assert negatives[0, 0] == vocabulary.find_entity_id("protein:5127")
    assert (vocabulary.get_type_ids(negatives) == vocabulary.get_type_ids(graph.test[:, 2:])).all()
