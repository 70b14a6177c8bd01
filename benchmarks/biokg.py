"""Times the quaternion paper's settings at full size: loading, one epoch at k = 500, and the `ogb` protocol.

    python benchmarks/biokg.py ARCHIVE

`biokg_archive.py` generates an archive of the real size. Its triples are random, so its MRR is meaningless.
"""

import contextlib
import resource
import sys
import time

import torsor


@contextlib.contextmanager
def print_elapsed_time(name):
    started = time.perf_counter()
    yield
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {time.perf_counter() - started:.1f} s, peak so far {peak_gigabytes:.2f} GB", flush=True)


with print_elapsed_time("loading"):
    graph = torsor.load_graph(sys.argv[1])
with print_elapsed_time("one epoch"):
    model = torsor.train(graph, recipe="quate-dereg", epochs=1, check_every=0, rerank=False)
with print_elapsed_time("ranking the test split"):
    print(model.evaluate(graph, protocol="ogb"))
