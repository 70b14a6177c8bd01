"""Views of a model, which answer on a graph that training did not see."""

__lazy_modules__ = ["torsor.calibration.model", "torsor.reranking.reranker", "torsor.reranking.transfer"]

import dataclasses
import logging

import numpy as np

from torsor.calibration.model import Calibration
from torsor.embeddings.extrapolation import EntityOrigins
from torsor.graph import Graph
from torsor.inference.requests import RankerRequest
from torsor.inference.selection import RankerSelector, SelectedRanker
from torsor.reranking.reranker import Reranker
from torsor.reranking.transfer import transfer_reranker

logger = logging.getLogger(__name__)

_MIN_ANCHORED_SHARE = 0.5  # below it, the embedding's features would favour the few entities that it knows


class ViewSelector(RankerSelector):
    """The rankers of `origin` over `graph`, which has the same relation ids.

    An entity that `origin` was trained on keeps its row, and the others get inferred rows. An entity is *unanchored*
    if it is new and has no trained neighbour.

    Attributes:
        origin: The selector of the trained model.
        is_inductive: Whether `graph` replaces the model's own, rather than extending it.
    """

    def __init__(self, origin: RankerSelector, graph: Graph, is_inductive: bool) -> None:
        own, source_ids = origin.embedding, graph.vocabulary.map_ids_to(origin.embedding.vocabulary)[0]
        # The row of an entity that only held-out triples contain is untrained, so new triples replace it.
        is_untrained = own.graph.index.degrees[source_ids] == 0
        row_ids = np.where(is_untrained & (graph.index.degrees > 0), -1, source_ids)
        rows, is_unanchored = np.zeros((0, own.scorer.width), np.float32), row_ids < 0
        if is_unanchored.any():
            rows, has_trained_neighbour = origin.get_row_regression().infer_rows(graph, row_ids)
            is_unanchored[row_ids < 0] = ~has_trained_neighbour
        if np.array_equal(row_ids, np.arange(own.vocabulary.n_entities)):
            embedding = dataclasses.replace(own, graph=graph)  # shares the table and the compiled kernels
        else:
            embedding = own.with_extra_entities(graph, row_ids, rows)
        super().__init__(dataclasses.replace(origin.state, embedding=embedding))
        self._is_foreign = is_inductive and np.mean(~is_unanchored) < _MIN_ANCHORED_SHARE
        self.origin, self.is_inductive = origin, is_inductive
        self._origins = EntityOrigins(source_ids, is_unanchored | self._is_foreign)
        if is_inductive:
            known_count = np.count_nonzero(source_ids >= 0)
            logger.info("The model knows %s of the graph's %s entities.", f"{known_count:,}", f"{len(source_ids):,}")

    def select_ranker(self, request: RankerRequest | None = None) -> SelectedRanker:
        """As `RankerSelector.select_ranker`, but a request on a mostly unanchored graph implies `with_paths`."""
        if self._is_foreign and request is not None and not request.embedding_only:
            request = RankerRequest(with_paths=True)
        selected, unanchored_count = super().select_ranker(request), np.count_nonzero(self._origins.is_unanchored)
        if selected.reranker is None and request is not None and unanchored_count:
            logger.warning(
                "The embedding has little information on %s new entities, which have no neighbour that it was trained "
                "on. Only a reranker (with_paths) ranks them well.",
                f"{unanchored_count:,}",
            )
        return selected

    def _create_reranker(self) -> "Reranker":
        saved = self.state.components.get("reranker")
        component = self.origin.get_reranker().to_component() if saved is None else saved
        return transfer_reranker(component, self.origin.embedding.graph, self.embedding, self._origins)

    def _is_preferred(self, reranker: "Reranker") -> bool:
        return super()._is_preferred(reranker) or bool(self._origins.is_unanchored.any())

    def _create_calibration(self, name: str, reranker: "Reranker | None") -> "Calibration":
        """The view's own validation split may be absent, so the calibration is that of the trained model."""
        if name in self.state.components:
            return super()._create_calibration(name, reranker)
        return self.origin.get_calibration(None if reranker is None else self.origin.get_reranker())
