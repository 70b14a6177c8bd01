"""The validation triples that the second stage is fitted on, and its cross-validated result."""

from typing import NamedTuple

from torsor.errors import DataError
from torsor.graph import Graph
from torsor.graph.queries import Triples
from torsor.graph.triples import deduplicate_triples


class CrossValidation(NamedTuple):
    """MRR over `query_count` validation queries, filtered by the training and validation splits alone."""

    mrr: float
    embedding_mrr: float
    query_count: int

    @property
    def is_improvement(self) -> bool:
        """Whether reranking beats the embedding."""
        return self.mrr > self.embedding_mrr


def select_validation_triples(graph: Graph, minimum: int, purpose: str) -> Triples:
    """Return the distinct validation triples that the training split lacks.

    Raises:
        DataError: There are fewer than `minimum`. The message begins with `purpose`.
    """
    valid = graph.valid[~graph.index.get_training_filter_index(graph.valid).contains(graph.valid)]
    valid = deduplicate_triples(valid, graph.vocabulary.n_entities, graph.vocabulary.n_relations)
    if len(valid) < minimum:
        raise DataError(
            f"{purpose} needs at least {minimum} validation triples that are not in the training split, "
            f"but the model has {len(valid)}."
        )
    return valid
