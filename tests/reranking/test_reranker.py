"""The fitted reranker as a `Ranker`, over an embedding with random weights."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_fixtures import create_untrained_model, replace_graph
from reranking_fixtures import create_pathway_graph

from torsor.errors import DataError, ModelFormatError
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import add_inverse_triples
from torsor.io.components import Component
from torsor.reranking.fitting import fit_reranker
from torsor.reranking.reranker import Reranker
from torsor.reranking.state import assign_folds

GRAPH = create_pathway_graph()
QUERIES = add_inverse_triples(GRAPH.test, GRAPH.vocabulary.n_relations)
ENTITIES = np.arange(GRAPH.vocabulary.n_entities, dtype=np.int32)
KNOWN = FilterIndex(GRAPH.splits.values(), GRAPH.vocabulary)


@pytest.fixture(scope="module")
def model():
    return create_untrained_model(GRAPH)


@pytest.fixture(scope="module")
def reranker(model):
    return fit_reranker(model.embedding)


def reload(reranker, **arrays):
    component = reranker.to_component()
    return Reranker.from_component(reranker.embedding, Component(component.metadata, {**component.arrays, **arrays}))


def score_every_entity(ranker, queries=QUERIES):
    return ranker.score_candidates(queries, np.tile(ENTITIES, (len(queries), 1)))


def create_groups(kind):
    if kind == "typed":
        return list(GRAPH.index.type_constraints.group_queries(QUERIES))
    return [(np.arange(len(QUERIES)), ENTITIES if kind == "all" else ENTITIES[::7])]


def test_reranker_improves_untrained_model_mrr(reranker):
    rankers = reranker, reranker.embedding
    mrr, embedding_mrr = (np.mean(1 / x.compute_ranks(QUERIES, create_groups("typed"), KNOWN)) for x in rankers)
    assert embedding_mrr < 0.1 and mrr > 0.35
    assert reranker.validation.is_improvement and reranker.validation.query_count == 2 * len(GRAPH.valid)


@pytest.mark.parametrize("kind", ["typed", "all", "subset"])
def test_ranks_and_top_k_follow_from_the_scores(reranker, kind):
    scores, groups = score_every_entity(reranker), create_groups(kind)
    ranks = reranker.compute_ranks(QUERIES, groups, KNOWN)
    known_triples = set(map(tuple, add_inverse_triples(np.vstack(list(GRAPH.splits.values())), 3).tolist()))
    for known, k in [(KNOWN, 5), (KNOWN, 150), (None, 5)]:
        top_scores, top_ids = reranker.select_top_k(QUERIES, groups, known, k)
        for indices, candidates in groups:
            for index in indices:
                entity, relation, answer = QUERIES[index].tolist()
                negatives = [x for x in candidates.tolist() if (entity, relation, x) not in known_triples]
                expected = np.sort(scores[index, negatives if known else candidates])[::-1][:k]
                assert top_scores[index, : len(expected)] == pytest.approx(expected, abs=1e-3)
                assert scores[index, top_ids[index, : len(expected)]] == pytest.approx(expected, abs=1e-3)
                assert np.isneginf(top_scores[index, len(expected) :]).all()
                target = scores[index, answer] if answer in candidates else -np.inf
                ties = (scores[index, negatives] == target).sum()
                assert ranks[index] == 1 + (scores[index, negatives] > target).sum() + ties / 2


def test_scores_are_the_same_after_loading_alone_and_from_threads(reranker):
    expected, loaded = score_every_entity(reranker), reload(reranker)
    assert loaded is not reranker
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda query: score_every_entity(loaded, query[None])[0], QUERIES[::-1]))
    np.testing.assert_array_equal(rows[::-1], expected)


def test_test_triples_change_no_score(model, reranker):
    other_test = GRAPH.test.copy()
    other_test[:, 2] = np.roll(other_test[:, 2], 1)
    other = fit_reranker(replace_graph(model, dataclasses.replace(GRAPH, test=other_test)).embedding)
    np.testing.assert_array_equal(score_every_entity(other), score_every_entity(reranker))
    assert other.validation == reranker.validation


def test_cross_validation_scores_a_query_with_the_network_of_its_fold_alone(reranker):
    folds, expected = assign_folds(QUERIES), reranker.cross_validated.score_triples(QUERIES)
    output_weights = reranker.state.joint_networks["output_weights"].copy()
    output_weights[1] *= 2
    changed = reload(reranker, **{"joint.output_weights": output_weights})
    assert ((changed.cross_validated.score_triples(QUERIES) != expected) == (folds == 1)).all()
    assert (changed.score_triples(QUERIES) != reranker.score_triples(QUERIES)).all()


def test_contributions_credit_the_structure_and_not_the_random_embedding(reranker):
    means = {family: values.mean() for family, values in reranker.compute_contributions(QUERIES).items()}
    assert means["paths"] > 3 * abs(means["embedding"]) + 3 * abs(means["neighbours"])


def test_inconsistent_arrays_are_rejected(reranker):
    with pytest.raises(ModelFormatError, match="rule confidences"):
        reload(reranker, rule_confidences=reranker.rules.confidences[:-1])


def test_small_validation_split_is_rejected(model):
    with pytest.raises(DataError, match="at least 50 validation triples"):
        fit_reranker(replace_graph(model, dataclasses.replace(GRAPH, valid=GRAPH.valid[:49])).embedding)
