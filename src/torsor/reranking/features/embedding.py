"""Embedding features: a candidate's score from both sides, and its similarity to known answers and their sources."""

import numpy as np
from jaxtyping import Float

from torsor.devices.threads import Integer, compile_kernel
from torsor.embeddings.model import EmbeddingModel
from torsor.graph.adjacency import Adjacency
from torsor.graph.queries import Ids
from torsor.reranking.candidates import CandidateSet

SCORE_COLUMNS = ("score", "score_excess", "inverse_score", "two_way_score")
NEIGHBOUR_COLUMNS = (
    "similarity",
    *(f"{side}_{name}_similarity" for side in ("source", "answer") for name in ("best", "mean", "fourth_power")),
)
_NEIGHBOUR_COLUMN_COUNT = len(NEIGHBOUR_COLUMNS)
_REDUCED_DIM, _PCA_SAMPLE_SIZE, _BLOCK_ROWS = 128, 4096, 1 << 14
_MAX_NEIGHBOURS = 48
_NO_VALUE = -1e4


def compute_score_features(
    embedding: EmbeddingModel,
    adjacency: Adjacency,
    candidates: CandidateSet,
    scores: Float[np.ndarray, " rows"],
    known_scores: Float[np.ndarray, " queries"],
) -> Float[np.ndarray, "rows columns"]:
    """Return `SCORE_COLUMNS`, given the candidates' `scores` and the mean score of each query's known answers."""
    entities, relations = candidates.queries[candidates.owners].T
    inverse_triples = np.stack([candidates.entities, adjacency.invert_relations(relations), entities], 1)
    inverse_scores = embedding.score_triples(inverse_triples.astype(np.int32))
    columns = scores, scores - known_scores[candidates.owners], inverse_scores, scores + inverse_scores
    return np.nan_to_num(np.stack(columns, 1, dtype=np.float32), nan=_NO_VALUE, neginf=_NO_VALUE)


def reduce_vectors(embedding: EmbeddingModel) -> Float[np.ndarray, "entities reduced_dim"]:
    """Return the entities' centred vectors in their leading principal components, scaled to unit length."""
    ids = np.arange(embedding.vocabulary.n_entities, dtype=np.int32)
    sample = embedding.get_entity_vectors(ids[:: len(ids) // _PCA_SAMPLE_SIZE + 1])
    mean = sample.mean(0)
    basis = np.linalg.eigh((sample - mean).T @ (sample - mean))[1][:, -_REDUCED_DIM:].astype(np.float32)
    blocks = (ids[start : start + _BLOCK_ROWS] for start in range(0, len(ids), _BLOCK_ROWS))
    vectors = np.concatenate([embedding.get_entity_vectors(block) @ basis for block in blocks]) - mean @ basis
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))


def compute_neighbour_features(
    vectors: Float[np.ndarray, "entities dim"], adjacency: Adjacency, candidates: CandidateSet, groups: Ids
) -> Float[np.ndarray, "rows columns"]:
    """Return `NEIGHBOUR_COLUMNS` for unit `vectors`, for a query (h, r, ?) and a candidate t.

    They compare h with t, h with the sources x of (x, r, t), and t with the answers y of (h, r, y), which are `groups`.
    """
    entities, relations = candidates.queries[candidates.owners].T
    source_groups = adjacency.find_groups(candidates.entities, adjacency.invert_relations(relations))
    pairs = np.stack([entities, candidates.entities, source_groups, groups[candidates.owners]], 1)
    return _compare_neighbours(vectors, adjacency.group_offsets, adjacency.members, pairs)


@compile_kernel
def _compute_cosine(vectors: np.ndarray, first: int, second: Integer) -> np.float32:
    total = np.float32(0)
    for column in range(vectors.shape[1]):
        total += vectors[first, column] * vectors[second, column]
    return total


@compile_kernel
def _compare_neighbours(vectors: np.ndarray, group_offsets: Ids, members: Ids, pairs: np.ndarray) -> np.ndarray:
    values = np.full((len(pairs), _NEIGHBOUR_COLUMN_COUNT), -1, np.float32)
    for row in range(len(pairs)):
        values[row, 0] = _compute_cosine(vectors, pairs[row, 0], pairs[row, 1])
        for side in range(2):
            entity, group = pairs[row, side], pairs[row, 2 + side]
            if group < 0:
                continue
            count = min(group_offsets[group + 1] - group_offsets[group], _MAX_NEIGHBOURS)
            best, total, power_sum = np.float32(-1), np.float32(0), np.float32(0)
            for edge in range(group_offsets[group], group_offsets[group] + count):
                cosine = _compute_cosine(vectors, entity, np.int64(members[edge]))
                best, total, power_sum = max(best, cosine), total + cosine, power_sum + max(cosine, np.float32(0)) ** 4
            values[row, 1 + 3 * side], values[row, 2 + 3 * side] = best, total / count
            values[row, 3 + 3 * side] = power_sum * (group_offsets[group + 1] - group_offsets[group]) / count
    return values
