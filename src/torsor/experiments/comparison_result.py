"""The result of `torsor.compare`, computed from each run's test ranks."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from torsor.experiments.formatting import (
    TextTable,
    escape_markdown,
    format_latex_table,
    format_markdown_table,
    format_metric,
)
from torsor.experiments.jobs import RunResult
from torsor.experiments.statistics import adjust_p_values, compute_interval, compute_paired_test
from torsor.graph import Graph

SIDES = "tail", "head"  # the order of the evaluator's queries
CARDINALITIES = "1-1", "1-N", "N-1", "N-N"

_MANY_THRESHOLD = 1.5  # mean answers for each query, as in Bordes et al. (2013)
_HITS = 1, 3, 10
_CONTROLLED_SETTINGS = (
    *("dim", "epochs", "minutes", "batch_size", "reciprocals"),
    *("loss", "negatives", "corrupt", "negative_weight", "adversarial", "self_weight", "relation_loss"),
)


@dataclass(frozen=True, repr=False)
class Comparison:
    """Test metrics of several models on one split.

    Attributes:
        table: A row for each model and baseline. `_error` columns are half of a 95% interval.
        breakdown: The metrics of each model by `side` and by relation `cardinality`.
        runs: The seed, metrics, settings and directory of each training run.
        best: The trained model with the highest validation MRR, which `difference` and `p_value` refer to.
        protocol: The evaluation protocol.
        notes: Sentences that state the protocol, the budget and any caveat.
    """

    table: pl.DataFrame
    breakdown: pl.DataFrame
    runs: list[dict[str, Any]]
    best: str
    protocol: str
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute in a form that `json` can serialise."""
        return vars(self) | {"table": self.table.to_dicts(), "breakdown": self.breakdown.to_dicts()}

    def format_tables(self) -> dict[str, TextTable]:
        """Return the main table and the breakdown with text cells, by title."""
        mrr_by_group: dict[str, dict[str, object]] = {}
        for row in self.breakdown.iter_rows(named=True):
            if (row["side"] == "both") != (row["cardinality"] == "all"):
                heading = row["side"].capitalize() if row["cardinality"] == "all" else row["cardinality"]
                mrr_by_group.setdefault(row["model"], {"Model": row["model"]})[heading] = format_metric(row["mrr"])
        return {
            "Test metrics": [_format_row(row, self.best) for row in self.table.iter_rows(named=True)],
            "Test MRR by side and cardinality": list(mrr_by_group.values()),
        }

    def to_markdown(self) -> str:
        """Return both tables and the notes as Markdown."""
        sections = [f"{title}:\n\n{format_markdown_table(rows)}" for title, rows in self.format_tables().items()]
        return "\n".join([*sections, "".join(f"- {escape_markdown(note)}\n" for note in self.notes)])

    def to_latex(self) -> str:
        """Return both tables as LaTeX that needs `booktabs`, with the notes in the first caption."""
        (title, rows), (breakdown_title, breakdown) = self.format_tables().items()
        caption = " ".join([f"{title}.", *self.notes])
        return format_latex_table(rows, caption) + "\n" + format_latex_table(breakdown, f"{breakdown_title}.")

    def __repr__(self) -> str:
        return self.to_markdown()


def summarise_comparison(graph: Graph, protocol: str, results: Mapping[str, list[RunResult]]) -> Comparison:
    """Return the `Comparison` of `results`, whose runs hold the ranks of `graph.test`. A baseline has no settings."""
    ranks = {name: np.array([run["ranks"] for run in runs]) for name, runs in results.items()}
    trained = {name: runs for name, runs in results.items() if "settings" in runs[0]}
    rows = {name: _summarise_runs(name, runs, ranks[name]) for name, runs in results.items()}
    best = max(trained, key=lambda name: rows[name]["valid_mrr"])
    # The two queries of a triple, and all triples between one pair of entities, are dependent.
    pair_ids = np.tile(np.unique(np.sort(graph.test[:, ::2]), axis=0, return_inverse=True)[1], len(SIDES))
    tests = {name: compute_paired_test(1 / ranks[name], 1 / ranks[best], pair_ids) for name in rows if name != best}
    p_values = {name: test.p_value for name, test in tests.items() if test.p_value is not None}
    adjusted = dict(zip(p_values, adjust_p_values(list(p_values.values())), strict=True))
    for name, row in rows.items():
        row["difference"], row["difference_error"], row["p_value"] = tests.get(name, (None, None, None))
        row["adjusted_p_value"] = adjusted.get(name)
    runs = [
        {"model": name, "seed": run["settings"]["seed"], "mrr": float(np.mean(1 / run_ranks))}
        | {key: run[key] for key in ("valid_mrr", "epochs", "diverged", "directory", "settings")}
        for name in trained
        for run, run_ranks in zip(trained[name], ranks[name], strict=True)
    ]
    ordered = sorted(rows, key=lambda name: (name not in trained, -rows[name]["valid_mrr"]))
    table = pl.DataFrame([rows[name] for name in ordered])
    breakdown = compute_breakdown(graph, {name: ranks[name] for name in ordered})
    return Comparison(table, breakdown, runs, best, protocol, _create_notes(graph, protocol, best, trained))


def classify_relations(graph: Graph) -> list[str | None]:
    """Return the cardinality of each relation in `graph.train`, as HEADS-TAILS; None for one that it lacks."""
    head, tail = pl.col("head"), pl.col("tail")
    counts = (
        pl.DataFrame(graph.train, ["head", "relation", "tail"], orient="row")
        .group_by("relation")
        .agg(heads_per_tail=pl.len() / tail.n_unique(), tails_per_head=pl.len() / head.n_unique())
    )
    classes = {r: "-".join("N" if mean >= _MANY_THRESHOLD else "1" for mean in means) for r, *means in counts.rows()}
    return [classes.get(relation) for relation in range(graph.vocabulary.n_relations)]


def _compute_metrics(ranks: np.ndarray) -> dict[str, Any]:
    """Return the means and intervals over seeds of `ranks`, which has a row for each seed."""
    metrics: dict[str, Any] = {}
    for name, values in {"mrr": 1 / ranks, **{f"hits@{k}": ranks <= k for k in _HITS}, "mean_rank": ranks}.items():
        metrics[name], metrics[f"{name}_error"] = compute_interval(values.mean(1))
    return metrics


def _summarise_runs(name: str, runs: list[RunResult], ranks: np.ndarray) -> dict[str, Any]:
    row = {"model": name, "seeds": None, "valid_mrr": float(np.mean([run["valid_mrr"] for run in runs]))}
    row |= _compute_metrics(ranks) | {"parameters": None, "seconds": None}
    if "settings" in runs[0]:
        seconds = sum(entry["seconds"] for run in runs for entry in run["history"]) / len(runs)
        row |= {"seeds": len(runs), "parameters": runs[0]["parameters"], "seconds": seconds}
    return row


def compute_breakdown(graph: Graph, ranks: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """Return the metrics by side and cardinality of each model's `ranks`, which have a row for each seed."""
    sides = np.repeat(SIDES, len(graph.test))
    cardinalities = np.tile(np.array(classify_relations(graph), object)[graph.test[:, 1]], len(SIDES))
    rows = []
    for name, cardinality, side in itertools.product(ranks, ("all", *CARDINALITIES), ("both", *sorted(SIDES))):
        mask = ((sides == side) | (side == "both")) & ((cardinalities == cardinality) | (cardinality == "all"))
        if mask.any():
            group = {"model": name, "side": side, "cardinality": cardinality, "queries": int(mask.sum())}
            rows.append(group | _compute_metrics(ranks[name][:, mask]))
    return pl.DataFrame(rows, infer_schema_length=None)


def _create_notes(graph: Graph, protocol: str, best: str, trained: Mapping[str, list[RunResult]]) -> list[str]:
    first_run, seed_count = trained[best][0], len(trained[best])
    notes = [
        f"Protocol {protocol} on {len(graph.test):,} test triples: {first_run['description']}.",
        f"Means over {seed_count} seeds, with 95% intervals."
        if seed_count > 1
        else "One seed: the intervals and p-values ignore the variance between seeds.",
        f"{best} has the highest validation MRR of the trained models. Differences in MRR from it have 95% intervals "
        "over test triples and seeds, and p is from a paired t-test with Holm's correction.",
    ]
    values = {key: {name: runs[0]["settings"][key] for name, runs in trained.items()} for key in _CONTROLLED_SETTINGS}
    unequal = {key: by_model for key, by_model in values.items() if len(set(by_model.values())) > 1}
    stated = ("dim", "epochs", "minutes", "batch_size", "loss", "negatives")
    if equal := [f"{key}={values[key][best]}" for key in stated if key not in unequal and values[key][best]]:
        notes.append(f"Equal for all models: {', '.join(equal)}.")
    if unequal:
        lists = (f"{key} ({', '.join(f'{n} {v}' for n, v in by_model.items())})" for key, by_model in unequal.items())
        notes.append(f"Not equal: {'; '.join(lists)}.")
    notes += ["The comparison does not tune learning rates or regularisation.", *first_run["caveats"]]
    for name, runs in trained.items():
        notes += [f"{name} diverged with seed {run['settings']['seed']}." for run in runs if run["diverged"]]
    return notes


def _format_row(row: Mapping[str, Any], best: str) -> dict[str, object]:
    p_value = row["adjusted_p_value"]
    return {
        "Model": row["model"],
        "MRR": format_metric(row["mrr"], row["mrr_error"]),
        **{f"Hits@{k}": format_metric(row[f"hits@{k}"]) for k in _HITS},
        "Difference": "best" if row["model"] == best else format_metric(row["difference"], row["difference_error"]),
        "p": "" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}",
        "Parameters": "" if row["parameters"] is None else f"{row['parameters']:,}",
        "Seconds": "" if row["seconds"] is None else f"{row['seconds']:.1f}",
    }
