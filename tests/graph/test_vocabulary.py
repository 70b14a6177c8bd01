import numpy as np
import polars as pl
import pytest
from graph_helpers import get_triples, write_file

from torsor.errors import TorsorError, UnknownNameError
from torsor.graph import Graph, Vocabulary, load_graph


def create_vocabulary(entities, relations=(("r", "Treats"),)):
    return Vocabulary.from_tables(
        pl.DataFrame(entities, ["label", "name", "type"], orient="row"),
        pl.DataFrame(relations, ["label", "name"], orient="row"),
    )


TYPED = create_vocabulary(
    [("1", "Aspirin|ASA", "drug"), ("1", "cold", "a:disease"), ("2", "Cold", "gene"), ("é", "", "gene")]
)


def test_types_are_contiguous_id_ranges():
    assert (TYPED.types, TYPED.type_starts.tolist()) == (("a:disease", "drug", "gene"), [0, 1, 2, 4])
    assert TYPED.get_type_ids([[3, 0], [1, 2]]).tolist() == [[2, 0], [1, 2]]
    assert TYPED.describe_ids([1], "tail").to_dicts() == [
        {"tail": "1", "tail_name": "Aspirin|ASA", "tail_type": "drug"}
    ]


def test_find_entity_id_by_label_type_and_name():
    ids = [TYPED.find_entity_id(text) for text in ("2", "a:disease:1", "drug:1", "asa", " ASPIRIN ", "e\u0301")]
    assert ids == [2, 0, 1, 1, 1, 3]
    assert (TYPED.find_entity_id("1", types=[1, 2]), TYPED.find_entity_id("cold", types=[2])) == (1, 2)
    assert TYPED.find_relation_id("treats") == TYPED.find_relation_id("r") == 0


def test_lookup_errors_list_candidates():
    with pytest.raises(TorsorError, match="'a:disease:1' or 'drug:1'"):
        TYPED.find_entity_id("1")
    with pytest.raises(TorsorError, match="Did you mean 'Treats'"):
        TYPED.find_relation_id("Traets")
    with pytest.raises(TorsorError, match=r"Unknown entity 'elephnat'\. Did you mean 'elephant'"):
        load_graph("animals").vocabulary.find_entity_id("elephnat")
    large = Graph.from_ids([[0, 0, 250_000]]).vocabulary
    for text, message in (("123456x", "Did you mean '123456'"), ("", "Unknown"), ("\udcff", "Unknown")):
        with pytest.raises(TorsorError, match=message):
            large.find_entity_id(text)


def test_map_ids_matches_label_and_type():
    untyped = create_vocabulary([("1", None, None), ("2", "two", None), ("9", None, None)], [("q", None), ("r", None)])
    assert [ids.tolist() for ids in untyped.map_ids_to(TYPED)] == [[-1, 2, -1], [-1, 0]]
    assert TYPED.map_ids_to(untyped)[0].tolist() == [-1, -1, 1, -1]
    assert TYPED.map_ids_to(create_vocabulary([("1", None, "drug")]))[0].tolist() == [-1, 0, -1, -1]
    with pytest.raises(TorsorError, match="'1' has several types"):
        TYPED.union(untyped)


def test_union_keeps_names_and_copies_types():
    both = create_vocabulary([("2", None, None), ("9", "nine", None)], [("q", None)]).union(TYPED)
    assert both.entities.rows() == [*TYPED.entities.rows(), ("9", "nine", "unknown")]
    assert both.relations.rows() == [("q", None), ("r", "Treats")]


def test_unsorted_vocabulary_raises():
    with pytest.raises(TorsorError, match="sorted"):
        Vocabulary(TYPED.entities.reverse(), TYPED.relations)


def test_ids_are_independent_of_split(tmp_path):
    for name, (train, test) in {"one": ("z\tr\tb", "a\tq\tz"), "two": ("a\tq\tz", "z\tr\tb")}.items():
        write_file(tmp_path, f"{name}/train.txt", train)
        write_file(tmp_path, f"{name}/test.txt", test)
    assert load_graph(tmp_path / "one").vocabulary == load_graph(tmp_path / "two").vocabulary


def test_from_ids_preserves_ids():
    graph = Graph.from_ids([[10, 1, 2], [2, 0, 9], [10, 1, 2]], test=[[0, 0, 1]], n_entities=12)
    assert (graph.train.tolist(), graph.train.dtype) == ([[2, 0, 9], [10, 1, 2]], np.int32)
    assert (get_triples(graph, "test"), graph.vocabulary.n_entities) == ([("00", "0", "01")], 12)
    with pytest.raises(TorsorError, match="below 5"):
        Graph.from_ids([[0, 0, 5]], n_entities=5)
    with pytest.raises(TorsorError, match="limit"):
        Graph.from_ids([[0, 0, 2**31]])


def test_find_entity_id_resolves_only_among_requested_types():
    rows = [("D1", "epilepsy syndrome", "disease"), ("D2", "asthma", "disease"), ("S1", "Epilepsy", "side effect")]
    vocabulary = create_vocabulary([*rows, ("asthma", None, "side effect")])
    assert vocabulary.find_entity_id("epilepsy") == 2
    for text in ("epilepsy", "S1", "side effect:S1"):
        with pytest.raises(UnknownNameError, match="type side effect, but type disease is expected") as caught:
            vocabulary.find_entity_id(text, [0])
        assert ("epilepsy syndrome" in caught.value.suggestions) == (text == "epilepsy")
        assert "Epilepsy" not in caught.value.suggestions
    # A label of the wrong type does not hide a name of the right type.
    assert (vocabulary.find_entity_id("asthma"), vocabulary.find_entity_id("asthma", [0])) == (3, 1)


def test_attributes_stay_aligned_through_sorting_and_union():
    relations = pl.DataFrame({"label": ["r"]})
    first = Vocabulary.from_tables(pl.DataFrame({"label": ["c", "a"], "description": ["C", None]}), relations)
    entities = pl.DataFrame({"label": ["c", "b", "a"], "description": ["other", "B", "A"], "note": ["x", None, None]})
    second = Vocabulary.from_tables(entities, relations, ["description", "note"])
    assert first.attributes.rows() == [(None,), ("C",)]
    assert first.union(second).attributes.rows() == [("A", None), ("B", None), ("C", "x")]
    assert TYPED.union(TYPED).attributes is None
