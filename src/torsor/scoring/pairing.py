"""Element-wise and all-pairs evaluation of queries against keys. A comparator is written once for both."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array

from torsor.geometry.array_ops import prevent_cpu_fusion
from torsor.geometry.ball import inner

Operands = tuple[Array, ...]
Term = Callable[[Operands, Operands], Array]

_UNROLL = 16
_MAX_INLINE_PAIRS = 4  # with one negative each, a call to the matrix library costs more than its arithmetic


class Pairing(Protocol):
    """The operations that combine queries with keys."""

    def dot(self, queries: Array, keys: Array) -> Array:
        """Return the inner product of each pair."""

    def dot_queries(self, left: Array, right: Array) -> Array:
        """Return the inner product of two vectors of each query, `[..., 1]`."""
        return inner(left, right)

    def square_keys(self, keys: Array) -> Array:
        """Return the squared norm of each key, shaped to broadcast over the pairs."""
        return self.broadcast_keys(inner(keys, keys))

    def broadcast_keys(self, scalars: Array) -> Array:
        """Reshape per-key `scalars`, `[..., 1]`, to broadcast over the pairs, as per-query scalars already do."""

    def sum_terms(self, term: Term, queries: Operands, keys: Operands) -> Array:
        """Return, for each pair, the sum over coordinates of the element-wise function `term(queries, keys)`."""


class ElementwisePairing(Pairing):
    """Pairs query i with key i; the result is `[..., 1]`."""

    def dot(self, queries: Array, keys: Array) -> Array:
        return inner(queries, keys)

    def broadcast_keys(self, scalars: Array) -> Array:
        return scalars

    def sum_terms(self, term: Term, queries: Operands, keys: Operands) -> Array:
        return jnp.sum(term(queries, keys), -1, keepdims=True)


@dataclass(frozen=True)
class AllPairsPairing(Pairing):
    """Pairs every query with every key; the result is `[..., queries, keys]`."""

    precision: str = "float32"  # of a product's operands; its sums are always float32

    def dot(self, queries: Array, keys: Array) -> Array:
        if queries.shape[-2] * keys.shape[-2] <= _MAX_INLINE_PAIRS:
            return inner(queries[..., None, :], keys[..., None, :, :])[..., 0]
        if keys.ndim < queries.ndim:  # one set of keys for every chunk
            return self.dot(queries.reshape(-1, queries.shape[-1]), keys).reshape(*queries.shape[:-1], len(keys))
        return _multiply_matrices(self.precision, queries, keys)

    def broadcast_keys(self, scalars: Array) -> Array:
        return scalars.swapaxes(-1, -2)

    def sum_terms(self, term: Term, queries: Operands, keys: Operands) -> Array:
        return _sum_all_pairs(term, queries, keys)


@dataclass(frozen=True, kw_only=True)
class BatchInvariantPairing(AllPairsPairing):
    """All pairs, with rounding on a CPU that does not depend on the number of queries."""

    vectors: Array
    squared_norms: Array  # of `vectors`, precomputed

    def square_keys(self, keys: Array) -> Array:
        return self.broadcast_keys(self.squared_norms) if keys is self.vectors else super().square_keys(keys)

    def dot(self, queries: Array, keys: Array) -> Array:
        if len(queries) > 1:
            return super().dot(queries, keys)
        # XLA's own matrix-vector product sums in a different order from the matrix library.
        return prevent_cpu_fusion(super().dot(prevent_cpu_fusion(jnp.tile(queries, (2, 1))), keys))[:1]

    def dot_queries(self, left: Array, right: Array) -> Array:
        # XLA chooses a reduction's order by shape, but the matrix library always sums in the same order.
        ones = jax.lax.optimization_barrier(jnp.ones((_UNROLL, left.shape[-1]), left.dtype))
        return prevent_cpu_fusion(self.dot(prevent_cpu_fusion(left * right), ones))[..., :1]


def _round_operand(x: Array, precision: str) -> Array:
    return x if precision == "float32" else prevent_cpu_fusion(x.astype(precision))


def _contract(left: Array, right: Array, right_axis: int, left_axis: int = -1) -> Array:
    """Contract `left_axis` with `right_axis`, both negative, batched over all but the last two axes."""
    batch_axes = tuple(range(left.ndim - 2))
    axes = ((left.ndim + left_axis,), (right.ndim + right_axis,)), (batch_axes, batch_axes)
    # A GPU would otherwise multiply float32 in TF32, where distances by expansion cancel badly.
    precision = "default" if left.dtype == jnp.bfloat16 and jax.default_backend() != "cpu" else "highest"
    return jax.lax.dot_general(left, right, axes, precision, jnp.promote_types(left.dtype, jnp.float32))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _multiply_matrices(precision: str, queries: Array, keys: Array) -> Array:
    return _multiply_matrices_forward(precision, queries, keys)[0]


def _multiply_matrices_forward(precision: str, queries: Array, keys: Array) -> tuple[Array, Operands]:
    operands = _round_operand(queries, precision), _round_operand(keys, precision)
    return _contract(*operands, -1), operands


def _multiply_matrices_backward(precision: str, saved: Operands, cotangent: Array) -> Operands:
    (queries, keys), by_query = saved, _round_operand(cotangent, precision)
    if precision == "float32" or jax.default_backend() != "cpu":
        return _contract(by_query, keys, -2), _contract(by_query, queries, -2, left_axis=-2)
    # A CPU converts a transposed bfloat16 operand to float32, so the barrier forces a flat copy in row order.
    by_key = by_query.swapaxes(-1, -2)
    by_key = jax.lax.optimization_barrier(by_key.ravel()).reshape(by_key.shape)
    return _contract(by_query, keys, -2), _contract(by_key, queries, -2)


_multiply_matrices.defvjp(_multiply_matrices_forward, _multiply_matrices_backward)


def _accumulate(summand: Callable[..., Operands], operands: object) -> Operands:
    """Sum over the operands' first axis, holding nothing larger than one summand.

    Unrolled groups fuse into one vectorised pass, which XLA does not manage for a broadcast and a reduction.
    """
    shapes = jax.eval_shape(summand, jax.tree.map(lambda x: x[0], operands))
    start = tuple(jnp.zeros(shape.shape, shape.dtype) for shape in shapes)
    return jax.lax.scan(
        lambda sums, item: (jax.tree.map(jnp.add, sums, summand(item)), None), start, operands, unroll=_UNROLL
    )[0]


def _move_axis_first(operands: Operands, axis: int, new_axis: int) -> Operands:
    return tuple(jnp.expand_dims(jnp.moveaxis(x, axis, 0), new_axis) for x in operands)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum_all_pairs(term: Term, queries: Operands, keys: Operands) -> Array:
    return _accumulate(
        lambda pair: (term(*pair),), (_move_axis_first(queries, -1, -1), _move_axis_first(keys, -1, -2))
    )[0]


def _sum_all_pairs_forward(term: Term, queries: Operands, keys: Operands) -> tuple[Array, tuple[Operands, Operands]]:
    return _sum_all_pairs(term, queries, keys), (queries, keys)


def _sum_all_pairs_backward(
    term: Term, saved: tuple[Operands, Operands], cotangent: Array
) -> tuple[Operands, Operands]:
    queries, keys = saved

    def pull_back(function: Term, primals: Operands, others: Operands, axis: int) -> Operands:
        def summand(item: tuple[Operands, Operands]) -> Operands:
            other, (weight,) = item
            value, transpose = jax.vjp(lambda x: function(x, other), primals)
            return transpose(jnp.broadcast_to(weight, value.shape))[0]

        return _accumulate(summand, (_move_axis_first(others, -2, -2), _move_axis_first((cotangent,), axis, -1)))

    return pull_back(term, queries, keys, -1), pull_back(lambda k, q: term(q, k), keys, queries, -2)


_sum_all_pairs.defvjp(_sum_all_pairs_forward, _sum_all_pairs_backward)
