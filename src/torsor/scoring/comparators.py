"""The built-in comparators."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from torsor.geometry import ball
from torsor.geometry.array_ops import split_array
from torsor.geometry.ball import Point, Scalar, Vector, inner
from torsor.geometry.euclidean import project_to_hyperplane
from torsor.scoring.comparator import Comparator, ComparatorFamily, IndexContext, IndexMetric
from torsor.scoring.pairing import Operands, Pairing

# A vector, optionally with a scale for each of the key's coordinates.
type ScaledQuery = Vector | tuple[Vector, Vector]


@dataclass(frozen=True)
class Dot(Comparator):
    """The inner product."""

    family = "dot"
    tolerates_bfloat16 = True
    index_metric = "inner product"

    def compare(self, pairing: Pairing, query: Vector, key: Vector) -> Array:
        return pairing.dot(query, key)

    def is_index_exact(self, has_biases: bool) -> bool:
        return True

    def build_index_queries(self, query: Vector) -> Vector:
        return _append_constant(query, 1)

    def build_index_keys(self, key: Vector, bias: Scalar, context: IndexContext) -> Vector:
        return jnp.hstack([key, bias])


class _Distance(Comparator):
    """Minus a distance in Euclidean space. Its index vectors have the inner product −|q − k|², up to a constant."""

    index_metric: IndexMetric = "inner product"

    def compute_similarities(self, pairing: Pairing, vectors: Vector, keys: Vector, curvature: Scalar | None) -> Array:
        return self.compare(pairing, vectors, keys)

    def build_index_queries(self, query: Any) -> Vector:
        return _append_constant(2 * _get_query_vector(query), 1)


@dataclass(frozen=True)
class Euclidean(_Distance):
    """Minus the L2 distance, or its square. A query with a scale costs a second matrix product."""

    squared: bool = True
    tolerates_bfloat16 = True

    @property
    def family(self) -> ComparatorFamily:
        return "squared_euclidean" if self.squared else "euclidean"

    def compare(self, pairing: Pairing, query: ScaledQuery, key: Vector) -> Array:
        if isinstance(query, tuple):
            query, scale = query
            key_square, product = pairing.dot(scale * scale, key * key), pairing.dot(query * scale, key)
        else:
            key_square, product = pairing.square_keys(key), pairing.dot(query, key)
        square = pairing.dot_queries(query, query) + key_square - 2 * product
        return -square if self.squared else -jnp.sqrt(jnp.maximum(square, 1e-12))

    def convert_to_distances(self, similarities: np.ndarray) -> np.ndarray:
        distances = super().convert_to_distances(similarities)
        return np.sqrt(distances) if self.squared else distances

    def is_index_exact(self, has_biases: bool) -> bool:
        return self.squared or not has_biases

    def build_index_keys(self, key: Vector, bias: Scalar, context: IndexContext) -> Vector:
        slope = 1 if self.squared else 2 * context.reference_distance  # of the squared distance against the distance
        return _append_squared_norm(_scale_key(key, context.query), slope * bias)


@dataclass(frozen=True)
class ProjectedEuclidean(_Distance):
    """Minus the squared L2 distance to the key's projection on a hyperplane. A query is (vector, unit normal)."""

    def compare(self, pairing: Pairing, query: tuple[Vector, Vector], key: Vector) -> Array:
        vector, normal = query
        offset = pairing.dot(normal, key)
        return Euclidean().compare(pairing, vector, key) + offset * (offset - 2 * pairing.dot_queries(vector, normal))

    def compute_similarities(self, pairing: Pairing, vectors: Vector, keys: Vector, curvature: Scalar | None) -> Array:
        return Euclidean().compute_similarities(pairing, vectors, keys, curvature)

    def convert_to_distances(self, similarities: np.ndarray) -> np.ndarray:
        return Euclidean().convert_to_distances(similarities)

    def is_index_exact(self, has_biases: bool) -> bool:
        return True

    def build_index_keys(self, key: Vector, bias: Scalar, context: IndexContext) -> Vector:
        return _append_squared_norm(project_to_hyperplane(key, context.query[1]), bias)


class BallQuery(NamedTuple):
    """A point of the ball, and optionally a Möbius translation to apply to the key."""

    point: Point
    curvature: Scalar
    key_translation: Point | None = None


@dataclass(frozen=True)
class Hyperbolic(Comparator):
    """Minus the squared distance in the Poincaré ball.

    Keys are tangent vectors. The exponential map only rescales them, so one product serves every curvature.
    """

    family = "hyperbolic"
    index_metric = "inner product"

    def compare(self, pairing: Pairing, query: BallQuery, key: Vector) -> Array:
        x, c, shift = query
        squared_length = pairing.square_keys(key)
        scale, gap = ball.compute_exp0_factors(squared_length, c)
        y = Point(key, scale * scale * squared_length, gap)
        xy = scale * pairing.dot(x.coordinates, key)
        if shift is not None:
            shift_product = scale * pairing.dot(shift.coordinates, key)
            a, b, squared_norm, gap = ball.compute_mobius_factors(shift_product, y, shift, c)
            xy = a * xy + b * pairing.dot_queries(x.coordinates, shift.coordinates)
            y = Point(key, squared_norm, gap)
        return -ball.squared_distance(xy, x, y, c)

    def get_curvature(self, query: BallQuery) -> Scalar:
        return query.curvature

    def compute_similarities(self, pairing: Pairing, vectors: Vector, keys: Vector, curvature: Scalar | None) -> Array:
        assert curvature is not None
        return self.compare(pairing, BallQuery(ball.exp0(vectors, curvature), curvature), keys)

    def convert_to_distances(self, similarities: np.ndarray) -> np.ndarray:
        return np.sqrt(super().convert_to_distances(similarities))

    def is_index_exact(self, has_biases: bool) -> bool:
        return not has_biases

    def build_index_queries(self, query: BallQuery) -> Vector:
        return _map_to_hyperboloid(query.point, query.curvature)

    def build_index_keys(self, key: Vector, bias: Scalar, context: IndexContext) -> Vector:
        _, c, shift = context.query
        point = ball.exp0(key, c) if shift is None else ball.mobius_add(ball.exp0(key, c), shift, c)
        # The inner product is −cosh(√c·d). Near the reference d, adding the bias is equivalent to this scale.
        distance = context.reference_distance**0.5
        scale = jnp.exp(-jnp.sqrt(c) * jnp.tanh(jnp.sqrt(c) * distance) * bias / (2 * distance))
        return _map_to_hyperboloid(point, c).at[:, -1].multiply(-1) * scale


@dataclass(frozen=True)
class Manhattan(_Distance):
    """Minus the L1 distance. A query may have a scale."""

    by_product = False
    index_metric = "l1"

    def compare(self, pairing: Pairing, query: ScaledQuery, key: Vector) -> Array:
        return -pairing.sum_terms(_compute_absolute_difference, query if isinstance(query, tuple) else (query,), (key,))

    def is_index_exact(self, has_biases: bool) -> bool:
        return True

    def build_index_queries(self, query: ScaledQuery) -> Vector:
        return _append_constant(_get_query_vector(query), 0)

    def build_index_keys(self, key: Vector, bias: Scalar, context: IndexContext) -> Vector:
        return jnp.hstack([_scale_key(key, context.query), context.max_bias - bias])


@dataclass(frozen=True)
class SumOfModuli(_Distance):
    """Minus the sum of the moduli of complex differences."""

    by_product = False

    def compare(self, pairing: Pairing, query: Vector, key: Vector) -> Array:
        return -pairing.sum_terms(_compute_difference_modulus, tuple(split_array(query, 2)), tuple(split_array(key, 2)))

    def build_index_keys(self, key: Vector, bias: Scalar, context: IndexContext) -> Vector:
        slope = 4 * context.reference_distance / key.shape[-1]  # of the squared distance against a sum of equal moduli
        return _append_squared_norm(key, slope * bias)


def _get_query_vector(query: ScaledQuery) -> Vector:
    return query[0] if isinstance(query, tuple) else query


def _scale_key(key: Vector, query: ScaledQuery) -> Vector:
    return key * query[1] if isinstance(query, tuple) else key


def _append_constant(vectors: Vector, value: float) -> Vector:
    return jnp.pad(vectors, ((0, 0), (0, 1)), constant_values=value)


def _append_squared_norm(key: Vector, bias: Scalar) -> Vector:
    return jnp.hstack([key, bias - inner(key, key)])


def _map_to_hyperboloid(point: Point, c: Scalar) -> Vector:
    return jnp.hstack([2 * jnp.sqrt(c) * point.coordinates / point.gap, 2 / point.gap - 1])


def _compute_absolute_difference(query: Operands, key: Operands) -> Array:
    return jnp.abs(query[0] - (query[1] * key[0] if len(query) > 1 else key[0]))


def _compute_difference_modulus(query: Operands, key: Operands) -> Array:
    return _compute_sqrt((query[0] - key[0]) ** 2 + (query[1] - key[1]) ** 2 + 1e-18)


@jax.custom_jvp
def _compute_sqrt(x: Array) -> Array:
    """Return the square root through its reciprocal, which processors compute several times faster."""
    return x * jax.lax.rsqrt(x)


_compute_sqrt.defjvps(lambda tangent, _, x: tangent * 0.5 * jax.lax.rsqrt(x))
