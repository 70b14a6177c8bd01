"""The inductive protocol, in which a model answers queries on a graph that it was not trained on."""

from dataclasses import replace

import numpy as np

from torsor.evaluation.metrics import Evaluation
from torsor.graph import Graph


def merge_held_out_splits(graph: Graph) -> Graph:
    """Return `graph` with `valid` and `test` together as `test`. Nothing is fitted on either, so both are queries."""
    return Graph(graph.vocabulary, graph.train, test=np.concatenate([graph.valid, graph.test]))


def label_inductive_result(result: Evaluation, has_merged_splits: bool) -> Evaluation:
    """Return `result` with a protocol and a split that tell it from an evaluation on the training graph."""
    return replace(
        result,
        protocol="inductive" if result.protocol == "filtered" else result.protocol,
        description=f"on a graph given at inference; {result.description}",
        split="valid+test" if has_merged_splits else result.split,
    )
