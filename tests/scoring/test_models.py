"""One suite for every model: formulas, scoring paths, gradients and stability."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import ORACLES
from support import (
    BUILT_IN,
    QUICK,
    compute_expected_score,
    create_embedding,
    create_random_graph,
    create_random_tables,
    create_scorer,
)

from torsor import TorsorError
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import add_inverse_triples
from torsor.scoring import SCORERS, Hyperbolic
from torsor.scoring.pairing import AllPairsPairing, ElementwisePairing
from torsor.scoring.weights import Weights, prepare_relations

pytestmark = pytest.mark.usefixtures("quick_compiles")

GRAPH = create_random_graph(entities=19, relations=2, triple_count=40, held_out=4)
HYPERBOLIC = [name for name in BUILT_IN if SCORERS[name].comparator == Hyperbolic()]
VARIANTS = [
    *({"model": name, "biases": 2} for name in BUILT_IN),
    *({"model": name, "curvature": mode} for name in ("AttH", "MuRP") for mode in ("fixed", "relation")),
    *({"model": "HypercomplexE", "parts": parts, "dim": 15} for parts in (3, 5)),
    {"model": "QuatE", "separate": True, "biases": 2, "margin": 3},
    {"model": "RotationH", "biases": 1},
]
REVERSIBLE = [
    {"model": name, "reciprocals": False, "biases": 1} for name in BUILT_IN if create_scorer(model=name).reversible
]


def format_test_id(options):
    return "-".join(map(str, options.values()))


def score_with_both_pairings(scorer, tables, queries):
    heads, tails = (
        scorer.split_rows(jnp.asarray(tables.entities)[queries[:, 0]])[0],
        scorer.split_rows(jnp.asarray(tables.entities))[1],
    )
    query = scorer.encode_query(
        heads, prepare_relations(scorer, jnp.asarray(tables.relations), jnp.asarray(tables.shared), queries[:, 1])
    )
    answers = jax.tree.map(lambda x: x[queries[:, 2]], tails)
    return scorer.score(ElementwisePairing(), query, answers)[:, 0], scorer.score(AllPairsPairing(), query, tails)


def test_every_model_has_an_oracle():
    assert sorted(BUILT_IN) == sorted(ORACLES)


@pytest.mark.parametrize("options", VARIANTS + REVERSIBLE, ids=format_test_id)
def test_both_pairings_and_their_gradients_follow_the_formula(options):
    scorer = create_scorer(**{"dim": 16} | options)
    tables, queries = create_random_tables(scorer, GRAPH), add_inverse_triples(GRAPH.test, 2)
    weighting = np.random.default_rng(1).normal(size=(len(queries), 19))

    def compute_oracle_scores(tables):
        return np.array([[compute_expected_score(scorer, tables, h, r, t) for t in range(19)] for h, r, _ in queries])

    def sum_scores(elementwise, all_pairs):
        return elementwise.sum() + (weighting * all_pairs).sum()

    def compute_objective(tables):
        scores = score_with_both_pairings(scorer, tables, queries)
        return sum_scores(*scores), scores

    gradient, (elementwise, all_pairs) = jax.jit(jax.grad(compute_objective, has_aux=True), compiler_options=QUICK)(
        tables
    )
    expected = compute_oracle_scores(tables)
    np.testing.assert_allclose(all_pairs, expected, rtol=3e-4, atol=3e-4)
    np.testing.assert_allclose(elementwise, expected[np.arange(len(queries)), queries[:, 2]], rtol=3e-4, atol=3e-4)

    direction = create_random_tables(scorer, GRAPH, seed=2)
    perturbed_scores = [
        compute_oracle_scores(Weights(*(x + step * d.astype(float) for x, d in zip(tables, direction, strict=True))))
        for step in (1e-7, -1e-7)
    ]
    slope = (
        np.subtract(
            *(sum_scores(scores[np.arange(len(queries)), queries[:, 2]], scores) for scores in perturbed_scores)
        )
        / 2e-7
    )
    assert sum(np.vdot(g, d) for g, d in zip(gradient, direction, strict=True)) == pytest.approx(
        slope, rel=3e-3, abs=3e-3
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_scoring_ranking_and_top_k_agree(name):
    scorer = create_scorer(model=name, dim=16, biases=1, curvature="relation")
    tables, queries = create_random_tables(scorer, GRAPH), add_inverse_triples(GRAPH.test, 2)
    embedding, candidates = create_embedding(GRAPH, scorer, tables), np.arange(19)
    groups = [(np.arange(len(queries)), candidates)]
    expected = np.array([[compute_expected_score(scorer, tables, h, r, t) for t in candidates] for h, r, _ in queries])

    np.testing.assert_allclose(
        embedding.score_candidates(queries, np.tile(candidates, (len(queries), 1))), expected, rtol=3e-4, atol=3e-4
    )
    assert embedding.select_top_k(queries, groups, None, 3)[1].tolist() == np.argsort(-expected)[:, :3].tolist()
    ranks = embedding.compute_ranks(queries, groups, FilterIndex([GRAPH.test], GRAPH.vocabulary))
    for (head, relation, answer), row, rank in zip(queries, expected, ranks, strict=True):
        others = [t for h, r, t in queries if (h, r) == (head, relation)]
        assert rank == 1 + np.sum(np.delete(row, others) > row[answer])


@pytest.mark.parametrize("name", HYPERBOLIC)
def test_hyperbolic_models_are_finite_at_the_extremes(name):
    scorer = create_scorer(model=name, dim=8, curvature="global")
    queries = np.array([[0, 0, 0], [0, 1, 1], [2, 2, 3]])
    compute_value_and_gradient = jax.jit(
        jax.value_and_grad(lambda tables: sum(map(jnp.sum, score_with_both_pairings(scorer, tables, queries))))
    )
    base = create_random_tables(scorer, GRAPH)
    base.entities[1], base.entities[3] = base.entities[0], -base.entities[2]
    directions = base.entities / np.linalg.norm(base.entities, axis=1, keepdims=True)
    for norm, shift, curvature in itertools.product([0, 1e-8, 1, 50], [0, 1, 50], [1e-6, 1, 100]):
        shared = np.float32([[curvature + np.log(-np.expm1(-curvature))]])
        actual = compute_value_and_gradient(
            Weights(np.float32(norm) * directions, np.float32(shift) * base.relations, shared)
        )
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(actual)), (norm, shift, curvature)


def test_curvature_near_zero_gives_four_times_the_euclidean_score():
    hyperbolic, euclidean = (
        create_scorer(model="RotationH", dim=8, curvature="fixed", initial_curvature=1e-6),
        create_scorer(model="RotationE", dim=8),
    )
    tables, queries = create_random_tables(euclidean, GRAPH), GRAPH.test
    actual, expected = (score_with_both_pairings(scorer, tables, queries)[1] for scorer in (hyperbolic, euclidean))
    np.testing.assert_allclose(actual, 4 * expected, rtol=1e-3)


def test_hypercomplexe_is_initialised_as_quate():
    learned, quate = create_scorer(model="HypercomplexE", dim=16), create_scorer(model="QuatE", dim=16)
    tables = create_random_tables(quate, GRAPH)
    start = learned.parameters()["table"].initial(None, (1, 4, 4, 4)).reshape(1, -1)
    actual = score_with_both_pairings(learned, tables._replace(shared=start), GRAPH.test)[1]
    np.testing.assert_allclose(actual, score_with_both_pairings(quate, tables, GRAPH.test)[1], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "QuatE", "dim": 30}, "multiple of 4, not 30: try 32"),
        ({"model": "RotH", "reciprocals": False}, "needs reciprocals"),
        ({"model": "QuatE", "reciprocals": False, "separate": True}, "one vector"),
        ({"model": "Qate"}, "Unknown model 'Qate'.*QuatE"),
    ],
)
def test_settings_that_do_not_suit_the_model_are_rejected(options, message):
    with pytest.raises(TorsorError, match=message):
        create_scorer(**options)
