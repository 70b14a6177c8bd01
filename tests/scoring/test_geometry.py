"""Algebraic laws, on seeded random points."""

import jax.numpy as jnp
import numpy as np
import pytest

from torsor.geometry import ball
from torsor.geometry.hypercomplex import conjugate, multiply, reflect, rotate, squared_moduli, unit

X, Y, Z = jnp.asarray(np.random.default_rng(0).normal(0, 0.15, (3, 50, 24)), jnp.float32)


def is_close(actual, expected, tolerance=1e-5):
    return np.allclose(actual, expected, atol=tolerance)


def test_quaternion_units_follow_hamilton():
    identity, i, j, k = jnp.eye(4)
    assert is_close(multiply(i, j, 4), k) and is_close(multiply(j, i, 4), -k)
    assert is_close(multiply(multiply(i, j, 4), k, 4), -identity)


@pytest.mark.parametrize("parts", [1, 2, 4, 8])
def test_moduli_multiply_and_conjugation_reverses_products(parts):
    product = multiply(X, Y, parts)
    assert is_close(squared_moduli(product, parts), squared_moduli(X, parts) * squared_moduli(Y, parts))
    assert is_close(conjugate(product, parts), multiply(conjugate(Y, parts), conjugate(X, parts), parts))
    assert is_close(squared_moduli(unit(X, parts), parts), 1)


@pytest.mark.parametrize("parts", [2, 3, 4, 8])
def test_commutativity_and_associativity_by_component_count(parts):
    assert is_close(multiply(X, Y, parts), multiply(Y, X, parts)) == (parts < 4)
    assert is_close(multiply(multiply(X, Y, parts), Z, parts), multiply(X, multiply(Y, Z, parts), parts)) == (parts < 8)


def test_reflection_is_an_involution_and_conjugate_inverts_rotation():
    angles = unit(Y, 2)
    assert is_close(reflect(reflect(X, angles), angles), X)
    assert is_close(rotate(rotate(X, angles), conjugate(angles, 2)), X)


@pytest.mark.parametrize("c", [1e-6, 0.3, 2.0])
def test_the_ball_is_a_gyrogroup_with_a_metric(c):
    x, y, z = (ball.exp0(v, c) for v in (X, Y, Z))

    def compute_distance(a, b):
        return np.sqrt(ball.squared_distance(ball.inner(a.coordinates, b.coordinates), a, b, c))

    total = ball.mobius_add(x, y, c)
    assert is_close(total.squared_norm, ball.inner(total.coordinates, total.coordinates))
    assert is_close(total.gap, 1 - c * total.squared_norm)
    assert is_close(ball.mobius_add(ball.exp0(-X, c), total, c).coordinates, y.coordinates, 1e-4)
    assert is_close(compute_distance(ball.exp0(0 * X, c), x), 2 * np.linalg.norm(X, axis=-1, keepdims=True), 1e-4)
    assert is_close(compute_distance(x, x), 0, 5e-3) and is_close(compute_distance(x, y), compute_distance(y, x))
    assert (compute_distance(x, z) <= compute_distance(x, y) + compute_distance(y, z)).all()
    assert is_close(compute_distance(ball.mobius_add(z, x, c), ball.mobius_add(z, y, c)), compute_distance(x, y), 2e-3)
    rotated = (ball.exp0(rotate(v, unit(Z, 2)), c) for v in (X, Y))
    assert is_close(compute_distance(*rotated), compute_distance(x, y), 1e-4)
