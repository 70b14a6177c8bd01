"""Detection of the separator of delimited text. Polars has no detection, so a preview is split with each candidate."""

import contextlib
import csv
import re
from pathlib import Path

from torsor.errors import DataError, InvalidArgumentError
from torsor.graph.limits import MAX_COLUMNS
from torsor.graph.reading.escaping import QUOTED_PATTERN
from torsor.graph.reading.raw_table import HeaderTest, Rows, count_filled
from torsor.io.compression import get_format_suffix

SEPARATOR_NAMES = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "pipe", " ": "space"}


def parse_separator(value: str) -> str:
    """Return the separator that `value` is or names, or raise `InvalidArgumentError`."""
    separators = {key: character for character, name in SEPARATOR_NAMES.items() for key in (character, name)}
    separator = (separators | {"\\t": "\t"}).get(value.lower())
    if separator is None:
        raise InvalidArgumentError(f"--separator must be one of {', '.join(SEPARATOR_NAMES.values())}, got {value!r}.")
    return separator


def split_lines(lines: list[str], separator: str) -> Rows:
    """Split `lines` into stripped cells. In TSV only quotes around a whole cell count, so a stray one is harmless."""
    if separator == " ":
        return [[line] if line.startswith(("# ", "% ")) else line.split(maxsplit=MAX_COLUMNS) for line in lines]
    if separator == "\t":
        return [[_unquote_cell(cell.strip()) for cell in line.split("\t", MAX_COLUMNS)] for line in lines]
    # The csv module rejects very long cells, and only their prefixes matter here.
    shortened = (re.sub(r'([^,;|"]{1000})[^,;|"]+', r"\1", line)[:100_000] + "\n" for line in lines)
    rows = []
    with contextlib.suppress(csv.Error):  # an unclosed quote, which the full parse reports with its line number
        for row in csv.reader(shortened, delimiter=separator, skipinitialspace=True):
            rows.append([cell.strip() for cell in row])
    return rows


def detect_separator(path: Path, lines: list[str], has_header: HeaderTest, min_width: int) -> str:
    """Return the separator under which `lines` have a known header, or else have enough cells.

    Args:
        path: The file, whose suffix gives the default.
        lines: The first lines of the file.
        has_header: Recognises a header.
        min_width: The usual minimum number of cells. Rows of two cells are accepted if no separator gives this many.

    Raises:
        DataError: Commas and semicolons fit equally.
    """
    suffix = get_format_suffix(path)
    default = "," if suffix == ".csv" else "\t"
    previews = {separator: split_lines(lines, separator) for separator in dict.fromkeys([default, *SEPARATOR_NAMES])}
    if suffix in (".csv", ".tsv"):
        del previews[" "]

    def has_width(separator: str, width: int) -> bool:
        rows = [row for row in previews[separator] if count_filled(row) and not row[0].startswith(("#", "%"))]
        rows = rows[1:] if len(rows) > 1 and lines[0].isdecimal() else rows  # OpenKE starts with the row count
        return 2 * sum(len(row) >= width for row in rows) > len(rows)

    # Labels contain commas and spaces far more often than tabs.
    if has_width("\t", min_width):
        return "\t"
    for separator, rows in previews.items():
        if has_header(rows) and (separator != " " or min_width > 2):
            return separator
    if default == "\t" and any("\t" in line for line in lines):
        return default
    if min_width == 2 and not all(re.match(r"\d+[,;| ]|\S+ \d+$|\d*$", line) for line in lines):
        return default  # a list of labels, which may contain any punctuation, and not an index mapping
    for width in (min_width, 2):
        candidates = [separator for separator in previews if separator != " " and has_width(separator, width)]
        if "," in candidates and ";" in candidates:
            raise DataError(f"{path} could be split at commas or at semicolons. Choose one with --separator.")
        if candidates:
            return candidates[0]
        if {len(row) for row in previews.get(" ", []) if row} == {width}:
            return " "
    return " " if " " in previews and has_width(" ", 2) else default


def _unquote_cell(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if re.match(QUOTED_PATTERN, cell) else cell
