"""Measures whole commands with no options, and two kinds of epoch, on this machine's GPU.

    python benchmarks/gpu.py [--data DIRECTORY] [--biokg ARCHIVE] [--only NAME ...]

`--data` is a directory that holds `fb15k-237` and `wn18rr`; without it they are downloaded. `biokg_archive.py`
generates the archive. Each command starts with an empty compilation cache, except `wn18rr-warm`, which repeats
`wn18rr`. The wall time is broken down by sampling the main thread's stack.
"""

import argparse
import collections
import json
import os
import runpy
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

SAMPLE_INTERVAL_SECONDS = 0.02
# A sample belongs to the first phase that has one of its path fragments in any frame of the stack.
PHASES = {
    "imports": ("<frozen importlib",),
    "device start": ("jax/_src/xla_bridge",),
    "compilation": ("jax/_src/compiler", "jax/_src/interpreters/"),
    "reranker": ("torsor/reranking/", "torsor/rules/"),
    "calibration": ("torsor/calibration/",),
    "saving": ("torsor/storage/",),
    "validation": ("torsor/training/validation",),
    "evaluation": ("torsor/evaluation/",),
    "initialisation": ("torsor/scoring/weights", "torsor/training/steps/state", "torsor/training/steps/factory"),
    "steps": ("torsor/training/",),
    "loading and audit": ("torsor/graph/",),
}
# name: (graph, options, compilation cache)
COMMANDS = {
    "wn18rr": ("wn18rr", ["--no-rerank"], "wn18rr"),
    "wn18rr-warm": ("wn18rr", ["--no-rerank"], "wn18rr"),
    "fb15k-237": ("fb15k-237", ["--no-rerank"], "fb15k-237"),
    "fb15k-237-reranked": ("fb15k-237", [], "fb15k-237-reranked"),
}
# name: (graph, keywords of torsor.train)
EPOCHS = {
    "full-softmax-epoch": ("fb15k-237", {"dim": 2000, "negatives": "all", "epochs": 5}),
    "quate-dereg-epoch": ("biokg", {"recipe": "quate-dereg", "epochs": 3}),
}


def profile_command(report_path: str, *arguments: str) -> None:
    """Run `torsor ARGUMENTS` in this process, and write the seconds of each phase to `report_path`."""
    seconds, main_thread, finished = collections.Counter(), threading.get_ident(), threading.Event()

    def sample_stacks() -> None:
        previous = time.perf_counter()
        while not finished.wait(SAMPLE_INTERVAL_SECONDS):
            frames = traceback.walk_stack(sys._current_frames()[main_thread])
            paths = " ".join(frame.f_code.co_filename for frame, _ in frames)
            phase = next((name for name, parts in PHASES.items() if any(part in paths for part in parts)), "other")
            seconds[phase] += (now := time.perf_counter()) - previous
            previous = now

    thread = threading.Thread(target=sample_stacks)
    thread.start()
    try:
        sys.argv = ["torsor", *arguments]
        runpy.run_module("torsor", run_name="__main__")
    finally:
        finished.set()
        thread.join()
        Path(report_path).write_text(json.dumps(seconds))


def measure_epoch(name: str, data: str) -> None:
    import jax

    import torsor

    model = torsor.train(data, check_every=0, rerank=False, progress=False, **EPOCHS[name][1])
    settings, device = model.settings, jax.devices()[0].device_kind
    print(
        f"{name}: {model.record['seconds_per_epoch']:.3f} s on {device} "
        f"({settings.model} at {settings.dim}, batches of {settings.batch_size}, {settings.precision})"
    )


def measure_command(name: str, data: str, directory: Path) -> None:
    _, options, cache = COMMANDS[name]
    report_path, environment = directory / "phases.json", os.environ | {"JAX_COMPILATION_CACHE_DIR": directory / cache}
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    arguments = "train", data, *options, "--out", directory / f"{name}-model", "--json"
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, __file__, "profile", report_path, *arguments], env=environment)
    wall, summary, phases = time.perf_counter() - started, json.loads(output), json.loads(report_path.read_text())
    settings = summary["settings"]
    print(
        f"{name}: {wall:.1f} s; {summary['test']['protocol']} MRR: valid {summary['valid']['mrr']:.4f}, "
        f"test {summary['test']['mrr']:.4f}; {settings['model']} at {settings['dim']}, {settings['negatives']} "
        f"negatives, {summary['epochs']} epochs of {summary['seconds_per_epoch']:.3f} s"
    )
    print("   ", ", ".join(f"{phase} {value:.1f} s" for phase, value in collections.Counter(phases).most_common()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--biokg", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*COMMANDS, *EPOCHS], default=[*COMMANDS, *EPOCHS])
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.only:
            graph = (COMMANDS | EPOCHS)[name][0]
            data = arguments.biokg if graph == "biokg" else arguments.data / graph
            if data is None:
                print(f"{name}: not measured without --biokg")
            elif name in COMMANDS:
                measure_command(name, str(data), Path(directory))
            else:
                subprocess.run([sys.executable, __file__, "epoch", name, data], check=True)


if __name__ == "__main__":
    if subcommand := {"profile": profile_command, "epoch": measure_epoch}.get(next(iter(sys.argv[1:]), None)):
        subcommand(*sys.argv[2:])
    else:
        main()
