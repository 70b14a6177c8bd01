"""Writes the test fixtures of the current model format, with the scores that every later version must reproduce.

    python scripts/make_fixtures.py

Run it once for each new format. The fixtures of earlier formats are never rewritten.
"""

import contextlib
import signal
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

import torsor
from torsor.errors import TrainingInterrupted
from torsor.graph.undirected import make_undirected
from torsor.storage.directory import FORMAT_VERSION
from torsor.training.callbacks import Callback

ROOT = Path(__file__).parents[1] / "tests" / "storage" / "fixtures" / f"format-{FORMAT_VERSION}"
TRIPLES = [(f"p{i}", "visits", f"t{i % 4}-{j}") for i in range(40) for j in range(6)]
NEW_TRIPLES = [("newcomer", "visits", "t1-1"), ("p0", "knows", "p1")]
OPTIONS = {"model": "ComplEx", "dim": 8, "epochs": 6, "check_every": 1, "batch_size": 64, "negatives": 8}
OPTIONS |= {"patience": 9, "optimiser": "adam", "learning_rate": 0.03, "devices": 1, "progress": False}


class InterruptAfterEpochs(Callback):
    def __init__(self, epoch_count):
        self.remaining = epoch_count

    def on_epoch_end(self, trainer, metrics):
        self.remaining -= 1
        if not self.remaining:
            signal.raise_signal(signal.SIGINT)


def write_scores(name, triples):
    scores = torsor.load(ROOT / name).score(triples)
    columns = "head", "relation", "tail", *(("head_type", "tail_type") if name == "typed" else ()), "score"
    scores.select(columns).write_csv(ROOT / name / "scores.tsv", separator="\t")
    (ROOT / name / ".lock").unlink(missing_ok=True)


def write_checkpoint(name, epoch_count, **options):
    """Write a checkpoint and the weights that resuming it must reach, and return the uninterrupted model."""
    with contextlib.suppress(TrainingInterrupted):
        torsor.train(TRIPLES, out=ROOT / name, callbacks=[InterruptAfterEpochs(epoch_count)], **OPTIONS, **options)
    write_scores(name, TRIPLES[::20])
    model = torsor.train(TRIPLES, **OPTIONS, **options)
    tables = {table: np.asarray(array) for table, array in model.embedding.weights._asdict().items()}
    safetensors.numpy.save_file(tables, ROOT / name / "resumed.safetensors")
    return model


def write_typed_model():
    rows = [(str(i), "treats", str((i + j) % 5), "drug", "disease", 1.0 + j) for i in range(8) for j in range(3)]
    rows += [(str(i), "resembles", str(i + 1), "drug", "drug", 1.0) for i in range(7)]
    triples = pl.DataFrame(rows, ["head", "relation", "tail", "head_type", "tail_type", "weight"], orient="row")
    rows = [
        (str(i), f"{kind} {i}", kind, "text") for kind, count in (("drug", 8), ("disease", 5)) for i in range(count)
    ]
    entities = pl.DataFrame(rows, ["id", "name", "type", "description"], orient="row")
    graph = make_undirected(torsor.load_graph(triples, entities=entities), ["resembles"])
    torsor.train(graph, out=ROOT / "typed", hold_out="treats", **OPTIONS)
    write_scores("typed", triples.drop("weight")[::3])


def write_reranked_model():
    """Write a model with a reranker and a calibration, and some test triples' scores and probabilities."""
    rng = np.random.default_rng(0)
    triples = [(f"p{i}", "lives_in", f"c{i % 30}") for i in range(150)]
    triples += [(f"m{j}", "located_in", f"c{j % 30}") for j in range(120)]
    triples += [(f"p{i}", "visits", f"m{j}") for i in range(150) for j in range(i % 30, 120, 30) if rng.random() < 0.7]
    model = torsor.train(
        triples, out=ROOT / "reranked", rerank=True, fractions="70,15,15", hold_out="visits", **OPTIONS
    )
    test = model.graph.to_frame(model.graph.test[::3]).select("head", "relation", "tail")
    answers = model.score(test, probability=True).with_columns(balanced=model.score(test, prior=0.5)["probability"])
    columns = "head", "relation", "tail", "score", "probability", "balanced"
    answers.select(columns).write_csv(ROOT / "reranked" / "answers.tsv", separator="\t")
    (ROOT / "reranked" / ".lock").unlink(missing_ok=True)


torsor.update(write_checkpoint("checkpoint", 3), NEW_TRIPLES, out=ROOT / "updated", progress=False)
write_scores("updated", TRIPLES[::20] + NEW_TRIPLES)
write_checkpoint("refit-checkpoint", 8, refit=True).save(ROOT / "refit")
write_scores("refit", TRIPLES[::20])
write_typed_model()
write_reranked_model()
