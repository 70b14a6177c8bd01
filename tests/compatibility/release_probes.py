"""Observes the public interface and the trained weights of whichever Torsor is imported.

The files in `release-0.1` were written by running this module, from the repository's root, against that release:

    JAX_NUM_CPU_DEVICES=4 PYTHONPATH=RELEASE/src:tests python tests/compatibility/release_probes.py
"""

import contextlib
import dataclasses
import inspect
import json
import os
import re
import shlex
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from example_runner import run_cli, write_stand_in_graph

import torsor
import torsor.report

RELEASE_DIRECTORY = Path(__file__).parent / "release-0.1"

COMMANDS = [
    "train animals --model RotationE --dim 16 --epochs 3 --out run",
    "inspect animals",
    "split animals --out split",
    "evaluate run --by-relation --ranks ranks.tsv",
    "evaluate run --with-paths",
    "evaluate run --protocol paired",
    "predict run --head dog --relation kind_of --include-known --reasons --probability",
    "predict run --relation kind_of --tail dog --with-paths --candidates candidates.txt",
    "predict run --head poodle --tail cat",
    "predict run --queries queries.tsv --out answers.parquet",
    "pairs run member_of --heads candidates.txt",
    "score run triples.tsv --keep-unknown",
    "explain run poodle kind_of animal",
    "similar run dog",
    "export run --out parquet",
    "export run --format numpy --out numpy",
    "export run --format word2vec --out word2vec",
    "export run --index kind_of --answers head --out index",
    "report run --out report.html",
    "update run triples.tsv --freeze --out newer",
]
EXPRESSIONS = [
    "model.predict(head='dog', relation='kind_of', top=5)",
    "model.predict(queries=[('dog', 'kind_of', '?')])",
    "next(iter(model.stream([('dog', 'kind_of', '?')])))",
    "model.pairs('member_of')",
    "model.score([('dog', 'kind_of', 'cat')])",
    "model.explain('poodle', 'kind_of', 'animal')",
    "model.similar('dog')",
    "model.examples(5)",
    "model.export('vectors')",
    "model.export_index('keys', 'kind_of')",
    "model.calibration.meaning",
    "model.record",
    "model.settings.to_dict()",
    "model.evaluate().by_relation",
    "model.evaluate().ranks",
    "model.evaluate(split='valid', protocol='ogb', classify=True).to_dict()",
    "torsor.audit(model.graph).to_dict()",
    "torsor.report.write_report(model, 'page.html')",
]
_FUNCTIONS = "load_graph", "split_graph", "audit", "train", "update", "tune", "load"
_METHODS = "save", "evaluate", "predict", "stream", "pairs", "score", "explain", "similar", "export", "export_index"
_COMMAND_NAMES = sorted({command.split()[0] for command in COMMANDS} | {"tune", "reproduce"})

WEIGHT_CASES = {
    "defaults": {"precision": "float32", "devices": 1, "dim": 8},
    "softmax": {"model": "ComplEx", "dim": 8, "negatives": 16, "dropout": 0.1, "relation_loss": 0.5, "devices": 2},
    "hyperbolic": {"recipe": "wn18rr-rotationh-32", "dim": 8, "batch_size": 256, "devices": 1},
    "staged": {"recipe": "quate-base", "dim": 8, "learning_rate": 0.01, "stages": "relation", "devices": 1},
}


def list_fields(value: object, prefix: str = "") -> set[str]:
    """Return the path of every key of a JSON value, or the columns of a frame."""
    if isinstance(value, pl.DataFrame):
        return set(value.columns)
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in {prefix + key, *list_fields(item, f"{prefix}{key}.")}}
    return {path for item in value for path in list_fields(item, prefix)} if isinstance(value, list) else set()


def observe_interface() -> dict[str, list[str]]:
    """Run every probe in the current directory, and return the names that each one exposes."""
    write_stand_in_graph(Path("animals"))
    Path("candidates.txt").write_text("poodle\ncat-1\ndog-2\n")
    Path("queries.tsv").write_text("dog\tkind_of\t?\n?\tkind_of\tcat\n")
    Path("triples.tsv").write_text("poodle\tkind_of\tcat\nlabradoodle\tkind_of\tdog\n")
    names = {command: list_fields(json.loads(run_cli([*shlex.split(command), "--json"]))) for command in COMMANDS}
    for name in _COMMAND_NAMES:
        with mock.patch.dict(os.environ, COLUMNS="1000"):
            names[f"{name} --help"] = set(re.findall(r"--[a-z][\w-]+", run_cli([name, "--help"])))
    namespace = {"torsor": torsor, "model": torsor.load("run")}
    names |= {expression: list_fields(eval(expression, namespace)) for expression in EXPRESSIONS}
    for owner, attributes in ((torsor, _FUNCTIONS), (torsor.Model, _METHODS)):
        for name in attributes:
            parameters = inspect.signature(getattr(owner, name)).parameters.values()
            names[f"parameters of {name}"] = {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}
    for directory in map(Path, ("split", "parquet", "numpy", "word2vec", "index")):
        names[f"files in {directory}"] = {path.name for path in directory.iterdir()}
    for path in ("parquet/export.json", "index/export.json"):
        names[path] = list_fields(json.loads(Path(path).read_bytes()))
    for path in ("parquet/vectors.parquet", "answers.parquet"):
        names[path] = list_fields(pl.read_parquet(path))
    for path in ("ranks.tsv", "numpy/vectors.tsv", "index/keys.tsv"):
        names[path] = list_fields(pl.read_csv(path, separator="\t"))
    return {probe: sorted(fields) for probe, fields in names.items()}


def train_entity_vectors(case: str, directory: Path) -> np.ndarray:
    """Return the exported entity vectors after two epochs with the settings of `case`."""
    write_stand_in_graph(directory / "graph")
    graph = torsor.load_graph(directory / "graph")
    graph = dataclasses.replace(graph, valid=graph.valid[:0])
    model = torsor.train(graph, epochs=2, seed=7, progress=False, **WEIGHT_CASES[case])
    model.export(directory / "export", format="numpy")
    return np.load(directory / "export" / "vectors.npy")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path, contextlib.chdir(path):
        lines = [f"{json.dumps(probe)}: {json.dumps(fields)}" for probe, fields in observe_interface().items()]
        vectors = {case: train_entity_vectors(case, Path(tempfile.mkdtemp(dir=path))) for case in WEIGHT_CASES}
    (RELEASE_DIRECTORY / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez_compressed(RELEASE_DIRECTORY / "vectors.npz", **vectors)
