"""The fixed array shapes for which the ranking kernels are compiled."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from torsor.devices.shards import Shards
from torsor.ranking.filters import WORD_BITS
from torsor.ranking.top_k import TOP_K_RUN_LENGTH
from torsor.scoring.scorer import Scorer
from torsor.scoring.weights import compute_table_shapes

_ALIGNMENT = 16  # float32 lanes in the widest vector register


class _Limits(NamedTuple):
    encode_block: int
    search_blocks: tuple[int, ...]
    search_tile_floats: int
    search_scores: int
    rank_blocks: tuple[int, ...]
    rank_tile: int
    pair_queries: int
    pair_capacity: int
    pair_step_floats: int
    relation_floats: int  # gathered relation parameters in one launch


# On a CPU, working sets fit a core's cache. On an accelerator, launches are few and large.
_CPU_LIMITS = _Limits(32, (1, 8, 64, 256), 3 << 19, 1 << 21, (128, 512), 1 << 13, 512, 1 << 14, 1 << 16, 1 << 23)
_ACCELERATOR_LIMITS = _Limits(128, (8, 64, 1024), 1 << 26, 1 << 26, (2048,), 1 << 16, 4096, 1 << 17, 1 << 26, 1 << 27)
_MAX_SEARCH_TILE = 1 << 16
_MAX_UNCAPPED_BLOCK = 64


@dataclass(frozen=True)
class KernelShapes:
    """Sizes that depend only on the model and the platform. A block is a batch of queries, a tile one of candidates."""

    encode_block: int
    search_blocks: tuple[int, ...]  # for `score_all` and `select_top_k`, in increasing order
    search_tile: int
    rank_blocks: tuple[int, ...]  # for `compute_ranks`, in increasing order
    rank_tile: int
    rank_step: int  # candidates per matrix product within a tile
    pair_queries: int  # for `score_candidates`: distinct queries per launch
    pair_capacity: int  # pairs per launch and device
    pair_step: int  # pairs per loop iteration

    @classmethod
    def from_model(cls, scorer: Scorer, shards: Shards, max_tile: int | None = None) -> Self:
        """Return the shapes for `scorer` on `shards`. `max_tile` limits the candidates per device and launch."""
        limits = _CPU_LIMITS if shards.platform == "cpu" else _ACCELERATOR_LIMITS
        row_count = shards.rows_per_shard
        max_queries = max(limits.relation_floats // max(compute_table_shapes(scorer, 1).relations[1], 1), _ALIGNMENT)
        search_tile = _balance_tile(
            row_count, max_tile or min(limits.search_tile_floats // scorer.width, _MAX_SEARCH_TILE), TOP_K_RUN_LENGTH
        )
        max_search_block = max(limits.search_scores // search_tile, _MAX_UNCAPPED_BLOCK)
        rank_step = _round_up(min(limits.rank_blocks[-1], max_tile or row_count, row_count), WORD_BITS)
        return cls(
            encode_block=min(limits.encode_block, max_queries),
            search_blocks=tuple(size for size in limits.search_blocks if size <= max_search_block),
            search_tile=search_tile,
            rank_blocks=tuple(min(size, rank_step, max_queries) for size in limits.rank_blocks),
            rank_tile=_balance_tile(row_count, max_tile or limits.rank_tile, rank_step),
            rank_step=rank_step,
            pair_queries=min(limits.pair_queries, max_queries),
            pair_capacity=limits.pair_capacity,
            pair_step=min(limits.pair_step_floats // scorer.width, limits.pair_capacity // _ALIGNMENT),
        )


def select_block_size(sizes: tuple[int, ...], query_count: float) -> int:
    """Return the first of `sizes` that covers `query_count` in three blocks, or else the last."""
    return next((size for size in sizes if query_count <= 3 * size), sizes[-1])


def _balance_tile(row_count: int, max_tile: int, multiple: int) -> int:
    """Return the size that divides `row_count` into the fewest tiles of about `max_tile` with the least padding."""
    return _round_up(math.ceil(row_count / math.ceil(row_count / max(max_tile, 1))), multiple)


def _round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple
