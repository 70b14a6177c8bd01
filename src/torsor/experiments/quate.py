"""Table 2 and the loss curves of "Extending Quaternion Knowledge Graph Embeddings" (Alexander and Dax)."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torsor.experiments.formatting import create_figure, format_markdown_table, format_metric, save_figure
from torsor.experiments.jobs import Job, Measurement, RunResult, list_seeds, run_jobs, write_text_file
from torsor.experiments.statistics import compute_interval
from torsor.graph import Graph
from torsor.model import Model
from torsor.training.recipes import read_recipe

VARIANTS = (
    *("quate-base", "quate-dereg", "quate-base-code", "quate-dereg-code", "quate-l1reg"),
    *("quate-staged", "quate-staged-paper", "quate-rotate", "quate-rotate-paper"),
)
# These train with Torsor's defaults for the graph. QuatE is the control for the four that follow it.
BASELINES: dict[str, dict[str, Any]] = {
    **{name: {"model": name} for name in ("PairRE", "ComplEx", "DistMult", "RotatE", "TransE", "QuatE", "OctonionE")},
    "QuatE-separate": {"model": "QuatE", "separate": True},
    **{name: {"model": name} for name in ("HypercomplexE", "QuatH")},
}
PROTOCOLS, SPLITS = ("ogb", "paired"), ("test", "valid")

_QUICK_JOBS = "quate-staged", "ComplEx"
_SPARSITY_SAMPLE_SIZE = 10_000
_SPARSITY_THRESHOLD = 0.01  # relative to the root mean square of the coordinates


def reproduce_study(
    graph: Graph,
    output_directory: Path,
    *,
    overrides: Mapping[str, Any],
    quick: bool = False,
    seeds: int | None = None,
    only: Sequence[str] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Run the study, and write `table.md` and `curves.png` from the finished runs.

    Args:
        graph: A split graph.
        output_directory: Where the runs, the table and the plot are saved.
        overrides: Settings for the variants. `dim`, `epochs` and `devices` apply to the baselines too.
            `quate-rotate` derives its learning rate and initial scale from `dim`, and `quate-staged-paper` has at
            least one epoch for each relation.
        quick: Train two small models as a smoke test.
        seeds: The number of seeds for each row; one by default.
        only: See `run_jobs`.
        dry_run: See `run_jobs`.

    Returns:
        The rows under `table`, and their Markdown under `text`.
    """
    figure = create_figure()
    overrides = ({"dim": 8, "epochs": 2} if quick else {"dim": 2000, "epochs": 5}) | dict(overrides)
    seed_range = list_seeds(1 if seeds is None else seeds, overrides.pop("seed", 0))
    shared = {name: overrides[name] for name in ("dim", "epochs", "devices") if name in overrides}
    jobs = [Job(name, name, _adapt_variant(name, graph, overrides), seed_range) for name in VARIANTS]
    jobs += [
        Job(name, None, settings | shared | {"check_every": shared["epochs"]}, seed_range)
        for name, settings in BASELINES.items()
    ]
    jobs = [job for job in jobs if not quick or job.name in _QUICK_JOBS]
    measurement = Measurement("metrics", functools.partial(_measure_model, graph))
    results = run_jobs(graph, jobs, output_directory, measurement, dry_run=dry_run, only=only)
    rows = [_summarise_runs(name, protocol, runs) for protocol in PROTOCOLS for name, runs in results.items()]
    text = "\n".join(_format_table(protocol, rows, results) for protocol in PROTOCOLS) if results else ""
    if results:
        write_text_file(output_directory / "table.md", text)
        _draw_curves(figure, results)
        save_figure(figure, output_directory / "curves.png")
    return {"table": rows, "text": text}


def _adapt_variant(name: str, graph: Graph, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides` with the settings of recipe `name` that depend on the dimension or on the graph."""
    if name == "quate-rotate":
        recipe = read_recipe(name)
        scale = math.sqrt(recipe["dim"] / overrides["dim"])
        return overrides | {key: round(recipe[key] * scale, 4) for key in ("init_scale", "learning_rate")}
    if name == "quate-staged-paper":
        epochs = max(len(np.unique(graph.train[:, 1])), overrides["epochs"])
        return overrides | {"epochs": epochs, "check_every": math.ceil(epochs / 5)}
    return overrides


def _measure_model(graph: Graph, model: Model) -> RunResult:
    ids = np.random.default_rng(0).permutation(np.unique(graph.train[:, ::2]))[:_SPARSITY_SAMPLE_SIZE]
    magnitudes = np.abs(model.embedding.get_entity_vectors(ids))
    root_mean_square = float(np.sqrt(np.mean(magnitudes**2)))
    result = {
        protocol: {
            split: model.evaluate(graph, split=split, protocol=protocol, classify=True).to_dict() for split in SPLITS
        }
        for protocol in PROTOCOLS
    }
    sparsity = float(np.mean(magnitudes <= _SPARSITY_THRESHOLD * root_mean_square))
    return {**result, "sparsity": sparsity, "root_mean_square": root_mean_square}


def _summarise_runs(name: str, protocol: str, runs: list[RunResult]) -> dict[str, Any]:
    row: dict[str, Any] = {"model": name, "protocol": protocol, "seeds": len(runs)}
    row |= {key: float(np.mean([run[key] for run in runs])) for key in ("seconds", "sparsity", "root_mean_square")}
    for split in SPLITS:
        evaluations = [run[protocol][split] for run in runs]
        mrr, error = compute_interval([evaluation["mrr"] for evaluation in evaluations])
        row[split] = {"mrr": mrr, "mrr_error": evaluations[0]["mrr_error"] if error is None else error}
        row[split] |= {key: np.mean([each[key] for each in evaluations]) for key in ("hits@1", "popularity_mrr")}
        for rule in ("above_zero", "fitted_on_valid"):
            by_seed = {key: [e["classification"][rule][key] for e in evaluations] for key in ("precision", "recall")}
            row[split][rule] = {key: None if None in values else np.mean(values) for key, values in by_seed.items()}
    return row


def _format_precision_recall(metrics: Mapping[str, float | None]) -> str:
    return " / ".join(format_metric(value) or "none" for value in metrics.values())


def _format_table(protocol: str, rows: list[dict[str, Any]], results: dict[str, list[RunResult]]) -> str:
    table = []
    for row in (row for row in rows if row["protocol"] == protocol):
        cells: dict[str, object] = {"Model": row["model"]}
        for split in SPLITS:
            cells[f"{split} MRR"] = format_metric(row[split]["mrr"], row[split]["mrr_error"])
            cells[f"{split} H@1"] = format_metric(row[split]["hits@1"])
            cells[f"{split} P / R"] = _format_precision_recall(row[split]["above_zero"])
        cells["test P / R, fitted"] = _format_precision_recall(row["test"]["fitted_on_valid"])
        cells |= {"Sparsity": f"{row['sparsity']:.1%}", "RMS": f"{row['root_mean_square']:.2g}"}
        table.append(cells | {"Seeds": row["seeds"], "Seconds": round(row["seconds"])})
    evaluations = next(iter(results.values()))[0][protocol]
    for name, key in (("Popularity", "popularity_mrr"), ("Chance", "chance_mrr")):
        if evaluations["test"][key] is not None:
            metrics = {f"{split} MRR": format_metric(evaluations[split][key]) for split in SPLITS}
            table.append({**dict.fromkeys(table[0], ""), "Model": name, **metrics})
    return (
        f"Protocol `{protocol}`: {evaluations['test']['description']}. Intervals are 95% over seeds, or over queries "
        "for one seed. P / R is precision and recall at a threshold of 0, or at one fitted on validation. RMS is the "
        "root mean square of the entities' coordinates, and sparsity is the fraction below 1% of it.\n\n"
        + format_markdown_table(table)
    )


def _draw_curves(figure: Any, results: dict[str, list[RunResult]]) -> None:
    loss_axes, mrr_axes = figure.subplots(1, 2)
    for name in (name for name in VARIANTS if name in results):
        history = results[name][0]["history"]
        seconds = np.cumsum([entry["seconds"] for entry in history])
        loss_axes.plot(seconds, [entry["loss"] for entry in history], marker=".", label=name)
        validated = [index for index, entry in enumerate(history) if entry["valid_mrr"]]
        mrr_axes.plot(seconds[validated], [history[index]["valid_mrr"] for index in validated], marker=".")
    loss_axes.set(xlabel="Seconds of training", ylabel="Training loss for each triple")
    mrr_axes.set(xlabel="Seconds of training", ylabel="Validation MRR, full ranking")
    if loss_axes.lines:
        loss_axes.legend(fontsize="small")
