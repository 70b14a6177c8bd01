"""One relation's queries and keys as vectors that a nearest-neighbour index ranks as the model does."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from torsor.embeddings.model import EmbeddingModel
from torsor.errors import InvalidArgumentError
from torsor.export.formats import BLOCK_FLOATS
from torsor.graph.arrays import find_sorted_indices
from torsor.graph.queries import Ids
from torsor.scoring.comparator import IndexContext
from torsor.scoring.pairing import ElementwisePairing
from torsor.scoring.weights import Weights, encode_rows

_SAMPLE_SIZE, _SAMPLE_TOP = 64, 10
_RECALL_CUTOFFS = _SAMPLE_TOP, 100


class RelationIndex:
    """Converts entity rows to index vectors with `build_queries` and `build_keys`.

    A distance is monotone in an inner product of longer vectors, but its sum with a bias may not be. Such biases are
    linearised around the typical distance of the tenth answer, which is measured on a sample of `query_ids`.

    Raises:
        InvalidArgumentError: The model's comparator defines no index vectors.
    """

    def __init__(self, embedding: EmbeddingModel, directed_relation: int, query_ids: Ids, key_ids: Ids) -> None:
        self._scorer, self._directed_relation, self._key_ids = embedding.scorer, directed_relation, key_ids
        comparator, has_biases = self._scorer.comparator, self._scorer.settings.biases > 0
        if comparator.index_metric is None:
            raise InvalidArgumentError(
                f"The comparator of {self._scorer.name} has no index_metric, so it has no index."
            )
        self.metric, self.is_exact = comparator.index_metric, comparator.is_index_exact(has_biases)
        self._weights = Weights(None, *map(jnp.asarray, jax.device_get(embedding.weights[1:])))
        self._max_bias = float(embedding.weights.entities[:, -1].max()) if has_biases else 0.0

        sample = np.random.default_rng(0).choice(query_ids, min(_SAMPLE_SIZE, len(query_ids)), replace=False)
        queries = np.column_stack([sample, np.full_like(sample, directed_relation)])
        _, self._sample_answers = embedding.select_top_k(
            queries, [(np.arange(len(sample)), key_ids)], None, _SAMPLE_TOP
        )
        self._sample_rows = embedding.gather_rows(sample)
        comparisons = jax.jit(self._compare_rows)(self._sample_rows, embedding.gather_rows(self._sample_answers[:, -1]))
        self._reference_distance = max(-float(np.median(comparisons)), 1e-6)
        self.build_queries = jax.jit(lambda rows: comparator.build_index_queries(self._encode_rows(rows)))
        self.build_keys = jax.jit(self._build_keys)

    def measure_recall(self, keys: np.ndarray) -> dict[str, float]:
        """Return the fraction of the sample's top ten answers that an exhaustive search of `keys` finds, by cutoff."""
        block_size, index_ranks = max(BLOCK_FLOATS // keys.shape[1], 1), []
        for query, answers in zip(np.asarray(self.build_queries(self._sample_rows)), self._sample_answers, strict=True):
            blocks = (keys[start : start + block_size] for start in range(0, len(keys), block_size))
            scores = np.concatenate([-np.abs(x - query).sum(-1) if self.metric == "l1" else x @ query for x in blocks])
            index_ranks += [1 + (scores > score).sum() for score in scores[find_sorted_indices(self._key_ids, answers)]]
        return {f"recall@{k}": float(np.mean(np.array(index_ranks) <= k)) for k in _RECALL_CUTOFFS}

    def _encode_rows(self, rows: Array) -> Any:
        return encode_rows(self._scorer, self._weights, rows, jnp.full(len(rows), self._directed_relation)).value

    def _compare_rows(self, heads: Array, tails: Array) -> Array:
        key = self._scorer.key(self._scorer.split_rows(tails)[1].vector)
        return self._scorer.comparator.compare(ElementwisePairing(), self._encode_rows(heads), key)

    def _build_keys(self, rows: Array) -> Array:
        tail = self._scorer.split_rows(rows)[1]
        bias = jnp.zeros_like(rows[:, :1]) if tail.bias is None else tail.bias
        context = IndexContext(self._encode_rows(rows[:1]), self._reference_distance, self._max_bias)
        return self._scorer.comparator.build_index_keys(self._scorer.key(tail.vector), bias, context)
