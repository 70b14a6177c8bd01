"""`torsor tune`, `torsor compare` and `torsor reproduce`."""

__lazy_modules__ = [
    "polars",
    "torsor.experiments.comparison",
    "torsor.experiments.quate",
    "torsor.experiments.rotation_h",
    "torsor.experiments.tuning",
    "torsor.pipelines.splitting",
]

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import polars as pl

from torsor.cli.data import SplitOptions
from torsor.cli.output import Flag, Json, RepeatedText, escape_control_characters, print_json, print_table
from torsor.cli.reading_options import ReadOptions
from torsor.cli.settings import SettingOptions, get_explicit_settings
from torsor.errors import InvalidArgumentError
from torsor.experiments.comparison import compare as compare_models
from torsor.experiments.quate import reproduce_study as reproduce_quate
from torsor.experiments.rotation_h import reproduce_study as reproduce_rotation_h
from torsor.experiments.tuning import tune as tune_settings
from torsor.pipelines.splitting import apply_split_options


def tune(
    data: str,
    *,
    out: Path,
    trials: int = 20,
    recipe: str | None = None,
    settings: SettingOptions | None = None,
    splitting: SplitOptions | None = None,
    reading: ReadOptions | None = None,
    json: Json = False,
) -> None:
    """Search for better settings on the validation split, and write them as a recipe.

    Parameters
    ----------
    data
        A file, a directory, an archive or a built-in name.
    out
        The search's directory. Running the command again resumes it.
    trials
        The total number of trials. The first has the initial settings, and poor ones are pruned.
    recipe
        The initial settings, in place of those that train would choose. Settings given as options stay fixed.
    """
    options = asdict(splitting or SplitOptions()) | get_explicit_settings(settings)
    result = tune_settings((reading or ReadOptions()).load_graph(data), out, trials=trials, recipe=recipe, **options)
    if json:
        print_json(result)
    else:
        print(f"Best validation MRR {result['valid_mrr']:.4f}. Train it with --recipe {result['recipe']}")


def compare(
    data: str,
    *,
    models: RepeatedText,
    seeds: int = 3,
    out: Path | None = None,
    split_seed: int = 0,
    protocol: Literal["filtered", "typed", "ogb"] | None = None,
    same_loss: bool = True,
    baselines: bool = True,
    settings: SettingOptions | None = None,
    splitting: SplitOptions | None = None,
    reading: ReadOptions | None = None,
    json: Json = False,
) -> None:
    """Compare models on one split with an equal budget, with intervals and significance tests.

    Parameters
    ----------
    data
        A file, a directory, an archive or a built-in name.
    models
        Model names, package.module:Class, recipe names or JSON recipe files, separated by commas.
    seeds
        The number of training seeds for each model, counted from --seed.
    out
        The directory for the runs, the tables and the plot; by default runs/compare-DATA. Running the command again
        trains only the runs that are missing.
    split_seed
        The seed of the split, which no training seed changes.
    protocol
        By default ogb for a graph with stored negatives, else typed for a typed graph, else filtered.
    same_loss
        Give every model the same loss and negatives, in place of its own defaults.
    baselines
        Include the popularity and rules-only baselines.
    """
    out = out or Path("runs") / f"compare-{Path(data).absolute().name.partition('.')[0]}"
    comparison = compare_models(
        (reading or ReadOptions()).load_graph(data),
        [name for text in models for name in text.split(",")],
        seeds=seeds,
        out=out,
        split_seed=split_seed,
        protocol=protocol,
        same_loss=same_loss,
        baselines=baselines,
        **asdict(splitting or SplitOptions()),
        **get_explicit_settings(settings),
    )
    if json:
        print_json(comparison.to_dict() | {"out": str(out)})
        return
    for title, rows in comparison.format_tables().items():
        print_table(pl.DataFrame(rows), title)
        print()
    print(*map(escape_control_characters, comparison.notes), sep="\n")
    print(f"\nThe tables and every run's model are in {out}.")


def reproduce(
    study: Literal["rotation-h", "quate"],
    data: str | None = None,
    *,
    out: Path | None = None,
    quick: Flag = False,
    seeds: int | None = None,
    only: RepeatedText = (),
    dry_run: Flag = False,
    settings: SettingOptions | None = None,
    reading: ReadOptions | None = None,
    json: Json = False,
) -> None:
    """Regenerate a paper's table and figure. It logs its estimated time first, and resumes after an interruption.

    Parameters
    ----------
    study
        The hyperbolic paper, or the quaternion paper.
    data
        By default the paper's own graph: wn18rr or ogbl-biokg; with --quick, animals.
    out
        The study's directory; by default runs/STUDY.
    quick
        Train a few small models as a smoke test.
    seeds
        The number of seeds for every row.
    only
        Start only the runs whose names contain this text. It can be repeated.
    dry_run
        Log the estimated time and show the finished runs, but train nothing.
    """
    overrides = get_explicit_settings(settings)
    if study == "rotation-h" and overrides:
        raise InvalidArgumentError(
            "The rows of rotation-h are recipes and take no settings; use torsor train --recipe."
        )
    data = data or ("animals" if quick else "wn18rr" if study == "rotation-h" else "ogbl-biokg")
    graph = apply_split_options((reading or ReadOptions()).load_graph(data), {}, seed=0)
    out = out or Path("runs") / (f"{study}-quick" if quick else study)
    options: dict[str, Any] = {"quick": quick, "seeds": seeds, "only": only, "dry_run": dry_run}
    if study == "rotation-h":
        result = reproduce_rotation_h(graph, out, **options)
    else:
        result = reproduce_quate(graph, out, overrides=overrides, **options)
    text = result.pop("text")
    if json:
        print_json(result | {"out": str(out)})
    elif result["table"] or not dry_run:
        print(f"{text}\nThe table, the plot and every run's model are in {out}.")
