"""Initial optimiser state."""

import numpy as np

from torsor.devices.shards import Shards
from torsor.scoring.scorer import Scorer
from torsor.scoring.weights import Weights, compute_table_shapes
from torsor.training.optimisers import get_moment_widths
from torsor.training.steps.protocol import StepState


def compute_moment_shapes(scorer: Scorer, n_relations: int) -> list[Weights]:
    """Return the table shapes of each of the optimiser's moments, in the form of `compute_table_shapes`."""
    shapes = compute_table_shapes(scorer, n_relations)
    return [shapes._replace(entities=(width,)) for width in get_moment_widths(scorer.settings.optimiser, scorer.width)]


def initialise_step_state(scorer: Scorer, shards: Shards, weights: Weights, frozen: Weights | None = None) -> StepState:
    """Return `weights` with zero moments. `frozen` masks the rows of each table, entities by id, that must not change.

    Every optimiser divides by the square root of its last moment, so a row is frozen by setting that to infinity.
    """

    def create_array(shape: tuple[int, int], is_frozen: np.ndarray | None) -> np.ndarray:
        values = np.zeros(shape, np.float32)
        if is_frozen is not None:
            values[is_frozen] = np.inf
        return values

    def create_moment(width: int, frozen: Weights | None) -> Weights:
        def create_entity_shard(shard: int) -> np.ndarray:
            rows = shards.rows_per_shard
            is_frozen = frozen and frozen.entities.take(shards.get_ids(shard, np.arange(rows)), mode="clip")
            return create_array((rows, width), is_frozen)

        replicated = (shards.replicate(create_array(weights[i].shape, frozen and frozen[i])) for i in (1, 2))
        return Weights(shards.create_table(create_entity_shard), *replicated)

    *first, last = get_moment_widths(scorer.settings.optimiser, scorer.width)
    return StepState(weights, (*(create_moment(width, None) for width in first), create_moment(last, frozen)))
