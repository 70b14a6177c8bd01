"""Selects the `TrainingStep` and the `Sampler` of a run."""

from torsor.devices.shards import Shards
from torsor.graph import Graph
from torsor.scoring.scorer import Scorer
from torsor.training.cost_model import validate_memory
from torsor.training.device_sampler import DeviceSampler
from torsor.training.layout import QueryLayout
from torsor.training.sampler import HostSampler
from torsor.training.steps.full_softmax import FullSoftmaxStep
from torsor.training.steps.protocol import TrainingStep
from torsor.training.steps.sampled import SampledStep

_MAX_DEVICE_TRIPLES = 100_000_000  # 2 GB on each device


def samples_on_device(graph: Graph, shards: Shards) -> bool:
    """Return whether the triples are kept on the devices. It does not depend on free memory, so resuming is exact."""
    return shards.platform != "cpu" and len(graph.train) <= _MAX_DEVICE_TRIPLES


def create_training_step(graph: Graph, scorer: Scorer, shards: Shards) -> TrainingStep:
    """Return the step that trains `scorer` on `graph.train` over `shards`.

    Raises:
        LimitExceededError: The run does not fit in memory.
    """
    settings, is_on_device = scorer.settings, samples_on_device(graph, shards)
    layout = QueryLayout(graph, settings, shards)
    is_dense = (
        is_on_device and layout.shape.is_exhaustive and settings.loss == "softmax" and scorer.comparator.by_product
    )
    validate_memory(scorer, layout, is_dense)
    if is_dense:
        return FullSoftmaxStep(scorer, DeviceSampler(layout, with_negatives=False))
    return SampledStep(scorer, DeviceSampler(layout) if is_on_device else HostSampler(layout))
