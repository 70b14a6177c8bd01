"""Features of frozen entity vectors: the relation maps' scores, and similarity to known answers and their sources."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from torsor.graph.adjacency import Adjacency
from torsor.graph.queries import Ids
from torsor.reranking.candidates import CandidateSet
from torsor.reranking.features.embedding import NEIGHBOUR_COLUMNS, compute_neighbour_features
from torsor.text.relation_map import INVERSE_TEMPERATURE, RelationMap, compute_keys, condition_on_relations

COLUMNS = ("score", "inverse_score", "two_way_score", *NEIGHBOUR_COLUMNS, "candidate_has_vector", "query_has_vector")
RELATIVE_COUNT = len(COLUMNS) - 2


class MapScorer:
    """A relation map applied to the unit `vectors` of one vocabulary. Scores are relative to the mean entity's."""

    def __init__(self, parameters: RelationMap, vectors: Float[np.ndarray, "entities dim"]) -> None:
        self.parameters, self._vectors, self._hidden = parameters, vectors, vectors @ parameters["input_weights"]
        keys = compute_keys(parameters, vectors, self._hidden)
        self._keys = np.float32(INVERSE_TEMPERATURE) * (keys - keys.mean(0))

    def score_all(self, entities: Ids, slots: Ids, allowed: Ids) -> Float[np.ndarray, "queries allowed"]:
        """Return the score of each of the sorted `allowed` ids as an answer for `entities` and relation `slots`."""
        linear, activations = self._condition(entities, slots)
        is_range = allowed[-1] - allowed[0] + 1 == len(allowed)
        keys = self._keys[allowed[0] : allowed[-1] + 1] if is_range else self._keys[allowed]
        return (linear + activations @ self.parameters["query_weights"]) @ keys.T

    def score_inverses(self, candidates: CandidateSet, inverse_slots: Ids) -> Float[np.ndarray, " rows"]:
        """Return the score of each query's entity as an answer to its candidates' inverse queries."""
        keys = self._keys[candidates.queries[:, 0]]
        projected_keys = keys @ self.parameters["query_weights"].T  # once a query, in place of once a candidate
        scores = []
        for query, entities in enumerate(np.split(candidates.entities, candidates.offsets[1:-1])):
            linear, activations = self._condition(entities, inverse_slots[query])
            scores.append(linear @ keys[query] + activations @ projected_keys[query])
        return np.concatenate(scores)

    def _condition(self, entities: Ids, slots: Ids) -> tuple[np.ndarray, np.ndarray]:
        return condition_on_relations(self.parameters, self._vectors[entities], self._hidden[entities], slots)


def compute_vector_features(
    vectors: Float[np.ndarray, "entities dim"],
    scorers: Sequence[MapScorer],
    slots: Int[np.ndarray, " directed_relations"],
    adjacency: Adjacency,
    candidates: CandidateSet,
    groups: Ids,
    scores: Float[np.ndarray, " rows"],
) -> Float[np.ndarray, "rows columns"]:
    """Return `COLUMNS`, given the candidates' mean `scores` over the `scorers`. `groups` are those of the queries."""
    inverse_slots = slots[adjacency.invert_relations(candidates.queries[:, 1])]
    inverse_scores = np.mean([scorer.score_inverses(candidates, inverse_slots) for scorer in scorers], 0)
    neighbour_values = compute_neighbour_features(vectors, adjacency, candidates, groups)
    has_vector = vectors[candidates.entities].any(1), vectors[candidates.queries[:, 0]].any(1)[candidates.owners]
    return np.column_stack([scores, inverse_scores, scores + inverse_scores, neighbour_values, *has_vector])
