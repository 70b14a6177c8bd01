"""Applies a fitted reranker to a graph other than the one that it was fitted on."""

import dataclasses
import logging

import numpy as np

from torsor.embeddings.extrapolation import EntityOrigins
from torsor.embeddings.model import EmbeddingModel
from torsor.graph import Graph
from torsor.graph.adjacency import build_adjacency
from torsor.graph.queries import Ids
from torsor.graph.triples import deduplicate_triples
from torsor.io.components import Component
from torsor.reranking.reranker import Reranker
from torsor.reranking.state import RerankerState
from torsor.rules.mining import recount_rules
from torsor.rules.table import RuleTable

logger = logging.getLogger(__name__)

_MIN_RECOUNTED_SHARE = 0.2  # of the training split; fewer new triples hardly change the rules' confidences
_RECOUNT_EFFORT = 0.4


def transfer_reranker(component: Component, own: Graph, embedding: EmbeddingModel, origins: EntityOrigins) -> Reranker:
    """Return the reranker that `component` saved for the graph `own`, over the graph of `embedding`.

    Both graphs have the same relation ids. No network is fitted. If the second graph has many triples that `own`
    lacks, the rules are counted again over both.
    """
    state = RerankerState.from_component(component, embedding.vocabulary)
    rules = _pool_rules(state, own, embedding.graph, origins.source_ids)
    return Reranker(embedding, dataclasses.replace(state, rules=rules), origins=origins)


def _pool_rules(state: RerankerState, own: Graph, graph: Graph, source_ids: Ids) -> RuleTable:
    own_count, relation_count = own.vocabulary.n_entities, own.vocabulary.n_relations
    ids = np.where(source_ids < 0, own_count + np.arange(len(source_ids)), source_ids).astype(np.int32)
    triples = np.stack([ids[graph.train[:, 0]], graph.train[:, 1], ids[graph.train[:, 2]]], 1)
    pooled = deduplicate_triples(np.concatenate([own.train, triples]), own_count + len(ids), relation_count)
    if len(pooled) < (1 + _MIN_RECOUNTED_SHARE) * len(own.train):
        return state.rules
    logger.info("Counting the rules again, with %s more triples.", f"{len(pooled) - len(own.train):,}")
    counts = np.bincount(pooled[:, 1], minlength=relation_count)
    shares = np.sqrt(np.tile(counts, 2) * state.relations.weights)
    adjacency = build_adjacency(pooled, own_count + len(ids), relation_count)
    return recount_rules(state.rules, adjacency, shares, _RECOUNT_EFFORT)
