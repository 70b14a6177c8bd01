"""The choice of undirected relations, from the caller's option and from what the input declares."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from torsor.graph.graph import Graph
from torsor.graph.triples import contains, pack_triples
from torsor.graph.undirected import make_undirected

Undirected = bool | str | Sequence[str] | None
"""True for every relation, False for none, the labels or names of some, or None to follow the input."""


def expand_undirected_rows(
    splits: Mapping[str, pl.DataFrame], undirected: Undirected, notes: list[str]
) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """Resolve the column `is_undirected` of `splits`, unless `undirected` is False.

    Returns:
        The splits, and the labels of the relations whose rows are all undirected. A relation with rows of both kinds
        stays directed, and gains the reverse of each undirected row. `notes` records their number.
    """
    marked = [rows.select("relation", "is_undirected") for rows in splits.values() if "is_undirected" in rows.columns]
    if not marked or undirected is False:
        return dict(splits), []
    by_relation = pl.concat(marked).group_by("relation").agg(pl.col("is_undirected").fill_null(False).all())
    labels = by_relation.filter("is_undirected")["relation"].to_list()
    expanded, reverse_count = dict(splits), 0
    for name, rows in splits.items():
        if "is_undirected" in rows.columns:
            mixed = rows.filter("is_undirected", ~pl.col("relation").is_in(labels), pl.col("head") != pl.col("tail"))
            expanded[name] = pl.concat([rows, mixed.rename(_swap_side)], how="diagonal")
            reverse_count += len(mixed)
    if reverse_count:
        notes.append(
            f"{reverse_count:,} undirected edges of otherwise directed relations were read in both directions."
        )
    return expanded, labels


def apply_directions(
    graph: Graph, undirected: Undirected, declared: Sequence[str] = (), is_edge_list: bool = False
) -> Graph:
    """Make relations of `graph` undirected, and note which reading was taken.

    Args:
        graph: The graph as its rows state it.
        undirected: The caller's choice, which adds to `declared`.
        declared: The labels of the relations that the input declares undirected.
        is_edge_list: Whether the input has no relation column and declares no direction.

    Raises:
        UnknownNameError: `undirected` names a relation that `graph` lacks.
    """
    if undirected is True:
        labels = graph.vocabulary.relations["label"].to_list()
    else:
        labels = [*declared, *([undirected] if isinstance(undirected, str) else undirected or ())]
    if labels:
        graph = make_undirected(graph, labels)
        names = ", ".join(graph.undirected_relations[:10]) + (", ..." if len(graph.undirected_relations) > 10 else "")
        note = f"Read as undirected, so the reverse of each edge is known: {names}."
    elif is_edge_list and undirected is None and not _has_reciprocal_edge(graph):
        note = "Read as directed. No edge is stated in both directions; if the edges have none, give --undirected."
    else:
        return graph
    return replace(graph, notes=(*graph.notes, note))


def _swap_side(column: str) -> str:
    return {"head": "tail", "tail": "head"}.get(column[:4], column[:4]) + column[4:]


def _has_reciprocal_edge(graph: Graph) -> bool:
    sizes = graph.vocabulary.n_entities, graph.vocabulary.n_relations
    edges = graph.train[graph.train[:, 0] != graph.train[:, 2]]
    return bool(contains(pack_triples(edges, *sizes), np.sort(pack_triples(edges[:, ::-1], *sizes))).any())
