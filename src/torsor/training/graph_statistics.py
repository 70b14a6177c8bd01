"""The statistics of the training triples on which the automatic settings depend."""

from dataclasses import dataclass

import numpy as np

from torsor.graph import Graph
from torsor.graph.queries import compute_degrees

_MIN_DENSE_DEGREE = 6
_MIN_LARGE_QUERY_COUNT = 200_000  # a smaller graph gets so many epochs that a wide model overfits
_MIN_MULTIRELATIONAL_PERPLEXITY = 30


@dataclass(frozen=True)
class GraphStatistics:
    entity_count: int
    relation_count: int
    query_count: int  # two for each triple
    median_degree: float  # of the entities that occur in train
    relation_perplexity: float  # the exponential of the entropy of the relations' frequencies

    @property
    def is_sparse(self) -> bool:
        return self.median_degree < _MIN_DENSE_DEGREE

    @property
    def is_small_dense(self) -> bool:
        return not self.is_sparse and self.query_count < _MIN_LARGE_QUERY_COUNT

    @property
    def is_large_dense(self) -> bool:
        return not self.is_sparse and not self.is_small_dense

    @property
    def is_multirelational(self) -> bool:
        """Whether the graph is large and dense with many common relations, so that ComplEx needs width and time."""
        return self.is_large_dense and self.relation_perplexity > _MIN_MULTIRELATIONAL_PERPLEXITY


def compute_graph_statistics(graph: Graph) -> GraphStatistics:
    """Return the statistics of `graph.train`."""
    degrees = compute_degrees(graph.train, graph.vocabulary.n_entities)
    frequencies = np.bincount(graph.train[:, 1]) / len(graph.train)
    return GraphStatistics(
        entity_count=len(degrees),
        relation_count=graph.vocabulary.n_relations,
        query_count=2 * len(graph.train),
        median_degree=float(np.median(degrees[degrees > 0])),
        relation_perplexity=float(np.prod(frequencies**-frequencies)),
    )
