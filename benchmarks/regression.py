"""Times this checkout against a git revision, and checks that a seed gives both the same weights.

    python benchmarks/regression.py REVISION [--data DATA] [--repeats N] [--model DIRECTORY]

The two versions alternate, in the same environment, so that a change in the machine's load affects both. Each time is
the minimum over the repeats. A ratio above 1 means that this checkout is slower. Unequal weights exit with status 1.

Each version runs the commands on the model that it has just trained. With --model, both run them on that model, which
REVISION must be able to read, and nothing is trained. `pairs` searches the most frequent relation.
"""

import argparse
import collections
import dataclasses
import hashlib
import json
import resource
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import timed

REPOSITORY = Path(__file__).resolve().parents[1]
COMMON_SETTINGS = {"epochs": 8, "batch_size": 2048, "precision": "float32", "check_every": 0}
WORKLOADS = {
    "ComplEx": {"dim": 128, "negatives": 256, "chunk_size": 256, "n3": 0.01},
    "RotationH": {"dim": 32, "biases": 2, "loss": "logistic", "negatives": 64, "optimiser": "row-adagrad"},
}
COMMAND_REPEATS = 2


def run_worker(data: str, output_directory: Path) -> None:
    """Train and rank each workload with the version on `PYTHONPATH`, and print the seconds and the weights' digests."""
    import torsor

    graph = torsor.load_graph(data)
    graph = graph if graph.is_split else torsor.split_graph(graph)
    graph = dataclasses.replace(graph, valid=graph.valid[:0])  # so that only the embedding is fitted
    seconds, digests = {}, {}
    for name, settings in WORKLOADS.items():
        recipe = output_directory / "recipe.json"  # a recipe disables the automatic defaults
        recipe.write_text(json.dumps({"model": name} | COMMON_SETTINGS | settings))
        model = torsor.train(graph, recipe=recipe, progress=False)
        seconds[f"Training epoch, {name}"] = model.record["seconds_per_epoch"]
        seconds[f"Ranking, {name}"] = min(timeit.repeat(model.evaluate, number=1, repeat=4))
        model.save(output_directory / name, overwrite=True)
        tables = b"".join(np.asarray(table).tobytes() for table in model.embedding.weights)
        digests[name] = hashlib.sha256(tables).hexdigest()
    print(json.dumps({"seconds": seconds, "digests": digests}))


def select_query(model: Path) -> tuple[str, str]:
    """Return the head and the relation of a training triple of the most frequent relation."""
    import torsor

    graph = torsor.load(model).graph
    triples = graph.train[graph.train[:, 1] == np.bincount(graph.train[:, 1]).argmax()]
    return graph.to_frame(triples[:1]).select("head", "relation").row(0)


def time_commands(python: list[str], model: Path, query: tuple[str, str], page: Path) -> Iterator[tuple[str, float]]:
    """Run each command `COMMAND_REPEATS` times, and yield its wall seconds and its CPU seconds by row name."""
    commands = [
        ["--help"],
        ["predict", model, "--head", query[0], "--relation", query[1]],
        ["pairs", model, query[1]],
        ["report", model, "--out", page],
    ]
    for arguments in commands * COMMAND_REPEATS:
        page.unlink(missing_ok=True)
        start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        yield f"torsor {arguments[0]}", timed([*python, "-m", "torsor", *arguments])[1]
        yield f"torsor {arguments[0]}, CPU", sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds


def compare_versions(revision: str, data: str, repeats: int, shared_model: Path | None, directory: Path) -> bool:
    """Print the table of times, and return whether the weights are equal."""
    subprocess.run(["git", "-C", REPOSITORY, "archive", "--output", directory / "src.tar", revision, "src"], check=True)
    subprocess.run(["tar", "-xf", "src.tar"], cwd=directory, check=True)
    sources = {"revision": directory / "src", "checkout": REPOSITORY / "src"}
    subprocess.run([sys.executable, "-m", "compileall", "-q", *sources.values()], check=True)
    samples, digests = collections.defaultdict(lambda: collections.defaultdict(list)), {}
    query = None
    for repeat in range(repeats):
        for version in reversed(sources) if repeat % 2 else sources:
            python = ["env", f"PYTHONPATH={sources[version]}", sys.executable]
            (models := directory / version).mkdir(exist_ok=True)
            if shared_model is None:
                result = json.loads(timed([*python, __file__, revision, "--data", data, "--worker", models])[0])
                digests[version] = result["digests"]
                for name, seconds in result["seconds"].items():
                    samples[name][version].append(seconds)
            model = shared_model or models / "RotationH"
            query = query or select_query(model)
            for name, seconds in time_commands(python, model, query, directory / "report.html"):
                samples[name][version].append(seconds)
    print(f"| Work | {revision} | Checkout | Ratio |\n|---|---|---|---|")
    for name, by_version in samples.items():
        before, after = (min(by_version[version]) for version in sources)
        print(f"| {name} | {before:.3f} s | {after:.3f} s | {after / before:.2f} |")
    for name in digests.get("checkout", ()):
        print(f"{name}: weights {'are equal' if digests['revision'][name] == digests['checkout'][name] else 'DIFFER'}")
    return digests.get("revision") == digests.get("checkout")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision")
    parser.add_argument("--data", default="animals")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", type=Path, help="time only the commands, on this model")
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        run_worker(arguments.data, arguments.worker)
        return
    with tempfile.TemporaryDirectory() as directory:
        options = arguments.data, arguments.repeats, arguments.model
        sys.exit(not compare_versions(arguments.revision, *options, Path(directory)))


if __name__ == "__main__":
    main()
