"""The description of a training run, which the command line and the Python API both build."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torsor.config.settings import Settings
from torsor.errors import InvalidArgumentError
from torsor.graph import Graph
from torsor.pipelines.text import TextOptions, requires_reranker
from torsor.scoring import find_scorer
from torsor.scoring.registry import find_saved_scorer, resolve_scorer
from torsor.training.callbacks import Callback
from torsor.training.recipes import read_recipe

Recipe = str | os.PathLike[str] | None


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The arguments of `torsor.train`. The mappings hold only the options that the caller gave."""

    source: Any
    out: str | os.PathLike[str] | None = None
    recipe: Recipe = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict)  # keywords of `load_graph`
    splitting: Mapping[str, Any] = field(default_factory=dict)  # from `collect_split_options`
    text: TextOptions = field(default_factory=dict)  # from `collect_text_options`
    resume: bool = False
    overwrite: bool = False
    checkpoint_seconds: float | None = None
    refit: bool = False
    rerank: bool | None = None
    progress: bool = True
    callbacks: Sequence[Callback] = ()
    tracker: str | None = None
    evaluate: bool = False  # whether to rank the held-out splits after saving
    command: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.resume and self.out is None:
            raise InvalidArgumentError("Resuming needs the run's directory: give --out (out=).")
        if self.checkpoint_seconds is not None and not 0 <= self.checkpoint_seconds < math.inf:
            raise InvalidArgumentError(f"checkpoint_seconds must be finite and >= 0, got {self.checkpoint_seconds}.")
        if not isinstance(self.rerank, bool | None):
            raise InvalidArgumentError(f"rerank must be True, False or None, got {self.rerank!r}.")
        if self.rerank is False and requires_reranker(self.text):
            raise InvalidArgumentError(
                "Only the reranker reads text and entity vectors, so they conflict with --no-rerank (rerank=False)."
            )
        if not isinstance(self.callbacks, Sequence) or not all(isinstance(item, Callback) for item in self.callbacks):
            raise InvalidArgumentError(
                f"callbacks must be a list of torsor.Callback instances, got {self.callbacks!r}."
            )


def merge_setting_overrides(recipe: Recipe, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that `recipe` and `options` fix, validated and in their saved form. `options` take priority.

    Raises:
        TorsorError: The recipe cannot be read, or a name or a value is invalid.
    """
    overrides: dict[str, Any] = {}
    for source in ({} if recipe is None else read_recipe(recipe), options):
        overrides |= {name: value for name, value in source.items() if value is not None}
    # Only the caller's own `model` may import code. A recipe is data.
    if options.get("model") is not None:
        overrides["model"] = resolve_scorer(options["model"]).name
    overrides = {name: Settings.validate_value(name, value) for name, value in overrides.items()}
    if "model" in overrides and recipe is not None:
        name = overrides["model"]
        overrides["model"] = (find_saved_scorer(name, recipe) if Path(recipe).is_dir() else find_scorer(name)).name
    return {name: list(value) if isinstance(value, tuple) else value for name, value in overrides.items()}


def list_input_paths(graph: Graph, recipe: Recipe) -> list[Path]:
    """Return the files that a run on `graph` with `recipe` has read, and must not replace."""
    return [*graph.source_paths, *([Path(recipe)] if recipe is not None and Path(recipe).is_file() else [])]
