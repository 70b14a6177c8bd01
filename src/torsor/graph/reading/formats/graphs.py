"""NetworkX graphs, and GraphML through NetworkX."""

import io
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from torsor.errors import DataError, import_extra
from torsor.graph.reading.formats.frames import read_rows
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import RawTable
from torsor.io.compression import read_blocks
from torsor.io.parse_errors import translate_parse_errors


def read_networkx(graph: Any, source: str = "The graph", format_name: str = "a NetworkX graph") -> RawTable:
    """Open the edges of the NetworkX graph `graph` as a table, with its nodes as the entity table."""
    edge_defaults, node_defaults = graph.graph.get("edge_default", {}), graph.graph.get("node_default", {})
    # The key of a multigraph's edge may be its relation, except in GraphML, where it is the edge's id.
    has_keys = graph.is_multigraph() and format_name != "GraphML"

    def create_edge_row(head: Any, tail: Any, *key_and_data: Any) -> dict[str, Any]:
        identity = {"source": str(head), "target": str(tail)} | ({"key": key_and_data[0]} if has_keys else {})
        return identity | edge_defaults | key_and_data[-1] | identity

    edges = graph.edges(keys=True, data=True) if has_keys else graph.edges(data=True)
    nodes = (node_defaults | data | {"id": str(node)} for node, data in graph.nodes(data=True))
    return replace(
        read_rows(source, format_name, (create_edge_row(*edge) for edge in edges)),
        directed=graph.is_directed(),
        entities=read_rows(source, format_name, nodes),
    )


def read_graphml(path: Path, _options: ReaderOptions) -> RawTable:
    """Open the GraphML file `path`. The XML parser resolves no external entity and limits the internal ones."""
    networkx = import_extra("networkx", "graphml")
    content = b"".join(read_blocks(path))
    error_types = (networkx.NetworkXError, SyntaxError, LookupError, ValueError, TypeError, AttributeError)
    with translate_parse_errors(path, "GraphML", *error_types), warnings.catch_warnings(action="ignore"):
        graph = networkx.read_graphml(io.BytesIO(content), force_multigraph=True)
        edge_count = sum(1 for _ in ElementTree.fromstring(content).iterfind(".//{*}edge"))
    if graph.number_of_edges() != edge_count:
        raise DataError(
            f"{path} has {edge_count:,} edges, but only {graph.number_of_edges():,} can be read. "
            "Nested graphs, multiple graphs and repeated edge ids are not supported."
        )
    return read_networkx(graph, str(path), "GraphML")
