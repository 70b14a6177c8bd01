"""Rules with constants, counted at query time for a query (h, r, ?) and a candidate t.

On the query's side: r(X, t) <- s(X, c), for each property s(h, c). On the answer's side: r(h, Y) <- s(Y, c), for each
property s(t, c). A property is a group of the adjacency, and its members are the entities that have it.
"""

import numpy as np
from jaxtyping import Float, Int

from torsor.devices.threads import compile_kernel
from torsor.graph.adjacency import Adjacency
from torsor.graph.queries import Ids
from torsor.reranking.candidates import CandidateSet, SparseFeatures, select_best
from torsor.rules.table import PSEUDOCOUNT

QUERY_COLUMNS = (
    "query_squared_confidence_sum",
    "query_best_confidence",
    "query_mean_confidence",
    "query_property_count",
    "peer_similarity_sum",
    "peer_cubed_similarity_sum",
    "peer_best_similarity",
)
ANSWER_COLUMNS = (
    "answer_squared_confidence_sum",
    "answer_best_confidence",
    "answer_mean_confidence",
    "answer_property_share",
    "answer_similarity",
    "answer_squared_similarity_sum",
)
_QUERY_COLUMN_COUNT, _ANSWER_COLUMN_COUNT = len(QUERY_COLUMNS), len(ANSWER_COLUMNS)
_MAX_PROPERTIES, _MAX_MEMBERS, _MAX_ANSWERS, _PEER_COUNT = 256, 128, 128, 48
_VISITS_PER_BUDGET = 6


@compile_kernel
def _find_group(entity_offsets: Ids, group_relations: Ids, entity: int, relation: int) -> int:
    low, high = entity_offsets[entity], entity_offsets[entity + 1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if group_relations[middle] <= relation else (low, middle)
    return int(low) if low < high and group_relations[low] == relation else -1


def compute_query_features(adjacency: Adjacency, queries: Int[np.ndarray, "n 2"], budgets: Ids) -> SparseFeatures:
    """Return `QUERY_COLUMNS` for the answers of the entities that share a property with each query's entity."""
    limits = budgets[queries[:, 1]] * _VISITS_PER_BUDGET
    capacity = np.minimum(limits + (_MAX_MEMBERS + _PEER_COUNT) * _MAX_ANSWERS, adjacency.n_entities).sum()
    return SparseFeatures(*_count_query_side(adjacency, queries, limits, capacity))


@compile_kernel
def _count_query_side(
    adjacency: Adjacency, queries: np.ndarray, limits: Ids, capacity: int
) -> tuple[Ids, Ids, np.ndarray]:
    entity_offsets, group_offsets, members = adjacency.entity_offsets, adjacency.group_offsets, adjacency.members
    n_entities, memberships, relations = len(entity_offsets) - 1, adjacency.memberships, adjacency.group_relations
    offsets, reached = np.zeros(len(queries) + 1, np.int64), np.empty(capacity, np.int32)
    values, rows = np.empty((capacity, _QUERY_COLUMN_COUNT), np.float32), np.full(n_entities, -1, np.int32)
    supports, supported = np.zeros(n_entities, np.int32), np.empty(_MAX_MEMBERS * _MAX_ANSWERS + 1, np.int32)
    peers, similarities = np.empty(_MAX_PROPERTIES * _MAX_MEMBERS, np.int32), np.zeros(n_entities, np.float32)
    peer_scores, best_peers = np.empty(len(peers), np.float32), np.empty(_PEER_COUNT, np.int32)
    answer_groups, group_stamps = np.empty(n_entities, np.int32), np.full(n_entities, -1, np.int32)
    is_allowed, row_count = np.ones(n_entities, np.bool_), 0
    for query in range(len(queries)):
        source, relation, first_row, peer_count, visits = queries[query, 0], queries[query, 1], row_count, 0, 0
        first, last = group_offsets[entity_offsets[source]], group_offsets[entity_offsets[source + 1]]
        # Larger groups are sampled more thinly, so that the budget reaches all properties.
        property_count = min(last - first, _MAX_PROPERTIES)
        for index in range(property_count):
            group = memberships[first + index * (last - first) // property_count]
            start, size = group_offsets[group], group_offsets[group + 1] - group_offsets[group]
            limit = visits + 2 * (limits[query] - visits) // (property_count - index + 1)
            body_count, supported_count, rarity = 0, 0, np.float32(size) ** np.float32(-0.5)
            for edge in range(start, start + min(size, _MAX_MEMBERS)):
                peer = members[edge]
                if group_stamps[peer] != relation:
                    group_stamps[peer] = relation
                    answer_groups[peer] = _find_group(entity_offsets, relations, peer, relation)
                if peer == source or answer_groups[peer] < 0:
                    continue
                if similarities[peer] == 0:
                    peers[peer_count] = peer
                    peer_count += 1
                similarities[peer] += rarity
                if visits >= limit:
                    continue
                body_count += 1
                first_answer = group_offsets[answer_groups[peer]]
                last_answer = min(group_offsets[answer_groups[peer] + 1], first_answer + _MAX_ANSWERS)
                visits += last_answer - first_answer
                for answer_edge in range(first_answer, last_answer):
                    answer = members[answer_edge]
                    supported[supported_count] = answer
                    supported_count += supports[answer] == 0
                    supports[answer] += 1
            for position in range(supported_count):
                answer = supported[position]
                if rows[answer] < first_row:
                    rows[answer], reached[row_count] = row_count, answer
                    for column in range(_QUERY_COLUMN_COUNT):
                        values[row_count, column] = 0
                    row_count += 1
                row, confidence = rows[answer], np.float32(supports[answer] / (body_count + PSEUDOCOUNT))
                supports[answer] = 0
                values[row, 0] += confidence * confidence
                values[row, 1] = max(values[row, 1], confidence)
                values[row, 2] += confidence / property_count
                values[row, 3] += 1
        for index in range(peer_count):
            peer = peers[index]
            degree = group_offsets[entity_offsets[peer + 1]] - group_offsets[entity_offsets[peer]]
            peer_scores[index], similarities[peer] = similarities[peer] / np.sqrt(degree * property_count), 0
        best_scores = select_best(peer_scores[:peer_count], peers[:peer_count], is_allowed, best_peers)
        for index in range(min(peer_count, _PEER_COUNT)):
            group, similarity = answer_groups[best_peers[index]], best_scores[index]
            for edge in range(group_offsets[group], min(group_offsets[group + 1], group_offsets[group] + _MAX_ANSWERS)):
                answer = members[edge]
                if rows[answer] < first_row:
                    rows[answer], reached[row_count] = row_count, answer
                    for column in range(_QUERY_COLUMN_COUNT):
                        values[row_count, column] = 0
                    row_count += 1
                values[rows[answer], 4] += similarity
                values[rows[answer], 5] += similarity**3
                values[rows[answer], 6] = max(values[rows[answer], 6], similarity)
        offsets[query + 1] = row_count
    return offsets, reached[:row_count], values[:row_count]


def compute_answer_features(
    adjacency: Adjacency, candidates: CandidateSet, groups: Ids
) -> Float[np.ndarray, "rows columns"]:
    """Return `ANSWER_COLUMNS`: how the candidates' properties occur among the known answers, which are `groups`."""
    return _count_answer_side(adjacency, groups, candidates.offsets, candidates.entities)


@compile_kernel
def _count_answer_side(adjacency: Adjacency, groups: Ids, offsets: Ids, candidates: Ids) -> np.ndarray:
    entity_offsets, group_offsets, members = adjacency.entity_offsets, adjacency.group_offsets, adjacency.members
    memberships, values = adjacency.memberships, np.zeros((len(candidates), _ANSWER_COLUMN_COUNT), np.float32)
    shared = np.zeros((len(group_offsets), 2), np.float32)  # by property: the confidence, and a cosine term
    touched = np.empty(_MAX_ANSWERS * _MAX_PROPERTIES + 1, np.int32)
    for query in range(len(groups)):
        if groups[query] < 0:
            continue
        start, size = group_offsets[groups[query]], group_offsets[groups[query] + 1] - group_offsets[groups[query]]
        sample_size, touched_count = min(size, _MAX_ANSWERS), 0
        for edge in range(start, start + sample_size):
            first, last = group_offsets[entity_offsets[members[edge]]], group_offsets[entity_offsets[members[edge] + 1]]
            norm = 1 / np.sqrt(np.float32(min(last - first, _MAX_PROPERTIES)))
            for index in range(first, min(last, first + _MAX_PROPERTIES)):
                group = touched[touched_count] = memberships[index]
                touched_count += shared[group, 0] == 0
                shared[group, 0] += 1
                shared[group, 1] += norm
        for index in range(touched_count):
            group = touched[index]
            group_size = group_offsets[group + 1] - group_offsets[group]
            shared[group, 0] = min(shared[group, 0] * size / sample_size, group_size) / (group_size + PSEUDOCOUNT)
            shared[group, 1] /= np.sqrt(group_size) * sample_size
        for row in range(offsets[query], offsets[query + 1]):
            first, last = (
                group_offsets[entity_offsets[candidates[row]]],
                group_offsets[entity_offsets[candidates[row] + 1]],
            )
            count = min(last - first, _MAX_PROPERTIES)
            squared_sum = best = total = shared_count = cosine = squared_cosine = np.float32(0)
            for index in range(first, first + count):
                confidence, term = shared[memberships[index], 0], shared[memberships[index], 1]
                squared_sum, best, total = (
                    squared_sum + confidence * confidence,
                    max(best, confidence),
                    total + confidence,
                )
                shared_count += np.float32(confidence > 0)
                cosine, squared_cosine = cosine + term, squared_cosine + term * term
            count = max(count, 1)
            values[row, 0], values[row, 1], values[row, 2] = squared_sum, best, total / count
            values[row, 3], values[row, 4], values[row, 5] = (
                shared_count / count,
                cosine / np.sqrt(count),
                squared_cosine,
            )
        for index in range(touched_count):
            shared[touched[index], 0] = shared[touched[index], 1] = 0
    return values
