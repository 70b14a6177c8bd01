"""Undirected relations, whose triples are stored in both directions so that ranking needs no special case."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torsor.errors import InvalidArgumentError
from torsor.graph.graph import Graph
from torsor.graph.triples import Triples, contains, deduplicate_triples, merge_duplicates, pack_triples


def make_undirected(graph: Graph, labels: Iterable[str]) -> Graph:
    """Add the reverse of each triple of some relations to the split that holds the triple.

    An edge takes the higher weight and the earlier date of its two directions. A held-out edge whose reverse is a
    training triple ends up in both splits, and so counts as leaked.

    Args:
        graph: A graph, split or not. Relations that are already undirected stay so.
        labels: The labels or names of the relations.

    Raises:
        UnknownNameError: The graph has no such relation.
        InvalidArgumentError: The graph has stored negatives, which exist only for the given directions.
    """
    vocabulary = graph.vocabulary
    relation_ids = sorted({vocabulary.find_relation_id(label) for label in (*graph.undirected_relations, *labels)})
    if not relation_ids:
        return graph
    if graph.stored_negatives:
        raise InvalidArgumentError("A graph with stored negatives cannot be made undirected: they cover one direction.")
    sizes = vocabulary.n_entities, vocabulary.n_relations

    def append_reverses(triples: Triples) -> tuple[Triples, NDArray[np.int64]]:
        """Return `triples` followed by the missing reverses, and the source row of each result row."""
        rows = np.flatnonzero(np.isin(triples[:, 1], relation_ids))
        rows = rows[~contains(np.sort(pack_triples(triples[rows], *sizes)), pack_triples(triples[rows, ::-1], *sizes))]
        return np.concatenate([triples, triples[rows, ::-1]]), np.concatenate([np.arange(len(triples)), rows])

    is_reversed = np.isin(graph.train[:, 1], relation_ids)
    train = np.concatenate([graph.train, graph.train[is_reversed, ::-1]])

    def merge_directions(values: NDArray[Any] | None, merge: np.ufunc) -> NDArray[Any] | None:
        if values is None:
            return None
        return merge_duplicates(pack_triples(train, *sizes), np.concatenate([values, values[is_reversed]]), merge)

    held_out = {split: append_reverses(graph.splits[split]) for split in ("valid", "test")}
    return replace(
        graph,
        train=deduplicate_triples(train, *sizes),
        valid=held_out["valid"][0],
        test=held_out["test"][0],
        weights=merge_directions(graph.weights, np.maximum),
        dates=merge_directions(graph.dates, np.minimum),
        held_out_weights={split: weights[held_out[split][1]] for split, weights in graph.held_out_weights.items()},
        false_triples={split: append_reverses(triples)[0] for split, triples in graph.false_triples.items()},
        undirected_relations=tuple(vocabulary.relations["label"].gather(relation_ids)),
    )


def is_undirected(graph: Graph, triples: Triples) -> NDArray[np.bool_]:
    """Return whether the relation of each row of `triples` is one of `graph.undirected_relations`."""
    return np.isin(triples[:, 1], [graph.vocabulary.find_relation_id(label) for label in graph.undirected_relations])


def drop_reverse_edges(graph: Graph, triples: Triples) -> Triples:
    """Return `triples` with each undirected edge in one direction only, the one whose head has the lower id."""
    if not graph.undirected_relations:
        return triples
    return triples[~(is_undirected(graph, triples) & (triples[:, 0] > triples[:, 2]))]
