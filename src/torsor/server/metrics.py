"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_LATENCY_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60


class ServerMetrics:
    """One server's registry. Labels are routes and status codes, never a client's text, so their number is bounded."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("torsor_requests", "Answered requests.", ["route", "status"], registry=registry)
        self.durations = Histogram(
            "torsor_request_duration_seconds",
            "Time from the headers to the response.",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.in_flight = Gauge("torsor_requests_in_flight", "Admitted API requests.", registry=registry)
        self.reloads = Counter("torsor_model_reloads", "Attempts to switch models.", ["outcome"], registry=registry)

    def record_request(self, route: str, status: int, seconds: float) -> None:
        """Count a request to `route` that was answered with `status` after `seconds`."""
        self.requests.labels(route, status).inc()
        self.durations.labels(route).observe(seconds)
