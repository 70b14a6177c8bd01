"""The Poincaré ball of curvature −c, in forms that stay accurate in float32."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Vector = Float[Array, "... dim"]
Scalar = Float[Array, "... 1"]

# Beyond this value of √c·|v|, float32 cannot distinguish a point from the boundary.
MAX_RADIUS = 6.0


class Point(NamedTuple):
    """A point x with |x|² and its gap to the boundary, 1 − c|x|².

    Each operation derives the two from its operands: from the coordinates, the gap would cancel near the boundary.
    """

    coordinates: Vector
    squared_norm: Scalar
    gap: Scalar


def inner(x: Vector, y: Vector) -> Scalar:
    """Return the inner product over the last axis, which is kept with length 1."""
    if x.shape == y.shape and 1 in x.shape[:-1]:  # XLA's sums are twenty times slower with an axis of length 1
        return jnp.sum(x.reshape(-1, x.shape[-1]) * y.reshape(-1, y.shape[-1]), -1).reshape(*x.shape[:-1], 1)
    return jnp.sum(x * y, -1, keepdims=True)


def compute_exp0_factors(squared_length: Scalar, c: Scalar) -> tuple[Scalar, Scalar]:
    """Return the factor by which the exponential map at the origin scales a tangent vector, and its image's gap."""
    radius = jnp.sqrt(c * squared_length + 1e-16)
    capped = jnp.minimum(radius, MAX_RADIUS)
    decay = jnp.exp(-2 * capped)
    return jnp.tanh(capped) / radius, 4 * decay / (1 + decay) ** 2


def exp0(tangent: Vector, c: Scalar) -> Point:
    """Map a `tangent` vector at the origin to the ball of curvature −`c`."""
    squared_length = inner(tangent, tangent)
    scale, gap = compute_exp0_factors(squared_length, c)
    return Point(scale * tangent, scale * scale * squared_length, gap)


def compute_mobius_factors(xy: Scalar, x: Point, y: Point, c: Scalar) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """Return a and b in x ⊕ y = ax + by, then the sum's squared norm and gap, given the inner product `xy`."""
    squared_sum = jnp.maximum(x.squared_norm + y.squared_norm + 2 * xy, 0)
    scale = 1 / (x.gap * y.gap + c * squared_sum)
    return (x.gap + c * squared_sum) * scale, x.gap * scale, squared_sum * scale, x.gap * y.gap * scale


def mobius_add(x: Point, y: Point, c: Scalar) -> Point:
    """Return the Möbius sum x ⊕ y."""
    a, b, squared_norm, gap = compute_mobius_factors(inner(x.coordinates, y.coordinates), x, y, c)
    return Point(a * x.coordinates + b * y.coordinates, squared_norm, gap)


def squared_distance(xy: Scalar, x: Point, y: Point, c: Scalar) -> Scalar:
    """Return d(x, y)² given the inner product `xy`. Computing from cosh(√c·d) − 1 stays accurate as `c` nears 0."""
    excess = (x.squared_norm + y.squared_norm - 2 * xy) * (2 * c / x.gap) * (1 / y.gap)
    return _arcosh1p_squared(excess) * (1 / c)


def _compute_angle_and_sinh(excess: Array) -> tuple[Array, Array]:
    excess = jnp.clip(excess, 1e-20, 1e18)
    sinh = jnp.sqrt(excess * (excess + 2))
    return jnp.log1p(excess + sinh), sinh


@jax.custom_jvp
def _arcosh1p_squared(excess: Array) -> Array:
    return _compute_angle_and_sinh(excess)[0] ** 2


@_arcosh1p_squared.defjvp
def _arcosh1p_squared_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    angle, sinh = _compute_angle_and_sinh(primals[0])
    return angle * angle, tangents[0] * (2 * angle / sinh)
