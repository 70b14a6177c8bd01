"""`torsor.tune`: a search for settings with Optuna, which uses the validation split and never the test split."""

import json
import logging
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from types import ModuleType
from typing import Any

from torsor.config.settings import Settings
from torsor.errors import DataError, DivergenceError, InvalidArgumentError, OutputError, import_extra
from torsor.experiments.jobs import Job, Measurement, Run, RunResult, complete_run, plan_run, write_text_file
from torsor.graph import Graph, load_graph
from torsor.io.atomic import translate_write_errors, validate_not_input
from torsor.model import Model
from torsor.pipelines.embedding import show_progress_logs
from torsor.pipelines.request import Recipe, list_input_paths, merge_setting_overrides
from torsor.pipelines.splitting import apply_split_options, collect_split_options, log_reading_notes
from torsor.storage.directory import ModelDirectory
from torsor.storage.format_1 import encode_digests
from torsor.storage.graphs import compute_data_digests
from torsor.storage.metadata import EpochMetrics, StopReason
from torsor.training.callbacks import Callback
from torsor.training.defaults import choose_settings
from torsor.training.trainer import Trainer

logger = logging.getLogger(__name__)

# Each setting is searched from its initial value divided by this factor to that value times it, unless it is 0.
_SEARCH_FACTORS = {"learning_rate": 4, "relation_rate": 4, "n3": 5, "relation_loss": 8, "margin": 2, "self_weight": 10}
_LOGISTIC_SEARCH_FACTORS = {"negative_weight": 8, "adversarial": 3}
_BIAS_SEARCH_FACTORS = {"bias_rate": 4}
_JOURNAL_PREFIX = b'{"op_code"'


def tune(
    graph: Any,
    out: str | os.PathLike[str],
    *,
    trials: int = 20,
    recipe: Recipe = None,
    fractions: str | Sequence[float] | None = None,
    hold_out: str | Sequence[str] | None = None,
    after: str | int | date | None = None,
    keep_twins: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Search for the embedding settings with the best validation MRR. No reranker is fitted.

    Args:
        graph: Anything that `load_graph` takes.
        out: The search's directory. A search there continues from its last checkpoint, and `recipe.json` is rewritten
            after each trial.
        trials: The total number of trials.
        recipe: The centre of the search. The default is the settings that `train` would choose.
        fractions: As for `train`, like `hold_out`, `after` and `keep_twins`.
        **options: Fields of `Settings`, which are not searched.

    Returns:
        `valid_mrr` and `searched` of the best trial, the counts `trials` and `pruned`, and the path `recipe`.

    Raises:
        DataError: The graph has no validation triples.
        OutputError: `out` holds another search or unrelated files of the same names, or an input would be replaced.
    """
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if not isinstance(trials, numbers.Integral) or trials < 1:
        raise InvalidArgumentError(f"trials must be an integer >= 1, got {trials!r}.")
    overrides = merge_setting_overrides(recipe, options)
    splitting = collect_split_options(fractions=fractions, hold_out=hold_out, after=after, keep_twins=keep_twins)
    journal_path, recipe_path = Path(out, "trials.log"), Path(out, "recipe.json")
    with show_progress_logs(True), ModelDirectory(out).lock():
        graph = apply_split_options(load_graph(graph), splitting, overrides.get("seed", Settings.seed))
        validate_not_input([journal_path, recipe_path], list_input_paths(graph, recipe))
        _validate_search_files(journal_path, recipe_path)
        log_reading_notes(graph)
        graph = replace(_remove_test_split(graph), notes=())  # each trial would log the notes again
        initial = choose_settings(graph, overrides, recipe is None)[0]
        if not len(graph.valid):
            raise DataError("Tuning needs validation triples, and this graph has none.")
        if not initial.check_every:
            raise InvalidArgumentError("Tuning needs validation: check_every must be >= 1, got 0.")
        factors = _select_search_factors(initial, options)
        digests, measurement = compute_data_digests(graph), Measurement("selection", _measure_model)
        identity = {"data": encode_digests(digests), "settings": initial.to_dict()}
        finished_states = optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED
        with translate_write_errors(journal_path):
            storage = _open_storage(optuna, journal_path)
            study = _open_study(optuna, storage, journal_path, identity, initial.seed)
            while (finished_count := len(study.get_trials(states=finished_states))) < trials:
                trial = _find_interrupted_trial(optuna, storage, study)
                if trial is None:
                    if not finished_count and not study.get_trials(states=[optuna.trial.TrialState.WAITING]):
                        study.enqueue_trial({name: getattr(initial, name) for name in factors})
                    trial = study.ask()
                settings = _suggest_settings(trial, initial, factors)
                job = Job(f"trial{trial.number}", recipe, settings.to_dict(), [settings.seed])
                run = plan_run(job, settings.seed, digests, Path(out), measurement)
                outcome = _finish_trial(optuna, trial, graph, run)
                best = initial.with_overrides(study.best_params).to_dict() | {"devices": overrides.get("devices")}
                write_text_file(recipe_path, json.dumps(best, indent=1))
                values = finished_count + 1, trials, outcome.value or 0, outcome.state.name.lower(), study.best_value
                logger.info("trial %d/%d: selection score %.4f, %s; best %.4f", *values)
        return {
            "valid_mrr": study.best_value,
            "searched": study.best_params,
            "trials": finished_count,
            "pruned": len(study.get_trials(states=[optuna.trial.TrialState.PRUNED])),
            "recipe": str(recipe_path),
        }


def _remove_test_split(graph: Graph) -> Graph:
    def omit_test[T](by_split: Mapping[str, T]) -> dict[str, T]:
        return {split: value for split, value in by_split.items() if split != "test"}

    return replace(
        graph,
        test=graph.test[:0],
        held_out_weights=omit_test(graph.held_out_weights),
        false_triples=omit_test(graph.false_triples),
        stored_negatives=omit_test(graph.stored_negatives),
    )


def _validate_search_files(journal_path: Path, recipe_path: Path) -> None:
    """Raise `OutputError` if either path holds a file that no search wrote."""
    foreign_path = recipe_path if recipe_path.exists() else None
    if journal_path.exists():
        with journal_path.open("rb") as file:
            foreign_path = None if _JOURNAL_PREFIX.startswith(file.read(len(_JOURNAL_PREFIX))) else journal_path
    if foreign_path:
        raise OutputError(f"{foreign_path} exists and is not part of a search. Move it, or choose another directory.")


def _select_search_factors(initial: Settings, fixed: Mapping[str, Any]) -> dict[str, int]:
    factors = _SEARCH_FACTORS | (_LOGISTIC_SEARCH_FACTORS if initial.loss == "logistic" else {})
    factors |= _BIAS_SEARCH_FACTORS if initial.biases else {}
    return {name: factor for name, factor in factors.items() if getattr(initial, name) and fixed.get(name) is None}


class _NullLock:
    """Replaces Optuna's lock file, which would outlive a killed search. The directory's lock excludes other writers."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        return


def _open_storage(optuna: ModuleType, journal_path: Path) -> Any:
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(journal_path), _NullLock()))


def _open_study(optuna: ModuleType, storage: Any, journal_path: Path, identity: Mapping[str, Any], seed: int) -> Any:
    study = optuna.create_study(
        storage=storage,
        study_name="torsor",
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        load_if_exists=True,
    )
    if study.user_attrs.get("identity", identity) != identity:
        raise OutputError(
            f"{journal_path.parent} holds a search with other data or settings. Choose another directory."
        )
    study.set_user_attr("identity", identity)
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32, n_startup_trials=5)
    return study


def _find_interrupted_trial(optuna: ModuleType, storage: Any, study: Any) -> Any:
    """Return the trial that an earlier process left running, which suggests the same settings again, or None."""
    if not (running := study.get_trials(states=[optuna.trial.TrialState.RUNNING])):
        return None
    study_id = storage.get_study_id_from_name(study.study_name)
    return optuna.Trial(study, storage.get_trial_id_from_study_id_trial_number(study_id, running[-1].number))


def _suggest_settings(trial: Any, initial: Settings, factors: Mapping[str, int]) -> Settings:
    suggestions = {
        name: trial.suggest_float(name, getattr(initial, name) / factor, getattr(initial, name) * factor, log=True)
        for name, factor in factors.items()
    }
    return initial.with_overrides(suggestions)


class _PruningCallback(Callback):
    """Reports each validation to the trial, and stops the run if the trial should be pruned."""

    def __init__(self, trial: Any) -> None:
        self._trial = trial

    def on_epoch_end(self, trainer: Trainer, metrics: EpochMetrics) -> None:
        if metrics.valid_mrr:
            # A resumed run repeats the epochs since its checkpoint, which the trial has already recorded.
            with warnings.catch_warnings(action="ignore"):
                self._trial.report(metrics.valid_mrr, metrics.epoch)
            if self._trial.should_prune():
                trainer.request_stop()


def _measure_model(model: Model) -> RunResult:
    summary = model.state.metadata.summary
    assert summary is not None
    return {
        "valid_mrr": max((epoch.valid_mrr or 0.0 for epoch in summary.history), default=0.0),
        "pruned": summary.stop_reason is StopReason.CALLBACK,
    }


def _finish_trial(optuna: ModuleType, trial: Any, graph: Graph, run: Run) -> Any:
    """Complete `run`, record its outcome in the trial's study, and return the finished trial."""
    try:
        result = complete_run(graph, run, [_PruningCallback(trial)])
    except DivergenceError:
        return trial.study.tell(trial, 0.0)
    ModelDirectory(run.directory).delete_model()  # otherwise disk use would grow by a model for each trial
    if result["pruned"]:
        return trial.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    return trial.study.tell(trial, result["valid_mrr"])
