"""Kills runs with SIGKILL in every stage, and verifies that each resumes to the model of an uninterrupted run.

    python scripts/kill_and_resume.py [--scenario NAME] [--rounds COUNT] [--seed SEED]

A scenario repeats one command on one directory, and kills it once in each of its stages, in order. After each kill,
the directory must hold its previous model or the complete new one. The command then runs to its end, and the weights,
reranker, calibration, metrics and predictions must equal those of the uninterrupted run. For Linux and macOS.
"""

import argparse
import contextlib
import functools
import json
import os
import pkgutil
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import torsor
from torsor import cli
from torsor.storage.directory import ModelDirectory
from torsor.storage.runs import read_checksum

TRAIN = (
    "train graph --model ComplEx --dim 8 --negatives 8 --batch-size 64 --epochs 8 --check-every 2 --patience 99 "
    "--rerank --fractions 60,20,20 --hold-out visits --checkpoint-seconds 0"
)
COSTS_PATH = Path("costs.json")
FILE_EVENTS = "os.mkdir", "os.rename", "os.remove", "os.rmdir"


@dataclass(frozen=True)
class Stage:
    """The first call of `function` whose first argument satisfies `condition`."""

    function: str
    is_write: bool = False  # whether to kill before a random file operation, instead of after a random delay
    condition: Callable[[Any], bool] = lambda _: True


STAGES = {
    "reading": Stage("torsor.pipelines.training:load_graph"),
    "embedding": Stage("torsor.training.trainer:Trainer.run", is_write=True),  # every epoch writes a checkpoint
    "stage checkpoint": Stage("torsor.pipelines.stages:write_model", is_write=True),
    "text": Stage("torsor.pipelines.second_stage:prepare_text"),
    "reranker": Stage("torsor.pipelines.second_stage:fit_reranker"),
    "calibration": Stage("torsor.pipelines.second_stage:fit_calibration"),
    "evaluation": Stage("torsor.pipelines.stages:evaluate_splits"),
    "refit": Stage("torsor.training.trainer:Trainer.run", is_write=True, condition=lambda trainer: trainer.is_refit),
    "final save": Stage("torsor.pipelines.training:publish_model", is_write=True),
    "update training": Stage("torsor.pipelines.update:_train_additions"),
    "update save": Stage("torsor.pipelines.update:publish_model", is_write=True),
}


@dataclass(frozen=True)
class Scenario:
    """`command` starts a run, which replaces a model if `has_previous_model`. `resume_flags` continue it."""

    command: str
    stages: tuple[str, ...]
    has_previous_model: bool = False
    resume_flags: str = "--resume"


SCENARIOS = {
    "refit": Scenario(f"{TRAIN} --refit --entity-vectors vectors.npz", tuple(STAGES)[:-2]),
    "overwrite": Scenario(f"{TRAIN} --no-text", ("reading", "embedding", "reranker", "final save"), True),
    "update": Scenario("update previous new.tsv --epochs 8", tuple(STAGES)[-2:], True, ""),
}


def write_inputs() -> None:
    """Write a graph whose `visits` follows partly from paths and partly from descriptions, and the other inputs."""
    rng = np.random.default_rng(0)
    triples = [(f"p{i}", "lives_in", f"c{i % 30}") for i in range(0, 150, 7)]
    triples += [(f"m{j}", "located_in", f"c{j % 30}") for j in range(0, 120, 7)]
    triples += [(f"p{i}", "visits", f"m{j}") for i in range(150) for j in range(i % 30, 120, 30) if rng.random() < 0.7]
    labels = sorted({label for head, _, tail in triples for label in (head, tail)})
    entities = pl.DataFrame({"id": labels, "description": [f"in district{int(label[1:]) % 30}" for label in labels]})
    Path("graph").mkdir()
    pl.DataFrame(triples, ["head", "relation", "tail"], orient="row").write_csv("graph/train.csv")
    entities.write_csv("graph/entities.csv")
    np.savez("vectors.npz", labels=labels, vectors=rng.normal(size=(len(labels), 4)))
    Path("new.tsv").write_text("head\trelation\ttail\nnewcomer\tlives_in\tc1\np0\tknows\tp1\n")


def kill_process() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def wrap_stage(stage: Stage, create_context: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    """Make the calls that belong to `stage` run inside `create_context()`."""
    module, _, path = stage.function.partition(":")
    class_name, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{class_name}")
    function = getattr(owner, name)

    def call_in_context(*arguments: Any, **keywords: Any) -> Any:
        with create_context() if stage.condition(arguments[0]) else contextlib.nullcontext():
            return function(*arguments, **keywords)

    setattr(owner, name, call_in_context)


def run_measured(arguments: list[str]) -> None:
    """Run a command in this process, and save the cost of each stage: its file operations, or else its seconds."""
    costs: dict[str, float] = {}
    operations: list[str] = []
    sys.addaudithook(lambda event, _: event in FILE_EVENTS and operations.append(event))

    @contextlib.contextmanager
    def measure_stage(name: str) -> Iterator[None]:
        read_counter = operations.__len__ if STAGES[name].is_write else time.monotonic
        start = read_counter()
        yield
        costs.setdefault(name, read_counter() - start)

    for name, stage in STAGES.items():
        wrap_stage(stage, functools.partial(measure_stage, name))
    cli.main(arguments)
    if not COSTS_PATH.exists():  # a resumed run skips stages
        COSTS_PATH.write_text(json.dumps(costs))


def run_until_killed(arguments: list[str], name: str, fraction: float) -> None:
    """Run a command in this process, and kill it after `fraction` of the stage `name`, or at the stage's end."""
    remaining_cost = fraction * json.loads(COSTS_PATH.read_text())[name]

    def count_operation(event: str, _: object) -> None:
        nonlocal remaining_cost
        if event in FILE_EVENTS and (remaining_cost := remaining_cost - 1) < 0:
            kill_process()

    @contextlib.contextmanager
    def kill_in_stage() -> Iterator[None]:
        if STAGES[name].is_write:
            sys.addaudithook(count_operation)
        else:
            threading.Timer(remaining_cost, kill_process).start()
        yield
        kill_process()

    wrap_stage(STAGES[name], kill_in_stage)
    cli.main(arguments)


def run_child(command: str, *child_options: str, expected_status: int = 0) -> None:
    arguments = [sys.executable, __file__, f"--child={command} --json", *child_options]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == expected_status, f"{command} exited with {result.returncode}:\n{result.stderr}"


def describe_model(path: str) -> dict[str, Any]:
    """Return everything that must not depend on the kills. A file's name holds the digest of its content."""
    model, files = torsor.load(path), ModelDirectory(path).read_document()["files"]
    assert {"component:reranker", "component:reranker_calibration"} <= files.keys(), "the reranker is not in use"
    predictions = [model.predict(head=f"p{i}", relation="visits", probability=True).rows() for i in range(10)]
    return {
        "files": files,
        "directory entries": sorted(entry.name for entry in Path(path).iterdir()),
        "history": [(entry["loss"], entry["valid_mrr"]) for entry in model.record["history"]],
        "reranking": model.record["reranking"] | {"seconds": None},
        "test MRR": model.record.get("before_refit", {}).get("test", {}).get("mrr"),
        "predictions": predictions,
    }


def run_scenario(name: str, round_count: int, rng: random.Random) -> None:
    scenario, directory = SCENARIOS[name], ModelDirectory("killed")
    COSTS_PATH.unlink(missing_ok=True)
    run_child(f"{scenario.command} --out expected-{name}")
    expected = describe_model(f"expected-{name}")
    for _ in range(round_count):
        shutil.rmtree(directory.path, ignore_errors=True)
        command = f"{scenario.command} --out killed"
        if scenario.has_previous_model:
            shutil.copytree("replaced", directory.path)
            command += " --overwrite"
        previous_checksum = read_checksum(directory)
        for index, stage in enumerate(scenario.stages):
            fraction, flags = rng.random(), scenario.resume_flags if index else ""
            run_child(f"{command} {flags}", f"--kill={stage}", f"--at={fraction}", expected_status=-signal.SIGKILL)
            is_replaced = read_checksum(directory) != previous_checksum
            assert not is_replaced or directory.read_document()["files"] == expected["files"]
            if directory.has_model or directory.checkpoint.has_model:
                torsor.load(directory.path)  # verifies every file
            print(f"{name}: killed at {fraction:.0%} of {stage}{', after the commit' * is_replaced}", flush=True)
        run_child(f"{command} {scenario.resume_flags}")
        differences = [key for key, value in describe_model("killed").items() if value != expected[key]]
        assert not differences, f"{name}: the resumed run has other {', '.join(differences)}"
        sources = ", ".join(["triples", *expected["reranking"].get("text", ())])
        print(f"{name}: the resumed model is identical; its reranker reads {sources}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenario", choices=SCENARIOS, action="append", help="default: all")
    parser.add_argument("--rounds", type=int, default=1, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    for option in ("--child", "--kill", "--at"):
        parser.add_argument(option, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.kill:
        run_until_killed(arguments.child.split(), arguments.kill, float(arguments.at))
    elif arguments.child:
        run_measured(arguments.child.split())
    else:
        fixtures, rng = Path(__file__).parents[1] / "tests" / "storage" / "fixtures", random.Random(arguments.seed)
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            write_inputs()
            shutil.copytree(fixtures / "format-2" / "reranked", "previous")
            shutil.copytree(fixtures / "format-2" / "refit", "replaced", ignore=shutil.ignore_patterns("*.tsv"))
            for name in arguments.scenario or SCENARIOS:
                run_scenario(name, arguments.rounds, rng)


if __name__ == "__main__":
    main()
