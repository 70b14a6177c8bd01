"""The resumable job runner behind `compare`, `reproduce` and `tune`."""

import inspect
import json
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax

from torsor.errors import DataError, InvalidArgumentError, OutputError, TrainingInterrupted
from torsor.graph import Graph
from torsor.io.atomic import write_file_atomically
from torsor.model import Model
from torsor.pipelines.request import Recipe, merge_setting_overrides
from torsor.pipelines.splitting import log_reading_notes
from torsor.pipelines.training import train
from torsor.scoring import find_scorer
from torsor.storage.graphs import compute_data_digests
from torsor.storage.metadata import StopReason
from torsor.training.callbacks import Callback
from torsor.training.cost_model import estimate_run_seconds
from torsor.training.defaults import choose_settings

logger = logging.getLogger(__name__)

type RunResult = dict[str, Any]

_INPUTS_FILE = "job.json"


@dataclass(frozen=True)
class Job:
    """One row of a table: a recipe and setting overrides, trained once for each of `seeds`."""

    name: str
    recipe: Recipe
    overrides: Mapping[str, Any]
    seeds: Sequence[int]


@dataclass(frozen=True)
class Measurement:
    """Computes the metrics of a trained model. Each run caches them in `NAME.json`."""

    name: str
    compute: Callable[[Model], RunResult]


@dataclass(frozen=True)
class Run:
    """One seed of a job. Its directory holds its inputs, its checkpoint or model, and its cached result."""

    job: Job
    overrides: dict[str, Any]
    inputs: dict[str, Any]
    measurement: Measurement
    directory: Path

    @property
    def result_path(self) -> Path:
        return self.directory / f"{self.measurement.name}.json"


def list_seeds(count: int, first: int = 0) -> range:
    """Return `count` consecutive seeds from `first`, or raise `InvalidArgumentError` unless `count` is positive."""
    if not isinstance(count, int) or count < 1:
        raise InvalidArgumentError(f"seeds must be an integer >= 1, got {count!r}.")
    return range(first, first + count)


def run_jobs(
    graph: Graph,
    jobs: Sequence[Job],
    output_directory: Path,
    measurement: Measurement,
    *,
    dry_run: bool = False,
    only: Sequence[str] = (),
) -> dict[str, list[RunResult]]:
    """Train and measure every run that has no saved result. An interrupted run resumes from its checkpoint.

    Args:
        graph: The split graph that every run uses.
        jobs: The jobs, whose names must be valid directory names.
        output_directory: Each run is saved in `runs/NAME-seedN` below it.
        measurement: The metrics to compute for each run.
        dry_run: Log the estimated time, but train nothing.
        only: Start only the runs whose `NAME-seedN` contains one of these strings.

    Returns:
        The results of the finished runs by job name, in seed order. Jobs with no finished run are omitted.

    Raises:
        DataError: `graph` has no validation or no test triples.
        InvalidArgumentError: A member of `only` matches no run.
        OutputError: A run's directory was written with other data, settings or scorer code.
    """
    if not len(graph.valid) or not len(graph.test):
        raise DataError(f"Validation and test triples are required, got {len(graph.valid)} and {len(graph.test)}.")
    digests = compute_data_digests(graph)
    runs = [plan_run(job, seed, digests, output_directory, measurement) for job in jobs for seed in job.seeds]
    for text in only:
        if not any(text in run.directory.name for run in runs):
            raise InvalidArgumentError(f"No run's name contains {text!r}. Jobs: {', '.join(j.name for j in jobs)}.")
    selected = [run for run in runs if not only or any(text in run.directory.name for text in only)]
    pending = [run for run in selected if not run.result_path.exists()]
    seconds = sum(_estimate_seconds(graph, run) for run in pending)
    logger.info("%d of %d runs to train: roughly %d min.", len(pending), len(runs), math.ceil(seconds / 60))
    log_reading_notes(graph)
    graph = replace(graph, notes=())  # each run would log them again
    for number, run in enumerate([] if dry_run else pending, 1):
        logger.info("Run %d of %d: %s", number, len(pending), run.directory.name)
        complete_run(graph, run)
    results: dict[str, list[RunResult]] = {}
    for run in runs:
        if run.result_path.exists():
            results.setdefault(run.job.name, []).append(_read_result(run))
    return results


def write_text_file(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with write_file_atomically(path) as staged:
        staged.write_text(text, "utf-8")


def plan_run(job: Job, seed: int, digests: Mapping[str, str], output_directory: Path, measurement: Measurement) -> Run:
    """Return the run of `job` with `seed`, on the graph whose `compute_data_digests` are `digests`.

    Raises:
        OutputError: The run's directory was written with other data, settings or scorer code.
    """
    overrides = merge_setting_overrides(job.recipe, {**job.overrides, "seed": seed})
    inputs = {"data": digests, "settings": overrides, "scorer code": _get_scorer_source(overrides.get("model"))}
    directory = output_directory / "runs" / f"{job.name}-seed{seed}"
    if (directory / _INPUTS_FILE).exists():
        saved = json.loads((directory / _INPUTS_FILE).read_bytes())
        if changed := [name for name, value in inputs.items() if saved.get(name) != value]:
            raise OutputError(
                f"{directory} holds a run with other {' and '.join(changed)}. "
                "Delete that directory, or choose another output directory."
            )
    return Run(job, overrides, inputs, measurement, directory)


def complete_run(graph: Graph, run: Run, callbacks: Sequence[Callback] = ()) -> RunResult:
    """Return the cached result of `run`. If there is none, first train it, from its checkpoint if it has one."""
    if not run.result_path.exists():
        write_text_file(run.directory / _INPUTS_FILE, json.dumps(run.inputs))
        try:
            model = _train_model(graph, run, callbacks)
            write_text_file(run.result_path, json.dumps(run.measurement.compute(model) | _summarise_training(model)))
        finally:
            jax.clear_caches()
    return _read_result(run)


def _get_scorer_source(model: str | None) -> list[str]:
    """Return the source of a custom scorer's classes, so that editing one invalidates its runs."""
    classes = find_scorer(model).__mro__[:-1] if model else ()
    try:
        return [inspect.getsource(cls) for cls in classes if not cls.__module__.startswith("torsor.")]
    except (OSError, TypeError):  # the class was defined in an interactive session
        return []


def _estimate_seconds(graph: Graph, run: Run) -> float:
    return estimate_run_seconds(graph, choose_settings(graph, run.overrides, not run.job.recipe)[0])


def _train_model(graph: Graph, run: Run, callbacks: Sequence[Callback]) -> Model:
    recipe, out = run.job.recipe, run.directory
    try:
        return train(graph, recipe=recipe, out=out, resume=True, rerank=False, callbacks=callbacks, **run.overrides)
    except TrainingInterrupted as interrupted:
        message = f"Stopped with a checkpoint in {out}. Repeat the command or call to continue."
        raise TrainingInterrupted(interrupted.signal_number, message) from None


def _summarise_training(model: Model) -> RunResult:
    summary = model.state.metadata.summary
    assert summary is not None
    return {
        "settings": model.settings.to_dict(),
        "epochs": summary.epoch_count,
        "seconds": summary.seconds,
        "diverged": summary.stop_reason is StopReason.DIVERGED,
        "history": [asdict(epoch) for epoch in summary.history],
    }


def _read_result(run: Run) -> RunResult:
    return json.loads(run.result_path.read_bytes()) | {"directory": str(run.directory)}
