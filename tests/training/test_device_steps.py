"""The steps that a GPU uses, over several calls. They run on the CPU too."""

import jax
import numpy as np
import pytest
from support import create_random_graph, create_scorer, create_shards
from training_helpers import TYPED_GRAPH

from torsor.scoring.weights import initialise_weights
from torsor.training.device_sampler import DeviceSampler
from torsor.training.layout import QueryLayout
from torsor.training.steps import factory
from torsor.training.steps.full_softmax import FullSoftmaxStep
from torsor.training.steps.protocol import StepPosition
from torsor.training.steps.sampled import SampledStep
from torsor.training.steps.state import initialise_step_state

pytestmark = pytest.mark.usefixtures("quick_compiles")

OPTIONS = {"dim": 8, "batch_size": 8, "chunk_size": 4, "init_scale": 0.3}
START = StepPosition(0, 0, 0)


@pytest.fixture(autouse=True)
def _sample_on_device(monkeypatch):
    monkeypatch.setattr(factory, "samples_on_device", lambda *_: True)


def create_state(step):
    weights = initialise_weights(step.scorer, step.shards, step.sampler.layout.n_relations)
    return initialise_step_state(step.scorer, step.shards, weights)


def run_calls(step, state, position, call_count):
    for _ in range(call_count):
        result = step.run_steps(state, position)
        epochs, index = divmod(position.step + result.step_count, result.epoch_step_count)
        state, position = result.state, StepPosition(position.epoch + epochs, index, position[2] + result.step_count)
    return state, position


def assert_close(actual, expected):
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=2e-3, atol=2e-4), actual, expected)


@pytest.mark.parametrize(("graph", "devices"), [(create_random_graph(), 1), (TYPED_GRAPH, 2)])
def test_full_softmax_step_trains_to_the_sampled_steps_weights(graph, devices):
    scorer, shards = create_scorer(**OPTIONS, negatives="all", n3=0.1), create_shards(graph, devices)
    dense = factory.create_training_step(graph, scorer, shards)
    sampled = SampledStep(scorer, DeviceSampler(QueryLayout(graph, scorer.settings, shards)))
    assert isinstance(dense, FullSoftmaxStep)
    actual, expected = (run_calls(step, create_state(step), START, 2)[0] for step in (dense, sampled))
    assert np.abs(actual.weights.entities - create_state(dense).weights.entities).max() > 0.1
    assert_close(actual, expected)


def test_device_sampler_resumes_inside_an_epoch(monkeypatch):
    monkeypatch.setattr("torsor.training.steps.base.choose_steps_per_call", lambda *_: 10)
    graph, scorer = create_random_graph(), create_scorer(**OPTIONS, negatives=4, dropout=0.2, reciprocals=False)
    first, second = (factory.create_training_step(graph, scorer, create_shards(graph, 1)) for _ in range(2))
    expected, _ = run_calls(first, create_state(first), START, 7)
    state, position = run_calls(first, create_state(first), START, 4)
    assert position == (1, 10, 35)
    actual, _ = run_calls(second, state, position, 3)
    if first.shards.platform == "cpu":
        jax.tree.map(np.testing.assert_array_equal, actual, expected)
    assert_close(actual, expected)  # a GPU's atomic additions are in no fixed order
