"""Finds relations that restate one another, so that a triple of one reveals a triple of the other."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from torsor.graph.triples import Keys, Triples, pack_triples

CONTAINMENT_THRESHOLD = 0.8
_INVERSE_OVERLAP_THRESHOLD = 0.3
_MIN_REPORTED_SHARE = 0.01
_TOTAL_SAMPLE_SIZE = 500_000
_RELATION_SAMPLE_RANGE = 50, 5000
_MAX_MATCHES = 20_000_000


@dataclass(frozen=True)
class RedundantPair:
    """Two relation ids that link the same entity pairs. In a `subset`, only one is contained in the other."""

    first: int
    second: int
    kind: Literal["inverse", "duplicate", "subset"]
    shares: tuple[float, float]
    """The share of each relation's triples that the other relation restates."""


def find_redundant_relations(triples: Triples, n_entities: int, n_relations: int) -> list[RedundantPair]:
    """Return the redundant pairs of relations among distinct, sorted `triples`. Large relations are sampled."""
    if n_relations < 2 or not len(triples):
        return []
    sizes = np.bincount(triples[:, 1], minlength=n_relations)
    sample_size = np.clip(_TOTAL_SAMPLE_SIZE // n_relations, *_RELATION_SAMPLE_RANGE)
    probabilities = (sample_size / np.maximum(sizes, 1)).astype(np.float32)
    sample = triples[np.random.default_rng(0).random(len(triples), np.float32) < probabilities[triples[:, 1]]]
    keys = _pack_pairs(triples[:, 0], triples[:, 2], n_entities, n_relations)
    keys += triples[:, 1]
    keys.sort()
    forward, backward = (
        _compute_overlaps(keys, _pack_pairs(*ends, n_entities, n_relations), sample[:, 1], n_relations)
        for ends in ((sample[:, 0], sample[:, 2]), (sample[:, 2], sample[:, 0]))
    )
    pairs = []
    for first, second in sorted({(min(pair), max(pair)) for pair in (*forward, *backward) if pair[0] != pair[1]}):
        same, inverse = (
            (shares.get((first, second), 0.0), shares.get((second, first), 0.0)) for shares in (forward, backward)
        )
        # Two symmetric relations that merely overlap would be mistaken for inverses.
        are_symmetric = all(backward.get((id_, id_), 0) >= CONTAINMENT_THRESHOLD for id_ in (first, second))
        if min(same) >= CONTAINMENT_THRESHOLD:
            pairs.append(RedundantPair(first, second, "duplicate", same))
        elif (
            max(inverse) >= CONTAINMENT_THRESHOLD or min(inverse) >= _INVERSE_OVERLAP_THRESHOLD
        ) and not are_symmetric:
            pairs.append(RedundantPair(first, second, "inverse", inverse))
        elif max(same) >= CONTAINMENT_THRESHOLD:
            pairs.append(RedundantPair(first, second, "subset", same))
    return pairs


def compute_group_keys(triples: Triples, pairs: list[RedundantPair], n_entities: int, n_relations: int) -> Keys:
    """Return keys that are equal for triples on the same two entities, in either order, in redundant relations.

    The splitter keeps the triples of one key in one split. A held-out triple whose key occurs in train is leaked.
    """
    component = np.arange(n_relations, dtype=np.int32)
    for pair in pairs:
        if component[pair.first] != component[pair.second]:
            component[component == component[pair.second]] = component[pair.first]
    heads, relations, tails = triples.T
    unordered = np.stack([np.minimum(heads, tails), component[relations], np.maximum(heads, tails)])
    return pack_triples(unordered.T, n_entities, n_relations)


def _pack_pairs(sources: NDArray[np.int32], targets: NDArray[np.int32], n_entities: int, n_relations: int) -> Keys:
    keys = sources.astype(np.int64)
    keys *= n_entities
    keys += targets
    keys *= n_relations
    return keys


def _compute_overlaps(
    keys: Keys, sampled_pairs: Keys, sampled_relations: NDArray[np.int32], n_relations: int
) -> dict[tuple[int, int], float]:
    """Return, for each two relations, the share of the first's sampled entity pairs that the second also links."""
    order = np.argsort(sampled_pairs)
    pairs, relations = sampled_pairs[order], sampled_relations[order].astype(np.int64)
    starts = np.searchsorted(keys, pairs)
    counts = np.searchsorted(keys, pairs + n_relations) - starts
    if counts.sum() > _MAX_MATCHES:  # thousands of relations on the same few pairs
        counts = np.minimum(counts, max(1, _MAX_MATCHES // len(pairs)))
    rows = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    codes, match_counts = np.unique(
        np.repeat(relations, counts) * n_relations + keys[rows] % n_relations, return_counts=True
    )
    firsts, seconds = np.divmod(codes, n_relations)
    shares = match_counts / np.bincount(relations, minlength=n_relations)[firsts]
    kept = (match_counts > 1) & (shares >= _MIN_REPORTED_SHARE)  # one shared pair may be a coincidence
    relation_pairs = zip(firsts[kept].tolist(), seconds[kept].tolist(), strict=True)
    return dict(zip(relation_pairs, shares[kept].tolist(), strict=True))
