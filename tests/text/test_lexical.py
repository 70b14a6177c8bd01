"""The lexical measures and their features, against dense computations."""

import collections

import numpy as np
import pytest
import scipy.sparse
from text_helpers import create_vocabulary

from torsor.graph.adjacency import build_adjacency
from torsor.reranking.candidates import CandidateSet
from torsor.reranking.features import text_lexical
from torsor.text.lexical import build_lexical_index


def compute_similarities(measure):
    left, right = (
        scipy.sparse.csr_array(matrix.by_entity[::-1], (len(matrix.by_entity.offsets) - 1, len(matrix.by_term.offsets)))
        for matrix in measure
    )
    return (left @ right.T).toarray()


def create_random_vocabulary(count, word_count):
    rng = np.random.default_rng(0)
    words = [f"w{index}" for index in range(word_count)]
    names, descriptions = ([" ".join(rng.choice(words, size)) for _ in range(count)] for size in (1, 5))
    return create_vocabulary(names, descriptions)


def test_word_measure_is_the_cosine_of_idf_weights():
    vocabulary = create_random_vocabulary(30, 25)
    rows = vocabulary.entities_with_attributes.select("name", "description").rows()
    documents = [dict.fromkeys(description.split(), 1) | {name: 1.5} for name, description in rows]
    frequencies = collections.Counter(word for document in documents for word in document)
    vectors = np.array(
        [[x.get(word, 0) * np.log(31 / count) for word, count in frequencies.items()] for x in documents]
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert compute_similarities(build_lexical_index(vocabulary).words) == pytest.approx(vectors @ vectors.T, abs=1e-5)


def test_mention_needs_the_whole_name_and_favours_early_ones():
    names = ["acorn", "Red_Oak", "squirrel|Sciurus", "red pine", "橡树", "sciurine"]
    descriptions = ["Nut of RED OAKS, food for squirrels", None, "", "red", "pine", "of Sciurus 在橡树上"]
    mentions = compute_similarities(build_lexical_index(create_vocabulary(names, descriptions)).mention)
    assert set(zip(*np.nonzero(mentions), strict=True)) == {(0, 1), (0, 2), (5, 2), (5, 4)}
    assert mentions[0, 1] > mentions[0, 2]


@pytest.mark.parametrize("names", [[None, None], ["", "?!"], ["\0", "\U0001f600 é"], ["x" * 10_000, "a b " * 10_000]])
def test_degenerate_text_gives_finite_measures(names):
    for descriptions in (None, names):
        for measure in build_lexical_index(create_vocabulary(names, descriptions)):
            assert np.isfinite(compute_similarities(measure)).all()


def test_features_and_searches_equal_dense_similarities():
    count, rng = 30, np.random.default_rng(1)
    index = build_lexical_index(create_random_vocabulary(count, 25))
    triples = np.unique(rng.integers(0, [count, 1, count], (30, 3)), axis=0).astype(np.int32)
    adjacency, ids = build_adjacency(triples, count, 1), np.arange(count, dtype=np.int32)
    queries = np.stack([ids, 0 * ids], 1).astype(np.int64)
    candidates = CandidateSet(queries, np.arange(count + 1) * count, np.tile(ids, count), np.empty((count**2, 0)))
    searches = text_lexical.search_entities(index, adjacency, queries)
    groups = adjacency.find_groups(*queries.T)
    values = text_lexical.compute_lexical_features(index, adjacency, candidates, groups, searches[-1])
    features = dict(zip(text_lexical.COLUMNS, values.T.reshape(-1, count, count), strict=True))
    edges = np.zeros((count, count))
    edges[triples[:, 0], triples[:, 2]] = 1
    words, mention = compute_similarities(index.words), compute_similarities(index.mention)
    for name, matrix in {"words": words, "mention": mention, "mentioned": mention.T}.items():
        others, search = matrix * (1 - np.eye(count)), searches[text_lexical.SOURCES.index(name)]
        assert features[name] == pytest.approx(matrix, abs=1e-5)
        assert candidates.gather(search, count).reshape(count, count) == pytest.approx(matrix, abs=1e-5)
        assert features[f"{name}_source_best"] == pytest.approx((others[:, :, None] * edges).max(1), abs=1e-5)
        assert features[f"{name}_answer_best"] == pytest.approx((edges[:, :, None] * others).max(1), abs=1e-5)
        neighbours = (edges + edges.T) / np.maximum((edges + edges.T).sum(0), 1)
        assert features[f"{name}_candidate_neighbour_mean"] == pytest.approx(others @ neighbours, abs=1e-5)
        assert features[f"{name}_query_neighbour_mean"] == pytest.approx(neighbours.T @ others, abs=1e-5)
    votes = (words * (1 - np.eye(count))) ** 2 @ (edges / np.sqrt(np.maximum(edges.sum(1, keepdims=True), 1)))
    assert votes.any() and features["similar_answers"] == pytest.approx(votes, abs=1e-5)


def test_search_is_bounded_and_finds_the_rare_term():
    names = ["common rare", *["common"] * 9998, "common rare"]
    index, triples = build_lexical_index(create_vocabulary(names)), np.array([[0, 0, 1]], np.int32)
    searches = text_lexical.search_entities(index, build_adjacency(triples, len(names), 1), np.array([[0, 0]]))
    assert max(len(search.entities) for search in searches) <= 1500 and 9999 in searches[0].entities
