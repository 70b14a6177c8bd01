"""Loading of the Open Graph Benchmark's knowledge graphs, zipped or extracted, through a cache."""

__lazy_modules__ = ["filelock"]

import hashlib
import json
import shutil
import zlib
from pathlib import Path

import filelock
import numpy as np
import polars as pl

from torsor.graph.graph import SPLITS, Graph, StoredNegatives
from torsor.graph.sources.ogb_convert import OGB_LAYOUTS, convert_data_set, find_ogb_layout
from torsor.graph.vocabulary import Vocabulary
from torsor.io.archives import extract_archive, open_zip
from torsor.io.atomic import create_staging_directory, publish_file, translate_write_errors
from torsor.io.cache import get_cache_directory
from torsor.io.compression import BLOCK_BYTES

_CACHE_FORMAT = 1
_CHECKSUM_FILE = "sums"


def is_ogb_data_set(path: Path) -> bool:
    """Return whether `path` is the zip archive or the directory of an OGB knowledge graph."""
    if path.is_dir():
        return _find_root(path) is not None
    if path.suffix.lower() != ".zip":
        return False
    with open_zip(path) as archive:
        return any(name.endswith(layout.marker_file) for name in archive.namelist() for layout in OGB_LAYOUTS)


def load_ogb_data_set(path: Path) -> Graph:
    """Load the OGB data set at `path` with its stored negatives, converting it first unless its cache is intact.

    Raises:
        DataError: The data set is incomplete or inconsistent.
        OutputError: The cache cannot be written.
    """
    root = _find_root(path) if path.is_dir() else None
    files = [path.absolute()] if root is None else _list_files(root)
    cache = get_cache_directory() / "converted" / _compute_fingerprint(path, files)
    if not _is_intact(cache):
        with translate_write_errors(cache):
            cache.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(cache.with_suffix(".lock")):
                if not _is_intact(cache):  # another process may have held the lock to convert it
                    _write_cache(path, root, cache)
    vocabulary = Vocabulary(*(pl.read_parquet(cache / f"{n}.parquet", glob=False) for n in ("entities", "relations")))
    splits = {split: np.load(cache / f"{split}.npy") for split in SPLITS}
    negatives = {}
    for split in ("valid", "test"):
        sides = {"head": splits[split][:, 0], "tail": splits[split][:, 2]}
        negatives[split] = StoredNegatives(
            {side: np.load(cache / f"{split}_{side}.npy", mmap_mode="r") for side in sides},
            {
                side: vocabulary.type_starts[vocabulary.get_type_ids(ids)].astype(np.int32)
                for side, ids in sides.items()
            },
        )
    note = f"{path}: read as an OGB data set with {negatives['test'].width} stored negatives a side; cached in {cache}."
    repeats = json.loads((cache / "repeats.json").read_text())
    return Graph(
        vocabulary, **splits, stored_negatives=negatives, notes=(note,), repeats=repeats, source_paths=tuple(files)
    )


def _find_root(directory: Path) -> Path | None:
    """Return `directory`, or the subdirectory that extraction or OGB's loader creates, if it holds a data set."""
    candidates = (directory, *(directory / name for layout in OGB_LAYOUTS for name in layout.directory_names))
    return next(filter(find_ogb_layout, candidates), None)


def _list_files(root: Path) -> list[Path]:
    patterns = ("raw/num-node-*", "mapping/*", "split/*/*")
    return sorted(file for pattern in patterns for file in root.resolve().glob(pattern))


def _compute_fingerprint(path: Path, files: list[Path]) -> str:
    if path.is_dir():
        entries = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    else:
        with open_zip(path) as archive:
            entries = [(member.filename, member.file_size, member.CRC) for member in archive.infolist()]
    return hashlib.sha256(json.dumps([_CACHE_FORMAT, entries]).encode()).hexdigest()[:24]


def _compute_checksums(directory: Path) -> bytes:
    checksums = {}
    for path in sorted(directory.iterdir()):
        if path.suffix in (".npy", ".parquet", ".json"):
            checksums[path.name] = 0
            with path.open("rb") as file:
                while block := file.read(BLOCK_BYTES):
                    checksums[path.name] = zlib.crc32(block, checksums[path.name])
    return json.dumps(checksums).encode()


def _is_intact(cache: Path) -> bool:
    return (cache / _CHECKSUM_FILE).is_file() and (cache / _CHECKSUM_FILE).read_bytes() == _compute_checksums(cache)


def _write_cache(path: Path, root: Path | None, cache: Path) -> None:
    # The caller holds the lock, so this also removes the gigabytes that a killed conversion left.
    shutil.rmtree(cache)
    with create_staging_directory(cache) as staging:
        if root is None:
            extract_archive(path, staging / "extracted")
            root = next(filter(find_ogb_layout, (raw.parent for raw in staging.rglob("raw"))), staging)
        convert_data_set(root, staging, path)
        (staging / _CHECKSUM_FILE).write_bytes(_compute_checksums(staging))
        for file in sorted(filter(Path.is_file, staging.iterdir()), key=lambda file: file.name == _CHECKSUM_FILE):
            publish_file(file, cache / file.name)
