"""Assembles the ASGI application, and runs it under Uvicorn."""

import contextlib
import logging
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from torsor.errors import InvalidArgumentError, TorsorError
from torsor.pipelines.version import __version__
from torsor.server.access import AccessPolicy
from torsor.server.metrics import ServerMetrics
from torsor.server.middleware import AdmissionMiddleware
from torsor.server.model_host import ModelHost
from torsor.server.responses import ERROR_RESPONSES, translate_exception
from torsor.server.routes import Services, add_graph_routes, add_inference_routes, add_status_routes

logger = logging.getLogger(__name__)

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_SHUTDOWN_TIMEOUT_SECONDS = 300


def create_app(services: Services, policy: AccessPolicy) -> FastAPI:
    """Return the application that serves the model of `services` to the clients that `policy` admits."""
    app = FastAPI(
        title="Torsor",
        version=__version__,
        summary="Finds the missing facts of a knowledge graph.",
        docs=None,  # FastAPI's documentation pages load scripts from the internet
        responses=ERROR_RESPONSES,
        # This only declares the scheme in the OpenAPI document. The middleware checks the token.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if policy.token else [],
        generate_unique_id_function=lambda route: route.name,
    )
    for add_routes in (add_inference_routes, add_graph_routes, add_status_routes):
        add_routes(app, services)
    app.get("/", include_in_schema=False)(lambda: FileResponse(_STATIC_DIRECTORY / "index.html"))
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    for exception_type in (TorsorError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(exception_type, translate_exception)
    app.add_middleware(AdmissionMiddleware, policy, services.metrics, frozenset(app.openapi()["paths"]))
    if policy.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=policy.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
        )
    return app


def run_server(path: Path, policy: AccessPolicy, port: int) -> None:
    """Serve the model in the directory `path` until SIGTERM or SIGINT, and then finish the requests in flight.

    The port is reserved at once, but accepts connections only after the warm-up. With `port` 0, the system picks one.

    Raises:
        InvalidArgumentError: The address cannot be bound.
        ModelFormatError: The directory is missing, corrupt or in a newer format.
    """
    with _bind_socket(policy.host, port) as listener, _silence_query_logs():
        metrics = ServerMetrics()
        host = ModelHost(path, metrics)
        config = uvicorn.Config(
            create_app(Services(host, metrics), policy),
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        server = uvicorn.Server(config)
        # Uvicorn raises the signal again after its shutdown. With this handler, the exit status is then 0.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        listener.listen()
        name = f"[{policy.host}]" if ":" in policy.host else policy.host
        logger.info("Serving the Explorer and the API at http://%s:%d/", name, listener.getsockname()[1])
        with host.watch_directory():
            server.run([listener])


@contextlib.contextmanager
def _silence_query_logs() -> Iterator[None]:
    """Keep the library from logging the resolved entities of every request."""
    query_logger = logging.getLogger("torsor.inference")
    previous_level = query_logger.level
    query_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        query_logger.setLevel(previous_level)


def _bind_socket(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InvalidArgumentError(f"Cannot listen on {host}, port {port}: {error}. See --host and --port.") from None
    return listener
