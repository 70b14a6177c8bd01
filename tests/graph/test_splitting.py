import itertools
import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from graph_helpers import format_tsv, get_contents, get_triples, write_file
from hypothesis import given, settings
from hypothesis import strategies as st

from torsor.errors import TorsorError
from torsor.graph import Graph, audit, load_graph, merge_splits, split_graph
from torsor.graph.undirected import make_undirected

RANDOM = random.Random(0)
PAIRS = RANDOM.sample(list(itertools.combinations([f"n{i}" for i in range(30)], 2)), 100)
TREATS = RANDOM.sample(list(itertools.product([f"d{i}" for i in range(12)], [f"x{i}" for i in range(12)])), 100)
INVERSES = [(d, "treats", x) for d, x in TREATS] + [(x, "treated_by", d) for d, x in TREATS]


def get_split_names(graph):
    return {triple: split for split in graph.splits for triple in get_triples(graph, split)}


def assert_valid_split(split, rows):
    train, valid, test = (get_triples(split, name) for name in split.splits)
    assert sorted(train + valid + test) == sorted(set(rows))
    assert {end for h, _, t in valid + test for end in (h, t)} <= {end for h, _, t in train for end in (h, t)}
    assert {r for _, r, _ in valid + test} <= {r for _, r, _ in train}


def test_disjoint_edges_stay_in_train():
    split = split_graph(load_graph([(f"a{i}", "r", f"b{i}") for i in range(20)]))
    assert (len(split.train), split.is_split) == (20, False)
    assert "Nothing can be held out" in split.notes[-1]
    assert "last training triple of an entity" in split.notes[-1]


def test_train_covers_held_out_entities():
    rows = [(f"c{a}", "r", f"c{b}") for a, b in itertools.combinations(range(10), 2)]
    rows += [(f"f{i}", "s", f"c{(i + step) % 10}") for i in range(20) for step in (0, 1)]
    graph = load_graph(rows)
    splits = [split_graph(graph, fractions=(0.6, 0.2, 0.2), seed=seed) for seed in range(50)]
    for split in splits:
        assert_valid_split(split, rows)
        assert (len(split.valid), len(split.test)) == (17, 17)
    assert len({split.test.tobytes() for split in splits}) == 50


def test_relations_restricts_held_out_triples():
    drugs = [f"d{i}" for i in range(40)]
    rows = [(a, "interacts", b) for a, b in RANDOM.sample(list(itertools.permutations(drugs, 2)), 500)]
    rows += [(drugs[i], "treats", f"x{i % 4}") for i in range(20)]
    for seed in range(10):
        split = split_graph(load_graph(rows), fractions="75/0/25", relations=["treats"], seed=seed)
        assert [relation for _, relation, _ in get_triples(split, "test")] == ["treats"] * 5
        assert len(split.valid) == 0
        assert split.held_out_relations == ("treats",)


def test_reverse_triples_share_a_split():
    rows = [(a, "r", b) for a, b in PAIRS] + [(b, "r", a) for a, b in PAIRS]
    split = split_graph(load_graph(rows + rows[:10]))
    splits, report = get_split_names(split), audit(split)
    assert all(splits[a, "r", b] == splits[b, "r", a] for a, b in PAIRS)
    assert report.splits == {"train": 160, "valid": 20, "test": 20}
    assert (report.duplicates, report.symmetric, report.held_out["test"].leaked_share) == (10, ["r"], 0)
    assert audit(split_graph(split, keep_twins=False)).held_out["test"].leaked_share > 0.5


@pytest.mark.parametrize("relations", [None, "treats"])
def test_inverse_relations_share_a_split(relations):
    split = split_graph(load_graph(INVERSES), relations=relations)
    splits = get_split_names(split)
    assert len(split.test) == 20
    assert all(splits[d, "treats", x] == splits[x, "treated_by", d] for d, x in TREATS)
    restatements = {"relation": "treated_by", "twin": "treats", "kind": "inverse", "share": 1, "twin_share": 1}
    assert audit(split).twin_relations == [restatements]


@pytest.mark.parametrize(
    "restatements", [[(x, "treated_by", d) for d, x in TREATS[:15]], [(d, "cures", x) for d, x in TREATS[:90]]]
)
def test_partially_redundant_relations_share_a_split(restatements):
    for seed in range(5):
        splits = get_split_names(split_graph(load_graph(INVERSES[:100] + restatements), seed=seed))
        assert all(splits[twin] == splits[triple] for twin, triple in zip(restatements, INVERSES, strict=False))


def test_audit_classifies_leaks_of_supplied_split(tmp_path):
    test = [INVERSES[0], INVERSES[100 + 1], ("b", "likes", "a"), ("a", "likes", "d0")]
    write_file(tmp_path, "train.tsv", format_tsv([row for row in INVERSES if row != test[1]] + [("a", "likes", "b")]))
    write_file(tmp_path, "test.tsv", format_tsv(test))
    graph = load_graph(tmp_path)
    leaks = audit(graph).held_out["test"]
    assert get_triples(graph, "test") == test
    assert (leaks.in_train, leaks.restated, leaks.mirrored, leaks.leaked_share) == (1, 1, 1, 0.75)
    assert "75.0% are leaked" in audit(graph).warnings()[0]


def test_audit_counts_unseen_entities(tmp_path):
    write_file(tmp_path, "train.tsv", "a\tr\tb\nb\tr\tc\n")
    write_file(tmp_path, "test.tsv", "a\tr\tc\na\tr\tz\n")
    report = audit(load_graph(tmp_path))
    assert (report.entities, report.held_out["test"].rows, report.held_out["test"].unseen) == (4, 2, 1)
    assert "1 (50.0%) have an entity or relation unseen" in report.warnings()[0]


def test_after_date_holds_out_later_triples():
    rows = [
        ("a", "r", "b", "2019-05-01"),
        ("a", "r", "b", "2023-01-01"),
        ("b", "r", "a", "2022-01-01"),
        ("b", "r", "c", "2020-12-31T10:00:00"),
        ("a", "r", "c", "2021/01/01"),
        ("a", "r", "new", "2022"),
    ]
    graph = load_graph(pl.DataFrame(rows, ["head", "relation", "tail", "date"], orient="row"))
    split = split_graph(graph, after="2020")
    assert get_triples(split) == [("a", "r", "b"), ("b", "r", "a"), ("b", "r", "c")]
    assert (get_triples(split, "valid"), get_triples(split, "test")) == ([("a", "r", "c")], [("a", "r", "new")])
    for after, message in (("2030", "nothing to hold out"), ("2001-02", "nothing to train on"), ("1/2/20", "a date")):
        with pytest.raises(TorsorError, match=message):
            split_graph(graph, after=after)


def test_ambiguous_dates_raise(tmp_path):
    path = write_file(tmp_path, "a.csv", "head,relation,tail,date\na,r,b,01/02/2024\n")
    with pytest.raises(TorsorError, match="--date-column"):
        split_graph(load_graph(path), after="2023")
    with pytest.raises(TorsorError, match=r"line 2: expected a date.*01/02/2024"):
        load_graph(path, date_column="date")


@pytest.mark.parametrize("fractions", ["0.8,0.2", "0.8,0.3,0.1", "0,0.5,0.5", "1.2,-0.1,-0.1", "a,b,c", "1,nan,0"])
def test_invalid_fractions_raise(fractions):
    with pytest.raises(TorsorError, match="fractions must"):
        split_graph(load_graph(INVERSES), fractions=fractions)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(*map(st.sampled_from, ("abcdefgh", "pqr", "abcdefgh"))), min_size=1, max_size=60),
    fractions=st.sampled_from([None, (0.1, 0.45, 0.45), (0.5, 0, 0.5), (0.5, 0.5, 0), (1, 0, 0)]),
    seed=st.integers(0, 2**32),
)
def test_split_invariants_hold_for_any_graph(rows, fractions, seed):
    def add_weights(rows):
        return [{"head": h, "relation": r, "tail": t, "weight": ord(h) + ord(t) / 128} for h, r, t in rows]

    graph = load_graph(add_weights(rows))
    split = split_graph(graph, fractions=fractions, seed=seed)
    assert_valid_split(split, rows)
    splits = get_split_names(split)
    assert all(splits.get((t, r, h), split_name) == split_name for (h, r, t), split_name in splits.items())
    assert all(split_name.leaked_share == 0 for split_name in audit(split).held_out.values())
    assert fractions is None or all(
        share or not len(p) for share, p in zip(fractions, split.splits.values(), strict=True)
    )
    assert get_contents(merge_splits(split)) == get_contents(graph)
    reordered = load_graph(add_weights(rows[::-1] + rows[:3]))
    assert get_contents(split_graph(reordered, fractions=fractions, seed=seed)) == get_contents(split)


def test_contained_relation_is_held_out_with_its_superset():
    superset = [(d, "associated_with", x) for d, x in TREATS]
    graph = load_graph([(d, "treats", x) for d, x in TREATS[:30]] + superset)
    split = split_graph(graph, relations="treats")
    splits = get_split_names(split)
    assert len(split.test) == 6
    assert all(splits[d, "treats", x] == splits[d, "associated_with", x] for d, x in TREATS[:30])
    assert [row["kind"] for row in audit(split).twin_relations] == ["subset"]
    assert audit(split_graph(graph, relations="treats", keep_twins=False)).held_out["test"].leaked_share == 1


@pytest.mark.parametrize("keep_twins", [True, False])
def test_undirected_edges_share_a_split_and_count_once(keep_twins):
    graph = make_undirected(load_graph([(a, "r", b) for a, b in PAIRS] + INVERSES[:100]), ["r"])
    split = split_graph(graph, keep_twins=keep_twins)
    splits, result = get_split_names(split), audit(split)
    assert all(splits[a, "r", b] == splits[b, "r", a] for a, b in PAIRS)
    assert (result.triples, sum(result.splits.values()), result.undirected) == (200, 200, ["r"])
    assert result.held_out["test"].leaked_share == 0


def test_make_undirected_merges_weights_and_exposes_leaks():
    graph = Graph.from_ids([[0, 0, 1], [1, 0, 0], [1, 0, 2], [1, 1, 3]], test=[[2, 0, 1], [0, 0, 3]])
    graph = replace(graph, weights=np.float32([1, 2, 3, 4]), held_out_weights={"test": np.float32([5, 6])})
    result = make_undirected(graph, ["0"])
    assert result.train.tolist() == [[0, 0, 1], [1, 0, 0], [1, 0, 2], [1, 1, 3], [2, 0, 1]]
    assert result.test.tolist() == [[2, 0, 1], [0, 0, 3], [1, 0, 2], [3, 0, 0]]
    assert (result.weights.tolist(), result.get_weights("test").tolist()) == ([2, 2, 3, 4, 3], [5, 6, 5, 6])
    assert audit(result).held_out["test"].leaked_share == 0.5
    assert get_contents(make_undirected(result, ["0"])) == get_contents(result)


def test_zero_weight_triples_are_in_no_split(tmp_path):
    header = [("head", "relation", "tail", "weight")]
    write_file(tmp_path, "train.tsv", format_tsv(header + [(a, "r", b, str(i % 2)) for i, (a, b) in enumerate(PAIRS)]))
    write_file(tmp_path, "test.tsv", format_tsv([*header, ("n0", "s", "n1", "0"), ("n0", "s", "n2", "1")]))
    graph = load_graph(tmp_path)
    expected = {(a, "r", b) for a, b in PAIRS[1::2]} | {("n0", "s", "n2")}
    assert set(get_split_names(graph)) == set(get_split_names(split_graph(graph))) == expected
    assert sum("weight 0 were dropped" in note and note.endswith("51.") for note in graph.notes) == 1
    with pytest.raises(TorsorError, match="Every training triple has weight 0"):
        replace(graph, weights=0 * graph.weights)


def test_after_accepts_integer_time_steps():
    graph = replace(Graph.from_ids([[0, 0, tail] for tail in range(1, 6)]), dates=np.array([3, 9, 10, 100, 11]))
    split = split_graph(graph, after="10")
    assert [triples[:, 2].tolist() for triples in split.splits.values()] == [[1, 2, 3], [5], [4]]
    with pytest.raises(TorsorError, match="must be an integer"):
        split_graph(graph, after="2020-01")


def test_audit_reports_lookalikes_under_compatibility_folding():
    pairs = [("TP53", "\uff34\uff3053"), ("fibrin", "\ufb01brin"), ("5 \u00b5g", "5 \u03bcg"), ("ab", "a\u200bb")]
    pairs += [("IL-6", "IL\u20116"), ("Crohn's", "Crohn\u2019s")]
    graph = load_graph([(first, "r", second) for first, second in [*pairs, ("cafe", "caf\u00e9")]])
    assert sorted(map(sorted, audit(graph).lookalikes)) == sorted(map(sorted, pairs))
