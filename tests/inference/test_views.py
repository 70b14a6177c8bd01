"""Views answer with extra facts or on another graph, and `where` limits answers by their attributes."""

import dataclasses
import json

import jax
import numpy as np
import polars as pl
import pytest
from model_fixtures import create_clinic_graph, create_family_graph, create_untrained_model, run_command
from polars.testing import assert_frame_equal

import torsor
from torsor.embeddings.extrapolation import RowRegression
from torsor.errors import DataError, InvalidArgumentError, UnknownNameError
from torsor.graph import Graph
from torsor.reranking.fitting import fit_reranker

PARENT, NOISE, GRANDPARENT = "012"
NEW_FAMILY = [("0-child", PARENT, "0-parent"), ("0-parent", PARENT, "0-grandparent")]
FAMILIES = [(f"{name}{i}", PARENT, f"{other}{i}") for i in range(60) for name, other in ("ab", "bc")]
GRANDPARENTS = [(f"a{i}", GRANDPARENT, f"c{i}") for i in range(60)]


def write_rows(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def model():
    plain = create_untrained_model(create_family_graph())
    components = {"reranker": fit_reranker(plain.embedding).to_component()}
    return torsor.Model(dataclasses.replace(plain.state, components=components))


@pytest.fixture(scope="module")
def extended(model):
    return model.with_extra_facts(NEW_FAMILY)


@pytest.fixture(scope="module")
def other_graph(tmp_path_factory):
    directory = tmp_path_factory.mktemp("other")
    write_rows(directory / "train.tsv", FAMILIES + GRANDPARENTS[:30])
    write_rows(directory / "valid.tsv", GRANDPARENTS[30:40])
    write_rows(directory / "test.tsv", [*GRANDPARENTS[40:], ("a59", GRANDPARENT, "c0")])
    return directory


@pytest.fixture(scope="module")
def foreign(model, other_graph):
    return model.with_graph(other_graph)


@pytest.fixture(scope="module")
def clinic():
    graph = create_clinic_graph()
    approved = [str(index % 2 == 0) if 12 <= index < 32 else None for index in range(40)]
    attributes = pl.DataFrame({"approved": approved, "phase": [str(index % 3) for index in range(40)]})
    vocabulary = dataclasses.replace(graph.vocabulary, attributes=attributes)
    return create_untrained_model(dataclasses.replace(graph, vocabulary=vocabulary))


def test_new_entities_are_queries_and_candidates(model, extended):
    assert extended.predict("0-child", GRANDPARENT, top=1)["tail"].item() == "0-grandparent"
    answers = extended.predict(relation=GRANDPARENT, tail="0-grandparent", top=1, reasons=True, probability=True)
    assert answers["head"].item() == "0-child"
    assert "0-parent" in answers["reason"].item()
    assert "paths" in answers["features"].item()
    with pytest.raises(UnknownNameError):
        model.predict("0-child", GRANDPARENT)


def test_known_entities_keep_their_embedding_although_their_ids_change(model, extended):
    triples = model.graph.to_frame(model.graph.test).select("head", "relation", "tail")
    assert extended.graph.vocabulary.find_entity_id("360") != model.graph.vocabulary.find_entity_id("360")
    assert_frame_equal(extended.score(triples, embedding_only=True), model.score(triples, embedding_only=True))


def test_views_share_compiled_kernels_but_not_results(model, caplog):
    def predict(view):
        return view.predict(relation=PARENT, tail="360", top=1000, include_known=True, embedding_only=True)

    facts = [[(f"new-{index}", PARENT, str(360 + count)) for index in range(count)] for count in (1, 2)]
    expected = [predict(create_untrained_model(create_family_graph()).with_extra_facts(rows)) for rows in facts]
    first = model.with_extra_facts(facts[0])
    assert_frame_equal(predict(first), expected[0])
    with jax.log_compiles():
        assert_frame_equal(predict(model.with_extra_facts(facts[1])), expected[1])
        assert_frame_equal(predict(first), expected[0])
    assert "Compiling" not in caplog.text


def test_view_cross_validates_with_the_folds_of_the_trained_model(model, monkeypatch):
    view, seen = model.with_extra_facts(entities=pl.DataFrame({"id": ["!"], "name": ["First"]})), []
    monkeypatch.setattr(
        "torsor.reranking.state.assign_folds", lambda rows: seen.append(rows) or np.zeros(len(rows), int)
    )
    assert "cross-validated" in view.evaluate(split="valid", side="tail").description
    assert {entity for rows in seen for entity in rows[:, 0].tolist()} == set(model.graph.valid[:, 0].tolist())


def test_keywords_apply_for_one_call(model):
    paths = model.explain("0-child", GRANDPARENT, "0-grandparent", extra_facts=NEW_FAMILY)
    assert paths["path"][0] == "0-child -[0]-> 0-parent -[0]-> 0-grandparent"
    assert model.graph.vocabulary.n_entities == 480


def test_view_is_not_saved_or_updated(extended, tmp_path):
    with pytest.raises(InvalidArgumentError, match="view"):
        extended.save(tmp_path / "model")
    with pytest.raises(InvalidArgumentError, match="view"):
        torsor.update(extended, FAMILIES)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["with_extra_facts", "with_graph"])
def test_unknown_relation_is_an_error(model, method):
    with pytest.raises(UnknownNameError, match=r"'sibling'.*`update`"):
        getattr(model, method)([("x", "sibling", "y")])


def test_inductive_ranks_match_a_direct_count(foreign):
    result = foreign.evaluate(side="tail")
    assert (result.protocol, result.split, result.queries) == ("inductive", "valid+test", 31)
    assert result.hits(1) >= 30 / 31
    labels, true = foreign.graph.vocabulary.entities["label"], {*GRANDPARENTS, ("a59", GRANDPARENT, "c0")}
    assert len(labels) == 180
    for head, tail, rank in result.ranks.select("head", "tail", "rank")[-3:].rows():
        scores = foreign.score([(head, GRANDPARENT, label) for label in labels])
        target = scores.filter(tail=tail)["score"].item()
        others = np.array([s for t, s in scores.select("tail", "score").rows() if (head, GRANDPARENT, t) not in true])
        assert rank == pytest.approx(1 + (others > target).sum() + (others == target).sum() / 2)
    assert foreign.evaluate(split="test", side="tail").queries == 21


def test_rules_count_the_triples_of_both_graphs(model, foreign):
    supports = (
        ranker.explain(*triple)["support"][0]
        for ranker, triple in ((model, ("360", GRANDPARENT, "362")), (foreign, GRANDPARENTS[-1]))
    )
    assert list(supports) == [60, 90]


def test_inductive_evaluation_rejects_triples_that_the_model_was_trained_on(model):
    view = model.with_graph([("000", PARENT, "001"), ("001", PARENT, "002"), ("000", NOISE, "new")])
    with pytest.raises(DataError, match="trained on 1 of"):
        view.evaluate([("000", GRANDPARENT, "002")], embedding_only=True)
    with pytest.raises(DataError, match="no valid or test"):
        view.evaluate()


@pytest.mark.parametrize("scorer", ["DistMult", "RotH"])
def test_inferred_row_is_nearest_to_the_entities_with_the_same_neighbours(scorer):
    members = np.arange(8, 408)
    graph = Graph.from_ids(np.column_stack([members, 0 * members, members % 8]))
    rng = np.random.default_rng(0)
    width = create_untrained_model(graph, scorer, dim=32).embedding.scorer.width
    rows = rng.normal(0, 0.3, (16, width))[np.r_[:8, 8 + members % 8]]
    embedding = create_untrained_model(graph, scorer, rows=rows, dim=32).embedding
    larger = Graph.from_ids([*graph.train, (408, 0, 3), (409, 0, 5), (410, 0, 408), (411, 0, 412)])
    inferred, is_anchored = RowRegression(embedding).infer_rows(larger, np.r_[:408, [-1] * 5])
    assert np.linalg.norm(inferred[:2, None] - rows[8:16], axis=2).argmin(1).tolist() == [3, 5]
    assert is_anchored.tolist() == [True, True, False, False, False]


def test_entity_table_adds_entities_without_triples(clinic):
    table = pl.DataFrame(
        {"id": ["N1", "N2", "00000"], "name": ["Linked", "Unlinked", None], "type": [None, "Drug", "drug"]}
    ).with_columns(approved=pl.lit("pending"), description=pl.lit("A new compound."))
    view = clinic.with_extra_facts([("N1", "treats", "disease 1")], entities=table)
    answers = view.predict(relation="treats", tail="disease 0", where={"approved": "pending"})
    assert set(answers["head_name"]) == {"Linked", "Unlinked", "drug 0"}
    assert len(view.predict("Unlinked", "treats", top=3)) == 3
    with pytest.raises(DataError, match=r"'N2'.*type column"):
        clinic.with_extra_facts(entities=table[1:2].drop("type"))


def test_entity_table_is_keyed_by_id_although_the_facts_use_names(clinic):
    table = clinic.graph.vocabulary.entities.rename({"label": "id"}).with_columns(source=pl.lit("daily"))
    vocabulary = clinic.with_extra_facts([("drug 2", "treats", "disease 0")], entities=table).graph.vocabulary
    assert vocabulary == clinic.graph.vocabulary
    assert vocabulary.attributes["source"].to_list() == ["daily"] * 40


def test_untyped_graph_takes_the_types_and_attributes_of_the_model(clinic):
    view = clinic.with_graph([("00002", "treats", "new disease"), ("new drug", "binds", "00001")])
    assert view.graph.vocabulary.entities_with_attributes.select("label", "type", "approved").rows() == [
        ("new disease", "disease", None),
        ("00002", "drug", "True"),
        ("new drug", "drug", None),
        ("00001", "gene", None),
    ]


def test_where_equals_filtering_the_full_list(clinic):
    where = {"approved": True, "phase": [0, "1"]}
    expected = [f"drug {index}" for index in range(20) if index % 2 == 0 and index % 3 != 2]
    for call, column in (
        (lambda **options: clinic.predict(relation="treats", tail="disease 0", **options), "head_name"),
        (lambda **options: clinic.similar("drug 3", **options), "entity_name"),
    ):
        listed = [name for name in call(top=40)[column] if name in expected]
        assert call(top=3, where=where)[column].to_list() == listed[:3] != []


def test_where_limits_the_answers_of_a_pattern(model):
    view = model.with_extra_facts(entities=pl.DataFrame({"id": ["002", "005", "008"], "alive": ["no", "yes", "yes"]}))
    pattern = [("?x", PARENT, "?y"), ("?y", PARENT, "?z")]
    assert set(view.query(pattern, select="z", where={"alive": "yes"}, embedding_only=True)["answer"]) == {"005", "008"}


def test_where_applies_to_the_sides_of_pairs_that_have_the_column(clinic):
    pairs = clinic.pairs("treats", top=1000).select(pl.col("head", "tail").cast(int))
    expected = pairs.filter(pl.col("head") % 2 == 0, pl.col("tail") % 3 == 1)
    result = clinic.pairs("treats", top=5, where={"approved": "TRUE", "tail.phase": 1})
    assert_frame_equal(result.select(pl.col("head", "tail").cast(int)), expected[:5])


@pytest.mark.parametrize(
    ("where", "message"),
    [({"aproved": True}, "Did you mean 'approved'"), ({"approved": "yes"}, "'False', 'True'"), ("a=b", "mapping")],
)
def test_invalid_where_is_explained(clinic, where, message):
    with pytest.raises(torsor.TorsorError, match=message):
        clinic.predict(relation="treats", tail="disease 0", where=where)


def test_commands_use_views_and_leave_their_inputs_unchanged(model, other_graph, tmp_path, capsys):
    model.save(directory := tmp_path / "model")
    saved = {path: path.read_bytes() for path in directory.iterdir()}
    _, output, _ = run_command(
        capsys, "evaluate", directory, other_graph, "--graph", other_graph / "train.tsv", "--json"
    )
    assert (json.loads(output)["protocol"], json.loads(output)["queries"]) == ("inductive", 62)
    facts = write_rows(tmp_path / "new" / "train.tsv", NEW_FAMILY).parent
    table = write_rows(facts / "entities.tsv", [("id", "name", "alive"), ("x", "Xenia", "yes")])
    command = "predict", directory, "--head", "0-child", "--relation", GRANDPARENT, "--extra-facts", facts
    assert [row["tail"] for row in json.loads(run_command(capsys, *command, "--where", "alive=yes", "--json")[1])] == [
        "x"
    ]
    status, _, error = run_command(capsys, *command, "--out", table, "--overwrite")
    assert status == 1 and "entities.tsv" in error and "Xenia" in table.read_text()
    assert {path: path.read_bytes() for path in directory.iterdir()} == saved


def test_results_show_descriptions_and_state_that_no_text_was_used(clinic, tmp_path, capsys):
    description = "An analgesic. " * 9 + "End."
    table = write_rows(tmp_path / "entities.tsv", [("id", "type", "description"), ("N", "drug", description)])
    view = clinic.with_extra_facts(entities=table)
    assert view.similar("drug 0", where={"label": "N"})["description"].item() == description
    assert view.evaluate().to_dict()["text"] == []
    clinic.save(tmp_path / "model")
    options = "--relation", "treats", "--tail", "disease 0", "--entities", table, "--where", "label=N"
    _, output, messages = run_command(capsys, "predict", tmp_path / "model", *options)
    assert f"{description[:60]}..." in output and "No text was used." in messages
