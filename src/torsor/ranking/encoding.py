"""Query vectors, computed from entity ids or from given entity rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from torsor.devices.shards import REPLICATED, Shards
from torsor.graph.queries import Ids, Triples
from torsor.ranking.kernels import compile_collective, gather_sharded_rows, pad_rows
from torsor.scoring.scorer import Query, Scorer
from torsor.scoring.weights import TABLE_SPECS, Weights, encode_rows


@dataclass(frozen=True, eq=False)
class EncodedQueries:
    """Queries after `Scorer.query`, as NumPy arrays. They can be ranked in place of ids.

    Attributes:
        ids: The rows of (entity, directed relation, ...) by which known answers are filtered.
        query: The comparator's input and the biases, with one row per query.
    """

    ids: Triples
    query: Query

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, indices: Ids | slice) -> "EncodedQueries":
        return EncodedQueries(self.ids[indices], map_query_rows(lambda leaf: leaf[indices], self.query))

    def pad_block(self, block_size: int) -> Query:
        """Return `query` padded to `block_size` rows."""
        return map_query_rows(lambda leaf: pad_rows(leaf, block_size), self.query)


def map_query_rows(function: Callable[..., Any], *queries: Query) -> Query:
    """Apply `function` to the arrays that have a row per query. One-dimensional arrays are shared by all queries."""
    return jax.tree.map(lambda *leaves: function(*leaves) if leaves[0].ndim > 1 else leaves[0], *queries)


def convert_to_slots(shards: Shards, queries: Triples, block_size: int) -> Int[np.ndarray, "block 2"]:
    """Return the entity slot and the directed relation of each query, padded to `block_size` rows."""
    return pad_rows(np.stack([shards.get_slots(queries[:, 0]), queries[:, 1]], 1).astype(np.int32), block_size)


def encode_slots(scorer: Scorer, shards: Shards, weights: Weights, slots: Int[Array, "block 2"]) -> Query:
    """Return the queries for the result of `convert_to_slots`. This is a collective."""
    return encode_rows(scorer, weights, gather_sharded_rows(shards, weights.entities, slots[:, 0]), slots[:, 1])


class QueryEncoder:
    """Encodes in blocks of one size, so a query's vector does not depend on the other queries."""

    def __init__(self, scorer: Scorer, shards: Shards, block_size: int) -> None:
        self._shards, self._block_size = shards, block_size
        self._encode_slots = compile_collective(
            shards, lambda *inputs: encode_slots(scorer, shards, *inputs), (TABLE_SPECS, REPLICATED), REPLICATED
        )
        self._encode_rows = shards.compile(
            lambda *inputs: encode_rows(scorer, *inputs), (TABLE_SPECS, REPLICATED, REPLICATED), REPLICATED
        )

    def encode_queries(self, weights: Weights, queries: Triples, entity_rows: np.ndarray | None) -> EncodedQueries:
        """Encode at least one query. `entity_rows`, if given, replace the table's rows for the query entities."""
        size, blocks = self._block_size, []
        for start in range(0, len(queries), size):
            block = queries[start : start + size]
            if entity_rows is None:
                blocks.append(self._encode_slots(weights, convert_to_slots(self._shards, block, size)))
            else:
                rows = pad_rows(entity_rows[start : start + size].astype(np.float32), size)
                blocks.append(self._encode_rows(weights, rows, pad_rows(block[:, 1].astype(np.int32), size)))
        blocks = jax.tree.map(np.asarray, blocks)
        return EncodedQueries(queries, map_query_rows(lambda *leaves: np.concatenate(leaves)[: len(queries)], *blocks))
