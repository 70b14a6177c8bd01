"""`torsor.update` learns new triples, resolves names as `predict` does, and keeps the graph's properties."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pipeline_helpers import train_model
from support import get_tables

import torsor
from torsor.errors import DataError
from torsor.graph.undirected import make_undirected
from torsor.inference.matching import match_labels
from torsor.io.components import Component

pytestmark = pytest.mark.usefixtures("quick_compiles")

COLUMNS = ["head", "relation", "tail", "head_type", "tail_type"]


def list_triples(graph):
    return set(graph.to_frame(graph.train).select(COLUMNS).rows())


@pytest.fixture(scope="module")
def typed_model():
    entities = [("1", "Aspirin", "drug"), ("2", "Twin", "drug"), ("3", "Twin", "drug"), ("1", "SCN1A", "gene")]
    entities += [("D1", "epilepsy syndrome", "disease"), ("S1", "Epilepsy", "effect")]
    rows = [(label, "binds", "1", "drug", "gene") for label in "123"]
    rows += [("1", "treats", "D1", "drug", "disease"), ("1", "causes", "S1", "drug", "effect")]
    rows += [("1", "resembles", "2", "drug", "drug")]
    rows += [("1", "affects", "D1", "drug", "disease"), ("1", "affects", "S1", "drug", "effect")]
    graph = torsor.load_graph(
        pl.DataFrame(rows, COLUMNS, orient="row"), entities=pl.DataFrame(entities, ["id", "name", "type"], orient="row")
    )
    return train_model(make_undirected(graph, ["resembles"]), split=False, epochs=1)


@pytest.mark.parametrize(
    ("freeze", "options"), [(True, {"optimiser": "adam", "learning_rate": 0.03, "devices": 2}), (False, {})]
)
def test_update_learns_new_entities_and_relations(tmp_path, freeze, options):
    triples = [(f"p{i}", "visits", f"town{i % 4}-{j}") for i in range(24) for j in range(6)]
    old = train_model(triples, epochs=60, dim=16, check_every=0, **options)
    before = get_tables(old.embedding)
    test_triple = old.graph.to_frame(old.graph.test[:1]).select("head", "relation", "tail").row(0)
    additions = [("a newcomer", "visits", f"town2-{j}") for j in range(5)] + [("p0", "adores", "p1"), test_triple]
    torsor.update(old, additions, freeze=freeze, epochs=40, out=tmp_path, progress=False)
    new = torsor.load(tmp_path)
    assert new.predict(head="a newcomer", relation="visits", top=1)["tail"].item() == "town2-5"
    assert len(new.graph.test) == len(old.graph.test) - 1
    entity_ids, relation_ids = old.graph.vocabulary.map_ids_to(new.graph.vocabulary)
    after = get_tables(new.embedding)
    assert np.array_equal(after.entities[entity_ids], before.entities) == freeze
    assert np.array_equal(after.relations[[*relation_ids, *relation_ids + 2]], before.relations) == freeze
    assert all(map(np.array_equal, get_tables(old.embedding), before))
    with pytest.raises(DataError, match="nothing to learn"):
        torsor.update(new, additions, progress=False)


@pytest.mark.parametrize(
    ("row", "expected", "created_count"),
    [
        (("Cenobamate", "binds", "SCN1A"), ("Cenobamate", "binds", "1", "drug", "gene"), 1),
        (("aspirin", "Treats", "gout"), ("1", "treats", "gout", "drug", "disease"), 1),
        (("1", "binds", "1"), ("1", "binds", "1", "drug", "gene"), 0),
        (("drug:2", "inhibits", "SCN1A"), ("2", "inhibits", "1", "drug", "gene"), 0),
        (("Aspirin", "treats", "Epilepsy", "Drug", "disease"), ("1", "treats", "Epilepsy", "drug", "disease"), 1),
        (("Aspirin", "costs", "1", "drug", "price"), ("1", "costs", "1", "drug", "price"), 1),
    ],
)
def test_names_are_resolved_and_types_inferred(typed_model, row, expected, created_count):
    additions = torsor.load_graph(pl.DataFrame([row], COLUMNS[: len(row)], orient="row"))
    matched = match_labels(typed_model.embedding, additions)
    assert list_triples(matched) == {expected}
    assert matched.vocabulary.n_entities == typed_model.graph.vocabulary.n_entities + created_count


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("Aspirin", "treats", "epilepsy")], "type effect.*epilepsy syndrome"),
        ([("Twin", "treats", "D1")], "matches 2 entities"),
        ([("Aspirin", "affects", "gout")], "'gout' cannot be inferred.*disease or effect"),
        ([("Aspirin", "binds", "X"), ("X", "treats", "D1")], "'X' cannot be inferred.*no type in common"),
        ([("Aspirin", "costs", "little")], "'little' cannot be inferred"),
    ],
)
def test_unresolvable_rows_are_rejected_and_nothing_is_written(typed_model, tmp_path, rows, message):
    with pytest.raises(DataError, match=message):
        torsor.update(typed_model, rows, out=tmp_path / "new", progress=False)
    assert not (tmp_path / "new").exists()


def test_update_mirrors_undirected_relations_and_keeps_components(typed_model, tmp_path):
    model = torsor.Model(replace(typed_model.state, components={"extra": Component({"value": 1})}))
    torsor.update(model, [("Cenobamate", "resembles", "Aspirin")], freeze=True, out=tmp_path, progress=False)
    updated = torsor.load(tmp_path)
    added = {row[:3] for row in list_triples(updated.graph) - list_triples(model.graph)}
    assert added == {("Cenobamate", "resembles", "1"), ("1", "resembles", "Cenobamate")}
    assert updated.graph.undirected_relations == ("resembles",)
    assert updated.state.components["extra"].metadata == {"value": 1}
