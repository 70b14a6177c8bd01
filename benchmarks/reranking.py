"""Measures the reranker and its probabilities. docs/reranking.md lists the commands and their results."""

import dataclasses
import time
from pathlib import Path

import numpy as np
import polars as pl
from cyclopts import App

import torsor
from torsor.evaluation.evaluator import Evaluator
from torsor.graph import merge_splits
from torsor.reranking.extraction import COLUMNS
from torsor.reranking.fitting import fit_reranker

app = App(help=__doc__)
np.set_printoptions(suppress=True)


@app.command
def ablation(model: Path, *, seconds: float | None = None) -> None:
    """Refit the reranker of MODEL without each feature family, and print the cross-validated validation MRR.

    The candidates stay the same, so a family's contribution to recall is not included.
    """
    embedding = torsor.load(model).embedding
    families = list(dict.fromkeys(column.partition("/")[0] for column in COLUMNS))
    for excluded in [[], *([family] for family in families), ["embedding", "neighbours"]]:
        reranker = fit_reranker(embedding, seconds=seconds, excluded_families=excluded)
        result = Evaluator(embedding.graph).evaluate(embedding, "valid", False, reranker=reranker.cross_validated)
        print(f"without {' and '.join(excluded) or 'nothing'}: {result.mrr:.4f}", flush=True)
    print(f"embedding alone: {result.embedding_mrr:.4f}")


@app.command
def target(data: str, relation: str, *, splits: int = 5, dim: int | None = None, epochs: int | None = None) -> None:
    """Hold out RELATION in several splits, and rank its heads. Then compare the top 30 of two seeds on one split."""
    graph, results = merge_splits(torsor.load_graph(data)), []
    for seed in range(splits):
        split, start_time = torsor.split_graph(graph, relations=[relation], seed=seed), time.perf_counter()
        model = torsor.train(split, seed=seed, dim=dim, epochs=epochs, progress=False)
        result = model.evaluate(side="head")
        results.append([result.mrr, result.embedding_mrr, result.popularity_mrr, time.perf_counter() - start_time])
        print(f"split {seed}: MRR, embedding, popularity, seconds: {np.round(results[-1], 3)}", flush=True)
    print(f"mean: {np.mean(results, 0).round(3)}")
    other = torsor.train(split, seed=splits, dim=dim, epochs=epochs, progress=False)
    queries = split.to_frame(split.test).select("relation", "tail", head=pl.lit("?")).unique(maintain_order=True)
    for embedding_only in (False, True):
        first, second = (x.predict(queries=queries, top=30, embedding_only=embedding_only) for x in (model, other))
        shared = np.bincount(first.join(second, on=["query", "head"])["query"], minlength=len(queries))
        print(f"embedding_only={embedding_only}: two seeds share {shared.mean():.1f} of 30, at least {shared.min()}")


@app.command
def groups(data: str, *, minutes: float | None = None) -> None:
    """Hold out all tails of 10% of the (head, relation) pairs, so that triples are not missing at random."""
    graph = merge_splits(torsor.load_graph(data))
    pair_indices = np.unique(graph.train[:, :2], axis=0, return_inverse=True)[1]
    draws = np.random.default_rng(0).random(pair_indices.max() + 1)[pair_indices]
    train, valid, test = (graph.train[np.digitize(draws, [0.9, 0.95]) == part] for part in range(3))
    model = torsor.train(
        dataclasses.replace(graph, train=train, valid=valid, test=test), minutes=minutes, progress=False
    )
    result = model.evaluate()
    print(f"test MRR {result.mrr:.4f}, embedding {result.embedding_mrr:.4f}\n{result.by_side}")


@app.command
def classification(model: Path) -> None:
    """Classify the test triples of MODEL against its supplied false triples, at a probability of 0.5."""
    loaded = torsor.load(model)
    true, false = loaded.graph.test, loaded.graph.false_triples["test"]
    table = loaded.graph.to_frame(np.concatenate([true, false]))
    for embedding_only in (False, True):
        probabilities = loaded.score(table, prior=0.5, embedding_only=embedding_only)["probability"].to_numpy()
        accuracy = np.mean((probabilities > 0.5) == (np.arange(len(table)) < len(true)))
        print(f"embedding_only={embedding_only}: accuracy {accuracy:.4f}")


if __name__ == "__main__":
    app()
