"""Networks that tell corruptions from the graph's triples. No triple is scored by a network that trained on it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from torsor.detection.comparability import Logits, RelationAdjustment, fit_adjustment
from torsor.detection.features import COLUMNS, Features, get_side_columns
from torsor.detection.pool import Mask
from torsor.devices.threads import map_in_threads
from torsor.graph.queries import Ids, Triples
from torsor.reranking.network import Network, Scaler, apply_network, fit_scaler, initialise_network
from torsor.reranking.optimisation import INPUT_RESOLUTION, Examples, train_network
from torsor.reranking.relations import create_relation_table

_PARTITION_COUNT = 5  # of the entity pairs; a network trains without two of them, so two networks score each triple
_EPOCH_COUNT, _MIN_EXAMPLE_VISITS, _LEARNING_RATE = 4, 16_000, 3e-3
_SLOT_MULTIPLE = 32
_SCALER_ROWS = 30_000
_ABSENT = -30.0


class TrainingSet(NamedTuple):
    triples: Triples
    values: Features
    is_corruption: Mask


class Classifier(NamedTuple):
    scaler: Scaler
    slots: Ids  # by relation
    networks: list[Network]
    adjustment: RelationAdjustment

    def compute_logits(self, triples: Triples, values: Features) -> Logits:
        """Return the logits of `triples`, whose features are `values`."""
        inputs, slots, logits = self.scaler.transform(values), self.slots[triples[:, 1]], np.zeros(len(triples))
        reference = np.zeros((1, len(COLUMNS)), np.float32)
        for index, network in enumerate(self.networks):
            is_held_out = _is_held_out(triples, index)
            for slot in np.unique(slots[is_held_out]):
                rows = np.flatnonzero(is_held_out & (slots == slot))
                scores = apply_network(network, np.vstack([reference, inputs[rows]]), slot)
                logits[rows] += (scores[1:] - scores[0]) / 2
        return self.adjustment.apply(triples[:, 1], logits)


def fit_classifier(data: TrainingSet, n_relations: int) -> Classifier:
    """Fit the networks on `data` with the logistic loss."""
    scaler = fit_scaler(data.values[:: len(data.values) // _SCALER_ROWS + 1])
    counts = np.bincount(data.triples[:, 1], minlength=n_relations)
    relation_slots = create_relation_table(counts / counts.sum(), counts).slots
    slot_count = (int(relation_slots.max()) // _SLOT_MULTIPLE + 1) * _SLOT_MULTIPLE
    # The reranker's softmax loss, over an example and a reference row of zeros, is the logistic loss.
    inputs = np.zeros((len(data.values), 2, len(COLUMNS)), np.int8)
    inputs[:, 0] = np.rint(scaler.transform(data.values) / INPUT_RESOLUTION).clip(-127, 127)
    is_answer, slots = np.column_stack([data.is_corruption, ~data.is_corruption]), relation_slots[data.triples[:, 1]]
    weights, log_weights = is_answer * _compute_weights(data)[:, None], is_answer * _ABSENT
    examples = Examples(inputs, weights.astype(np.float32), log_weights.astype(np.float32), slots, np.zeros_like(slots))

    def train(index: int) -> Network:
        network = initialise_network(len(COLUMNS), len(COLUMNS), slot_count, index)
        rows = np.flatnonzero(~_is_held_out(data.triples, index))
        epoch_count = max(_EPOCH_COUNT, _MIN_EXAMPLE_VISITS / max(len(rows), 1))
        return train_network(network, examples, rows, epoch_count, dict.fromkeys(network, _LEARNING_RATE), index)

    identity = RelationAdjustment(np.zeros(n_relations), np.ones(n_relations))
    classifier = Classifier(scaler, relation_slots, list(map_in_threads(train, range(_PARTITION_COUNT))), identity)
    logits = classifier.compute_logits(data.triples, data.values)
    return classifier._replace(adjustment=fit_adjustment(data.triples[:, 1], logits, data.is_corruption, n_relations))


def _is_held_out(triples: Triples, network_index: int) -> Mask:
    return (triples[:, 0].astype(np.int64) + triples[:, 2] - network_index) % _PARTITION_COUNT < 2


def _compute_weights(data: TrainingSet) -> Float[np.ndarray, " n"]:
    """Balance the two classes, and then let corruptions outweigh triples at no degree of the less connected entity.

    A uniformly drawn entity has fewer edges than the entity of a typical triple, so the networks would otherwise
    learn that a low degree is a sign of an error.
    """
    bins = np.rint(get_side_columns(data.values, "degree").min(1) / np.log(2)).astype(np.int64)
    corruption_counts, triple_counts = np.bincount(bins, data.is_corruption), np.bincount(bins, ~data.is_corruption)
    balance = triple_counts.sum() / max(corruption_counts.sum(), 1)
    weights = np.minimum(balance, triple_counts / np.maximum(corruption_counts, 1))
    return np.where(data.is_corruption, weights[bins], 1)
