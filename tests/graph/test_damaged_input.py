"""Truncated or corrupt input raises a one-line error or loads the correct graph."""

import bz2
import io
import lzma
import random

import polars as pl
import pytest
from graph_helpers import (
    TRIPLES,
    compress_gzip,
    create_ogb_files,
    create_ogb_split,
    create_tar,
    create_torch_file,
    create_zip,
    format_tsv,
    get_contents,
    get_triples,
    write_file,
)

from torsor.errors import TorsorError
from torsor.graph import load_graph

BIT_FLIP_COUNT = 30
ROWS = [(f"{head}{i}", relation, tail) for i in range(5) for head, relation, tail in TRIPLES]
FRAME = pl.DataFrame(ROWS, ["head", "relation", "tail"], orient="row")
FILES = {"train.tsv": format_tsv(ROWS[4:]), "valid.tsv": format_tsv(ROWS[:2]), "test.tsv": format_tsv(ROWS[2:4])}


def capture_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


WITH_CHECKSUMS = {
    "a.tsv.gz": compress_gzip(format_tsv(ROWS)),
    "a.csv.bz2": bz2.compress(FRAME.write_csv().encode()),
    "a.tsv.xz": lzma.compress(format_tsv(ROWS).encode()),
    "a.zip": create_zip(FILES),
    "a.tar.gz": compress_gzip(create_tar(FILES)),
    "a.xlsx": capture_bytes(FRAME.write_excel),
    "biokg.zip": create_zip(create_ogb_files(create_torch_file(create_ogb_split()))),
}
WITH_TRAILERS = {"a.parquet": capture_bytes(FRAME.write_parquet), "a.tar": create_tar(FILES)[:3584]}
TEXT_FILES = {
    "a.tsv": format_tsv(ROWS),
    "a.csv": FRAME.write_csv(),
    "a.sif": format_tsv(ROWS),
    "a.nt": "".join(f"<x:{i}> <x:r> <x:{i + 1}> .\n" for i in range(20)),
    "a.ttl": "@prefix : <x:> .\n" + "".join(f":a{i} :r :b{i} .\n" for i in range(20)),
}


def create_truncations(content, count=20):
    lengths = {0, len(content) - 1, *random.Random(0).sample(range(len(content)), count)}
    return [content[:length] for length in sorted(lengths)]


def create_bit_flips(content, count=BIT_FLIP_COUNT):
    rng = random.Random(1)
    offsets = rng.sample(range(len(content)), count)
    return [content[:i] + bytes([content[i] ^ 1 << rng.randrange(8)]) + content[i + 1 :] for i in offsets]


def load_valid_versions(directory, name, versions):
    graphs = []
    for version in versions:
        try:
            graphs.append(load_graph(write_file(directory, name, version)))
        except TorsorError as error:
            assert "\n" not in str(error)
    return graphs


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORSOR_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("name", [*WITH_CHECKSUMS, *WITH_TRAILERS])
def test_truncated_file_raises(tmp_path, name):
    content = (WITH_CHECKSUMS | WITH_TRAILERS)[name]
    assert len(load_valid_versions(tmp_path, name, [content])) == 1
    assert load_valid_versions(tmp_path, name, create_truncations(content)) == []


def test_truncated_split_raises(tmp_path):
    write_file(tmp_path, "train.tsv", format_tsv(ROWS))
    for version in create_truncations(compress_gzip(format_tsv(ROWS))):
        write_file(tmp_path, "test.tsv.gz", version)
        with pytest.raises(TorsorError, match=r"test\.tsv\.gz is corrupt or truncated"):
            load_graph(tmp_path)


@pytest.mark.parametrize("name", WITH_CHECKSUMS)
def test_corrupt_file_raises_or_loads_same_graph(tmp_path, name):
    loaded = load_valid_versions(tmp_path, name, create_bit_flips(WITH_CHECKSUMS[name]))
    expected = get_contents(load_graph(write_file(tmp_path, name, WITH_CHECKSUMS[name])))
    assert len(loaded) < BIT_FLIP_COUNT
    assert [get_contents(graph) for graph in loaded] == [expected] * len(loaded)


@pytest.mark.parametrize("name", WITH_TRAILERS)
def test_corruption_without_checksum_preserves_row_count(tmp_path, name):
    graphs = load_valid_versions(tmp_path, name, create_bit_flips(WITH_TRAILERS[name]))
    assert {sum(map(len, graph.splits.values())) + graph.repeats for graph in graphs} == {len(ROWS)}


@pytest.mark.parametrize("name", TEXT_FILES)
def test_text_corruption_affects_only_its_line(tmp_path, name):
    content = TEXT_FILES[name].encode()
    expected = set(get_triples(load_graph(write_file(tmp_path, name, content))))
    # `max` raises if every version was rejected, so neither assertion is vacuous.
    truncated = load_valid_versions(tmp_path, name, create_truncations(content))
    assert max(len(set(get_triples(graph)) - expected) for graph in truncated) <= 1
    body_start = content.index(b"\n") + 1  # a Turtle prefix affects every line
    versions = [content[:body_start] + body for body in create_bit_flips(content[body_start:])]
    corrupt = load_valid_versions(tmp_path, name, versions)
    assert 1 <= max(len(expected - set(get_triples(graph))) for graph in corrupt) <= 2
