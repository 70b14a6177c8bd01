"""Plants errors of each kind in a graph of people, teams and cities, and checks that they are found and explained."""

import numpy as np
import polars as pl
import pytest
from model_fixtures import create_untrained_model, run_command

from torsor.detection import diagnosis
from torsor.detection.corruptions import CorruptionSampler
from torsor.detection.detector import _select_examples
from torsor.detection.features import COLUMNS, FoldFeatures
from torsor.detection.pool import TriplePool
from torsor.errors import DataError, InvalidArgumentError, UnknownNameError
from torsor.graph import Graph, Vocabulary
from torsor.rules.mining import mine_partitioned_rules

ROLES = ["head", "relation", "tail"]
TEAM_COUNT, TEAM_SIZE, CITY_COUNT = 40, 6, 20
WRONG_CITY, TRUE_CITY = ("p3_2", "lives_in", "c11"), ("p3_2", "lives_in", "c3")
SECOND_CITY, FIRST_CITY = ("p5_1", "lives_in", "c17"), ("p5_1", "lives_in", "c5")
REVERSED, TRUE_DIRECTION = ("p7_0", "reports_to", "p7_4"), ("p7_4", "reports_to", "p7_0")
WRONG_TYPE = ("t9", "knows", "c2")
UNRELATED = ("p12_3", "knows", "p25_4")
ERRORS = [WRONG_CITY, SECOND_CITY, REVERSED, WRONG_TYPE, UNRELATED]
NEWCOMERS = [("p_new_a", "lives_in", "c4"), ("p_new_b", "member_of", "t6"), ("p_new_c", "knows", "p20_2")]


def create_graph(train, valid=(), test=(), typed=True, **fields):
    triples = [*train, *valid, *test]
    labels = sorted({entity for head, _, tail in triples for entity in (head, tail)})
    entities = pl.DataFrame({"label": labels} | ({"type": [label[0] for label in labels]} if typed else {}))
    vocabulary = Vocabulary.from_tables(entities, pl.DataFrame({"label": sorted({triple[1] for triple in triples})}))
    ids = {label: i for table in (vocabulary.entities, vocabulary.relations) for i, label in enumerate(table["label"])}
    splits = (sorted([ids[label] for label in triple] for triple in split) for split in (train, valid, test))
    return Graph(vocabulary, *(np.array(split, np.int32).reshape(-1, 3) for split in splits), **fields)


def create_company_graph(typed=True):
    """A team's members live in its city, report to its member 0 and know each other. Every split has an error."""
    triples = []
    for team in range(TEAM_COUNT):
        city, people = f"c{team % CITY_COUNT}", [f"p{team}_{index}" for index in range(TEAM_SIZE)]
        triples.append((f"t{team}", "based_in", city))
        for index, person in enumerate(people):
            triples += [(person, "member_of", f"t{team}"), (person, "lives_in", city)]
            triples += [(person, "knows", other) for other in people[:index]]
            triples += [(person, "reports_to", people[0])] if index else []
    train = [triple for triple in triples if triple not in (TRUE_CITY, TRUE_DIRECTION)]
    return create_graph(train + NEWCOMERS + ERRORS[2:], ERRORS[:1], ERRORS[1:2], typed)


def index_rows(frame):
    return {tuple(row[role] for role in ROLES): row for row in frame.iter_rows(named=True)}


@pytest.fixture(scope="module")
def model():
    return create_untrained_model(create_company_graph())


@pytest.fixture(scope="module")
def ranking(model):
    return model.detect_errors(top=10**6)


def test_every_triple_of_every_split_is_ranked_once(model, ranking):
    expected = model.graph.to_frame(np.concatenate(list(model.graph.splits.values())))
    assert sorted(ranking.select(ROLES).rows()) == sorted(expected.select(ROLES).rows())
    assert ranking["rank"].to_list() == list(range(1, len(expected) + 1))
    assert ranking["score"].is_sorted(descending=True)


def test_planted_errors_rank_first(ranking):
    assert set(ERRORS) <= set(index_rows(ranking.head(len(ERRORS) + 2)))


@pytest.mark.parametrize(
    ("error", "reason", "correction"),
    [
        (WRONG_CITY, diagnosis.NO_PATH, TRUE_CITY),
        (SECOND_CITY, diagnosis.SECOND_ANSWER, FIRST_CITY),
        (REVERSED, diagnosis.REVERSED, TRUE_DIRECTION),
    ],
)
def test_an_error_has_its_reason_and_correction(ranking, error, reason, correction):
    row = index_rows(ranking)[error]
    assert row["reason"] == reason
    assert tuple(row[f"correction_{role}"] for role in ROLES) == correction
    assert row["correction"] == "{} -[{}]-> {}".format(*correction)
    assert row["correction_score"] < 0.5 < row["score"]


def test_only_the_error_of_the_wrong_type_has_that_reason(ranking):
    assert list(index_rows(ranking.filter(reason=diagnosis.UNUSUAL_TYPE))) == [WRONG_TYPE]


def test_the_only_triple_of_an_entity_is_not_suspicious(ranking):
    rows = index_rows(ranking)
    assert [(rows[triple]["reason"], rows[triple]["correction"]) for triple in NEWCOMERS] == [
        (diagnosis.NOT_SUSPICIOUS, None)
    ] * len(NEWCOMERS)


def test_an_untyped_graph_infers_types_from_relations():
    frame = create_untrained_model(create_company_graph(typed=False)).detect_errors("knows", top=2)
    reasons = {triple: row["reason"] for triple, row in index_rows(frame).items()}
    assert reasons == {WRONG_TYPE: diagnosis.UNUSUAL_TYPE, UNRELATED: diagnosis.NO_PATH}


def test_the_command_writes_the_rows_of_the_method(model, tmp_path, capsys):
    model.save(tmp_path / "model")
    arguments = (
        "detect-errors",
        tmp_path / "model",
        "--relation",
        "lives_in",
        "--top",
        7,
        "--out",
        tmp_path / "a.parquet",
    )
    assert run_command(capsys, *arguments)[0] == 0
    frame = pl.read_parquet(tmp_path / "a.parquet")
    assert frame.equals(model.detect_errors("lives_in", top=7))
    assert frame["relation"].to_list() == ["lives_in"] * 7
    assert set(index_rows(frame.head(2))) == {WRONG_CITY, SECOND_CITY}
    status, _, error = run_command(capsys, *arguments)
    assert status == 1 and "exists already" in error


def test_triples_outside_the_training_sample_are_scored(model, monkeypatch):
    monkeypatch.setattr("torsor.detection.detector._MAX_EXAMPLES", 400)
    frame = model.detect_errors("knows", top=10**6)
    assert len(frame) == TEAM_COUNT * 15 + 3 and frame["score"].is_finite().all()
    assert set(index_rows(frame.head(2))) == {WRONG_TYPE, UNRELATED}


def test_invalid_arguments_and_small_graphs_are_refused(model):
    with pytest.raises(UnknownNameError, match="lives_in"):
        model.detect_errors("live_in")
    with pytest.raises(InvalidArgumentError, match="top"):
        model.detect_errors(top=0)
    with pytest.raises(DataError, match="at least 50 triples, but the graph has 5"):
        create_untrained_model(create_graph(ERRORS)).detect_errors()


def test_a_star_graph_is_ranked():
    frame = create_untrained_model(Graph.from_ids([(0, 0, tail) for tail in range(1, 61)])).detect_errors()
    assert frame["reason"].to_list() == [diagnosis.NOT_SUSPICIOUS] * 60


def test_a_hidden_triple_has_the_features_of_an_absent_one(model):
    pool = TriplePool(model.graph)
    rules = mine_partitioned_rules(pool.build_adjacency(np.zeros(0, int)), np.ones(2 * pool.n_relations), 0.01)
    hidden_rows = np.random.default_rng(0).choice(len(pool.triples), 40, replace=False)
    reduced_pool = TriplePool(Graph(pool.vocabulary, np.delete(pool.triples, hidden_rows, axis=0)))
    actual = FoldFeatures(pool, rules, hidden_rows).compute(pool.triples[hidden_rows])
    expected = FoldFeatures(reduced_pool, rules, hidden_rows[:0]).compute(pool.triples[hidden_rows])
    # Type shares and the order of the profile's relations are statistics of the whole pool.
    columns = [name != "type_rarity" and "profile" not in name for name in COLUMNS]
    np.testing.assert_array_equal(actual[:, columns], expected[:, columns])


def test_both_directions_of_an_undirected_triple_are_one_row_and_are_hidden_together():
    pairs = [("a", "b"), ("b", "c")]
    triples = [(head, "near", tail) for pair in pairs for head, tail in (pair, pair[::-1])]
    pool = TriplePool(create_graph(triples, typed=False, undirected_relations=("near",)))
    assert pool.triples.tolist() == [[0, 0, 1], [1, 0, 2]]
    assert pool.build_adjacency(np.array([0])).get_degrees(np.arange(3)).tolist() == [0, 2, 2]


def test_folds_partition_the_rows_and_separate_the_triples_of_a_pair(model):
    pool = TriplePool(model.graph)
    folds = pool.divide_into_folds(np.arange(len(pool.triples)), np.random.default_rng(0))
    assert sorted(np.concatenate(folds)) == list(range(len(pool.triples)))
    assert all(len({frozenset(pair) for pair in pool.triples[fold, ::2].tolist()}) == len(fold) for fold in folds)


def test_corruptions_are_absent_and_keep_their_relation(model):
    pool = TriplePool(model.graph)
    corruptions = CorruptionSampler(pool, np.random.default_rng(0)).sample(np.flatnonzero(pool.triples[:, 1] == 2), 500)
    assert len(corruptions) > 400 and set(corruptions[:, 1]) == {2}
    assert not set(map(tuple, corruptions.tolist())) & set(map(tuple, pool.triples.tolist()))


def test_the_training_sample_keeps_small_relations_whole(model, monkeypatch):
    monkeypatch.setattr("torsor.detection.detector._MAX_EXAMPLES", 440)
    pool = TriplePool(model.graph)
    rows = _select_examples(pool, np.arange(len(pool.triples)), np.random.default_rng(0))
    assert np.bincount(pool.triples[rows, 1]).tolist() == [TEAM_COUNT, 100, 100, 100, 100]
