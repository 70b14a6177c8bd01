"""The interface through which every consumer scores and ranks answers."""

from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples

# For each group: the indices of its queries, and the sorted candidate ids that they share.
type CandidateGroups = list[tuple[Ids, Ids]]


class Ranker(Protocol):
    """Orders the candidate answers of queries, which are rows of (entity, directed relation, answer)."""

    def score_candidates(self, queries: Triples, candidates: Int[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
        """Return each query's scores for its own `candidates`. A score does not depend on the other inputs."""

    def select_top_k(
        self, queries: Triples, groups: CandidateGroups, known: FilterIndex | None, k: int
    ) -> tuple[Float[np.ndarray, "n k"], Int[np.ndarray, "n k"]]:
        """Return the scores and ids of each query's best `k` candidates that are not `known`.

        Ties are ordered by id, and unfilled positions score −inf.
        """

    def compute_ranks(self, queries: Triples, groups: CandidateGroups, known: FilterIndex) -> Float[np.ndarray, " n"]:
        """Return each answer's rank among the candidates that are not `known`, which must contain the answer.

        Ties take the mean rank, and an answer outside the candidates ranks last.
        """

    def score_triples(self, triples: Triples) -> Float[np.ndarray, " n"]:
        """Return the score of each row's own answer."""
        return self.score_candidates(triples, triples[:, 2:])[:, 0]
