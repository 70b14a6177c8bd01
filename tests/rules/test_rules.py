"""The path search, rule counts and evidence, against enumeration in plain Python."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from model_fixtures import create_family_graph

from torsor import Graph
from torsor.graph.filter_index import FilterIndex
from torsor.rules.evidence import find_evidence
from torsor.rules.mining import mine_rules
from torsor.rules.ranker import RuleRanker
from torsor.rules.search import UNGUIDED, create_workspace, search_paths
from torsor.rules.table import build_trie

RELATION_COUNT = 2


def create_dense_graph(seed):
    return Graph.from_ids(np.random.default_rng(seed).integers([12, RELATION_COUNT, 12], size=(40, 3)))


def enumerate_paths(graph, source, max_length):
    """Yield (entities, directed relations, degree weight) for every path from `source` without a repeated entity."""
    edges = [edge for h, r, t in graph.train.tolist() for edge in ((h, r, t), (t, r + RELATION_COUNT, h))]
    fanouts, fanins = Counter((h, r) for h, r, _ in edges), Counter((t, r) for _, r, t in edges)
    paths = [((source,), (), 1.0)]
    for _ in range(max_length):
        paths = [
            ((*entities, t), (*relations, r), weight * (fanouts[h, r] * fanins[t, r]) ** -0.4)
            for entities, relations, weight in paths
            for h, r, t in edges
            if h == entities[-1] and t not in entities
        ]
        yield from paths


def decode_rule(code, radix):
    return (*decode_rule(code // radix, radix), code % radix - 1) if code else ()


def search_unguided(graph, source, budget, max_length):
    adjacency, budgets = graph.index.adjacency, np.full(2 * graph.vocabulary.n_relations, budget)
    trie = build_trie(np.zeros(0, np.int64), np.zeros(0), budgets, max_length)
    work = create_workspace(adjacency, trie)
    return {
        (decode_rule(int(work.codes[segment]), len(budgets) + 1)[1:], int(work.entities[state])): work.weights[state]
        for segment in range(1, search_paths(adjacency, trie, work, source, 0, UNGUIDED, (0, 0)))
        for state in range(*work.segment_offsets[segment : segment + 2])
    }


@pytest.mark.parametrize("seed", range(4))
def test_search_sums_the_degree_weights_of_paths(seed):
    graph, expected = create_dense_graph(seed), defaultdict(float)
    for entities, relations, weight in enumerate_paths(graph, 3, 3):
        expected[relations, entities[-1]] += weight
    found = search_unguided(graph, 3, 10_000, 3)
    assert len(expected) > 30
    assert {key: x for key, x in found.items() if len(key[0]) < 3} == pytest.approx(
        {key: x for key, x in expected.items() if len(key[0]) < 3}, rel=1e-5
    )
    # Merged paths can revisit an entity at the third step, which only adds weight.
    assert all(found[key] >= weight * (1 - 1e-5) for key, weight in expected.items())


def test_search_from_a_hub_stays_within_its_budget():
    clique = [(x, (x + y) % 2, y) for x in range(100) for y in range(100)]
    graph = Graph.from_ids(clique + [(0, 2, leaf) for leaf in range(100, 5000)])
    lengths = Counter(len(relations) for relations, _ in search_unguided(graph, 0, 200, 3))
    assert set(lengths) == {1, 2, 3} and max(lengths.values()) <= 200


@pytest.mark.parametrize("seed", range(3))
def test_counts_of_rules_of_two_steps_equal_enumeration(seed):
    graph, linked = create_dense_graph(seed), defaultdict(set)
    for source in range(12):
        for entities, relations, _ in enumerate_paths(graph, source, 2):
            linked[relations].add((source, entities[-1]))
    loops = {(h, r) for h, r, t in graph.train.tolist() if h == t}
    expected = {}
    for relation in range(2 * RELATION_COUNT):
        triples = linked[relation,]
        sources = {x for x, _ in triples} | {x for x, r in loops if r == relation % RELATION_COUNT}
        # A path that starts with the rule's own relation can be cut by hiding answers, so its counts are estimates.
        for body, pairs in linked.items():
            if len(pairs & triples) >= 2 and body[0] != relation:
                expected[relation, *body] = len(pairs & triples), sum(x in sources for x, _ in pairs)
    rules = mine_rules(graph)
    found = {
        rule: (support, pairs)
        for code, support, pairs in zip(rules.codes.tolist(), rules.support, rules.pairs, strict=True)
        if support >= 2 and len(rule := decode_rule(code, rules.radix)) <= 3 and rule[0] != rule[1]
    }
    assert len(expected) > 10 and found == expected


def test_evidence_adds_up_every_path_that_matches_a_rule():
    graph = create_dense_graph(0)
    rules = mine_rules(graph)
    confidences = {
        decode_rule(code, rules.radix): support / (pairs + 5)
        for code, support, pairs in zip(rules.codes.tolist(), rules.support, rules.pairs, strict=True)
        if support >= 2
    }
    for head, tail, excluded in [(0, 1, []), (2, 9, []), (5, 3, [0])]:
        expected = {
            (entities, relations): weight * confidences[1, *relations]
            for entities, relations, weight in enumerate_paths(graph, head, rules.max_length)
            if entities[-1] == tail and (1, *relations) in confidences
            if not any(relation % RELATION_COUNT in excluded for relation in relations)
        }
        evidence = find_evidence(graph, rules, head, 1, tail, excluded)
        assert expected and evidence.total == pytest.approx(sum(expected.values()), rel=1e-5)
        assert evidence.paths[0].weight == pytest.approx(max(expected.values()), rel=1e-5)
        for path in evidence.paths:
            assert path.weight == pytest.approx(expected[tuple(path.entities), tuple(path.relations)], rel=1e-5)
            assert path.path_count == sum(relations == tuple(path.relations) for _, relations in expected)


def test_rules_keep_their_counts_under_new_relation_ids():
    rules = mine_rules(create_dense_graph(1))
    remapped, new_ids = rules.remap_relations(np.array([2, 0]), 3), {0: 2, 1: 0, 2: 5, 3: 3}
    expected = {
        tuple(new_ids[step] for step in decode_rule(code, rules.radix)): support
        for code, support in zip(rules.codes.tolist(), rules.support, strict=True)
    }
    found = zip(remapped.codes.tolist(), remapped.support, strict=True)
    assert {decode_rule(code, remapped.radix): support for code, support in found} == expected
    assert (np.diff(remapped.codes) > 0).all()


def test_rule_ranker_finds_a_planted_composition():
    graph = create_family_graph()
    ranker, groups = RuleRanker(graph), list(graph.index.type_constraints.group_queries(graph.test))
    known = FilterIndex(graph.splits.values(), graph.vocabulary)
    assert (ranker.compute_ranks(graph.test, groups, known) == 1).all()
    assert (ranker.select_top_k(graph.test, groups, None, 2)[1][:, 0] == graph.test[:, 2]).all()
