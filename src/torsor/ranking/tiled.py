"""Exact scores, top-k and ranks over the sharded entity table, in bounded memory."""

from functools import partial

import numpy as np
from jaxtyping import Array, Float, Int

from torsor.devices.shards import REPLICATED, SHARDED, Shards
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples
from torsor.ranking.encoding import EncodedQueries, QueryEncoder
from torsor.ranking.kernels import compile_collective, gather_sharded_rows, pad_rows
from torsor.ranking.pairs import RUN_LENGTH, PairScorer
from torsor.ranking.protocol import CandidateGroups
from torsor.ranking.ranks import RankCounter
from torsor.ranking.search import DEVICE_TOP_SIZES, TileSearch
from torsor.ranking.shapes import KernelShapes, select_block_size
from torsor.ranking.tiles import TileCache
from torsor.scoring.pairing import Pairing
from torsor.scoring.scorer import Entity, Query, Scorer
from torsor.scoring.weights import Weights

type Queries = Triples | EncodedQueries

_MIN_GATHER_ROWS, _GATHER_FLOATS = 64, 1 << 19


class TiledRanker:
    """The compiled kernels of one scorer on one mesh, for any weights. All methods are thread-safe.

    Args:
        scorer: The model.
        shards: The partition of the entity table.
        tile: A limit on the candidates that a device scores in one launch. By default it depends on the platform.
    """

    def __init__(self, scorer: Scorer, shards: Shards, tile: int | None = None) -> None:
        self._scorer, self._shards = scorer, shards
        self._shapes = shapes = KernelShapes.from_model(scorer, shards, tile)
        self._encoder = QueryEncoder(scorer, shards, shapes.encode_block)
        self._rank_counter, self._pair_scorer = RankCounter(scorer, shards, shapes), PairScorer(scorer, shards, shapes)
        tile = shapes.search_tile
        tails = TileCache(lambda rows: scorer.split_rows(rows)[1], shards, tile, scorer.dim)
        heads = TileCache(lambda rows: scorer.split_rows(rows)[0], shards, tile, scorer.dim)
        self._answer_search = TileSearch(scorer.score, shards, tails, tile)
        self._neighbour_search = TileSearch(
            self._compute_similarities, shards, heads if scorer.settings.separate else tails, tile
        )
        self._gather = compile_collective(
            shards, partial(gather_sharded_rows, shards), (SHARDED, REPLICATED), REPLICATED
        )
        self._gather_sizes = _MIN_GATHER_ROWS, max(_GATHER_FLOATS // scorer.width, _MIN_GATHER_ROWS)

    def encode_queries(
        self, weights: Weights, queries: Triples, entity_rows: np.ndarray | None = None
    ) -> EncodedQueries:
        """Encode at least one query. `entity_rows`, if given, replace the table's rows for the query entities."""
        return self._encoder.encode_queries(weights, queries, entity_rows)

    def compute_ranks(
        self, weights: Weights, queries: Triples, groups: CandidateGroups, known: FilterIndex
    ) -> Float[np.ndarray, " n"]:
        """Return the ranks that `Ranker.compute_ranks` specifies."""
        return self._rank_counter.compute_ranks(weights, queries, groups, known)

    def score_candidates(
        self, weights: Weights, queries: Triples, candidates: Int[np.ndarray, "n k"]
    ) -> Float[np.ndarray, "n k"]:
        """Return each query's scores for its own row of `candidates`."""
        return self._pair_scorer.score_candidates(weights, queries, candidates)

    def score_all(self, weights: Weights, queries: Queries, candidates: Ids) -> Float[np.ndarray, "n candidates"]:
        """Return every query's scores for the same sorted `candidates`. The caller bounds the result's size."""
        block_size = select_block_size(self._shapes.search_blocks, len(queries))
        scores = np.empty((len(queries), len(candidates)), np.float32)
        for start in range(0, len(queries) if len(candidates) else 0, block_size):
            block = slice(start, start + block_size)
            encoded = self._ensure_encoded(weights, queries[block])
            self._answer_search.score_block(weights.entities, encoded, candidates, block_size, scores[block])
        return scores

    def select_top_k(
        self, weights: Weights, queries: Queries, groups: CandidateGroups, known: FilterIndex | None, k: int
    ) -> tuple[Float[np.ndarray, "n k"], Int[np.ndarray, "n k"]]:
        """Return the scores and ids that `Ranker.select_top_k` specifies. `k` is at most the largest group's size."""
        k = min(k, max((len(candidates) for _, candidates in groups), default=0))
        scores, ids = np.full((len(queries), k), -np.inf, np.float32), np.zeros((len(queries), k), np.int32)
        for query_indices, candidates in groups:
            block_size = select_block_size(self._shapes.search_blocks, len(query_indices))
            for start in range(0, len(query_indices) if len(candidates) and k else 0, block_size):
                indices = query_indices[start : start + block_size]
                encoded = self._ensure_encoded(weights, queries[indices])
                scores[indices], ids[indices] = self._answer_search.select_block(
                    weights.entities, encoded, candidates, block_size, known, k
                )
        return scores, ids

    def select_most_similar(
        self, weights: Weights, vector: Float[np.ndarray, " dim"], curvature: float | None, candidates: Ids, k: int
    ) -> tuple[Float[np.ndarray, " k"], Int[np.ndarray, " k"]]:
        """Return the similarities and ids of the `k` sorted `candidates` whose head vectors are nearest to `vector`."""
        value = vector[None].astype(np.float32), None if curvature is None else np.full(1, curvature, np.float32)
        query = EncodedQueries(np.zeros((1, 2), np.int32), Query(value, None))
        (similarities,), (ids,) = self._neighbour_search.select_block(
            weights.entities, query, candidates, 1, None, min(k, len(candidates))
        )
        return similarities, ids

    def gather_rows(self, weights: Weights, ids: Ids) -> Float[np.ndarray, "n width"]:
        """Return the entity table's rows for `ids`."""
        size, slots = select_block_size(self._gather_sizes, len(ids)), self._shards.get_slots(ids).astype(np.int32)
        rows = np.empty((len(ids), self._scorer.width), np.float32)
        for start in range(0, len(ids), size):
            block = slots[start : start + size]
            rows[start : start + size] = np.asarray(self._gather(weights.entities, pad_rows(block, size)))[: len(block)]
        return rows

    def warm_up(self, weights: Weights, curvature: float | None) -> None:
        """Compile every kernel except those of `compute_ranks` and of encoding given rows."""
        table, candidates, queries = weights.entities, np.zeros(1, np.int32), np.zeros((1, 3), np.int32)
        encoded, top_sizes = self.encode_queries(weights, queries), (*DEVICE_TOP_SIZES, self._shapes.search_tile)
        for block_size in self._shapes.search_blocks:
            self._answer_search.score_block(table, encoded, candidates, block_size, np.empty((1, 1), np.float32))
            for k in top_sizes:
                self._answer_search.select_block(table, encoded, candidates, block_size, None, k)
        for candidate_count in (1, RUN_LENGTH):
            self.score_candidates(weights, queries, np.zeros((1, candidate_count), np.int32))
        for row_count in (1, 4 * _MIN_GATHER_ROWS):
            vector = self.gather_rows(weights, np.zeros(row_count, np.int32))[0, : self._scorer.dim]
        for k in top_sizes:
            self.select_most_similar(weights, vector, curvature, np.arange(min(k, self._shards.n_entities)), k)

    def _ensure_encoded(self, weights: Weights, queries: Queries) -> EncodedQueries:
        return queries if isinstance(queries, EncodedQueries) else self.encode_queries(weights, queries)

    def _compute_similarities(self, pairing: Pairing, query: Query, entities: Entity) -> Array:
        scorer, (vectors, curvature) = self._scorer, query.value
        return scorer.comparator.compute_similarities(
            pairing, scorer.key(vectors), scorer.key(entities.vector), curvature
        )
