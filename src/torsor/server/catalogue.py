"""Searches and describes a graph's entities and relations."""

import unicodedata
from typing import Any

import numpy as np
import polars as pl

from torsor.errors import UnknownNameError
from torsor.inference.labels import ROLES, find_type_id, get_role_types
from torsor.model import Model

_MAX_LISTED_VALUES = 50


class Catalogue:
    """A search index over the entities of `model`, and the descriptions that the API returns."""

    def __init__(self, model: Model) -> None:
        self._embedding, self._graph, self._vocabulary = model.embedding, model.graph, model.graph.vocabulary
        entities = self._vocabulary.entities.with_columns(degree=self._graph.index.degrees)
        # Each synonym and the label lie between bars, so a substring search can find whole names and prefixes.
        text = pl.concat_str(pl.lit(""), "name", "label", pl.lit(""), separator="|", ignore_nulls=True)
        self._entities = entities.with_columns(text=text.str.to_lowercase()).sort(
            "degree", descending=True, maintain_order=True
        )

    def search_entities(self, text: str, type_name: str | None, top: int) -> pl.DataFrame:
        """Return the `top` entities whose name or label contains every word of `text`, or else resembles it.

        Whole names come first, then prefixes of a name, then prefixes of a word. Ties are ordered by degree.

        Raises:
            UnknownNameError: The type `type_name` does not exist.
        """
        entities, type_ids = self._entities, None
        if type_name is not None:
            type_ids = [find_type_id(self._vocabulary, type_name)]
            entities = entities.filter(pl.col("type") == self._vocabulary.types[type_ids[0]])
        key = unicodedata.normalize("NFC", text).strip().lower()
        if not key:
            return entities.head(top).drop("text")

        def contains(part: str) -> pl.Expr:
            return pl.col("text").str.contains(part, literal=True)

        matches = entities.filter(*map(contains, key.split()))
        if matches.is_empty():
            suggestions: list[str] = []
            try:
                suggestions = [self._vocabulary.entities["label"][self._vocabulary.find_entity_id(text, type_ids)]]
            except UnknownNameError as error:
                suggestions = error.suggestions
            matches = entities.filter(pl.col("label").is_in(suggestions) | pl.col("name").is_in(suggestions))
        is_primary_name = pl.col("text").str.starts_with(f"|{key}|")
        order = [is_primary_name, *map(contains, (f"|{key}|", f"|{key}", f" {key}"))]
        return matches.sort(order, descending=True, maintain_order=True).head(top).drop("text")

    def describe_entity(self, text: str, top: int) -> dict[str, Any]:
        """Return the entity `text` with its attributes, and its `facts` in all splits, by relation and side.

        Each group of facts has their `count` and the first `top`, by degree.

        Raises:
            UnknownNameError: No entity matches, or several do.
        """
        vocabulary, entity_id = self._vocabulary, self._vocabulary.find_entity_id(text)
        frames = []
        for split, triples in self._graph.splits.items():
            for side in ("tail", "head"):
                column = ROLES.index(side)
                rows = triples[triples[:, 2 - column] == entity_id]
                frame = pl.DataFrame({"relation_id": rows[:, 1], "id": rows[:, column]})
                frames.append(frame.with_columns(side=pl.lit(side), split=pl.lit(split)))
        facts = pl.concat(frames).unique(["relation_id", "side", "id"], keep="first", maintain_order=True)
        facts = facts[np.argsort(-self._graph.index.degrees[facts["id"].to_numpy()], kind="stable")]
        groups = (
            facts.hstack(vocabulary.entities[facts["id"]])
            .with_columns(relation=vocabulary.relations["label"][facts["relation_id"]])
            .group_by("relation", "side")
            .agg(count=pl.len(), entities=pl.struct("label", "name", "type", "split").head(top))
            .sort("side", "relation", descending=[True, False])
        )
        attributes = {} if vocabulary.attributes is None else vocabulary.attributes.row(entity_id, named=True)
        return vocabulary.entities.row(entity_id, named=True) | {
            "degree": int(self._graph.index.degrees[entity_id]),
            "attributes": attributes,
            "facts": groups.to_dicts(),
        }

    def describe_graph(self) -> dict[str, Any]:
        """Return the sizes, types and relations, and the values of each attribute that has few."""
        vocabulary, attributes = self._vocabulary, self._vocabulary.attributes

        def list_types(relation: int, role: str) -> list[str]:
            return [vocabulary.types[index] for index in get_role_types(self._embedding, relation, role) or ()]

        def list_values(column: pl.Series) -> list[str] | None:
            values = column.drop_nulls().unique()
            return sorted(values) if len(values) <= _MAX_LISTED_VALUES else None

        held_out = np.concatenate([self._graph.valid[:, 1], self._graph.test[:, 1]])
        relations = vocabulary.relations.with_columns(
            train_triples=self._graph.index.relation_counts,
            held_out_triples=np.bincount(held_out, minlength=vocabulary.n_relations),
        ).to_dicts()
        return {
            "entities": vocabulary.n_entities,
            "triples": {split: len(triples) for split, triples in self._graph.splits.items()},
            "types": dict(zip(vocabulary.types, np.diff(vocabulary.type_starts).tolist(), strict=False)),
            "relations": [
                row | {f"{role}_types": list_types(index, role) for role in ("head", "tail")}
                for index, row in enumerate(relations)
            ],
            "attributes": {} if attributes is None else {column.name: list_values(column) for column in attributes},
        }
