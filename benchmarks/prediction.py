"""Times prediction with a saved model, for each of its rankers: python benchmarks/prediction.py MODEL"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import polars as pl

import torsor
from torsor.graph.queries import find_distinct_queries
from torsor.reranking.shortlists import ShortlistCache

BATCH_SIZE = 10_000


def print_timing(name: str, function: Callable[[], object], repeat_count: int) -> None:
    """Print the median wall time and the mean CPU time, after one call that compiles and builds the indexes."""
    function()
    wall_seconds, start_cpu_seconds = [], sum(os.times()[:4])
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        wall_seconds.append(time.perf_counter() - start_time)
    cpu_seconds = (sum(os.times()[:4]) - start_cpu_seconds) / repeat_count
    print(f"{name:44}{statistics.median(wall_seconds):9.4f} s, {cpu_seconds:.4f} s of CPU", flush=True)


def run_command(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "torsor", *arguments], check=True, capture_output=True)


def time_ranker(model: torsor.Model, directory: str, embedding_only: bool, repeat_count: int) -> None:
    triples = np.random.default_rng(0).permutation(find_distinct_queries(model.graph.train)[0])[:BATCH_SIZE]
    queries = model.graph.to_frame(triples).select("head", "relation", tail=pl.lit("?"))
    rows, (head, relation, _) = itertools.cycle(queries.rows()), queries.row(0)
    options = {"embedding_only": embedding_only}
    command = ["predict", directory, f"--head={head}", f"--relation={relation}", *["--embedding-only"] * embedding_only]

    def run_uncached(method: Callable[..., object], *arguments: str, **keywords: object) -> None:
        if not embedding_only:
            model.selector.select_ranker().reranker.cache = ShortlistCache()
        method(*arguments, **keywords, **options)

    print("Embedding" if embedding_only else "Reranker")
    print_timing("one warm top-10 query", lambda: run_uncached(model.predict, *next(rows)[:2]), 300)
    print_timing(f"{len(queries):,} top-10 queries", lambda: run_uncached(model.predict, queries=queries), repeat_count)
    print_timing(f"100 best pairs of {relation:.24}", lambda: run_uncached(model.pairs, relation), repeat_count)
    print_timing("torsor predict, cold", lambda: run_command(*command), repeat_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model directory")
    parser.add_argument("--repeats", type=int, default=3, help="timed calls of each slow operation")
    arguments = parser.parse_args()
    model = torsor.load(arguments.model)
    print(model)
    print_timing("torsor --help", lambda: run_command("--help"), arguments.repeats)
    time_ranker(model, arguments.model, True, arguments.repeats)
    if model.selector.select_ranker().reranker is not None:
        time_ranker(model, arguments.model, False, arguments.repeats)


if __name__ == "__main__":
    main()
