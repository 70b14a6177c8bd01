"""Makes the logits of different relations comparable. The order within a relation does not change."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from torsor.detection.pool import Mask
from torsor.graph.queries import Ids

type Logits = Float[np.ndarray, " n"]  # the log odds that a triple is a corruption

_MIN_ERROR_RATE, _MAX_ERROR_RATE = 0.04, 0.1
_CORRUPTION_RECALL = 0.7  # at the threshold at which a relation's error rate is estimated
_TYPICAL_MARGIN, _MIN_MARGIN, _MAX_MARGIN = 4.0, 1.0, 10.0


class RelationAdjustment(NamedTuple):
    """An offset for every logit and a gain for the positive ones. A relation without examples has infinite logits."""

    offsets: Float[np.ndarray, " relations"]
    gains: Float[np.ndarray, " relations"]

    def apply(self, relations: Ids, logits: Logits) -> Logits:
        """Return the adjusted `logits` of triples that have `relations`."""
        shifted = logits + self.offsets[relations]
        return np.where(shifted > 0, shifted * self.gains[relations], shifted)


def fit_adjustment(relations: Ids, logits: Logits, is_corruption: Mask, n_relations: int) -> RelationAdjustment:
    """Fit the adjustment on the out-of-fold `logits` of the training examples.

    The offset lowers the prior odds of a relation in which few triples resemble corruptions. The gain is the margin
    of the relation's median triple. The graph's own errors are labelled true, which caps every relation's logits at
    a similar value, although an outlier is more certainly an error where true triples are further from the boundary.
    """
    result = RelationAdjustment(np.full(n_relations, np.inf), np.ones(n_relations))
    order = np.argsort(relations, kind="stable")
    relation_ids, starts = np.unique(relations[order], return_index=True)
    for relation, rows in zip(relation_ids, np.split(order, starts[1:]), strict=True):
        corrupted, pooled = logits[rows[is_corruption[rows]]], logits[rows[~is_corruption[rows]]]
        result.offsets[relation] = 0
        if len(corrupted) and len(pooled):
            outlier_count = np.count_nonzero(pooled > np.quantile(corrupted, 1 - _CORRUPTION_RECALL))
            error_rate = (outlier_count + 1) / len(pooled) / _CORRUPTION_RECALL
            result.offsets[relation] = np.log(np.clip(error_rate, _MIN_ERROR_RATE, _MAX_ERROR_RATE) / _MAX_ERROR_RATE)
            result.gains[relation] = np.clip(-np.median(pooled), _MIN_MARGIN, _MAX_MARGIN) / _TYPICAL_MARGIN
    return result
