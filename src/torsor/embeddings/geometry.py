"""The space that a model's entities occupy, independent of any relation."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from torsor.geometry import ball
from torsor.graph.queries import Ids
from torsor.ranking.tiled import TiledRanker
from torsor.scoring.scorer import Scorer
from torsor.scoring.weights import Weights


class EmbeddingGeometry:
    """Curvature, ball coordinates and nearest neighbours for one set of weights."""

    def __init__(self, scorer: Scorer, weights: Weights, ranker: TiledRanker) -> None:
        self._scorer, self._weights, self._ranker = scorer, weights, ranker

    @functools.cached_property
    def curvature(self) -> float | None:
        """The c of a ball of curvature −c (the median, if each relation has its own), or None in Euclidean space."""
        comparator = self._scorer.comparator
        if comparator.family != "hyperbolic":
            return None
        relations = np.arange(len(self._weights.relations))
        encoded = self._ranker.encode_queries(self._weights, np.stack([np.zeros_like(relations), relations], 1))
        return float(np.median(np.asarray(comparator.get_curvature(encoded.query.value))))

    def map_to_ball(self, tangent: Float[np.ndarray, "... dim"]) -> Float[np.ndarray, "... dim"]:
        """Return the points of the ball for a hyperbolic model's `tangent` vectors."""
        return np.asarray(ball.exp0(jnp.asarray(tangent), jnp.array([self.curvature], jnp.float32)).coordinates)

    def find_nearest_entities(
        self, vector: Float[np.ndarray, " dim"], candidates: Ids, k: int
    ) -> tuple[Float[np.ndarray, " k"], Ids]:
        """Return the distances and ids of at most `k` of the sorted `candidates`, nearest to `vector` first."""
        similarities, ids = self._ranker.select_most_similar(self._weights, vector, self.curvature, candidates, k)
        is_filled = np.isfinite(similarities)
        return self._scorer.comparator.convert_to_distances(similarities[is_filled]), ids[is_filled]
