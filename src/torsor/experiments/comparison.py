"""`torsor.compare`: several models and seeds on one split, with an equal budget."""

import contextlib
import dataclasses
import functools
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from torsor.errors import InvalidArgumentError, UnknownNameError, look_up_name
from torsor.evaluation.caveats import describe_leakage, describe_unseen
from torsor.evaluation.evaluator import Evaluator
from torsor.evaluation.popularity import PopularityRanker
from torsor.experiments.comparison_files import list_output_files, write_comparison
from torsor.experiments.comparison_result import Comparison, summarise_comparison
from torsor.experiments.jobs import Job, Measurement, RunResult, list_seeds, run_jobs
from torsor.graph import Graph, load_graph
from torsor.io.atomic import validate_not_input
from torsor.model import Model
from torsor.pipelines.request import merge_setting_overrides
from torsor.pipelines.splitting import apply_split_options, collect_split_options
from torsor.ranking.protocol import Ranker
from torsor.rules.ranker import RuleRanker
from torsor.scoring import Scorer
from torsor.training.defaults import choose_settings
from torsor.training.recipes import load_builtin_recipes

type ModelSpec = str | os.PathLike[str] | type[Scorer] | Mapping[str, Any]

_PROTOCOLS = "filtered", "typed", "ogb"
_BASELINES: dict[str, Callable[[Graph], Ranker]] = {"Popularity": PopularityRanker, "Rules": RuleRanker}
_SHARED_BUDGET = {"dim": 128, "precision": "float32"}
# The softmax has no margin or negative weight that would need tuning for each model.
_SHARED_LOSS = {"loss": "softmax", "negatives": 256, "chunk_size": 256, "self_weight": 1.0, "relation_loss": 0.0}
_SHARED_LOSS |= {"negative_weight": 1.0, "adversarial": 0.0}


def compare(
    graph: Any,
    models: Sequence[ModelSpec] | Mapping[str, ModelSpec],
    *,
    seeds: int = 3,
    out: str | os.PathLike[str] | None = None,
    split_seed: int = 0,
    fractions: str | Sequence[float] | None = None,
    hold_out: str | Sequence[str] | None = None,
    after: str | int | date | None = None,
    keep_twins: bool = True,
    protocol: str | None = None,
    same_loss: bool = True,
    baselines: bool = True,
    **settings: Any,
) -> Comparison:
    """Train each model with several seeds on one split, and test each against the best.

    Args:
        graph: Anything that `load_graph` accepts. An unsplit graph is split once, with `split_seed`.
        models: Model names, `package.module:Class` strings, `Scorer` subclasses, recipe names or JSON recipe files.
            A mapping names its rows, and its values may also be dictionaries of settings, which override `settings`.
        seeds: The number of training seeds, counted from the `seed` setting.
        out: The directory for the runs and the tables. A second call trains only the runs that are missing.
        split_seed: The seed of the split, which no training seed changes.
        fractions: As for `train`.
        hold_out: As for `train`.
        after: As for `train`.
        keep_twins: As for `train`.
        protocol: `filtered`, `typed` or `ogb`; by default, the graph's usual one.
        same_loss: Give every model the same loss and negatives. If false, each has its own defaults.
        baselines: Include the popularity and rules-only baselines.
        **settings: Fields of `Settings` for every model.

    Returns:
        The metrics, the significance tests and each run's settings.

    Raises:
        InvalidArgumentError: `models` is empty or repeats a name, or another argument is invalid.
        UnknownNameError: A model, recipe, setting or protocol does not exist.
        DataError: The graph is too small to have validation and test triples.
        OutputError: `out` holds a run of the same name with other data, settings or scorer code.
    """
    if "model" in settings:
        raise InvalidArgumentError("A comparison takes its models from `models`, not from the setting `model`.")
    overrides = merge_setting_overrides(None, settings)
    seed_range = list_seeds(seeds, overrides.pop("seed", 0))
    protocol = protocol and look_up_name("protocol", protocol, {name: name for name in _PROTOCOLS})
    splitting = collect_split_options(fractions=fractions, hold_out=hold_out, after=after, keep_twins=keep_twins)
    graph = apply_split_options(load_graph(graph), splitting, split_seed)
    jobs = _create_jobs(models, overrides, _choose_shared_settings(graph, overrides, same_loss), seed_range)
    evaluator = Evaluator(graph, protocol)
    with tempfile.TemporaryDirectory() if out is None else contextlib.nullcontext(out) as path:
        validate_not_input(list_output_files(Path(path)), graph.source_paths)
        measurement = Measurement(f"ranks-{evaluator.protocol}", functools.partial(_measure_model, evaluator))
        results = run_jobs(graph, jobs, Path(path), measurement)
    if out is None:
        results = {name: [run | {"directory": None} for run in runs] for name, runs in results.items()}
    if baselines:
        results |= {name: [_measure_ranker(evaluator, create(graph))] for name, create in _BASELINES.items()}
    comparison = summarise_comparison(graph, evaluator.protocol, results)
    if out is not None:
        write_comparison(comparison, Path(out))
    return comparison


def _choose_shared_settings(graph: Graph, overrides: Mapping[str, Any], same_loss: bool) -> dict[str, Any]:
    """Return the settings that are equal for all models. They do not depend on which models are compared."""
    shared: dict[str, Any] = _SHARED_BUDGET | (_SHARED_LOSS if same_loss else {})
    if overrides.get("corrupt", "answer") != "answer":
        shared["loss"] = "logistic"
    shared |= overrides
    # Without `dim`, the epochs are those that fit the default time for the graph, or `minutes`.
    defaults = choose_settings(graph, {name: value for name, value in shared.items() if name != "dim"}, True)[0]
    names = ["batch_size", "patience", *([] if "minutes" in shared else ["epochs", "check_every"])]
    return {name: getattr(defaults, name) for name in names} | shared


def _create_jobs(
    models: Sequence[ModelSpec] | Mapping[str, ModelSpec],
    overrides: Mapping[str, Any],
    shared: Mapping[str, Any],
    seeds: Sequence[int],
) -> list[Job]:
    if isinstance(models, Mapping):
        jobs = [dataclasses.replace(_create_job(m, overrides, shared, seeds), name=name) for name, m in models.items()]
    else:
        specs = models.split(",") if isinstance(models, str) else models
        jobs = [_create_job(spec, overrides, shared, seeds) for spec in specs]
    if not jobs:
        raise InvalidArgumentError("models must name at least one model.")
    used_names = {name.lower() for name in _BASELINES}
    for job in jobs:
        if not re.fullmatch(r"\w[\w .,+=()-]{0,99}", job.name):
            raise InvalidArgumentError(
                f"A row's name must have at most 100 letters, digits, spaces and characters of .,+=()-_, "
                f"and start with a letter or digit, got {job.name!r}."
            )
        if job.name.lower() in used_names:
            raise InvalidArgumentError(f"Two rows of the comparison are named {job.name!r}.")
        used_names.add(job.name.lower())
    return jobs


def _create_job(spec: ModelSpec, overrides: Mapping[str, Any], shared: Mapping[str, Any], seeds: Sequence[int]) -> Job:
    """Return the job for one row. A recipe keeps its own budget and loss, except for the user's `overrides`."""
    if isinstance(spec, str | os.PathLike):
        spec = os.fspath(spec).strip()
        if spec.lower() in load_builtin_recipes():
            return Job(spec.lower(), spec, overrides, seeds)
        if (path := Path(spec).absolute()).suffix == ".json":
            # `tune` calls every recipe that it writes recipe.json.
            return Job(path.parent.name if path.stem == "recipe" else path.stem, spec, overrides, seeds)
    row_settings = dict(spec) if isinstance(spec, Mapping) else {"model": spec}
    if not row_settings.get("model"):
        raise UnknownNameError(f"Each row needs a model or a recipe, got {spec!r}.")
    return Job(merge_setting_overrides(None, row_settings)["model"], None, {**shared, **row_settings}, seeds)


def _measure_model(evaluator: Evaluator, model: Model) -> RunResult:
    embedding = model.embedding
    parameter_count = embedding.vocabulary.n_entities * embedding.scorer.width
    parameter_count += embedding.weights.relations.size + embedding.weights.shared.size
    return _measure_ranker(evaluator, embedding) | {"parameters": parameter_count}


def _measure_ranker(evaluator: Evaluator, ranker: Ranker) -> RunResult:
    valid, test = (evaluator.evaluate(ranker, split, classify=False) for split in ("valid", "test"))
    counts = {"split": "test", "leaked": test.leaked, "unseen": test.unseen}
    caveats = [text for text in (describe_leakage(counts), describe_unseen(counts)) if text]
    ranks = test.ranks["rank"].to_list()
    return {"valid_mrr": valid.mrr, "description": test.description, "caveats": caveats, "ranks": ranks}
