"""Writers of the entity table, which hold one block of rows in memory at a time."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import polars as pl

from torsor.embeddings.model import EmbeddingModel
from torsor.graph import write_table
from torsor.graph.queries import Ids

# Entity ids with their rows.
type Blocks = Iterator[tuple[Ids, np.ndarray]]

BLOCK_FLOATS = 1 << 22
_BIAS_COLUMNS = (), ("bias",), ("head_bias", "tail_bias")


def iterate_blocks(embedding: EmbeddingModel, ids: Ids, convert: Callable[[np.ndarray], Any]) -> Blocks:
    """Yield consecutive blocks of `ids` with `convert` applied to their entity rows."""
    block_size = max(BLOCK_FLOATS // embedding.scorer.width, 1)
    for start in range(0, len(ids), block_size):
        block = ids[start : start + block_size]
        yield block, np.asarray(convert(embedding.gather_rows(block)))


def write_array(blocks: Blocks, row_count: int, path: Path) -> None:
    """Write the `row_count` rows of `blocks` as a float32 .npy file."""
    first = next(blocks)
    header_size = np.lib.format.open_memmap(path, "w+", np.dtype("<f4"), (row_count, first[1].shape[1])).offset
    # Writing through the memory map would turn a full disk into SIGBUS.
    with path.open("r+b") as file:
        file.seek(header_size)
        for _, rows in itertools.chain([first], blocks):
            file.write(rows.astype("<f4").tobytes())


def write_parquet(embedding: EmbeddingModel, blocks: Blocks, directory: Path) -> None:
    """Write vectors.parquet in `directory`."""
    frames = (
        _describe_rows(embedding, ids, rows).with_columns(pl.Series("vector", rows[:, : embedding.scorer.coordinates]))
        for ids, rows in blocks
    )
    write_table(frames, directory / "vectors.parquet")


def write_numpy(embedding: EmbeddingModel, blocks: Blocks, directory: Path) -> None:
    """Write vectors.npy and vectors.tsv in `directory`."""
    vectors = _write_labels_and_yield_vectors(embedding, blocks, directory)
    write_array(vectors, embedding.vocabulary.n_entities, directory / "vectors.npy")


def write_word2vec(embedding: EmbeddingModel, blocks: Blocks, directory: Path) -> None:
    """Write vectors.txt and vectors.tsv in `directory`. White space and % in words are percent-encoded."""
    entities = embedding.vocabulary.entities
    words = entities["type"] + ":" + entities["label"] if entities["label"].is_duplicated().any() else entities["label"]
    with (directory / "vectors.txt").open("wb") as file:
        file.write(f"{len(words)} {embedding.scorer.coordinates}\n".encode())
        for ids, vectors in _write_labels_and_yield_vectors(embedding, blocks, directory):
            encoded = ["".join(quote(c) if c.isspace() or c == "%" else c for c in word) for word in words[ids]]
            frame = pl.DataFrame(vectors, orient="row").insert_column(0, pl.Series("word", encoded))
            file.write(frame.write_csv(include_header=False, separator=" ", quote_style="never").encode())


def _describe_rows(embedding: EmbeddingModel, ids: Ids, rows: np.ndarray) -> pl.DataFrame:
    """Return the label, name, type and biases of each entity."""
    scorer = embedding.scorer
    biases = dict(zip(_BIAS_COLUMNS[scorer.settings.biases], rows[:, scorer.coordinates :].T.copy(), strict=True))
    return embedding.vocabulary.entities[ids].with_columns(**biases)


def _write_labels_and_yield_vectors(embedding: EmbeddingModel, blocks: Blocks, directory: Path) -> Blocks:
    """Yield `blocks` without biases, and write vectors.tsv after the last."""
    frames = []
    for ids, rows in blocks:
        frames.append(_describe_rows(embedding, ids, rows))
        yield ids, rows[:, : embedding.scorer.coordinates]
    write_table(frames, directory / "vectors.tsv")
