"""The nearest entities in a model's own geometry."""

import numpy as np
import polars as pl

from torsor.embeddings.model import EmbeddingModel
from torsor.inference.answers import build_description_columns
from torsor.inference.filters import filter_entities
from torsor.inference.labels import log_resolved_entity, resolve_candidates
from torsor.inference.requests import SimilarRequest


def find_similar_entities(embedding: EmbeddingModel, request: SimilarRequest) -> pl.DataFrame:
    """Return the candidates nearest to `request.entity`, with distances. By default they have the entity's type."""
    vocabulary, candidates, top = embedding.vocabulary, request.candidates, request.top
    entity_id = vocabulary.find_entity_id(request.entity)
    log_resolved_entity(vocabulary, "entity", entity_id)
    same_type = [int(vocabulary.get_type_ids(entity_id))] if vocabulary.typed and candidates is None else None
    candidate_ids = filter_entities(vocabulary, resolve_candidates(vocabulary, candidates, same_type), request.where)
    vector = embedding.get_entity_vectors(np.array([entity_id]))[0]
    distances, ids = embedding.geometry.find_nearest_entities(vector, candidate_ids, top + 1)
    indices = np.flatnonzero(ids != entity_id)[:top]
    neighbours = vocabulary.describe_ids(ids[indices], "entity")
    neighbours = neighbours.with_row_index("rank", 1).with_columns(distance=distances[indices])
    return neighbours.hstack(build_description_columns(vocabulary, ids[indices]))
