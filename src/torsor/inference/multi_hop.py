"""The answers to a multi-hop pattern, with the best binding of its variables."""

import collections
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from torsor.embeddings.model import EmbeddingModel
from torsor.errors import InvalidArgumentError
from torsor.graph import Graph
from torsor.graph.queries import Ids
from torsor.inference.answers import get_forward_triples, log_score_meaning
from torsor.inference.filters import filter_entities
from torsor.inference.labels import OPEN_SLOT, find_triple_ids, log_resolved_entity, replace_labels_with_names
from torsor.inference.patterns import Branch, TriplePattern, Variable, convert_tuples, parse_pattern
from torsor.inference.propagation import Node, Propagator, ResolvedPattern
from torsor.inference.requests import QueryRequest, ScoringRequest
from torsor.inference.selection import RankerSelector

_FIXED_COLUMNS = ("rank", "answer", "answer_name", "answer_type", "score", "known", "predicted")


def answer_pattern(selector: RankerSelector, request: QueryRequest) -> pl.DataFrame:
    """Return the best `request.top` values of the selected variable. Those that the graph entails come first."""
    graph = selector.embedding.graph
    if isinstance(request.pattern, str):
        branches = parse_pattern(request.pattern)
    else:
        branches = convert_tuples(request.pattern, graph.vocabulary.entities["label"].__contains__)
    variable = Variable(request.select.removeprefix("?")) if request.select else branches[0].variables[0]
    if any(variable not in branch.variables for branch in branches):
        raise InvalidArgumentError(
            f"The selected variable ?{variable.name} must occur in every alternative of the pattern."
        )
    binding_columns = _get_binding_columns(branches, variable)
    resolved = {
        triple: _resolve_pattern(selector.embedding, triple) for triple in dict.fromkeys(_list_triples(branches))
    }
    for entity_id in dict.fromkeys(end for head, _, tail in resolved.values() for end in (head, tail)):
        if entity_id != OPEN_SLOT:
            log_resolved_entity(graph.vocabulary, "entity", entity_id)
    allowed = filter_entities(graph.vocabulary, np.arange(graph.vocabulary.n_entities), request.where)
    selected = selector.select_ranker(request)
    log_score_meaning(selected, ScoringRequest(probability=False))
    propagator = Propagator(selected, resolved, request.beam)
    roots = [propagator.score_variable(branch, variable, known_only=False) for branch in branches]
    branch_scores = np.stack([root.scores for root in roots])
    scores = branch_scores[:, allowed].max(0)
    answers = allowed[np.argsort(-scores, kind="stable")[: min(request.top, np.count_nonzero(scores))]]
    best_branches, frames = branch_scores[:, answers].argmax(0), []
    for index, root in enumerate(roots):
        rows = np.flatnonzero(best_branches == index)
        frames.append(_describe_solutions(graph, root, answers[rows]).with_columns(rank=rows + 1))
    return pl.concat(frames, how="diagonal").sort("rank").select(*_FIXED_COLUMNS[:-1], *binding_columns, "predicted")


def _list_triples(branches: Iterable[Branch]) -> Iterator[TriplePattern]:
    for branch in branches:
        yield from branch.triples
        yield from _list_triples(excluded for _, excluded in branch.exclusions)


def _resolve_pattern(embedding: EmbeddingModel, triple: TriplePattern) -> ResolvedPattern:
    head, tail = (None if isinstance(term, Variable) else term for term in (triple.head, triple.tail))
    return ResolvedPattern(*find_triple_ids(embedding, head, triple.relation, tail)[0].tolist())


def _get_binding_columns(branches: list[Branch], selected_variable: Variable) -> list[str]:
    variables = dict.fromkeys(v for branch in branches for v in branch.variables if v != selected_variable)
    columns = [variable.name + suffix for variable in variables for suffix in ("", "_name")]
    for column, count in collections.Counter([*_FIXED_COLUMNS, *columns]).items():
        if count > 1:
            raise InvalidArgumentError(f"The variable ?{column} has the name of another output column. Rename it.")
    return columns


def _describe_solutions(graph: Graph, root: Node, answers: Ids) -> pl.DataFrame:
    """Return the score, the bindings and the predicted edges of the best solution for each of `answers`."""
    columns = graph.vocabulary.describe_ids(answers, "answer").get_columns()
    columns += [pl.Series("score", root.scores[answers]), pl.Series("known", root.scores[answers] == 1)]
    edge_texts = []
    for variable, queries, is_predicted in root.trace_edges(answers):
        if variable is not None:
            columns += graph.vocabulary.describe_ids(queries[:, 0], variable.name).get_columns()[:2]
        names = replace_labels_with_names(graph.to_frame(get_forward_triples(graph, queries)))
        text = pl.when(pl.Series(is_predicted)).then(pl.format("{} -[{}]-> {}", "head", "relation", "tail"))
        edge_texts.append(names.select(text).to_series())
    predicted = pl.concat_str(edge_texts, separator="; ", ignore_nulls=True).replace("", None)
    return pl.DataFrame(columns).with_columns(predicted=predicted)
