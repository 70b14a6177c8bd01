"""The template variables of the report on one query."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torsor.errors import DataError
from torsor.evaluation.evaluator import Evaluator
from torsor.evaluation.metrics import summarise_ranks
from torsor.evaluation.popularity import PopularityRanker
from torsor.evaluation.reliability import QUERY_COUNT, compute_precision_at_k, sample_queries
from torsor.graph import Vocabulary
from torsor.inference.explanation import find_all_evidence
from torsor.inference.labels import get_display_names, get_role_types
from torsor.inference.selection import SelectedRanker
from torsor.model import Model
from torsor.report.model_page import get_report_split, get_saved_result

_PATHS_PER_ANSWER = 3


def build_query_context(model: Model, head: str | None, relation: str, tail: str | None, top: int) -> dict[str, Any]:
    """Return the `top` answers to the query with their paths, and held-out metrics for its relation and side."""
    selected, vocabulary = model.selector.select_ranker(), model.graph.vocabulary
    side, side_column = ("head", 0) if head is None else ("tail", 2)
    relation_id, (role, text) = (
        vocabulary.find_relation_id(relation),
        ("tail", tail) if head is None else ("head", head),
    )
    entity_id = vocabulary.find_entity_id(str(text), get_role_types(model.embedding, relation_id, role))
    try:
        meaning = selected.calibration.meaning
    except DataError:
        meaning = None
    predictions = model.predict(head, relation, tail, top=top, reasons=True, probability=meaning is not None)
    rows, triples = predictions.to_dicts(), np.tile([entity_id, relation_id, entity_id], (len(predictions), 1))
    triples[:, side_column] = [
        vocabulary.find_entity_id(
            row[side], [vocabulary.types.index(row[f"{side}_type"])] if vocabulary.typed else None
        )
        for row in rows
    ]
    names, answers = get_display_names(vocabulary.entities[triples[:, side_column]]), []
    for row, name, evidence in zip(rows, names, find_all_evidence(selected, triples, ()), strict=True):
        paths = [
            _name_path(vocabulary, path.entities, path.relations) | {"weight": path.weight}
            for path in evidence.paths[:_PATHS_PER_ANSWER]
        ]
        answers.append(row | {"name": name, "label": row[side], "drawn": paths})
    return {
        "side": side,
        "entity": vocabulary.entities.row(entity_id, named=True),
        "entity_name": get_display_names(vocabulary.entities[[entity_id]])[0],
        "relation_name": get_display_names(vocabulary.relations[[relation_id]])[0],
        "answers": answers,
        "meaning": meaning,
        "is_reranked": selected.reranker is not None,
        **evaluate_relation(model, selected, relation_id, side),
    }


def _name_path(vocabulary: Vocabulary, entities: Sequence[int], relations: Sequence[int]) -> dict[str, Any]:
    entity_names = get_display_names(vocabulary.entities[list(entities)])
    is_reversed, relation_ids = np.divmod(relations, vocabulary.n_relations)
    steps = zip(get_display_names(vocabulary.relations[relation_ids]), is_reversed, entity_names[1:], strict=True)
    return {"start": entity_names[0], "steps": list(steps)}


def evaluate_relation(model: Model, selected: SelectedRanker, relation_id: int, side: str) -> dict[str, Any]:
    """Return the evaluation of one relation and side as `result`, and a row for each ranker as `rankers`."""
    graph, split = model.graph, get_report_split(model.graph)
    if split is None:
        rows = saved["by_relation"] if (saved := get_saved_result(model)) else []
        label = graph.vocabulary.relations["label"][relation_id]
        return {"result": None, "saved": next((row for row in rows if row["relation"] == label), None)}
    if relation_id not in graph.splits[split][:, 1]:
        return {"result": None, "saved": None}
    # Stored negatives are aligned with the whole split, and a shortlist is drawn from all candidates in any case.
    evaluator = Evaluator(replace(graph, stored_negatives={}), relation=relation_id)
    reranker = selected.reranker if selected.reranker is None or split == "test" else selected.reranker.cross_validated
    evaluation = evaluator.evaluate(model.embedding, split, False, reranker=reranker, side=side)
    rankers = {"popularity_rank": PopularityRanker(graph), "embedding_rank": model.embedding, "rank": reranker}
    queries = sample_queries(graph, QUERY_COUNT, [relation_id], [side])
    rows = [
        summarise_ranks(evaluation.ranks.with_columns(rank=column)).row(0, named=True)
        | {"column": column}
        | {"precision": compute_precision_at_k(ranker, graph, queries) if split == "test" and len(queries) else {}}
        for column, ranker in reversed(rankers.items())
        if ranker is not None
    ]
    ranks = evaluation.ranks.with_columns(relation=relation_id)
    summary = replace(evaluation, ranks=ranks, text=selected.text_sources).to_dict()
    return {"result": summary, "rankers": rows, "sampled_query_count": len(queries)}
