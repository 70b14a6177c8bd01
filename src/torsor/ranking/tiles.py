"""Candidates divided into tiles of a fixed size, and a cache of their keys."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

from torsor.devices.shards import SHARDED, Shards
from torsor.geometry.ball import inner
from torsor.graph.queries import Ids
from torsor.scoring.scorer import Entity

_MAX_CACHE_BYTES_PER_DEVICE = 1 << 28


@dataclass(frozen=True, eq=False)
class Tile:
    """The candidates at indices `start` to `stop` of a sorted list, arranged by the shard that holds each."""

    start: int
    stop: int
    rows: Int[np.ndarray, "shards tile"]  # of each shard's table; padding is `rows_per_shard`
    ids: Int[np.ndarray, "shards tile"]  # padding is 0
    positions: Ids  # of each candidate in the flattened `rows`
    padding_bytes: UInt8[np.ndarray, "shards bytes"]  # a set bit for each column of padding, in little-endian order

    @property
    def size(self) -> int:
        """The number of columns in each shard."""
        return int(self.rows.shape[1])


def split_into_tiles(shards: Shards, candidates: Ids, tile_size: int) -> list[Tile]:
    """Divide the sorted `candidates` into consecutive runs that have at most `tile_size` entities in each shard."""
    tiles, start = [], 0
    while start < len(candidates):
        ids = candidates[start : start + shards.count * tile_size]
        overflowing = np.flatnonzero(shards.partition_ids(ids[None], tile_size)[2][0] >= tile_size)
        ids = ids[: overflowing[0]] if len(overflowing) else ids
        rows, (shard_indices,), (columns,) = shards.partition_ids(ids[None], tile_size)
        arranged_ids = np.zeros((shards.count, tile_size), np.int32)
        arranged_ids[shard_indices, columns] = ids
        positions = shard_indices.astype(np.intp) * tile_size + columns
        padding_bytes = np.packbits(rows[:, 0] >= shards.rows_per_shard, -1, "little")
        tiles.append(Tile(start, start + len(ids), rows[:, 0], arranged_ids, positions, padding_bytes))
        start += len(ids)
    return tiles


class TileColumns(NamedTuple):
    """A tile's vectors, biases and squared norms, with a column per entity."""

    entities: Entity
    squared_norms: Array


class KeyedTile(NamedTuple):
    """A tile with its inputs on the devices. `columns` is None if the entity rows were too large to cache."""

    tile: Tile
    rows: Any
    columns: TileColumns | None


class _CacheEntry(NamedTuple):
    table: weakref.ref[Array]
    tiles: list[KeyedTile]


class TileCache:
    """A thread-safe LRU cache of the transposed entity rows of candidate lists, in any entity tables of one shape.

    Gathering and transposing rows costs several times as much as scoring them for a single query.
    `select_side` takes the head or the tail columns from entity rows.
    """

    def __init__(self, select_side: Callable[[Array], Entity], shards: Shards, tile_size: int, width: int) -> None:
        self._shards, self._tile_size = shards, tile_size
        self._max_tiles = max(_MAX_CACHE_BYTES_PER_DEVICE // (4 * tile_size * width), 1)
        self._select_side = select_side
        self._gather = shards.compile(self._gather_columns, (SHARDED, SHARDED), SHARDED)
        self._lock = threading.Lock()
        self._entries: OrderedDict[tuple[int, bytes], _CacheEntry] = OrderedDict()

    def get_tiles(self, table: Array, candidates: Ids) -> list[KeyedTile]:
        """Return the tiles of the sorted `candidates`. Those beyond the cache's capacity have no `columns`."""
        key = id(table), candidates.astype(np.int32, copy=False).tobytes()
        with self._lock:
            # A deleted table's id can be reused, so the reference is compared too.
            if key not in self._entries or self._entries[key].table() is not table:
                self._entries = OrderedDict(item for item in self._entries.items() if item[1].table() is not None)
                self._entries[key] = _CacheEntry(weakref.ref(table), self._load_tiles(table, candidates))
            self._entries.move_to_end(key)
            return self._entries[key].tiles

    def get_columns(self, table: Array, tile: KeyedTile) -> TileColumns:
        """Return the columns of `tile`, gathering them if they are not cached."""
        return self._gather(table, tile.rows) if tile.columns is None else tile.columns

    def _gather_columns(self, table: Array, rows: Array) -> TileColumns:
        entities = self._select_side(table[rows[0]])
        return jax.tree.map(jnp.transpose, TileColumns(entities, inner(entities.vector, entities.vector)))

    def _upload_rows(self, tile: Tile) -> Array:
        return self._shards.create_table(lambda shard: tile.rows[shard, None])

    def _load_tiles(self, table: Array, candidates: Ids) -> list[KeyedTile]:
        tiles = split_into_tiles(self._shards, candidates, self._tile_size)
        tile_count = len(tiles) + sum(len(entry.tiles) for entry in self._entries.values())
        while self._entries and tile_count > self._max_tiles:
            tile_count -= len(self._entries.popitem(last=False)[1].tiles)
        device_rows = map(self._upload_rows, tiles)
        return [
            KeyedTile(tile, rows, self._gather(table, rows) if index < self._max_tiles else None)
            for index, (tile, rows) in enumerate(zip(tiles, device_rows, strict=True))
        ]
