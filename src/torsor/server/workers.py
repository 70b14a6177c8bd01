"""Runs library calls off the event loop, in bounded queues, and coalesces concurrent predictions."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl
from starlette.exceptions import HTTPException

from torsor.graph.queries import Triples
from torsor.inference.labels import resolve_triple
from torsor.inference.prediction import stream_resolved_predictions
from torsor.inference.requests import PredictRequest
from torsor.model import Model

OVERLOAD_MESSAGE = "The server is overloaded. Retry later."
MAX_COALESCED_QUERIES = 64
_MAX_COALESCED_TOP = 100
_SLOTS = frozenset({"head", "relation", "tail"})


class WorkerPool:
    """`thread_count` threads that accept at most `capacity` calls, running or waiting."""

    def __init__(self, thread_count: int, capacity: int) -> None:
        self._executor, self._free_count = ThreadPoolExecutor(thread_count, "torsor-worker"), capacity

    async def run_call[T](self, function: Callable[[], T]) -> T:
        """Return `function()`. Raises `HTTPException` with status 503 if the pool is full."""
        if not self._free_count:
            raise HTTPException(503, OVERLOAD_MESSAGE)
        self._free_count -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function)
        finally:
            self._free_count += 1


def can_coalesce(request: PredictRequest) -> bool:
    """Return whether `request` is one head or tail query that is cheap, and whose options hold for any relation."""
    return (
        request.relation is not None
        and request.top <= _MAX_COALESCED_TOP
        and not request.reasons
        and request.candidates is None
        and not request.where
    )


def predict_together(model: Model, requests: Sequence[PredictRequest]) -> list[str | Exception]:
    """Return the JSON rows, or the exception, of each of `requests`, which differ only in head, relation and tail."""
    results: dict[int, str | Exception] = {}
    resolved: dict[int, Triples] = {}
    for index, request in enumerate(requests):
        try:
            resolved[index] = resolve_triple(model.embedding, request.head, request.relation, request.tail)
        except Exception as error:
            results[index] = error
    if resolved:
        frame = pl.concat(
            stream_resolved_predictions(model.selector, np.concatenate([*resolved.values()]), requests[0])
        )
        bounds = np.searchsorted(frame["query"].to_numpy(), np.arange(len(resolved) + 1)).tolist()
        frame = frame.replace_column(0, pl.Series("query", np.zeros(len(frame), np.int64)))
        lines = frame.write_ndjson().split("\n")
        for index, start, stop in zip(resolved, bounds, bounds[1:], strict=False):
            results[index] = f"[{','.join(lines[start:stop])}]"
    return [results[index] for index in range(len(requests))]


class _PendingPrediction(NamedTuple):
    group: tuple[Model, str]
    request: PredictRequest
    result: asyncio.Future[str]


class PredictionBatcher:
    """Answers the requests that arrive during one batch as the next batch, so an idle server adds no delay."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "torsor-batcher")
        self._pending: list[_PendingPrediction] = []  # bounded by the middleware's limit on concurrent requests
        self._task: asyncio.Task[None] | None = None

    async def predict_json(self, model: Model, request: PredictRequest) -> str:
        """Return the JSON rows of a `request` that `can_coalesce` accepts. Exceptions are those of `Model.predict`."""
        options = repr([value for name, value in vars(request).items() if name not in _SLOTS])
        result: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._pending.append(_PendingPrediction((model, options), request, result))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain_queue())
        return await result

    async def _drain_queue(self) -> None:
        while self._pending:
            group, waiting, self._pending = self._pending[0].group, self._pending, []
            batch: list[_PendingPrediction] = []
            for item in waiting:
                (batch if item.group == group and len(batch) < MAX_COALESCED_QUERIES else self._pending).append(item)
            try:
                results = await asyncio.get_running_loop().run_in_executor(
                    self._executor, predict_together, group[0], [item.request for item in batch]
                )
            except Exception as error:
                results = [error] * len(batch)
            for item, result in zip(batch, results, strict=True):
                if item.result.cancelled():
                    continue
                if isinstance(result, Exception):
                    item.result.set_exception(result)
                else:
                    item.result.set_result(result)
