"""Shared by the benchmarks: a model trained without 5% of another model's entities."""

from dataclasses import replace

import numpy as np
import polars as pl

import torsor
from torsor.graph import Vocabulary

WITHHELD_FRACTION = 0.05


class Experiment:
    """Trains `reduced_model` into `output_directory`, or resumes it, and prints the results of both models.

    `additions` are the training triples that it lacks. It has the full model's settings, and a reranker if that has.
    """

    def __init__(self, full_model_directory, output_directory, split):
        full_model = torsor.load(full_model_directory)
        graph, self.graph, self.split = full_model.graph, full_model.graph, split
        is_withheld = np.random.default_rng(0).random(graph.vocabulary.n_entities) < WITHHELD_FRACTION
        self.has_withheld = {name: is_withheld[triples[:, ::2]].any(1) for name, triples in graph.splits.items()}
        reduced = graph.remap_to(Vocabulary(graph.vocabulary.entities.filter(~is_withheld), graph.vocabulary.relations))
        reduced = replace(reduced, **{name: rows[~self.has_withheld[name]] for name, rows in reduced.splits.items()})
        has_reranker = "reranker" in full_model.state.components
        self.reduced_model = torsor.train(
            reduced, recipe=full_model_directory, rerank=has_reranker, out=output_directory, resume=True
        )
        columns = "head", "relation", "tail", *(["head_type", "tail_type"] * graph.vocabulary.typed)
        self.additions = graph.to_frame(graph.train[self.has_withheld["train"]]).select(columns)
        self.print_result("trained on everything", full_model, full_model.record["seconds"])
        self.print_result("without the entities", self.reduced_model, self.reduced_model.record["seconds"])

    def print_result(self, name, model, seconds):
        """Print the filtered MRRs of the default ranker and of the embedding, by whether a triple's entity is new."""
        ranks = model.evaluate(self.graph, split=self.split).ranks
        ranks = ranks.with_columns(has_withheld=np.tile(self.has_withheld[self.split], 2))
        mrrs = ranks.group_by("has_withheld").agg(pl.col("rank", "embedding_rank").pow(-1).mean()).sort("has_withheld")
        other, withheld = (f"{mrr:.4f} (embedding {embedding_mrr:.4f})" for _, mrr, embedding_mrr in mrrs.rows())
        print(
            f"{name}: {self.split} MRR {withheld} with a withheld entity, {other} without; {seconds:.0f} s", flush=True
        )
