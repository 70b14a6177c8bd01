"""Builds the graph of a view: a model's graph with extra facts, or another graph under the model's relations."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torsor.embeddings.model import EmbeddingModel
from torsor.errors import DataError, UnknownNameError, quote_text
from torsor.graph import Graph, Vocabulary, load_graph
from torsor.graph.merge import merge_graphs
from torsor.graph.queries import compute_degrees
from torsor.graph.reading.entity_tables import ID_SPACE, merge_entity_tables, open_entity_table, read_entity_table
from torsor.graph.reading.formats import convert_to_path
from torsor.graph.sources.directories import find_directory_sources, find_file_sources
from torsor.graph.triples import create_empty_triples, deduplicate_triples
from torsor.graph.undirected import make_undirected
from torsor.graph.vocabulary import ENTITY_SCHEMA, RELATION_SCHEMA, UNKNOWN_TYPE
from torsor.inference.matching import match_labels

logger = logging.getLogger(__name__)


def load_extra_facts(known: Vocabulary, source: Any = None, *, entities: Any = None, **options: Any) -> Graph:
    """As `load_graph`, but keep the rows of the entity table that occur in no triple. `source` may be None.

    The labels of `known` help to select the table's key column, since the triples may give entities by name.
    """
    tables = [open_entity_table(table, options.get("encoding")) for table in _find_entity_tables(source, entities)]
    if source is None:
        graph = Graph(Vocabulary(ENTITY_SCHEMA.to_frame(), RELATION_SCHEMA.to_frame()), create_empty_triples())
    else:
        graph = load_graph(source, entities="none" if tables else entities, **options)
    labels = pl.concat([known.entities["label"], graph.vocabulary.entities["label"]])
    frames = [frame for table in tables if len(frame := read_entity_table(table, labels))]
    if not frames:
        return graph
    rows = merge_entity_tables(frames)
    if ID_SPACE in rows.columns and source is not None:  # the triples' types then come from the table
        graph = load_graph(source, entities=entities, **options)
    keys = [name for name in ("label", "type") if name in rows.columns]
    rows = rows.drop(ID_SPACE, strict=False).group_by(keys).agg(pl.all().drop_nulls().first())
    listed = _create_vocabulary(rows, graph.vocabulary.relations)
    paths = (path.absolute() for table in tables for path in table.paths)
    return replace(graph.remap_to(listed.union(graph.vocabulary)), source_paths=(*graph.source_paths, *paths))


def _find_entity_tables(source: Any, entities: Any) -> list[Any]:
    if entities is not None:
        return [] if isinstance(entities, str) and entities.lower() == "none" else [entities]
    path: Path | None = convert_to_path(source)
    if path is None or not path.exists():
        return []
    return (find_directory_sources(path) if path.is_dir() else find_file_sources(path)).tables.get("entities", [])


def _create_vocabulary(entities: pl.DataFrame, relations: pl.DataFrame) -> Vocabulary:
    return Vocabulary.from_tables(entities, relations, [name for name in entities.columns if name not in ENTITY_SCHEMA])


def add_extra_facts(embedding: EmbeddingModel, additions: Graph) -> Graph:
    """Return the graph of `embedding` with the triples and all the entities of `additions`.

    The names and attributes in `additions` take precedence.

    Raises:
        UnknownNameError: The model lacks a relation.
        DataError: A name is ambiguous or has the wrong type, or a type cannot be inferred.
    """
    graph = embedding.graph
    _find_relation_ids(graph.vocabulary, additions.vocabulary)
    matched = match_labels(embedding, additions) if len(additions.train) else Graph(graph.vocabulary, additions.train)
    listed = _create_vocabulary(_resolve_listed_entities(matched.vocabulary, additions), graph.vocabulary.relations)
    vocabulary = listed.union(matched.vocabulary) if listed.n_entities else matched.vocabulary
    merged, is_new = merge_graphs(graph, matched.remap_to(vocabulary))
    logger.info(
        "Extra facts: triples %s, entities %s.",
        f"{is_new.sum():,}",
        f"{vocabulary.n_entities - graph.vocabulary.n_entities:,}",
    )
    return replace(merged, source_paths=(*graph.source_paths, *additions.source_paths))


def _resolve_listed_entities(known: Vocabulary, additions: Graph) -> pl.DataFrame:
    """Return the rows of `additions` that match `known` by label or occur in no triple, with the types of `known`."""
    rows = additions.vocabulary.entities_with_attributes
    is_unlinked = pl.Series(compute_degrees(np.concatenate(list(additions.splits.values())), len(rows)) == 0)
    if not known.typed:
        rows = rows.filter(is_unlinked | rows["label"].is_in(known.entities["label"].implode()))
        return rows.with_columns(type=pl.lit(None, pl.String)).unique("label", keep="first")
    spellings = {name.lower(): name for name in known.types} | {name: name for name in known.types}
    stated = pl.col("type").replace(UNKNOWN_TYPE, None)
    distinct = known.entities.unique("label", keep="none")
    rows = rows.with_columns(
        type=pl.coalesce(
            stated.replace_strict(
                spellings, default=stated.str.to_lowercase().replace_strict(spellings, default=stated)
            ),
            pl.col("label").replace_strict(distinct["label"], distinct["type"], default=None, return_dtype=pl.String),
        )
    )
    if len(untyped := rows.filter(is_unlinked & rows["type"].is_null())):
        raise DataError(
            f"The type of the entity {quote_text(untyped['label'][0])} cannot be inferred, since it has no triple. "
            f"Add a type column to the entity table. Types: {', '.join(known.types)}."
        )
    matched = rows.filter(~is_unlinked).join(known.entities, on=["type", "label"], how="semi")
    return pl.concat([matched, rows.filter(is_unlinked)]).unique(["type", "label"], keep="first")


def adopt_graph(embedding: EmbeddingModel, graph: Graph) -> Graph:
    """Return `graph` under the relation ids of `embedding`, with the names and attributes of the entities they share.

    Raises:
        UnknownNameError: The model lacks a relation.
        DataError: The model has types and `graph` has none, and a type cannot be inferred.
    """
    known = embedding.vocabulary
    if known.typed and not graph.vocabulary.typed:
        _find_relation_ids(known, graph.vocabulary)
        graph = match_labels(embedding, graph)
        is_used = compute_degrees(np.concatenate(list(graph.splits.values())), graph.vocabulary.n_entities) > 0
        rows = graph.vocabulary.entities_with_attributes.filter(is_used)
        graph = graph.remap_to(_create_vocabulary(rows, known.relations))
    given, relation_ids = graph.vocabulary, _find_relation_ids(known, graph.vocabulary)
    source_ids = pl.Series(given.map_ids_to(known)[0]).replace(-1, None)
    rows = given.entities_with_attributes
    inherited = known.entities_with_attributes.select(pl.exclude("label", "type").gather(source_ids))
    rows = rows.with_columns(rows[c.name].fill_null(c) if c.name in rows.columns else c for c in inherited)
    vocabulary = _create_vocabulary(rows, known.relations)
    train, valid, test = (
        np.column_stack([triples[:, 0], relation_ids[triples[:, 1]], triples[:, 2]])
        for triples in graph.splits.values()
    )
    train = deduplicate_triples(train, vocabulary.n_entities, vocabulary.n_relations)
    adopted = Graph(vocabulary, train, valid, test, source_paths=(*embedding.graph.source_paths, *graph.source_paths))
    return make_undirected(adopted, {*embedding.graph.undirected_relations, *graph.undirected_relations})


def _find_relation_ids(known: Vocabulary, given: Vocabulary) -> np.ndarray:
    try:
        return np.array([known.find_relation_id(label) for label in given.relations["label"]], np.int32)
    except UnknownNameError as error:
        message = f"{error} A model answers only with the relations that it was trained on; `update` adds others."
        raise UnknownNameError(message, error.suggestions) from None
