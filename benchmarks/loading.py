"""Times loading, auditing and splitting a generated file of labelled triples.

    python benchmarks/loading.py 5000000 50000000

A graph has one entity for every ten triples and 50 relations. Some entities are far more popular than others, and a
tenth of the rows are the reverse of another. Each size is measured in a new process, without the time for imports.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from torsor.graph import audit, load_graph, split_graph, write_table

BLOCK_ROWS = 1_000_000


def write_random_triples(triple_count: int, path: Path, label: str = "entity:{}") -> None:
    rng = np.random.default_rng(0)

    def generate_blocks() -> Iterator[pl.DataFrame]:
        for start in range(0, triple_count, BLOCK_ROWS):
            count = min(BLOCK_ROWS, triple_count - start)
            endpoints = (rng.random((count, 2)) ** 2 * (triple_count // 10)).astype(np.int64)
            relations = rng.integers(50, size=count)
            reversed_count = count // 10
            endpoints[:reversed_count], relations[:reversed_count] = (
                endpoints[count - reversed_count :, ::-1],
                relations[count - reversed_count :],
            )
            yield pl.DataFrame({"h": endpoints[:, 0], "r": relations, "t": endpoints[:, 1]}).select(
                head=pl.format(label, "h"),
                relation=pl.format("relation_{}", "r"),
                tail=pl.format(label, "t"),
            )

    write_table(generate_blocks(), path)


def measure_steps(path: Path) -> None:
    def time_step(name: str, function: Callable):
        start, cpu_seconds = time.perf_counter(), time.process_time()
        result = function()
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_seconds
        print(f"  {name}: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), peak memory {peak_gb:.2f} GB", flush=True)
        return result

    graph = time_step("load", lambda: load_graph(path))
    time_step("audit", lambda: audit(graph))
    print(" ", time_step("split", lambda: split_graph(graph)), flush=True)


def run_in_subprocess(function: Callable, *arguments: object) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("triples", type=int, nargs="*", default=[5_000_000])
    parser.add_argument("--format", choices=["tsv", "csv", "tsv.gz", "parquet"], default="tsv")
    parser.add_argument("--label", default="entity:{}", help="labels with spaces or accents need more cleaning")
    arguments = parser.parse_args()
    for triple_count in arguments.triples:
        with TemporaryDirectory() as directory:
            path = Path(directory, f"edges.{arguments.format}")
            run_in_subprocess(write_random_triples, triple_count, path, arguments.label)
            print(f"{triple_count:,} triples, {path.stat().st_size / 1e6:,.0f} MB of {arguments.format}", flush=True)
            run_in_subprocess(measure_steps, path)


if __name__ == "__main__":
    main()
