"""Exports of a model's vectors and of one relation's index."""

from pathlib import Path
from typing import Any

import numpy as np

from torsor.embeddings.model import EmbeddingModel
from torsor.errors import InvalidArgumentError, look_up_name
from torsor.export import formats
from torsor.export.directory import INDEX_FILES, RELATION_FILES, VECTOR_FILES, write_export
from torsor.export.index import RelationIndex
from torsor.graph import write_table
from torsor.inference.labels import get_role_types, get_type_members
from torsor.scoring.weights import unpack_parameters

_WRITERS = {"parquet": formats.write_parquet, "numpy": formats.write_numpy, "word2vec": formats.write_word2vec}
_ROLES_BY_ANSWER_SIDE = {"tail": ("head", "tail"), "head": ("tail", "head")}


def export_vectors(
    embedding: EmbeddingModel, out: Path, file_format: str, ball: bool, overwrite: bool
) -> dict[str, Any]:
    """Write the entity vectors and relation parameters to the directory `out`, and return its manifest.

    Raises:
        InvalidArgumentError: `ball` is true for a model that is not hyperbolic.
        OutputError: As for `write_export`.
    """
    geometry, scorer, vocabulary = embedding.geometry, embedding.scorer, embedding.vocabulary
    write_vectors = look_up_name("format", file_format, _WRITERS)
    if ball and geometry.curvature is None:
        raise InvalidArgumentError(f"{scorer.name} is not hyperbolic, so it has no ball coordinates.")

    def map_rows_to_ball(rows: np.ndarray) -> np.ndarray:
        points = geometry.map_to_ball(rows[:, : scorer.coordinates].reshape(len(rows), -1, scorer.dim))
        return np.hstack([points.reshape(len(rows), -1), rows[:, scorer.coordinates :]])

    def write_files(directory: Path) -> dict[str, Any]:
        ids, weights = np.arange(vocabulary.n_entities), embedding.weights
        blocks = formats.iterate_blocks(embedding, ids, map_rows_to_ball if ball else np.asarray)
        write_vectors(embedding, blocks, directory)
        parameters = unpack_parameters(scorer, np.asarray(weights.relations), np.asarray(weights.shared))
        np.savez(directory / "relations.npz", **parameters)
        write_table(vocabulary.relations, directory / "relations.tsv")
        return {
            "model": scorer.name,
            "dim": scorer.dim,
            "coordinates": "flat" if geometry.curvature is None else "ball" if ball else "tangent",
            "curvature": geometry.curvature,
            "vector": "as head, then as tail" if scorer.settings.separate else "one for both sides",
        }

    file_names = *VECTOR_FILES[file_format.lower()], *RELATION_FILES
    return write_export(out, file_names, write_files, overwrite=overwrite, inputs=embedding.graph.source_paths)


def export_index(embedding: EmbeddingModel, out: Path, relation: str, answers: str, overwrite: bool) -> dict[str, Any]:
    """Write the vectors that find the `answers` side of `relation` to the directory `out`, and return its manifest.

    Raises:
        InvalidArgumentError: The model's comparator defines no index vectors.
        UnknownNameError: The relation or the side does not exist.
        OutputError: As for `write_export`.
    """
    vocabulary = embedding.vocabulary
    query_role, answer_role = look_up_name("side", answers, _ROLES_BY_ANSWER_SIDE)
    relation_id = vocabulary.find_relation_id(relation)
    query_ids, key_ids = (
        get_type_members(vocabulary, get_role_types(embedding, relation_id, role)) for role in (query_role, answer_role)
    )
    index = RelationIndex(embedding, relation_id + vocabulary.n_relations * (answer_role == "head"), query_ids, key_ids)

    def write_files(directory: Path) -> dict[str, Any]:
        for name, ids, convert in (("queries", query_ids, index.build_queries), ("keys", key_ids, index.build_keys)):
            formats.write_array(formats.iterate_blocks(embedding, ids, convert), len(ids), directory / f"{name}.npy")
            write_table(vocabulary.entities[ids], directory / f"{name}.tsv")
        return {
            "model": embedding.scorer.name,
            "dim": embedding.scorer.dim,
            "relation": vocabulary.relations["label"][relation_id],
            "answers": answer_role,
            "metric": index.metric,
            "exact": index.is_exact,
        } | index.measure_recall(np.load(directory / "keys.npy", "r"))

    return write_export(out, INDEX_FILES, write_files, overwrite=overwrite, inputs=embedding.graph.source_paths)
