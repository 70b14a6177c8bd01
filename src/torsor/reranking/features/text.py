"""The text features of one vocabulary: what they are computed from, their columns, and their saved form."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from torsor.errors import ModelFormatError
from torsor.graph import Vocabulary
from torsor.io.components import Component
from torsor.reranking.features.text_vectors import MapScorer
from torsor.text.documents import has_descriptions
from torsor.text.lexical import LexicalIndex, build_lexical_index
from torsor.text.relation_map import RelationMap, compute_shapes
from torsor.text.vectors import EntityVectors, normalise_rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TextFeatures:
    """Lexical measures, frozen vectors with their relation maps, or both. Create one with `create_text_features`."""

    vocabulary: Vocabulary
    sources: tuple[str, ...]  # for display: "names", "descriptions", "encoder NAME", "entity vectors"
    lexical: LexicalIndex | None
    vectors: EntityVectors | None
    unit_vectors: Float[np.ndarray, "entities dim"]
    scorers: tuple[MapScorer, ...] = ()

    def add_maps(self, maps: Sequence[RelationMap]) -> "TextFeatures":
        """Return the features with the fitted relation `maps`, whose scores are averaged."""
        return replace(self, scorers=tuple(MapScorer(parameters, self.unit_vectors) for parameters in maps))

    def to_component(self) -> Component:
        """Return the saved form. The lexical index is not in it, since the vocabulary determines it."""
        arrays = {f"vectors.{name}": x for name, x in self.vectors.to_arrays().items()} if self.vectors else {}
        for name in self.scorers[0].parameters if self.scorers else ():
            arrays[f"maps.{name}"] = np.stack([scorer.parameters[name] for scorer in self.scorers])
        encoder = self.vectors.encoder if self.vectors else None
        return Component({"sources": list(self.sources), "lexical": bool(self.lexical), "encoder": encoder}, arrays)

    @classmethod
    def from_component(cls, component: Component, vocabulary: Vocabulary, slot_count: int) -> "TextFeatures":
        """Return the saved features for the entities of `vocabulary`, and for `slot_count` relation slots.

        Raises:
            TorsorError: The arrays are inconsistent, or new entities need an encoder that cannot be loaded.
        """
        metadata, vectors, maps = component.metadata, None, []
        if arrays := select_arrays(component.arrays, "vectors."):
            vectors, stacks = (
                EntityVectors.from_arrays(arrays, metadata["encoder"]),
                select_arrays(component.arrays, "maps."),
            )
            maps = [dict(zip(stacks, values, strict=True)) for values in zip(*stacks.values(), strict=True)]
            shapes = {name: stack.shape[1:] for name, stack in stacks.items()}
            row_count, dim = vectors.values.shape
            if row_count != vectors.vocabulary.n_entities or shapes != compute_shapes(dim, slot_count):
                raise ModelFormatError("The model's reranker has invalid entity vectors.")
        return _bind(vocabulary, tuple(metadata["sources"]), metadata["lexical"], vectors).add_maps(maps)


def select_arrays(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the `arrays` whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def create_text_features(
    vocabulary: Vocabulary, is_lexical: bool, vectors: EntityVectors | None = None
) -> TextFeatures:
    """Return unfitted features for `fit_reranker`: lexical ones if `is_lexical`, and those of `vectors` if given."""
    encoder = vectors.encoder if vectors else None
    sources = ["names", *["descriptions"] * has_descriptions(vocabulary)] if is_lexical or encoder else []
    sources += [f"encoder {encoder}"] * bool(encoder) + ["entity vectors"] * bool(vectors and vectors.has_supplied)
    return _bind(vocabulary, tuple(sources), is_lexical, vectors)


def _bind(
    vocabulary: Vocabulary, sources: tuple[str, ...], is_lexical: bool, vectors: EntityVectors | None
) -> TextFeatures:
    if "descriptions" in sources and not has_descriptions(vocabulary):
        logger.warning("The reranker was fitted with descriptions, but no entity of this graph has one.")
    vectors = vectors.bind_vocabulary(vocabulary) if vectors else None
    unit_vectors = normalise_rows(vectors.values.astype(np.float32)) if vectors else np.empty((0, 0), np.float32)
    return TextFeatures(
        vocabulary, sources, build_lexical_index(vocabulary) if is_lexical else None, vectors, unit_vectors
    )
