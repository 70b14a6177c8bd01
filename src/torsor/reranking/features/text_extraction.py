"""Proposes candidates from text for a block of queries, and computes their text features."""

import numpy as np
from jaxtyping import Float, Int

from torsor.graph.arrays import find_sorted_indices
from torsor.graph.queries import Ids
from torsor.reranking.candidates import CandidateSet, Shortlister
from torsor.reranking.features import text_lexical, text_vectors
from torsor.reranking.features.degrees import ENTITY_COLUMNS, DegreeModel
from torsor.reranking.features.text import TextFeatures

_LEXICAL_WEIGHTS = 0.6, 0.4, 0.8, 0.6, 0.6  # of `text_lexical.SOURCES`
_VECTOR_WEIGHT = 3.0
_MISSING_RATE_ROW, _MISSING_RATE_WEIGHT = ENTITY_COLUMNS.index("missing_rate"), 0.7


def list_text_columns(text: TextFeatures | None) -> list[str]:
    """Return the names of the columns of `TextBlock.compute_features`."""
    columns = []
    if text and text.lexical:
        relative = (f"relative_{name}" for name in text_lexical.COLUMNS[: text_lexical.RELATIVE_COUNT])
        ranks = (f"{name}_rank" for name in text_lexical.SOURCES)
        columns += [f"lexical/{name}" for name in (*text_lexical.COLUMNS, *relative, *ranks)]
    if text and text.vectors:
        relative = (f"relative_{name}" for name in text_vectors.COLUMNS[: text_vectors.RELATIVE_COUNT])
        columns += [f"vectors/{name}" for name in (*text_vectors.COLUMNS, *relative, "rank")]
    return columns


class TextBlock:
    """The text searches of one block of queries. `shortlists` and their `weights` are for `fuse_shortlists`."""

    def __init__(self, text: TextFeatures, degree_model: DegreeModel, slots: Ids, shortlister: Shortlister) -> None:
        self._text, self._adjacency, self._slots, self._shortlister = text, degree_model.adjacency, slots, shortlister
        self.shortlists: list[Int[np.ndarray, "queries length"]] = []
        self.weights: list[float] = []
        queries, allowed = shortlister.queries, shortlister.allowed
        if text.lexical:
            searches = text_lexical.search_entities(text.lexical, self._adjacency, queries)
            self._votes = searches[-1]
            self.shortlists += [shortlister.select_sparse(search, uses_priors=True) for search in searches]
            self.weights += _LEXICAL_WEIGHTS
        if text.vectors:
            tables = (scorer.score_all(queries[:, 0], slots[queries[:, 1]], allowed) for scorer in text.scorers)
            self._scores = sum(tables, np.zeros((), np.float32)) / len(text.scorers)
            # The maps learn pointwise mutual information, which lacks how often an entity is a missing answer.
            inverse_relations = self._adjacency.invert_relations(shortlister.relations).tolist()
            log_rates = np.stack(
                [degree_model.get_entity_table(x)[_MISSING_RATE_ROW, allowed] for x in inverse_relations]
            )
            scores = self._scores + (_MISSING_RATE_WEIGHT * log_rates)[shortlister.relation_indices]
            self.shortlists.append(shortlister.select_dense(scores, np.arange(len(queries))))
            self.weights.append(_VECTOR_WEIGHT)

    def compute_features(self, candidates: CandidateSet) -> list[Float[np.ndarray, "rows _"]]:
        """Return blocks of the columns of `list_text_columns`. The last sources of `candidates` are `shortlists`."""
        text, adjacency, groups = self._text, self._adjacency, self._shortlister.groups
        ranks, values = candidates.source_ranks[:, -len(self.shortlists) :], []
        if text.lexical:
            lexical = text_lexical.compute_lexical_features(text.lexical, adjacency, candidates, groups, self._votes)
            values += [lexical, candidates.divide_by_best(lexical[:, : text_lexical.RELATIVE_COUNT])]
            values.append(ranks[:, : len(text_lexical.SOURCES)])
        if text.vectors:
            scores = self._scores[
                candidates.owners, find_sorted_indices(self._shortlister.allowed, candidates.entities)
            ]
            similarities = text_vectors.compute_vector_features(
                text.unit_vectors, text.scorers, self._slots, adjacency, candidates, groups, scores
            )
            values += [similarities, candidates.subtract_best(similarities[:, : text_vectors.RELATIVE_COUNT])]
            values.append(ranks[:, -1:])
        return values
