"""The objective of one batch, as a function of its embedding rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from torsor.config.settings import Settings
from torsor.geometry.array_ops import concatenate_arrays, prevent_cpu_fusion
from torsor.geometry.ball import Scalar
from torsor.geometry.hypercomplex import squared_moduli
from torsor.scoring.pairing import AllPairsPairing, ElementwisePairing
from torsor.scoring.scorer import Entity, Relation, Scorer
from torsor.scoring.weights import PreparedRelations
from torsor.training.batches import Batch

_REPORTED_QUERY_COUNT = 64
_MASKED_SCORE = -1e30


class BatchRows(NamedTuple):
    """The entity rows of one device's batch, `[chunks, members, width]`.

    A single chunk may omit the first axis, and so may `negatives` when all chunks share them.
    """

    heads: Array
    tails: Array
    negatives: Array
    negative_heads: Array | None = None


class BatchScores(NamedTuple):
    """The inputs of a loss. `importance_weights` is 0 for padding and for a negative that is the true answer."""

    positive: Scalar
    negative: Float[Array, "*chunks queries negatives"]
    importance_weights: Float[Array, "*chunks queries negatives"]
    candidate_count: Float[Array, "*chunks 1 1"]
    self_score: Scalar | None  # of the query entity as its own answer
    self_weight: Scalar


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    """The custom derivative does not use the value, so a step never computes the logarithms."""
    return jax.nn.softplus(x)


_softplus.defjvps(lambda tangent, _, x: tangent * (0.5 + 0.5 * jnp.tanh(0.5 * x)))


def compute_logistic_loss(scores: BatchScores, settings: Settings) -> Scalar:
    """Return each query's logistic loss, with self-adversarial weights if `settings.adversarial` is set."""
    if settings.adversarial:
        logits = settings.adversarial * jax.lax.stop_gradient(scores.negative)
        logits = jnp.where(scores.importance_weights > 0, logits, _MASKED_SCORE)
        weights = scores.importance_weights * jnp.exp(logits - logits.max(-1, keepdims=True))
        weights *= settings.negative_weight / (weights.sum(-1, keepdims=True) + 1e-30)
    else:
        weights = scores.importance_weights * (settings.negative_weight / jnp.maximum(scores.candidate_count, 1))
    loss = _softplus(-scores.positive) + jnp.sum(weights * _softplus(scores.negative), -1, keepdims=True)
    return loss if scores.self_score is None else loss + scores.self_weight * _softplus(scores.self_score)


def compute_softmax_loss(scores: BatchScores, _: Settings) -> Scalar:
    """Return each query's cross-entropy over all candidates: exact if all are negatives, and otherwise estimated."""
    positive, negative = scores.positive, jnp.where(scores.importance_weights > 0, scores.negative, _MASKED_SCORE)
    own = positive if scores.self_score is None else jnp.where(scores.self_weight > 0, scores.self_score, positive)
    maximum = jax.lax.stop_gradient(jnp.maximum(negative.max(-1, keepdims=True), jnp.maximum(positive, own)))
    total = jnp.sum(scores.importance_weights * jnp.exp(negative - maximum), -1, keepdims=True)
    total += jnp.exp(positive - maximum) + scores.self_weight * jnp.exp(own - maximum)
    return jnp.log(total) + maximum - positive


LOSSES = {"logistic": compute_logistic_loss, "softmax": compute_softmax_loss}


def _sum_cubed_moduli(vector: Array, parts: int) -> Scalar:
    return jnp.sum(_raise_to_three_halves(squared_moduli(vector, parts)), -1, keepdims=True)


@jax.custom_jvp
def _raise_to_three_halves(x: Array) -> Array:
    return x * jnp.sqrt(x)


_raise_to_three_halves.defjvps(lambda tangent, _, x: tangent * 1.5 * x * jax.lax.rsqrt(x + 1e-30))


def _score_all_relations(
    scorer: Scorer, head: Entity, tail: Entity, relation: Relation, prepared: PreparedRelations
) -> Array:
    """Return the score of each pair under every directed relation, up to a constant for the pair."""

    def score_pairs(relation: Relation) -> Array:
        return scorer.score(ElementwisePairing(), scorer.encode_query(head, relation), tail)

    if name := scorer.linear_in:
        slope = jax.grad(lambda x: score_pairs(relation | {name: x}).sum())(relation[name])
        # Fused with the softmax's maximum, the product takes 1.5 times as long.
        return prevent_cpu_fusion(AllPairsPairing(scorer.settings.precision).dot(slope, prepared.all[name]))

    def score_relation(index: Array) -> Array:
        return score_pairs(prepared.take(jnp.full(head.vector.shape[:-1], index)))[..., 0]

    return jnp.moveaxis(jax.lax.map(jax.checkpoint(score_relation), jnp.arange(prepared.count)), 0, -1)


def _apply_dropout(vector: Array, rate: float, key: Array) -> Array:
    # Each random word gives four bytes; requesting uint8 would consume a word for each.
    words = jax.random.bits(key, (*vector.shape[:-1], -(-vector.shape[-1] // 4)), jnp.uint32)
    draws = concatenate_arrays([(words >> shift) & 255 for shift in (0, 8, 16, 24)])[..., : vector.shape[-1]]
    threshold = round(256 * rate)
    return vector * (draws >= threshold) / (1 - threshold / 256)


def compute_objective(
    scorer: Scorer, rows: BatchRows, relation_rows: Array, shared: Array, batch: Batch, key: Any
) -> tuple[Array, tuple[BatchScores, Scalar]]:
    """Return the summed objective of `batch`, and the sample that `compute_reported_loss` takes.

    Args:
        scorer: The model and its settings.
        rows: The batch's entity rows.
        relation_rows: The rows of the relation table that the batch's relations index.
        shared: The table of parameters that all relations share.
        batch: One device's batch for one step.
        key: The random key for dropout.
    """
    settings = scorer.settings
    prepared = PreparedRelations(scorer, relation_rows, shared)
    relation = prepared.take(batch.relations)
    head, head_as_tail = scorer.split_rows(rows.heads)
    tail, negative = scorer.split_rows(rows.tails)[1], scorer.split_rows(rows.negatives)[1]
    query_entity = (
        head._replace(vector=_apply_dropout(head.vector, settings.dropout, key)) if settings.dropout else head
    )
    query = negative_query = scorer.encode_query(query_entity, relation)

    importance_weights = batch.importance_weights[..., None, :]
    if rows.negative_heads is None:
        is_masked = batch.tails[..., None] == batch.negatives[..., None, :]
    else:
        negative_head = scorer.split_rows(rows.negative_heads)[0]
        negative_query = scorer.encode_query(negative_head, prepared.take(batch.negative_relations))
        is_masked = batch.negative_heads[..., None] < 0
    scores = BatchScores(
        positive=scorer.score(ElementwisePairing(), query, tail),
        negative=scorer.score(AllPairsPairing(settings.precision), negative_query, negative),
        importance_weights=jnp.where(is_masked, 0, importance_weights),
        candidate_count=batch.importance_weights.sum(-1)[..., None, None],
        self_score=scorer.score(ElementwisePairing(), query, head_as_tail) if settings.self_weight else None,
        self_weight=settings.self_weight * (batch.heads != batch.tails)[..., None],
    )
    losses, weights = LOSSES[settings.loss](scores, settings), batch.weights[..., None]

    if settings.n3:
        factors = [head.vector, tail.vector, *scorer.get_regularised_factors(relation, query.value)]
        losses += settings.n3 * sum(_sum_cubed_moduli(factor, scorer.block) for factor in factors)
    if settings.relation_loss:
        log_probabilities = jax.nn.log_softmax(_score_all_relations(scorer, head, tail, relation, prepared))
        is_true = batch.relations[..., None] == jnp.arange(prepared.count)
        losses -= settings.relation_loss * jnp.sum(jnp.where(is_true, log_probabilities, 0), -1, keepdims=True)
    total = jnp.sum(weights * losses)

    if batch.penalty_weights is not None:
        # A row's penalty weights sum to 1 over an epoch, so an epoch adds each table's norm exactly once.
        magnitude = jnp.square if settings.table_norm == "l2" else jnp.abs
        head_weight, relation_weight, tail_weight = jnp.split(batch.penalty_weights, 3, -1)
        for weight, entity_rows in ((head_weight, rows.heads), (tail_weight, rows.tails)):
            total += settings.entity_penalty * jnp.sum(weight * magnitude(entity_rows[..., : scorer.coordinates]))
        norms = magnitude(relation_rows).sum(-1, keepdims=True)
        total += settings.relation_penalty * jnp.sum(relation_weight * norms[batch.relations % len(relation_rows)])

    return total, jax.tree.map(lambda x: x.reshape(-1, *x.shape[-2:])[0, :_REPORTED_QUERY_COUNT], (scores, weights))


def compute_reported_loss(scorer: Scorer, sample: tuple[BatchScores, Scalar]) -> Float[Array, "2"]:
    """Return the summed loss and the summed weight of a sample of queries, which suffices for the learning curve."""
    scores, weights = sample
    return jnp.stack([jnp.sum(weights * LOSSES[scorer.settings.loss](scores, scorer.settings)), jnp.sum(weights)])
