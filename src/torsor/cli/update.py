"""`torsor update`."""

__lazy_modules__ = ["torsor.model", "torsor.pipelines.update", "torsor.storage.directory", "torsor.storage.format_1"]

import time
from pathlib import Path

from torsor.cli.output import Flag, Json, print_json, print_table
from torsor.cli.reading_options import ReadOptions
from torsor.errors import OutputError
from torsor.model import load
from torsor.pipelines.update import update as update_model
from torsor.storage.directory import ModelDirectory
from torsor.storage.format_1 import encode_update

_MAX_LISTED_ROWS = 30


def update(
    model: Path,
    triples: str,
    *,
    out: Path,
    freeze: Flag = False,
    epochs: int | None = None,
    overwrite: Flag = False,
    reading: ReadOptions | None = None,
    json: Json = False,
) -> None:
    """Add entities, relations and triples to a model, and save the result as a new model.

    Parameters
    ----------
    model
        The model directory, which is never changed.
    triples
        The new triples, in any form that train reads. Existing entities may be given by label or by name.
    out
        The new model's directory.
    freeze
        Leave every old vector unchanged.
    epochs
        Passes over the new triples. The default is an eighth of the model's best epoch, and at least 2.
    overwrite
        Replace another model or an unfinished run in --out.
    """
    start_time = time.perf_counter()
    if _list_model_paths(model) & _list_model_paths(out):
        raise OutputError("An update never replaces the model that it starts from: choose another --out.")
    additions, original = (reading or ReadOptions()).load_graph(triples), load(model)
    updated = update_model(original, additions, freeze=freeze, epochs=epochs, out=out, overwrite=overwrite)
    summary, vocabulary = updated.state.metadata.updates[-1], updated.graph.vocabulary
    entity_ids, relation_ids = vocabulary.map_ids_to(original.graph.vocabulary)
    created = {
        "entities": vocabulary.entities.filter(entity_ids < 0),
        "relations": vocabulary.relations.filter(relation_ids < 0),
    }
    if json:
        lists = {f"created_{kind}": frame.to_dicts() for kind, frame in created.items()}
        print_json(encode_update(summary) | lists | {"out": str(out), "seconds": time.perf_counter() - start_time})
        return
    for kind, frame in created.items():
        if len(frame):
            is_truncated = len(frame) > _MAX_LISTED_ROWS
            print(f"Created {kind}{f' (the first {_MAX_LISTED_ROWS}; --json lists all)' * is_truncated}:")
            print_table(frame.head(_MAX_LISTED_ROWS))
            print()
    counts = (
        f"triples {summary.triple_count:,}, entities {summary.entity_count:,}, relations {summary.relation_count:,}"
    )
    print(f"Added: {counts}. Saved in {out}.")


def _list_model_paths(path: Path) -> set[Path]:
    return {path.resolve(), ModelDirectory(path).checkpoint.path.resolve()}
