"""The contents of an epoch, from the host sampler and from the device sampler."""

import collections
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import create_random_graph, create_shards, get_devices
from training_helpers import TYPED_GRAPH, convert_slots_to_ids, sample_epoch

from torsor import Graph, Settings
from torsor.devices.shards import Shards
from torsor.errors import InvalidArgumentError
from torsor.graph.queries import add_inverse_triples
from torsor.training.device_sampler import DeviceSampler, permute_indices
from torsor.training.layout import QueryLayout
from torsor.training.sampler import HostSampler
from torsor.training.stages import compute_joining_epochs

pytestmark = pytest.mark.usefixtures("quick_compiles")
with_both_samplers = pytest.mark.parametrize("sampler", [HostSampler, DeviceSampler])


def sample_ids(sampler, graph, devices=1, epoch=0, **options):
    shards = create_shards(graph, devices)
    batch = sample_epoch(sampler(QueryLayout(graph, Settings(**options), shards)), epoch)
    assert ((batch.heads % devices == np.arange(devices).reshape(-1, 1, 1, 1)) | (batch.weights == 0)).all()
    return convert_slots_to_ids(batch, shards)


def get_queries(batch):
    return np.stack([batch.heads, batch.relations, batch.tails], -1)[batch.weights > 0]


@with_both_samplers
@pytest.mark.parametrize(("devices", "triple_count"), [(1, 1), (1, 200), (2, 3), (3, 200), (4, 9)])
def test_epoch_has_every_query_exactly_once(sampler, devices, triple_count):
    graph = create_random_graph(30, 3, triple_count, 3)
    queries = get_queries(sample_ids(sampler, graph, devices, batch_size=8))
    assert sorted(queries.tolist()) == sorted(add_inverse_triples(graph.train, graph.vocabulary.n_relations).tolist())


@with_both_samplers
def test_epoch_without_reciprocals_has_every_triple_once_from_varying_sides(sampler):
    graph, inverted = create_random_graph(), []
    for epoch in range(2):
        queries = get_queries(sample_ids(sampler, graph, 2, epoch, reciprocals=False))
        is_inverse = queries[:, 1] >= 3
        queries[is_inverse] = queries[is_inverse, ::-1] - [0, 3, 0]
        assert sorted(queries.tolist()) == graph.train.tolist() and 0.3 < is_inverse.mean() < 0.7
        inverted.append(sorted(queries[is_inverse].tolist()))
    assert inverted[0] != inverted[1]


@with_both_samplers
def test_queries_have_their_triples_weights(sampler):
    graph = create_random_graph(30, 3, 20)
    graph = dataclasses.replace(graph, weights=np.float32(1 + graph.train[:, 0] + graph.train[:, 2]))
    batch = sample_ids(sampler, graph, 2)
    assert (batch.weights == 1 + batch.heads + batch.tails)[batch.weights > 0].sum() == 40


@pytest.mark.parametrize(
    ("sampler", "devices", "negatives", "corrupt"),
    [(HostSampler, d, n, c) for d in (1, 4) for n in (1, 6, "all") for c in ("answer", "both", "triple")]
    + [(DeviceSampler, *case) for case in ((1, 1, "triple"), (1, 6, "answer"), (4, 6, "both"), (4, "all", "answer"))],
)
def test_negatives_have_the_answer_types_of_train(sampler, devices, negatives, corrupt):
    options = {"negatives": negatives, "corrupt": corrupt, "loss": "logistic", "chunk_size": 4, "batch_size": 16}
    batch = sample_ids(sampler, TYPED_GRAPH, devices, **options)
    get_type, answer_types = TYPED_GRAPH.vocabulary.get_type_ids, collections.defaultdict(set)
    for head, relation, tail in add_inverse_triples(TYPED_GRAPH.train, 3):
        answer_types[get_type(head), relation].add(get_type(tail))
    heads, relations = batch.heads, batch.relations
    if corrupt != "answer":
        heads, relations = batch.negative_heads, batch.negative_relations
    positions = np.argwhere((batch.weights > 0) & (heads >= 0))
    assert len(positions) > 20
    for *chunk, index in positions:
        sampled = batch.negatives[*chunk][batch.importance_weights[*chunk] > 0]
        expected = answer_types[get_type(heads[*chunk, index]), relations[*chunk, index]]
        assert set(get_type(sampled)) <= expected
        if negatives == "all":
            assert sorted(sampled) == [entity for entity in range(53) if get_type(entity) in expected]
        else:
            assert len(sampled) <= negatives


@with_both_samplers
@pytest.mark.parametrize(("devices", "negatives"), [(1, 8), (4, 1), (3, 7)])
def test_importance_weights_are_unbiased(sampler, devices, negatives):
    batch = sample_ids(sampler, create_random_graph(61, 3, 9000), devices, negatives=negatives, chunk_size=1)
    weights = batch.importance_weights
    means = np.bincount(batch.negatives.ravel(), weights.ravel())[:61] / weights[..., 0].size
    assert np.abs(means - 1).max() < 0.45 and means.mean() == pytest.approx(1, abs=0.01)


def test_permutation_is_a_uniform_bijection():
    permute, seeds = jax.jit(permute_indices), jnp.arange(4000, dtype=jnp.uint32)[:, None]
    small = np.asarray(permute(jnp.arange(7), jnp.int32(7), seeds))
    assert (np.sort(small) == np.arange(7)).all()
    pair_counts = np.bincount(small[:, 0] * 7 + small[:, 1])
    assert np.count_nonzero(pair_counts) == 42 and pair_counts.max() < 1.45 * 4000 / 42
    large = np.asarray(permute(jnp.arange(100_003), jnp.int32(100_003), seeds[:2]))
    assert (np.sort(large) == np.arange(100_003)).all()
    correlations = np.corrcoef([np.arange(100_003), *large, np.roll(large[0], 1)]) - np.eye(4)
    assert np.abs(correlations).max() < 0.02


def test_shards_are_a_random_order_preserving_partition():
    shards, ids = Shards(get_devices(4), 10_001), np.arange(10_001)
    rows, owners = np.divmod(shards.get_slots(ids), 4)
    assert (shards.get_ids(owners, rows) == ids).all() and np.ptp(np.bincount(owners)) <= 1
    for distance in (4, 8, 100):
        assert (owners[distance:] == owners[:-distance]).mean() == pytest.approx(0.25, abs=0.04)


def list_relations(sampler, epoch, **options):
    relations = get_queries(sample_ids(sampler, TYPED_GRAPH, 2, epoch, **options))[:, 1] % 3
    return set(TYPED_GRAPH.vocabulary.relations["label"].gather(relations))


@with_both_samplers
def test_stages_add_one_group_each_epoch(sampler):
    actual = [list_relations(sampler, epoch, stages="relation") for epoch in range(3)]
    assert actual == [{"touches"}, {"touches", "treats"}, {"touches", "treats", "in"}]


def test_stage_order_and_stage_size():
    assert list_relations(HostSampler, 0, stages="types", stage_order=("species-gene",)) == {"in"}
    assert list_relations(HostSampler, 0, stages="relation", stage_order=("treats",)) == {"treats"}
    assert len(list_relations(HostSampler, 0, stages="relation", epochs=1)) == 3
    assert len(list_relations(HostSampler, 1, stages="relation", epochs=3)) == 3
    assert len(list_relations(HostSampler, 1, stages="relation", epochs=3, stage_size=1)) == 2
    with pytest.raises(InvalidArgumentError, match="need epochs >= 3"):
        compute_joining_epochs(TYPED_GRAPH, Settings(stages="relation", epochs=2, stage_size=1))
    with pytest.raises(InvalidArgumentError, match="needs a typed graph"):
        compute_joining_epochs(Graph.from_ids([[0, 0, 1]]), Settings(stages="types"))
