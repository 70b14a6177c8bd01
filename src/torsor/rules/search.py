"""A breadth-first search for degree-weighted path counts, with bounded work for every query.

Paths with the same relations are merged, as in a product of sparse matrices: a *state* is an entity with the summed
weight of the paths that reach it, and a *segment* holds the states of one relation sequence. At each depth the search
follows at most `budget` edges, in order of the best rule that they lead to, their weight and their cost.
"""

from typing import NamedTuple

import numpy as np

from torsor.devices.threads import Integer, compile_kernel
from torsor.graph.adjacency import Adjacency
from torsor.rules.table import KNOT_COUNT, Trie

UNGUIDED = -2  # the trie node of a search that follows every relation
_PRIORITY_BINS = 512


class Workspace(NamedTuple):
    """The result of one search, and scratch arrays. Each thread has its own."""

    entities: np.ndarray  # by state
    weights: np.ndarray
    predecessors: np.ndarray  # the entity before, or −1 if paths differ in it
    segment_offsets: np.ndarray  # by segment, into the states
    nodes: np.ndarray
    codes: np.ndarray
    lengths: np.ndarray
    state_indices: np.ndarray  # by entity
    tasks: np.ndarray  # rows of (state, group, priority bin, the branch's previous task)
    branches: np.ndarray  # rows of (trie node, code, last task)
    by_relation: np.ndarray  # rows of (parent's stamp, trie node, branch)
    histogram: np.ndarray


def create_workspace(adjacency: Adjacency, trie: Trie) -> Workspace:
    """Allocate the arrays that `search_paths` needs under the largest budget of `trie`."""
    budget = int(trie.budgets.max())
    capacity = budget * trie.max_length + 2
    return Workspace(
        entities=np.empty(capacity, np.int32),
        weights=np.empty(capacity, np.float32),
        predecessors=np.empty(capacity, np.int32),
        segment_offsets=np.empty(capacity, np.int64),
        nodes=np.empty(capacity, np.int64),
        codes=np.empty(capacity, np.int64),
        lengths=np.empty(capacity, np.int32),
        state_indices=np.zeros(adjacency.n_entities, np.int32),
        tasks=np.empty((budget, 4), np.int32),
        branches=np.empty((budget, 3), np.int64),
        by_relation=np.empty((2 * adjacency.n_relations, 3), np.int64),
        histogram=np.empty(_PRIORITY_BINS, np.int64),
    )


@compile_kernel
def get_priority_bin(priority: float) -> int:
    """Return a bin from 0 to 511 that rises by two for each doubling of the positive `priority`."""
    return int(np.float32(priority).view(np.int32) >> 22)


@compile_kernel
def find_cutoff(histogram: np.ndarray, budget: Integer) -> tuple[int, int]:
    """Return the highest bin whose cost does not fit in `budget` after all higher ones, and what they leave for it."""
    for cutoff in range(len(histogram) - 1, -1, -1):
        if histogram[cutoff] > budget:
            return cutoff, int(budget)
        budget -= histogram[cutoff]
    return -1, 0


@compile_kernel
def locate_knot(weight: float) -> tuple[int, float]:
    """Return the knot below a path weight, and the interpolation share of the next knot."""
    position = (float(np.float32(weight).view(np.int32)) * 2.0**-23 - 127) / 2 + KNOT_COUNT - 2
    position = min(max(position, 0.0), KNOT_COUNT - 1.001)
    return int(position), position - int(position)


@compile_kernel
def _list_tasks(
    adjacency: Adjacency, trie: Trie, work: Workspace, first_segment: Integer, last_segment: Integer, budget: int
) -> int:
    """List the groups that the segments' states could follow, linked by branch. Return the number of branches."""
    entity_offsets, group_offsets = adjacency.entity_offsets, adjacency.group_offsets
    entities, weights, offsets, nodes = work.entities, work.weights, work.segment_offsets, work.nodes
    histogram, tasks, branches, by_relation = work.histogram, work.tasks, work.branches, work.by_relation
    child_offsets, priorities, group_relations = trie.child_offsets, trie.priorities, adjacency.group_relations
    histogram[:] = 0
    for segment in range(first_segment, last_segment):
        node = nodes[segment]
        if node == UNGUIDED or child_offsets[node + 1] > child_offsets[node]:
            priority = 1.0 if node == UNGUIDED else priorities[node] ** 2
            for state in range(offsets[segment], offsets[segment + 1]):
                cost = entity_offsets[entities[state] + 1] - entity_offsets[entities[state]]
                histogram[get_priority_bin(priority * weights[state])] += cost
    cutoff, remainder = find_cutoff(histogram, budget)
    histogram[:] = 0
    task_count = branch_count = 0
    for segment in range(first_segment, last_segment):
        node, priority = nodes[segment], 1.0
        if node != UNGUIDED:
            if child_offsets[node + 1] == child_offsets[node]:
                continue
            priority = priorities[node] ** 2
            for child in range(child_offsets[node], child_offsets[node + 1]):
                step = trie.last_steps[child]
                by_relation[step, 0], by_relation[step, 1], by_relation[step, 2] = segment, child, -1
        for state in range(offsets[segment], offsets[segment + 1]):
            start, stop = entity_offsets[entities[state]], entity_offsets[entities[state] + 1]
            state_bin = get_priority_bin(priority * weights[state])
            if state_bin < cutoff:
                continue
            if state_bin == cutoff:
                stop = min(stop, start + remainder)
                remainder -= stop - start
            for group in range(start, stop):
                step = group_relations[group]
                if by_relation[step, 0] != segment:
                    if node != UNGUIDED:
                        continue
                    by_relation[step, 0], by_relation[step, 1], by_relation[step, 2] = segment, UNGUIDED, -1
                child, branch = by_relation[step, 1], by_relation[step, 2]
                if branch < 0:
                    branch = by_relation[step, 2] = branch_count
                    branches[branch, 0], branches[branch, 2] = child, -1
                    branches[branch, 1] = work.codes[segment] * (len(by_relation) + 1) + step + 1
                    branch_count += 1
                size = group_offsets[group + 1] - group_offsets[group]
                task_priority = 1.0 if child == UNGUIDED else priorities[child] ** 2
                task_bin = get_priority_bin(task_priority * weights[state] / size)
                histogram[task_bin] += size
                tasks[task_count, 0], tasks[task_count, 1] = state, group
                tasks[task_count, 2], tasks[task_count, 3] = task_bin, branches[branch, 2]
                branches[branch, 2] = task_count
                task_count += 1
    return branch_count


@compile_kernel
def search_paths(
    adjacency: Adjacency,
    trie: Trie,
    work: Workspace,
    source: int,
    relation: int,
    node: Integer,
    hidden: tuple[Integer, Integer],
) -> int:
    """Search from `source` below the trie's `node`, and return the number of segments; the first is the source.

    No path returns to the source or to the entity just before. `hidden` is a range of the source's edges to skip.
    """
    group_offsets, members, edge_weights = adjacency.group_offsets, adjacency.members, adjacency.edge_weights
    entities, weights, predecessors = work.entities, work.weights, work.predecessors
    offsets, state_indices, tasks, branches = work.segment_offsets, work.state_indices, work.tasks, work.branches
    entities[0], weights[0], predecessors[0] = source, 1.0, -1
    offsets[0], offsets[1], work.nodes[0], work.codes[0], work.lengths[0] = 0, 1, node, relation + 1, 0
    work.by_relation[:, 0] = -1
    first_segment, segment_count, state_count, budget = np.int64(0), np.int64(1), 1, trie.budgets[relation]
    for length in range(1, 1 if node == -1 else trie.max_length + 1):
        branch_count = _list_tasks(adjacency, trie, work, first_segment, segment_count, budget)
        cutoff, remainder = find_cutoff(work.histogram, budget)
        first_segment = segment_count
        for branch in range(branch_count):
            first_state, task = state_count, branches[branch, 2]
            while task >= 0:
                state, group, task_bin, task = tasks[task, 0], tasks[task, 1], tasks[task, 2], tasks[task, 3]
                if task_bin < cutoff:
                    continue
                start, stop = group_offsets[group], group_offsets[group + 1]
                if task_bin == cutoff:
                    stop = min(stop, start + remainder)
                    remainder -= stop - start
                entity, predecessor, weight = entities[state], predecessors[state], weights[state]
                for edge in range(start, stop):
                    target = members[edge]
                    if target == source or target == entity or target == predecessor or hidden[0] <= edge < hidden[1]:  # noqa: SIM109
                        continue
                    index = state_indices[target]
                    if first_state <= index < state_count and entities[index] == target:
                        weights[index] += weight * edge_weights[edge]
                        predecessors[index] = -1
                    else:
                        state_indices[target], entities[state_count] = state_count, target
                        weights[state_count], predecessors[state_count] = weight * edge_weights[edge], entity
                        state_count += 1
            if state_count > first_state:
                work.nodes[segment_count], work.codes[segment_count] = branches[branch, 0], branches[branch, 1]
                work.lengths[segment_count] = length
                segment_count += 1
                offsets[segment_count] = state_count
    return int(segment_count)
