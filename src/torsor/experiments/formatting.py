"""Metrics as text, tables as Markdown and LaTeX, and plots as PNG files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torsor.errors import import_extra
from torsor.io.atomic import write_file_atomically

type TextTable = Sequence[Mapping[str, object]]

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "−": "$-$", "[": "{[}", "]": "{]}"}
)


def format_metric(mean: float | None, error: float | None = None) -> str:
    """Return `mean ± error` to three decimals, omitting what is None."""
    return "" if mean is None else f"{mean:.3f}" + ("" if error is None else f" ± {error:.3f}")


def format_markdown_table(rows: TextTable) -> str:
    """Return `rows`, whose keys are the headings, as a Markdown table. Cells are escaped."""
    if not rows:
        return ""
    header, *body = ([escape_markdown(str(cell)) for cell in line] for line in _list_lines(rows))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *body))


def escape_markdown(text: str) -> str:
    """Return `text` with the characters that start Markdown or HTML markup escaped."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)


def format_latex_table(rows: TextTable, caption: str) -> str:
    """Return `rows`, whose keys are the headings, as a LaTeX table that needs `booktabs`. Text is escaped."""
    header, *body = (
        " & ".join(str(cell).translate(_LATEX_ESCAPES) for cell in line) + r" \\" for line in _list_lines(rows)
    )
    opening = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption.translate(_LATEX_ESCAPES)}}}"]
    opening.append(rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}")
    closing = [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join([*opening, r"\toprule", header, r"\midrule", *body, *closing])


def _list_lines(rows: TextTable) -> list[list[object]]:
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def create_figure(height: float = 3.4) -> Any:
    """Return an empty Matplotlib figure, `height` inches high. Raises `MissingDependencyError` without Matplotlib."""
    return import_extra("matplotlib.figure", "report").Figure(figsize=(9, height), layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    """Write a Matplotlib `figure` to `path` atomically, as a PNG image."""
    with write_file_atomically(path) as staged:
        figure.savefig(staged, format="png", dpi=150)
