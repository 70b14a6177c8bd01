"""Operations on Euclidean vectors."""

import jax

from torsor.geometry.ball import Vector, inner


def normalise_vectors(vectors: Vector) -> Vector:
    """Scale each vector to unit L2 norm. A zero vector stays zero."""
    return vectors * jax.lax.rsqrt(inner(vectors, vectors) + 1e-12)


def project_to_hyperplane(vectors: Vector, normal: Vector) -> Vector:
    """Remove from each vector its component along the unit vector `normal`."""
    return vectors - inner(vectors, normal) * normal
