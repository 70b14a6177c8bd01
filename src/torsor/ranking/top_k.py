"""Exact top-k selection: per tile on the devices, then merged on the host. Ties are ordered by id."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

TOP_K_RUN_LENGTH = 64  # a tile's size is a multiple of this


def select_top_columns(scores: Float[Array, "queries tile"], k: int) -> tuple[Array, Array]:
    """Return the best `k` scores in each row and their columns, in no specified order.

    `lax.top_k` is not vectorised, so it is applied only to the `k` runs of columns with the highest maxima.
    """
    if k == scores.shape[1]:
        return scores, jnp.broadcast_to(jnp.arange(k), scores.shape)
    runs = scores.reshape(len(scores), -1, TOP_K_RUN_LENGTH)
    _, run_count, run_length = runs.shape
    if run_count <= k:
        return jax.lax.top_k(scores, k)
    best_runs = jnp.sort(jax.lax.top_k(runs.max(-1), k)[1])
    best, indices = jax.lax.top_k(jnp.take_along_axis(runs, best_runs[..., None], 1).reshape(len(scores), -1), k)
    return best, jnp.take_along_axis(best_runs, indices // run_length, 1) * run_length + indices % run_length


class TopKAccumulator:
    """The best `k` candidates of each query so far, as int64 keys that sort by descending score and then by id."""

    def __init__(self, query_count: int, k: int) -> None:
        self._k = k
        self._keys = np.full((query_count, k), _pack_keys(np.array(-np.inf, np.float32), np.array(0)))

    def add_candidates(self, scores: Float[np.ndarray, "queries m"], ids: Int[np.ndarray, "queries m"]) -> None:
        """Merge candidates whose float32 `scores` are not NaN."""
        self._keys = np.partition(np.hstack([self._keys, _pack_keys(scores, ids)]), self._k - 1)[:, : self._k]

    def get_results(self) -> tuple[Float[np.ndarray, "queries k"], Int[np.ndarray, "queries k"]]:
        """Return the scores and ids, best first. Unfilled positions score −inf."""
        keys = np.sort(self._keys)
        return _flip_negative_bits(~(keys >> 32).astype(np.int32)).view(np.float32), keys.astype(np.int32)


def _pack_keys(scores: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return (~_flip_negative_bits(scores.view(np.int32))).astype(np.int64) << 32 | ids


def _flip_negative_bits(bits: np.ndarray) -> np.ndarray:
    """Map float32 bit patterns to integers in the same order. The map is its own inverse."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
