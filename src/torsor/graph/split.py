"""Splits a graph into train, valid and test without leaking held-out triples into train."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from torsor.errors import InvalidArgumentError
from torsor.graph.graph import SPLITS, Graph
from torsor.graph.redundant_relations import compute_group_keys, find_redundant_relations
from torsor.graph.temporal import find_groups_after
from torsor.graph.triples import (
    Triples,
    create_empty_triples,
    deduplicate_triples,
    find_run_starts,
    merge_duplicates,
    pack_triples,
)
from torsor.graph.undirected import is_undirected

TRAIN, VALID, TEST = range(3)
_MAX_DEFAULT_SPLIT_SIZE = 200_000
Ints = NDArray[np.integer]
Mask = NDArray[np.bool_]


def split_graph(
    graph: Graph,
    *,
    fractions: str | Sequence[float] | None = None,
    seed: int = 0,
    relations: str | Sequence[str] | None = None,
    after: str | int | date | None = None,
    keep_twins: bool = True,
) -> Graph:
    """Divide all triples of a graph into train, valid and test. The result does not depend on their order.

    Args:
        graph: The graph. If it is already split, its splits are merged first.
        fractions: The shares of train, valid and test among the eligible triples. The default depends on their number.
        seed: The seed of the random assignment.
        relations: The only relations whose triples are eligible to be held out.
        after: Hold out every eligible triple after this date or time step, the earlier ones for validation.
        keep_twins: Keep each triple in one split with its reverse and its restatements in redundant relations.
            The two directions of an undirected edge always stay together.

    Raises:
        InvalidArgumentError: `fractions`, `seed` or `after` is invalid.
        UnknownNameError: The graph lacks one of `relations`.
    """
    if seed < 0:
        raise InvalidArgumentError(f"seed must be >= 0, got {seed}.")
    notes = ["The supplied splits were merged and split again."] if graph.is_split else []
    graph = merge_splits(graph)
    triples = graph.train
    names = [relations] if isinstance(relations, str) else () if relations is None else relations
    relation_ids = sorted({graph.vocabulary.find_relation_id(name) for name in names})
    is_eligible = np.isin(triples[:, 1], relation_ids) if relation_ids else np.ones(len(triples), bool)
    shares = _get_default_fractions(int(is_eligible.sum())) if fractions is None else parse_fractions(fractions)
    group_ids, group_count = _assign_shuffled_groups(graph, keep_twins, seed)
    group_sizes = np.bincount(group_ids[is_eligible], minlength=group_count)
    requested_count = None
    order: Ints
    if after is None:
        n_valid, n_test = (max(round(share * group_sizes.sum()), int(share > 0)) for share in shares[1:])
        requested_count = n_valid + n_test
        order = np.flatnonzero(_find_removable_groups(graph, group_ids, group_sizes, requested_count))
    else:
        order = find_groups_after(graph.dates, group_ids, group_sizes, after)
        late_count = int(group_sizes[order].sum())
        n_valid = int(late_count * shares[VALID] / (shares[VALID] + shares[TEST] or 1))
        n_test = late_count - n_valid
        if relation_ids:
            notes.append("Later triples of the other relations stay in train.")
    split_ids = _assign_splits(order, group_sizes, n_valid, n_test)[group_ids]
    masks = {name: split_ids == index for index, name in enumerate(SPLITS)}
    result = replace(
        graph,
        train=triples[masks["train"]],
        valid=triples[masks["valid"]],
        test=triples[masks["test"]],
        weights=None if graph.weights is None else graph.weights[masks["train"]],
        held_out_weights={} if graph.weights is None else {name: graph.weights[masks[name]] for name in SPLITS[1:]},
        dates=None,
        held_out_relations=tuple(graph.vocabulary.relations["label"][relation_id] for relation_id in relation_ids),
    )
    notes += _describe_split(result, int(np.count_nonzero(is_eligible & ~masks["train"])), requested_count, seed, after)
    return replace(result, notes=(*graph.notes, *notes))


def merge_splits(graph: Graph) -> Graph:
    """Return `graph` with every triple in `train`. Stored negatives are dropped."""
    if not graph.is_split:
        return graph
    sizes = graph.vocabulary.n_entities, graph.vocabulary.n_relations
    triples = np.concatenate(list(graph.splits.values()))
    weights = None
    if graph.weights is not None:
        all_weights = np.concatenate([values for split in SPLITS if (values := graph.get_weights(split)) is not None])
        weights = merge_duplicates(pack_triples(triples, *sizes), all_weights, np.maximum)
    return replace(
        graph,
        train=deduplicate_triples(triples, *sizes),
        valid=create_empty_triples(),
        test=create_empty_triples(),
        weights=weights,
        held_out_weights={},
        stored_negatives={},
        dates=None,
    )


def parse_fractions(fractions: str | Sequence[float]) -> tuple[float, ...]:
    """Return three shares that sum to 1, from three numbers that sum to 1 or to 100.

    Raises:
        InvalidArgumentError: `fractions` is anything else, or the training share is 0.
    """
    values = re.split(r"[,/:\s]+", fractions.replace("%", "").strip()) if isinstance(fractions, str) else fractions
    try:
        numbers = [float(value) for value in values]
    except (ValueError, TypeError, OverflowError):
        numbers = []
    total = sum(numbers)
    is_normalized = min(abs(total - 1), abs(total / 100 - 1)) < 0.011
    if len(numbers) != 3 or min(numbers) < 0 or not numbers[0] > 0 or not is_normalized:
        raise InvalidArgumentError(
            "fractions must be the shares of train, valid and test, summing to 1 or 100, with train above 0, "
            f"such as 0.8,0.1,0.1; got {fractions!r}."
        )
    return tuple(number / total for number in numbers)


def _get_default_fractions(count: int) -> tuple[float, ...]:
    """A small graph needs a larger share for stable metrics. On a huge one, more triples would only slow ranking."""
    share = 0.1 if count < 20_000 else 0.05 if count < 200_000 else min(0.03, _MAX_DEFAULT_SPLIT_SIZE / count)
    return 1 - 2 * share, share, share


def _assign_shuffled_groups(graph: Graph, keep_twins: bool, seed: int) -> tuple[Ints, int]:
    """Return each triple's group id and the number of groups. A group is never divided, and ids are in random order."""
    triples, sizes = graph.train, (graph.vocabulary.n_entities, graph.vocabulary.n_relations)
    if keep_twins:
        keys = compute_group_keys(triples, find_redundant_relations(triples, *sizes), *sizes)
    else:
        keys, undirected = pack_triples(triples, *sizes), is_undirected(graph, triples)
        keys[undirected] = compute_group_keys(triples[undirected], [], *sizes)
    order = np.argsort(keys)
    starts = find_run_starts(keys[order])
    group_count = int(np.count_nonzero(starts))
    group_ids = keys  # reuses the memory
    group_ids[order] = np.random.default_rng(seed).permutation(group_count)[np.cumsum(starts) - 1]
    return group_ids, group_count


def _find_removable_groups(graph: Graph, group_ids: Ints, group_sizes: Ints, requested_count: int) -> Mask:
    """Return a mask of groups that can all be held out while every entity and relation still occurs in train."""
    triples, n_entities = graph.train, graph.vocabulary.n_entities
    is_removable = group_sizes > 0
    # Each entity and relation pins one of its groups to train: an ineligible one, or else its last.
    priority = np.where(is_removable[group_ids], group_ids, len(group_sizes))
    last_group = np.full(n_entities + graph.vocabulary.n_relations, -1)
    for members in _get_member_ids(triples, n_entities):
        np.maximum.at(last_group, members, priority)
    is_removable[last_group[(last_group >= 0) & (last_group < len(group_sizes))]] = False
    deficit = requested_count - int(group_sizes[is_removable].sum())
    if deficit > 0:
        _unpin_covered_groups(triples, group_ids, group_sizes, is_removable, deficit, n_entities)
    return is_removable


def _get_member_ids(triples: Triples, n_entities: int) -> list[Ints]:
    """Return the heads, tails and relations, with relations numbered after the entities."""
    return [triples[:, 0], triples[:, 2], triples[:, 1].astype(np.int64) + n_entities]


def _unpin_covered_groups(
    triples: Triples, group_ids: Ints, group_sizes: Ints, is_removable: Mask, deficit: int, n_entities: int
) -> None:
    """Set `is_removable` for pinned groups whose members occur in other pinned groups, up to `deficit` triples."""
    pinned = np.flatnonzero(~is_removable[group_ids])
    pinned = pinned[np.argsort(group_ids[pinned], kind="stable")]
    members = np.stack(_get_member_ids(triples[pinned], n_entities), axis=1)
    coverage = np.bincount(members.ravel())
    starts = np.flatnonzero(find_run_starts(group_ids[pinned]))
    stops = np.append(starts[1:], len(pinned))
    is_candidate = np.minimum.reduceat(coverage[members].min(axis=1), starts) > 1
    is_candidate &= group_sizes[group_ids[pinned[starts]]] > 0
    for start, stop in zip(starts[is_candidate].tolist(), stops[is_candidate].tolist(), strict=True):
        counts = Counter(members[start:stop].ravel().tolist())
        if all(coverage[member] > count for member, count in counts.items()):
            for member, count in counts.items():
                coverage[member] -= count
            is_removable[group_ids[pinned[start]]] = True
            deficit -= group_sizes[group_ids[pinned[start]]]
            if deficit <= 0:
                return


def _assign_splits(order: Ints, group_sizes: Ints, n_valid: int, n_test: int) -> NDArray[np.int8]:
    """Return each group's split. The groups in `order` fill valid, then test, and the two share any shortfall."""
    split_ids = np.full(len(group_sizes), TRAIN, np.int8)
    if not len(order) or not n_valid + n_test:
        return split_ids
    cumulative = np.cumsum(group_sizes[order])
    total = min(n_valid + n_test, int(cumulative[-1]))
    test_stop = min(len(order), max(int(np.searchsorted(cumulative, total, "right")), (n_valid > 0) + (n_test > 0)))
    valid_stop = int(np.searchsorted(cumulative, round(total * n_valid / (n_valid + n_test)), "right"))
    valid_stop = min(max(valid_stop, n_valid > 0), test_stop - (n_test > 0))
    split_ids[order[:valid_stop]] = VALID
    split_ids[order[valid_stop:test_stop]] = TEST if n_test else VALID
    return split_ids


def _describe_split(
    graph: Graph, held_out_count: int, requested_count: int | None, seed: int, after: object
) -> list[str]:
    reason = "would remove the last training triple of an entity or a relation"
    if not graph.is_split:
        return [f"Nothing can be held out: any triple {reason}."] if requested_count else []
    sizes = ", ".join(f"{len(triples):,} {name}" for name, triples in graph.splits.items())
    directions = " Undirected edges count once in each direction." if graph.undirected_relations else ""
    notes = [f"Split {f'with seed {seed}' if after is None else f'after {after}'}: {sizes}.{directions}"]
    if requested_count and held_out_count < 0.9 * requested_count - 2:
        notes.append(f"Only {held_out_count:,} of {requested_count:,} requested triples are held out: more {reason}.")
    if other_count := len(graph.valid) + len(graph.test) - held_out_count:
        notes.append(f"{other_count:,} triples of other relations restate the held-out ones, and were held out too.")
    return notes
