"""The steps, losses and optimisers, against unsharded dense arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import compute_expected_score, create_embedding, create_random_graph, create_random_tables, create_scorer
from training_helpers import TYPED_GRAPH, convert_slots_to_ids, sample_epoch

from torsor.devices.shards import AXIS
from torsor.scoring.pairing import AllPairsPairing
from torsor.scoring.weights import TABLE_SPECS, Weights
from torsor.training import optimisers
from torsor.training.device_sampler import DeviceSampler
from torsor.training.layout import QueryLayout
from torsor.training.losses import BatchRows, compute_objective
from torsor.training.sampler import HostSampler
from torsor.training.steps.full_softmax import FullSoftmaxStep
from torsor.training.steps.sampled import SampledStep

pytestmark = pytest.mark.usefixtures("quick_compiles")

LOGISTIC = {"loss": "logistic", "negative_weight": 3}


def create_case(graph, scorer, devices=1, sampler=HostSampler):
    """Return a random embedding, its tables by id, a sampler, and its first batch as one device's, by id."""
    tables = create_random_tables(scorer, graph)
    embedding = create_embedding(graph, scorer, tables, devices)
    sampler = sampler(QueryLayout(graph, scorer.settings, embedding.shards))
    batch = jax.tree.map(lambda x: x[:, 0].reshape(-1, *x.shape[3:]), sample_epoch(sampler))
    return embedding, tables, sampler, convert_slots_to_ids(batch, embedding.shards)


def compute_unsharded_objective(scorer, tables, batch):
    ids = batch.heads, batch.tails, batch.negatives, batch.negative_heads
    rows = BatchRows(*jax.tree.map(lambda x: jnp.asarray(tables.entities).at[x].get(mode="clip"), ids))
    return compute_objective(scorer, rows, jnp.asarray(tables.relations), jnp.asarray(tables.shared), batch, None)[0]


def compute_first_gradients(step, embedding):
    """Return the dense gradients of the step's first batch, with the entities by id."""
    step_count = step.sampler.count_steps(0)

    def compute_gradients(weights, argument):
        batches = step.sampler.unpack_batches(argument, step_count)
        batch, prepared = jax.tree.map(lambda x: x[0], (batches, step.prepare_batches(batches)))
        gradients = step.compute_gradients(weights, batch, prepared, jax.random.key(jax.lax.axis_index(AXIS)), 0)[0]
        return Weights(*map(optimisers.add_gradient, jax.tree.map(jnp.zeros_like, weights), gradients))

    program = embedding.shards.compile(compute_gradients, (TABLE_SPECS, step.sampler.input_spec), TABLE_SPECS)
    gradients = jax.device_get(program(embedding.weights, step.sampler.prepare_input(0, 0, step_count)))
    rows, owners = np.divmod(embedding.shards.get_slots(np.arange(embedding.shards.n_entities)), step.shards.count)
    return gradients._replace(entities=gradients.entities[owners * step.shards.rows_per_shard + rows])


def assert_same_gradients(actual, expected):
    assert np.abs(expected.entities).max() > 0.1
    for actual_table, expected_table in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_table, expected_table, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("devices", "relation_count", "options"),
    [
        (1, 3, {"model": "ComplEx", "n3": 0.1, "relation_loss": 0.5}),
        (2, 3, {"model": "RotationH", "biases": 2, "self_weight": 0.5} | LOGISTIC),
        (4, 3, {"model": "ComplEx", "negatives": "all"}),
        (2, 90, {"model": "TransE", "reciprocals": False, "corrupt": "triple", "entity_penalty": 1} | LOGISTIC),
    ],
)
def test_sampled_step_has_the_unsharded_gradients(devices, relation_count, options):
    scorer = create_scorer(**{"dim": 8, "batch_size": 32, "chunk_size": 4, "negatives": 6} | options)
    embedding, tables, sampler, batch = create_case(create_random_graph(31, relation_count), scorer, devices)
    expected = jax.jit(jax.grad(lambda tables: compute_unsharded_objective(scorer, tables, batch)))(tables)
    assert_same_gradients(compute_first_gradients(SampledStep(scorer, sampler), embedding), expected)


@pytest.mark.parametrize(
    ("devices", "is_typed", "options"),
    [
        (1, False, {"model": "ComplEx", "n3": 0.1, "relation_loss": 0.5, "self_weight": 5, "entity_penalty": 1}),
        (1, True, {"model": "MetricE", "biases": 2}),
        (2, False, {"model": "TransE-L2", "reciprocals": False}),
        (3, True, {"model": "QuatE", "separate": True}),
    ],
)
def test_full_softmax_step_has_the_sampled_steps_gradients(devices, is_typed, options):
    scorer = create_scorer(**{"dim": 8, "batch_size": 48, "chunk_size": 6, "negatives": "all"} | options)
    graph = TYPED_GRAPH if is_typed else create_random_graph(31)
    embedding = create_embedding(graph, scorer, create_random_tables(scorer, graph), devices)
    layout = QueryLayout(graph, scorer.settings, embedding.shards)
    dense, sampled = FullSoftmaxStep(scorer, DeviceSampler(layout, False)), SampledStep(scorer, DeviceSampler(layout))
    assert_same_gradients(compute_first_gradients(dense, embedding), compute_first_gradients(sampled, embedding))


@pytest.mark.parametrize("chunks", [(), (3,)])
def test_bfloat16_product_rounds_only_its_operands(chunks):
    rng = np.random.default_rng(0)
    queries, keys, weights = (np.float32(rng.normal(size=(*chunks, *shape))) for shape in ((5, 64), (7, 64), (5, 7)))
    scores, pull_back = jax.vjp(AllPairsPairing("bfloat16").dot, queries, keys)
    q, k, w = (x.astype(jnp.bfloat16).astype(np.float64) for x in (queries, keys, weights))
    for actual, expected in zip((scores, *pull_back(weights)), (q @ k.mT, w @ k, w.mT @ q), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def compute_expected_softmax_loss(scorer, tables, head, relation, tail):
    def score(relation, tail):
        return compute_expected_score(scorer, tables, head, relation, tail)

    factors = tables.entities[head], tables.relations[relation], tables.entities[tail]
    loss = np.logaddexp.reduce([score(relation, entity) for entity in range(9)]) - score(relation, tail)
    relation_loss = np.logaddexp.reduce([score(other, tail) for other in range(6)]) - score(relation, tail)
    if scorer.name == "RESCAL":
        n3 = np.sum(np.abs([factors[0], factors[0] @ factors[1].reshape(8, 8), factors[2]]) ** 3)
    else:
        n3 = sum(np.sum(np.hypot(*np.split(factor[:8], 2)) ** 3) for factor in factors)
    return loss + scorer.settings.relation_loss * relation_loss + scorer.settings.n3 * n3


def compute_expected_logistic_loss(scorer, tables, head, relation, tail, negative_pairs):
    def score(head, tail):
        return compute_expected_score(scorer, tables, head, relation, tail)

    scores = np.array([score(*pair) for pair in negative_pairs])
    weights = np.exp(0.5 * scores) / np.exp(0.5 * scores).sum() if scorer.settings.adversarial else 1 / 5
    self_loss = scorer.settings.self_weight * (head != tail) * np.logaddexp(0, score(head, head))
    return np.logaddexp(0, -score(head, tail)) + 3 * np.sum(weights * np.logaddexp(0, scores)) + self_loss


@pytest.mark.parametrize(
    "options",
    [
        {"model": "ComplEx", "negatives": "all", "n3": 0.3, "relation_loss": 0.7},
        {"model": "RESCAL", "negatives": "all", "n3": 0.3},
        {"model": "RotationE", "negatives": "all", "relation_loss": 0.7, "biases": 2},
        {"model": "RotationH", "self_weight": 0.4} | LOGISTIC,
        {"model": "RotationH", "corrupt": "both"} | LOGISTIC,
        {"model": "RotatE", "adversarial": 0.5, "margin": 2} | LOGISTIC,
    ],
    ids=["softmax", "N3 of the query", "relation loss", "logistic", "corrupt both", "self-adversarial"],
)
def test_losses_match_their_formulas(options):
    scorer = create_scorer(**{"dim": 8, "batch_size": 12, "chunk_size": 4, "negatives": 5} | options)
    _, tables, _, batch = create_case(create_random_graph(9, 3, 40, 0), scorer)
    expected = 0
    for chunk, index in np.argwhere(batch.weights):
        head, _, tail = triple = batch.heads[chunk, index], batch.relations[chunk, index], batch.tails[chunk, index]
        if scorer.settings.loss == "softmax":
            expected += compute_expected_softmax_loss(scorer, tables, *triple)
            continue
        pairs = [(head, entity) for entity in batch.negatives[chunk] if entity != tail]
        if scorer.settings.corrupt == "both":
            pairs = [(batch.negative_heads[chunk, index], entity) for entity in batch.negatives[chunk]]
        expected += compute_expected_logistic_loss(scorer, tables, *triple, pairs)
    assert expected > 0
    assert jax.jit(lambda: compute_unsharded_objective(scorer, tables, batch))() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("norm", "reciprocals"), [("l2", False), ("l1", True)])
def test_epoch_adds_each_tables_norm_once(norm, reciprocals):
    options = {"model": "QuatE", "dim": 8, "batch_size": 128, "table_norm": norm, "reciprocals": reciprocals}
    penalised, unpenalised = create_scorer(**options, entity_penalty=2, relation_penalty=5), create_scorer(**options)
    _, tables, _, batch = create_case(create_random_graph(9, 3, 40, 0), penalised)
    totals = jax.jit(lambda: [compute_unsharded_objective(x, tables, batch) for x in (penalised, unpenalised)])()
    magnitude = {"l2": np.square, "l1": np.abs}[norm]
    expected = 2 * magnitude(tables.entities).sum() + 5 * magnitude(tables.relations).sum()
    assert totals[0] - totals[1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("optimiser", ["adagrad", "adam", "row-adagrad"])
def test_optimisers_match_their_formulas_with_duplicate_ids(optimiser, is_dense):
    rng = np.random.default_rng(0)
    expected, rates = rng.normal(size=(6, 3)), np.float32([0.1, 0.1, 0.02])
    table, scratch = jnp.asarray(expected, jnp.float32), jnp.zeros(6, jnp.int32)
    moments = tuple(jnp.zeros((6, width)) for width in optimisers.get_moment_widths(optimiser, 3))
    mean, square = np.zeros((6, 3)), np.zeros((6, 3))
    apply_gradient = jax.jit(optimisers.apply_gradient, static_argnums=0)
    for step in range(4):
        ids, rows = rng.choice([0, 1, 2, 3, 6], (2, 4)), rng.normal(size=(2, 4, 3))  # 6 is padding
        gradient = [optimisers.SparseGradient(*part) for part in zip(ids, np.float32(rows), strict=True)]
        if is_dense:
            ids, rows = np.arange(6), rng.normal(size=(6, 3))
            gradient = np.float32(rows)
        table, moments, scratch = apply_gradient(optimiser, table, moments, scratch, gradient, rates, step)
        for row in set(ids.ravel()) - {6}:
            total = rows[ids == row].sum(0)
            if optimiser == "adam":
                mean[row], square[row] = 0.9 * mean[row] + 0.1 * total, 0.999 * square[row] + 0.001 * total**2
                debiased_square = square[row] / (1 - 0.999 ** (step + 1))
                expected[row] -= rates * mean[row] / (1 - 0.9 ** (step + 1)) / np.sqrt(debiased_square)
            else:
                square[row] += total**2 if optimiser == "adagrad" else (rows[ids == row] ** 2).mean(1).sum()
                expected[row] -= rates * total / np.sqrt(square[row])
    np.testing.assert_allclose(table, expected, atol=1e-4)
