"""`torsor evaluate`, and the table of metrics that other commands print."""

__lazy_modules__ = ["polars", "torsor.graph.write"]

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import polars as pl

from torsor.cli.output import Flag, Json, print_json, print_table
from torsor.cli.reading_options import ReadOptions
from torsor.cli.results import validate_output_file
from torsor.cli.view_options import ViewOptions
from torsor.evaluation.caveats import describe_leakage, describe_reliability, describe_text_use, describe_unseen
from torsor.graph.write import validate_table_path, write_table

_METRIC_COLUMNS = "hits@1", "hits@3", "hits@10", "mean_rank", "queries", "popularity_mrr", "chance_mrr"


def evaluate(
    model: Path,
    data: str | None = None,
    *,
    split: Literal["train", "valid", "test"] | None = None,
    protocol: Literal["filtered", "typed", "ogb", "paired"] | None = None,
    side: Literal["both", "head", "tail"] = "both",
    by_relation: Flag = False,
    with_paths: Flag = False,
    embedding_only: Flag = False,
    ranks: Path | None = None,
    overwrite: Flag = False,
    view: ViewOptions | None = None,
    reading: ReadOptions | None = None,
    json: Json = False,
) -> None:
    """Rank held-out triples, beside the embedding alone and a popularity baseline.

    Parameters
    ----------
    model
        The model directory.
    data
        A graph, or a file of triples that the model was not trained on. The default is the model's own split.
    split
        The triples to rank. The default is test or, with --graph, valid and test together.
    protocol
        The default is ogb for a graph with stored negatives, else typed for a typed graph, else filtered. With
        --graph it is filtered, and the result is labelled inductive.
    side
        The answers to rank. To find the drugs that treat a disease, rank heads.
    by_relation
        Also show each relation's metrics.
    with_paths
        Rerank, and fit a reranker first if the model has none.
    embedding_only
        Rank by the embedding even if the model has a reranker.
    ranks
        Write each query's rank to this CSV, TSV or Parquet file.
    overwrite
        Replace that file.
    """
    validate_output_file(ranks, model, overwrite)
    if ranks:
        validate_table_path(ranks)
    reading, view = reading or ReadOptions(), view or ViewOptions()
    # The entity table describes the triples of --extra-facts or --graph if there are any, and otherwise `data`.
    other_reading, has_view = replace(reading, entities=None), view != ViewOptions()
    loaded = view.load_model(model, reading if has_view else other_reading)
    graph = None if data is None else (other_reading if has_view else reading).load_graph(data)
    validate_output_file(ranks, model, overwrite, (*loaded.graph.source_paths, *(graph.source_paths if graph else ())))
    result = loaded.evaluate(
        graph,
        split=split,
        protocol=protocol,
        side=side,
        classify=True,
        reliability=True,
        with_paths=with_paths,
        embedding_only=embedding_only,
    )
    if ranks:
        write_table(result.ranks, ranks)
    if json:
        print_json(result.to_dict())
        return
    print_metrics([result.to_dict()], by_side=True)
    if by_relation:
        print()
        print_table(result.by_relation if result.leaked else result.by_relation.drop("unleaked_mrr"))


def print_metrics(results: Sequence[Mapping[str, Any]], by_side: bool = False) -> None:
    """Print evaluations under one protocol, each as `Evaluation.to_dict` returned it in this or an earlier release.

    With `by_side`, head and tail queries also get a row each.
    """
    has_leaks = any(map(describe_leakage, results))
    columns = "mrr", "95% interval", "embedding_mrr", *["unleaked_mrr"] * has_leaks, *_METRIC_COLUMNS
    rows = []
    for result in results:
        sides = result["by_side"] if by_side and len(result["by_side"]) > 1 else []
        for name, metrics in ((result["split"], result), *((f"  {row['side']}s", row) for row in sides)):
            interval = "{:.3f} to {:.3f}".format(*metrics["mrr_interval"]) if "mrr_interval" in metrics else None
            values = {**metrics, "95% interval": interval}
            rows.append({"split": name} | {column: values.get(column) for column in columns})
    print_table(pl.DataFrame(rows))
    if len({result["description"] for result in results}) == 1:
        print(f"Protocol {results[0]['protocol']}: {results[0]['description']}.")
    else:
        for result in results:
            print(f"Protocol {result['protocol']} on {result['split']}: {result['description']}.")
    # A result that an earlier release saved has no `text`, and used none.
    print(describe_text_use(max((result.get("text", []) for result in results), key=len)))
    for result in results:
        for sentence in filter(None, (describe_unseen(result), describe_leakage(result))):
            print(sentence)
        if classification := result["classification"]:
            _print_classification(classification)
        if reliability := result.get("reliability"):
            _print_reliability(reliability)


def _print_classification(classification: Mapping[str, Any]) -> None:
    rules = [rule for rule in ("above_zero", "fitted_on_valid") if classification[rule]]
    print(f"\nThe embedding's score on true and false triples ({classification['false_triples']}):")
    print_table(pl.DataFrame([{"rule": rule} | classification[rule] for rule in rules]))


def _print_reliability(reliability: Mapping[str, Any]) -> None:
    print("\nMean probability and precision of the top k answers:")
    print_table(pl.DataFrame(reliability["precision_at_k"]))
    print("\nThe same answers, grouped by probability:")
    print_table(pl.DataFrame(reliability["curve"]))
    print(describe_reliability(reliability))
