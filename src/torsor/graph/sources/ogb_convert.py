"""Conversion of OGB's mapping files and pickled splits to arrays of Torsor's ids.

OGB numbers entities within each type, in its own order. Torsor numbers them by type and label.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torsor.errors import DataError
from torsor.graph.graph import SPLITS
from torsor.graph.sources.pickles import StoredArray, read_torch_file
from torsor.graph.triples import deduplicate_triples
from torsor.graph.vocabulary import Vocabulary, look_up_ids
from torsor.io.parse_errors import translate_parse_errors
from torsor.io.text import read_text

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class OgbLayout:
    """The files of one OGB knowledge graph, relative to its root directory."""

    directory_names: tuple[str, ...]
    counts_file: str
    entity_file: str
    """In a typed graph, there is one file for each `{type}`."""
    relation_file: str
    split_directory: str

    @property
    def is_typed(self) -> bool:
        return "{type}" in self.entity_file

    @property
    def marker_file(self) -> str:
        """A file that identifies the layout. Every homogeneous OGB data set has the same `counts_file`."""
        return self.counts_file if self.is_typed else self.relation_file


OGB_LAYOUTS = (
    OgbLayout(
        ("biokg", "ogbl_biokg"),
        "raw/num-node-dict.csv.gz",
        "mapping/{type}_entidx2name.csv.gz",
        "mapping/relidx2relname.csv.gz",
        "split/random",
    ),
    OgbLayout(
        ("wikikg-v2", "ogbl_wikikg2"),
        "raw/num-node-list.csv.gz",
        "mapping/nodeidx2entityid.csv.gz",
        "mapping/reltype2relid.csv.gz",
        "split/time",
    ),
)


@dataclass(frozen=True)
class _IdMapping:
    vocabulary: Vocabulary
    entities: NDArray[np.int32]
    """Torsor's id at each index that is a type's start plus OGB's local id."""
    relations: NDArray[np.int32]

    def map_entities(self, local_ids: NDArray[Any], type_ids: NDArray[np.int32]) -> NDArray[np.int32]:
        starts = self.vocabulary.type_starts
        _validate_ids(local_ids, np.diff(starts)[type_ids])
        return self.entities[local_ids.astype(np.int64, copy=False) + starts[type_ids]]


def find_ogb_layout(root: Path) -> OgbLayout | None:
    """Return the layout of the data set in the directory `root`, or None."""
    return next((layout for layout in OGB_LAYOUTS if (root / layout.marker_file).is_file()), None)


def convert_data_set(root: Path, output_directory: Path, source: Path) -> None:
    """Write the vocabulary, splits and negatives of the data set in `root` to `output_directory`.

    Raises:
        DataError: The data set, which the message calls `source`, is incomplete or inconsistent.
    """
    with translate_parse_errors(source, "an OGB data set", ValueError, FileNotFoundError):
        layout = find_ogb_layout(root)
        if layout is None:
            raise ValueError("it has no raw directory")
        mapping = _read_id_mapping(root, layout)
        mapping.vocabulary.entities.write_parquet(output_directory / "entities.parquet")
        mapping.vocabulary.relations.write_parquet(output_directory / "relations.parquet")
        split_directory = root / layout.split_directory

        def read_dictionary(name: str) -> dict[str, Any]:
            return _require_dictionary(read_torch_file(split_directory / name, f"{name} in {source}"), name)

        # OGB's own loader prefers the combined file.
        combined = read_dictionary("split_dict.pt") if (split_directory / "split_dict.pt").exists() else None
        for split in SPLITS:
            arrays = _require_dictionary(combined.get(split), split) if combined else read_dictionary(f"{split}.pt")
            _convert_split(split, arrays, mapping, output_directory)


def _require_dictionary(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name} is not a dictionary of arrays")
    return value


def _read_id_mapping(root: Path, layout: OgbLayout) -> _IdMapping:
    counts = _read_csv(root / layout.counts_file, has_header=layout.is_typed)
    if counts.height != 1 or not all(name.isidentifier() for name in counts.columns):
        raise ValueError(f"{layout.counts_file} is not one row of entity counts")
    tables = []
    for type_name in sorted(counts.columns):
        path = root / layout.entity_file.format(type=type_name)
        labels = _read_labels(path)
        if str(len(labels)) != counts[type_name][0]:
            raise ValueError(f"{path.name} has {len(labels)} entities, but the count is {counts[type_name][0]}")
        tables.append(labels.with_columns(type=pl.lit(type_name)) if layout.is_typed else labels)
    entities, relations = pl.concat(tables), _read_labels(root / layout.relation_file)
    vocabulary = Vocabulary.from_tables(entities, relations)
    return _IdMapping(
        vocabulary,
        look_up_ids(entities, vocabulary.entities.with_row_index("id"), entities.columns),
        look_up_ids(relations, vocabulary.relations.with_row_index("id"), ["label"]),
    )


def _read_csv(path: Path, has_header: bool = True) -> pl.DataFrame:
    if not path.is_file():
        raise DataError(f"The OGB data set lacks {path.parent.name}/{path.name}.")
    return pl.read_csv(read_text(path), has_header=has_header, infer_schema=False)


def _read_labels(path: Path) -> pl.DataFrame:
    table = _read_csv(path).select(index=pl.nth(0).cast(pl.Int64), label=pl.nth(1)).sort("index")
    has_every_index = np.array_equal(table["index"].to_numpy(), np.arange(max(1, len(table))))
    if not has_every_index or table["label"].has_nulls() or table["label"].is_duplicated().any():
        raise ValueError(f"{path.name} does not give each index a unique label")
    return table.select("label")


def _convert_split(split: str, arrays: dict[str, Any], mapping: _IdMapping, output_directory: Path) -> None:
    vocabulary = mapping.vocabulary
    relations = _get_id_array(arrays, "relation", 1).to_numpy()
    _validate_ids(relations, vocabulary.n_relations)
    triples = np.empty((len(relations), 3), np.int32)
    triples[:, 1] = mapping.relations[relations]
    for column, side in ((0, "head"), (2, "tail")):
        type_ids = _get_type_ids(arrays.get(f"{side}_type"), vocabulary, len(triples))
        triples[:, column] = mapping.map_entities(_get_id_array(arrays, side, 1, len(triples)).to_numpy(), type_ids)
        if split != "train":
            negatives = _get_id_array(arrays, f"{side}_neg", 2, len(triples))
            _write_negatives(negatives, type_ids, mapping, output_directory / f"{split}_{side}.npy")
    if split == "train":
        triples = deduplicate_triples(triples, vocabulary.n_entities, vocabulary.n_relations)
        (output_directory / "repeats.json").write_text(json.dumps(len(relations) - len(triples)))
    np.save(output_directory / f"{split}.npy", triples)


def _get_id_array(arrays: dict[str, Any], key: str, ndim: int, row_count: int | None = None) -> StoredArray:
    array = arrays.get(key)
    if not isinstance(array, StoredArray) or len(array.shape) != ndim or row_count not in (None, array.shape[0]):
        raise ValueError(f"a split's {key!r} is missing or has the wrong shape")
    if array.dtype.kind not in "iu" or 0 in array.shape:
        raise ValueError(f"a split's {key!r} contains no ids")
    return array


def _validate_ids(ids: NDArray[Any], counts: Any) -> None:
    if ((ids < 0) | (ids >= counts)).any():
        raise ValueError("a split contains an id that the mapping files lack")


def _get_type_ids(names: Any, vocabulary: Vocabulary, row_count: int) -> NDArray[np.int32]:
    if not vocabulary.typed:
        return np.zeros(row_count, np.int32)
    type_ids = np.full(row_count, -1, np.int32)
    if isinstance(names, StoredArray) and names.shape == (row_count,) and names.dtype.kind in "US":
        array = names.to_numpy()
        for type_id, name in enumerate(vocabulary.types):
            type_ids[array == (name if names.dtype.kind == "U" else name.encode())] = type_id
    else:
        names = names.to_numpy().tolist() if isinstance(names, StoredArray) else names
        if isinstance(names, list | tuple) and len(names) == row_count:
            ids_by_name = {name: type_id for type_id, name in enumerate(vocabulary.types)}
            type_ids[:] = [ids_by_name.get(name, -1) if isinstance(name, str) else -1 for name in names]
    if (type_ids < 0).any():
        raise ValueError("a split does not give every entity one of the data set's types")
    return type_ids


def _write_negatives(negatives: StoredArray, type_ids: NDArray[np.int32], mapping: _IdMapping, path: Path) -> None:
    """Store the ids relative to their type, in two or four bytes where OGB uses eight."""
    starts = mapping.vocabulary.type_starts
    local_ids = np.empty(negatives.shape, np.uint16 if np.diff(starts).max() <= 2**16 else np.uint32)
    for block_index, block in enumerate(negatives.iterate_blocks(_BLOCK_ROWS)):
        rows = slice(block_index * _BLOCK_ROWS, (block_index + 1) * _BLOCK_ROWS)
        local_ids[rows] = mapping.map_entities(block, type_ids[rows, None]) - starts[type_ids[rows, None]]
    np.save(path, local_ids)
