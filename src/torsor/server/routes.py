"""The API's routes. Each passes its validated request to the library, in a worker thread."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import FastAPI, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from torsor.model import Model
from torsor.server import bodies, limits
from torsor.server.marks import format_marks
from torsor.server.metrics import ServerMetrics
from torsor.server.model_host import ModelHost
from torsor.server.responses import JSON_TYPE, Row, TripleRow, create_rows_response
from torsor.server.workers import PredictionBatcher, WorkerPool, can_coalesce

Text = Annotated[str, Query(max_length=limits.MAX_NAME_CHARACTERS)]
Top = Annotated[int, Query(ge=1, le=limits.MAX_TOP)]


@dataclasses.dataclass(frozen=True)
class Services:
    """What the routes share. Slow calls have pools of their own, so that quick ones do not queue behind them."""

    host: ModelHost
    metrics: ServerMetrics
    batcher: PredictionBatcher = dataclasses.field(default_factory=PredictionBatcher)
    calls: WorkerPool = dataclasses.field(default_factory=lambda: WorkerPool(4, limits.MAX_PENDING_CALLS))
    analyses: WorkerPool = dataclasses.field(default_factory=lambda: WorkerPool(2, limits.MAX_PENDING_ANALYSES))
    # With one thread, a repeated request waits for the first and then finds its result in the cache.
    detections: WorkerPool = dataclasses.field(default_factory=lambda: WorkerPool(1, limits.MAX_PENDING_DETECTIONS))


def add_inference_routes(app: FastAPI, services: Services) -> None:
    """Add to `app` a route for each query method of `Model`."""
    host = services.host

    def select_pool(body: bodies.Body) -> WorkerPool:
        return services.analyses if body.needs_view else services.calls

    async def call_method(method: Callable[..., pl.DataFrame], body: bodies.Body) -> Response:
        served = host.current
        return await select_pool(body).run_call(
            lambda: create_rows_response(method(served.select_model(body), **body.to_arguments()))
        )

    @app.post("/predict", response_model=list[TripleRow], tags=["inference"])
    async def predict(body: bodies.PredictBody) -> Response:
        """Rank the answers for a missing head, relation or tail, as `torsor predict --json` does."""
        if body.needs_view or not can_coalesce(body):
            return await call_method(Model.predict, body)
        return Response(
            await services.batcher.predict_json(host.current.select_model(body), body), media_type=JSON_TYPE
        )

    @app.post("/score", response_model=list[TripleRow], tags=["inference"])
    async def score(body: bodies.ScoreBody) -> Response:
        """Score each triple, in order."""
        return await call_method(Model.score, body)

    @app.post("/explain", response_model=list[Row], tags=["inference"])
    async def explain(body: bodies.ExplainBody) -> Response:
        """List the training paths that support a triple, as text, the strongest first."""
        return await call_method(Model.explain, body)

    @app.post("/evidence", tags=["inference"])
    async def find_evidence(body: bodies.ExplainBody) -> dict[str, Any]:
        """List the paths of `/explain` as entities and steps, for drawing."""
        return await select_pool(body).run_call(lambda: host.current.find_evidence(body))

    @app.post("/similar", response_model=list[Row], tags=["inference"])
    async def similar(body: bodies.SimilarBody) -> Response:
        """List the nearest entities in the model's own geometry."""
        return await call_method(Model.similar, body)

    @app.post("/query", response_model=list[Row], tags=["inference"])
    async def query(body: bodies.QueryBody) -> Response:
        """Answer a multi-hop pattern from known and predicted triples."""
        return await call_method(Model.query, body)

    @app.post("/detect-errors", response_model=list[TripleRow], tags=["inference"])
    async def detect_errors(body: bodies.DetectErrorsBody) -> Response:
        """Rank the graph's own triples from the most suspicious. This fits a classifier, so it can take minutes."""
        return await services.detections.run_call(lambda: create_rows_response(host.current.detect_errors(body)))


def add_graph_routes(app: FastAPI, services: Services) -> None:
    """Add to `app` the routes that describe entities and relations, and the one that formats marks."""
    host = services.host

    @app.get("/entities", response_model=list[Row], tags=["graph"])
    async def search_entities(
        search: Text = "", type_name: Annotated[Text | None, Query(alias="type")] = None, top: Top = 10
    ) -> Response:
        """Search the entities' names and labels. Without `search`, list the entities with the highest degrees."""
        return await services.calls.run_call(
            lambda: create_rows_response(host.current.catalogue.search_entities(search, type_name, top))
        )

    @app.get("/entity", tags=["graph"])
    async def describe_entity(entity: Text, top: Top = 10) -> dict[str, Any]:
        """Get an entity's attributes, and its known facts: `top` for each relation and side."""
        return await services.calls.run_call(lambda: host.current.catalogue.describe_entity(entity, top))

    @app.get("/accuracy", tags=["graph"])
    async def get_accuracy(relation: Text, side: Literal["head", "tail"]) -> dict[str, Any]:
        """Get the held-out metrics for predicting one side of a relation, beside the baselines."""
        return await services.analyses.run_call(lambda: host.current.get_accuracy(relation, side))

    @app.post("/marks.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}}, tags=["graph"])
    async def convert_marks(body: bodies.MarksBody) -> Response:
        """Convert accepted and rejected triples to a table for `torsor update`. The server stores nothing."""
        return Response(await services.calls.run_call(lambda: format_marks(body.marks)), media_type="text/csv")


def add_status_routes(app: FastAPI, services: Services) -> None:
    """Add to `app` the routes for health, metadata and metrics."""
    host, path = services.host, services.host.directory.path
    identity = {"name": path.name, "id": hashlib.sha256(bytes(path)).hexdigest()[:16]}

    @app.get("/health", tags=["status"])
    async def get_health() -> dict[str, Any]:
        """Report that a warm model is being served. `stale` means that its directory now holds no usable model."""
        return {"status": "ok", "version": host.current.version, "stale": host.is_stale}

    @app.get("/model", tags=["status"])
    async def describe_model() -> dict[str, Any]:
        """Get the model's settings, sizes, types, relations and attributes. `id` identifies its directory."""
        return identity | host.current.description

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}, tags=["status"])
    async def get_metrics() -> Response:
        """Get the metrics in Prometheus's text format."""
        return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_LATEST)
