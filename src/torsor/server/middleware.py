"""Admits, limits and measures each request before FastAPI parses it."""

import asyncio
import time
from collections.abc import Set

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from torsor.server import limits
from torsor.server.access import TOKEN_VARIABLE, AccessPolicy
from torsor.server.metrics import ServerMetrics
from torsor.server.responses import create_error_response
from torsor.server.workers import OVERLOAD_MESSAGE

_PUBLIC_PATHS = frozenset({"/", "/health", "/openapi.json"})  # and the static files; none has the model's data
_SECURITY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
]


class AdmissionMiddleware:
    """ASGI middleware that applies `policy` and the limits, and records `metrics` for each of `route_paths`."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy, metrics: ServerMetrics, route_paths: Set[str]) -> None:
        self._app, self._policy, self._metrics, self._route_paths = app, policy, metrics, route_paths
        self._in_flight_count = 0
        metrics.in_flight.set_function(lambda: self._in_flight_count)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path, start_time, status = scope["path"], time.perf_counter(), 500
        is_public = path in _PUBLIC_PATHS or path.startswith("/static/")
        is_counted = not is_public and path != "/metrics"

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        self._in_flight_count += is_counted
        try:
            self._validate_headers(dict(scope["headers"]), is_public)
            if is_counted and self._in_flight_count > limits.MAX_CONCURRENT_REQUESTS:
                raise HTTPException(503, OVERLOAD_MESSAGE)
            await self._app(scope, _limit_body(receive), send_with_headers)
        except HTTPException as error:
            await create_error_response(error.status_code, error.detail)(scope, receive, send_with_headers)
        finally:
            self._in_flight_count -= is_counted
            route = path if path in self._route_paths else "other"
            self._metrics.record_request(route, status, time.perf_counter() - start_time)

    def _validate_headers(self, headers: dict[bytes, bytes], is_public: bool) -> None:
        names = b"host", b"origin", b"authorization"
        host, origin, authorization = (headers.get(name, b"").decode("latin-1") for name in names)
        if not self._policy.accepts_host(host):
            raise HTTPException(403, f"The Host header {host!r} is not allowed. See --allow-host.")
        if not self._policy.accepts_origin(origin or None, host):
            raise HTTPException(403, f"The origin {origin!r} is not allowed. See --allow-origin.")
        if not is_public and not self._policy.accepts_authorization(authorization):
            raise HTTPException(401, f"Send the header 'Authorization: Bearer' with the server's {TOKEN_VARIABLE}.")
        _validate_body_size(int(headers.get(b"content-length", 0)))


def _validate_body_size(byte_count: int) -> None:
    # FastAPI's own `max_body_size` responds in plain text, unlike every other error of the API.
    if byte_count > limits.MAX_BODY_BYTES:
        raise HTTPException(413, f"The body may have at most {limits.MAX_BODY_BYTES:,} bytes.")


def _limit_body(receive: Receive) -> Receive:
    """Limit the size of a chunked body, and the time for which a slow client counts as a concurrent request."""
    byte_count = 0
    deadline: float | None = asyncio.get_running_loop().time() + limits.BODY_TIMEOUT_SECONDS

    async def receive_within_limits() -> Message:
        nonlocal byte_count, deadline
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"The body must arrive within {limits.BODY_TIMEOUT_SECONDS} seconds.") from None
        deadline = deadline if message.get("more_body") else None
        _validate_body_size(byte_count := byte_count + len(message.get("body", b"")))
        return message

    return receive_within_limits
