"""Fits a reranker with text over a saved embedding, and measures it on the test split.

    python benchmarks/text.py MODEL ENTITY_TABLE [--no-text] [--text-encoder NAME] [--entity-vectors FILE] [--seconds S]

ENTITY_TABLE has the columns id, name and description. The log gives the cross-validated MRR with and without text.
"""

import argparse
import json
import logging
import time
from dataclasses import replace

import numpy as np

import torsor
from torsor.graph.queries import add_inverse_triples
from torsor.pipelines.text import collect_text_options, prepare_text
from torsor.reranking.fitting import fit_reranker


def load_embedding(model_path, entity_table):
    """Return the saved embedding, with the names and descriptions of `entity_table`."""
    embedding = torsor.load(model_path).embedding
    graph = embedding.graph
    described = torsor.load_graph(graph.to_frame(np.vstack(list(graph.splits.values()))), entities=entity_table)
    entities = described.vocabulary.entities_with_attributes.drop("type")
    entities = graph.vocabulary.entities.drop("name").join(entities, on="label", how="left")
    vocabulary = graph.vocabulary.from_tables(entities, graph.vocabulary.relations)
    return replace(embedding, graph=replace(graph, vocabulary=vocabulary))


def measure_ranker(ranker, graph):
    """Return filtered test metrics, and the MRR over the triples with an entity that no training triple has."""
    queries = add_inverse_triples(graph.test, graph.vocabulary.n_relations)
    groups = list(graph.index.type_constraints.group_queries(queries))
    ranks = ranker.compute_ranks(queries, groups, graph.index.get_filter_index(queries))
    unseen_ranks = ranks[np.tile(graph.index.is_unseen(graph.test), 2)]
    return {
        "mrr": np.mean(1 / ranks),
        "hits@1": np.mean(ranks <= 1),
        "hits@10": np.mean(ranks <= 10),
        "unseen_queries": len(unseen_ranks),
        "unseen_mrr": np.mean(1 / unseen_ranks) if len(unseen_ranks) else None,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("entity_table")
    parser.add_argument("--text", action=argparse.BooleanOptionalAction)
    parser.add_argument("--text-encoder")
    parser.add_argument("--entity-vectors")
    parser.add_argument("--seconds", type=float, help="the time that the fit is planned for")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("torsor").setLevel(logging.INFO)
    embedding, start_time = load_embedding(arguments.model, arguments.entity_table), time.process_time()
    options = collect_text_options(arguments.text, arguments.text_encoder, arguments.entity_vectors)
    text = prepare_text(embedding.vocabulary, options, progress=True)
    reranker = fit_reranker(embedding, seconds=arguments.seconds, text=text)
    result = {"text": reranker.state.text_sources, "fit_cpu_seconds": round(time.process_time() - start_time)}
    result |= {"validation": reranker.validation._asdict(), "test": measure_ranker(reranker, embedding.graph)}
    print(json.dumps(result | {"embedding_test": measure_ranker(embedding, embedding.graph)}, indent=2))


if __name__ == "__main__":
    main()
