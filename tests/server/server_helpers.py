"""A typed graph with attributes, and a server on a free loopback port."""

import contextlib
import socket
import threading
import time

import httpx
import numpy as np
import polars as pl
import uvicorn

from torsor.graph import Graph, Vocabulary
from torsor.server.access import AccessPolicy
from torsor.server.app import create_app

MARKUP = '=1+1 <script>alert("x")</script><img src=x onerror=alert(1)>'
TOKEN = "a-token-for-the-tests"


def create_drug_graph(count=60):
    """A drug treats the diseases that share a gene with it. Labels repeat across types, and drug 01 is `MARKUP`."""
    rows = [
        (f"{index:02}", f"{kind} {index}", kind, f"The {kind} with number {index}.", str(index % 2 == 0).lower())
        for kind in ("disease", "drug", "gene")
        for index in range(count)
    ]
    rows[count + 1] = (MARKUP, MARKUP, "drug", MARKUP, "false")
    entities = pl.DataFrame(rows, ["label", "name", "type", "description", "approved"], orient="row")
    relations = pl.DataFrame({"label": ["associates", "binds", "treats"]})
    vocabulary, rng = Vocabulary.from_tables(entities, relations, ["description", "approved"]), np.random.default_rng(0)
    genes = [set(rng.choice(count, 2, replace=False) + 2 * count) for _ in range(2 * count)]
    links = [(entity, int(entity >= count), gene) for entity in range(2 * count) for gene in genes[entity]]
    pairs = [(count + drug, 2, disease) for drug in range(count) for disease in range(count)]
    treats = rng.permutation([pair for pair in pairs if genes[pair[0]] & genes[pair[2]]]).tolist()
    splits = links + treats[110:], treats[:55], treats[55:85]  # the other 25 are missing from every split
    return Graph(vocabulary, *(np.array(sorted(map(tuple, split)), np.int32) for split in splits))


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "The condition did not become true."
        time.sleep(0.01)


@contextlib.contextmanager
def start_server(services, **policy):
    """Yield a client of a server that runs in a thread."""
    config = uvicorn.Config(create_app(services, AccessPolicy(**policy)), log_level="warning", lifespan="off")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, server = f"http://127.0.0.1:{listener.getsockname()[1]}", uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=200, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def send_partial_request(port, length, extra_headers=""):
    """Return a connection on which a prediction's headers are sent, and its body of `length` bytes is not."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n{extra_headers}"
    connection.sendall(f"POST /predict HTTP/1.1\r\n{headers}\r\n".encode())
    return connection
