"""Mines rules in two passes over training queries whose answers are hidden in turn.

The first pass searches without guidance and proposes the paths that reach hidden answers. The second searches along
the proposals exactly as inference does, and counts how often each rule is right.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from torsor.devices.threads import Integer, compile_kernel, map_in_threads
from torsor.graph import Graph
from torsor.graph.adjacency import Adjacency
from torsor.graph.arrays import expand_ranges
from torsor.graph.queries import Ids
from torsor.rules.search import UNGUIDED, Workspace, create_workspace, locate_knot, search_paths
from torsor.rules.table import (
    KNOT_COUNT,
    MIN_SUPPORT,
    PSEUDOCOUNT,
    RuleTable,
    Trie,
    add_prefixes,
    build_trie,
    estimate_confidences,
    get_max_encodable_length,
)

PARTITION_COUNT = 4  # of the query entities, by id; a partition's queries can be scored with the others' counts
_MAX_ROUNDS = 4  # a query's answers are hidden in this many parts
_DEFAULT_BUDGET, MAX_BUDGET = 4096, 1 << 17
_PROPOSAL_STATES, _COUNTING_STATES = 1.2e8, 8e8  # visited by each pass, whatever the size of the graph
_PILOT_QUERIES, _BLOCK_QUERIES, _MAX_HITS_PER_QUERY = 256, 1024, 512
_MAX_RULES = 300_000
_PATHS_PER_ENTITY = 8000  # the maximum length is the one at which an entity of mean degree has this many paths
_MIN_LENGTH, _MAX_LENGTH = 3, 6

# Rows of (entity, directed relation, group, first hidden edge, end of the hidden edges, the group's round count).
type Rounds = Int[np.ndarray, "n 6"]


class MinedRules(NamedTuple):
    table: RuleTable
    # For each partition, the confidences that the other partitions' counts give.
    held_out_confidences: Float[np.ndarray, "partitions nodes knots+1"]


def mine_rules(graph: Graph, relations: Sequence[int] | None = None) -> RuleTable:
    """Mine the rules of `graph.train` for the tail queries of `relations`, or for every query."""
    shares = np.sqrt(np.tile(graph.index.relation_counts, 2))
    if relations is not None:
        shares *= np.isin(np.arange(len(shares)), relations)
    return mine_partitioned_rules(graph.index.adjacency, shares, effort=1.0 if relations is None else 0.1).table


def mine_partitioned_rules(
    adjacency: Adjacency, shares: Float[np.ndarray, " directed_relations"], effort: float = 1.0
) -> MinedRules:
    """Mine rules, dividing the work among the directed relations in proportion to `shares`.

    `effort` scales the work. A relation with more work than its queries can use gets a larger search budget.
    """
    rounds = _list_rounds(adjacency, shares)
    available = np.bincount(rounds[:, 1], minlength=len(shares))
    work_per_query = effort * _COUNTING_STATES * shares / max(shares.sum(), 1e-9) / np.maximum(available, 1)
    budgets = np.clip(work_per_query / _MIN_LENGTH, _DEFAULT_BUDGET, MAX_BUDGET).astype(np.int64)
    mean_degree = len(adjacency.members) / np.count_nonzero(np.diff(adjacency.entity_offsets))
    max_length = int(np.clip(np.log(_PATHS_PER_ENTITY) / np.log(max(mean_degree, 2)), _MIN_LENGTH, _MAX_LENGTH))
    max_length = min(max_length, get_max_encodable_length(adjacency.n_relations))
    return _mine_rounds(adjacency, rounds, budgets, max_length, effort)


def recount_rules(
    table: RuleTable, adjacency: Adjacency, shares: Float[np.ndarray, " directed_relations"], effort: float
) -> RuleTable:
    """Mine `adjacency` under the search limits of `table`, so that the rules can replace it in a fitted reranker.

    `shares` and `effort` are those of `mine_partitioned_rules`.
    """
    return _mine_rounds(adjacency, _list_rounds(adjacency, shares), table.budgets, table.max_length, effort).table


def _mine_rounds(adjacency: Adjacency, rounds: Rounds, budgets: Ids, max_length: int, effort: float) -> MinedRules:
    radix = len(budgets) + 1
    unguided = build_trie(np.zeros(0, np.int64), np.zeros(0), budgets, max_length)
    pilot = _propose_block(adjacency, unguided, create_workspace(adjacency, unguided), rounds[:_PILOT_QUERIES])
    states_per_query = 1 + pilot[1] / max(len(rounds[:_PILOT_QUERIES]), 1)
    proposals = _propose_rules(adjacency, unguided, rounds[: int(effort * _PROPOSAL_STATES / states_per_query) + 1])
    codes = add_prefixes(proposals["code"].to_numpy(), radix)
    precisions = np.zeros(len(codes), np.float32)
    precisions[np.searchsorted(codes, proposals["code"].to_numpy())] = proposals["precision"].to_numpy()
    trie = build_trie(codes, precisions, budgets, max_length)

    counted = rounds[: int(effort * _COUNTING_STATES / states_per_query) + 1]
    counted = counted[np.argsort(counted[:, 1], kind="stable")]
    partitions = [counted[counted[:, 0] % PARTITION_COUNT == partition] for partition in range(PARTITION_COUNT)]
    counts = np.stack(
        list(
            map_in_threads(
                lambda part: _count_pairs(adjacency, trie, create_workspace(adjacency, trie), part), partitions
            )
        )
    )
    is_rule = counts[:, :, 1].sum((0, 2)).round() >= MIN_SUPPORT
    rows = np.searchsorted(codes, add_prefixes(codes[is_rule], radix))
    counts = counts[:, rows]
    total = counts.sum(0)
    table = RuleTable(
        codes[rows],
        support=total[:, 1].sum(1).round(),
        pairs=total.sum((1, 2)).round(),
        confidences=estimate_confidences(total).astype(np.float16).astype(np.float32),
        budgets=budgets,
        max_length=max_length,
    )
    return MinedRules(table, np.stack([estimate_confidences(total - own) for own in counts]))


def _list_rounds(adjacency: Adjacency, shares: Float[np.ndarray, " directed_relations"]) -> Rounds:
    """List every round of every group, ordered so that any prefix samples the relations in proportion to `shares`."""
    groups = np.flatnonzero(shares[adjacency.group_relations] > 0)
    round_counts = np.minimum(adjacency.get_group_sizes(groups), _MAX_ROUNDS)
    owners, indices = expand_ranges(np.zeros_like(round_counts), round_counts)
    order = np.random.default_rng(0).permutation(len(owners))
    groups, round_counts, indices = groups[owners[order]], round_counts[owners[order]], indices[order]
    entities, relations = np.divmod(adjacency.group_keys[groups], len(shares))
    starts, sizes = adjacency.group_offsets[groups], adjacency.get_group_sizes(groups)
    hidden = [starts + sizes * (indices + offset) // round_counts for offset in (0, 1)]
    turns = pl.DataFrame({"relation": relations}).select(pl.int_range(pl.len()).over("relation")).to_series().to_numpy()
    rounds = np.stack([entities, relations, groups, *hidden, round_counts], 1)
    return rounds[np.argsort(turns / shares[relations], kind="stable")]


def _propose_rules(adjacency: Adjacency, unguided: Trie, rounds: Rounds) -> pl.DataFrame:
    """Return the `code` of each path that reached hidden answers often enough, with an optimistic `precision`."""

    def propose(start: int) -> pl.DataFrame:
        work = create_workspace(adjacency, unguided)
        hits = _propose_block(adjacency, unguided, work, rounds[start : start + _BLOCK_QUERIES])[0]
        return pl.DataFrame(hits, ["code", "support", "pairs"], orient="row").group_by("code").sum()

    hits = pl.concat(map_in_threads(propose, range(0, max(len(rounds), 1), _BLOCK_QUERIES))).group_by("code").sum()
    rules = hits.filter(pl.col("support") >= MIN_SUPPORT)
    rules = rules.with_columns(precision=pl.col("support") / (pl.col("pairs") + PSEUDOCOUNT))
    return rules.sort(-pl.col("support") * pl.col("precision"), "code").head(_MAX_RULES)


@compile_kernel
def _label_answers(adjacency: Adjacency, labels: np.ndarray, row: Ids, visible: Integer, hidden: Integer) -> None:
    for edge in range(adjacency.group_offsets[row[2]], adjacency.group_offsets[row[2] + 1]):
        labels[adjacency.members[edge]] = hidden if row[3] <= edge < row[4] else visible


@compile_kernel
def _propose_block(adjacency: Adjacency, trie: Trie, work: Workspace, rounds: Rounds) -> tuple[np.ndarray, int]:
    """Return rows of (code, hidden answers reached, entities reached), and the number of states visited."""
    hits, hit_count, state_count = np.empty((len(rounds) * _MAX_HITS_PER_QUERY, 3), np.int64), 0, 0
    labels, entities, offsets = np.zeros(len(work.state_indices), np.int8), work.entities, work.segment_offsets
    for index in range(len(rounds)):
        row = rounds[index]
        segment_count = search_paths(adjacency, trie, work, row[0], row[1], np.int64(UNGUIDED), (row[3], row[4]))
        state_count += offsets[segment_count]
        _label_answers(adjacency, labels, row, np.int64(0), np.int64(1))
        for segment in range(1, segment_count):
            support = 0
            for state in range(offsets[segment], offsets[segment + 1]):
                support += labels[entities[state]]
            if support and hit_count < (index + 1) * _MAX_HITS_PER_QUERY:
                hits[hit_count, 0], hits[hit_count, 1] = work.codes[segment], support
                hits[hit_count, 2] = offsets[segment + 1] - offsets[segment]
                hit_count += 1
        _label_answers(adjacency, labels, row, np.int64(0), np.int64(0))
    return hits[:hit_count], state_count


@compile_kernel
def _count_pairs(adjacency: Adjacency, trie: Trie, work: Workspace, rounds: Rounds) -> np.ndarray:
    """Count, for each node and knot, the pairs that the relation does not link (0) and links (1)."""
    counts = np.zeros((len(trie.last_steps), 2, KNOT_COUNT), np.float32)
    labels, entities, offsets = np.zeros(len(work.state_indices), np.int8), work.entities, work.segment_offsets
    for row in rounds:
        segment_count = search_paths(adjacency, trie, work, row[0], row[1], trie.roots[row[1]], (row[3], row[4]))
        _label_answers(adjacency, labels, row, np.int64(-1), np.int64(1))
        for segment in range(1, segment_count):
            node = work.nodes[segment]
            for state in range(offsets[segment], offsets[segment + 1]):
                label = labels[entities[state]]
                if label >= 0:
                    # An answer is hidden in one round, but an unlinked pair is reached in all of them.
                    count, (knot, share) = 1.0 if label else 1 / row[5], locate_knot(work.weights[state])
                    counts[node, label, knot] += count * (1 - share)
                    counts[node, label, knot + 1] += count * share
        _label_answers(adjacency, labels, row, np.int64(0), np.int64(0))
    return counts
