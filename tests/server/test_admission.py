"""Hosts, origins, tokens, body limits and overload."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_helpers import TOKEN, send_partial_request, start_server, wait_until

from torsor.errors import InvalidArgumentError
from torsor.server import limits
from torsor.server.access import AccessPolicy
from torsor.server.metrics import ServerMetrics
from torsor.server.routes import Services
from torsor.server.workers import WorkerPool

QUERY = {"head": "drug 2", "relation": "treats"}


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "192.0.2.1", "server.example"])
def test_policy_for_another_address_requires_a_token(address):
    with pytest.raises(InvalidArgumentError, match="Set TORSOR_TOKEN"):
        AccessPolicy(address)


@pytest.mark.parametrize("fields", [{"token": "short"}, {"allowed_origins": ("*",)}, {"allowed_hosts": ("a:80",)}])
def test_policy_rejects_malformed_values(fields):
    with pytest.raises(InvalidArgumentError):
        AccessPolicy(**fields)


def test_policy_accepts_only_its_own_host_names():
    local, public = AccessPolicy(), AccessPolicy("0.0.0.0", TOKEN, ("Torsor.example",))
    headers = ["localhost:80", "[::1]:80", "192.0.2.1:80", "torsor.example", "localhost.example", "a@localhost", ""]
    assert list(filter(local.accepts_host, headers)) == headers[:2]
    assert list(filter(public.accepts_host, headers)) == headers[:4]


def test_other_hosts_and_origins_are_refused(client):
    assert client.get("/health", headers={"Host": "other.example"}).status_code == 403
    response = client.post("/predict", json=QUERY, headers={"Origin": "https://other.example"})
    assert (response.status_code, response.headers.get("access-control-allow-origin")) == (403, None)
    assert client.post("/predict", json=QUERY, headers={"Origin": str(client.base_url).rstrip("/")}).is_success


def test_token_and_allowed_origin(host):
    origin = "https://app.example"
    with start_server(Services(host, ServerMetrics()), token=TOKEN, allowed_origins=(origin,)) as client:
        for path, operations in client.get("/openapi.json").json()["paths"].items():
            for method in operations:
                response = client.request(method, path, headers={"Authorization": f"Bearer {TOKEN}x"})
                assert response.status_code == (200 if path == "/health" else 401), path
        assert client.get("/").is_success
        preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        assert client.options("/predict", headers=preflight | {"Origin": origin}).is_success
        response = client.post("/predict", json=QUERY, headers={"Authorization": f"Bearer {TOKEN}", "Origin": origin})
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, origin)


def test_large_body_is_refused_before_it_is_sent(client):
    with send_partial_request(client.base_url.port, limits.MAX_BODY_BYTES + 1) as connection:
        response = connection.recv(1000)
    assert response.startswith(b"HTTP/1.1 413")
    assert b"application/json" in response


def test_large_chunked_body_is_refused(client):
    response = client.post("/predict", content=iter([b" " * limits.MAX_BODY_BYTES, b" "]))
    assert (response.status_code, response.json()["detail"]) == (413, "The body may have at most 2,097,152 bytes.")


def test_body_that_does_not_arrive_times_out(client, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.01)
    with send_partial_request(client.base_url.port, 10) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_requests_beyond_the_concurrency_limit_get_503(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONCURRENT_REQUESTS", 2)
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(send_partial_request(client.base_url.port, 10))
        wait_until(lambda: "torsor_requests_in_flight 2" in client.get("/metrics").text)
        response = client.post("/predict", json=QUERY)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert client.get("/health").is_success
    wait_until(lambda: client.post("/predict", json=QUERY).is_success)


def test_full_pool_gets_503_and_delays_no_other_pool(host, monkeypatch):
    started, released = threading.Event(), threading.Event()

    def block_until_released(*_):
        started.set()
        return {"released": released.wait(60)}

    monkeypatch.setattr(host.current, "get_accuracy", block_until_released)
    url, services = "/accuracy?relation=treats&side=head", Services(host, ServerMetrics(), analyses=WorkerPool(1, 1))
    with start_server(services) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(client.get, url)
        assert started.wait(60)
        statuses = client.get(url).status_code, client.get("/entities").status_code
        released.set()
        assert (*statuses, first.result().status_code, client.get(url).status_code) == (503, 200, 200, 200)


def test_documentation_pages_that_load_remote_scripts_are_absent(client):
    statuses = [client.get(path).status_code for path in ("/docs", "/redoc", "/openapi.json")]
    assert statuses == [404, 404, 200]
