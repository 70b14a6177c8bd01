"""Bit masks of the tile columns that a query must not rank: its known answers, and padding.

Bit i of word w is column 32 w + i. A CPU tests these bits in vector registers, but reads booleans one at a time.
"""

from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from torsor.graph.arrays import find_sorted_indices
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples, find_distinct_queries
from torsor.ranking.kernels import pad_rows
from torsor.ranking.tiles import Tile

WORD_BITS = 32
_BITS = np.uint32(1) << np.arange(WORD_BITS, dtype=np.uint32)


def iterate_masks(
    queries: Triples, known: FilterIndex | None, candidates: Ids, tiles: Sequence[Tile], block_size: int
) -> Iterator[UInt32[np.ndarray, "shards block words"]]:
    """Yield a mask for each of the `tiles` of `candidates`, for at most `block_size` `queries`.

    A repeated query is looked up once, so memory does not grow with the number of queries about a hub.
    """
    distinct, inverse = find_distinct_queries(queries)
    query_indices, answers = np.zeros((2, 0), np.int32) if known is None else known.get_answers(distinct)
    candidate_indices = find_sorted_indices(candidates, answers)  # −1, for a non-candidate, precedes every tile
    order = np.argsort(candidate_indices)
    query_indices, candidate_indices = query_indices[order], candidate_indices[order]
    bounds = np.searchsorted(candidate_indices, [(tile.start, tile.stop) for tile in tiles])
    for tile, (start, stop) in zip(tiles, bounds, strict=True):
        mask = np.repeat(tile.padding_bytes.view("<u4")[:, None], len(distinct), 1)
        shard_indices, columns = np.divmod(tile.positions[candidate_indices[start:stop] - tile.start], tile.size)
        mask_rows = shard_indices * len(distinct) + query_indices[start:stop]
        word_indices = (mask_rows * tile.size + columns) // WORD_BITS
        # Known answers are distinct, so addition sets their bits; `add.at` is far faster than `bitwise_or.at`.
        np.add.at(mask.ravel(), word_indices, _BITS[columns % WORD_BITS])
        yield mask.take(pad_rows(inverse, block_size), 1)


def apply_mask(
    mask: UInt32[Array, "block words"], values: Float[Array, "block columns"], fill_value: float
) -> Float[Array, "block columns"]:
    """Return `values` with `fill_value` wherever `mask` has a set bit."""
    by_word = values.reshape(*mask.shape, WORD_BITS)
    return jnp.where((mask[..., None] & _BITS) != 0, fill_value, by_word).reshape(values.shape)
