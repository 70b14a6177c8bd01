"""Scores and top-k of one block of encoded queries over shared candidates."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from torsor.devices.shards import AXIS, REPLICATED, SHARDED, Shards
from torsor.geometry.array_ops import prevent_cpu_fusion
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids
from torsor.ranking.encoding import EncodedQueries
from torsor.ranking.filters import apply_mask, iterate_masks
from torsor.ranking.kernels import compile_collective
from torsor.ranking.tiles import KeyedTile, TileCache, TileColumns
from torsor.ranking.top_k import TopKAccumulator, select_top_columns
from torsor.scoring.pairing import BatchInvariantPairing, Pairing
from torsor.scoring.scorer import Entity, Query

type ScoreFunction = Callable[[Pairing, Query, Entity], Array]

# The devices select this many candidates per tile. For a larger k they return every score.
DEVICE_TOP_SIZES = 16, 64, 128


class TileSearch:
    """Evaluates `score_function` on all pairs of queries and candidates, one tile at a time."""

    def __init__(self, score_function: ScoreFunction, shards: Shards, cache: TileCache, tile_size: int) -> None:
        self._shards, self._cache, self._tile_size = shards, cache, tile_size
        self._score = shards.compile(partial(_score_tile, score_function), (REPLICATED, SHARDED), SHARDED)
        self._replicate = compile_collective(
            shards, partial(jax.lax.all_gather, axis_name=AXIS, tiled=True), (SHARDED,), REPLICATED
        )
        self._selectors = {
            size: compile_collective(shards, partial(self._select_in_tile, size), (SHARDED, SHARDED), REPLICATED)
            for size in (*(size for size in DEVICE_TOP_SIZES if size < tile_size), tile_size)
        }

    def score_block(
        self, table: Array, queries: EncodedQueries, candidates: Ids, block_size: int, out: np.ndarray
    ) -> None:
        """Write the scores of at most `block_size` `queries` for the sorted `candidates` to `out`."""
        tiles = self._cache.get_tiles(table, candidates)
        for (tile, _, _), scores in zip(tiles, self._iterate_scores(table, queries, tiles, block_size), strict=True):
            if self._shards.count == 1:
                out[:, tile.start : tile.stop] = np.asarray(scores)[: len(queries), : tile.stop - tile.start]
                continue
            flat_scores = np.asarray(scores if scores.is_fully_addressable else self._replicate(scores)).ravel()
            shard_indices, columns = np.divmod(tile.positions, self._tile_size)
            offsets = shard_indices * block_size * self._tile_size + columns
            for index, row in enumerate(out):  # row by row, because a contiguous output needs no buffer
                flat_scores[index * self._tile_size :].take(offsets, out=row[tile.start : tile.stop], mode="clip")

    def select_block(
        self, table: Array, queries: EncodedQueries, candidates: Ids, block_size: int, known: FilterIndex | None, k: int
    ) -> tuple[Float[np.ndarray, "n k"], Int[np.ndarray, "n k"]]:
        """Return the scores and ids of the best `k` `candidates` that are not `known`, for one block of `queries`."""
        tiles = self._cache.get_tiles(table, candidates)
        masks = iterate_masks(queries.ids, known, candidates, [keyed.tile for keyed in tiles], block_size)
        select = next(kernel for size, kernel in self._selectors.items() if size >= min(k, self._tile_size))
        accumulator = TopKAccumulator(len(queries), k)
        for keyed, scores, mask in zip(
            tiles, self._iterate_scores(table, queries, tiles, block_size), masks, strict=True
        ):
            score_bits, positions = np.asarray(select(scores, self._shards.shard_input(mask)))[:, : len(queries)]
            accumulator.add_candidates(score_bits.view(np.float32), keyed.tile.ids.take(positions))
        return accumulator.get_results()

    def _iterate_scores(
        self, table: Array, queries: EncodedQueries, tiles: list[KeyedTile], block_size: int
    ) -> Iterator[Array]:
        """Yield each tile's scores after launching the next tile, which overlaps host and device work."""
        query, pending = queries.pad_block(block_size), []
        for tile in tiles:
            pending.append(self._score(query, self._cache.get_columns(table, tile)))
            if len(pending) > 1:
                yield pending.pop(0)
        yield from pending

    def _select_in_tile(self, k: int, scores: Array, mask: Array) -> Array:
        """Return the bits of each shard's best `k` scores and their positions, as one array to save a transfer."""
        scores = jnp.where(jnp.isfinite(scores), scores, -jnp.inf)
        scores = jnp.where(scores == 0, 0.0, scores)  # −0.0 ties with 0.0
        best, columns = select_top_columns(prevent_cpu_fusion(apply_mask(mask[0], scores, -jnp.inf)), k)
        positions = jax.lax.axis_index(AXIS) * self._tile_size + columns
        return jax.lax.all_gather(jnp.stack([best.view(jnp.int32), positions]), AXIS, axis=2, tiled=True)


def _score_tile(score_function: ScoreFunction, query: Query, columns: TileColumns) -> Array:
    entities, squared_norms = jax.tree.map(jnp.transpose, columns)
    return score_function(BatchInvariantPairing(vectors=entities.vector, squared_norms=squared_norms), query, entities)
