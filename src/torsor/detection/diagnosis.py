"""Gives each suspicious triple a reason and a correction."""

import numpy as np

from torsor.detection.corrections import (
    MIN_TYPE_SHARE,
    Corrections,
    find_replacements,
    replace_answers,
    select_corrections,
)
from torsor.detection.detector import Detector
from torsor.detection.features import Features, FoldFeatures, get_side_columns
from torsor.detection.pool import Mask
from torsor.graph.arrays import expand_ranges
from torsor.graph.queries import Ids, Triples, add_inverse_triples
from torsor.reranking.features.degrees import ENTITY_COLUMNS, DegreeModel

REVERSED = "probably reversed"
UNUSUAL_TYPE = "unusual type"
SECOND_ANSWER = "second answer to a functional relation"
NO_PATH = "no supporting path"
WEAK_PATHS = "weak supporting paths"
NOT_SUSPICIOUS = "not suspicious"

_MAX_REVERSE_LOGIT = -1.0
_MAX_SYMMETRIC_SHARE = 0.3  # of a relation's triples whose reverse is present; above it, direction is no error
_MIN_FUNCTIONAL_SHARE, _MIN_FUNCTIONAL_QUERIES = 0.85, 10  # of the queries of a directed relation, with one answer
_MAX_RIVALS = 8
_MIN_TYPED_DEGREE = 3  # below it, an entity's relations say too little about its type
_MAX_EXPECTED_RATIO = 0.1  # to the median expected count of the entities that have the role


class Diagnoser:
    """Compares the suspects of `detector` with the statistics of their relations."""

    def __init__(self, detector: Detector) -> None:
        self._detector, pool, adjacency = detector, detector.pool, detector.adjacency
        has_reverse = pool.find_rows(pool.triples[:, ::-1]) >= 0
        symmetric_counts = np.bincount(pool.triples[:, 1], has_reverse, pool.n_relations)
        self._is_symmetric = symmetric_counts > _MAX_SYMMETRIC_SHARE * pool.relation_counts
        query_counts = np.bincount(adjacency.group_relations, minlength=2 * pool.n_relations)
        single_counts = np.bincount(adjacency.group_relations, np.diff(adjacency.group_offsets) == 1, len(query_counts))
        self._is_functional = single_counts >= np.maximum(_MIN_FUNCTIONAL_SHARE * query_counts, _MIN_FUNCTIONAL_QUERIES)
        self._degree_model = DegreeModel(adjacency)

    def diagnose(self, rows: Ids) -> tuple[np.ndarray, Corrections]:
        """Return the reason and the correction of each of the pool's `rows`, which are hidden together."""
        detector = self._detector
        suspects, logits = detector.pool.triples[rows], detector.logits[rows]
        features = FoldFeatures(detector.pool, detector.rules, rows)
        values = features.compute(suspects)
        reversals, rivals = self._score_reversals(features, suspects), self._find_rivals(suspects)
        is_reversed, has_rival = reversals.logits < _MAX_REVERSE_LOGIT, np.isfinite(rivals.logits)
        has_path = get_side_columns(values, "rule_count").any(1)
        conditions = [is_reversed, self._has_unusual_type(suspects, values), has_rival, has_path]
        reasons = np.select(conditions, [REVERSED, UNUSUAL_TYPE, SECOND_ANSWER, WEAK_PATHS], NO_PATH)

        corrections = find_replacements(detector, features, suspects)
        for is_chosen, chosen in ((reasons == SECOND_ANSWER, rivals), (is_reversed, reversals)):
            corrections.triples[is_chosen] = chosen.triples[is_chosen]
            corrections.logits[is_chosen] = chosen.logits[is_chosen]
        corrections.logits[corrections.logits >= logits] = np.inf
        return reasons, corrections

    def _score_reversals(self, features: FoldFeatures, suspects: Triples) -> Corrections:
        detector, reverses = self._detector, suspects[:, ::-1]
        reverse_rows = detector.pool.find_rows(reverses)
        is_absent, logits = reverse_rows < 0, detector.logits[reverse_rows]
        absent = reverses[is_absent]
        logits[is_absent] = detector.classifier.compute_logits(absent, features.compute(absent))
        return Corrections(reverses, np.where(self._is_symmetric[suspects[:, 1]], np.inf, logits))

    def _find_rivals(self, suspects: Triples) -> Corrections:
        """Return the least suspicious other triple that answers the same query of a functional relation."""
        pool, adjacency = self._detector.pool, self._detector.adjacency
        queries = add_inverse_triples(suspects, pool.n_relations)
        groups = adjacency.find_groups(queries[:, 0], queries[:, 1])
        sizes = np.minimum(adjacency.get_group_sizes(groups), _MAX_RIVALS) * self._is_functional[queries[:, 1]]
        query_indices, edges = expand_ranges(adjacency.group_offsets[groups], adjacency.group_offsets[groups] + sizes)
        owners, rivals = replace_answers(suspects, query_indices, adjacency.members[edges])
        logits = np.where((rivals == suspects[owners]).all(1), np.inf, self._detector.logits[pool.find_rows(rivals)])
        return select_corrections(len(suspects), owners, rivals, logits)

    def _has_unusual_type(self, suspects: Triples, values: Features) -> Mask:
        """Use the declared types. Without them, an entity's type is the set of relations that it has."""
        pool = self._detector.pool
        if pool.vocabulary.typed:
            return pool.compute_type_shares(suspects) < MIN_TYPE_SHARE
        relations, indices = np.unique(suspects[:, 1, None] + np.array([0, pool.n_relations]), return_inverse=True)
        medians = np.array([self._compute_median_expected_count(relation) for relation in relations.tolist()])
        is_unexpected = get_side_columns(values, "expected_count") < _MAX_EXPECTED_RATIO * medians[indices]
        is_informative = np.rint(np.expm1(get_side_columns(values, "degree"))) >= _MIN_TYPED_DEGREE
        return (is_unexpected & is_informative & (get_side_columns(values, "count") == 0)).any(1)

    def _compute_median_expected_count(self, relation: int) -> float:
        table = dict(zip(ENTITY_COLUMNS, self._degree_model.get_entity_table(relation), strict=True))
        return float(np.median(table["expected_count"][table["count"] > 0]))
