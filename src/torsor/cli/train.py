"""`torsor train`."""

__lazy_modules__ = [
    "polars",
    "torsor.devices",
    "torsor.pipelines.request",
    "torsor.pipelines.splitting",
    "torsor.pipelines.text",
    "torsor.pipelines.training",
    "torsor.storage.format_1",
    "torsor.storage.metadata",
]

import itertools
import os
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from cyclopts import Parameter

from torsor.cli.data import SplitOptions
from torsor.cli.evaluate import print_metrics
from torsor.cli.output import Flag, Json, escape_control_characters, print_json, print_table
from torsor.cli.reading_options import ReadOptions
from torsor.cli.settings import SettingOptions, get_explicit_settings
from torsor.devices import cluster
from torsor.errors import DivergenceError, InvalidArgumentError
from torsor.pipelines.request import TrainingRequest
from torsor.pipelines.splitting import collect_split_options
from torsor.pipelines.text import collect_text_options
from torsor.pipelines.training import TrainingResult, run_training_pipeline
from torsor.storage.format_1 import STOP_REASON_TEXTS
from torsor.storage.metadata import StopReason

_EXAMPLE_COUNT = 6


@Parameter(name="*", group="Several hosts")
@dataclass(frozen=True, kw_only=True)
class HostOptions:
    coordinator: str | None = None
    """HOST:PORT of process 0, which listens on that address only. Slurm and Open MPI supply all three options."""
    processes: int | None = None
    """The number of processes in the run."""
    process_index: int | None = None
    """This process's index, from 0."""


@Parameter(name="*", group="Text")
@dataclass(frozen=True, kw_only=True)
class TextOptions:
    text: bool | None = None
    """Let the reranker read names and descriptions. By default it does if any entity has a description."""
    text_encoder: str | None = None
    """The name or directory of a sentence-transformers model that encodes them. It needs the text extra."""
    entity_vectors: Path | None = None
    """Your own vectors for some or all entities: .npz, Parquet, or lines of a label and numbers."""


def train(
    data: str,
    *,
    out: Path | None = None,
    recipe: str | None = None,
    resume: Flag = False,
    overwrite: Flag = False,
    checkpoint_seconds: float | None = None,
    refit: Flag = False,
    rerank: Annotated[bool | None, Parameter(show_default=False)] = None,
    tracker: Literal["mlflow", "tensorboard"] | None = None,
    settings: SettingOptions | None = None,
    splitting: SplitOptions | None = None,
    reading: ReadOptions | None = None,
    text_options: TextOptions | None = None,
    hosts: HostOptions | None = None,
    json: Json = False,
) -> None:
    """Train a model, save it, and evaluate it on held-out triples.

    Parameters
    ----------
    data
        A file, a directory, an archive or a built-in name: animals, wn18rr, fb15k-237, codex-s, umls, ogbl-biokg.
    out
        The model directory. The default is a new one under runs/.
    recipe
        A recipe's name, a JSON file of settings, or a model whose run to repeat. Options override it.
    resume
        Continue the run in --out with its saved options, or start if there is none. A finished run is not changed.
    overwrite
        Replace the model in --out, once the new one is complete.
    checkpoint_seconds
        Seconds between checkpoints. The default is 30, or more if writing would take over 5% of the time.
    refit
        Afterwards, train the same settings on all triples. The metrics remain those of the first run.
    rerank
        Fit the reranker after the embedding. By default it is fitted unless --model or --recipe is given.
    tracker
        Log the run to MLflow's tracking store, or as TensorBoard events under --out. Each needs its extra.
    """
    start_time, hosts = time.perf_counter(), hosts or HostOptions()
    if cluster.join(hosts.coordinator, hosts.processes, hosts.process_index):
        if out is None:
            raise InvalidArgumentError("Training on several hosts needs a shared directory: give --out.")
        _redirect_native_stdout()
    if out is None and not resume:
        out = _choose_output_directory(data)
    request = TrainingRequest(
        source=data,
        out=out,
        recipe=recipe,
        settings=get_explicit_settings(settings),
        reading=_get_explicit_reading_options(reading),
        splitting=collect_split_options(**asdict(splitting or SplitOptions())),
        text=collect_text_options(**asdict(text_options or TextOptions())),
        resume=resume,
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
        refit=refit,
        rerank=rerank,
        tracker=tracker,
        evaluate=True,
        command=("torsor", *sys.argv[1:]),
    )
    result = run_training_pipeline(request)
    examples = None if json else result.model.examples(_EXAMPLE_COUNT)  # a collective call
    seconds = result.previous_seconds + time.perf_counter() - start_time
    summary = _summarise(result) | {"out": str(out), "seconds": seconds}
    if cluster.is_primary_process():
        if examples is None:
            print_json(summary)
        else:
            _print_summary(summary, examples)
    training = result.model.state.metadata.summary
    if training and training.stop_reason == StopReason.DIVERGED:
        cause = STOP_REASON_TEXTS[StopReason.DIVERGED]
        raise DivergenceError(f"Training failed: {cause}. The best finite weights are in {out}.")


def _redirect_native_stdout() -> None:
    """Send file descriptor 1 to standard error, since Gloo logs its connections there and would corrupt the JSON."""
    sys.stdout = os.fdopen(os.dup(1), "w", errors="backslashreplace")
    os.dup2(2, 1)


def _choose_output_directory(data: str) -> Path:
    stem = Path(data).resolve().name.partition(".")[0] or "model"
    paths = (Path("runs") / (stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _get_explicit_reading_options(reading: ReadOptions | None) -> dict[str, Any]:
    defaults = asdict(ReadOptions())
    options = {name: value for name, value in asdict(reading or ReadOptions()).items() if value != defaults[name]}
    if "entities" in options and Path(options["entities"]).is_file():
        options["entities"] = str(Path(options["entities"]).absolute())  # --resume may run in another directory
    return options


def _summarise(result: "TrainingResult") -> dict[str, Any]:
    model = result.model
    summary = {name: model.record.get(name) for name in ("epochs", "seconds_per_epoch", "best_epoch", "stopped")}
    return summary | {
        "valid": result.evaluations.get("valid"),
        "test": result.evaluations.get("test"),
        "reranking": model.record.get("reranking"),
        "refit": model.state.metadata.before_refit is not None,
        "settings": model.settings.to_dict(),
    }


def _print_summary(summary: dict[str, Any], examples: "pl.DataFrame") -> None:
    print(f"Trained {summary['epochs']} epochs in {summary['seconds']:.0f} s; {summary['stopped']}.\n")
    if evaluations := [summary[split] for split in ("valid", "test") if summary[split]]:
        print_metrics(evaluations)
    if (reranking := summary["reranking"]) and not reranking["skipped"]:
        outcome = "raised" if reranking["used"] else "did not improve"
        print(
            f"Reranking {outcome} the cross-validated selection score on {reranking['queries']:,} validation queries: "
            f"{reranking['mrr']:.4f} against the embedding's {reranking['embedding_mrr']:.4f}."
            + ("" if reranking["used"] else " The model ranks by the embedding.")
        )
    if summary["refit"]:
        print("These metrics are from before the refit, whose weights were trained on every triple.")
    if len(examples):
        print("\nSome predicted facts that the graph lacks:")
        print_table(examples)
    print(f"\nSaved in {escape_control_characters(summary['out'])}.")
