"""Generates the candidates of a block of queries and computes every feature family for them."""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from torsor.embeddings.model import EmbeddingModel
from torsor.graph.arrays import expand_ranges, find_sorted_indices
from torsor.graph.queries import Ids
from torsor.graph.type_constraints import TypeConstraints
from torsor.reranking.candidates import CandidateSet, Shortlister, SparseFeatures
from torsor.reranking.features import constants, degrees, paths, regression, walks
from torsor.reranking.features import embedding as embedding_features
from torsor.reranking.features.text import TextFeatures
from torsor.reranking.features.text_extraction import TextBlock, list_text_columns
from torsor.reranking.relations import RelationTable
from torsor.rules.table import RuleTable

type Queries = Int[np.ndarray, "n 2"]

_CANDIDATE_COUNT, _MAX_CANDIDATE_COUNT = 96, 512
_TEXT_CANDIDATE_COUNT = 48  # added when text proposes candidates too
_CANDIDATES_PER_KNOWN_ANSWER = 0.5  # a query with many known answers also lacks many
_SOURCE_WEIGHTS = 1.0, 0.5, 0.3  # paths, constants, walks
_EMBEDDING_WEIGHT, _POPULARITY_WEIGHT = 2.0, 0.2
_MAX_KNOWN_SCORES = 64
_MAX_BLOCK_QUERIES, _MAX_BLOCK_SCORES = 64, 1 << 23


def _name_columns(family: str, names: Sequence[str], relative: Sequence[str] = (), ranked: bool = False) -> list[str]:
    return [f"{family}/{name}" for name in (*names, *(f"relative_{name}" for name in relative), *["rank"] * ranked)]


_RELATIVE_PATH_COUNT, _RELATIVE_WALK_COUNT, _RELATIVE_DEGREE_COUNT = 8, 1, 4
_CONSTANT_COLUMNS = (*constants.QUERY_COLUMNS, *constants.ANSWER_COLUMNS)
STRUCTURAL_COLUMNS = (
    *_name_columns("paths", paths.COLUMNS, paths.COLUMNS[:_RELATIVE_PATH_COUNT], ranked=True),
    *_name_columns("constants", _CONSTANT_COLUMNS, _CONSTANT_COLUMNS, ranked=True),
    *_name_columns("walks", walks.COLUMNS, walks.COLUMNS[:_RELATIVE_WALK_COUNT], ranked=True),
    *_name_columns("degrees", degrees.COLUMNS, degrees.COLUMNS[:_RELATIVE_DEGREE_COUNT]),
    *_name_columns("degrees", degrees.PROFILE_COLUMNS),
    *_name_columns("regression", regression.COLUMNS, regression.COLUMNS),
)
EMBEDDING_COLUMNS = (
    *_name_columns("embedding", embedding_features.SCORE_COLUMNS, embedding_features.SCORE_COLUMNS, ranked=True),
    *_name_columns("neighbours", embedding_features.NEIGHBOUR_COLUMNS, embedding_features.NEIGHBOUR_COLUMNS),
)
COLUMNS = (*STRUCTURAL_COLUMNS, *EMBEDDING_COLUMNS)  # without text


def list_columns(text: TextFeatures | None) -> tuple[str, ...]:
    """Return the feature columns of a reranker with `text`. The embedding's are the last."""
    return (*STRUCTURAL_COLUMNS, *list_text_columns(text), *EMBEDDING_COLUMNS)


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """Candidates with the columns of `list_columns`, less `EMBEDDING_COLUMNS` if there is no embedding."""

    candidates: CandidateSet
    values: Float[np.ndarray, "rows columns"]


def partition_queries(constraints: TypeConstraints, queries: Queries) -> Iterator[tuple[Ids, Ids]]:
    """Yield the indices of blocks of `queries`, ordered by relation, with the ids that their types allow."""
    for indices, allowed in constraints.group_queries(queries):
        indices = indices[np.argsort(queries[indices, 1], kind="stable")]
        size = int(np.clip(_MAX_BLOCK_SCORES // len(allowed), 1, _MAX_BLOCK_QUERIES))
        for start in range(0, len(indices), size):
            yield indices[start : start + size], allowed


class FeatureExtractor:
    """Computes features from the graph of `degree_model`. `confidences` replaces those of `rules` for cross-fitting."""

    def __init__(
        self,
        degree_model: degrees.DegreeModel,
        rules: RuleTable,
        relations: RelationTable,
        embedding: EmbeddingModel | None = None,
        confidences: Float[np.ndarray, "partitions nodes knots+1"] | None = None,
        text: TextFeatures | None = None,
    ) -> None:
        self._text, self._slots = text, relations.slots
        self.adjacency, self.degree_model = degree_model.adjacency, degree_model
        self._trie, self._embedding = rules.trie, embedding
        self._confidences = rules.confidences[None] if confidences is None else confidences
        with ThreadPoolExecutor(1) as pool:  # these two take most of a cold start
            fitted = pool.submit(regression.PropertyRegression, self.adjacency, relations.weights)
            self._vectors = None if embedding is None else embedding_features.reduce_vectors(embedding)
            self._regression = fitted.result()
        self._profiles = degree_model.compute_profiles(relations.list_by_slot())
        self._get_priors = functools.lru_cache(64)(self.degree_model.compute_priors)

    def extract(
        self, queries: Queries, allowed: Ids, scores: Float[np.ndarray, "n allowed"] | None = None
    ) -> FeatureBlock:
        """Choose candidates among the sorted `allowed` ids, other than training answers, and compute their features.

        `scores` are the embedding's. Without them, popularity proposes candidates and `EMBEDDING_COLUMNS` are absent.
        """
        adjacency, queries = self.adjacency, np.array(queries[:, :2], np.int64, order="C")
        groups = adjacency.find_groups(queries[:, 0], queries[:, 1])
        searches = (
            paths.compute_path_features(adjacency, self._trie, self._confidences, queries),
            constants.compute_query_features(adjacency, queries, self._trie.budgets),
            walks.compute_walk_features(adjacency, queries, self._trie.max_length),
        )
        shortlister = self._create_shortlister(queries, groups, allowed)
        text = TextBlock(self._text, self.degree_model, self._slots, shortlister) if self._text else None
        candidates = self._select_candidates(shortlister, searches, scores, text)
        path_values, query_values, walk_values = (candidates.gather(x, adjacency.n_entities) for x in searches)
        constant_values = np.hstack([query_values, constants.compute_answer_features(adjacency, candidates, groups)])
        degree_values, ranks = self.degree_model.compute_features(candidates), candidates.source_ranks

        regression_values = self._regression.compute_features(candidates, groups)

        divide_by_best, subtract_best = candidates.divide_by_best, candidates.subtract_best
        values = [
            *(path_values, divide_by_best(path_values[:, :_RELATIVE_PATH_COUNT]), ranks[:, 0:1]),
            *(constant_values, divide_by_best(constant_values), ranks[:, 1:2]),
            *(walk_values, divide_by_best(walk_values[:, :_RELATIVE_WALK_COUNT]), ranks[:, 2:3]),
            *(degree_values, subtract_best(degree_values[:, :_RELATIVE_DEGREE_COUNT])),
            *(self._profiles[candidates.entities], self._profiles[queries[candidates.owners, 0]]),
            *(regression_values, subtract_best(regression_values)),
            *(text.compute_features(candidates) if text else ()),
        ]
        if scores is not None and self._embedding is not None and self._vectors is not None:
            own_scores = scores[candidates.owners, find_sorted_indices(allowed, candidates.entities)]
            known_scores = self._average_known_scores(groups, allowed, scores)
            score_values = embedding_features.compute_score_features(
                self._embedding, adjacency, candidates, own_scores, known_scores
            )
            neighbour_values = embedding_features.compute_neighbour_features(
                self._vectors, adjacency, candidates, groups
            )
            values += [score_values, subtract_best(score_values), ranks[:, 3:4], neighbour_values]
            values.append(subtract_best(neighbour_values))
        return FeatureBlock(candidates, np.hstack(values, dtype=np.float32))

    def _create_shortlister(self, queries: Queries, groups: Ids, allowed: Ids) -> Shortlister:
        extra_counts = (_CANDIDATES_PER_KNOWN_ANSWER * self.adjacency.get_group_sizes(groups)).astype(np.int64)
        counts = np.minimum(_CANDIDATE_COUNT + extra_counts, _MAX_CANDIDATE_COUNT)
        counts += _TEXT_CANDIDATE_COUNT if self._text else 0
        return Shortlister(self.adjacency, queries, groups, allowed, counts, self._get_priors)

    def _select_candidates(
        self,
        shortlister: Shortlister,
        searches: Sequence[SparseFeatures],
        scores: np.ndarray | None,
        text: TextBlock | None,
    ) -> CandidateSet:
        if scores is None:
            relations = self.adjacency.invert_relations(shortlister.relations).tolist()
            tables, allowed = map(self.degree_model.get_entity_table, relations), shortlister.allowed
            scores = np.stack([table[0, allowed] + table[1, allowed] for table in tables])
            rows, weight = shortlister.relation_indices, _POPULARITY_WEIGHT
        else:
            rows, weight = np.arange(len(scores)), _EMBEDDING_WEIGHT
        shortlists = [*map(shortlister.select_sparse, searches), shortlister.select_dense(scores, rows)]
        text_shortlists, text_weights = (text.shortlists, text.weights) if text else ([], [])
        return shortlister.fuse([*shortlists, *text_shortlists], [*_SOURCE_WEIGHTS, weight, *text_weights])

    def _average_known_scores(self, groups: Ids, allowed: Ids, scores: np.ndarray) -> np.ndarray:
        """Return the mean score of a sample of each query's training answers, or NaN if it has none."""
        starts, sizes = self.adjacency.group_offsets[groups], self.adjacency.get_group_sizes(groups)
        owners, edges = expand_ranges(starts, starts + np.minimum(sizes, _MAX_KNOWN_SCORES))
        known = scores[owners, find_sorted_indices(allowed, self.adjacency.members[edges])]
        totals, counts = np.bincount(owners, known, len(groups)), np.bincount(owners, minlength=len(groups))
        return np.divide(totals, counts, out=np.full(len(groups), np.nan), where=counts > 0)
