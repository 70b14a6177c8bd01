"""The training paths that support a triple. They are evidence from the graph, not the embedding's computation."""

__lazy_modules__ = ["torsor.rules.evidence", "torsor.rules.table"]

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl

from torsor.graph import Vocabulary
from torsor.graph.queries import Triples
from torsor.inference.answers import get_forward_triples
from torsor.inference.labels import get_display_names, resolve_triple
from torsor.inference.requests import ExplainRequest
from torsor.inference.selection import RankerSelector, SelectedRanker
from torsor.rules.evidence import Evidence, EvidencePath, find_evidence
from torsor.rules.table import RuleTable

logger = logging.getLogger(__name__)

_LISTED_FAMILIES = 3
_RULE_SCHEMA = {"confidence": pl.Float64, "support": pl.Int64}
_PATH_SCHEMA = pl.Schema(
    {"path": pl.String, "rule": pl.String, **_RULE_SCHEMA, "pairs": pl.Int64, "paths": pl.Int64, "weight": pl.Float64}
)
_REASON_SCHEMA = pl.Schema({"reason": pl.String, **_RULE_SCHEMA, "evidence": pl.Float64, "paths": pl.Int64})


def explain_triple(selector: RankerSelector, request: ExplainRequest) -> pl.DataFrame:
    """Return the `request.top` strongest paths that support the triple, and log their total."""
    vocabulary = selector.embedding.vocabulary
    triples = resolve_triple(selector.embedding, request.head, request.relation, request.tail)
    (evidence,) = find_all_evidence(selector.select_ranker(), triples, request.exclude_relations)
    if evidence.paths:
        logger.info(
            "Paths: %d, with a total weight of %.4f. They are evidence from the training graph, "
            "not the embedding's inner reasoning.",
            _count_paths(evidence),
            evidence.total,
        )
    else:
        logger.info("No training path between the two entities matches a rule of this relation.")
    paths = evidence.paths[: request.top]
    rows = [
        (text, rule, path.confidence, path.support, path.pairs, path.path_count, path.weight)
        for path, (text, rule) in zip(paths, _format_paths(vocabulary, paths), strict=True)
    ]
    return pl.DataFrame(rows, _PATH_SCHEMA, orient="row")


def build_reason_columns(
    selected: SelectedRanker, queries: Triples, exclude_relations: Sequence[str], rules: "RuleTable | None" = None
) -> list[pl.Series]:
    """Return the columns that justify each answered query.

    They are the strongest path as `reason` with its rule's `confidence` and `support`, the summed weight of all paths
    as `evidence`, their number as `paths` and, if reranked, the most influential feature families as `features`.
    `rules` is that of `find_all_evidence`.
    """
    all_evidence = find_all_evidence(selected, get_forward_triples(selected.graph, queries), exclude_relations, rules)
    texts = iter(_format_paths(selected.graph.vocabulary, [item.paths[0] for item in all_evidence if item.paths]))
    rows = [
        (next(texts)[0], item.paths[0].confidence, item.paths[0].support, item.total, _count_paths(item))
        if item.paths
        else (None, None, None, 0.0, 0)
        for item in all_evidence
    ]
    columns = pl.DataFrame(rows, _REASON_SCHEMA, orient="row").get_columns()
    if selected.reranker is not None:
        contributions = selected.reranker.compute_contributions(queries) if len(queries) else {}
        summaries = [_format_contributions(list(contributions), row) for row in np.array([*contributions.values()]).T]
        columns.append(pl.Series("features", summaries, pl.String))
    return columns


def find_all_evidence(
    selected: SelectedRanker, triples: Triples, exclude_relations: Sequence[str], rules: "RuleTable | None" = None
) -> list["Evidence"]:
    """Return the paths of each row of (head, relation, tail) that use none of `exclude_relations`.

    `rules`, if given, replace those of `selected`.
    """
    excluded = [selected.graph.vocabulary.find_relation_id(name) for name in exclude_relations]
    return [
        find_evidence(
            selected.graph, selected.get_rules(relation) if rules is None else rules, head, relation, tail, excluded
        )
        for head, relation, tail in triples.tolist()
    ]


def _count_paths(evidence: "Evidence") -> int:
    return sum({tuple(path.relations): path.path_count for path in evidence.paths}.values())


def _format_contributions(families: list[str], contributions: np.ndarray) -> str:
    largest = np.argsort(-np.abs(contributions), kind="stable")[:_LISTED_FAMILIES]
    return ", ".join(f"{families[index]} {contributions[index]:+.2f}" for index in largest if contributions[index])


def _format_paths(vocabulary: Vocabulary, paths: Sequence["EvidencePath"]) -> list[tuple[str, str]]:
    """Return each path as text, once with its entities' names and once with variables."""
    entity_ids = np.array([entity for path in paths for entity in path.entities], np.int64)
    entity_names = iter(get_display_names(vocabulary.entities[entity_ids]))
    relation_names = get_display_names(vocabulary.relations)
    arrows = [f"-[{name}]->" for name in relation_names] + [f"<-[{name}]-" for name in relation_names]
    texts = []
    for path in paths:
        steps = [arrows[relation] for relation in path.relations]
        variables = ["X", *(chr(ord("A") + index) for index in range(len(steps) - 1)), "Y"]
        texts.append((_join_steps([next(entity_names) for _ in variables], steps), _join_steps(variables, steps)))
    return texts


def _join_steps(nodes: list[str], arrows: list[str]) -> str:
    return " ".join([nodes[0], *(f"{arrow} {node}" for arrow, node in zip(arrows, nodes[1:], strict=True))])
