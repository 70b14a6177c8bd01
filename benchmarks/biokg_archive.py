"""Generates an archive with the size and layout of OGB's biokg.zip, and times its first and later loads.

    python benchmarks/biokg_archive.py full_graph_counts.tsv biokg-full.zip

The counts file has a row for each relation: rel_idx, head_type, relation, tail_type, train, valid, test. The triples
are random, with popular entities, so the archive measures time and memory and says nothing about accuracy. It omits
raw/relations, which repeats the training split. An archive that exists is timed as it is.
"""

import argparse
import gzip
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

TYPE_SIZES = {"disease": 10_687, "drug": 10_533, "function": 45_085, "protein": 17_499, "sideeffect": 9_969}
SPLITS = ("train", "valid", "test")
NEGATIVE_COUNT = 500
# What torch.save put before the object until version 1.6: a magic number, a version and system information.
LEGACY_PREAMBLE = (0x1950A86A20F9469CFC6C, 1001, {"protocol_version": 1001, "little_endian": True})
LOAD_SCRIPT = """
import resource, sys, time
start = time.perf_counter()
from torsor.graph import load_graph
graph = load_graph(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"{time.perf_counter() - start:.1f} s ({time.process_time():.1f} s of CPU), peak {peak:.2f} GB: {graph}")
"""


def sample_pairs(rng: np.random.Generator, head_count: int, tail_count: int, count: int) -> np.ndarray:
    """Return `count` distinct pairs of local ids, in which low ids are the popular ones."""
    keys = np.empty(0, np.int64)
    while len(keys) < count:
        head, tail = ((rng.random(count) ** 2 * size).astype(np.int64) for size in (head_count, tail_count))
        keys = np.union1d(keys, head * tail_count + tail)
    return np.stack(np.divmod(rng.permutation(keys)[:count], tail_count), axis=1)


def create_split(counts: pl.DataFrame, pairs: list[np.ndarray], split: str, rng: np.random.Generator) -> dict:
    sizes = counts[split].to_numpy()
    rows = np.concatenate(pairs)
    arrays = {"relation": np.repeat(counts["rel_idx"].to_numpy(), sizes)}
    for column, side in enumerate(("head", "tail")):
        types = counts[f"{side}_type"].to_list()
        arrays[side] = rows[:, column].copy()
        arrays[f"{side}_type"] = [
            entity_type for entity_type, size in zip(types, sizes, strict=True) for _ in range(size)
        ]
        if split != "train":
            limits = np.repeat([TYPE_SIZES[entity_type] for entity_type in types], sizes)
            arrays[f"{side}_neg"] = rng.integers(limits[:, None], size=(len(rows), NEGATIVE_COUNT))
    return arrays


def generate_archive(counts: pl.DataFrame, path: Path) -> None:
    rng = np.random.default_rng(0)
    pairs = {split: [] for split in SPLITS}
    for row in counts.iter_rows(named=True):
        ends = np.cumsum([row[split] for split in SPLITS])
        sampled = sample_pairs(rng, TYPE_SIZES[row["head_type"]], TYPE_SIZES[row["tail_type"]], ends[-1])
        for split, part in zip(SPLITS, np.split(sampled, ends[:-1]), strict=True):
            pairs[split].append(part)
    tables = {
        "raw/num-node-dict": pl.DataFrame(TYPE_SIZES).write_csv(),
        "raw/triplet-type-list": counts.select("head_type", "relation", "tail_type").write_csv(include_header=False),
        "mapping/relidx2relname": pl.DataFrame(
            {"rel idx": counts["rel_idx"], "rel name": counts["relation"]}
        ).write_csv(),
    }
    for entity_type, size in TYPE_SIZES.items():
        tables[f"mapping/{entity_type}_entidx2name"] = "ent idx,ent name\n" + "".join(
            f"{i},{i + 1}\n" for i in range(size)
        )
    partial_path = path.with_suffix(".part")
    with zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("biokg/RELEASE_v1.txt", "Random triples in the layout of ogbl-biokg, not the benchmark.\n")
        for name, text in tables.items():
            archive.writestr(f"biokg/{name}.csv.gz", gzip.compress(text.encode(), mtime=0))
        for split in SPLITS:
            with archive.open(f"biokg/split/random/{split}.pt", "w", force_zip64=True) as file:
                for item in (*LEGACY_PREAMBLE, create_split(counts, pairs[split], split, rng), []):
                    pickle.dump(item, file, protocol=2)
    partial_path.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", type=Path)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--generate-only", action="store_true")
    arguments = parser.parse_args()
    if arguments.generate_only:
        generate_archive(pl.read_csv(arguments.counts, separator="\t"), arguments.archive)
        return
    if not arguments.archive.exists():
        # In a subprocess, because child processes inherit their parent's peak memory.
        subprocess.run([sys.executable, *sys.argv, "--generate-only"], check=True)
    print(f"{arguments.archive}: {arguments.archive.stat().st_size / 1e9:.2f} GB")
    with TemporaryDirectory() as cache:
        for name in ("first load", "later load"):
            print(f"{name}: ", end="", flush=True)
            command = [sys.executable, "-c", LOAD_SCRIPT, arguments.archive]
            subprocess.run(command, env=os.environ | {"TORSOR_CACHE": cache}, check=True)


if __name__ == "__main__":
    main()
