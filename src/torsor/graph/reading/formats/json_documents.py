"""JSON and JSON Lines: lists of triples, and documents with lists of nodes and edges."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from torsor.graph.reading.formats.frames import read_rows
from torsor.graph.reading.formats.rdf import read_rdf
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import RawTable
from torsor.io.compression import get_format_suffix
from torsor.io.parse_errors import translate_parse_errors
from torsor.io.text import read_text

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_EDGE_KEYS = ("edges", "links", "triples", "triplets", "relationships", "relations")
_NODE_KEYS = ("nodes", "entities", "vertices")
_WRAPPER_KEYS = ("elements", "graph")  # Cytoscape.js and JSON Graph Format
_JSON_LD_KEYS = ("@context", "@graph", "@id")
_WHITE_SPACE = re.compile(r"\s*")


def read_json(path: Path, options: ReaderOptions) -> RawTable:
    """Open the file `path`, which holds one JSON document or a sequence of rows."""
    text = read_text(path, options.encoding, limit_lines=get_format_suffix(path) in JSON_LINES_SUFFIXES).decode()
    with translate_parse_errors(path, "JSON", ValueError, RecursionError):
        values = _parse_values(text)
        first_values = list(itertools.islice(values, 2))
        if len(first_values) != 1:
            return read_rows(str(path), "JSON Lines", itertools.chain(first_values, values))
        (document,) = first_values
        first_object = document[0] if isinstance(document, list) and document else document
        if isinstance(first_object, dict) and any(key in first_object for key in _JSON_LD_KEYS):
            return read_rdf(path, options)
        return _read_document(str(path), document)


def _parse_values(text: str) -> Iterator[Any]:
    decoder, index = json.JSONDecoder(parse_int=str), 0
    while (space := _WHITE_SPACE.match(text, index)) and space.end() < len(text):
        value, index = decoder.raw_decode(text, space.end())
        yield value


def _read_document(source: str, document: Any) -> RawTable:
    if isinstance(document, list) and all(isinstance(row, list | dict) for row in document[:1]):
        return read_rows(source, "JSON", document)
    graph = document
    if isinstance(document, dict):
        graph = next((document[key] for key in _WRAPPER_KEYS if _get_rows(document.get(key), _EDGE_KEYS)), document)
    edges, nodes = _get_rows(graph, _EDGE_KEYS), _get_rows(graph, _NODE_KEYS)
    if edges is None:
        return read_rows(source, "JSON Lines", [document])
    table = read_rows(source, "JSON", edges)
    directed = graph.get("directed", document.get("directed"))
    if nodes is not None:
        # The links of D3 documents may refer to nodes by index.
        rows = ({"index": i} | (node if isinstance(node, dict) else {"id": node}) for i, node in enumerate(nodes))
        table = replace(table, format_name="node-link JSON", entities=read_rows(source, "JSON", rows))
    return replace(table, directed=directed if isinstance(directed, bool) else None)


def _get_rows(graph: Any, keys: tuple[str, ...]) -> list[Any] | None:
    """Return the first of `keys` that `graph` has, as a list of rows without Cytoscape's `data` wrapper."""
    values = (graph.get(key) for key in keys) if isinstance(graph, dict) else ()
    rows = next((value for value in values if isinstance(value, list | dict)), None)
    if isinstance(rows, dict):
        return [value | {"id": key} if isinstance(value, dict) else value for key, value in rows.items()]
    if rows is None:
        return None
    return [row | row["data"] if isinstance(row, dict) and isinstance(row.get("data"), dict) else row for row in rows]
