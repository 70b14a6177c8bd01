"""A check that a custom scorer is a function of one triple, with finite gradients."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from torsor.config.settings import Settings
from torsor.devices.shards import Shards
from torsor.errors import InvalidArgumentError
from torsor.scoring.pairing import AllPairsPairing, ElementwisePairing, Pairing
from torsor.scoring.scorer import Scorer
from torsor.scoring.weights import PreparedRelations, Weights, initialise_weights

_ENTITY_COUNT, _RELATION_COUNT = 7, 2
# Heads, directed relations and tails. The last triple is a self-loop, where a distance can have no gradient.
_TRIPLES = np.array([[0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 1, 0], [1, 3, 6, 2, 0, 5]], np.int32)
_RELATIVE_TOLERANCE = 1e-3


def validate_scorer(scorer: Scorer) -> None:
    """Check a custom `scorer` on a few random triples. Built-in and already checked scorers return immediately.

    Raises:
        InvalidArgumentError: A triple's score differs when it is computed alone, in a batch, in nested batches or
            against all candidates; `reverse` changes it; a score or gradient is not finite; or a method fails.
    """
    if not scorer.is_built_in():
        _validate_class(type(scorer), scorer.settings)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)
def _validate_class(scorer_class: type[Scorer], settings: Settings) -> None:
    scorer = scorer_class(settings)
    try:
        initial = jax.device_get(
            initialise_weights(scorer, Shards(jax.local_devices()[:1], _ENTITY_COUNT), _RELATION_COUNT)
        )
        # Initial values are often zero, constant or tiny, which would hide a dependence on other rows.
        rng = np.random.default_rng(0)
        perturbed = Weights(*(table + np.float32(rng.normal(0, scorer.dim**-0.5, table.shape)) for table in initial))
        with jax.default_matmul_precision("highest"):
            evaluate = jax.jit(functools.partial(_evaluate_scorer, scorer))
            results = {"initial": jax.device_get(evaluate(initial)), "random": jax.device_get(evaluate(perturbed))}
    except (TypeError, ValueError, KeyError, IndexError, NotImplementedError) as error:
        raise InvalidArgumentError(
            f"The scorer {scorer.name} failed on a test batch with {type(error).__name__}: {error}. "
            "Its methods must use jax.numpy and accept arrays with any leading axes."
        ) from error
    for description, outputs in results.items():
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(outputs)):
            raise InvalidArgumentError(
                f"The scorer {scorer.name} has a non-finite score or gradient at {description} weights. "
                "Add a small constant under each square root, norm, logarithm and divisor."
            )
    _validate_agreement(scorer, *results["random"][:2])


def _validate_agreement(scorer: Scorer, expected: np.ndarray, variants: dict[str, np.ndarray]) -> None:
    tolerance = _RELATIVE_TOLERANCE * np.ptp(expected) + 1e-5 * np.abs(expected).max()
    for context, actual in variants.items():
        index = np.abs(actual - expected).argmax()
        if abs(actual[index] - expected[index]) > tolerance:
            raise InvalidArgumentError(
                f"The scorer {scorer.name} gives one triple the score {expected[index]:.6g} alone and "
                f"{actual[index]:.6g} {context}. A score must depend only on its triple: check that every sum, norm "
                "and softmax has axis=-1 and keepdims=True."
            )


def _evaluate_scorer(scorer: Scorer, weights: Weights) -> tuple[Array, dict[str, Array], Weights]:
    """Return the scores of the triples one at a time, their scores by other routes, and the gradients."""
    heads, relations, tails = triples = jnp.asarray(_TRIPLES)

    def compute_total(weights: Weights) -> tuple[Array, dict[str, Array]]:
        all_pairs = _score(scorer, weights, AllPairsPairing(), heads, relations, jnp.arange(_ENTITY_COUNT))
        variants = {
            "in a batch": _score_elementwise(scorer, weights, triples),
            "in a nested batch": _score_elementwise(scorer, weights, triples.reshape(3, 2, -1)),
            "in ranking": all_pairs[jnp.arange(len(tails)), tails],
        }
        return all_pairs.sum() + variants["in a batch"].sum(), variants

    def score_alone(triple: Array) -> Array:
        row_count = len(weights.relations)
        single_relation = weights._replace(relations=weights.relations[triple[1] % row_count][None])
        return _score_elementwise(scorer, single_relation, triple.at[1].set(triple[1] // row_count)[:, None])[0]

    gradients, variants = jax.grad(compute_total, has_aux=True)(weights)
    if not scorer.settings.reciprocals:
        inverse = jnp.stack([tails, (relations + _RELATION_COUNT) % (2 * _RELATION_COUNT), heads])
        variants["through reverse()"] = _score_elementwise(scorer, weights, inverse)
    return jax.lax.map(score_alone, triples.T), variants, gradients


def _score_elementwise(scorer: Scorer, weights: Weights, triples: Any) -> Array:
    return _score(scorer, weights, ElementwisePairing(), *triples).reshape(triples[0].size)


def _score(scorer: Scorer, weights: Weights, pairing: Pairing, heads: Array, relations: Array, tails: Array) -> Array:
    relation = PreparedRelations(scorer, weights.relations, weights.shared).take(relations)
    query = scorer.encode_query(scorer.split_rows(weights.entities[heads])[0], relation)
    return scorer.score(pairing, query, scorer.split_rows(weights.entities[tails])[1])
