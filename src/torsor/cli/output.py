"""Terminal output: one JSON document or tables on standard output, and log messages on standard error."""

__lazy_modules__ = ["polars", "rich.console", "rich.table", "rich.text"]

import contextlib
import json
import logging
import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import polars as pl
from cyclopts import Parameter
from rich.console import Console
from rich.table import Table
from rich.text import Text

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
RepeatedText = Annotated[tuple[str, ...], Parameter(negative="", show_default=False)]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON document on standard output.")]

# C0 and C1 controls, line and paragraph separators, bidirectional embeddings, overrides and isolates, and surrogates.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A pipe has no width, and a label that is folded over two lines cannot be searched for.
_PIPE_WIDTH = 10_000


def escape_control_characters(text: str) -> str:
    """Return `text` with a backslash escape for each character that could control or reorder terminal output."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_json(document: Any) -> None:
    """Print `document` as JSON on standard output."""
    print(json.dumps(document, indent=2, allow_nan=False))


def log_message(message: str) -> None:
    """Print `message` as one escaped line on standard error."""
    print(escape_control_characters(message), file=sys.stderr, flush=True)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log_message(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextlib.contextmanager
def show_library_logs() -> Iterator[None]:
    """Print the `torsor` logger's records of level INFO and above on standard error, inside the block."""
    logger, handler = logging.getLogger("torsor"), _TerminalHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def print_table(frame: "pl.DataFrame", title: str | None = None) -> None:
    """Print `frame` under `title`, without its all-null columns. Cells are plain text, never terminal markup."""
    visible = frame.select(column.name for column in frame if frame.is_empty() or column.null_count() < len(column))
    table = Table(title=Text(title) if title else None, title_justify="left", box=None, pad_edge=False)
    for column in visible:
        table.add_column(column.name, justify="right" if column.dtype.is_numeric() else "left", overflow="fold")
    for row in visible.iter_rows():
        table.add_row(*(Text(_format_cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else escape_control_characters(str(value))
