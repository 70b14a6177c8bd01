"""Writes a `Comparison` as JSON, CSV, Markdown, LaTeX and a plot."""

import json
import logging
from pathlib import Path
from typing import Any

import polars as pl

from torsor.errors import MissingDependencyError
from torsor.experiments.comparison_result import Comparison
from torsor.experiments.formatting import create_figure, save_figure
from torsor.experiments.jobs import write_text_file
from torsor.graph import write_table

logger = logging.getLogger(__name__)


def list_output_files(output_directory: Path) -> list[Path]:
    """Return the paths that `write_comparison` replaces."""
    names = "comparison.json", "comparison.csv", "breakdown.csv", "comparison.md", "comparison.tex", "comparison.png"
    return [output_directory / name for name in names]


def write_comparison(comparison: Comparison, output_directory: Path) -> None:
    """Write the files of `list_output_files`. Without Matplotlib, the plot is omitted with a warning.

    Raises:
        OutputError: A file cannot be written.
    """
    json_path, table_path, breakdown_path, markdown_path, latex_path, plot_path = list_output_files(output_directory)
    write_text_file(json_path, json.dumps(comparison.to_dict(), indent=2, allow_nan=False))
    write_table([comparison.table], table_path)
    write_table([comparison.breakdown], breakdown_path)
    write_text_file(markdown_path, comparison.to_markdown())
    write_text_file(latex_path, comparison.to_latex())
    try:
        save_figure(_draw_comparison(comparison), plot_path)
    except MissingDependencyError as error:
        plot_path.unlink(missing_ok=True)  # it would show an earlier comparison
        logger.warning("The plot was not drawn: %s", error)


def _draw_comparison(comparison: Comparison) -> Any:
    table = comparison.table
    figure = create_figure(height=1.2 + 0.35 * len(table))
    mrr_axes, difference_axes = figure.subplots(1, 2, sharey=True)
    names = table["model"].to_list()
    for axes, column in ((mrr_axes, "mrr"), (difference_axes, "difference")):
        means, errors = (table[name].cast(pl.Float64).fill_null(0) for name in (column, f"{column}_error"))
        axes.errorbar(means, range(len(names)), xerr=errors, fmt="o", capsize=3)
        axes.grid(axis="x", alpha=0.3)
    seed_rows = [names.index(run["model"]) for run in comparison.runs]
    mrr_axes.plot([run["mrr"] for run in comparison.runs], seed_rows, "|", color="black", zorder=3)
    mrr_axes.set_yticks(range(len(names)), names)
    mrr_axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"Test MRR ({comparison.protocol}): seeds, mean, 95% interval")
    difference_axes.axvline(0, color="black", linewidth=0.8)
    difference_axes.set_xlabel(f"Difference from {comparison.best}, 95% interval")
    return figure
