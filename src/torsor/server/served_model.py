"""One loaded model, with the caches and the warm-up that serving it needs."""

import contextlib
import functools
import itertools
from typing import Any

import numpy as np
import polars as pl

from torsor.detection.suspects import warm_up_detection
from torsor.errors import DataError, InvalidArgumentError
from torsor.evaluation import caveats
from torsor.inference.explanation import find_all_evidence
from torsor.inference.labels import OPEN_SLOT, resolve_triple
from torsor.inference.prediction import stream_resolved_predictions
from torsor.inference.requests import PredictRequest
from torsor.model import Model
from torsor.pipelines.version import __version__
from torsor.report.query_page import evaluate_relation
from torsor.report.settings import select_used_settings
from torsor.server import limits
from torsor.server.bodies import Body, DetectErrorsBody, Entity, ExplainBody, Triple, convert_to_frame
from torsor.server.catalogue import Catalogue

_MAX_CACHED_VIEWS = 4  # each may hold a copy of the entity table
_MAX_CACHED_DETECTIONS = 32
_RANKED_QUERY_COUNTS = 1, 1024  # one for each block size of `compute_ranks`


class ServedModel:
    """A `model` that is warmed up on construction. It is thread-safe.

    No request compiles anything, except the first that adds about a given number of entities.

    Attributes:
        model: The model.
        version: The digest of its manifest.
        catalogue: Its entities and relations.
        description: The body of `GET /model`.
    """

    def __init__(self, model: Model, version: str) -> None:
        self.model, self.version, self.catalogue = model, version, Catalogue(model)
        self._evaluate_relation = functools.cache(self._compute_accuracy)  # bounded by the number of relations
        self._get_view = functools.lru_cache(_MAX_CACHED_VIEWS)(self._create_view)
        self._detect_errors = functools.lru_cache(_MAX_CACHED_DETECTIONS)(model.detect_errors)
        meaning = None
        with contextlib.suppress(DataError):
            meaning = model.calibration.meaning
        self.description = {
            "version": version,
            "torsor_version": __version__,
            "settings": select_used_settings(model.embedding.scorer),
            "reranked": model.selector.select_ranker().reranker is not None,
            "probability_meaning": meaning,
            **self.catalogue.describe_graph(),
        }
        _warm_up(model)

    def select_model(self, request: Body) -> Model:
        """Return the model that answers `request`: a view, if it has extra facts.

        Raises:
            InvalidArgumentError: `request` would fit a reranker.
            TorsorError: `Model.with_extra_facts` rejects the extra facts.
        """
        if getattr(request, "with_paths", False) and "reranker" not in self.model.state.components:
            raise InvalidArgumentError("with_paths needs a model with a saved reranker: the server does not fit one.")
        return self._get_view(request.extra_facts, request.extra_entities) if request.needs_view else self.model

    def find_evidence(self, request: ExplainBody) -> dict[str, Any]:
        """Return the paths of `Model.explain` as entities and steps. Exceptions are those of that method."""
        model = self.select_model(request)
        vocabulary = model.graph.vocabulary
        triples = resolve_triple(model.embedding, request.head, request.relation, request.tail)
        (evidence,) = find_all_evidence(model.selector.select_ranker(), triples, request.exclude_relations)
        paths = [
            {
                "entities": vocabulary.entities[path.entities].to_dicts(),
                "steps": [
                    vocabulary.relations.row(relation, named=True) | {"reversed": bool(is_reversed)}
                    for is_reversed, relation in (divmod(step, vocabulary.n_relations) for step in path.relations)
                ],
                **{name: getattr(path, name) for name in ("weight", "confidence", "support", "pairs")},
            }
            for path in evidence.paths[: request.top]
        ]
        return {"paths": paths, "total_weight": evidence.total}

    def detect_errors(self, request: DetectErrorsBody) -> pl.DataFrame:
        """Return the rows of `Model.detect_errors`, from a cache if possible. Exceptions are those of that method."""
        return self._detect_errors(request.relation, top=request.top)

    def get_accuracy(self, relation: str, side: str) -> dict[str, Any]:
        """Return the held-out metrics for the `side` of `relation`, which are computed on first use.

        Raises:
            UnknownNameError: The relation does not exist.
        """
        return self._evaluate_relation(self.model.graph.vocabulary.find_relation_id(relation), side)

    def _create_view(self, facts: tuple[Triple, ...], entities: tuple[Entity, ...]) -> Model:
        fact_table, entity_table = (convert_to_frame(rows) if rows else None for rows in (facts, entities))
        return self.model.with_extra_facts(fact_table, entities=entity_table)

    def _compute_accuracy(self, relation: int, side: str) -> dict[str, Any]:
        context = evaluate_relation(self.model, self.model.selector.select_ranker(), relation, side)
        if (result := context["result"]) is None:
            return {"evaluation": None, "rankers": [], "caveats": [], "before_refit": context["saved"]}
        default_name = "reranker" if result["reranked"] else "embedding"
        names = {"rank": default_name, "embedding_rank": "embedding", "popularity_rank": "popularity"}
        return {
            "evaluation": {name: result[name] for name in ("split", "protocol", "triples", "mrr_interval")},
            "rankers": [
                {"ranker": names[row["column"]], "precision_at_k": row["precision"]}
                | {name: row[name] for name in ("mrr", "hits@1", "hits@10")}
                for row in context["rankers"]
            ],
            "caveats": list(filter(None, (caveats.describe_leakage(result), caveats.describe_unseen(result)))),
            "before_refit": None,
        }


def _warm_up(model: Model) -> None:
    """Compile the JAX and Numba kernels, and build the indexes and calibrations that are created on first use."""
    embedding, triple = model.embedding, model.graph.train[:1]
    embedding.warm_up()
    for count in _RANKED_QUERY_COUNTS:
        groups, known = [(np.arange(count), triple[:, 2])], model.graph.index.get_filter_index(triple)
        embedding.compute_ranks(np.repeat(triple, count, 0), groups, known)
    queries = np.where(np.eye(3, dtype=bool), OPEN_SLOT, triple).astype(np.int32)
    # The largest `top` exhausts the reranker's shortlist, which runs the kernel that ranks the other entities.
    variants: list[dict[str, Any]] = [{"top": limits.MAX_TOP, "include_known": True}, {"reasons": True}, {"prior": 0.5}]
    for options, embedding_only in itertools.product(variants, (False, True)):
        request = PredictRequest(queries=(), embedding_only=embedding_only, **{"top": 1} | options)
        with contextlib.suppress(DataError):  # the validation split is too small for a calibration
            list(stream_resolved_predictions(model.selector, queries, request))
    # Inferring the row of one entity, as if it were new, fits the regression that all extra entities share.
    entity_ids = np.arange(embedding.vocabulary.n_entities)
    model.selector.get_row_regression().infer_rows(model.graph, np.where(entity_ids == triple[0, 0], -1, entity_ids))
    warm_up_detection(embedding.vocabulary.n_relations)
