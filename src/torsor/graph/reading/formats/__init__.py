"""Selection of the reader for a source, by its Python type or its file suffix."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torsor.errors import DataError
from torsor.graph.reading.formats.delimited import read_delimited
from torsor.graph.reading.formats.frames import read_excel, read_parquet, read_python_object
from torsor.graph.reading.formats.graphs import read_graphml, read_networkx
from torsor.graph.reading.formats.json_documents import JSON_LINES_SUFFIXES, read_json
from torsor.graph.reading.formats.rdf import RDF_SYNTAXES, read_rdf
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import HeaderTest, RawTable
from torsor.io.compression import get_format_suffix, read_blocks

TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".tab", ".sif", ".dict", ".edges", ".edgelist", "")
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
UNSUPPORTED_SUFFIXES = (".gml", ".gexf", ".obo", ".owx", ".ofn", ".zst", ".7z", ".rar", ".pkl", ".pt", ".npy")


def _read_xml(path: Path, options: ReaderOptions) -> RawTable:
    is_graphml = re.search(rb"<(\w+:)?graphml[\s>]", next(read_blocks(path), b""))
    return read_graphml(path, options) if is_graphml else read_rdf(path, options)


_READERS: dict[str, Callable[[Path, ReaderOptions], RawTable]] = {
    **dict.fromkeys((".parquet", ".pq"), lambda path, _: read_parquet(path)),
    **dict.fromkeys(RDF_SYNTAXES, read_rdf),
    **dict.fromkeys((".json", *JSON_LINES_SUFFIXES), read_json),
    ".graphml": read_graphml,
    ".xml": _read_xml,
}
SUPPORTED_SUFFIXES = (*TEXT_SUFFIXES, *EXCEL_SUFFIXES, *_READERS)


def convert_to_path(source: Any) -> Path | None:
    """Return `source` as a path, or None if it is an in-memory object."""
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def open_table(source: Any, options: ReaderOptions, has_header: HeaderTest, min_width: int = 3) -> RawTable:
    """Open a file or an in-memory object as a table. A file with an unknown suffix is delimited text.

    Args:
        source: A path, a data frame, an array, a list of rows or a NetworkX graph.
        options: The reader options.
        has_header: Recognises the header of the expected kind of table.
        min_width: The usual minimum number of cells in a row of that kind of table.

    Raises:
        DataError: The source is absent, malformed or in an unsupported format.
    """
    path = convert_to_path(source)
    if path is None:
        networkx = sys.modules.get("networkx")  # a NetworkX graph cannot exist before its import
        return read_networkx(source) if networkx and isinstance(source, networkx.Graph) else read_python_object(source)
    if not path.exists():
        raise DataError(f"There is no file {path}.")
    if path.is_dir():
        raise DataError(f"{path} is a directory, but a file was expected.")
    suffix = get_format_suffix(path)
    if suffix in UNSUPPORTED_SUFFIXES:
        raise DataError(f"{path}: Torsor cannot read {suffix}. Convert it to TSV, CSV, Parquet, JSON, GraphML or RDF.")
    if suffix in _READERS:
        table = _READERS[suffix](path, options)
    elif suffix in EXCEL_SUFFIXES:
        table = read_excel(path, options, has_header)
    else:
        table = read_delimited(path, options, has_header, min_width)
    return replace(table, paths=(path, *table.paths))
