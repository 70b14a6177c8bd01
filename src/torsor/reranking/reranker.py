"""The `Ranker` that reorders each query's candidates by their features."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import cast

import numpy as np
from jaxtyping import Float, Int

from torsor.devices.threads import map_in_threads
from torsor.embeddings.extrapolation import EntityOrigins
from torsor.embeddings.model import EmbeddingModel
from torsor.graph.arrays import find_sorted_indices
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples, find_distinct_queries
from torsor.io.components import Component
from torsor.ranking.protocol import CandidateGroups, Ranker
from torsor.reranking.candidates import CandidateSet, select_best
from torsor.reranking.extraction import FeatureBlock, FeatureExtractor, partition_queries
from torsor.reranking.features.degrees import get_degree_model
from torsor.reranking.shortlists import (
    Shortlist,
    ShortlistCache,
    build_shortlists,
    measure_embedding_range,
    pad_shortlists,
)
from torsor.reranking.state import RerankerState

_CHUNK_QUERIES, _CHUNK_ROWS, _CHUNK_SCORES = 4096, 1 << 13, 1 << 22

# The reranker that wrote each component, so that a model that was just trained keeps its indexes and shortlists.
_RERANKERS_BY_COMPONENT: weakref.WeakKeyDictionary[Component, "Reranker"] = weakref.WeakKeyDictionary()


def extract_features(
    extractor: FeatureExtractor, embedding: EmbeddingModel, queries: Triples, allowed: Ids, is_structural: bool = False
) -> tuple[FeatureBlock, Float[np.ndarray, "queries 2"]]:
    """Return the features of a block from `partition_queries`, and the embedding's range for `build_shortlists`.

    With `is_structural`, the embedding proposes no candidates and gives no features.
    """
    scores = np.require(embedding.score_all(queries, allowed), requirements=["C", "W"])
    block = extractor.extract(queries, allowed, None if is_structural else scores)
    return block, measure_embedding_range(extractor.adjacency, block.candidates, allowed, scores)


class Reranker(Ranker):
    """Gives each query one order of all entities: its reranked candidates, then the rest in the embedding's order.

    The order depends on the query and the training split alone, not on the filter, the requested candidates or the
    other queries. Scores compare only within a query. The class is thread-safe.

    `origins` applies when the graph is not the one that `state` was fitted on. The structural networks then rank the
    queries of its unanchored entities.
    """

    def __init__(
        self,
        embedding: EmbeddingModel,
        state: RerankerState,
        extractor: FeatureExtractor | None = None,
        out_of_fold: bool = False,
        origins: EntityOrigins | None = None,
    ) -> None:
        self.embedding, self.state, self.rules, self.validation = embedding, state, state.rules, state.validation
        self.cache, self._out_of_fold, self._origins = ShortlistCache(), out_of_fold, origins
        self._constraints = embedding.graph.index.type_constraints
        self._created_extractor, self._extractor_lock = extractor, threading.Lock()

    @property
    def _extractor(self) -> FeatureExtractor:
        """Created on first use, because it takes most of a cold start and `explain` reads only the rules."""
        with self._extractor_lock:
            if self._created_extractor is None:
                state, degree_model = self.state, get_degree_model(self.embedding.graph)
                self._created_extractor = FeatureExtractor(
                    degree_model, state.rules, state.relations, self.embedding, text=state.text
                )
            return self._created_extractor

    @classmethod
    def from_component(cls, embedding: EmbeddingModel, component: Component) -> "Reranker":
        """Return the saved reranker over `embedding`, which may have been refitted or updated since."""
        source = _RERANKERS_BY_COMPONENT.get(component)
        if source is not None and source.embedding is embedding:
            return source
        return cls(embedding, RerankerState.from_component(component, embedding.vocabulary))

    def to_component(self) -> Component:
        """Return the saved form."""
        component = self.state.to_component(self.embedding.vocabulary)
        _RERANKERS_BY_COMPONENT[component] = self
        return component

    @functools.cached_property
    def cross_validated(self) -> "Reranker":
        """The reranker that scores each query with the one network that was not fitted on it."""
        return Reranker(self.embedding, self.state, self._extractor, out_of_fold=True, origins=self._origins)

    def score_candidates(self, queries: Triples, candidates: Int[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
        result, n_entities = np.empty(candidates.shape, np.float32), self.embedding.vocabulary.n_entities
        for rows, owners, _, shortlists in self._iterate_shortlists(queries, np.arange(len(queries))):
            entities, scores = pad_shortlists(shortlists)
            keys = (np.arange(len(entities))[:, None] * n_entities + entities)[np.isfinite(scores)]
            order = np.argsort(keys)
            indices = find_sorted_indices(keys[order], owners[:, None] * n_entities + candidates[rows])
            found = np.append(scores[np.isfinite(scores)][order], np.nan)[indices]
            if len(others := np.flatnonzero((indices < 0).any(1))):
                embedding_scores = self.embedding.score_candidates(queries[rows[others]], candidates[rows[others]])
                mapped = _map_embedding_scores([shortlists[owner] for owner in owners[others]], embedding_scores)
                found[others] = np.where(indices[others] < 0, mapped, found[others])
            result[rows] = found
        return result

    def select_top_k(
        self, queries: Triples, groups: CandidateGroups, known: FilterIndex | None, k: int
    ) -> tuple[Float[np.ndarray, "n k"], Int[np.ndarray, "n k"]]:
        k = min(k, max(len(candidates) for _, candidates in groups))
        best_scores, best_ids = np.full((len(queries), k), -np.inf, np.float32), np.zeros((len(queries), k), np.int32)
        is_allowed = np.ones(self.embedding.vocabulary.n_entities, bool)
        for indices, candidates in groups:
            for rows, owners, distinct, shortlists in self._iterate_shortlists(queries, indices):
                entities, scores = self._filter_shortlists(distinct, shortlists, candidates, known)
                order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
                padding = (0, 0), (0, k - order.shape[1])
                ids = np.pad(np.take_along_axis(entities, order, 1), padding)
                scores = np.pad(np.take_along_axis(scores, order, 1), padding, constant_values=-np.inf)
                incomplete = np.flatnonzero(~np.isfinite(scores[:, -1]))
                for index, row in self._iterate_full_scores(distinct, shortlists, incomplete, candidates):
                    row[_find_known_columns(distinct[[index]], candidates, known)] = -np.inf
                    scores[index] = select_best(row, np.array(candidates, np.int32), is_allowed, ids[index])
                best_scores[rows], best_ids[rows] = scores[owners], np.maximum(ids, 0)[owners]
        return best_scores, best_ids

    def compute_ranks(self, queries: Triples, groups: CandidateGroups, known: FilterIndex) -> Float[np.ndarray, " n"]:
        ranks = np.empty(len(queries))
        for indices, candidates in groups:
            for rows, owners, distinct, shortlists in self._iterate_shortlists(queries, indices):
                entities, negatives = self._filter_shortlists(distinct, shortlists, candidates, known)
                scores, is_listed = (
                    pad_shortlists(shortlists)[1],
                    self._shortlist_is_prefix(distinct, candidates, known),
                )
                columns, targets = find_sorted_indices(candidates, queries[rows, 2]), np.empty(len(rows), np.float32)
                for start in range(0, len(rows), _CHUNK_ROWS):
                    part = slice(start, start + _CHUNK_ROWS)
                    is_answer = entities[owners[part]] == queries[rows[part], 2:]
                    targets[part] = np.where(is_answer, scores[owners[part]], -np.inf).max(1)
                    ranks[rows[part]] = _rank_targets(targets[part, None], negatives[owners[part]])
                is_ranked = np.isfinite(targets) & (columns >= 0) & is_listed[owners]
                for index, row in self._iterate_full_scores(
                    distinct, shortlists, np.unique(owners[~is_ranked]), candidates
                ):
                    own = np.flatnonzero(~is_ranked & (owners == index))
                    targets = np.where(columns[own] >= 0, row[columns[own]], -np.inf)
                    negatives = np.delete(row, _find_known_columns(distinct[[index]], candidates, known))
                    ranks[rows[own]] = [_rank_targets(target, negatives) for target in targets]
        return ranks

    def compute_contributions(self, queries: Triples) -> dict[str, Float[np.ndarray, " n"]]:
        """Return, for each feature family, how much it raised the score of each row's answer.

        That is the fall in the score when the family's features take their medians over the query's candidates. It
        is 0 for an answer that is not a candidate.
        """
        distinct, owners = find_distinct_queries(queries)
        families = np.array([column.partition("/")[0] for column in self.state.columns])
        result = {family: np.zeros(len(queries)) for family in dict.fromkeys(families.tolist())}
        for indices, allowed, is_structural in self._partition_queries(distinct):
            block = extract_features(self._extractor, self.embedding, distinct[indices], allowed, is_structural)[0]
            candidates, values = block.candidates, block.values
            pairs = zip(indices[candidates.owners].tolist(), candidates.entities.tolist(), strict=True)
            row_of_pair, rows = {pair: row for row, pair in enumerate(pairs)}, np.flatnonzero(np.isin(owners, indices))
            matches = np.array([row_of_pair.get(pair, -1) for pair in zip(owners[rows], queries[rows, 2], strict=True)])
            parts = [part for part in np.split(values, candidates.offsets[1:-1]) if len(part)]
            medians = np.vstack([values[:0], *(np.broadcast_to(np.median(part, 0), part.shape) for part in parts)])
            scores = self._compute_scores(candidates, values)
            for family, contributions in result.items():
                occluded = np.where(family == families[: values.shape[1]], medians, values)
                changes = scores - self._compute_scores(candidates, occluded)
                contributions[rows] = np.append(changes, 0)[matches]
        return result

    def _iterate_shortlists(
        self, queries: Triples, indices: Ids
    ) -> Iterator[tuple[Ids, Ids, Triples, list[Shortlist]]]:
        """Yield chunks of `indices`, each one's position among the chunk's distinct queries, those, and their lists."""
        distinct, owners = find_distinct_queries(queries[indices][:, [1, 0]])
        order = np.argsort(owners, kind="stable")
        for start in range(0, len(distinct), _CHUNK_QUERIES):
            members = order[slice(*np.searchsorted(owners, [start, start + _CHUNK_QUERIES], sorter=order))]
            chunk = distinct[start : start + _CHUNK_QUERIES][:, [1, 0, 1]]
            yield indices[members], owners[members] - start, chunk, self._get_shortlists(chunk)

    def _get_shortlists(self, queries: Triples) -> list[Shortlist]:
        shortlists = self.cache.get(queries)
        missing = np.flatnonzero([shortlist is None for shortlist in shortlists])

        def rerank(partition: tuple[Ids, Ids, bool]) -> None:
            indices = missing[partition[0]]
            block, embedding_range = extract_features(self._extractor, self.embedding, queries[indices], *partition[1:])
            scores = self._compute_scores(block.candidates, block.values)
            results = build_shortlists(block.candidates, scores, embedding_range)
            self.cache.put(queries[indices], results)
            for index, shortlist in zip(indices, results, strict=True):
                shortlists[index] = shortlist

        list(map_in_threads(rerank, self._partition_queries(queries[missing])))
        return cast(list[Shortlist], shortlists)

    def _partition_queries(self, queries: Triples) -> Iterator[tuple[Ids, Ids, bool]]:
        """Yield the blocks of `partition_queries`, each with whether the structural networks rank it."""
        origins = self._origins
        is_unanchored = np.zeros(len(queries), bool) if origins is None else origins.is_unanchored[queries[:, 0]]
        for is_structural in (False, True):
            rows = np.flatnonzero(is_unanchored == is_structural)
            for indices, allowed in partition_queries(self._constraints, queries[rows]):
                yield rows[indices], allowed, is_structural

    def _compute_scores(self, candidates: CandidateSet, values: np.ndarray) -> Float[np.ndarray, " rows"]:
        if self._out_of_fold and self._origins is not None:
            # A query's fold follows from the id that its entity had when the networks were fitted.
            entities, relations = candidates.queries.T
            queries = np.column_stack([self._origins.source_ids[entities], relations])
            candidates = dataclasses.replace(candidates, queries=queries)
        return self.state.compute_scores(candidates, values, self._out_of_fold)

    def _shortlist_is_prefix(self, queries: Triples, candidates: Ids, known: FilterIndex | None) -> np.ndarray:
        """Return whether no unfiltered member of `candidates` can score among each query's shortlist.

        Training answers can, and so can entities of other types.
        """
        adjacency, types = (
            self._extractor.adjacency,
            np.flatnonzero(np.diff(np.searchsorted(candidates, self._constraints.starts))),
        )
        group_ids, group_indices = np.unique(self._constraints.get_group_ids(queries), return_inverse=True)
        has_types = np.array([np.isin(types, self._constraints.groups[group]).all() for group in group_ids])
        groups = adjacency.find_groups(queries[:, 0], queries[:, 1])
        first_answers = np.column_stack(
            [queries[:, :2], adjacency.members[adjacency.group_offsets[np.maximum(groups, 0)]]]
        )
        return has_types[group_indices] & ((groups < 0) | (known is not None and known.contains(first_answers)))

    def _filter_shortlists(
        self, queries: Triples, shortlists: list[Shortlist], candidates: Ids, known: FilterIndex | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return padded shortlists, with −inf for what is filtered and for every list that is not a prefix."""
        entities, scores = pad_shortlists(shortlists)
        is_kept = (find_sorted_indices(candidates, entities) >= 0) & self._shortlist_is_prefix(
            queries, candidates, known
        )[:, None]
        if known is not None:
            triples = np.column_stack([np.repeat(queries[:, :2], entities.shape[1], 0), entities.ravel()])
            is_kept &= ~known.contains(triples).reshape(entities.shape)
        return entities, np.where(is_kept, scores, -np.inf)

    def _iterate_full_scores(
        self, queries: Triples, shortlists: list[Shortlist], indices: Ids, candidates: Ids
    ) -> Iterator[tuple[int, Float[np.ndarray, " candidates"]]]:
        """Yield each of `indices` with its query's score for every member of `candidates`."""
        size = max(_CHUNK_SCORES // max(len(candidates), 1), 1)
        for start in range(0, len(indices) if len(candidates) else 0, size):
            block = indices[start : start + size].tolist()
            for index, row in zip(block, self.embedding.score_all(queries[block], candidates), strict=True):
                row, shortlist = _map_embedding_scores([shortlists[index]], row[None])[0], shortlists[index]
                columns = find_sorted_indices(candidates, shortlist.entities)
                row[columns[columns >= 0]] = shortlist.scores[columns >= 0]
                yield index, row


def _map_embedding_scores(shortlists: list[Shortlist], scores: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
    lines = np.array([(shortlist.intercept, shortlist.slope) for shortlist in shortlists], np.float32)
    return lines[:, :1] + lines[:, 1:] * scores


def _find_known_columns(query: Triples, candidates: Ids, known: FilterIndex | None) -> Ids:
    columns = find_sorted_indices(candidates, query[:0, 0] if known is None else known.get_answers(query)[1])
    return columns[columns >= 0]


def _rank_targets(targets: np.ndarray | np.float32, negatives: np.ndarray) -> np.ndarray:
    """Rank along the last axis. Ties take the mean rank, and a NaN on either side counts against the target."""
    below, not_above = (
        np.count_nonzero(x, axis=None if x.ndim == 1 else 1) for x in (negatives < targets, negatives <= targets)
    )
    return 1 + negatives.shape[-1] - (below + not_above) / 2
