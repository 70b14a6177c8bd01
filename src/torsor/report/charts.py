"""The report's charts. Each function returns the data URI of an SVG image, in which no script can run."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

from torsor.errors import import_extra
from torsor.report.projection import Projection
from torsor.storage.metadata import EpochMetrics

Rows = list[dict[str, Any]]

_MODEL_COLOUR, _EMBEDDING_COLOUR, _BASELINE_COLOUR = "#2458a6", "#7d8896", "#c9742b"
_MAX_LABEL_LENGTH, _MAX_COLOURED_TYPES = 30, 9
_LABEL_FONT_SIZE = 7
# The browser chooses the font, so a label's box is an upper estimate: em per terminal cell, and em per line.
_LABEL_CELL_SIZE = np.array([0.68, 1.6])


def draw_learning_curve(history: Sequence[EpochMetrics]) -> str:
    """Draw the training loss and the validation MRR by epoch."""
    axes = _create_axes(xlabel="epoch")
    axes.plot([row.epoch for row in history], [row.loss for row in history], color=_BASELINE_COLOUR)
    axes.set_ylabel("training loss", color=_BASELINE_COLOUR)
    axes.locator_params(axis="x", integer=True)
    if validations := [(row.epoch, row.valid_mrr) for row in history if row.valid_mrr is not None]:
        right_axes = axes.twinx()
        right_axes.plot(*zip(*validations, strict=True), "o-", color=_MODEL_COLOUR, markersize=4)
        right_axes.set_ylabel("selection score", color=_MODEL_COLOUR)
        right_axes.spines["top"].set_visible(False)
    return _encode_figure(axes)


def draw_mrr_by_group(rows: Rows, is_reranked: bool) -> str:
    """Draw the MRR of each of `rows` beside the popularity baseline's and, if `is_reranked`, the embedding's."""
    axes, positions = _create_axes(xlabel="MRR", xlim=(-0.02, 1.02)), np.arange(len(rows))
    values, errors = [row["mrr"] for row in rows], [row["mrr_error"] or 0 for row in rows]
    axes.errorbar(values, positions, xerr=errors, fmt="o", color=_MODEL_COLOUR, label="model", capsize=2)
    if is_reranked:
        axes.plot([row["embedding_mrr"] for row in rows], positions, "d", color=_EMBEDDING_COLOUR, label="embedding")
    axes.plot([row["popularity_mrr"] for row in rows], positions, "x", color=_BASELINE_COLOUR, label="popularity")
    axes.set_yticks(positions, [_format_label(row["group"]) for row in rows], fontsize=8)
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.25)
    axes.figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return _encode_figure(axes)


def draw_reliability_curve(curve: Rows) -> str:
    """Draw precision against probability on square-root axes, which separate the small values that dominate."""
    axes = _create_axes(xlabel="mean probability", ylabel="share that are test triples")
    probability, precision, counts = np.array(
        [[row["probability"], row["precision"], row["answers"]] for row in curve]
    ).T
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(np.sqrt(probability), np.sqrt(precision), color=_MODEL_COLOUR)
    axes.scatter(np.sqrt(probability), np.sqrt(precision), 8 + 6 * np.log2(counts), color=_MODEL_COLOUR)
    ticks = [0, 0.01, 0.1, 0.25, 0.5, 1]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.sqrt(ticks), map(str, ticks))
    return _encode_figure(axes)


def draw_projection(projection: Projection) -> str:
    """Draw the points coloured by type, or by degree if there are no types, and label the hubs."""
    axes, points = _create_axes(height=4.6, aspect="equal"), projection.points
    axes.set_axis_off()
    if projection.in_disk:
        angles = np.linspace(0, 2 * np.pi, 200)
        axes.plot(np.cos(angles), np.sin(angles), color="grey", linewidth=0.8)
    style = {"s": 5 if len(points) > 500 else 18, "linewidths": 0, "alpha": 0.7, "rasterized": True}
    if projection.types[0] is None:
        markers = axes.scatter(*points[::-1].T, c=projection.degrees[::-1], norm="log", cmap="viridis_r", **style)
        colour_bar = axes.figure.colorbar(markers, label="degree", shrink=0.6, format="%d")
        colour_bar.minorticks_off()
    else:
        common_types = [name for name, _ in Counter(projection.types).most_common(_MAX_COLOURED_TYPES)]
        types = np.array([name if name in common_types else "other types" for name in projection.types])
        names = [name for name, _ in Counter(types.tolist()).most_common()]
        handles = [axes.scatter(*points[types == name].T, **style) for name in names]
        labels = map(_format_label, names)
        axes.figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    _label_points(axes, projection.names, points)
    return _encode_figure(axes)


def _label_points(axes: Any, names: list[str], points: np.ndarray) -> None:
    """Label each point in order, unless its label would overlap an earlier one or leave the figure."""
    figure = axes.figure
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.draw_without_rendering()
    figure.set_layout_engine("none")
    boxes = np.zeros((0, 2, 2))
    for label, point in zip(map(_format_label, names), points, strict=False):
        half_size = _LABEL_CELL_SIZE * [cell_len(label) + 1, 1] * _LABEL_FONT_SIZE * figure.dpi / 72 / 2
        low, high = axes.transData.transform(point) + np.array([-half_size, half_size])
        is_inside = (low >= 0).all() and (high <= figure.bbox.size).all()
        if is_inside and ((low > boxes[:, 1]) | (high < boxes[:, 0])).any(1).all():
            background = {"boxstyle": "round,pad=0.1", "color": "white", "alpha": 0.7}
            axes.annotate(label, point, fontsize=_LABEL_FONT_SIZE, ha="center", va="center", bbox=background)
            boxes = np.concatenate([boxes, [[low, high]]])


def _create_axes(width: float = 5.2, height: float = 3.4, **properties: Any) -> Any:
    axes = import_extra("matplotlib.figure", "report").Figure((width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(**properties)
    return axes


def _encode_figure(axes: Any) -> str:
    image = io.BytesIO()
    # The browser draws the text, so labels in any script appear even if Matplotlib's font lacks their glyphs.
    with import_extra("matplotlib", "report").rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        axes.figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _format_label(label: str) -> str:
    """Shorten `label`, replace the characters that XML forbids, and escape Matplotlib's math delimiter."""
    text = "".join(character if character.isprintable() else " " for character in label)
    half = _MAX_LABEL_LENGTH // 2
    return (text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: half - 1]}…{text[-half:]}").replace("$", r"\$")
