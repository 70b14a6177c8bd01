"""`Model.query`, against pyoxigraph for the entailed answers and against brute force for the predicted ones."""

import itertools
import random

import numpy as np
import polars as pl
import pyoxigraph
import pytest
from model_fixtures import create_untrained_model, replace_graph, run_command
from support import create_random_graph

import torsor
from torsor.errors import InvalidArgumentError, LimitExceededError, UnknownNameError

ENTITY_COUNT = 30
LABELS = [f"{index:02}" for index in range(ENTITY_COUNT)]


@pytest.fixture(scope="module")
def model():
    return create_untrained_model(create_random_graph(ENTITY_COUNT, 3, 120, 60))


@pytest.fixture(scope="module")
def edge_probabilities(model):
    """By side, relation, query entity and answer. A known edge is 1, and one that `predict` leaves out is 0."""
    probabilities = {
        "head": np.zeros((3, ENTITY_COUNT, ENTITY_COUNT)),
        "tail": np.zeros((3, ENTITY_COUNT, ENTITY_COUNT)),
    }
    for side, order in (("tail", 1), ("head", -1)):
        queries = [(label, relation, "?")[::order] for label in LABELS for relation in "012"]
        result = model.predict(queries=queries, top=ENTITY_COUNT, probability=True)
        entities, relations, answers = result["head", "relation", "tail"].cast(int).to_numpy().T[::order]
        probabilities[side][relations, entities, answers] = result["probability"]
        entities, relations, answers = np.concatenate(list(model.graph.splits.values())).T[::order]
        probabilities[side][relations, entities, answers] = 1
    return probabilities


def generate_pattern(rng, variable, depth, variable_ids):
    """Return a random tree-shaped pattern that binds `variable`, with <angle brackets> around its names."""

    def generate_edge():
        is_leaf = depth == 0 or rng.random() < 0.4
        other = f"<{rng.choice(LABELS)}>" if is_leaf and rng.random() < 0.7 else f"?v{next(variable_ids)}"
        head, tail = rng.sample([variable, other], 2)
        subtree = "" if is_leaf else generate_pattern(rng, other, depth - 1, variable_ids)
        return f"{head} <{rng.randrange(3)}> {tail} . {subtree}"

    return rng.choice(
        [
            generate_edge,
            lambda: f"{generate_edge()} {generate_edge()}",
            lambda: f"{{ {generate_edge()} }} UNION {{ {generate_edge()} }}",
            lambda: f"{generate_edge()} MINUS {{ {generate_edge()} }}",
        ]
    )()


def test_entailed_answers_equal_those_of_pyoxigraph(model):
    store, rng, nonempty_count = pyoxigraph.Store(), random.Random(0), 0
    for row in model.graph.to_frame(np.concatenate(list(model.graph.splits.values())))[
        "head", "relation", "tail"
    ].rows():
        store.add(pyoxigraph.Quad(*(pyoxigraph.NamedNode(f"urn:{label}") for label in row)))
    for _ in range(100):
        pattern = generate_pattern(rng, "?x", rng.randrange(3), itertools.count())
        solutions = list(store.query(f"SELECT ?x WHERE {{ {pattern.replace('<', '<urn:')} }}"))
        expected = {solution["x"].value.removeprefix("urn:") for solution in solutions}
        result = model.query(pattern.replace("<", "'").replace(">", "'"), select="?x", top=ENTITY_COUNT, beam=2)
        assert set(result["answer"][: len(expected)]) == set(result.filter("known")["answer"]) == expected, pattern
        assert (result["known"] == result["predicted"].is_null()).all()
        nonempty_count += bool(expected)
    assert nonempty_count > 50


def test_scores_and_bindings_equal_brute_force(model, edge_probabilities):
    result = model.query("05 0 ?a . ?x 1 ?a . 07 2 ?x", select="x", top=ENTITY_COUNT)
    first, second, third = (
        edge_probabilities["tail"][0, 5],
        edge_probabilities["head"][1],
        edge_probabilities["tail"][2, 7],
    )
    solutions = first[:, None] * second * third
    answers, bindings = result["answer"].cast(int), result["a"].cast(int)
    np.testing.assert_allclose(result["score"], np.sort(solutions.max(0))[::-1][: len(result)], rtol=1e-4)
    np.testing.assert_allclose(result["score"], solutions[bindings, answers], rtol=1e-4)
    assert len(result) == np.count_nonzero(solutions.max(0))
    for x, a, predicted in zip(answers, bindings, result["predicted"], strict=True):
        edges = {f"05 -[0]-> {a:02}": first[a], f"{x:02} -[1]-> {a:02}": second[a, x], f"07 -[2]-> {x:02}": third[x]}
        assert set(predicted.split("; ") if predicted else ()) == {text for text, value in edges.items() if value < 1}


def test_union_takes_best_alternative_and_minus_removes_only_known_matches(model, edge_probabilities):
    result = model.query("{ 05 0 ?x } UNION { 06 1 ?x } MINUS { 07 2 ?x }", top=ENTITY_COUNT)
    tails = edge_probabilities["tail"]
    expected = np.maximum(tails[0, 5], tails[1, 6]) * (tails[2, 7] < 1)
    assert len(result) == np.count_nonzero(expected) < ENTITY_COUNT
    np.testing.assert_allclose(result["score"], expected[result["answer"].cast(int)], rtol=1e-4)


def test_labels_in_tuples_and_quotes_are_text(model):
    odd_labels = {"05": 'a "b" . } UNION {', "06": "?y", "07": "minus"}
    tables = {
        name: model.graph.to_frame(triples)["head", "relation", "tail"] for name, triples in model.graph.splits.items()
    }
    renamed = torsor.load_graph(pl.concat(tables.values()).with_columns(pl.col("head", "tail").replace(odd_labels)))
    odd_model = replace_graph(model, torsor.split_graph(renamed, fractions="60,30,10"))
    texts = [r'"a \"b\" . } UNION {" 0 ?x', "'?y' 0 ?x", "minus 0 ?x."]
    for label, text in zip(odd_labels.values(), texts, strict=True):
        result = odd_model.query([(label, "0", "?x")], top=ENTITY_COUNT)
        assert result.equals(odd_model.query(text, top=ENTITY_COUNT))
        assert result["predicted"].drop_nulls().str.starts_with(f"{label} -[0]-> ").all()
        assert result["predicted"].count() > 10


def test_predicted_edges_respect_types(model):
    entities = model.graph.vocabulary.entities.with_columns(type=pl.Series(["a"] * 15 + ["b"] * 15))
    splits = (triples[(triples[:, 0] < 15) & (triples[:, 2] >= 15)] for triples in model.graph.splits.values())
    train, valid, test = splits
    graph = torsor.Graph(
        type(model.graph.vocabulary)(entities, model.graph.vocabulary.relations), train, np.r_[valid, test]
    )
    typed_model = replace_graph(model, graph)
    assert set(typed_model.query("?x 0 ?y . 03 1 ?y", top=ENTITY_COUNT)["answer_type"]) == {"a"}
    assert typed_model.query("03 0 ?y . ?y 1 ?x", select="x").is_empty()
    with pytest.raises(UnknownNameError):
        typed_model.query("20 0 ?x")


@pytest.mark.parametrize(
    ("pattern", "error", "message"),
    [
        ("?x 0 ?y . ?y 1 ?z . ?z 2 ?x", InvalidArgumentError, "cycle"),
        ("?x 0 ?x", InvalidArgumentError, "cycle"),
        ("?x 0 ?y MINUS { ?x 1 ?y }", InvalidArgumentError, "cycle"),
        ("?x 0 05 . ?y 0 05", InvalidArgumentError, "disconnected"),
        ("?x 0 05 MINUS { ?y 0 05 }", InvalidArgumentError, "disconnected"),
        ("?x 0 05 . 05 0 06", InvalidArgumentError, "no variable"),
        ("{ ?x 0 05 } UNION { ?y 0 05 }", InvalidArgumentError, "every alternative"),
        ("?x 0 ?score", InvalidArgumentError, "Rename"),
        ("?x 0 two words", InvalidArgumentError, "character 10: .* in quotes"),
        ("?x ?r 05", InvalidArgumentError, "character 4"),
        ("", InvalidArgumentError, "character 1"),
        ([], InvalidArgumentError, "non-empty"),
        ("?x 0 nobody", UnknownNameError, "nobody"),
        ("?x 0 05 . " * 17, LimitExceededError, "16 triple patterns"),
        ("{ ?x 0 05 } UNION { ?x 0 06 } " * 4, LimitExceededError, "8 combinations"),
        ("{" * 5000, LimitExceededError, "braces"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_pattern_names_its_cause(model, pattern, error, message):
    with pytest.raises(error, match=message):
        model.query(pattern)


def test_query_command_writes_api_result(model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("torsor.model.load_model", lambda _: model.state)
    pattern, out = "05 0 ?a . ?a 1 ?x", tmp_path / "answers.parquet"
    assert run_command(capsys, "query", "model", pattern, "--select", "?x", "--top", 20, "--out", out)[0] == 0
    assert pl.read_parquet(out).equals(model.query(pattern, select="?x", top=20))
