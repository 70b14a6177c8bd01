"""The entry points that load a graph or a table of triples."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from torsor.errors import DataError, InvalidArgumentError, TorsorError, format_suggestions
from torsor.graph.graph import Graph
from torsor.graph.reading.formats import convert_to_path
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.triple_tables import read_label_rows
from torsor.graph.sources.assembly import assemble_graph
from torsor.graph.sources.builtin import BUILTIN_NAMES, fetch_builtin_graph, find_builtin_name
from torsor.graph.sources.directions import Undirected, apply_directions
from torsor.graph.sources.directories import (
    GraphSources,
    find_directory_sources,
    find_file_sources,
    find_innermost_directory,
)
from torsor.graph.sources.ogb import is_ogb_data_set, load_ogb_data_set
from torsor.io.archives import ARCHIVE_SUFFIXES, extract_archive
from torsor.io.compression import get_format_suffix

_MAX_SUGGESTED_FILES = 2000


def load_graph(source: Any, *, entities: Any = None, undirected: Undirected = None, **options: Any) -> Graph:
    """Load a graph, without splitting it.

    Args:
        source: A file, a directory, an archive, a built-in name, a data frame, an array, a list of triples, a
            NetworkX graph or a `Graph`.
        entities: A table of ids with names, types or attributes, or "none" to ignore the source's own.
        undirected: True to make every relation undirected, the labels of some relations, or False to ignore what the
            source declares.
        **options: `columns`, `encoding`, `separator`, `header`, `sheet`, `weight_column`, `date_column` and
            `skip_invalid_rows`, as on the command line.

    Returns:
        The graph. Its `notes` say how it was read, and its `source_paths` list the files.

    Raises:
        DataError: The source is absent, malformed or ambiguous.
        LimitExceededError: The source exceeds a documented limit.
        InvalidArgumentError: An option is invalid.
    """
    reader_options = ReaderOptions(**options)
    if isinstance(source, Graph):
        return apply_directions(source, undirected)
    with _explain_option_names():
        path = _resolve_path(source)
        if path is None:
            sources = GraphSources({"train": [source]})
        elif is_ogb_data_set(path):
            return apply_directions(load_ogb_data_set(path), undirected)
        elif path.is_dir():
            sources = find_directory_sources(path)
        elif get_format_suffix(path) in ARCHIVE_SUFFIXES:
            return _load_archive(path, entities, undirected, reader_options)
        else:
            sources = find_file_sources(path)
        graph = assemble_graph(sources, entities, undirected, reader_options)
    if path is None or Path(source).exists():
        return graph
    # The notes call a built-in graph by its name, not by where it is installed.
    return dataclasses.replace(graph, notes=tuple(note.replace(str(path), str(source)) for note in graph.notes))


def read_triples(source: Any, **options: Any) -> pl.DataFrame:
    """Read every row of one table as text, in order.

    Args:
        source: A file, a data frame, an array or a list of triples.
        **options: The reader options of `load_graph`.

    Returns:
        The columns `head`, `relation` and `tail`, with `head_type` and `tail_type` if the table has them.

    Raises:
        DataError: The source is absent, malformed or ambiguous.
    """
    with _explain_option_names():
        return read_label_rows(source, ReaderOptions(**options))


@contextmanager
def _explain_option_names() -> Iterator[None]:
    """Add a note for Python callers, which tracebacks show and the command line does not."""
    try:
        yield
    except TorsorError as error:
        if "--" in str(error):
            error.add_note('In Python, these options are keywords of load_graph: columns="1,3,2", header=False, ...')
        raise


def _resolve_path(source: Any) -> Path | None:
    if isinstance(source, str) and not source:
        raise InvalidArgumentError("Expected a path or a built-in name, got an empty string.")
    path = convert_to_path(source)
    if path is None or path.exists():
        return path
    if name := find_builtin_name(str(source)):
        return fetch_builtin_graph(name)
    siblings = [str(sibling) for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
    suggestions = format_suggestions(str(source), [*BUILTIN_NAMES, *siblings[:_MAX_SUGGESTED_FILES]])
    raise DataError(
        f"There is no file, directory or built-in graph named {str(source)!r}.{suggestions} "
        f"Built in: {', '.join(BUILTIN_NAMES)}."
    )


def _load_archive(path: Path, entities: Any, undirected: Undirected, options: ReaderOptions) -> Graph:
    with TemporaryDirectory(prefix="torsor-") as directory:
        extract_archive(path, Path(directory))
        try:
            sources = find_directory_sources(find_innermost_directory(Path(directory)), accept_any_name=True)
            graph = assemble_graph(sources, entities, undirected, options)
        except TorsorError as error:
            error.args = (str(error).replace(directory, str(path)),)
            raise
    notes = tuple(note.replace(directory, str(path)) for note in graph.notes)
    external_paths = [file for file in graph.source_paths if not file.is_relative_to(directory)]
    return replace(graph, notes=notes, source_paths=(path.absolute(), *external_paths))
