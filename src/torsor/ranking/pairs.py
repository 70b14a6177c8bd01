"""Scores of queries that each have their own candidates."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from torsor.devices.shards import AXIS, REPLICATED, SHARDED, Shards
from torsor.graph.queries import Ids, Triples, find_distinct_queries
from torsor.ranking.encoding import convert_to_slots, encode_slots, map_query_rows
from torsor.ranking.kernels import compile_collective
from torsor.ranking.shapes import KernelShapes
from torsor.scoring.pairing import AllPairsPairing, ElementwisePairing
from torsor.scoring.scorer import Scorer
from torsor.scoring.weights import TABLE_SPECS, Weights

# A query with at least this many candidates scores them in runs of this length. Otherwise a run is one pair.
RUN_LENGTH = 32
_RUN_CAPACITY_FACTOR = 8  # larger launches for runs amortise the encoding of their queries
_MAX_CHUNK_PAIRS = 1 << 20


class PairScorer:
    """Encodes each distinct query once per launch. Shapes are fixed, so a score does not depend on other rows."""

    def __init__(self, scorer: Scorer, shards: Shards, shapes: KernelShapes) -> None:
        self._scorer, self._shards, self._shapes = scorer, shards, shapes
        self._kernel = compile_collective(
            shards, self._score_runs, (TABLE_SPECS, REPLICATED, SHARDED, SHARDED, REPLICATED), REPLICATED
        )

    def score_candidates(
        self, weights: Weights, queries: Triples, candidates: Int[np.ndarray, "n k"]
    ) -> Float[np.ndarray, "n k"]:
        """Return each query's scores for its own row of `candidates`."""
        scores = np.empty(candidates.shape, np.float32)
        if not scores.size:
            return scores
        distinct, inverse = find_distinct_queries(queries)
        order = np.argsort(inverse, kind="stable")
        inverse, block_size, start = inverse[order], self._shapes.pair_queries, 0
        while start < len(order):
            first = inverse[start]
            stop = min(
                int(np.searchsorted(inverse, first + block_size)),
                start + math.ceil(_MAX_CHUNK_PAIRS / candidates.shape[1]),
            )
            slots = convert_to_slots(self._shards, distinct[first : first + block_size], block_size)
            indices = order[start:stop]
            scores[indices] = self._score_chunk(weights, slots, inverse[start:stop] - first, candidates[indices])
            start = stop
        return scores

    def _score_chunk(self, weights: Weights, slots: np.ndarray, query_indices: Ids, candidates: Ids) -> np.ndarray:
        shards = self._shards
        run_length = RUN_LENGTH if candidates.shape[1] >= RUN_LENGTH else 1
        id_lists = candidates if run_length > 1 else candidates.reshape(1, -1)
        rows, shard_indices, columns = shards.partition_ids(id_lists, run_length)
        offsets = np.arange(len(id_lists), dtype=np.int32)[:, None] * rows.shape[2] + columns

        step_runs = max(self._shapes.pair_step // run_length, 2)  # XLA's sums are slow with a leading axis of length 1
        step_pairs, pair_count = step_runs * run_length, rows[0].size
        capacity = (
            self._shapes.pair_capacity * (_RUN_CAPACITY_FACTOR if run_length > 1 else 1) // step_pairs * step_pairs
        )
        padded_count = math.ceil(pair_count / capacity) * capacity
        positions = (shard_indices * padded_count + offsets).reshape(candidates.shape)
        pair_rows = np.zeros((shards.count, padded_count), np.int32)
        pair_rows[:, :pair_count] = rows.reshape(shards.count, -1)
        run_queries = np.zeros((shards.count, padded_count // run_length), np.int32)
        run_queries.ravel()[positions // run_length] = query_indices[:, None]

        shape, results = (shards.count, -1, step_runs, run_length), []
        for start in range(0, pair_count, capacity):
            launch_rows = pair_rows[:, start : start + capacity].reshape(shape)
            launch_queries = run_queries[:, start // run_length : (start + capacity) // run_length].reshape(shape[:3])
            step_count = np.int32(math.ceil(min(capacity, pair_count - start) / step_pairs))
            inputs = map(shards.shard_input, (launch_queries, launch_rows))
            results.append(self._kernel(weights, slots, *inputs, step_count))
        return np.concatenate([np.asarray(result) for result in results], 1).take(positions)

    def _score_runs(
        self, weights: Weights, slots: Array, query_indices: Array, rows: Array, step_count: Array
    ) -> Array:
        scorer, has_runs = self._scorer, rows.shape[-1] > 1
        query = jax.lax.optimization_barrier(encode_slots(scorer, self._shards, weights, slots))
        pairing = AllPairsPairing() if has_runs and scorer.comparator.by_product else ElementwisePairing()
        query_indices, rows = (
            (query_indices[0, ..., None], rows[0]) if has_runs else (query_indices[0], rows[0, ..., 0])
        )

        def score_step(index: Array, scores: Array) -> Array:
            step_query = map_query_rows(lambda leaf: leaf[query_indices[index]], query)
            tails = scorer.split_rows(weights.entities[rows[index]])[1]
            return scores.at[index].set(scorer.score(pairing, step_query, tails).reshape(rows.shape[1:]))

        return jax.lax.all_gather(jax.lax.fori_loop(0, step_count, score_step, jnp.zeros(rows.shape)).ravel(), AXIS)
