"""Trained weights together with the graph that they describe."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from torsor.devices.shards import Shards
from torsor.embeddings.geometry import EmbeddingGeometry
from torsor.errors import InvalidArgumentError
from torsor.graph import Graph, Vocabulary
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples
from torsor.ranking.encoding import EncodedQueries
from torsor.ranking.protocol import CandidateGroups, Ranker
from torsor.ranking.tiled import Queries, TiledRanker
from torsor.scoring.scorer import Scorer
from torsor.scoring.weights import Weights

_VIEW_ROW_MULTIPLE, _MAX_VIEW_SIZES = 256, 2


@dataclass(frozen=True, eq=False)
class EmbeddingModel(Ranker):
    """Ranks from ids or from encoded queries, and is thread-safe. The weights were trained on `graph.train`."""

    graph: Graph
    scorer: Scorer
    shards: Shards
    weights: Weights
    ranker: TiledRanker

    @property
    def vocabulary(self) -> Vocabulary:
        """The graph's entities and relations."""
        return self.graph.vocabulary

    @functools.cached_property
    def geometry(self) -> EmbeddingGeometry:
        """The curvature and the distances between entities."""
        return EmbeddingGeometry(self.scorer, self.weights, self.ranker)

    def warm_up(self) -> None:
        """Compile the kernels for scores, top-k and similarity, so that no later call to them compiles anything."""
        self.ranker.warm_up(self.weights, self.geometry.curvature)

    def encode_queries(
        self, queries: Triples, entity_rows: Float[np.ndarray, "n width"] | None = None
    ) -> EncodedQueries:
        """Return query vectors that `score_all` and `select_top_k` accept in place of ids.

        Args:
            queries: Rows of (entity, directed relation, ...).
            entity_rows: A row for each query's entity, as `gather_rows` returns, to use in place of the table's.
                The entity ids then only select the known answers to filter; −1 selects none.

        Raises:
            InvalidArgumentError: `queries` is empty, or `entity_rows` has the wrong shape.
        """
        if not len(queries):
            raise InvalidArgumentError("queries must have at least one row.")
        if entity_rows is not None:
            self._validate_rows("entity_rows", entity_rows, len(queries))
        return self.ranker.encode_queries(self.weights, queries, entity_rows)

    def score_candidates(self, queries: Triples, candidates: Int[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
        return self.ranker.score_candidates(self.weights, queries, candidates)

    def select_top_k(
        self, queries: Queries, groups: CandidateGroups, known: FilterIndex | None, k: int
    ) -> tuple[Float[np.ndarray, "n k"], Int[np.ndarray, "n k"]]:
        return self.ranker.select_top_k(self.weights, queries, groups, known, k)

    def compute_ranks(self, queries: Triples, groups: CandidateGroups, known: FilterIndex) -> Float[np.ndarray, " n"]:
        return self.ranker.compute_ranks(self.weights, queries, groups, known)

    def score_all(self, queries: Queries, candidates: Ids) -> Float[np.ndarray, "n candidates"]:
        """Return every query's scores for the same sorted `candidates`. The caller bounds the result's size."""
        return self.ranker.score_all(self.weights, queries, candidates)

    def gather_rows(self, ids: Ids) -> Float[np.ndarray, "n width"]:
        """Return the entity table's rows for `ids`: coordinates, then biases."""
        return self.ranker.gather_rows(self.weights, ids)

    def get_entity_vectors(self, ids: Ids) -> Float[np.ndarray, "n dim"]:
        """Return the vectors of `ids`, without biases; with separate vectors, those used as heads."""
        return self.gather_rows(ids)[:, : self.scorer.dim]

    def with_extra_entities(
        self, graph: Graph, source_ids: Ids, extra_rows: Float[np.ndarray, "extra width"]
    ) -> "EmbeddingModel":
        """Return a model that also ranks entities that training did not see. The entity table is copied and padded.

        Args:
            graph: The new model's graph, with the same relation ids.
            source_ids: For each entity of `graph`, its id in this model, or −1 if it is new.
            extra_rows: The rows of the new entities, in the order of their ids in `graph`.

        Raises:
            InvalidArgumentError: The relations differ, or an array does not match the entities.
        """
        entity_count, is_new = graph.vocabulary.n_entities, source_ids < 0
        if not graph.vocabulary.relations["label"].equals(self.vocabulary.relations["label"]):
            raise InvalidArgumentError("graph must have the model's relations, in the same order.")
        if source_ids.shape != (entity_count,) or source_ids.max() >= self.vocabulary.n_entities:
            raise InvalidArgumentError(f"source_ids must hold {entity_count} entity ids of this model, or −1.")
        self._validate_rows("extra_rows", extra_rows, int(is_new.sum()))
        rows = self.gather_rows(np.maximum(source_ids, 0))
        rows[is_new] = extra_rows
        shards, ranker = self._get_view_kernels(math.ceil(entity_count / _VIEW_ROW_MULTIPLE) * _VIEW_ROW_MULTIPLE)
        table = shards.create_table(
            lambda shard: rows.take(shards.get_ids(shard, np.arange(shards.rows_per_shard)), 0, mode="clip")
        )
        weights = self.weights._replace(entities=table)
        return EmbeddingModel(graph, self.scorer, shards, weights, ranker)

    @functools.cached_property
    def _get_view_kernels(self) -> Callable[[int], tuple[Shards, TiledRanker]]:
        """Maps a table's row count to its partition and its ranker, so that views of similar size compile once."""
        scorer, devices = self.scorer, list(self.shards.mesh.devices)

        def create_kernels(row_count: int) -> tuple[Shards, TiledRanker]:
            shards = Shards(devices, row_count)
            return shards, TiledRanker(scorer, shards)

        return functools.lru_cache(_MAX_VIEW_SIZES)(create_kernels)

    def _validate_rows(self, name: str, rows: np.ndarray, row_count: int) -> None:
        if rows.shape != (row_count, self.scorer.width):
            raise InvalidArgumentError(f"{name} must have shape {(row_count, self.scorer.width)}, got {rows.shape}.")
