"""Evaluates a model on its own split or on another graph, and rejects triples that it was trained on."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from jaxtyping import Bool

from torsor.embeddings.model import EmbeddingModel
from torsor.errors import DataError, look_up_name
from torsor.evaluation.evaluator import Evaluator
from torsor.evaluation.metrics import Evaluation
from torsor.evaluation.reliability import Calibrator, measure_reliability
from torsor.graph import Graph, Vocabulary
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Triples, drop_unknown_triples
from torsor.ranking.protocol import Ranker


class CrossValidatedRanker(Ranker, Protocol):
    """A ranker that was fitted on the validation split."""

    @property
    def cross_validated(self) -> Ranker:
        """A ranker that scores each validation query with a fit that excluded it."""


def evaluate_held_out(
    embedding: EmbeddingModel,
    graph: Graph | None = None,
    split: str = "test",
    protocol: str | None = None,
    classify: bool = True,
    *,
    reranker: CrossValidatedRanker | None = None,
    side: str = "both",
    calibration: Calibrator | None = None,
    fitted_on: Graph | None = None,
) -> Evaluation:
    """Rank held-out triples, and label the ranks.

    Args:
        embedding: The model, with the graph that it was trained on.
        graph: Other data, matched by label. If it has no split, all its triples are evaluated, unless it is the data
            that the model's own split was made from. The default is the model's own graph.
        split: train, valid or test.
        protocol: See `Evaluator`.
        classify: Whether to add classification metrics.
        reranker: Ranks beside the embedding, out of fold for validation triples. It is ignored for split="train".
        side: The answers to rank: head, tail or both.
        calibration: The calibration of `reranker`, or else of `embedding`. On the model's own test split it adds
            `Evaluation.reliability`.
        fitted_on: The graph that the rankers were fitted on, if `embedding` has since been given another.

    Raises:
        DataError: The split is empty, shares no labels with the model, or contains triples that it was trained on.
    """
    own = embedding.graph
    split = look_up_name("split", split, {name: name for name in own.splits})
    source, remapped = _resolve_graph(graph, own, split)
    triples = remapped.splits[split]
    if not len(triples):
        raise DataError(f"There are no {split} triples to evaluate on: none were held out from this model's training.")
    evaluator = Evaluator(own, protocol) if remapped is own else _create_evaluator(remapped, own, split, protocol)
    fitted = own if fitted_on is None else fitted_on.remap_to(own.vocabulary)
    if fitted_on is not None and split != "train":
        _validate_not_trained(remapped, fitted, split)
    ranker: Ranker | None = reranker
    remark = ""
    if split == "train":
        ranker, remark = None, "; the embedding alone ranks these triples and was trained on them, so this is no test"
    elif reranker is not None:
        validation_share = _compute_overlap(triples, fitted.valid, own.vocabulary)
        if validation_share == 1 or validation_share > _compute_overlap(fitted.test, fitted.valid, own.vocabulary):
            ranker, remark = reranker.cross_validated, "; cross-validated, since the reranker was fitted on validation"
    result = evaluator.evaluate(embedding, split, classify, reranker=ranker, side=side)
    sides = result.ranks["side"].unique(maintain_order=True).to_list()
    reliability = None
    if calibration is not None and split == "test" and remapped is own and result.protocol != "paired":
        reliability = measure_reliability(embedding if reranker is None else reranker, own, calibration, sides=sides)
    ranks = source.to_frame(np.tile(source.splits[split], (len(sides), 1))).hstack(result.ranks)
    return replace(result, ranks=ranks, description=result.description + remark, reliability=reliability)


def _resolve_graph(graph: Graph | None, own: Graph, split: str) -> tuple[Graph, Graph]:
    """Return the graph to evaluate in its own ids, and in the model's ids with -1 for labels that the model lacks."""
    if graph is None or graph is own:
        return own, own
    remapped = _remap_graph(graph, own.vocabulary)
    if graph.is_split or split == "train":
        is_own = not graph.stored_negatives and not graph.false_triples and _have_equal_splits(remapped, own)
        return (own, own) if is_own else (graph, remapped)
    if _compute_overlap(own.train, remapped.train, own.vocabulary) == 1:
        return own, own  # the data that the model's split was made from

    def hold_out_all(data: Graph) -> Graph:
        empty = data.train[:0]
        return Graph(data.vocabulary, empty, *((data.train, empty) if split == "valid" else (empty, data.train)))

    return hold_out_all(graph), hold_out_all(remapped)


def _have_equal_splits(first: Graph, second: Graph) -> bool:
    return all(map(np.array_equal, first.splits.values(), second.splits.values()))


def _remap_graph(graph: Graph, vocabulary: Vocabulary) -> Graph:
    if graph.vocabulary == vocabulary:
        return graph
    entities, relations = graph.vocabulary.map_ids_to(vocabulary)
    if entities.max(initial=-1) < 0 or relations.max(initial=-1) < 0:
        raise DataError("This graph shares no entities, or no relations, with the model.")
    if graph.stored_negatives and (relations.min() < 0 or not np.array_equal(entities, np.arange(len(entities)))):
        raise DataError("This graph's stored negatives need a model with exactly its entities and relations.")
    return replace(graph.remap_to(vocabulary), stored_negatives=graph.stored_negatives)


def _create_evaluator(other: Graph, own: Graph, split: str, protocol: str | None) -> Evaluator:
    """Return an evaluator of `other` in which the model's own training split decides candidates and popularity."""
    if split == "train":
        train = drop_unknown_triples(other.train)
        if len(train) < len(other.train):
            raise DataError(f"The model lacks a label of {len(other.train) - len(train):,} of these training triples.")
    else:
        train = own.train
        _validate_not_trained(other, own, split)
    # The classification threshold must come from triples that the model was not trained on.
    is_usable = len(other.valid) and (
        split == "valid" or not _find_members(other.valid, own.train, own.vocabulary).any()
    )
    graph = replace(other, train=train, weights=None, valid=other.valid if is_usable else own.valid)
    return Evaluator(graph, protocol, (other.train, other.valid, own.valid, own.test))


def _find_members(triples: Triples, others: Triples, vocabulary: Vocabulary) -> Bool[np.ndarray, " known"]:
    """Return whether `others` contains each of the rows of `triples` that have no id of -1."""
    triples = drop_unknown_triples(triples)
    return FilterIndex([drop_unknown_triples(others)], vocabulary, triples).contains(triples)


def _compute_overlap(triples: Triples, others: Triples, vocabulary: Vocabulary) -> float:
    return int(_find_members(triples, others, vocabulary).sum()) / max(len(triples), 1)


def _validate_not_trained(other: Graph, own: Graph, split: str) -> None:
    """Reject overlap with the model's training split, unless the supplied split has it too, which counts as leakage."""
    triples = other.splits[split]
    is_trained = _find_members(triples, own.train, own.vocabulary) & ~_find_members(
        triples, other.train, own.vocabulary
    )
    if is_trained.any():
        raise DataError(
            f"The model was trained on {is_trained.sum():,} of these {len(triples):,} triples, so they give no {split} "
            "score. Evaluate on triples that it was not trained on, or omit the data to use the model's own split."
        )
