"""Adagrad and Adam, for a dense gradient or for the rows that a step touches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from torsor.devices.machine import compute_block_size

Rows = Float[Array, "rows width"]
Moments = tuple[Any, ...]

_ADAM_BETAS = 0.9, 0.999
_ADAM_EPSILON, _ADAGRAD_EPSILON = 1e-16, 1e-10  # both are added under the square root
_REGISTER_FLOATS = 16
_ID_COUNT_MULTIPLE = 64
_DROP_PADDING: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


class SparseGradient(NamedTuple):
    """The gradient of some rows of a table. Ids may repeat, and out-of-range ids are padding."""

    ids: Any
    rows: Array


Gradient = Rows | list[SparseGradient]


def get_moment_widths(optimiser: str, width: int) -> tuple[int, ...]:
    """Return the number of columns of each moment table that `optimiser` keeps for a table of `width` columns."""
    return {"row-adagrad": (1,), "adagrad": (width,), "adam": (width, width)}[optimiser]


def gather_rows(table: Array, ids: Int[Array, "..."]) -> Array:
    """Return the rows `ids` of `table`. Padding reads the last row."""
    return table.at[ids].get(mode="clip", wrap_negative_indices=False)


def add_gradient(total: Rows, gradient: Gradient) -> Rows:
    """Return the sum of the dense gradient `total` and `gradient`."""
    if not isinstance(gradient, list):
        return total + gradient
    for ids, rows in gradient:
        total = total.at[ids.ravel()].add(rows.reshape(ids.size, -1), **_DROP_PADDING)
    return total


def apply_gradient(
    optimiser: str,
    table: Rows,
    moments: Moments,
    scratch: Int[Array, " rows"],
    gradient: Gradient,
    rates: np.ndarray,
    step: Array,
) -> tuple[Rows, Moments, Array]:
    """Return the updated `table`, `moments` and `scratch`, a work buffer whose contents do not matter.

    `rates` has a learning rate for each column, and `step` counts from 0. A sparse gradient changes only its own rows.
    """
    if not isinstance(gradient, list):
        update, moments = _compute_update(optimiser, gradient, moments, rates, step)
        return table + update, moments, scratch
    parts = [SparseGradient(ids.ravel(), rows.reshape(ids.size, -1)) for ids, rows in gradient]
    if optimiser == "row-adagrad":
        return *_apply_row_adagrad(table, moments[0], parts, rates), scratch
    merged, scratch = _merge_duplicate_ids(parts, scratch)

    def update_block(state: tuple[Rows, Moments], block: SparseGradient) -> tuple[tuple[Rows, Moments], None]:
        (table, moments), (ids, rows) = state, block
        update, new = _compute_update(optimiser, rows, tuple(gather_rows(x, ids) for x in moments), rates, step)
        moments = tuple(moment.at[ids].set(rows, **_DROP_PADDING) for moment, rows in zip(moments, new, strict=True))
        return (_add_rows(table, ids, update), moments), None

    block_size = compute_block_size(len(merged.ids), 3 * table.shape[1])
    blocks = jax.tree.map(lambda x: x.reshape(-1, block_size, *x.shape[1:]), merged)
    return *jax.lax.scan(update_block, (table, moments), blocks)[0], scratch


def _add_rows(table: Rows, ids: Int[Array, " n"], update: Rows) -> Rows:
    """XLA vectorises a scatter only if its rows fill whole registers, so the remaining columns get their own."""
    aligned = table.shape[1] // _REGISTER_FLOATS * _REGISTER_FLOATS
    for columns in (slice(0, aligned), slice(aligned, table.shape[1])):
        if columns.start < columns.stop:
            table = table.at[ids, columns].add(update[:, columns], **_DROP_PADDING)
    return table


def _compute_update(
    optimiser: str, gradient: Rows, moments: Moments, rates: np.ndarray, step: Array
) -> tuple[Rows, Moments]:
    """Return what to add to the weights, and the new moments."""
    if optimiser != "adam":
        square = gradient * gradient
        total = moments[0] + (square if optimiser == "adagrad" else jnp.mean(square, -1, keepdims=True))
        return -rates * gradient * jax.lax.rsqrt(total + _ADAGRAD_EPSILON), (total,)
    mean = _ADAM_BETAS[0] * moments[0] + (1 - _ADAM_BETAS[0]) * gradient
    square = _ADAM_BETAS[1] * moments[1] + (1 - _ADAM_BETAS[1]) * gradient * gradient
    mean_debias, square_debias = (1 / (1 - beta ** (step + 1.0)) for beta in _ADAM_BETAS)
    return -rates * mean_debias * mean * jax.lax.rsqrt(square * square_debias + _ADAM_EPSILON), (mean, square)


def _apply_row_adagrad(
    table: Rows, totals: Rows, parts: list[SparseGradient], rates: np.ndarray
) -> tuple[Rows, Moments]:
    """Every occurrence of a row adds its mean square to the row's total, and then applies its own update.

    The updates are linear in the gradients, so duplicates need no merging, which saves two passes over the rows.
    """
    for ids, rows in parts:
        totals = totals.at[ids].add(jnp.mean(rows * rows, -1, keepdims=True), **_DROP_PADDING)
    for ids, rows in parts:
        table = _add_rows(table, ids, -rates * rows * jax.lax.rsqrt(gather_rows(totals, ids) + _ADAGRAD_EPSILON))
    return table, (totals,)


def _merge_duplicate_ids(parts: list[SparseGradient], scratch: Int[Array, " rows"]) -> tuple[SparseGradient, Array]:
    """Sum the gradients of a repeated id into one of its positions, and turn its other positions into padding.

    Each position writes its index to `scratch[id]`, and the last writer receives the sum, so no sort is needed.
    """
    ids = jnp.concatenate([part.ids for part in parts])
    # The count must divide into blocks. A prime count would be updated row by row, with a table copy for each.
    ids = jnp.pad(ids, (0, -len(ids) % _ID_COUNT_MULTIPLE), constant_values=len(scratch))
    positions = jnp.arange(len(ids), dtype=scratch.dtype)
    scratch = scratch.at[ids].set(positions, **_DROP_PADDING)
    merged = jnp.zeros((len(ids), parts[0].rows.shape[1]), parts[0].rows.dtype)
    for part in parts:
        targets = jnp.where(part.ids < len(scratch), gather_rows(scratch, part.ids), len(ids))
        merged = merged.at[targets].add(part.rows, **_DROP_PADDING)
    return SparseGradient(jnp.where(gather_rows(scratch, ids) == positions, ids, len(scratch)), merged), scratch
