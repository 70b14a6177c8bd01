"""Frozen entity vectors from a text encoder or a file, reduced to a common form."""

import io
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.linalg
from jaxtyping import Float

from torsor.graph import Vocabulary
from torsor.graph.queries import Ids
from torsor.graph.vocabulary import RELATION_SCHEMA
from torsor.text.documents import select_documents
from torsor.text.encoder import encode_documents

logger = logging.getLogger(__name__)

_MAX_DIM, _PCA_SAMPLE_SIZE = 256, 16_384


def normalise_rows(vectors: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n dim"]:
    """Scale each row of `vectors` to unit length. A zero row stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-20))


class Projection(NamedTuple):
    """Maps vectors to their leading principal components, at unit length."""

    mean: Float[np.ndarray, " input_dim"]
    basis: Float[np.ndarray, "input_dim dim"]

    def apply(self, vectors: Float[np.ndarray, "n input_dim"]) -> Float[np.ndarray, "n dim"]:
        """Return the reduced `vectors`."""
        return normalise_rows((vectors - self.mean) @ self.basis)


def _fit_projection(vectors: np.ndarray, max_dim: int) -> Projection:
    sample = vectors[:: len(vectors) // _PCA_SAMPLE_SIZE + 1].astype(np.float64)
    mean, input_dim = sample.mean(0), vectors.shape[1]
    sample -= mean
    basis = scipy.linalg.eigh(sample.T @ sample, subset_by_index=(max(input_dim - max_dim, 0), input_dim - 1))[1]
    # The scale keeps squared lengths within the range of float32.
    return Projection(mean.astype(np.float32), (basis / (np.abs(sample).max() or 1)).astype(np.float32))


@dataclass(frozen=True, eq=False)
class EntityVectors:
    """A row of `values` for each entity of `vocabulary`: the encoder's components, followed by the file's.

    An entity that the file lacks has zeros in the file's components.
    """

    vocabulary: Vocabulary
    values: Float[np.ndarray, "entities dim"]  # float16, as they are saved
    encoder: str | None = None
    projection: Projection | None = None  # of the encoder's output

    @property
    def has_supplied(self) -> bool:
        """Whether some components came from a file."""
        return self.projection is None or self.projection.basis.shape[1] < self.values.shape[1]

    def bind_vocabulary(self, vocabulary: Vocabulary) -> "EntityVectors":
        """Return the vectors of the entities of `vocabulary`, matched by label. New entities are encoded.

        Raises:
            TorsorError: There are new entities, and the encoder cannot be loaded.
        """
        if vocabulary.entities.equals(self.vocabulary.entities):
            return self
        ids = vocabulary.map_ids_to(self.vocabulary)[0]
        values = np.where(ids[:, None] >= 0, self.values[ids], np.float16(0))
        if self.encoder and self.projection and (ids < 0).any():
            encoded = encode_documents(self.encoder, select_documents(vocabulary).filter(ids < 0))
            values[ids < 0, : self.projection.basis.shape[1]] = self.projection.apply(encoded)
        return replace(self, vocabulary=vocabulary, values=values)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the saved form, in which `entities` holds the bytes of a Parquet table."""
        buffer = io.BytesIO()
        self.vocabulary.entities.write_parquet(buffer)
        arrays = {"entities": np.frombuffer(buffer.getvalue(), np.uint8), "values": self.values}
        return arrays | (self.projection._asdict() if self.projection else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], encoder: str | None) -> "EntityVectors":
        """Return the vectors that `to_arrays` saved, with the name of their `encoder`."""
        vocabulary = Vocabulary(pl.read_parquet(arrays["entities"].tobytes()), RELATION_SCHEMA.to_frame())
        projection = Projection(arrays["mean"], arrays["basis"]) if encoder else None
        return cls(vocabulary, arrays["values"], encoder, projection)


def create_entity_vectors(
    vocabulary: Vocabulary,
    encoder: str | None = None,
    supplied: tuple[Ids, Float[np.ndarray, "n input_dim"]] | None = None,
    progress: bool = False,
) -> EntityVectors:
    """Return the reduced vectors of `vocabulary` from `encoder`, from `supplied`, or from both.

    Args:
        vocabulary: The entities.
        encoder: The name or directory of a `sentence-transformers` model.
        supplied: Entity ids and their vectors, as `read_entity_vectors` returns them.
        progress: Show a progress bar while encoding.

    Raises:
        TorsorError: The encoder cannot be loaded.
    """
    blocks, projection, max_dim = [], None, _MAX_DIM // (2 if encoder and supplied else 1)
    if encoder:
        encoded = encode_documents(encoder, select_documents(vocabulary), progress)
        projection = _fit_projection(encoded, max_dim)
        blocks.append(projection.apply(encoded))
    if supplied:
        logger.info(
            "Vectors are supplied for %s of %s entities.", f"{len(supplied[0]):,}", f"{vocabulary.n_entities:,}"
        )
        reduced = _fit_projection(supplied[1], max_dim).apply(supplied[1])
        blocks.append(np.zeros((vocabulary.n_entities, reduced.shape[1]), np.float32))
        blocks[-1][supplied[0]] = reduced
    return EntityVectors(vocabulary, np.hstack(blocks).astype(np.float16), encoder, projection)
