"""The public interface of a trained model. Each method validates its arguments and delegates."""

__lazy_modules__ = [
    "torsor.calibration.model",
    "torsor.detection.request",
    "torsor.detection.suspects",
    "torsor.evaluation.metrics",
    "torsor.export.vectors",
    "torsor.inference.additions",
    "torsor.inference.evaluation",
    "torsor.inference.examples",
    "torsor.inference.multi_hop",
    "torsor.inference.pairs",
    "torsor.inference.scoring",
    "torsor.inference.similarity",
    "torsor.inference.views",
]

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import polars as pl

from torsor.calibration.model import Calibration
from torsor.config.settings import Settings
from torsor.detection.request import DetectErrorsRequest
from torsor.detection.suspects import stream_suspects
from torsor.errors import InvalidArgumentError
from torsor.evaluation.metrics import Evaluation
from torsor.export.vectors import export_index, export_vectors
from torsor.graph import Graph, load_graph
from torsor.inference import requests
from torsor.inference.additions import add_extra_facts, adopt_graph, load_extra_facts
from torsor.inference.evaluation import evaluate_model
from torsor.inference.examples import find_examples
from torsor.inference.explanation import explain_triple
from torsor.inference.labels import Candidates
from torsor.inference.multi_hop import answer_pattern
from torsor.inference.pairs import find_best_pairs
from torsor.inference.prediction import stream_predictions
from torsor.inference.scoring import score_table
from torsor.inference.selection import RankerSelector
from torsor.inference.similarity import find_similar_entities
from torsor.inference.views import ViewSelector
from torsor.scoring.registry import resolve_scorer
from torsor.scoring.scorer import Scorer
from torsor.storage.models import ModelState, load_model, save_model


class Model:
    """A trained model, as `torsor.train` and `torsor.load` return it. Its query methods are thread-safe.

    An entity is given by label, `type:label` or name, and is resolved among the types that the relation takes.
    Every method raises `InvalidArgumentError` for an argument of the wrong type or value, and `UnknownNameError` for
    an entity, relation or type that does not resolve. `DataError` means that an input table is malformed, or that
    the validation split is too small to fit a calibration or a reranker that the call needs.
    """

    def __init__(self, state: ModelState, selector: RankerSelector | None = None) -> None:
        self.state, self.embedding, self.selector = state, state.embedding, selector or RankerSelector(state)

    def __repr__(self) -> str:
        return f"Model({self.settings.model}, dim={self.settings.dim}, {self.graph})"

    @property
    def record(self) -> dict[str, Any]:
        """The training history and the reason that training stopped."""
        return self.state.record

    @property
    def settings(self) -> Settings:
        """The settings that the embedding was trained with."""
        return self.embedding.scorer.settings

    @property
    def graph(self) -> Graph:
        """The model's triples, by split."""
        return self.embedding.graph

    @property
    def calibration(self) -> Calibration:
        """The default ranker's calibration. Its `meaning` defines the probabilities."""
        return self.selector.select_ranker().calibration

    @property
    def is_view(self) -> bool:
        """Whether `with_extra_facts` or `with_graph` returned this model. A view cannot be saved or updated."""
        return isinstance(self.selector, ViewSelector)

    def with_extra_facts(self, source: Any = None, *, entities: Any = None) -> "Model":
        """Return a view that also knows the triples and the entities of `source`. Nothing is trained or changed.

        Args:
            source: Triples of the model's relations, in any form that `load_graph` takes.
            entities: An entity table. Its rows are added even if they occur in no triple.
        """
        request = requests.ViewRequest.from_arguments(locals())
        additions = load_extra_facts(self.graph.vocabulary, request.source, entities=request.entities)
        return self._create_view(add_extra_facts(self.embedding, additions), is_inductive=False)

    def with_graph(self, source: Any, *, entities: Any = None) -> "Model":
        """Return a view that answers on the graph `source`, which has the model's relations, in place of its own.

        `source` and `entities` are those of `load_graph`. An entity with a known label keeps its embedding.
        """
        request = requests.ViewRequest.from_arguments(locals())
        graph = load_graph(request.source, entities=request.entities)
        return self._create_view(adopt_graph(self.embedding, graph), is_inductive=True)

    def _create_view(self, graph: Graph, is_inductive: bool) -> "Model":
        origin = self.selector
        if isinstance(origin, ViewSelector):
            is_inductive |= origin.is_inductive
            origin = origin.origin
        selector = ViewSelector(origin, graph, is_inductive)
        return Model(selector.state, selector)

    def _get_selector(self, extra_facts: Any = None, graph: Any = None) -> RankerSelector:
        requests.ViewKeywords.from_arguments(locals())
        view = self if graph is None else self.with_graph(graph)
        return (view if extra_facts is None else view.with_extra_facts(extra_facts)).selector

    def evaluate(
        self,
        graph: Any = None,
        *,
        split: str | None = None,
        protocol: str | None = None,
        side: Literal["both", "head", "tail"] = "both",
        classify: bool = False,
        reliability: bool = False,
        with_paths: bool = False,
        embedding_only: bool = False,
        extra_facts: Any = None,
    ) -> Evaluation:
        """Rank held-out triples and return the metrics.

        Args:
            graph: A graph, or triples that the model never saw. By default, the model's own graph.
            split: "train", "valid" or "test". The default is "test", or valid and test together after `with_graph`.
            protocol: "filtered", "typed", "ogb" or "paired". The default depends on the graph.
            side: The queries to rank: those for heads, for tails, or both.
            classify: Add precision and recall against false triples.
            reliability: Add precision at k and the reliability curve of the probabilities.
            with_paths: Rerank, and fit a reranker first if the model has none.
            embedding_only: Rank by the embedding even if the model has a reranker.
            extra_facts: The `source` of `with_extra_facts`, for this call.
        """
        return evaluate_model(self._get_selector(extra_facts), requests.EvaluateRequest.from_arguments(locals()))

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        queries: Any = None,
        top: int = 10,
        include_known: bool = False,
        candidates: Candidates = None,
        where: Mapping[str, Any] | None = None,
        keep_unknown: bool = False,
        with_paths: bool = False,
        embedding_only: bool = False,
        reasons: bool = False,
        exclude_relations: Iterable[str] = (),
        probability: bool = False,
        prior: float | None = None,
        extra_facts: Any = None,
        graph: Any = None,
    ) -> pl.DataFrame:
        """Return a row for each of the best answers to one query, or to a table of queries.

        Args:
            head: The head entity. Give exactly two of `head`, `relation` and `tail`, or else `queries`.
            relation: The relation.
            tail: The tail entity.
            queries: A file, frame or list of triples that each have "?" in one slot.
            top: The number of answers for each query.
            include_known: Keep the triples that a split holds, and add the column `known`.
            candidates: An entity type or a list of entities. By default, the types that the relation takes.
            where: For columns of the entity table, the value, or one of the values, that an answer must have.
            keep_unknown: Give a row of `queries` that does not resolve a `status`, in place of raising.
            with_paths: Rerank, and fit a reranker first if the model has none.
            embedding_only: Rank by the embedding even if the model has a reranker.
            reasons: Add the strongest training path and the total evidence for each answer.
            exclude_relations: Relations that no reason may use. It implies `reasons`, and changes no rank.
            probability: Add the calibrated probability that each answer is a missing fact.
            prior: The expected share of true answers, which rescales the probability. It implies `probability`.
            extra_facts: The `source` of `with_extra_facts`, for this call.
            graph: The `source` of `with_graph`, for this call.
        """
        request = requests.PredictRequest.from_arguments(locals())
        return pl.concat(stream_predictions(self._get_selector(extra_facts, graph), request))

    def stream(
        self, queries: Any, *, extra_facts: Any = None, graph: Any = None, **options: Any
    ) -> Iterator[pl.DataFrame]:
        """Return the rows of `predict(queries=queries, **options)` as consecutive frames of bounded size."""
        request = requests.PredictRequest(queries=queries, **options)
        return stream_predictions(self._get_selector(extra_facts, graph), request)

    def pairs(
        self,
        relation: str,
        *,
        heads: Candidates = None,
        tails: Candidates = None,
        where: Mapping[str, Any] | None = None,
        top: int = 100,
        include_known: bool = False,
        with_paths: bool = False,
        embedding_only: bool = False,
        reasons: bool = False,
        exclude_relations: Iterable[str] = (),
        probability: bool = False,
        prior: float | None = None,
        announce: Callable[[str], object] | None = None,
        extra_facts: Any = None,
        graph: Any = None,
    ) -> pl.DataFrame:
        """Return the best `top` pairs of `relation`, with the columns of `predict` except `query`.

        `heads` and `tails` each take a type or a list of entities. `announce`, such as `print`, receives the size of
        the search before it starts; by default that is logged. A column of `where` applies to each side that has
        values in it, unless it is written `head.NAME` or `tail.NAME`. The other parameters are those of `predict`.
        """
        return find_best_pairs(self._get_selector(extra_facts, graph), requests.PairsRequest.from_arguments(locals()))

    def query(
        self,
        pattern: str | Sequence[tuple[str, str, str]],
        *,
        select: str | None = None,
        top: int = 10,
        beam: int = 32,
        where: Mapping[str, Any] | None = None,
        with_paths: bool = False,
        embedding_only: bool = False,
        extra_facts: Any = None,
        graph: Any = None,
    ) -> pl.DataFrame:
        """Return the best answers to a multi-hop pattern. Those that the graph already entails come first.

        Args:
            pattern: Triple patterns in SPARQL's style, or (head, relation, tail) tuples in which "?name" is a variable.
            select: The variable whose values are the answers. By default, the first.
            top: The number of answers.
            beam: The number of values of each variable from which missing edges are predicted.
            where: For columns of the entity table, the value, or one of the values, that an answer must have.
            with_paths: Predict edges with the reranker, and fit one first if the model has none.
            embedding_only: Predict edges with the embedding even if the model has a reranker.
            extra_facts: The `source` of `with_extra_facts`, for this call.
            graph: The `source` of `with_graph`, for this call.

        Raises:
            LimitExceededError: The pattern is too large.
        """
        return answer_pattern(self._get_selector(extra_facts, graph), requests.QueryRequest.from_arguments(locals()))

    def score(
        self,
        triples: Any,
        *,
        keep_unknown: bool = False,
        with_paths: bool = False,
        embedding_only: bool = False,
        probability: bool = False,
        prior: float | None = None,
        extra_facts: Any = None,
        graph: Any = None,
    ) -> pl.DataFrame:
        """Return the score of each of `triples`, in order, as an answer to (head, relation, ?).

        `triples` is a file, frame or list. With `keep_unknown`, a row that does not resolve or has the wrong types
        gets a `status` and no score. The other parameters are those of `predict`.
        """
        return score_table(self._get_selector(extra_facts, graph), requests.ScoreRequest.from_arguments(locals()))

    def detect_errors(self, relation: str | None = None, *, top: int = 100) -> pl.DataFrame:
        """Return the `top` most suspicious triples of all splits, or of `relation`, with reasons and corrections.

        Each triple is scored as if it were absent, by a classifier that every call fits on the graph alone.

        Raises:
            DataError: The graph has too few triples.
        """
        return pl.concat(stream_suspects(self.graph, DetectErrorsRequest.from_arguments(locals())))

    def examples(self, n: int = 5, *, reasons: bool = False) -> pl.DataFrame:
        """Return up to `n` probable triples that no split holds, by name. `reasons` is that of `predict`."""
        return find_examples(self.selector, requests.ExamplesRequest.from_arguments(locals()))

    def explain(
        self,
        head: str,
        relation: str,
        tail: str,
        *,
        top: int = 10,
        exclude_relations: Iterable[str] = (),
        extra_facts: Any = None,
        graph: Any = None,
    ) -> pl.DataFrame:
        """Return the `top` strongest training paths for (`head`, `relation`, `tail`) that avoid `exclude_relations`.

        `extra_facts` and `graph` are those of `predict`.
        """
        return explain_triple(self._get_selector(extra_facts, graph), requests.ExplainRequest.from_arguments(locals()))

    def similar(
        self, entity: str, *, top: int = 10, candidates: Candidates = None, where: Mapping[str, Any] | None = None
    ) -> pl.DataFrame:
        """Return the `top` entities nearest to `entity`, among `candidates` or else its own type, with distances.

        `where` is that of `predict`.
        """
        return find_similar_entities(self.embedding, requests.SimilarRequest.from_arguments(locals()))

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        format: Literal["parquet", "numpy", "word2vec"] = "parquet",
        ball: bool = False,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Write the vectors in `format` to the directory `out`, and return the contents of its `export.json`.

        `ball` maps a hyperbolic model's tangent vectors into the Poincaré ball.

        Raises:
            OutputError: `out` is not empty and `overwrite` is false, or it cannot be written.
        """
        request = requests.ExportRequest.from_arguments(locals())
        return export_vectors(self.embedding, request.out, request.format, request.ball, request.overwrite)

    def export_index(
        self,
        out: str | os.PathLike[str],
        relation: str,
        *,
        answers: Literal["head", "tail"] = "tail",
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Write the query and key vectors with which a nearest-neighbour index finds the `answers` of `relation`.

        `out`, `overwrite`, the return value and the exceptions are those of `export`.
        """
        request = requests.ExportIndexRequest.from_arguments(locals())
        return export_index(self.embedding, request.out, request.relation, request.answers, request.overwrite)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to the directory `path`.

        Raises:
            OutputError: `path` holds a model and `overwrite` is false, or it cannot be written.
        """
        request = requests.SaveRequest.from_arguments(locals())
        if self.is_view:
            raise InvalidArgumentError("A view cannot be saved. To keep new triples in a model, use `torsor.update`.")
        save_model(self.state, request.path, request.overwrite)


def load(path: str | os.PathLike[str], *, model: str | type[Scorer] | None = None) -> Model:
    """Return the model in the directory `path`, on the available devices.

    A model with a custom scorer needs that class, or its import path "package.module:Class", as `model`.

    Raises:
        ModelFormatError: The directory is missing, corrupt or in a newer format.
    """
    request = requests.LoadRequest.from_arguments(locals())
    if request.model is not None:
        resolve_scorer(request.model)
    return Model(load_model(request.path))
