"""Fills Numba's disk cache in a child process, so that a first run compiles while a GPU trains the embedding."""

# Only the child process uses these.
__lazy_modules__ = [
    "torsor.reranking.extraction",
    "torsor.reranking.features.degrees",
    "torsor.reranking.features.embedding",
    "torsor.reranking.network",
    "torsor.rules.mining",
]

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from torsor.graph.adjacency import build_adjacency
from torsor.reranking.extraction import FeatureExtractor
from torsor.reranking.features.degrees import DegreeModel
from torsor.reranking.features.embedding import compute_neighbour_features
from torsor.reranking.network import fit_scaler
from torsor.reranking.relations import create_relation_table
from torsor.rules.mining import mine_partitioned_rules

_ENTITY_COUNT = 8


@contextlib.contextmanager
def precompile_kernels() -> Iterator[None]:
    """Run `compile_kernels` in a child process during the block. If it fails, kernels compile on first use."""
    # -P keeps the working directory off the child's import path.
    command, environment = [sys.executable, "-P", "-m", __name__], os.environ | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        except BaseException:
            process.kill()
            raise


def compile_kernels() -> None:
    """Call each kernel of a graph-only reranker on a tiny graph, with the argument types of a real fit."""
    ids = np.arange(_ENTITY_COUNT, dtype=np.int32)
    triples = np.array([(head, 0, tail) for head in ids for tail in ids[: head // 2]], np.int32)
    adjacency = build_adjacency(triples, _ENTITY_COUNT, 1)
    rules = mine_partitioned_rules(adjacency, np.ones(2)).table
    relations = create_relation_table(np.ones(1), np.array([len(triples)]))
    block = FeatureExtractor(DegreeModel(adjacency), rules, relations).extract(triples, ids)
    fit_scaler(block.values)
    groups = adjacency.find_groups(*block.candidates.queries.T)
    compute_neighbour_features(np.eye(_ENTITY_COUNT, dtype=np.float32), adjacency, block.candidates, groups)


if __name__ == "__main__":
    compile_kernels()
