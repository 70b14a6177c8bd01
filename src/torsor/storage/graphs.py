"""The graph in a model directory: its vocabulary and its triples by split."""

import functools
import hashlib

import numpy as np
import polars as pl
import safetensors.numpy

from torsor.graph import Graph, Vocabulary
from torsor.storage.directory import ModelDirectory
from torsor.storage.manifest import FileNames, Manifest

_FALSE_PREFIX = "false_"
_WEIGHTS_PREFIX = "weights_"
_DIGEST_BLOCK_ROWS = 1 << 20


def write_graph_files(directory: ModelDirectory, graph: Graph) -> FileNames:
    """Write `graph` to `directory`, and return its entries for the manifest's `files`."""
    tensors: dict[str, np.ndarray] = dict(graph.splits)
    tensors |= {_FALSE_PREFIX + split: triples for split, triples in graph.false_triples.items()}
    tensors |= {_WEIGHTS_PREFIX + split: weights for split, weights in graph.held_out_weights.items()}
    if graph.weights is not None:
        tensors["weights"] = graph.weights
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    vocabulary = graph.vocabulary
    frames = {"entities": vocabulary.entities, "relations": vocabulary.relations, "attributes": vocabulary.attributes}
    files = {
        role: [directory.add_file(role, ".parquet", frame.write_parquet)]
        for role, frame in frames.items()
        if frame is not None
    }
    write_tensors = functools.partial(safetensors.numpy.save_file, tensors)
    return files | {"facts": [directory.add_file("facts", ".safetensors", write_tensors)]}


def read_graph_files(directory: ModelDirectory, manifest: Manifest) -> Graph:
    """Return the graph that `manifest` lists, or raise `ModelFormatError` if an array is invalid."""

    def read_frame(role: str) -> pl.DataFrame:
        return pl.read_parquet(directory.verify_file(manifest.files[role][0]), glob=False)

    def select_tensors(prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    attributes = read_frame("attributes") if "attributes" in manifest.files else None
    vocabulary = Vocabulary(read_frame("entities"), read_frame("relations"), attributes)
    tensors = safetensors.numpy.load_file(directory.verify_file(manifest.files["facts"][0]))
    splits, false_triples = [tensors[split] for split in ("train", "valid", "test")], select_tensors(_FALSE_PREFIX)
    limits = vocabulary.n_entities, vocabulary.n_relations, vocabulary.n_entities
    for triples in (*splits, *false_triples.values()):
        if triples.dtype.kind != "i" or triples.shape[1:] != (3,):
            raise directory.create_corruption_error(f"it has triples of type {triples.dtype} and shape {triples.shape}")
        if triples.min(initial=0) < 0 or any(triples[:, i].max(initial=0) >= limit for i, limit in enumerate(limits)):
            raise directory.create_corruption_error("its triples hold ids that its vocabulary lacks")
    weights = select_tensors(_WEIGHTS_PREFIX) | ({"train": tensors["weights"]} if "weights" in tensors else {})
    for split, values in weights.items():
        if values.shape != (len(tensors[split]),) or not (np.isfinite(values) & (values >= 0)).all():
            raise directory.create_corruption_error(f"the weights of its {split} triples are invalid")
    return Graph(
        vocabulary,
        train=splits[0],
        valid=splits[1],
        test=splits[2],
        weights=weights.pop("train", None),
        false_triples=false_triples,
        held_out_weights=weights,
        undirected_relations=manifest.undirected_relations,
        held_out_relations=manifest.held_out_relations,
    )


def compute_data_digests(graph: Graph) -> dict[str, str]:
    """Return the SHA-256 of each split, of the triple weights and of the labels, so that a change can be named."""
    arrays: dict[str, np.ndarray] = {f"{split} triples": triples for split, triples in graph.splits.items()}
    arrays["triple weights"] = np.empty(0) if graph.weights is None else graph.weights
    digests = {name: hashlib.sha256(np.ascontiguousarray(array).ravel().data) for name, array in arrays.items()}
    digests["labels"] = hashlib.sha256()
    for frame in (graph.vocabulary.entities.drop("name"), graph.vocabulary.relations.drop("name")):
        for block in frame.iter_slices(_DIGEST_BLOCK_ROWS):
            digests["labels"].update(block.write_csv().encode())
    return {name: digest.hexdigest() for name, digest in digests.items()}
