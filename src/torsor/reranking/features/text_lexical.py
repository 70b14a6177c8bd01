"""Lexical features: how the text of a query's entity, and of its neighbours, overlaps with a candidate's."""

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from torsor.devices.threads import Integer, compile_kernel
from torsor.graph.adjacency import Adjacency
from torsor.graph.arrays import expand_ranges
from torsor.graph.queries import Ids
from torsor.reranking.candidates import CandidateSet, SparseFeatures, select_best
from torsor.text.lexical import LexicalIndex, Measure, SparseRows

_SEARCHED = "words", "spelling", "mention", "mentioned"
_UNSEARCHED = "partial_mention", "partially_mentioned", "name_contains", "name_contained"
_CONTEXTS = "source", "answer", "candidate_neighbour", "query_neighbour"
SOURCES = (*_SEARCHED, "similar_answers")
COLUMNS = (
    *_SEARCHED,
    *_UNSEARCHED,
    "similar_answers",
    *(f"{name}_{context}_{statistic}" for statistic in ("best", "mean") for name in _SEARCHED for context in _CONTEXTS),
)
RELATIVE_COUNT = len(COLUMNS) - len(_SEARCHED) * len(_CONTEXTS)
_MAX_POSTINGS = 1500  # for one measure and one query
_MAX_CONTEXT_ENTITIES = 8
_VOTER_COUNT, _MAX_ANSWERS_PER_VOTER = 64, 16


def _list_measures(index: LexicalIndex) -> list[Measure]:
    """Return the measures of `_SEARCHED` and `_UNSEARCHED`."""
    asymmetric = index.mention, index.partial_mention, index.name_overlap
    return [index.words, index.spelling, *(x for measure in asymmetric for x in (measure, measure.transpose()))]


def search_entities(index: LexicalIndex, adjacency: Adjacency, queries: Int[np.ndarray, "n 2"]) -> list[SparseFeatures]:
    """Return the entities that each of `SOURCES` proposes, with their scores."""
    searches = [
        SparseFeatures(*_search(left.by_entity, right.by_term, queries[:, 0].copy()))
        for left, right in _list_measures(index)[: len(_SEARCHED)]
    ]
    return [*searches, _propagate_answers(adjacency, queries, searches[0])]


def _propagate_answers(adjacency: Adjacency, queries: np.ndarray, similarities: SparseFeatures) -> SparseFeatures:
    """Let the entities most similar to each query's entity vote for their own answers to the query."""
    similar, is_allowed = np.empty((len(queries), _VOTER_COUNT), np.int32), np.ones(adjacency.n_entities, bool)
    spans = map(slice, similarities.offsets[:-1], similarities.offsets[1:])
    scores = np.stack(
        [
            select_best(similarities.values[span].ravel(), similarities.entities[span], is_allowed, best)
            for span, best in zip(spans, similar, strict=True)
        ]
    )
    owners, ranks = np.nonzero((similar >= 0) & (similar != queries[:, :1]))
    groups = adjacency.find_groups(similar[owners, ranks], queries[owners, 1])
    starts, sizes = adjacency.group_offsets[groups], adjacency.get_group_sizes(groups)
    voters, edges = expand_ranges(starts, starts + np.minimum(sizes, _MAX_ANSWERS_PER_VOTER))
    weights = scores[owners, ranks][voters] ** 2 / np.sqrt(sizes[voters])
    entries = weights, (owners[voters], adjacency.members[edges])
    votes = scipy.sparse.csr_array(entries, (len(queries), adjacency.n_entities), np.float32)
    return SparseFeatures(votes.indptr.astype(np.int64), votes.indices.astype(np.int32), votes.data.reshape(-1, 1))


def compute_lexical_features(
    index: LexicalIndex, adjacency: Adjacency, candidates: CandidateSet, groups: Ids, votes: SparseFeatures
) -> Float[np.ndarray, "rows columns"]:
    """Return `COLUMNS` for a query (h, r, ?) and a candidate t. `votes` is the last result of `search_entities`.

    Each measure compares h with t. The searched ones also compare h with the sources x of (x, r, t) and with t's
    neighbours by any relation, and t with the answers of the query, which are `groups`, and with h's neighbours.
    """
    entities, relations = candidates.queries[:, 0].copy(), candidates.queries[candidates.owners, 1]
    source_groups = adjacency.find_groups(candidates.entities, adjacency.invert_relations(relations))

    def locate_edges(own_groups: Ids, ids: Ids) -> Int[np.ndarray, "n 2 2"]:
        starts = adjacency.group_offsets[own_groups], adjacency.group_offsets[adjacency.entity_offsets[ids]]
        sizes = adjacency.get_group_sizes(own_groups), adjacency.get_degrees(ids)
        return np.stack([np.stack(starts, 1), np.stack(sizes, 1)], 2)

    spans = locate_edges(groups, entities), locate_edges(source_groups, candidates.entities)
    no_spans = (np.zeros_like(span) for span in spans)
    arguments = entities, candidates.offsets, candidates.entities, adjacency.members
    searched, unsearched = (*arguments, *spans), (*arguments, *no_spans)
    results = [
        _compare(
            left.by_entity,
            right.by_entity,
            len(left.by_term.offsets),
            *(searched if i < len(_SEARCHED) else unsearched),
        )
        for i, (left, right) in enumerate(_list_measures(index))
    ]
    return np.hstack(
        [
            *(result[:, :1] for result in results),
            candidates.gather(votes, adjacency.n_entities),
            *(result[:, first : first + len(_CONTEXTS)] for first in (1, 5) for result in results[: len(_SEARCHED)]),
        ]
    )


@compile_kernel
def _search(terms: SparseRows, postings: SparseRows, entities: Ids) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Accumulate inner products through the inverted index. What rare terms leave of the budget goes to common ones."""
    offsets, reached = np.zeros(len(entities) + 1, np.int64), np.empty(len(entities) * _MAX_POSTINGS, np.int32)
    values, rows, row_count = np.empty((len(reached), 1), np.float32), np.full(len(terms.offsets), -1, np.int32), 0
    for query in range(len(entities)):
        budget, stop = _MAX_POSTINGS, terms.offsets[entities[query] + 1]
        for entry in range(terms.offsets[entities[query]], stop):
            start = postings.offsets[terms.columns[entry]]
            count = min(postings.offsets[terms.columns[entry] + 1] - start, budget // (stop - entry))
            budget -= count
            for posting in range(start, start + count):
                entity = postings.columns[posting]
                if rows[entity] < offsets[query]:
                    rows[entity], reached[row_count], values[row_count, 0] = row_count, entity, 0
                    row_count += 1
                values[rows[entity], 0] += terms.weights[entry] * postings.weights[posting]
        offsets[query + 1] = row_count
    return offsets, reached[:row_count], values[:row_count]


@compile_kernel
def _scatter_row(matrix: SparseRows, row: Integer, factor: float, dense: np.ndarray) -> None:
    for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
        dense[matrix.columns[entry]] = factor * matrix.weights[entry]


@compile_kernel
def _compare(
    left: SparseRows,
    right: SparseRows,
    term_count: int,
    entities: Ids,
    offsets: Ids,
    candidates: Ids,
    members: Ids,
    query_spans: np.ndarray,
    candidate_spans: np.ndarray,
) -> np.ndarray:
    """Return the similarity, its maximum over each of `_CONTEXTS`, and its mean. A span is a first edge and a count."""
    values, dense = np.zeros((len(candidates), 9), np.float32), np.zeros(term_count, np.float32)
    row_offsets, columns, weights = right

    def multiply_row(row: int) -> np.float32:
        total = np.float32(0)
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            total += dense[columns[entry]] * weights[entry]
        return total

    for query in range(len(entities)):
        _scatter_row(left, np.int64(entities[query]), 1.0, dense)
        for row in range(offsets[query], offsets[query + 1]):
            values[row, 0] = multiply_row(candidates[row])
            for kind in range(2):
                start, size = candidate_spans[row, kind, 0], candidate_spans[row, kind, 1]
                count = min(size, _MAX_CONTEXT_ENTITIES)
                for sample in range(count):
                    other = members[start + sample * size // count]
                    similarity = multiply_row(other) if other != entities[query] else np.float32(0)
                    values[row, 1 + 2 * kind] = max(values[row, 1 + 2 * kind], similarity)
                    values[row, 5 + 2 * kind] += similarity / count
        _scatter_row(left, np.int64(entities[query]), 0.0, dense)
        for kind in range(2):
            start, size = query_spans[query, kind, 0], query_spans[query, kind, 1]
            count = min(size, _MAX_CONTEXT_ENTITIES)
            for sample in range(count):
                other = members[start + sample * size // count]
                _scatter_row(left, np.int64(other), 1.0, dense)
                for row in range(offsets[query], offsets[query + 1]):
                    similarity = multiply_row(candidates[row]) if other != candidates[row] else np.float32(0)
                    values[row, 2 + 2 * kind] = max(values[row, 2 + 2 * kind], similarity)
                    values[row, 6 + 2 * kind] += similarity / count
                _scatter_row(left, np.int64(other), 0.0, dense)
    return values
