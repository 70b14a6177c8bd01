"""Max-product message passing over a tree-shaped pattern, with exact known edges and a beam of predicted ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torsor.graph.queries import Ids, Triples, invert_triples
from torsor.inference.answers import group_candidates, select_top_answers
from torsor.inference.labels import OPEN_SLOT, get_answer_types, get_type_members
from torsor.inference.patterns import Branch, TriplePattern, Variable
from torsor.inference.requests import ScoringRequest
from torsor.inference.selection import SelectedRanker

_PREDICTED_EDGES = 1 << 14  # for each triple pattern, shared among the entities of the beam
_MIN_DEPTH = 64
_PROBABILITY_RANGE = 1e-12, 1 - 1e-6  # a predicted edge is neither impossible nor as certain as a known one


class ResolvedPattern(NamedTuple):
    """The ids of a triple pattern's names. A variable is `OPEN_SLOT`."""

    head: int
    relation: int
    tail: int


class Message(NamedTuple):
    """For each entity, the best edge that satisfies one triple pattern, and the score of the subtree behind it."""

    directed_relation: int  # from the source to the entity
    scores: np.ndarray
    sources: Ids
    is_predicted: np.ndarray
    source_node: "Node | None"  # `None` for a named entity


class Node(NamedTuple):
    """A variable, with the best score of its subtree for each entity."""

    variable: Variable
    scores: np.ndarray
    messages: list[Message]

    def trace_edges(self, entities: Ids) -> Iterator[tuple[Variable | None, Triples, np.ndarray]]:
        """Yield each edge of the best solutions that bind this variable to `entities`.

        An edge is its source variable, its rows of (source, directed relation, entity), and whether each is predicted.
        """
        for message in self.messages:
            sources, node = message.sources[entities], message.source_node
            queries = np.column_stack([sources, np.full_like(sources, message.directed_relation), entities])
            yield None if node is None else node.variable, queries, message.is_predicted[entities]
            if node is not None:
                yield from node.trace_edges(sources)


@dataclass(frozen=True)
class Propagator:
    """Scores branches. A solution's score is the product of its edges' probabilities, and a known edge's is 1."""

    selected: SelectedRanker
    resolved: Mapping[TriplePattern, ResolvedPattern]
    beam_size: int

    def score_variable(self, branch: Branch, variable: Variable, known_only: bool, parent_index: int = -1) -> Node:
        """Return the scores of `variable` under the triple patterns of `branch`, except the one at `parent_index`."""
        scores, messages = np.ones(self.selected.graph.vocabulary.n_entities), []
        for index, triple in enumerate(branch.triples):
            if index != parent_index and variable in triple.variables:
                messages.append(self._compute_message(branch, index, triple.head == variable, known_only))
                scores *= messages[-1].scores
        for shared_variable, excluded in branch.exclusions:
            if shared_variable == variable:
                scores[self.score_variable(excluded, variable, known_only=True).scores > 0] = 0
        return Node(variable, scores, messages)

    def _compute_message(self, branch: Branch, index: int, is_head: bool, known_only: bool) -> Message:
        graph, triple = self.selected.graph, branch.triples[index]
        ids = self.resolved[triple]
        entity_count, relation_count = graph.vocabulary.n_entities, graph.vocabulary.n_relations
        source, source_id = (triple.tail, ids.tail) if is_head else (triple.head, ids.head)
        if isinstance(source, Variable):
            source_node = self.score_variable(branch, source, known_only, index)
            source_scores = source_node.scores
        else:
            source_node, source_scores = None, np.zeros(entity_count)
            source_scores[source_id] = 1
        edges = np.concatenate([triples[triples[:, 1] == ids.relation] for triples in graph.splits.values()])
        edges = invert_triples(edges, relation_count) if is_head else edges
        edges = edges[source_scores[edges[:, 0]] > 0]
        directed_relation, probabilities = ids.relation + is_head * relation_count, np.ones(len(edges))
        if not known_only:
            predicted_edges, predicted_probabilities = self._predict_edges(source_scores, directed_relation)
            edges = np.concatenate([edges, predicted_edges])
            probabilities = np.concatenate([probabilities, predicted_probabilities])
        edge_scores = source_scores[edges[:, 0]] * probabilities
        order = np.argsort(-edge_scores, kind="stable")
        entities, first_rows = np.unique(edges[order, 2], return_index=True)
        best = order[first_rows]
        scores, sources = np.zeros(entity_count), np.zeros(entity_count, np.int32)
        is_predicted = np.zeros(entity_count, bool)
        scores[entities], sources[entities] = edge_scores[best], edges[best, 0]
        is_predicted[entities] = probabilities[best] < 1
        return Message(directed_relation, scores, sources, is_predicted, source_node)

    def _predict_edges(self, source_scores: np.ndarray, directed_relation: int) -> tuple[Triples, np.ndarray]:
        """Return the most probable missing edges from the best sources, and their probabilities."""
        graph = self.selected.graph
        inverse_relation = (directed_relation + graph.vocabulary.n_relations) % (2 * graph.vocabulary.n_relations)
        sources = get_type_members(graph.vocabulary, get_answer_types(self.selected.embedding, inverse_relation))
        sources = sources[source_scores[sources] > 0]
        # Among equal scores, prefer the entities with many edges of this relation: they lack the most.
        edge_counts = np.bincount(*graph.index.count_answers(inverse_relation), len(source_scores))
        sources = sources[np.lexsort((-edge_counts[sources], -source_scores[sources]))[: self.beam_size]]
        queries = np.column_stack([sources, np.full_like(sources, directed_relation), np.full_like(sources, OPEN_SLOT)])
        # A power of two, less the one extra answer that `select_top_answers` requests, keeps the compiled shapes few.
        depth = max(_PREDICTED_EDGES >> (len(sources) - 1).bit_length(), _MIN_DEPTH) - 1
        groups, known = group_candidates(graph, queries, None, False), graph.index.get_filter_index(queries)
        answers = select_top_answers(self.selected, queries, groups, known, depth, ScoringRequest(probability=True))
        return answers.queries, np.clip(answers.probabilities, *_PROBABILITY_RANGE)
