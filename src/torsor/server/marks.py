"""Converts a reviewer's decisions to a table that `torsor update` reads."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from torsor.graph import write_table
from torsor.server.bodies import Mark, convert_to_frame


def format_marks(marks: Sequence[Mark]) -> bytes:
    """Return `marks` as CSV. A rejected triple has weight 0, which the reader does not count as a fact."""
    frame = convert_to_frame(marks).with_columns(weight=(pl.col("decision") == "accepted").cast(pl.Int8))
    with tempfile.TemporaryDirectory() as directory:
        write_table(frame, path := Path(directory, "marks.csv"))
        return path.read_bytes()
