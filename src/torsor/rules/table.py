"""Rules of the form relation(X, Y) <- a path from X to Y, stored as a trie over the path's relations."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from torsor.graph.queries import Ids

PSEUDOCOUNT = 5  # confidence = support / (pairs + PSEUDOCOUNT)
MIN_SUPPORT = 2
KNOT_COUNT = 8  # path weights 4**-6, 4**-5, ..., 4, at which a rule's confidence is estimated
_KNOT_PSEUDOCOUNT = 8  # shrinks a knot's confidence towards the rule's own


class Trie(NamedTuple):
    """The arrays that guide the path search. A node is a rule, or a prefix of one."""

    roots: Int[np.ndarray, " directed_relations"]  # −1 for a relation without rules
    child_offsets: Int[np.ndarray, " nodes+1"]
    last_steps: Int[np.ndarray, " nodes"]
    priorities: Float[np.ndarray, " nodes"]  # the highest confidence in each node's subtree
    budgets: Int[np.ndarray, " directed_relations"]  # edges that a query may follow at each depth
    max_length: int


@dataclass(frozen=True, eq=False)
class RuleTable:
    """A rule's *code* has its directed relation and then each step, plus one, as digits in base `radix`.

    `codes` is sorted and contains every prefix of its members, so the children of a node are contiguous.
    """

    codes: Int[np.ndarray, " nodes"]
    support: Float[np.ndarray, " nodes"]  # pairs that both the path and the relation link
    pairs: Float[np.ndarray, " nodes"]  # pairs that the path links, among entities that have the relation
    confidences: Float[np.ndarray, "nodes knots+1"]  # at each knot of the path weight, and overall
    budgets: Int[np.ndarray, " directed_relations"]
    max_length: int

    @property
    def radix(self) -> int:
        return len(self.budgets) + 1

    @functools.cached_property
    def trie(self) -> Trie:
        return build_trie(self.codes, self.confidences.max(1, initial=0), self.budgets, self.max_length)

    def find_rows(self, codes: Ids) -> Ids:
        """Return the row of each of `codes` that is a rule with enough support, or −1."""
        if not len(self.codes):
            return np.full(len(codes), -1)
        rows = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        return np.where((self.codes[rows] == codes) & (self.support[rows] >= MIN_SUPPORT), rows, -1)

    def remap_relations(self, relation_ids: Ids, n_relations: int) -> "RuleTable":
        """Return the rules under a vocabulary of `n_relations` in which relation r has id `relation_ids[r]` or −1."""
        if np.array_equal(relation_ids, np.arange(n_relations)):
            return self
        directed = np.concatenate([relation_ids, np.where(relation_ids < 0, -1, relation_ids + n_relations)])
        radix, max_length = 2 * n_relations + 1, min(self.max_length, get_max_encodable_length(n_relations))
        remainders, codes, is_kept = self.codes, np.zeros_like(self.codes), np.ones(len(self.codes), bool)
        for position in range(max_length + 1):
            remainders, digits = np.divmod(remainders, self.radix)
            is_kept &= (digits == 0) | (directed[digits - 1] >= 0)
            codes += np.where(digits > 0, directed[digits - 1].astype(np.int64) + 1, 0) * radix**position
        rows = np.flatnonzero(is_kept & (remainders == 0))
        rows = rows[np.argsort(codes[rows])]
        budgets = np.full(2 * n_relations, self.budgets.min())
        budgets[directed[directed >= 0]] = self.budgets[directed >= 0]
        columns = codes[rows], self.support[rows], self.pairs[rows], self.confidences[rows]
        return RuleTable(*columns, budgets, max_length)


def get_max_encodable_length(n_relations: int) -> int:
    """Return the longest path whose code fits in 63 bits."""
    return int(62 / np.log2(2 * n_relations + 1)) - 1


def add_prefixes(codes: Ids, radix: int) -> Ids:
    """Return `codes` and all their prefixes, sorted and distinct."""
    levels = [codes]
    while len(levels[-1]):
        levels.append(np.unique(levels[-1][levels[-1] >= radix] // radix))
    return np.unique(np.concatenate(levels))


def build_trie(codes: Ids, confidences: Float[np.ndarray, " nodes"], budgets: Ids, max_length: int) -> Trie:
    """Build the trie of sorted, prefix-closed `codes`, with priorities from the nodes' `confidences`."""
    radix = len(budgets) + 1
    parent_codes, digits = np.divmod(codes, radix)
    child_offsets = np.append(np.searchsorted(parent_codes, codes), len(codes))
    roots = np.full(len(budgets), -1)
    roots[digits[parent_codes == 0] - 1] = np.flatnonzero(parent_codes == 0)
    priorities, parents = confidences.astype(np.float32), np.flatnonzero(np.diff(child_offsets))
    for _ in range(max_length if len(parents) else 0):
        priorities[parents] = np.maximum(priorities[parents], np.maximum.reduceat(priorities, child_offsets[parents]))
    return Trie(roots, child_offsets, (digits - 1).astype(np.int32), priorities, budgets.astype(np.int64), max_length)


def estimate_confidences(counts: Float[np.ndarray, "nodes 2 knots"]) -> Float[np.ndarray, "nodes knots+1"]:
    """Return the confidence at each knot and overall, from counts of unlinked (0) and linked (1) pairs."""
    support, pairs = counts[:, 1], counts.sum(1)
    total_support = support.sum(1, keepdims=True)
    overall = total_support / (pairs.sum(1, keepdims=True) + PSEUDOCOUNT)
    by_knot = (support + _KNOT_PSEUDOCOUNT * overall) / (pairs + _KNOT_PSEUDOCOUNT)
    return np.hstack([by_knot, overall], dtype=np.float32) * (total_support.round() >= MIN_SUPPORT)
