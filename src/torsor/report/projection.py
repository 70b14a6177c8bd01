"""Projects a sample of the entities onto their first two principal components."""

from typing import NamedTuple

import numpy as np

from torsor.inference.labels import get_display_names
from torsor.model import Model

_MAX_POINTS, _MAX_NAMED_POINTS = 4000, 40


class Projection(NamedTuple):
    """Points in descending order of degree. `names` covers only the first of them."""

    points: np.ndarray
    degrees: np.ndarray
    types: list[str | None]
    names: list[str]
    in_disk: bool


def project_entities(model: Model) -> Projection:
    """Return the hubs and a seeded sample of other entities. A hyperbolic model's points keep their radius."""
    embedding, entities, degrees = model.embedding, model.graph.vocabulary.entities, model.graph.index.degrees
    trained = np.flatnonzero(degrees)
    sample = np.random.default_rng(0).choice(trained, min(_MAX_POINTS, len(trained)), replace=False)
    ids = np.union1d(sample, trained[np.argsort(degrees[trained])[-_MAX_NAMED_POINTS:]])
    ids = ids[np.argsort(-degrees[ids], kind="stable")]
    vectors = embedding.get_entity_vectors(ids)
    centred = np.pad(vectors - vectors.mean(0), ((0, 1), (0, 1)))  # guarantees two components
    points = (centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1])[:-1]
    curvature = embedding.geometry.curvature
    if curvature is not None:
        radii = np.linalg.norm(embedding.geometry.map_to_ball(vectors), axis=1, keepdims=True) * curvature**0.5
        points *= radii / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    names = get_display_names(entities[ids[:_MAX_NAMED_POINTS]])
    return Projection(points, degrees[ids], entities["type"][ids].to_list(), names, curvature is not None)
