"""A small dual encoder over frozen vectors, whose query side is conditioned on the relation.

query(h, r) = x_h ⊙ scale_r + shift_r + relu(x_h W ⊙ gain_r + bias_r) U
key(t) = unit(x_t + relu(x_t W) V)

It has no parameter for any entity, so it also scores entities that have no triple.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from torsor.graph.queries import Ids, Triples

type RelationMap = Mapping[str, Any]

_HIDDEN_SIZE = 384
INVERSE_TEMPERATURE = 16.0
_BATCH_TRIPLES, _STEPS_PER_CALL = 512, 8
_LEARNING_RATE, _WEIGHT_DECAY = 8e-3, 0.1
_OPTIMISER = optax.chain(optax.scale_by_adam(b2=0.98), optax.add_decayed_weights(_WEIGHT_DECAY))


def compute_shapes(dim: int, slot_count: int) -> dict[str, tuple[int, int]]:
    """Return the shape of each parameter for vectors of `dim` components and `slot_count` relation slots."""
    return {
        "input_weights": (dim, _HIDDEN_SIZE),
        "query_weights": (_HIDDEN_SIZE, dim),
        "key_weights": (_HIDDEN_SIZE, dim),
        **dict.fromkeys(("gain", "bias"), (slot_count, _HIDDEN_SIZE)),
        **dict.fromkeys(("scale", "shift"), (slot_count, dim)),
    }


def compute_keys(parameters: RelationMap, vectors: Any, hidden: Any, namespace: Any = np) -> Any:
    """Return key(t) from `vectors` and `hidden` = `vectors` W. `namespace` is NumPy or `jax.numpy`."""
    keys = vectors + namespace.maximum(hidden, 0) @ parameters["key_weights"] / 4
    return keys / namespace.sqrt((keys * keys).sum(-1, keepdims=True) + 1e-6)


def condition_on_relations(
    parameters: RelationMap, vectors: Any, hidden: Any, slots: Any, namespace: Any = np
) -> tuple[Any, Any]:
    """Return the linear term of query(h, r), and the activations that U multiplies."""
    linear = vectors * (1 + parameters["scale"][slots]) + parameters["shift"][slots] / 4
    return linear, namespace.maximum(hidden * (1 + 4 * parameters["gain"][slots]) + parameters["bias"][slots], 0) / 4


def fit_relation_map(
    vectors: Float[np.ndarray, "entities dim"], triples: Triples, slots: Ids, example_count: int, seed: int
) -> RelationMap:
    """Train on `example_count` draws from `triples`, in both directions, by a softmax over the batch's entities.

    Args:
        vectors: The frozen unit vectors.
        triples: The only triples that the map may learn from.
        slots: The parameter row of each directed relation.
        example_count: The number of triples to train on, repetitions included.
        seed: The seed of the initial parameters and of the order.
    """
    rng, shapes = np.random.default_rng(seed), compute_shapes(vectors.shape[1], int(slots.max()) + 1)
    parameters = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    parameters["input_weights"][:] = rng.normal(0, 0.5, shapes["input_weights"])
    if not len(triples):
        return parameters
    call_size = _STEPS_PER_CALL * _BATCH_TRIPLES
    call_count = -(-example_count // call_size)
    order = np.concatenate([rng.permutation(len(triples)) for _ in range(call_count * call_size // len(triples) + 1)])
    rates = np.linspace(_LEARNING_RATE, 0, call_count * _STEPS_PER_CALL, endpoint=False, dtype=np.float32)
    state = jax.device_put((parameters, _OPTIMISER.init(parameters)), jax.local_devices()[0])
    for indices, call_rates in zip(
        order[: call_count * call_size].reshape(call_count, _STEPS_PER_CALL, -1),
        rates.reshape(call_count, -1),
        strict=True,
    ):
        heads, relations, tails = np.moveaxis(triples[indices], -1, 0)
        entities = np.hstack([heads, tails])
        batches = vectors[entities], entities, slots[np.hstack([relations, relations + len(slots) // 2])], call_rates
        state = _run_steps(jax.block_until_ready(state), batches)
    return jax.tree.map(np.array, state[0])


def _compute_loss(parameters: RelationMap, vectors: jax.Array, entities: jax.Array, slots: jax.Array) -> jax.Array:
    """The first half of the rows are heads, and the second half their tails. Each half answers the other."""
    hidden = vectors @ parameters["input_weights"]
    linear, activations = condition_on_relations(parameters, vectors, hidden, slots, jnp)
    queries = (linear + activations @ parameters["query_weights"]).reshape(2, _BATCH_TRIPLES, -1)
    keys = compute_keys(parameters, vectors, hidden, jnp).reshape(queries.shape)[::-1]
    scores, answers = INVERSE_TEMPERATURE * queries @ keys.mT, entities.reshape(2, -1)[::-1]
    is_answer = jnp.eye(_BATCH_TRIPLES, dtype=bool)
    is_repeated = (answers[:, :, None] == answers[:, None, :]) & ~is_answer
    positives = INVERSE_TEMPERATURE * (queries * keys).sum(-1)
    return (jax.nn.logsumexp(jnp.where(is_repeated, -1e4, scores), -1) - positives).mean()


@jax.jit
def _run_steps(state: Any, batches: Any) -> Any:
    def run_step(state: Any, batch: Any) -> tuple[Any, None]:
        (parameters, moments), (*data, rate) = state, batch
        updates, moments = _OPTIMISER.update(jax.grad(_compute_loss)(parameters, *data), moments, parameters)
        return (jax.tree.map(lambda value, update: value - rate * update, parameters, updates), moments), None

    return jax.lax.scan(run_step, state, batches)[0]
