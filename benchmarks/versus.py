"""Times Torsor and other libraries on equal work in one run, and checks its `ogb` metrics against OGB's evaluator.

    python benchmarks/versus.py [--data DATA] [--peers DIRECTORY] [biggraph] [pykeen] [ranking] [sooner] [ogb ARCHIVE]

The other libraries are installed from PyPI into a separate environment, unless it exists already. BigGraph needs h5py,
which has no build for Python 3.15, so that environment is created with `python3.14`.
"""

import argparse
import dataclasses
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import jax
import numpy as np
from measure import timed

import torsor
from torsor.evaluation.evaluator import Evaluator
from torsor.graph.queries import invert_triples
from torsor.scoring import Euclidean
from torsor.scoring.euclidean import TransE

PEER_REQUIREMENTS = "torch==2.13.0", "torchbiggraph==1.0.0", "pykeen==1.11.1", "ogb==1.3.6", "setuptools<80"
SCRIPT_DIRECTORY = Path(__file__).parent / "peers"
CORE_COUNT = len(os.sched_getaffinity(0))
BIGGRAPH_GRID = [
    *(("ComplEx", {"operator": "complex_diagonal", "comparator": "dot", "lr": rate}) for rate in (0.1, 0.5)),
    ("SquaredTranslation", {"operator": "translation", "comparator": "l2", "lr": 0.1}),
]


class SquaredTranslation(TransE):
    """BigGraph's translation operator under its squared L2 comparator."""

    comparator = Euclidean()


def train_embedding(graph, **settings):
    """Train without validation or reranking. Unstated settings take the defaults of `Settings`, not automatic ones."""
    return torsor.train(graph, rerank=False, progress=False, **torsor.Settings(check_every=0, **settings).to_dict())


def measure_throughput(graph, model, dim, negatives, precision="float32"):
    """Return Torsor's queries per second with BigGraph's batch size, chunk size and optimiser."""
    settings = {"batch_size": 2000, "chunk_size": negatives, "optimiser": "row-adagrad", "learning_rate": 0.1}
    trained = train_embedding(
        graph, model=model, dim=dim, negatives=negatives, precision=precision, epochs=7, **settings
    )
    return 2 * len(graph.train) / trained.record["seconds_per_epoch"]


def print_row(workload, torsor_rate, peer_rate, query_flops, peak_flops):
    utilisation = " | ".join(f"{torsor_rate * query_flops / peak:.0%}" for peak in peak_flops.values())
    rates = f"{peer_rate:,.0f} | {torsor_rate:,.0f} | {torsor_rate / peer_rate:.1f}x"
    print(f"| {workload} | {rates} | {utilisation} |", flush=True)


def compare_biggraph(graph, run_peer, peak_flops):
    for model, operator, comparator, dim, negatives in [
        ("ComplEx", "complex_diagonal", "dot", 256, 50),
        ("SquaredTranslation", "translation", "squared_l2", 32, 50),
        ("ComplEx", "complex_diagonal", "dot", 256, 512),
    ]:
        settings = {"operator": operator, "comparator": comparator, "dimension": dim, "loss_fn": "softmax", "lr": 0.1}
        settings |= {"batch_size": 1000, "num_batch_negs": 0, "num_uniform_negs": negatives, "num_epochs": 5}
        seconds = json.loads(run_peer("run_biggraph.py", json.dumps(settings | {"workers": CORE_COUNT})))
        peer_rate = 2 * len(graph.train) / np.median(seconds)
        has_bfloat16 = peak_flops["bfloat16"] > peak_flops["float32"]
        for precision in peak_flops if negatives > 50 and has_bfloat16 else ["float32"]:
            workload = f"BigGraph: {model}, {dim} dimensions, {negatives} negatives, Torsor in {precision}"
            rate = measure_throughput(graph, model, dim, negatives, precision)
            print_row(workload, rate, peer_rate, 6 * dim * negatives, peak_flops)


def compare_pykeen(graph, run_peer, peak_flops):
    for model, block_size in (("QuatE", 4), ("ComplEx", 2), ("TransE", 1), ("RotatE", 2)):
        peer_rate = float(run_peer("run_pykeen.py", model, 256 // block_size, 50))
        rate = measure_throughput(graph, model, 256, 50)
        print_row(f"PyKEEN: {model}, 256 dimensions, 50 negatives", rate, peer_rate, 6 * 256 * 50, peak_flops)


def time_ranking(graph, _, peak_flops):
    for name, dim in (("ComplEx", 256), ("RotationH", 32)):
        model = train_embedding(graph, model=name, dim=dim, epochs=1)
        query_count = model.evaluate().queries  # also compiles
        seconds = np.median(timeit.repeat(model.evaluate, number=1, repeat=3))
        utilisation = 2 * query_count * graph.vocabulary.n_entities * dim / seconds / peak_flops["float32"]
        print(f"Ranking the test set, {name} at {dim} dimensions: {seconds:.2f} s, {utilisation:.0%} of peak FLOP/s")


def compare_time_to_mrr(graph, run_peer, _):
    """Find BigGraph's best validation MRR over a grid and its epochs, and the time each library takes to reach it.

    Both times are of the training call: Torsor's includes compilation and validation, and BigGraph's its checkpoints.
    """
    interval = max(1, round(350_000 / len(graph.train)))
    common = {"dimension": 256, "loss_fn": "softmax", "batch_size": 1000, "num_batch_negs": 0, "num_uniform_negs": 500}
    common |= {"num_epochs": 8 * interval, "checkpoint_preservation_interval": interval, "workers": CORE_COUNT}
    common["hogwild_delay"] = 0  # by default its second worker starts two seconds late
    points = []
    for model, settings in BIGGRAPH_GRID:
        template = train_embedding(graph, model=model, dim=256, epochs=1).embedding
        with tempfile.TemporaryDirectory() as directory:
            run_peer("run_biggraph.py", json.dumps(common | settings), directory)
            curve = [evaluate_snapshot(template, np.load(path)) for path in sorted(Path(directory).iterdir())]
        print(f"BigGraph {settings}:", ", ".join(f"{mrr:.3f} at {seconds:.0f} s" for mrr, seconds in curve), flush=True)
        points += curve
    peer_mrr, peer_seconds = max(points)
    for attempt in itertools.count():
        jax.clear_caches()
        started = time.perf_counter()
        model = torsor.train(graph, minutes=4 * 1.4**attempt / 60, rerank=False, progress=False)
        seconds, mrr = time.perf_counter() - started, model.evaluate(split="valid").mrr
        print(f"Torsor, with only --minutes and --no-rerank: {mrr:.3f} at {seconds:.1f} s", flush=True)
        if mrr >= peer_mrr or seconds > peer_seconds:
            break
    outcome = f"reaches it {peer_seconds / seconds:.1f}x as fast" if mrr >= peer_mrr else "does not reach it faster"
    print(f"BigGraph's best MRR is {peer_mrr:.3f}, after {peer_seconds:.1f} s. Torsor {outcome}.")


def evaluate_snapshot(template, snapshot):
    """Return the validation MRR of a peer's weights under Torsor's ranking, and their training seconds."""
    shards, rows = template.shards, snapshot["entities"]
    entities = shards.create_table(
        lambda shard: rows.take(shards.get_ids(shard, np.arange(shards.rows_per_shard)), 0, mode="clip")
    )
    weights = template.weights._replace(entities=entities, relations=shards.replicate(snapshot["relations"]))
    evaluation = Evaluator(template.graph).evaluate(dataclasses.replace(template, weights=weights), "valid", False)
    return evaluation.mrr, float(snapshot["seconds"])


def check_ogb_metrics(archive, python, directory):
    """Give both evaluators the same scores. The weights are rounded to small integers, so that many scores tie."""
    graph = torsor.load_graph(archive)
    embedding = train_embedding(graph, model="DistMult", dim=8, epochs=3).embedding
    weights = type(embedding.weights)(*((table * 4).round() for table in embedding.weights))
    embedding = dataclasses.replace(embedding, weights=weights)
    sides = {"tail": graph.test, "head": invert_triples(graph.test, graph.vocabulary.n_relations)}
    negatives = {side: graph.stored_negatives["test"].rows(side, 0, len(graph.test)) for side in sides}
    scores = np.vstack([embedding.score_candidates(q, np.c_[q[:, 2], negatives[side]]) for side, q in sides.items()])
    np.savez(directory / "scores.npz", y_pred_pos=scores[:, 0], y_pred_neg=scores[:, 1:])
    expected = json.loads(timed([python, SCRIPT_DIRECTORY / "run_ogb.py", directory / "scores.npz"])[0])
    actual = Evaluator(graph, "ogb").evaluate(embedding, "test", False).to_dict()
    print(f"{(scores[:, 1:] == scores[:, :1]).any(1).mean():.0%} of the queries have ties")
    for name, value in expected.items():
        print(f"{name}: OGB {value:.7f}, Torsor {actual[name]:.7f}")
        assert abs(value - actual[name]) < 1e-6


def main():
    benchmarks = {"biggraph": compare_biggraph, "pykeen": compare_pykeen, "ranking": time_ranking}
    benchmarks["sooner"] = compare_time_to_mrr
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmarks", nargs="*", default=list(benchmarks))
    parser.add_argument("--data", default="wn18rr")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    arguments = parser.parse_args()
    python = arguments.peers / "bin" / "python"
    if not python.exists() and arguments.benchmarks != ["ranking"]:
        subprocess.run(["python3.14", "-m", "venv", arguments.peers], check=True)
        subprocess.run([python, "-m", "pip", "install", *PEER_REQUIREMENTS], check=True)
    with tempfile.TemporaryDirectory() as directory:
        if arguments.benchmarks[0] == "ogb":
            check_ogb_metrics(arguments.benchmarks[1], python, Path(directory))
            return
        graph, graph_path = torsor.load_graph(arguments.data), Path(directory, "graph.npz")
        vocabulary = graph.vocabulary
        np.savez(graph_path, train=graph.train, entities=vocabulary.n_entities, relations=vocabulary.n_relations)

        def run_peer(script, *script_arguments):
            return timed([python, SCRIPT_DIRECTORY / script, graph_path, *script_arguments])[0]

        peak_flops = json.loads(timed([sys.executable, Path(__file__).with_name("measure.py")])[0])
        print("Peak:", ", ".join(f"{peak / 1e9:.0f} GFLOP/s in {name}" for name, peak in peak_flops.items()))
        print("| Work | Peer's queries/s | Torsor's | Ratio | Of the float32 peak | Of the bfloat16 peak |")
        for name in arguments.benchmarks:
            benchmarks[name](graph, run_peer, peak_flops)


if __name__ == "__main__":
    main()
