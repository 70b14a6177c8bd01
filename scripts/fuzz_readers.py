"""Feeds mutated files, options, patterns and models to the project's own parsers, under a memory limit.

    python scripts/fuzz_readers.py --seconds 60

Anything but a result or a TorsorError is a failure, and so is a case that takes over a minute. A failing input is kept,
and its path printed. A mutated model gets valid checksums, so that it reaches the decoders. For Linux, where the memory
limit works.
"""

import argparse
import faulthandler
import functools
import io
import json
import os
import pickle
import random
import resource
import shutil
import sys
import tarfile
import tempfile
import time
import traceback
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

import torsor
from torsor.cli.query_options import parse_conditions
from torsor.errors import TorsorError
from torsor.graph import audit, load_graph, split_graph
from torsor.graph.sources.pickles import StoredArray, read_torch_file
from torsor.inference.patterns import parse_pattern
from torsor.storage.directory import ModelDirectory
from torsor.text.vector_files import read_entity_vectors

FIXTURES = Path(__file__).parents[1] / "tests" / "storage" / "fixtures"
TIMEOUT_SECONDS = 60  # includes the compilation of the reranker's kernels
FRAGMENTS = [
    *(b"\t", b",", b";", b"|", b" ", b"\n", b"\r", b'"', b'""', b"#", b"\0", b"\xef\xbb\xbf", b"\xff\xff\xff\x7f"),
    *(b"head", b"relation", b"tail", b"_type", b"id", b"name", b"weight", b"negated", b"\n\n\n", b"-1", b"\xc2\xa0"),
    *(b"{", b"}", b"?", b".", b"'", b"\\", b"=", b":", b" UNION ", b" MINUS ", b"nan", b"inf", b"1e999", b"9" * 30),
]
JSON_VALUES = [None, True, 0, -1, 1, 3, 10**9, 10**30, 0.5, float("nan"), "", "x", "\ud800", [], [[]], [0], {}, {"": 0}]
PATTERNS = [
    b'?x lives_in c1 . ?x "visits" ?y MINUS { ?y located_in c2 }',
    b"{ p1 visits ?m } UNION { ?m located_in 'c\\u0032' . } ?m located_in ?c",
]
BARE_TSV = b"a\tr\tb\nb\tr\tc\nc\ts\ta\n"
ANNOTATED_CSV = b"Title\n\nx_id,x_type,relation,y_id,y_type,y_name,weight,date,negated\n"
ANNOTATED_CSV += b'1,a,r,"2,4",b,n,1.5,2020-01-02,\n2,a,r,1,,,2,2021,no\n'
LAYOUT_SAMPLES = {
    "neo4j.csv": b":START_ID(A),:END_ID(B),:TYPE,weight:float\n1,1,R,2\n2,1,R,\n",
    "apoc.csv": b"_id,_labels,name,_start,_end,_type\n0,:A:B,x,,,\n1,:A,y,,,\n,,,0,1,R\n",
    "gephi.csv": b"Source,Target,Type,Label\na,b,Undirected,\nb,c,Directed,r\n",
    "kgtk.tsv": b"node1\tlabel\tnode2\n# x\nQ1\tP1\tQ2\nQ1\tlabel\t'a'@en\n",
    "pairs.txt": b"gene1 gene2 score\na b 0.5\nb c 1\n",
    "rows.jsonl": b'{"head": "a", "relation": "r", "tail": 1}\n{"head": "b", "relation": "r", "tail": "a", "x": [1]}\n',
    "graph.json": b'{"directed": false, "nodes": [{"id": 0, "type": "t"}, 1], "links": [{"source": 0, "target": 1}]}',
}


def create_pickles() -> list[bytes]:
    saved = {"a": np.arange(6).reshape(2, 3), "b": np.array(["x", "yz"]), "c": [np.str_("x"), np.array([1], object)]}
    items = (0x1950A86A20F9469CFC6C, 1001, {}, saved)
    return [b"".join(pickle.dumps(item, protocol) for item in items) for protocol in (2, 4)]


def create_archives() -> dict[str, bytes]:
    zip_buffer, tar_buffer = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(zip_buffer, "w") as zip_file, tarfile.open(fileobj=tar_buffer, mode="w") as tar_file:
        for name in ("g/train.tsv", "g/test.tsv"):
            zip_file.writestr(zipfile.ZipInfo(name), BARE_TSV)
            member = tarfile.TarInfo(name)
            member.size = len(BARE_TSV)
            tar_file.addfile(member, io.BytesIO(BARE_TSV))
    return {"a.zip": zip_buffer.getvalue(), "a.tar": tar_buffer.getvalue()[:2560]}


def create_vector_files() -> list[tuple[str, bytes]]:
    labels, vectors, buffers = ["a", "b", "c"], np.eye(3), [io.BytesIO() for _ in range(4)]
    np.savez(buffers[0], labels=labels, vectors=vectors)
    np.savez_compressed(buffers[1], labels=labels, vectors=vectors)
    pl.DataFrame({"id": labels, "type": "t", "vector": vectors.tolist()}).write_parquet(buffers[2])
    pl.DataFrame({"id": labels, "x": vectors[0], "y": [1, 2, 3]}).write_parquet(buffers[3], compression="uncompressed")
    names = "a.npz", "a.npz", "a.parquet", "a.parquet"
    texts = [("a.txt", b"3 2\na 1 0 \nb 0 1e-2\nc 1 1\n"), ("a.csv", b'id,x,y\n"a",1,0\nb,0,1\n')]
    return [*zip(names, (buffer.getvalue() for buffer in buffers), strict=True), *texts]


def list_model_files(pattern: str, *models: str) -> list[tuple[str, bytes]]:
    """Return the fixtures' files that match `pattern`, each named MODEL+FILE."""
    paths = (path for model in models for path in sorted((FIXTURES / model).glob(pattern)))
    return [("+".join(path.relative_to(FIXTURES).parts), path.read_bytes()) for path in paths]


@functools.cache
def load_fixture(name: str) -> torsor.Model:
    return torsor.load(FIXTURES / "format-2" / name)


def read_argument(path: Path) -> str:
    """Return the content of `path` as Python decodes a command-line argument."""
    return os.fsdecode(path.read_bytes())


def exercise_graph_reader(path: Path) -> None:
    audit(split_graph(load_graph(path)))


def exercise_entity_reader(path: Path) -> None:
    load_graph([("a", "r", "b")], entities=path)


def exercise_pickle_reader(path: Path) -> None:
    saved = read_torch_file(path, path)
    for value in saved.values() if isinstance(saved, dict) else ():
        if isinstance(value, StoredArray) and value.dtype.kind in "iu":
            list(value.iterate_blocks(4096))


def exercise_vector_reader(path: Path) -> None:
    ids, vectors = read_entity_vectors(path, load_graph([("a", "r", "b"), ("b", "r", "c")]).vocabulary)
    assert len(set(ids)) == len(vectors) >= 2 and np.isfinite(vectors).all()


def exercise_pattern_parser(path: Path) -> None:
    parse_pattern(read_argument(path))


def exercise_query(path: Path) -> None:
    load_fixture("reranked").query(read_argument(path), embedding_only=True)


def exercise_filters(path: Path) -> None:
    model, where = load_fixture("typed"), parse_conditions(read_argument(path).split("\n"))
    model.pairs("treats", where=where) if path.stem == "pairs" else model.similar("drug:1", where=where)


def exercise_split_options(path: Path) -> None:
    dates = [f"20{10 + i}-0{1 + i % 9}-15" if path.stem == "days" else i for i in range(20)]
    heads, tails = ([f"e{i % size}" for i in range(20)] for size in (4, 5))
    graph = load_graph(pl.DataFrame({"head": heads, "relation": "r", "tail": tails, "date": dates}))
    result = split_graph(graph, **{"fractions" if path.stem == "fractions" else "after": read_argument(path)})
    assert sum(map(len, result.splits.values())) == 20


def exercise_model_reader(path: Path) -> None:
    """Replace one file of a fixture by `path`, update the checksums, and then load, query and save the model."""
    *fixture, name = path.name.split("+")
    directory = ModelDirectory(path.parent / "model")
    shutil.rmtree(directory.path, ignore_errors=True)
    shutil.copytree(FIXTURES.joinpath(*fixture), directory.path)
    if name == directory.manifest_path.name:
        document = json.loads(path.read_bytes())
    else:
        added = directory.add_file(name.rpartition("-")[0], path.suffix, functools.partial(shutil.copyfile, path))
        document = json.loads(directory.manifest_path.read_text().replace(name, added))
    directory.write_document(directory.manifest_path.name, document)
    model = torsor.load(directory.path)
    head, relation = model.graph.to_frame(model.graph.train[-1:]).select("head", "relation").row(0)
    answers = model.predict(head=head, relation=relation, probability=bool(model.state.components))
    assert answers.select(pl.selectors.float().is_finite().all()).to_numpy().all(), "a result is not finite"
    model.save(path.parent / "copy", overwrite=True)
    _ = model.record, model.state.metadata.total_seconds


def mutate_bytes(content: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice((1, 1, 2, 4, 12))):
        offset, copy_offset = (rng.randrange(len(content) + 1) for _ in range(2))
        fragment = rng.choice(
            [rng.choice(FRAGMENTS), rng.randbytes(1), content[copy_offset : copy_offset + rng.randrange(30)], b""]
        )
        removed_count = rng.choice((0, len(fragment), len(fragment), rng.randrange(20)))
        content = content[:offset] + fragment + content[offset + removed_count :]
    return content


def mutate_json(content: bytes, rng: random.Random) -> bytes:
    """Delete or replace one value, at any depth."""
    document = parent = json.loads(content)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85):
            break
        parent = parent[key]
    if rng.random() < 0.15:
        del parent[key]
    else:
        parent[key] = rng.choice(JSON_VALUES)
    return json.dumps(document).encode()


def mutate_array(array: np.ndarray, rng: random.Random) -> np.ndarray:
    array = np.atleast_1d(array).copy()
    if array.size and rng.random() < 0.5:
        values = (-1, 0, 2**31 - 1, 999) if array.dtype.kind == "i" else (np.nan, np.inf, -1, 0, 6e4)
        array.flat[rng.choice((0, -1, rng.randrange(array.size)))] = rng.choice(
            values if array.dtype.kind in "if" else (0, 1)
        )
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(rng.choice((np.int8, np.uint64, np.float64, np.bool_)))
    return rng.choice([converted, array[:0], array[1:], array[..., 1:], array[None], array.ravel(), array[::-1]])


def mutate_tensors(content: bytes, rng: random.Random) -> bytes:
    """Mutate one array of a safetensors file, or its JSON metadata."""
    arrays = dict(sorted(safetensors.numpy.load(content).items()))
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__")
    name = rng.choice(list(arrays))
    if header and rng.random() < 0.3:
        header = {"json": mutate_json(header["json"].encode(), rng).decode()}
    elif rng.random() < 0.1:
        del arrays[name]
    else:
        arrays[name] = np.ascontiguousarray(mutate_array(arrays[name], rng))
    return safetensors.numpy.save(arrays, header)


@dataclass(frozen=True)
class Target:
    """`exercise` reads a file, which is one of the named `samples` after `mutate`."""

    exercise: Callable[[Path], None]
    samples: list[tuple[str, bytes]]
    mutate: Callable[[bytes, random.Random], bytes] = mutate_bytes


TARGETS = {
    "tables": Target(
        exercise_graph_reader,
        [("a.tsv", BARE_TSV), ("a.csv", ANNOTATED_CSV), ("a.txt", BARE_TSV.replace(b"\t", b" "))],
    ),
    "sif": Target(
        exercise_graph_reader,
        [("a.sif", b"a pp b c d\nlone\nb pd a\n"), ("a.sif", b"source\tmetaedge\ttarget\n" + BARE_TSV)],
    ),
    "nodes": Target(
        exercise_entity_reader,
        [("a.tsv", b"a\tAnn\tdrug\nb\t\tgene\n"), ("a.csv", b"id,category,name\na,x|y,Ann\nb,z,\n")],
    ),
    "layouts": Target(exercise_graph_reader, list(LAYOUT_SAMPLES.items())),
    "archives": Target(exercise_graph_reader, list(create_archives().items())),
    "pickles": Target(exercise_pickle_reader, [("a.pt", content) for content in create_pickles()]),
    "vectors": Target(exercise_vector_reader, create_vector_files()),
    "patterns": Target(exercise_pattern_parser, [("pattern", pattern) for pattern in PATTERNS]),
    "queries": Target(exercise_query, [("pattern", pattern) for pattern in PATTERNS]),
    "filters": Target(
        exercise_filters, [("pairs", b"head.type=drug\nname=disease 1"), ("similar", b"description=text")]
    ),
    "splitting": Target(
        exercise_split_options, [("fractions", b"0.8,0.1,0.1"), ("days", b"2020-01-31"), ("steps", b"12")]
    ),
    "manifests": Target(
        exercise_model_reader,
        list_model_files("model.json", "format-1/updated", "format-2/typed", "format-2/refit"),
        mutate_json,
    ),
    "tensors": Target(exercise_model_reader, list_model_files("*.safetensors", "format-2/typed"), mutate_tensors),
    "components": Target(exercise_model_reader, list_model_files("component-*", "format-2/reranked"), mutate_tensors),
}


def fuzz_target(target_name: str, seconds: float, seed: int, directory: Path) -> int:
    """Return the number of distinct source lines at which a case failed."""
    target = TARGETS[target_name]
    rng, deadline = random.Random(seed), time.monotonic() + seconds
    case_count = rejected_count = 0
    failures: set[str] = set()
    while time.monotonic() < deadline:
        name, content = rng.choice(target.samples)
        path = directory / name
        path.write_bytes(target.mutate(content, rng))
        case_count += 1
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            target.exercise(path)
        except TorsorError:
            rejected_count += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in a Rust library is not an Exception
            frames = traceback.extract_tb(error.__traceback__)
            frame = [frames[1], *(frame for frame in frames if frame.filename.startswith(torsor.__path__[0]))][-1]
            location = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            if location not in failures:
                failures.add(location)
                print(f"{path.rename(directory / f'{target_name}-{case_count}-{name}')}: {location}: {error!a:.200}")
    faulthandler.cancel_dump_traceback_later()
    print(
        f"{target_name}: {case_count:,} cases, {rejected_count:,} rejected, {len(failures)} kinds of failure",
        flush=True,
    )
    return len(failures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=TARGETS, action="append", help="default: all")
    parser.add_argument("--seconds", type=float, default=30, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--memory-gb", type=float, default=4)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (int(arguments.memory_gb * 1e9),) * 2)
    directory = Path(tempfile.mkdtemp(prefix="torsor-fuzz-"))
    os.environ["TORSOR_CACHE"] = str(directory)
    faulthandler.enable()
    print(f"Inputs are in {directory}")
    failures = sum(
        fuzz_target(name, arguments.seconds, arguments.seed, directory) for name in arguments.target or TARGETS
    )
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
