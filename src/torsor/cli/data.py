"""`torsor inspect` and `torsor split`, and the splitting options that other commands share."""

__lazy_modules__ = ["polars", "torsor.graph", "torsor.graph.write", "torsor.pipelines.splitting"]

from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl
from cyclopts import Parameter

from torsor.cli.output import Flag, Json, RepeatedText, escape_control_characters, log_message, print_json, print_table
from torsor.cli.reading_options import ReadOptions
from torsor.graph import Audit, Graph, audit
from torsor.graph.write import validate_graph_directory, write_graph
from torsor.pipelines.splitting import apply_split_options, collect_split_options, create_split

_MAX_LISTED_RELATIONS = 60


@Parameter(name="*", group="Splitting")
@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    fractions: str | None = None
    """TRAIN,VALID,TEST shares, such as 0.8,0.1,0.1 or 94,3,3. The default depends on the graph's size."""
    hold_out: RepeatedText = ()
    """Hold out triples of this relation only. Repeat the option, or separate relations with commas."""
    after: str | None = None
    """Hold out every triple dated after this day, month, year or integer time step."""
    keep_twins: bool = True
    """Keep each triple in one split with its reverse and its restatements in redundant relations."""

    def apply(self, graph: "Graph", seed: int) -> "Graph":
        """Return `graph` unchanged if it has a split and every option is at its default. Otherwise split it."""
        return apply_split_options(graph, collect_split_options(**asdict(self)), seed)

    def split(self, graph: "Graph", seed: int) -> "Graph":
        """Return `graph` split by these options and `seed`."""
        return create_split(graph, collect_split_options(**asdict(self)), seed)


def inspect(data: str, *, reading: ReadOptions | None = None, json: Json = False) -> None:
    """Show what a graph contains, how it was read, and whether its split leaks.

    Parameters
    ----------
    data
        A file, a directory, an archive or a built-in name.
    """
    result = audit((reading or ReadOptions()).load_graph(data))
    if json:
        print_json(result.to_dict())
    else:
        _print_audit(result)


def split(
    data: str,
    *,
    out: Path,
    seed: int = 0,
    overwrite: Flag = False,
    splitting: SplitOptions | None = None,
    reading: ReadOptions | None = None,
    json: Json = False,
) -> None:
    """Split a graph into train, valid and test, and write them to a directory.

    Parameters
    ----------
    data
        A file, a directory, an archive or a built-in name. Existing splits are merged first.
    out
        The output directory.
    seed
        The same triples and seed give the same split.
    overwrite
        Replace the files of an earlier split in that directory. Inputs and other files are never changed.
    """
    validate_graph_directory(out, overwrite)
    graph = (splitting or SplitOptions()).split((reading or ReadOptions()).load_graph(data), seed)
    write_graph(graph, out, overwrite=overwrite)
    sizes = {name: len(triples) for name, triples in graph.splits.items()}
    for note in graph.notes:
        log_message(note)
    if json:
        print_json(sizes | {"duplicates": graph.repeats, "seed": seed, "out": str(out), "notes": list(graph.notes)})
    else:
        repeats = f" Repeated rows dropped: {graph.repeats:,}." if graph.repeats else ""
        print(f"Wrote {', '.join(f'{size:,} {name}' for name, size in sizes.items())} triples to {out}.{repeats}")


def _print_audit(result: "Audit") -> None:
    sizes = ", ".join(f"{size:,} {name}" for name, size in result.splits.items()) if result.held_out else "not split"
    lines = [
        *result.notes,
        f"{result.entities:,} entities, {result.relations:,} relations, {result.triples:,} distinct triples ({sizes}).",
        f"{result.duplicates:,} repeated rows, {result.self_loops:,} self-loops.",
    ]
    if result.undirected:
        labels = ", ".join(result.undirected[:_MAX_LISTED_RELATIONS])
        lines.append(f"Undirected relations, whose edges are counted once: {labels}.")
    if symmetric := [label for label in result.symmetric if label not in result.undirected]:
        lines.append(f"Symmetric relations: {', '.join(symmetric[:_MAX_LISTED_RELATIONS])}.")
    if result.lookalikes:
        # repr escapes the invisible characters by which two labels may differ.
        groups = "; ".join(" and ".join(map(repr, labels[:3])) for labels in result.lookalikes)
        lines.append(f"Labels that differ only in case, spacing or Unicode form are kept distinct, such as {groups}.")
    print("\n".join(map(escape_control_characters, lines)))
    largest = sorted(result.by_relation, key=lambda row: -row["triples"])[:_MAX_LISTED_RELATIONS]
    hidden_columns = () if result.held_out else tuple(result.splits)
    relations = [
        {
            key: ", ".join(value) or None if isinstance(value, list) else value
            for key, value in row.items()
            if key not in hidden_columns
        }
        for row in largest
    ]
    truncation = f" (the largest {len(largest)}; --json lists all)" if len(largest) < result.relations else ""
    tables = {
        "Sample": result.sample,
        "Types": [{"type": name, "entities": count} for name, count in result.types.items()],
        f"Relations{truncation}": relations,
        "Redundant relations": result.twin_relations[:_MAX_LISTED_RELATIONS],
        "Hubs": result.hubs,
        "Held-out triples": [{"split": name} | asdict(counts) for name, counts in result.held_out.items()],
    }
    for title, rows in tables.items():
        if rows:
            print()
            print_table(pl.DataFrame(rows), title)
    if warnings := result.warnings():
        print("", *warnings, sep="\n")
