"""Selects the ranker for a request, and loads or fits its calibration and rules on first use."""

# The second stage needs Numba and SciPy, which a query that uses only the embedding must not wait for.
__lazy_modules__ = [
    "torsor.calibration.fitting",
    "torsor.calibration.model",
    "torsor.embeddings.extrapolation",
    "torsor.reranking.fitting",
    "torsor.reranking.reranker",
    "torsor.rules.mining",
    "torsor.rules.table",
]

import logging
import threading
from collections.abc import Callable, Hashable
from typing import Any

from torsor.calibration.fitting import fit_calibration
from torsor.calibration.model import Calibration
from torsor.embeddings.extrapolation import RowRegression
from torsor.inference.requests import RankerRequest
from torsor.ranking.protocol import Ranker
from torsor.reranking.fitting import fit_reranker
from torsor.reranking.reranker import Reranker
from torsor.rules.mining import mine_rules
from torsor.rules.table import RuleTable
from torsor.storage.models import ModelState

logger = logging.getLogger(__name__)


class _OnceCache:
    """Creates each value once, also under concurrent calls. Reading a value that exists never blocks."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get_or_create[T](self, key: Hashable, create: Callable[[], T]) -> T:
        if key not in self._values:
            with self._lock:
                if key not in self._values:
                    self._values[key] = create()
        return self._values[key]


class SelectedRanker:
    """One of a model's rankers, with its calibration.

    Attributes:
        embedding: The embedding model.
        graph: The embedding's graph.
        reranker: The reranker, or `None` if the embedding ranks.
        ranker: The reranker if there is one, or else the embedding.
        fallback_reason: A clause that says why a fitted reranker is not used, or `None`.
    """

    def __init__(
        self, selector: "RankerSelector", reranker: "Reranker | None" = None, fallback_reason: str | None = None
    ) -> None:
        self._selector, self.reranker, self.fallback_reason = selector, reranker, fallback_reason
        self.embedding, self.graph = selector.embedding, selector.embedding.graph
        self.ranker: Ranker = self.embedding if reranker is None else reranker

    @property
    def calibration(self) -> "Calibration":
        """The ranker's calibration. Raises `DataError` if none is saved and the validation split is too small."""
        return self._selector.get_calibration(self.reranker)

    @property
    def text_sources(self) -> tuple[str, ...]:
        """What the ranker reads besides the triples."""
        return () if self.reranker is None else self.reranker.state.text_sources

    def get_rules(self, relation: int) -> "RuleTable":
        """Return a table that holds the rules of `relation`: the reranker's, or else mined from the training split."""
        return self._selector.get_mined_rules(relation) if self.reranker is None else self.reranker.rules

    def remove_reranker(self) -> "SelectedRanker":
        """Return the same model's embedding as a `SelectedRanker`."""
        return SelectedRanker(self._selector)


class RankerSelector:
    """Owns a model's second-stage components. It is thread-safe, and never changes the `ModelState`."""

    def __init__(self, state: ModelState) -> None:
        self.state, self.embedding, self._cache = state, state.embedding, _OnceCache()

    def select_ranker(self, request: RankerRequest | None = None) -> SelectedRanker:
        """Return the saved reranker if it improved the validation MRR, or else the embedding.

        `request.embedding_only` skips the reranker. `request.with_paths` fits one if none is saved; that fit does not
        change the result of later requests without `with_paths`.

        Raises:
            DataError: A reranker must be fitted, and the validation split is too small.
        """
        request = request or RankerRequest()
        if request.embedding_only or not (request.with_paths or "reranker" in self.state.components):
            return SelectedRanker(self)
        return self._cache.get_or_create("selection", self._create_reranker_selection)

    def get_reranker(self) -> "Reranker":
        """Return the saved reranker, or fit one. Raises `DataError` if the validation split is too small for that."""
        return self._cache.get_or_create("reranker", self._create_reranker)

    def get_row_regression(self) -> "RowRegression":
        """Return the regression that infers the rows of new entities, which all views of the model share."""
        return self._cache.get_or_create("row_regression", lambda: RowRegression(self.embedding))

    @property
    def has_saved_calibration(self) -> bool:
        """Whether the embedding's probabilities are available without fitting a calibration."""
        return "calibration" in self.state.components

    def get_calibration(self, reranker: "Reranker | None") -> "Calibration":
        """Return the saved calibration of `reranker`, or of the embedding for `None`. One is fitted if absent."""
        name = "calibration" if reranker is None else "reranker_calibration"
        return self._cache.get_or_create(name, lambda: self._create_calibration(name, reranker))

    def get_mined_rules(self, relation: int) -> "RuleTable":
        """Return the rules of one relation, mined from the training split on first use."""
        return self._cache.get_or_create(("rules", relation), lambda: mine_rules(self.embedding.graph, [relation]))

    def _create_reranker(self) -> "Reranker":
        if "reranker" in self.state.components:
            return Reranker.from_component(self.embedding, self.state.components["reranker"])
        logger.info("The model has no saved reranker, so one is fitted for this process.")
        return fit_reranker(self.embedding)

    def _is_preferred(self, reranker: "Reranker") -> bool:
        return reranker.validation.is_improvement

    def _create_reranker_selection(self) -> SelectedRanker:
        reranker = self.get_reranker()
        if self._is_preferred(reranker):
            return SelectedRanker(self, reranker)
        validation = reranker.validation
        reason = (
            "ranked by the embedding, because reranking did not improve the validation MRR "
            f"({validation.mrr:.4f} against {validation.embedding_mrr:.4f})"
        )
        logger.info("Answers are %s.", reason)
        return SelectedRanker(self, fallback_reason=reason)

    def _create_calibration(self, name: str, reranker: "Reranker | None") -> "Calibration":
        graph = self.embedding.graph
        if name in self.state.components:
            return Calibration.from_component(self.state.components[name])
        if reranker is not None:
            return fit_calibration(reranker.cross_validated, graph)
        format_1_curves = self.state.metadata.format_1_calibration
        if format_1_curves and not len(graph.valid):
            return Calibration.from_format_1(format_1_curves)
        return fit_calibration(self.embedding, graph)
