"""Writes tables and graphs atomically."""

import gzip
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl
import polars.selectors as cs

from torsor.errors import InvalidArgumentError, OutputError
from torsor.graph.graph import Graph
from torsor.graph.reading.escaping import QUOTED_PATTERN, escape_formulas
from torsor.graph.reading.roles import ROLES, TYPE_ROLES
from torsor.graph.reading.round_trip import requires_header
from torsor.graph.sources.directories import get_table_name
from torsor.graph.triples import Triples
from torsor.graph.undirected import is_undirected
from torsor.io.atomic import (
    STAGING_PREFIX,
    create_staging_directory,
    publish_file,
    translate_write_errors,
    validate_not_input,
    write_file_atomically,
)
from torsor.io.compression import get_format_suffix

_BLOCK_ROWS = 1_000_000


def validate_table_path(path: Path) -> None:
    """Check that `write_table` supports `path`.

    Raises:
        InvalidArgumentError: The suffix is not supported.
        OutputError: `path` is a directory.
    """
    if not path.name.lower().endswith((".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")):
        raise InvalidArgumentError(f"Cannot write {path}: its name must end in .csv, .tsv or .parquet.")
    if path.is_dir():
        raise OutputError(f"Cannot write {path}: it is a directory.")


def write_table(frames: pl.DataFrame | Iterable[pl.DataFrame], path: str | Path, *, header: bool = True) -> None:
    """Write frames with the same columns to one file, holding one frame in memory at a time.

    Args:
        frames: The rows.
        path: A .csv, .tsv (either may end in .gz) or .parquet file, which is replaced if it exists. In CSV, text
            that a spreadsheet would evaluate gets a leading apostrophe, which Torsor's reader removes.
        header: Whether a text file starts with the column names.

    Raises:
        InvalidArgumentError: The suffix is not supported.
        OutputError: The file cannot be written. Any previous file is unchanged.
    """
    path = Path(path)
    validate_table_path(path)
    frames = [frames] if isinstance(frames, pl.DataFrame) else frames
    suffix = get_format_suffix(path)
    with write_file_atomically(path) as staged, staged.open("wb") as file:
        if suffix == ".parquet":
            _write_parquet(frames, file, staged.parent)
        elif path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", fileobj=file, mtime=0) as compressed:
                _write_text(frames, compressed, suffix, header)
        else:
            _write_text(frames, file, suffix, header)


def write_graph(graph: Graph, directory: str | Path, *, overwrite: bool = False, compress: bool = False) -> None:
    """Write TSV files that load as the same triples, with their names, types, attributes and weights.

    Args:
        graph: The graph.
        directory: The output directory.
        overwrite: Allow a directory that is not empty, and replace the files that have the names of the outputs.
        compress: Write gzip files.

    Raises:
        OutputError: The directory is occupied, an output would replace one of `graph.source_paths`, or another file
            there would be loaded as part of the graph. Nothing is changed.
    """
    directory, suffix, vocabulary = Path(directory), ".tsv.gz" if compress else ".tsv", graph.vocabulary
    triple_tables = graph.splits | {f"{split}_negatives": triples for split, triples in graph.false_triples.items()}
    label_tables = {
        name: table.rename({"label": "id"})
        for name, table in (("entities", vocabulary.entities_with_attributes), ("relations", vocabulary.relations))
        if any(column.count() for column in table.drop("label"))
    }
    outputs = [directory / f"{name}{suffix}" for name in (*triple_tables, *label_tables)]
    validate_graph_directory(directory, overwrite)
    validate_not_input(outputs, graph.source_paths)
    _validate_no_conflicts(directory, outputs)
    with translate_write_errors(directory), create_staging_directory(directory) as staging:
        for name, triples in triple_tables.items():
            _write_triples(graph, name, triples, staging / f"{name}{suffix}")
        for name, table in label_tables.items():
            write_table(table, staging / f"{name}{suffix}")
        # The directory does not load without its train file, so a crash here cannot leave a mix of two graphs.
        train_path, *other_paths = outputs
        train_path.unlink(missing_ok=True)
        for path in (*other_paths, train_path):
            publish_file(staging / path.name, path)


def validate_graph_directory(directory: Path, overwrite: bool) -> None:
    """Raise `OutputError` if `directory` is a file, or is not empty and `overwrite` is false."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise OutputError(f"{directory} is a file, but a directory is required.")
    if not overwrite and any(not path.name.startswith(STAGING_PREFIX) for path in directory.iterdir()):
        raise OutputError(f"{directory} is not empty. Choose another directory, or pass --overwrite (overwrite=True).")


def _validate_no_conflicts(directory: Path, outputs: list[Path]) -> None:
    paths = sorted(directory.iterdir()) if directory.exists() else []
    if conflicts := [path.name for path in paths if (path.is_dir() if path in outputs else get_table_name(path))]:
        raise OutputError(
            f"{directory} contains {', '.join(conflicts)}, which would conflict with the graph's files. "
            "Nothing was changed. Move them, or choose another directory."
        )


def _write_triples(graph: Graph, name: str, triples: Triples, path: Path) -> None:
    """Write three columns with no header, as other tools expect, unless more columns or a header are required."""
    vocabulary = graph.vocabulary
    needs_types = vocabulary.typed and vocabulary.entities["label"].is_duplicated().any()
    extra_columns: dict[str, Any] = {
        "weight": graph.get_weights(name) if name in graph.splits else None,
        "date": graph.dates if name == "train" else None,
        "directed": ~is_undirected(graph, triples) if graph.undirected_relations else None,
    }

    def iterate_blocks() -> Iterator[pl.DataFrame]:
        for start in range(0, max(1, len(triples)), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            frame = graph.to_frame(triples[rows]).select(*ROLES, *(TYPE_ROLES if needs_types else ()))
            yield frame.with_columns(
                pl.Series(key, values[rows]) for key, values in extra_columns.items() if values is not None
            )

    blocks = iterate_blocks()
    first_block = next(blocks)
    # The reader skips a row that repeats the header, so the header must differ from every triple.
    relation_column = "relation"
    while relation_column in vocabulary.relations["label"]:
        relation_column += "_"
    renamed = (frame.rename({"relation": relation_column}) for frame in itertools.chain([first_block], blocks))
    write_table(renamed, path, header=requires_header(first_block))


def _write_text(frames: Iterable[pl.DataFrame], file: IO[bytes] | gzip.GzipFile, suffix: str, header: bool) -> None:
    text = cs.string().as_expr()
    if suffix == ".csv":
        escaped = escape_formulas(text)
    else:
        needs_quotes = text.str.contains(QUOTED_PATTERN) | text.str.contains_any(["\t", "\n", "\r"])
        quoted = '"' + text.str.replace_all('"', '""', literal=True) + '"'
        escaped = pl.when(needs_quotes).then(quoted).otherwise(text).name.keep()
    for index, frame in enumerate(frames):
        frame = frame.with_columns((cs.categorical() | cs.enum()).cast(pl.String)).with_columns(escaped)
        lines = frame.write_csv(
            include_header=header and index == 0,
            separator="," if suffix == ".csv" else "\t",
            quote_style="necessary" if suffix == ".csv" else "never",
        )
        file.write(lines.encode())


def _write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes], staging: Path) -> None:
    """Polars cannot append to a Parquet file, but it can stream many files into one."""
    paths = []
    for index, frame in enumerate(frames):
        paths.append(staging / f"{index}.parquet")
        frame.write_parquet(paths[-1], compression="lz4")
    (pl.scan_parquet(paths, glob=False) if paths else pl.LazyFrame()).sink_parquet(file)
