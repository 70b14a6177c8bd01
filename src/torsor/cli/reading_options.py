"""The command-line options that control how input files are read."""

__lazy_modules__ = ["polars", "torsor.graph"]

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import polars as pl
from cyclopts import Parameter

from torsor.graph import Graph, load_graph, read_triples


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    columns: str | None = None
    """HEAD,RELATION,TAIL or HEAD,TAIL, by name or by position from 1. HEAD_TYPE,TAIL_TYPE may follow the three."""
    undirected: Annotated[list[str] | None, Parameter(consume_multiple=True, negative="")] = None
    """The relations whose edges have no direction. With no value, all of them; `none` overrides the file."""
    entities: str | None = None
    """A table of ids with names, types, descriptions or other attributes; `none` ignores the graph's own."""
    encoding: str | None = None
    """The text encoding, if not UTF-8: cp1252, utf-16, ..."""
    separator: str | None = None
    """tab, comma, semicolon, pipe or space, if the file is ambiguous."""
    header: bool | None = None
    """Whether the table has a header, if the file is ambiguous."""
    sheet: str | None = None
    """The sheet of a workbook."""
    weight_column: str | None = None
    """The column of weights, if not `weight`; `none` ignores weights."""
    date_column: str | None = None
    """The column of dates or integer time steps, for --after."""
    skip_invalid_rows: Annotated[bool, Parameter(negative="")] = False
    """Skip and count rows that are incomplete or have too many cells."""

    def __post_init__(self) -> None:
        # Every field holds the value of the `load_graph` keyword of the same name.
        if self.undirected in ([], ["none"]):
            object.__setattr__(self, "undirected", not self.undirected)

    def load_graph(self, data: str | Path) -> "Graph":
        """Load the graph `data` with these options."""
        return load_graph(data, **asdict(self))

    def read_triples(self, path: str | Path) -> "pl.DataFrame":
        """Read the rows of the table `path` with the options that apply to a single table."""
        options = {name: value for name, value in asdict(self).items() if name not in ("entities", "undirected")}
        return read_triples(path, **options)
