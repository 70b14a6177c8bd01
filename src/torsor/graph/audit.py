"""Summary statistics of a graph, and the leakage of its split."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torsor.graph.graph import Graph
from torsor.graph.leakage import find_leaks
from torsor.graph.queries import compute_degrees
from torsor.graph.redundant_relations import CONTAINMENT_THRESHOLD, RedundantPair, find_redundant_relations
from torsor.graph.triples import Triples, contains, deduplicate_triples, pack_triples
from torsor.graph.undirected import drop_reverse_edges

_EXAMPLE_COUNT = 5
_MAX_LOOKALIKE_GROUPS = 20
# What NFKC leaves distinct: invisible format characters, dashes, and typographic quotes and primes.
_LOOKALIKE_REPLACEMENTS = {
    r"\p{Cf}": "",
    r"[\p{Pd}\x{2212}]": "-",
    r"[\x{2018}\x{2019}\x{02BC}\x{2032}]": "'",
    r"[\x{201C}\x{201D}]": '"',
}


@dataclass(frozen=True)
class HeldOutCounts:
    """Counts over the rows of `valid` or `test`. `Leaks` defines `in_train`, `mirrored` and `restated`."""

    rows: int
    repeats: int
    in_train: int
    mirrored: int
    restated: int
    leaked_share: float
    unseen: int
    """Rows with an entity or a relation that train lacks."""
    unseen_share: float
    in_valid: int
    """Test rows that are also validation triples."""


@dataclass(frozen=True)
class Audit:
    """The result of `audit`. Every count takes an undirected edge once."""

    entities: int
    relations: int
    triples: int
    """The number of distinct triples over all splits."""
    splits: dict[str, int]
    duplicates: int
    self_loops: int
    weighted: bool
    lookalikes: list[list[str]]
    """Examples of distinct labels that are equal after folding letter case, spacing and Unicode compatibility forms."""
    false_triples: dict[str, int]
    types: dict[str, int]
    by_relation: list[dict[str, Any]]
    symmetric: list[str]
    undirected: list[str]
    twin_relations: list[dict[str, Any]]
    hubs: list[dict[str, Any]]
    held_out: dict[str, HeldOutCounts]
    sample: list[dict[str, Any]]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and the warnings as JSON values."""
        return asdict(self) | {"warnings": self.warnings()}

    def warnings(self) -> list[str]:
        """Return at most two sentences: one on what biases the metrics, and one on duplicate rows."""
        lines = []
        split = "test" if "test" in self.held_out else "valid"
        if counts := self.held_out.get(split):
            problems = []
            if counts.leaked_share:
                leaks = {
                    "also in train": counts.in_train,
                    "reversed in train": counts.mirrored,
                    "in train under a redundant relation": counts.restated,
                }
                causes = ", ".join(f"{count:,} {cause}" for cause, count in leaks.items() if count)
                problems.append(f"{counts.leaked_share:.1%} are leaked, which inflates the metrics ({causes})")
            if counts.in_valid:
                problems.append(f"{counts.in_valid:,} are also in valid")
            if counts.unseen:
                problems.append(
                    f"{counts.unseen:,} ({counts.unseen_share:.1%}) have an entity or relation unseen in train"
                )
            if problems:
                lines.append(f"Of {counts.rows:,} {split} triples, {'; '.join(problems)}.")
        if self.duplicates:
            lines.append(f"Repeated rows dropped: {self.duplicates:,}.")
        return lines


def audit(graph: Graph) -> Audit:
    """Return the counts, redundant relations, hubs and leakage of `graph`."""
    vocabulary = graph.vocabulary
    sizes = vocabulary.n_entities, vocabulary.n_relations
    triples = deduplicate_triples(
        np.concatenate(list(graph.splits.values())) if graph.is_split else graph.train, *sizes
    )
    redundant_pairs = find_redundant_relations(triples, *sizes)
    edges = drop_reverse_edges(graph, triples)
    splits = {name: drop_reverse_edges(graph, rows) for name, rows in graph.splits.items()}
    labels = vocabulary.relations["label"]
    by_relation = _summarise_relations(graph, triples, {"triples": edges} | splits)
    sample_rows = np.linspace(0, len(splits["train"]) - 1, min(_EXAMPLE_COUNT, len(splits["train"]))).astype(int)
    untyped_relations = vocabulary.relations.with_columns(type=pl.lit(""))
    return Audit(
        entities=sizes[0],
        relations=sizes[1],
        triples=len(edges),
        splits={name: len(rows) for name, rows in splits.items()},
        duplicates=graph.repeats,
        self_loops=int(np.count_nonzero(edges[:, 0] == edges[:, 2])),
        lookalikes=_find_lookalikes(untyped_relations) + _find_lookalikes(vocabulary.entities),
        weighted=graph.weights is not None,
        false_triples={name: len(drop_reverse_edges(graph, rows)) for name, rows in graph.false_triples.items()},
        types=dict(zip(vocabulary.types, np.diff(vocabulary.type_starts).tolist(), strict=False)),
        by_relation=by_relation,
        symmetric=[row["relation"] for row in by_relation if row["mirrored_share"] >= CONTAINMENT_THRESHOLD],
        undirected=list(graph.undirected_relations),
        twin_relations=[
            {"relation": labels[pair.first], "twin": labels[pair.second], "kind": pair.kind}
            | {"share": pair.shares[0], "twin_share": pair.shares[1]}
            for pair in redundant_pairs
        ],
        hubs=_find_hubs(graph, edges),
        held_out={
            name: _count_held_out(graph, name, splits[name], redundant_pairs)
            for name in ("valid", "test")
            if len(splits[name])
        },
        sample=graph.to_frame(splits["train"][sample_rows]).to_dicts(),
        notes=list(graph.notes),
    )


def _find_hubs(graph: Graph, edges: Triples) -> list[dict[str, Any]]:
    degrees = compute_degrees(edges, graph.vocabulary.n_entities)
    count = min(_EXAMPLE_COUNT, len(degrees))
    candidates = np.flatnonzero(degrees >= np.partition(degrees, -count)[-count])
    hubs = candidates[np.argsort(-degrees[candidates], kind="stable")[:count]]
    return graph.vocabulary.describe_ids(hubs, "entity").with_columns(facts=degrees[hubs]).to_dicts()


def _find_lookalikes(table: pl.DataFrame) -> list[list[str]]:
    label = pl.col("label")
    folded = label
    if (table["label"].str.len_bytes() != table["label"].str.len_chars()).any():
        folded = label.str.normalize("NFKC").str.to_uppercase()
        for pattern, replacement in _LOOKALIKE_REPLACEMENTS.items():
            folded = folded.str.replace_all(pattern, replacement)
    table = table.select("type", label, folded=folded.str.to_lowercase().str.replace_all(r"\s+", " "))
    # Folding changes at least one of any two look-alikes, so only the keys of changed labels need grouping.
    changed = table.filter(label != pl.col("folded"))["folded"].implode()
    alike = table.filter(pl.col("folded").is_in(changed)).filter(pl.struct("type", "folded").is_duplicated())
    return (
        alike.group_by("type", "folded", maintain_order=True).agg(label)["label"].head(_MAX_LOOKALIKE_GROUPS).to_list()
    )


def _summarise_relations(graph: Graph, triples: Triples, counted: dict[str, Triples]) -> list[dict[str, Any]]:
    """Return a row for each relation, with its number of rows in each array of `counted`."""
    vocabulary = graph.vocabulary
    n_entities, n_relations = vocabulary.n_entities, vocabulary.n_relations

    def count_relations(relations: NDArray[np.integer]) -> NDArray[np.int64]:
        return np.bincount(relations, minlength=n_relations)

    reverses = np.sort(pack_triples(triples[:, ::-1], n_entities, n_relations))
    reverses = reverses[contains(pack_triples(triples, n_entities, n_relations), reverses)]
    loop_counts = count_relations(triples[triples[:, 0] == triples[:, 2], 1])
    mirrored_counts = count_relations(reverses // n_entities % n_relations) - loop_counts
    mirrored_shares = mirrored_counts / np.maximum(count_relations(triples[:, 1]) - loop_counts, 1)
    columns = {name: count_relations(rows[:, 1]) for name, rows in counted.items()}
    head_types, tail_types = (_list_types_by_relation(graph, triples, column) for column in (0, 2))
    return [
        {"relation": label, "name": name}
        | {key: int(counts[index]) for key, counts in columns.items()}
        | {"mirrored_share": float(mirrored_shares[index])}
        | {"head_types": head_types[index], "tail_types": tail_types[index]}
        for index, (label, name) in enumerate(vocabulary.relations.iter_rows())
    ]


def _list_types_by_relation(graph: Graph, triples: Triples, column: int) -> list[list[str]]:
    vocabulary = graph.vocabulary
    types: list[list[str]] = [[] for _ in range(vocabulary.n_relations)]
    if vocabulary.typed:
        n_types = len(vocabulary.types)
        keys = triples[:, 1].astype(np.int64) * n_types + vocabulary.get_type_ids(triples[:, column])
        for key in np.unique(keys).tolist():
            types[key // n_types].append(vocabulary.types[key % n_types])
    return types


def _count_held_out(graph: Graph, split: str, triples: Triples, redundant_pairs: list[RedundantPair]) -> HeldOutCounts:
    sizes = graph.vocabulary.n_entities, graph.vocabulary.n_relations
    leaks, is_unseen = find_leaks(graph, triples, redundant_pairs), graph.index.is_unseen(triples)
    in_valid = contains(np.sort(pack_triples(graph.valid, *sizes)), pack_triples(triples, *sizes))
    return HeldOutCounts(
        rows=len(triples),
        repeats=len(triples) - len(deduplicate_triples(triples, *sizes)),
        in_train=int(leaks.in_train.sum()),
        mirrored=int(leaks.mirrored.sum()),
        restated=int(leaks.restated.sum()),
        leaked_share=float(leaks.is_leaked.mean()),
        unseen=int(is_unseen.sum()),
        unseen_share=float(is_unseen.mean()),
        in_valid=int(in_valid.sum()) if split == "test" else 0,
    )
