"""Hides folds of the training triples so that they resemble the validation triples."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from torsor.graph.queries import Ids, Triples

_MAX_HIDDEN_SHARE = 0.08  # of a relation's triples in one fold; more would leave a much sparser graph
_MAX_FOLD_COUNT = 12
_LINK_PSEUDOCOUNT = 3


class Fold(NamedTuple):
    visible: Triples
    hidden: Triples  # the triples to query; others on the same pairs may be missing from `visible` too


def get_pair_keys(triples: Triples, n_entities: int) -> Ids:
    """Return a key for the unordered entity pair of each of `triples`."""
    return triples[:, ::2].min(1).astype(np.int64) * n_entities + triples[:, ::2].max(1)


def generate_folds(
    train: Triples, valid: Triples, n_entities: int, shares: Float[np.ndarray, " relations"], triple_count: int
) -> Iterator[Fold]:
    """Yield disjoint folds that hide up to `triple_count` triples in all, by relation in proportion to `shares`.

    Many splits keep the triples of one entity pair together. A hidden triple therefore takes its whole pair with it
    as often as needed for its relation's pairs to stay linked no more often than the validation pairs are.
    """
    rng, relations = np.random.default_rng(0), train[:, 1]
    sizes = np.bincount(relations, minlength=len(shares))
    pairs, pair_indices, pair_sizes = np.unique(
        get_pair_keys(train, n_entities), return_inverse=True, return_counts=True
    )
    linked_shares = np.bincount(relations, pair_sizes[pair_indices] > 1, len(shares)) / np.maximum(sizes, 1)
    observed = np.bincount(valid[:, 1], np.isin(get_pair_keys(valid, n_entities), pairs), len(shares))
    expected = np.bincount(valid[:, 1], minlength=len(shares)) * linked_shares
    overall_ratio = (observed.sum() + 1) / (expected.sum() + 1)
    link_ratios = (observed + _LINK_PSEUDOCOUNT * overall_ratio) / (expected + _LINK_PSEUDOCOUNT)
    hides_pair = rng.random(len(train)) >= link_ratios[relations]

    hidden_shares = np.minimum(triple_count * shares / shares.sum() / np.maximum(sizes, 1), 1)
    fold_count = int(np.clip(np.ceil(hidden_shares @ shares / shares.sum() / _MAX_HIDDEN_SHARE), 1, _MAX_FOLD_COUNT))
    share_per_fold = np.clip(hidden_shares / fold_count, 1e-12, _MAX_HIDDEN_SHARE)
    # Hiding a pair hides all its triples, so each of them is chosen less often.
    draws = rng.random(len(train)) * np.where(hides_pair, pair_sizes[pair_indices], 1)
    folds = draws // share_per_fold[relations]
    for fold in range(fold_count):
        is_hidden_pair = np.bincount(pair_indices[(folds == fold) & hides_pair], minlength=len(pairs)) > 0
        is_hidden = (folds == fold) | is_hidden_pair[pair_indices]
        if is_hidden.any() and not is_hidden.all():
            yield Fold(train[~is_hidden], train[is_hidden])
