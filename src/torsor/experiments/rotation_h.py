"""Table 1 and Figure 2 of "Low-Dimensional Knowledge Graph Embeddings via Hyperbolic Rotations" (Chami et al.)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torsor.experiments.formatting import create_figure, format_markdown_table, format_metric, save_figure
from torsor.experiments.jobs import Job, Measurement, RunResult, list_seeds, run_jobs, write_text_file
from torsor.experiments.statistics import compute_interval
from torsor.graph import Graph
from torsor.model import Model
from torsor.scoring.hyperbolic import InBall
from torsor.scoring.weights import unpack_parameters

# For each recipe: the paper's MRR, the paper's Hits@10, and the default number of seeds.
PAPER_ROWS = {
    "wn18rr-mure-32": (0.458, 0.525, 3),
    "wn18rr-complex-n3-32": (0.420, 0.460, 3),
    "wn18rr-murp-32": (0.465, 0.544, 3),
    "wn18rr-rotatione-32": (0.448, 0.522, 3),
    "wn18rr-rotationh-32": (0.470, 0.547, 3),
    "wn18rr-transe": (0.226, 0.501, 1),
    "wn18rr-distmult": (0.430, 0.490, 1),
    "wn18rr-conve": (0.430, 0.520, 1),
    "wn18rr-mure": (0.475, 0.554, 1),
    "wn18rr-complex": (0.440, 0.510, 1),
    "wn18rr-complex-n3": (0.480, 0.570, 1),
    "wn18rr-rotate": (0.476, 0.571, 1),
    "wn18rr-murp": (0.481, 0.566, 1),
    "wn18rr-rotatione-500": (0.494, 0.585, 3),
    "wn18rr-rotationh-500": (0.492, 0.586, 3),
}
DIMENSIONS = 8, 16, 32, 64, 128, 256
CURVES: dict[str, dict[str, Any]] = {
    "RotationE": {"model": "RotationE"},
    "RotationH, c = 1": {"model": "RotationH", "curvature": "fixed", "initial_curvature": 1.0},
    "RotationH, c learnt from 1": {"model": "RotationH", "initial_curvature": 1.0},
    "RotationH, c learnt from a tuned start": {"model": "RotationH"},
}
# Every point has this budget, and the default learning rates of its geometry and dimension.
_CURVE_BUDGET = {"epochs": 80, "check_every": 80, "negatives": 64, "chunk_size": 64, "batch_size": 4096}


def reproduce_study(
    graph: Graph,
    output_directory: Path,
    *,
    quick: bool = False,
    seeds: int | None = None,
    only: Sequence[str] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Run the study, and write `table.md` and `figure.png` from the finished runs.

    Args:
        graph: A split graph.
        output_directory: Where the runs, the table and the plot are saved.
        quick: Train a few small models as a smoke test.
        seeds: The number of seeds for every row and point, in place of their defaults.
        only: See `run_jobs`.
        dry_run: See `run_jobs`.

    Returns:
        The rows under `table`, the plot's points under `figure`, and their Markdown under `text`.
    """
    figure = create_figure()
    overrides: dict[str, Any] = {"epochs": 2, "dim": 8, "devices": 1} if quick else {}
    dimensions = DIMENSIONS[:1] if quick else DIMENSIONS
    seed_counts = {"wn18rr-rotatione-32": 2} if quick else {name: row[2] for name, row in PAPER_ROWS.items()}

    def get_seeds(default_count: int) -> range:
        return list_seeds(default_count if seeds is None else seeds)

    jobs = [Job(name, name, overrides, get_seeds(count)) for name, count in seed_counts.items()]
    jobs += [
        Job(_get_point_name(curve, dim), None, settings | _CURVE_BUDGET | overrides | {"dim": dim}, get_seeds(1))
        for dim in dimensions
        for curve, settings in CURVES.items()
    ]
    measurement = Measurement("metrics", _measure_model)
    results = run_jobs(graph, jobs, output_directory, measurement, dry_run=dry_run, only=only)
    rows = [_summarise_row(name, results[name]) for name in PAPER_ROWS if name in results]
    points = [
        _summarise_point(curve, dim, runs)
        for curve in CURVES
        for dim in dimensions
        if (runs := results.get(_get_point_name(curve, dim)))
    ]
    text = _format_tables(rows, points, quick)
    if results:
        write_text_file(output_directory / "table.md", text)
        _draw_curves(figure, points)
        save_figure(figure, output_directory / "figure.png")
    return {"table": rows, "figure": points, "text": text}


def _get_point_name(curve: str, dim: int) -> str:
    return f"figure-{list(CURVES).index(curve)}-dim{dim}"


def _measure_model(model: Model) -> RunResult:
    scorer, weights, curvature = model.embedding.scorer, model.embedding.weights, None
    if isinstance(scorer, InBall):
        curvature = float(np.mean(scorer.curvature(unpack_parameters(scorer, weights.relations, weights.shared))))
    return {"curvature": curvature} | {split: model.evaluate(split=split).to_dict() for split in ("valid", "test")}


def _summarise_row(name: str, runs: list[RunResult]) -> dict[str, Any]:
    row = {"recipe": name, "seeds": len(runs)} | {key: runs[0]["settings"][key] for key in ("model", "dim", "devices")}
    row["mrr"], row["mrr_error"] = compute_interval([run["test"]["mrr"] for run in runs])
    row |= {f"hits@{k}": np.mean([run["test"][f"hits@{k}"] for run in runs]) for k in (1, 3, 10)}
    row["paper_mrr"], row["paper_hits@10"], _ = PAPER_ROWS[name]
    return row | {"seconds": np.mean([run["seconds"] for run in runs])}


def _summarise_point(curve: str, dim: int, runs: list[RunResult]) -> dict[str, Any]:
    mrr, error = compute_interval([run["test"]["mrr"] for run in runs])
    curvature = runs[0]["curvature"] and np.mean([run["curvature"] for run in runs])
    return {"curve": curve, "dim": dim, "curvature": curvature, "mrr": mrr, "mrr_error": error}


def _is_curvature_trained(curve: str) -> bool:
    return CURVES[curve]["model"] == "RotationH" and CURVES[curve].get("curvature") != "fixed"


def _format_tables(rows: list[dict[str, Any]], points: list[dict[str, Any]], quick: bool) -> str:
    table = [
        {"Recipe": row["recipe"], "Dim": row["dim"], "Seeds": row["seeds"]}
        | {"MRR": format_metric(row["mrr"], row["mrr_error"]), "Paper": format_metric(row["paper_mrr"])}
        | {f"H@{k}": format_metric(row[f"hits@{k}"]) for k in (1, 3, 10)}
        | {"Paper's H@10": format_metric(row["paper_hits@10"])}
        | {"Seconds": round(row["seconds"]), "Devices": row["devices"]}
        for row in rows
    ]
    by_dim: dict[int, dict[str, object]] = {}
    for point in sorted(points, key=lambda point: point["dim"]):
        cells = by_dim.setdefault(point["dim"], {"Dim": point["dim"]} | dict.fromkeys(CURVES, ""))
        suffix = f" (c = {point['curvature']:.2g})" if _is_curvature_trained(point["curve"]) else ""
        cells[point["curve"]] = format_metric(point["mrr"], point["mrr_error"]) + suffix
    warning = "This is a smoke test: its metrics are not comparable with the paper's.\n\n" if quick else ""
    heading = "The full test set, both sides, filtered; means with 95% intervals over seeds.\n\n"
    return warning + heading + format_markdown_table(table) + "\n" + format_markdown_table(list(by_dim.values()))


def _draw_curves(figure: Any, points: list[dict[str, Any]]) -> None:
    mrr_axes, curvature_axes = figure.subplots(1, 2)
    for index, curve in enumerate(CURVES):
        series = [point for point in points if point["curve"] == curve]
        dims, errors = [point["dim"] for point in series], [point["mrr_error"] or 0 for point in series]
        mrr_axes.errorbar(dims, [point["mrr"] for point in series], errors, marker="o", color=f"C{index}", label=curve)
        if _is_curvature_trained(curve):
            curvature_axes.plot(dims, [point["curvature"] for point in series], marker="o", color=f"C{index}")
    ticks = sorted({point["dim"] for point in points})
    for axes, label in ((mrr_axes, "Test MRR"), (curvature_axes, "Trained curvature")):
        axes.set(xscale="log", xlabel="Dimension", ylabel=label)
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
    mrr_axes.legend()
