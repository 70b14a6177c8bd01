"""Filtered ranks, counted on the devices without storing the scores."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from torsor.devices.shards import AXIS, REPLICATED, SHARDED, Shards
from torsor.geometry.array_ops import prevent_cpu_fusion
from torsor.graph.arrays import find_sorted_indices
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples
from torsor.ranking.encoding import convert_to_slots, encode_slots
from torsor.ranking.filters import WORD_BITS, apply_mask, iterate_masks
from torsor.ranking.kernels import compile_collective, gather_sharded_rows, pad_rows
from torsor.ranking.protocol import CandidateGroups
from torsor.ranking.shapes import KernelShapes, select_block_size
from torsor.ranking.tiles import Tile, split_into_tiles
from torsor.scoring.pairing import AllPairsPairing
from torsor.scoring.scorer import Query, Scorer
from torsor.scoring.weights import TABLE_SPECS, Weights


class RankCounter:
    """Counts half-ranks: 2 for each candidate that scores above the answer, and 1 for each tie."""

    def __init__(self, scorer: Scorer, shards: Shards, shapes: KernelShapes) -> None:
        self._scorer, self._shards, self._shapes = scorer, shards, shapes
        self._start = compile_collective(
            shards, self._start_block, (TABLE_SPECS, *[REPLICATED] * 3), (REPLICATED, REPLICATED, SHARDED)
        )
        self._count = shards.compile(self._count_tile, (*[SHARDED] * 4, *[REPLICATED] * 3), SHARDED)
        self._sum = compile_collective(shards, lambda counts: jax.lax.psum(counts[0], AXIS), (SHARDED,), REPLICATED)

    def compute_ranks(
        self, weights: Weights, queries: Triples, groups: CandidateGroups, known: FilterIndex
    ) -> Float[np.ndarray, " n"]:
        """Return the ranks that `Ranker.compute_ranks` specifies."""
        block_size = select_block_size(self._shapes.rank_blocks, len(queries) / max(2 * len(groups), 1))
        results: list[tuple[Ids, Array]] = []
        for query_indices, candidates in groups:
            tiles = split_into_tiles(self._shards, candidates, self._shapes.rank_tile)
            for start in range(0, len(query_indices) if tiles else 0, block_size):
                indices = query_indices[start : start + block_size]
                counts = self._count_block(weights, queries[indices], known, candidates, tiles, block_size)
                results.append((indices, counts))
        ranks = np.ones(len(queries))
        for indices, counts in results:
            ranks[indices] += np.asarray(counts)[: len(indices)] / 2
        return ranks

    def _count_block(
        self, weights: Weights, queries: Triples, known: FilterIndex, candidates: Ids, tiles: list[Tile], size: int
    ) -> Array:
        shards, step = self._shards, self._shapes.rank_step
        answer_slots = pad_rows(shards.get_slots(queries[:, 2]).astype(np.int32), step)
        is_candidate = pad_rows(find_sorted_indices(candidates, queries[:, 2]) >= 0, size)
        query, targets, counts = self._start(
            weights, convert_to_slots(shards, queries, size), answer_slots, is_candidate
        )
        for tile, mask in zip(tiles, iterate_masks(queries, known, candidates, tiles, size), strict=True):
            step_count = np.int32(math.ceil((tile.rows < shards.rows_per_shard).sum(1).max() / step))
            previous = counts
            inputs = map(shards.shard_input, (tile.rows, mask))
            counts = self._count(counts, weights.entities, *inputs, query, targets, step_count)
            previous.block_until_ready()  # bounds the masks in memory, while the next launch is already queued
        return self._sum(counts)

    def _score_step(self, query: Query, rows: Array) -> Array:
        # The barriers make the arithmetic identical in both kernels, so equal rows get exactly equal scores.
        query, tails = jax.lax.optimization_barrier((query, self._scorer.split_rows(rows)[1]))
        return jax.lax.optimization_barrier(self._scorer.score(AllPairsPairing(), query, tails))

    def _start_block(
        self, weights: Weights, slots: Array, answer_slots: Array, is_candidate: Array
    ) -> tuple[Query, Array, Array]:
        """Return the queries, their answers' scores and zero counts.

        The answers are scored in a product of the same shape as the candidates; otherwise rounding would hide ties.
        """
        query = encode_slots(self._scorer, self._shards, weights, slots)
        answer_rows = gather_sharded_rows(self._shards, weights.entities, answer_slots)
        targets = jnp.diagonal(self._score_step(query, answer_rows))
        targets = jnp.where(is_candidate & jnp.isfinite(targets), targets, jnp.nan)
        return query, targets[:, None], jnp.zeros((1, len(slots)), jnp.uint32)

    def _count_tile(
        self, counts: Array, table: Array, rows: Array, mask: Array, query: Query, targets: Array, step_count: Array
    ) -> Array:
        """Add one tile's half-ranks to `counts`. A NaN score or target counts as a higher candidate."""
        step = self._shapes.rank_step

        def count_step(index: Array, counts: Array) -> Array:
            step_rows, step_mask = prevent_cpu_fusion(
                [
                    jax.lax.dynamic_slice_in_dim(x[0], index * size, size, -1)
                    for x, size in ((rows, step), (mask, step // WORD_BITS))
                ]
            )
            scores = self._score_step(query, table[step_rows])
            half_ranks = jnp.where(scores < targets, 0.0, jnp.where(scores == targets, 1.0, 2.0))
            return counts + apply_mask(step_mask, half_ranks, 0.0).sum(-1).astype(jnp.uint32)

        return jax.lax.fori_loop(0, step_count, count_step, counts)
