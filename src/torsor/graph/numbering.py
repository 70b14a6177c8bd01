"""Factorisation of a table's rows, which dominates the time to load a large graph."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torsor.graph.triples import find_run_starts

_BLOCK_ROWS = 2**20


def factorize_rows(rows: pl.DataFrame, seed: int = 0) -> tuple[pl.DataFrame, NDArray[np.int32]]:
    """Return the distinct rows of `rows`, in arbitrary order, and the index of each row among them.

    Sorting hashes is several times faster than a hash table, which has a cache miss on every row. Rows whose hashes
    collide under `seed` are factorised again with the next seed.
    """
    codes, first_indices = _group_by_hash(rows, seed)
    distinct = rows[first_indices].rechunk()
    collision_blocks = [np.empty(0, np.int64)]
    for start in range(0, len(rows), _BLOCK_ROWS):
        block, representatives = rows[start : start + _BLOCK_ROWS], distinct[codes[start : start + _BLOCK_ROWS]]
        differs = pl.any_horizontal(pl.col(column.name).ne_missing(column) for column in representatives)
        collision_blocks.append(start + block.select(differs.arg_true()).to_series().to_numpy().astype(np.int64))
    collisions = np.concatenate(collision_blocks)
    if len(collisions):
        extra_rows, extra_codes = factorize_rows(rows[collisions], seed + 1)
        codes[collisions] = len(distinct) + extra_codes
        distinct = pl.concat([distinct, extra_rows])
    return distinct, codes


def compute_row_hashes(rows: pl.DataFrame, seed: int) -> NDArray[np.int64]:
    """Return a writable array with a hash of each row of `rows`."""
    hashes = rows.to_series().hash(seed) if rows.width == 1 else rows.hash_rows(seed)
    return hashes.to_numpy(writable=True).view(np.int64)


def _group_by_hash(rows: pl.DataFrame, seed: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return each row's group and each group's first row. A sort key is a hash with the row index in its low bits."""
    index_bits = len(rows).bit_length()
    keys = compute_row_hashes(rows, seed)
    keys >>= index_bits
    keys <<= index_bits
    keys |= np.arange(len(rows))
    keys.sort()
    starts = find_run_starts(keys >> index_bits)
    keys &= (1 << index_bits) - 1
    codes = np.empty(len(rows), np.int32)
    codes[keys] = np.cumsum(starts, dtype=np.int32) - 1
    return codes, keys[starts]
