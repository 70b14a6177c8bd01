"""A query's reranked candidates, and the scores of all other entities."""

import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from torsor.graph.adjacency import Adjacency
from torsor.graph.arrays import expand_ranges, find_sorted_indices
from torsor.graph.queries import Ids
from torsor.reranking.candidates import CandidateSet

_MARGIN = 0.01  # between the last candidate and the best other entity
_MAX_CACHED_QUERIES = 50_000


class Shortlist(NamedTuple):
    """Candidates by falling score. Any other entity scores `intercept + slope * its embedding score`."""

    entities: Int[np.ndarray, " candidates"]
    scores: Float[np.ndarray, " candidates"]
    intercept: float
    slope: float


def measure_embedding_range(
    adjacency: Adjacency, candidates: CandidateSet, allowed: Ids, scores: Float[np.ndarray, "queries allowed"]
) -> Float[np.ndarray, "queries 2"]:
    """Return the best embedding score outside and inside each query's candidates. `scores` is overwritten.

    Training answers count as neither.
    """
    cells = candidates.owners, find_sorted_indices(allowed, candidates.entities)
    candidate_scores, groups = scores[cells], adjacency.find_groups(*candidates.queries.T)
    starts = adjacency.group_offsets[groups]
    owners, edges = expand_ranges(starts, starts + adjacency.get_group_sizes(groups))
    scores[cells] = scores[owners, find_sorted_indices(allowed, adjacency.members[edges])] = -np.inf
    best_other = np.fmax.reduce(scores, 1)
    best_other = np.where(np.isfinite(best_other), best_other, candidates.reduce(np.minimum, candidate_scores))
    return np.stack([best_other, candidates.reduce(np.maximum, candidate_scores)], 1)


def build_shortlists(
    candidates: CandidateSet, scores: Float[np.ndarray, " rows"], embedding_range: Float[np.ndarray, "queries 2"]
) -> list[Shortlist]:
    """Order the candidates, and map `embedding_range` to the range of their `scores`.

    So other entities follow the candidates in the embedding's order, and a training answer, which is never a
    candidate, scores about as high as the embedding ranks it.
    """
    floors = candidates.reduce(np.minimum, scores) - _MARGIN
    spans = np.diff(embedding_range)[:, 0]
    slopes = np.divide(
        candidates.reduce(np.maximum, scores) - floors, spans, out=np.ones_like(spans), where=spans > 1e-6
    )
    order = np.lexsort((candidates.entities, -scores, candidates.owners))
    columns = (map(np.copy, np.split(x[order], candidates.offsets[1:-1])) for x in (candidates.entities, scores))
    return list(map(Shortlist, *columns, (floors - slopes * embedding_range[:, 0]).tolist(), slopes.tolist()))


def pad_shortlists(shortlists: Sequence[Shortlist]) -> tuple[Int[np.ndarray, "n width"], Float[np.ndarray, "n width"]]:
    """Return the entities and scores as matrices, padded with entity 0 at a score of −inf."""
    lengths = np.array([len(shortlist.entities) for shortlist in shortlists])
    is_present = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    entities, scores = np.zeros(is_present.shape, np.int32), np.full(is_present.shape, -np.inf, np.float32)
    entities[is_present] = np.concatenate([shortlist.entities for shortlist in shortlists])
    scores[is_present] = np.concatenate([shortlist.scores for shortlist in shortlists])
    return entities, scores


class ShortlistCache:
    """The latest shortlists by (entity, directed relation). Evaluation and calibration revisit the same queries."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, int], Shortlist] = {}
        self._lock = threading.Lock()

    def get(self, queries: Int[np.ndarray, "n 2"]) -> list[Shortlist | None]:
        """Return each query's shortlist, or None."""
        return [self._entries.get((entity, relation)) for entity, relation in queries[:, :2].tolist()]

    def put(self, queries: Int[np.ndarray, "n 2"], shortlists: Sequence[Shortlist]) -> None:
        """Add `shortlists`. A full cache drops its older half."""
        with self._lock:
            if len(self._entries) >= _MAX_CACHED_QUERIES:
                self._entries = dict(itertools.islice(self._entries.items(), len(self._entries) // 2, None))
            self._entries.update(zip(map(tuple, queries[:, :2].tolist()), shortlists, strict=True))
