"""Throughput, latency, CPU time and memory of `torsor serve` under single top-10 predictions over loopback.

    python benchmarks/server.py MODEL [--seconds 10] [--connections 16 64] [--requests 100000]

Each connection sends its next request when the last is answered. No query repeats until the distinct queries of the
training split are used up, so the reranker's cache of shortlists does not help. The client shares the machine.
"""

import argparse
import asyncio
import collections
import itertools
import json
import re
import subprocess
import sys
import time

import numpy as np
import psutil
import uvloop

import torsor

_OVERLOAD_CONNECTIONS, _OVERLOAD_SECONDS = 600, 3
_HEADERS = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
_MAX_QUERIES = 200_000


def create_queries(model_path):
    """Return distinct head and tail queries of the training split, in a seeded random order."""
    graph = torsor.load(model_path).graph
    frame, queries = graph.to_frame(graph.train), []
    for role in ("head", "tail"):
        rows = frame.select(role, "relation").unique(maintain_order=True).head(_MAX_QUERIES)
        queries += rows.to_dicts()
    return [queries[index] for index in np.random.default_rng(0).permutation(len(queries))]


async def send_requests(port, bodies, deadline, results):
    """Append the status and the latency of each request to `results`. A full HTTP client would use too much CPU."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while (start_time := time.perf_counter()) < deadline and (body := next(bodies, None)):
        writer.write(_HEADERS % len(body) + body)
        response = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", response)[1]))
        results.append((status := int(response[9:12]), time.perf_counter() - start_time))
        if status == 503:
            await asyncio.sleep(1)  # as Retry-After asks
    writer.close()


async def measure_load(server, port, bodies, connection_count, seconds):
    """Return the figures of one load, which ends after `seconds` or when `bodies` is exhausted."""
    results, start_cpu, start_time = [], sum(server.cpu_times()[:2]), time.perf_counter()
    await asyncio.gather(*(send_requests(port, bodies, start_time + seconds, results) for _ in range(connection_count)))
    elapsed, cpu_seconds = time.perf_counter() - start_time, sum(server.cpu_times()[:2]) - start_cpu
    latencies = [latency for status, latency in results if status == 200]
    return {
        "connections": connection_count,
        "statuses": collections.Counter(status for status, _ in results),
        "requests_per_second": round(len(latencies) / elapsed),
        **{f"p{percent}_ms": round(1000 * np.percentile(latencies, percent), 1) for percent in (50, 99)},
        "server_cpu_ms_per_request": round(1000 * cpu_seconds / len(latencies), 2),
        "server_memory_mb": round(server.memory_info().rss / 1e6),
    }


async def run_benchmark(server, port, queries, arguments):
    """Print one JSON line for each load."""
    query_cycle = itertools.cycle(queries)

    async def print_load(name, embedding_only, connection_count, seconds, request_count=None):
        bodies = (json.dumps(query | {"embedding_only": embedding_only}).encode() for query in query_cycle)
        figures = await measure_load(server, port, itertools.islice(bodies, request_count), connection_count, seconds)
        print(json.dumps({"load": name} | figures), flush=True)

    for name, embedding_only in (("default ranker", False), ("embedding", True)):
        await print_load(name, embedding_only, 1, arguments.seconds / 5)
        for connection_count in arguments.connections:
            await print_load(name, embedding_only, connection_count, arguments.seconds)
    await print_load("overload", False, _OVERLOAD_CONNECTIONS, _OVERLOAD_SECONDS)
    for _ in range(5 if arguments.requests else 0):
        await print_load("memory", True, arguments.connections[-1], np.inf, arguments.requests // 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=10, help="the duration of each concurrent load")
    parser.add_argument("--connections", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--requests", type=int, default=0, help="further requests, over which memory is followed")
    arguments = parser.parse_args()
    queries, start_time = create_queries(arguments.model), time.perf_counter()
    command = [sys.executable, "-m", "torsor", "serve", arguments.model, "--port", "0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                print(line, end="", file=sys.stderr)
                if match := re.search(r"http://127.0.0.1:(\d+)", line):
                    print(json.dumps({"start_seconds": round(time.perf_counter() - start_time, 1)}), flush=True)
                    return uvloop.run(run_benchmark(server, int(match[1]), queries, arguments))
            sys.exit("The server did not start.")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
