"""Reads, indexes, splits, audits and writes graphs. No module in this package imports JAX."""

from torsor.graph.audit import Audit, audit
from torsor.graph.graph import Graph, StoredNegatives
from torsor.graph.load import load_graph, read_triples
from torsor.graph.split import merge_splits, split_graph
from torsor.graph.vocabulary import Vocabulary
from torsor.graph.write import write_graph, write_table

__all__ = [
    "Audit",
    "Graph",
    "StoredNegatives",
    "Vocabulary",
    "audit",
    "load_graph",
    "merge_splits",
    "read_triples",
    "split_graph",
    "write_graph",
    "write_table",
]
