"""Adds the triples of one graph to another."""

import numpy as np

from torsor.graph.graph import Graph
from torsor.graph.triples import contains, deduplicate_triples, merge_duplicates, pack_triples
from torsor.graph.undirected import make_undirected


def merge_graphs(old: Graph, new: Graph) -> tuple[Graph, np.ndarray]:
    """Return both graphs under `new`'s vocabulary, and a mask of the training triples that `old.train` lacks.

    A held-out or false triple that is now a training triple is removed from its split.
    """
    old = old.remap_to(new.vocabulary)
    sizes = new.vocabulary.n_entities, new.vocabulary.n_relations
    old_keys = np.sort(pack_triples(old.train, *sizes))
    if undirected := {*old.undirected_relations, *new.undirected_relations}:
        old, new = (make_undirected(graph, undirected) for graph in (old, new))
    train_keys = np.unique(pack_triples(np.concatenate([old.train, new.train]), *sizes))
    is_new = ~contains(old_keys, train_keys)

    splits, weights = {}, {}
    for split in old.splits:
        rows = np.concatenate([old.splits[split], new.splits[split]])
        keys = pack_triples(rows, *sizes)
        is_kept = np.ones(len(rows), bool) if split == "train" else ~contains(train_keys, keys)
        splits[split] = deduplicate_triples(rows[is_kept], *sizes)
        if (old.weights is not None or new.weights is not None) and is_kept.any():
            row_weights = np.concatenate([_get_weights_or_ones(graph, split) for graph in (old, new)])
            weights[split] = merge_duplicates(keys[is_kept], row_weights[is_kept], np.maximum)
    merged = Graph(
        new.vocabulary,
        train=splits["train"],
        valid=splits["valid"],
        test=splits["test"],
        weights=weights.pop("train", None),
        held_out_weights={split: values for split, values in weights.items() if values is not None},
        false_triples={
            split: rows[~contains(train_keys, pack_triples(rows, *sizes))] for split, rows in old.false_triples.items()
        },
        undirected_relations=old.undirected_relations,
        held_out_relations=old.held_out_relations,
        source_paths=(*old.source_paths, *new.source_paths),
    )
    return merged, is_new


def _get_weights_or_ones(graph: Graph, split: str) -> np.ndarray:
    weights = graph.get_weights(split)
    return np.ones(len(graph.splits[split]), np.float32) if weights is None else weights
