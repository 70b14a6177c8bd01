"""Complex numbers, quaternions and octonions, and products with any other table of coefficients.

A vector of `dim` coordinates holds `dim / parts` numbers: all first components, then all second components, and so on.
"""

import functools
import operator
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from torsor.geometry.array_ops import concatenate_arrays, split_array
from torsor.geometry.ball import Vector


@functools.cache
def build_multiplication_table(parts: int) -> Float[np.ndarray, "parts parts parts"]:
    """Return the table whose entry [i, j, k] is the coefficient of unit k in the product of units i and j.

    Powers of two use the Cayley–Dickson construction, (a, b)(c, d) = (ac − d̄b, da + bc̄). No division algebra
    has any other size, so for other sizes the units multiply as powers of x with x^parts = −1.
    """
    table = np.zeros((parts, parts, parts), np.float32)
    if parts == 1 or parts & (parts - 1):
        for i, j in np.ndindex(parts, parts):
            table[i, j, (i + j) % parts] = 1 if i + j < parts else -1
        return table
    n = parts // 2
    half = build_multiplication_table(n)
    swapped, conjugated = half.swapaxes(0, 1), np.where(np.arange(n) == 0, 1, -1)[:, None]
    table[:n, :n, :n] = half
    table[n:, n:, :n] = -swapped * conjugated
    table[:n, n:, n:] = swapped
    table[n:, :n, n:] = half * conjugated
    return table


def _sum_terms(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def multiply(x: Vector, y: Vector, parts: int) -> Vector:
    """Return the product of each number of `x` with the matching number of `y`."""
    table, xs, ys = build_multiplication_table(parts), split_array(x, parts), split_array(y, parts)
    products = [
        _sum_terms(xs[i] * ys[j] if table[i, j, k] > 0 else -xs[i] * ys[j] for i, j in np.argwhere(table[..., k]))
        for k in range(parts)
    ]
    return concatenate_arrays(products)


def multiply_by_table(x: Vector, y: Vector, table: Float[Array, "parts parts parts"]) -> Vector:
    """Return the product of `x` and `y` under the coefficients in `table`, which may be trainable."""
    parts = len(table)
    right = jnp.einsum("...jn,ijk->...ikn", y.reshape(*y.shape[:-1], parts, -1), table, precision="highest")
    product = jnp.sum(x.reshape(*x.shape[:-1], parts, 1, -1) * right, -3)
    return product.reshape(*product.shape[:-2], -1)


def conjugate(x: Vector, parts: int) -> Vector:
    """Negate the imaginary components of each number in `x`."""
    dim = x.shape[-1]
    return x * np.where(np.arange(dim) < dim // parts, 1, -1).astype(np.float32)


def squared_moduli(x: Vector, parts: int) -> Float[Array, "... numbers"]:
    """Return the squared modulus of each number in `x`."""
    return _sum_terms(part * part for part in split_array(x, parts))


def unit(x: Vector, parts: int) -> Vector:
    """Divide each number in `x` by its modulus."""
    scale = jax.lax.rsqrt(squared_moduli(x, parts) + 1e-20)
    return concatenate_arrays([part * scale for part in split_array(x, parts)])


def rotate(x: Vector, cos_sin: Vector) -> Vector:
    """Apply Givens rotations to the coordinate pairs (i, i + dim/2)."""
    return multiply(x, cos_sin, 2)


def reflect(x: Vector, cos_sin: Vector) -> Vector:
    """Apply Givens reflections to the coordinate pairs (i, i + dim/2)."""
    return multiply(conjugate(x, 2), cos_sin, 2)
