"""Matching of header rows against the layout table."""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from torsor.graph.limits import MAX_COLUMNS
from torsor.graph.reading.layouts import (
    COMMON_ENDPOINTS,
    COMMON_RELATIONS,
    EDGE_LAYOUTS,
    ENDPOINT_SUFFIXES,
    ID_KEYS,
    INDEX_KEYS,
    OPTIONAL_COLUMNS,
    OTHER_ENDPOINTS,
    EdgeLayout,
    Precedence,
)
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import Rows, count_filled, get_column_values
from torsor.graph.reading.roles import SIDES

NUMBER_PATTERN = r"^[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?$"
_MAX_NAME_LENGTH = 200
# Neo4j and Neptune declare a property's type in its header, as in `weight:Double(single)`.
_PROPERTY_TYPE = re.compile(
    r"(?<=.):(string|char|int|long|short|byte|float|double|bool|boolean|date|datetime)(\(\w+\))?(\[\])?$", re.I
)
_UNAMBIGUOUS_HEADS = "|".join(
    head.replace("?P<space>", "?:")
    for layout in EDGE_LAYOUTS
    if layout.precedence <= Precedence.COMMON
    for head, _ in layout.endpoints
)
_LEADING_COLUMNS = ("", "unnamed0", *ID_KEYS, INDEX_KEYS, "edgeid", *OPTIONAL_COLUMNS["date"], "weight")


@dataclass(frozen=True)
class LayoutMatch:
    """The columns of a header that match an edge layout."""

    layout: EdgeLayout
    head: int
    tail: int
    relations: list[int]
    """The candidates for the relation column."""
    id_spaces: dict[str, str]
    """The id space of each side that declares one."""


def strip_property_type(name: str) -> str:
    """Return the column name `name` without a type declaration such as `:string`."""
    return _PROPERTY_TYPE.sub("", name)


@functools.lru_cache(maxsize=2**13)
def _normalize_short_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", strip_property_type(name).casefold())


def normalize_name(name: str) -> str:
    """Return the column name `name` in lower case, without punctuation, spaces or a type declaration."""
    return _normalize_short_name(name[:_MAX_NAME_LENGTH])


def match_name(pattern: str, name: str) -> re.Match[str] | None:
    """Match the column pattern `pattern` against the header cell `name`."""
    compiled = _compile_pattern(pattern)
    return compiled.fullmatch(normalize_name(name)) or compiled.fullmatch(name[:_MAX_NAME_LENGTH])


def find_columns(header: list[str], patterns: Iterable[str], excluded: Collection[int] = ()) -> list[int]:
    """Return the indices outside `excluded` that match the first of `patterns` to match any."""
    for pattern in patterns:
        if indices := [i for i, name in enumerate(header) if match_name(pattern, name) and i not in excluded]:
            return indices
    return []


def is_known_column_name(cell: str) -> bool:
    """Return whether `cell` is a usual name for a head, relation, tail or weight column."""
    words = [word for pair in (*COMMON_ENDPOINTS, *OTHER_ENDPOINTS[:1]) for word in pair]
    return bool(find_columns([cell], (*COMMON_RELATIONS, "weight", f"({'|'.join(words)})(id)?")))


def get_endpoint_stem(name: str) -> str:
    """Return the normalised name of a head or tail column without its suffix: `x` for `x_id`."""
    return re.sub(f"(?<=.)({'|'.join(ENDPOINT_SUFFIXES)})$", "", normalize_name(name))


def match_layouts(header: list[str], sample_values: Callable[[int], list[str]]) -> list[LayoutMatch]:
    """Return the matches of the best precedence, one for each distinct head column. Several mean ambiguity.

    Args:
        header: The column names.
        sample_values: Returns some non-empty values of the column at an index.
    """
    matches: dict[int, LayoutMatch] = {}
    names = set(map(normalize_name, header))
    for layout in EDGE_LAYOUTS:
        if any(match.layout.precedence < layout.precedence for match in matches.values()):
            break
        if match := _match_layout(layout, header, names, sample_values):
            matches.setdefault(match.head, match)
    return list(matches.values())


def find_header_index(rows: Rows, options: ReaderOptions) -> int | None:
    """Return the index of the first of `rows` that is the header of an edge table, or None."""
    requested = {normalize_name(name) or name for name in options.parse_columns().values() if not name.isdecimal()}
    max_filled = 0
    for index, row in enumerate(rows):
        if requested and requested <= {normalize_name(cell) or cell for cell in row}:
            return index
        is_topmost = count_filled(row) > max_filled
        if row and not row[0].startswith("#"):
            max_filled = max(max_filled, count_filled(row))
        if not 2 <= count_filled(row) <= MAX_COLUMNS or not (is_topmost or find_columns(row, [_UNAMBIGUOUS_HEADS])):
            continue
        matches = match_layouts(row, functools.partial(get_column_values, rows[index + 1 :]))
        if matches and (_is_unambiguous(matches[0]) or (is_topmost and _differs_from_data(matches[0], row, rows))):
            return index
    return None


def has_edge_header(rows: Rows, options: ReaderOptions) -> bool:
    """Return whether `rows` contain the header of an edge table."""
    return find_header_index(rows, options) is not None


@functools.lru_cache(maxsize=2**11)
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


def _match_layout(
    layout: EdgeLayout, header: list[str], names: set[str], sample_values: Callable[[int], list[str]]
) -> LayoutMatch | None:
    endpoints = _find_endpoints(layout, header, names)
    if endpoints is None:
        return None
    for name, value_pattern in layout.required.items():
        indices = find_columns(header, [name])
        values = sample_values(indices[0]) if indices else []
        if not indices or 2 * sum(bool(re.fullmatch(value_pattern, value, re.I)) for value in values) < len(values):
            return None
    (head, _), (tail, _) = endpoints
    relations = find_columns(header, layout.relations, (head, tail))
    # In `drug, effect, disease, start, end`, the recognised pair is not the edge.
    if layout.precedence == Precedence.INFERRED or (layout.precedence > Precedence.COMMON and not relations):
        leading = (name for index, name in enumerate(header[: min(head, tail)]) if index not in relations)
        if not all(find_columns([name], _LEADING_COLUMNS) for name in leading):
            return None
    spaces = {side: match.groupdict().get("space") for side, (_, match) in zip(SIDES, endpoints, strict=True)}
    return LayoutMatch(layout, head, tail, relations, {side: space for side, space in spaces.items() if space})


def _find_endpoints(layout: EdgeLayout, header: list[str], names: set[str]) -> list[tuple[int, re.Match[str]]] | None:
    for head_pattern, tail_pattern in layout.endpoints:
        if head_pattern.isalnum() and head_pattern not in names:  # avoids a scan of a wide header for most layouts
            continue
        for head, name in enumerate(header):
            if head_match := match_name(head_pattern, name):
                pattern = tail_pattern.replace("{stem}", re.escape(head_match.groupdict().get("stem", "")))
                for tail, other_name in enumerate(header):
                    if tail_match := match_name(pattern, other_name):
                        return [(head, head_match), (tail, tail_match)]
                break
    return None


def _is_unambiguous(match: LayoutMatch) -> bool:
    precedence = match.layout.precedence
    return precedence == Precedence.RESERVED or (precedence == Precedence.COMMON and bool(match.relations))


def _differs_from_data(match: LayoutMatch, row: list[str], rows: Rows) -> bool:
    """`node1, rel, node2` is a triple if other rows use `rel`, and `gene1, gene2` is an edge above `gene3, gene4`."""
    others = [other for other in rows if other != row and count_filled(other) > 1]
    if match.relations:
        if row[match.relations[0]] in get_column_values(others, match.relations[0]):
            return False
        if match.layout.precedence < Precedence.INFERRED:
            return True
    elif match.layout.precedence == Precedence.INFERRED and len(row) == 3 and abs(match.head - match.tail) == 2:
        return False
    if (match.layout.precedence == Precedence.INFERRED and not others) or any(map(is_number, row)):
        return False
    shapes = {re.sub(r"\d+", "0", row[index]) for index in (match.head, match.tail)}
    values = (value for index in (match.head, match.tail) for value in get_column_values(others, index))
    return not any(re.sub(r"\d+", "0", value) in shapes for value in values)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a decimal number."""
    return re.fullmatch(NUMBER_PATTERN, cell[:_MAX_NAME_LENGTH]) is not None
