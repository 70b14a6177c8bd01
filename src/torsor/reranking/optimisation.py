"""Trains the network to rank each query's answers above its other candidates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Bool, Float, Int8

from torsor.graph.queries import Ids
from torsor.reranking.candidates import CandidateSet
from torsor.reranking.network import RELATION_PARAMETERS, Network, apply_network

_ROWS_PER_QUERY, _MAX_POSITIVES = 32, 8
_BATCH_QUERIES, _STEPS_PER_CALL = 64, 16
_WEIGHT_DECAY, _RELATION_WEIGHT_DECAY = 0.05, 0.2
_RELATION_EPSILON = 1e-3  # Adam would otherwise take a full step for a relation with one example
INPUT_RESOLUTION = 1 / 16  # standardised inputs take a quarter of the memory, and lose nothing that matters
_ABSENT = -30.0

_OPTIMISER = optax.partition(
    {
        False: optax.chain(optax.scale_by_adam(b2=0.99), optax.add_decayed_weights(_WEIGHT_DECAY)),
        True: optax.chain(
            optax.scale_by_adam(b2=0.99, eps=_RELATION_EPSILON), optax.add_decayed_weights(_RELATION_WEIGHT_DECAY)
        ),
    },
    lambda network: {name: name in RELATION_PARAMETERS for name in network},
)


class Examples(NamedTuple):
    """A sample of the candidates of queries that have an answer among them."""

    inputs: Int8[np.ndarray, "queries rows columns"]  # in units of `INPUT_RESOLUTION`
    positive_weights: Float[np.ndarray, "queries rows"]  # 0 for a negative
    negative_log_weights: Float[np.ndarray, "queries rows"]  # the log of the inverse sampling rate
    slots: Ids
    folds: Ids


def sample_examples(
    candidates: CandidateSet, inputs: np.ndarray, labels: Bool[np.ndarray, " rows"], slots: Ids, folds: Ids
) -> Examples:
    """Keep each query's positives and a priority sample of its negatives, which favours the first candidates."""
    rng = np.random.default_rng(candidates.queries[0].tolist())
    positive_counts = np.bincount(candidates.owners, labels, len(slots))
    queries = np.flatnonzero(positive_counts)
    starts, sizes = candidates.offsets[queries, None], np.diff(candidates.offsets)[queries, None]
    positions = np.arange(max(sizes.max(initial=0), _ROWS_PER_QUERY + 1))
    rows, is_present = starts + np.minimum(positions, sizes - 1), positions < sizes
    is_positive = labels[rows] & is_present
    keys = np.where(is_present & ~is_positive, rng.random(rows.shape) * (positions + 1), np.inf)
    draws = np.where(is_positive, rng.random(rows.shape), np.inf)
    keys[is_positive & (draws <= np.sort(draws)[:, _MAX_POSITIVES - 1, None])] = -1
    order = np.argsort(keys, axis=1, kind="stable")[:, : _ROWS_PER_QUERY + 1]
    keys, order = np.take_along_axis(keys, order, 1), order[:, :-1]
    rates, keys = np.minimum(keys[:, -1:] / (order + 1), 1), keys[:, :-1]
    positive_weights = (keys < 0) * np.maximum(positive_counts[queries, None] / _MAX_POSITIVES, 1)
    log_weights = np.where((keys >= 0) & np.isfinite(keys), -np.log(rates), _ABSENT)
    weights = positive_weights.astype(np.float32), log_weights.astype(np.float32)
    quantised = np.rint(inputs[np.take_along_axis(rows, order, 1)] / INPUT_RESOLUTION).clip(-127, 127).astype(np.int8)
    return Examples(quantised, *weights, slots[queries], folds[queries])


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    """Return the examples of all `parts`."""
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def train_network(
    network: Network, examples: Examples, indices: Ids, epoch_count: float, rates: Network, seed: int
) -> Network:
    """Return `network` after training on the queries `indices` of `examples`, with `rates` that decay to 0."""
    if not len(indices):
        return network
    rng, call_size = np.random.default_rng(seed), _STEPS_PER_CALL * _BATCH_QUERIES
    call_count = int(np.ceil(epoch_count * len(indices) / call_size))
    order = np.concatenate([rng.permutation(indices) for _ in range(call_count * call_size // len(indices) + 1)])
    batches = order[: call_count * call_size].reshape(call_count, _STEPS_PER_CALL, _BATCH_QUERIES)
    decays = np.linspace(1, 0, call_count * _STEPS_PER_CALL, endpoint=False, dtype=np.float32).reshape(call_count, -1)
    rates = {name: np.broadcast_to(np.float32(rate), network[name].shape) for name, rate in rates.items()}
    state, rates = jax.device_put(
        ((dict(network), _initialise_optimiser(dict(network))), rates), jax.local_devices()[0]
    )
    for batch, decay in zip(batches, decays, strict=True):
        data = Examples(*(array[batch] for array in examples))  # gathered while the previous call runs
        state = _run_steps(jax.block_until_ready(state), data, rates, decay)
    return jax.tree.map(np.array, state[0])


def _compute_loss(network: Network, batch: Examples) -> jax.Array:
    """The softmax cross-entropy of each positive against the negatives; other positives are filtered out."""
    scores = apply_network(network, batch.inputs.astype(jnp.float32) * INPUT_RESOLUTION, batch.slots, jnp)
    negatives = jax.nn.logsumexp(scores + batch.negative_log_weights, 1, keepdims=True)
    return (batch.positive_weights * jax.nn.softplus(negatives - scores)).sum() / len(scores)


_initialise_optimiser = jax.jit(_OPTIMISER.init)


@jax.jit
def _run_steps(state: Any, batches: Examples, rates: Network, decays: jax.Array) -> Any:
    def run_step(state: Any, step: tuple[Examples, jax.Array]) -> tuple[Any, None]:
        (network, moments), (batch, decay) = state, step
        updates, moments = _OPTIMISER.update(jax.grad(_compute_loss)(network, batch), moments, network)
        return (
            jax.tree.map(lambda value, update, rate: value - decay * rate * update, network, updates, rates),
            moments,
        ), None

    return jax.lax.scan(run_step, state, (batches, decays))[0]
