"""`torsor serve`."""

__lazy_modules__ = ["torsor.server.access"]

import os
from pathlib import Path

from torsor.cli.output import RepeatedText
from torsor.errors import import_extra
from torsor.server.access import TOKEN_VARIABLE, AccessPolicy


def serve(
    model: Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_host: RepeatedText = (),
    allow_origin: RepeatedText = (),
) -> None:
    """Serve a model's HTTP API, and the Explorer for browsers.

    Parameters
    ----------
    model
        The model's directory. When it is replaced, the server switches to the new model.
    host
        The address to listen on. One that is not loopback needs a bearer token in the variable TORSOR_TOKEN.
    port
        The port to listen on. With 0, a free one is chosen.
    allow_host
        A name by which clients may address the server, such as that of a proxy. It can be repeated.
    allow_origin
        An origin, such as https://app.example, whose pages may call the API. It can be repeated.
    """
    policy = AccessPolicy(host, os.environ.get(TOKEN_VARIABLE) or None, allow_host, allow_origin)
    for module in ("fastapi", "uvicorn", "prometheus_client"):
        import_extra(module, "serve")
    from torsor.server.app import run_server  # imported here, because the other commands run without the extra

    run_server(model, policy, port)
