"""The interface of a function that compares a query with a key."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from torsor.geometry.ball import Scalar, Vector, inner
from torsor.scoring.pairing import Pairing

type ComparatorFamily = Literal["dot", "squared_euclidean", "euclidean", "hyperbolic", "elementwise"]
type IndexMetric = Literal["inner product", "l1"]


class IndexContext(NamedTuple):
    """What a comparator needs to convert one relation's keys to vectors for a nearest-neighbour index."""

    query: Any  # any one query of the relation, for the fields that depend only on the relation
    reference_distance: float  # minus a typical top-k comparison; biases are linearised around it
    max_bias: float


class Comparator(ABC):
    """Scores queries against keys; higher is more plausible. A subclass must define `compare`."""

    by_product = True  # whether all-pairs scores are matrix products followed by an element-wise function
    tolerates_bfloat16 = False  # whether training may round the operands of the products by default
    index_metric: IndexMetric | None = None  # None if the methods that export an index are not implemented

    @abstractmethod
    def compare(self, pairing: Pairing, query: Any, key: Vector) -> Array:
        """Return the score of each pair that `pairing` forms from the result of `Scorer.query` and `key`."""

    @property
    def family(self) -> ComparatorFamily:
        """The group of comparators whose default training settings apply."""
        return "squared_euclidean" if self.by_product else "elementwise"

    def get_curvature(self, query: Any) -> Scalar | None:
        """Return c if `query` is in a ball of curvature −c, and None in Euclidean space."""
        return None

    def compute_similarities(self, pairing: Pairing, vectors: Vector, keys: Vector, curvature: Scalar | None) -> Array:
        """Return the relation-independent similarity of each pair, which is at most 0: by default, cosine − 1."""
        vectors, keys = (x / jnp.sqrt(inner(x, x) + 1e-30) for x in (vectors, keys))
        return pairing.dot(vectors, keys) - 1

    def convert_to_distances(self, similarities: np.ndarray) -> np.ndarray:
        """Return the distances that correspond to the results of `compute_similarities`."""
        return np.maximum(-similarities, 0)

    def is_index_exact(self, has_biases: bool) -> bool:
        """Return whether `index_metric` on the exported vectors orders keys exactly as the model does."""
        return False

    def build_index_queries(self, query: Any) -> Vector:
        """Return the vectors with which to search an index for `query`."""
        raise NotImplementedError

    def build_index_keys(self, key: Vector, bias: Scalar, context: IndexContext) -> Vector:
        """Return the vectors to index for `key`, which include its `bias`."""
        raise NotImplementedError
