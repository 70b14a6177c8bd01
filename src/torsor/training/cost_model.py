"""Estimates of a run's time and memory. Times come from formulas, not measurements, so that runs are reproducible."""

import math

import jax

from torsor.config.settings import Settings
from torsor.devices.machine import get_free_memory
from torsor.errors import LimitExceededError
from torsor.evaluation.evaluator import OGB_NEGATIVES
from torsor.graph import Graph
from torsor.scoring import Scorer, find_scorer
from torsor.scoring.weights import compute_table_shapes
from torsor.training.layout import QueryLayout
from torsor.training.optimisers import get_moment_widths
from torsor.training.profiles import CPU, GPU, DeviceProfile, detect_profile

_STARTUP_SECONDS = 5
_CALL_SECONDS = 0.5
_MIN_STEPS_PER_CALL = 16  # tiny graphs then share one compiled shape
_NONLINEAR_RELATION_COST = 30  # of the relation loss without `Scorer.linear_in`, relative to a matrix product
_HOST_BYTES_PER_TRIPLE = 24  # the buckets and the epoch plan
_STEP_ARRAY_COPIES = 6  # of each working array, counting gradients and temporaries


def estimate_query_seconds(
    scorer: Scorer, negatives: int, chunk_size: int, n_relations: int, profile: DeviceProfile = CPU
) -> float:
    """Return one device's training time for one query whose chunk of `chunk_size` queries shares `negatives`."""
    settings, costs = scorer.settings, profile.costs
    per_coordinate = costs.product[settings.precision] if scorer.comparator.by_product else costs.elementwise
    per_row = scorer.width * costs.row_coordinate * (1 if settings.optimiser == "row-adagrad" else 2) + costs.row
    relation_cost = bool(settings.relation_loss) * (1 if scorer.linear_in else _NONLINEAR_RELATION_COST)
    score_seconds = (negatives + 2 * n_relations * relation_cost) * (scorer.dim * per_coordinate + costs.score)
    shared_seconds = compute_table_shapes(scorer, 1).shared[1] * costs.shared_parameter
    return score_seconds + (2 + negatives / chunk_size) * per_row + shared_seconds + costs.step / settings.batch_size


def _estimate_dense_update_seconds(scorer: Scorer, row_count: int, profile: DeviceProfile) -> float:
    """Return a step's time for the Frobenius norm, which updates all `row_count` entity rows, or 0 without it."""
    return (scorer.settings.table_norm == "frobenius") * row_count * scorer.width * profile.costs.row_coordinate


def estimate_settings_query_seconds(
    settings: Settings, n_entities: int, n_relations: int, profile: DeviceProfile
) -> float:
    """Return `estimate_query_seconds` for `settings` on an untyped graph of the given size."""
    negatives = n_entities if settings.negatives == "all" else min(n_entities, settings.negatives)
    # The dense step reads the table once for the whole batch.
    chunk_size = settings.batch_size if profile.is_gpu and negatives == n_entities else settings.chunk_size
    scorer = find_scorer(settings.model)(settings)
    dense_seconds = _estimate_dense_update_seconds(scorer, n_entities, profile) / settings.batch_size
    return estimate_query_seconds(scorer, negatives, chunk_size, n_relations, profile) + dense_seconds


def estimate_run_seconds(graph: Graph, settings: Settings) -> float:
    """Return the time of a whole run on this machine's kind of device, if it does not stop early."""
    vocabulary = graph.vocabulary
    seconds = estimate_settings_query_seconds(settings, vocabulary.n_entities, vocabulary.n_relations, detect_profile())
    query_count = len(graph.train) * (1 + settings.reciprocals) * settings.epochs
    return _STARTUP_SECONDS + query_count * seconds / (settings.devices or 1)


def estimate_ranking_seconds(graph: Graph, settings: Settings) -> float:
    """Return the time to rank the validation and test triples on this machine's kind of device."""
    costs = detect_profile().costs
    per_query = graph.vocabulary.n_entities * (settings.dim * costs.product["float32"] / 3 + costs.score)
    if graph.stored_negatives:
        per_query = OGB_NEGATIVES * settings.dim * costs.elementwise
    return 2 * (len(graph.valid) + len(graph.test)) * per_query / (settings.devices or 1)


def choose_steps_per_call(scorer: Scorer, layout: QueryLayout, epoch_steps: int) -> int:
    """Return enough steps to keep Python off the hot path, and few enough that progress and Ctrl-C stay responsive."""
    shape, profile = layout.shape, CPU if layout.shards.platform == "cpu" else GPU
    query_seconds = estimate_query_seconds(scorer, shape.negatives, shape.queries, layout.n_relations, profile)
    dense_seconds = _estimate_dense_update_seconds(scorer, layout.shards.rows_per_shard, profile)
    max_by_time = _CALL_SECONDS / (shape.chunks * shape.queries * query_seconds + dense_seconds)
    max_by_memory = profile.max_ids_per_call / (shape.chunks * (2 * shape.queries + shape.negatives))
    max_steps = max(1, int(min(max_by_time, max_by_memory)))
    return max(math.ceil(epoch_steps / math.ceil(epoch_steps / max_steps)), min(max_steps, _MIN_STEPS_PER_CALL))


def estimate_device_bytes(scorer: Scorer, layout: QueryLayout, is_dense: bool) -> int:
    """Return the bytes on each device: the weights, their average, the optimiser's state and a step's arrays."""
    shards, shape = layout.shards, layout.shape
    replicated = sum(map(math.prod, compute_table_shapes(scorer, layout.n_relations)[1:]))
    per_row = 2 * scorer.width + sum(get_moment_widths(scorer.settings.optimiser, scorer.width)) + 1
    per_row += scorer.width * (scorer.settings.table_norm == "frobenius")  # the dense gradient
    if is_dense:
        rows, scores = 2 * shape.chunks * shape.queries + shards.n_entities, shape.queries * shards.n_entities // 2
    else:
        rows, scores = shape.chunks * (2 * shape.queries + shape.negatives), shape.queries * shape.negatives
    scores *= 1 if shards.platform == "cpu" else shape.chunks
    return 4 * (shards.rows_per_shard * per_row + _STEP_ARRAY_COPIES * (replicated + rows * scorer.width + scores))


def validate_memory(scorer: Scorer, layout: QueryLayout, is_dense: bool) -> None:
    """Raise `LimitExceededError` if the run does not fit in the free memory. `is_dense` is for `FullSoftmaxStep`."""
    shards, settings = layout.shards, scorer.settings
    required = estimate_device_bytes(scorer, layout, is_dense)
    if shards.platform == "cpu":
        required = required * len(shards.local_shards) + _HOST_BYTES_PER_TRIPLE * len(layout.tables.triples)
    free = get_free_memory(jax.local_devices()[0])
    if free is not None and required > free:
        remedies = [f"a smaller --dim than {settings.dim}", "a smaller --batch-size or fewer --negatives"]
        remedies += ["--optimiser row-adagrad"] * (settings.optimiser != "row-adagrad")
        raise LimitExceededError(
            f"This run needs {required / 1e9:,.1f} GB on each {'host' if shards.platform == 'cpu' else 'GPU'}, and "
            f"{free / 1e9:,.1f} GB is free. Use {', '.join(remedies)}, or more hosts."
        )
