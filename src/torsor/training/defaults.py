"""Chooses the settings that the user leaves open: the model, then the largest dimension that fits a time budget."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from torsor.config.settings import Settings
from torsor.devices.machine import find_devices
from torsor.graph import Graph
from torsor.scoring import Scorer, find_scorer
from torsor.training.cost_model import estimate_settings_query_seconds
from torsor.training.default_table import Case, look_up_defaults, round_setting
from torsor.training.graph_statistics import GraphStatistics, compute_graph_statistics
from torsor.training.profiles import DeviceProfile, detect_profile


class Schedule(NamedTuple):
    """How a kind of graph is trained."""

    model: str
    budget_factor: float  # multiplies the profile's time budget
    max_dim: int | None  # without `minutes`; None for the profile's
    max_floats_per_query: float | None  # in the entity table, as a larger one learns no more; None for the profile's
    epoch_factor: float  # spare time extends a run to at most this multiple of the epochs that it needs
    validation_count: int  # on a dense graph the validation MRR is noisy, and many checks would select by chance
    patience: int


SPARSE = Schedule("RotationE", 1, 512, math.inf, 1.5, 10, 3)
SMALL_DENSE = Schedule("ComplEx", 1.45, 1024, 32, 1.5, 5, 2)
LARGE_DENSE = Schedule("ComplEx", 1, None, None, 1.5, 5, 2)
MULTIRELATIONAL = LARGE_DENSE._replace(epoch_factor=2.5)

_DIMENSIONS = 32, 64, 128, 256, 512, 1024, 2048
_MAX_TABLE_FLOATS = 6e8
_MIN_BFLOAT16_DIM = 64  # rounding errors average out over many coordinates
_SHORT_RUN_MODEL, _MIN_MULTIRELATIONAL_DIM = "ScaleE", 256
_MIN_EPOCHS, _SUFFICIENT_EPOCHS, _MAX_EPOCHS = 3, 80, 400
_DENSE_EPOCH_SCALE = 650  # a dense graph needs this many epochs over the fourth root of its queries
_MIN_STEPS = 600
_FULL_LENGTH_DIM = 512  # below it, a dense graph gains more from width than from epochs
_TIMED_EPOCH_FACTOR = 4  # with `minutes`; the last thousandths of MRR take most of the time
_BIAS_RATE_EPOCHS = {"hyperbolic": 17, "squared_euclidean": 6}  # the most for bias_rate * epochs
_MIN_BATCH_LIMIT, _MIN_BATCH_SIZE, _MAX_STEPS_PER_EPOCH = 2048, 32, 64
_MIN_QUERIES_PER_CORE, _MIN_BATCH_SIZE_PER_CORE = 16_384, 256


def choose_settings(graph: Graph, overrides: Mapping[str, Any], automatic: bool) -> tuple[Settings, str]:
    """Return the settings for training on `graph`, and a sentence that explains the choice.

    Args:
        graph: Only its training triples are read.
        overrides: The settings that the user fixed.
        automatic: Whether to choose the others. If not, as under a recipe, only `devices` is chosen.

    Raises:
        InvalidArgumentError: `overrides` is invalid, or names more devices than there are.
    """
    if automatic:
        statistics, device_count = compute_graph_statistics(graph), len(find_devices(overrides.get("devices")))
        settings = plan_settings(statistics, overrides, detect_profile(), device_count)
        density = "sparse" if statistics.is_sparse else "dense"
        reason = f"Open settings were chosen for a {density} graph (median degree {statistics.median_degree:g})."
    else:
        settings, reason = Settings().with_overrides(overrides), ""
    max_cores = min(2 * len(graph.train) // _MIN_QUERIES_PER_CORE, settings.batch_size // _MIN_BATCH_SIZE_PER_CORE)
    return settings.with_overrides({"devices": len(find_devices(settings.devices, max(1, max_cores)))}), reason


def plan_settings(
    graph: GraphStatistics, overrides: Mapping[str, Any], profile: DeviceProfile, device_count: int
) -> Settings:
    """Return the automatic settings. This is a pure function of its arguments."""
    settings = _select_settings_for_budget(graph, overrides, profile, device_count)
    is_open = overrides.keys() <= {"minutes", "seed", "devices"}
    if is_open and graph.is_multirelational and settings.dim < _MIN_MULTIRELATIONAL_DIM:
        return _select_settings_for_budget(graph, {**overrides, "model": _SHORT_RUN_MODEL}, profile, device_count)
    return settings


def _select_schedule(graph: GraphStatistics) -> Schedule:
    if graph.is_large_dense:
        return MULTIRELATIONAL if graph.is_multirelational else LARGE_DENSE
    return SPARSE if graph.is_sparse else SMALL_DENSE


def _list_dimensions(
    scorer: type[Scorer], graph: GraphStatistics, overrides: Mapping[str, Any], profile: DeviceProfile
) -> list[int]:
    """Return the candidate dimensions, largest first."""
    if "dim" in overrides:
        return [overrides["dim"]]
    schedule = _select_schedule(graph)
    floats_per_query = schedule.max_floats_per_query or profile.max_floats_per_query
    limits = (
        math.inf if overrides.get("minutes") else schedule.max_dim or profile.max_dim,
        min(_MAX_TABLE_FLOATS, floats_per_query * graph.query_count) / graph.entity_count,
        scorer.max_default_dim or math.inf,
    )
    block = overrides.get("parts", Settings().parts) if scorer.name == "HypercomplexE" else scorer.block
    return [math.ceil(dim / block) * block for dim in reversed(_DIMENSIONS) if dim <= max(_DIMENSIONS[0], min(limits))]


def _compute_device_seconds(graph: GraphStatistics, minutes: float | None, profile: DeviceProfile) -> float:
    """Return the time budget, summed over the devices that are planned for."""
    least, most = profile.budget_range
    seconds = graph.query_count * profile.budget_per_query * _select_schedule(graph).budget_factor
    seconds = 60 * minutes if minutes else min(max(seconds, least), most)
    fills_devices = graph.query_count >= profile.planned_devices * _MIN_QUERIES_PER_CORE
    return seconds * (profile.planned_devices if fills_devices else min(1, profile.planned_devices))


def _choose_batch_size(graph: GraphStatistics, profile: DeviceProfile, device_count: int) -> int:
    """Return a size that keeps the devices busy, and leaves enough steps in an epoch for the relations to learn."""
    limit = max(_MIN_BATCH_LIMIT, device_count * profile.batch_size_per_device)
    return min(limit, max(_MIN_BATCH_SIZE, 1 << (graph.query_count // _MAX_STEPS_PER_EPOCH).bit_length()))


def _select_settings_for_budget(
    graph: GraphStatistics, overrides: Mapping[str, Any], profile: DeviceProfile, device_count: int
) -> Settings:
    schedule, minutes = _select_schedule(graph), overrides.get("minutes")
    scorer, budget = (
        find_scorer(overrides.get("model", schedule.model)),
        _compute_device_seconds(graph, minutes, profile),
    )
    common: dict[str, Any] = {"model": scorer.name, "patience": schedule.patience}
    common["batch_size"] = _choose_batch_size(graph, profile, device_count)
    for dim in _list_dimensions(scorer, graph, overrides, profile):
        case = Case(scorer, graph, dim, profile, overrides)
        use_bfloat16 = profile.has_bfloat16 and scorer.comparator.tolerates_bfloat16 and dim >= _MIN_BFLOAT16_DIM
        chosen = common | look_up_defaults(case) | {"dim": dim, "precision": "bfloat16" if use_bfloat16 else "float32"}
        settings = Settings().with_overrides(chosen | dict(overrides))
        query_seconds = estimate_settings_query_seconds(settings, graph.entity_count, graph.relation_count, profile)
        affordable = budget / graph.query_count / query_seconds
        by_density = _SUFFICIENT_EPOCHS if graph.is_sparse else _DENSE_EPOCH_SCALE / graph.query_count**0.25
        needed = max(by_density, _MIN_STEPS * settings.batch_size / graph.query_count)
        if affordable >= min(needed, _SUFFICIENT_EPOCHS) * (1 if graph.is_sparse else min(1, dim / _FULL_LENGTH_DIM)):
            break
    # A dimension that the user chose gets the epochs that it needs, however long they take.
    least = min(needed, _SUFFICIENT_EPOCHS) if "dim" in overrides and not minutes else _MIN_EPOCHS
    epoch_factor = schedule.epoch_factor * (profile.epoch_scale if graph.is_large_dense else 1)
    most = min(max(epoch_factor, _TIMED_EPOCH_FACTOR if minutes else 0) * needed, _MAX_EPOCHS)
    epochs = overrides.get("epochs", round(min(max(affordable, least), most)))
    by_length = {"epochs": epochs, "check_every": math.ceil(epochs / schedule.validation_count)}
    if graph.is_sparse and case.is_squared_distance and not case.is_steep_ball:
        # Biases that are still growing at the end of the run keep true pairs close, which generalises better.
        by_length["bias_rate"] = round_setting(min(chosen["bias_rate"], _BIAS_RATE_EPOCHS[case.family] / epochs))
    return settings.with_overrides(by_length | dict(overrides))
