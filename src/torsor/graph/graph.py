"""A graph as arrays of ids."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from torsor.errors import DataError, InvalidArgumentError
from torsor.graph.index import GraphIndex
from torsor.graph.limits import check_graph_size
from torsor.graph.triples import Triples, create_empty_triples, deduplicate_triples
from torsor.graph.vocabulary import Vocabulary

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False)
class StoredNegatives:
    """A benchmark's own negatives for each triple of a split, memory-mapped as ids relative to their type."""

    local: dict[str, NDArray[np.unsignedinteger]]
    """For each side, an array of shape [triples, negatives]."""
    offsets: dict[str, NDArray[np.int32]]
    """For each side, the first id of the type of each triple's entity."""

    def __len__(self) -> int:
        return len(self.local["tail"])

    @property
    def width(self) -> int:
        """The number of negatives for each triple and side."""
        return self.local["tail"].shape[1]

    def rows(self, side: Literal["head", "tail"], start: int, stop: int) -> NDArray[np.int32]:
        """Return the entity ids of the negatives for the split's rows from `start` up to `stop`."""
        return np.array(self.local[side][start:stop], np.int32) + self.offsets[side][start:stop, None]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Triples as int32 rows of (head, relation, tail). `train` is distinct and sorted; held-out rows keep their order.

    A triple of weight 0 is not a fact, so the constructor drops it from every split and records that in `notes`.
    """

    vocabulary: Vocabulary
    train: Triples
    valid: Triples = field(default_factory=create_empty_triples)
    test: Triples = field(default_factory=create_empty_triples)
    weights: NDArray[np.float32] | None = None
    """The weight of each row of `train`."""
    false_triples: dict[str, Triples] = field(default_factory=dict)
    """For each split, triples that are known to be false."""
    stored_negatives: dict[str, StoredNegatives] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """Sentences that say how the input was read and split."""
    held_out_weights: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """The weights of `valid` and `test`, which apply when those splits are merged into `train`."""
    dates: NDArray[Any] | None = None
    """The earliest day (datetime64) or time step (int64) of each row of `train`, in a graph that is not split."""
    repeats: int = 0
    """The number of input rows that duplicated a training triple and were dropped."""
    undirected_relations: tuple[str, ...] = ()
    """Labels of the relations whose triples every split holds in both directions."""
    source_paths: tuple[Path, ...] = ()
    """The files that were read, which no output may replace."""
    held_out_relations: tuple[str, ...] = ()
    """Labels of the relations that `split_graph` was asked to hold out. Empty when every relation was eligible."""

    def __post_init__(self) -> None:
        weights = self.held_out_weights | ({} if self.weights is None else {"train": self.weights})
        masks = {split: values != 0 for split, values in weights.items() if not values.all()}
        if not masks:
            return
        if "train" in masks and not masks["train"].any():
            raise DataError("Every training triple has weight 0. To ignore the weights, set the weight column to none.")
        changes: dict[str, Any] = {split: self.splits[split][mask] for split, mask in masks.items()}
        weights |= {split: weights[split][mask] for split, mask in masks.items()}
        changes["weights"], changes["held_out_weights"] = weights.pop("train", None), weights
        if self.dates is not None and "train" in masks:
            changes["dates"] = self.dates[masks["train"]]
        count = sum(np.count_nonzero(~mask) for mask in masks.values())
        note = f"Triples of weight 0 were dropped, so they are not trained on, held out or treated as known: {count:,}."
        for name, value in (changes | {"notes": (*self.notes, note)}).items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_ids(
        cls,
        train: ArrayLike,
        valid: ArrayLike | None = None,
        test: ArrayLike | None = None,
        n_entities: int | None = None,
    ) -> "Graph":
        """Create a graph whose labels are its ids, padded with zeros so that they sort numerically.

        Raises:
            InvalidArgumentError: An array is not integers of shape [n, 3], or an id is out of range.
        """
        splits = [
            create_empty_triples() if triples is None else np.asarray(triples) for triples in (train, valid, test)
        ]
        splits = [triples if triples.size else create_empty_triples() for triples in splits]
        if any(triples.ndim != 2 or triples.shape[1] != 3 or triples.dtype.kind not in "iu" for triples in splits):
            raise InvalidArgumentError("Triples of ids must be integers of shape [n, 3].")
        min_entities = 1 + max(int(triples[:, ::2].max(initial=0)) for triples in splits)
        n_relations = 1 + max(int(triples[:, 1].max(initial=0)) for triples in splits)
        n_entities = min_entities if n_entities is None else int(n_entities)
        if min_entities > n_entities or any(triples.min(initial=0) < 0 for triples in splits):
            raise InvalidArgumentError(f"Ids must not be negative, and entity ids must be below {n_entities}.")
        check_graph_size(n_entities, n_relations)
        null = pl.lit(None, pl.String)
        vocabulary = Vocabulary(
            _create_numeric_labels(n_entities).with_columns(name=null, type=null),
            _create_numeric_labels(n_relations).with_columns(name=null),
        )
        rows, valid, test = (triples.astype(np.int32, copy=False) for triples in splits)
        distinct = deduplicate_triples(rows, n_entities, n_relations)
        return cls(vocabulary, distinct, valid, test, repeats=len(rows) - len(distinct))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(triples):,} {name}" for name, triples in self.splits.items())
        return f"Graph({self.vocabulary.n_entities:,} entities, {self.vocabulary.n_relations:,} relations; {sizes})"

    @property
    def splits(self) -> dict[str, Triples]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    @functools.cached_property
    def index(self) -> GraphIndex:
        return GraphIndex(self.vocabulary, self.splits)

    @property
    def is_split(self) -> bool:
        """Whether any triple is held out."""
        return len(self.valid) + len(self.test) > 0

    def get_weights(self, split: str) -> NDArray[np.float32] | None:
        """Return the weights of `split`, which default to 1, or None for an unweighted graph."""
        if self.weights is None or split == "train":
            return self.weights
        return self.held_out_weights.get(split, np.ones(len(self.splits[split]), np.float32))

    def remap_to(self, vocabulary: Vocabulary) -> "Graph":
        """Return the same rows in the ids of `vocabulary`, matched by label, with -1 for labels that it lacks."""
        entities, relations = self.vocabulary.map_ids_to(vocabulary)

        def remap_triples(triples: Triples) -> Triples:
            return np.stack([entities[triples[:, 0]], relations[triples[:, 1]], entities[triples[:, 2]]], 1)

        labels = set(vocabulary.relations["label"])
        return replace(
            self,
            vocabulary=vocabulary,
            train=remap_triples(self.train),
            valid=remap_triples(self.valid),
            test=remap_triples(self.test),
            false_triples={split: remap_triples(triples) for split, triples in self.false_triples.items()},
            stored_negatives={},
            undirected_relations=tuple(label for label in self.undirected_relations if label in labels),
            held_out_relations=tuple(label for label in self.held_out_relations if label in labels),
        )

    def to_frame(self, triples: Triples) -> pl.DataFrame:
        """Return the labels, names and types of `triples`."""
        heads, relations, tails = map(self.vocabulary.describe_ids, triples.T, ("head", "relation", "tail"))
        return heads.hstack(relations.get_columns() + tails.get_columns())


def _create_numeric_labels(count: int) -> pl.DataFrame:
    return pl.select(label=pl.int_range(count, dtype=pl.Int32).cast(pl.String).str.zfill(len(str(count - 1))))
