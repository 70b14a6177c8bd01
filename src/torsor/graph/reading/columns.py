"""The resolver that assigns a role to each column of an edge table."""

import re
from dataclasses import dataclass, field, replace

from torsor.errors import DataError, InvalidArgumentError, format_suggestions
from torsor.graph.reading.headers import (
    LayoutMatch,
    find_columns,
    find_header_index,
    get_endpoint_stem,
    is_number,
    match_layouts,
    normalize_name,
)
from torsor.graph.reading.layouts import COMMON_RELATIONS, DEFAULT_EDGE_LAYOUT, OPTIONAL_COLUMNS, EdgeLayout
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import RawTable, Rows, count_filled, format_cells
from torsor.graph.reading.roles import ROLES, SIDES, TYPE_ROLES

_COLUMNS_ADVICE = "Give --columns HEAD,RELATION,TAIL, or HEAD,TAIL if there is no relation (names or positions from 1)."


@dataclass(frozen=True)
class ColumnMap:
    """The position of a table's data, and the role of its columns."""

    indices: dict[str, int]
    """The column index of each role."""
    start: int
    """The index in the preview of the first row that may be data."""
    header: list[str] | None
    width: int
    """The maximum number of cells in a row."""
    layout: EdgeLayout = DEFAULT_EDGE_LAYOUT
    id_spaces: dict[str, str] = field(default_factory=dict)
    is_positional: bool = False
    """Whether the roles were assumed from the column order."""

    def get_name(self, index: int) -> str:
        """Return a value of `--columns` that selects column `index`."""
        name = self.header[index] if self.header and index < len(self.header) else ""
        return name if re.fullmatch(r"[^\W\d][\w.]*", name) and (self.header or []).count(name) == 1 else str(index + 1)


def resolve_columns(table: RawTable, options: ReaderOptions) -> ColumnMap:
    """Find the header of the edge table `table`, if it has one, and the column of each role.

    Raises:
        DataError: The roles are ambiguous, or a column that `options` names is absent.
        InvalidArgumentError: `options.columns` is malformed.
    """
    start = find_first_content_row(table.preview)
    header_index = 0 if table.has_schema else None
    if header_index is None and options.header is not False:
        header_index = find_header_index(table.preview, options)
    if header_index is None and options.header:
        header_index = start
    if header_index is None:
        columns = _resolve_without_header(table, options, start)
    else:
        if not options.header:
            _validate_rows_above_header(table, header_index)
        columns = _resolve_with_header(table, options, header_index)
    for role, index in columns.indices.items():
        if index in table.nested_columns and role in ROLES:
            raise DataError(f"{table.source}: the {role} column {columns.get_name(index)!r} holds lists or records.")
    columns = replace(columns, indices=_add_optional_columns(table, options, columns))
    if "relation" not in columns.indices and options.columns is None and table.entities is None:
        _validate_no_relation(table, columns)
    return columns


def find_first_content_row(rows: Rows) -> int:
    """Return the index of the first row that is not blank, a comment, a row count or a title above a blank row."""
    width = min(3, max(map(count_filled, rows), default=0))
    for index, row in enumerate(rows):
        filled_count = count_filled(row)
        if not filled_count:
            continue
        is_title = filled_count == 1 and index + 1 < len(rows) and not count_filled(rows[index + 1])
        is_row_count = index == 0 and len(row) == 1 < width and row[0].isdecimal()
        is_comment = row[0].startswith(("#", "%")) and filled_count < (3 if row[0][1:2] == " " else width)
        if not (is_title or is_row_count or is_comment):
            return index
    return 0


def _validate_rows_above_header(table: RawTable, header_index: int) -> None:
    for index, row in enumerate(table.preview[:header_index]):
        if count_filled(row) >= count_filled(table.preview[header_index]) and not row[0].startswith("#"):
            raise table.create_error(
                table.first_row + header_index,
                f"this looks like a header, but {table.row_unit} {table.first_row + index} looks like a triple. "
                "Give --header to skip the rows above the header, or --no-header if every row is a triple.",
            )


def _resolve_with_header(table: RawTable, options: ReaderOptions, header_index: int) -> ColumnMap:
    header, start = table.preview[header_index], header_index + 1
    columns = ColumnMap(_find_requested_columns(table, options, header), start, header, len(header))
    matches = match_layouts(header, lambda index: table.sample_values(index, start))
    if columns.indices:
        for match in matches:
            if (match.head, match.tail) == (columns.indices["head"], columns.indices["tail"]):
                layout = replace(match.layout, literal_patterns=(), undirected_prefix=None)
                return replace(columns, layout=layout, id_spaces=match.id_spaces)
        return columns
    if matches:
        indices = _select_matched_columns(table, header, matches)
        return replace(columns, indices=indices, layout=matches[0].layout, id_spaces=matches[0].id_spaces)
    # Columns are taken in order only if their names are generated, or the user has confirmed the header.
    named = [index for index, name in enumerate(header) if name]
    is_generated = all(re.fullmatch(r"(column|col|field|v)?\d+", normalize_name(header[index])) for index in named)
    is_reordered = len(named) in (2, 3) and find_columns([header[named[0]], header[named[-1]]], COMMON_RELATIONS)
    if len(named) not in (2, 3) or is_reordered or not (is_generated or options.header):
        raise DataError(
            f"{table.source}: cannot identify the head, relation and tail among the columns {format_cells(header)}. "
            + _COLUMNS_ADVICE
        )
    roles = ROLES if len(named) == 3 else SIDES
    return replace(columns, indices=dict(zip(roles, named, strict=True)), is_positional=True)


def _select_matched_columns(table: RawTable, header: list[str], matches: list[LayoutMatch]) -> dict[str, int]:
    match, names = matches[0], [name.casefold() for name in header]
    if len(matches) > 1 or len(match.relations) > 1 or any(names.count(names[i]) > 1 for i in (match.head, match.tail)):
        raise DataError(
            f"{table.source}: several of the columns {format_cells(header)} could be the head, the relation or the "
            f"tail. {_COLUMNS_ADVICE}"
        )
    return dict(zip(ROLES if match.relations else SIDES, (match.head, *match.relations, match.tail), strict=True))


def _resolve_without_header(table: RawTable, options: ReaderOptions, start: int) -> ColumnMap:
    first = table.preview[start]
    if any(not name.isdecimal() for name in options.parse_columns().values()):
        _find_requested_columns(table, options, first)  # raises for the name that is absent
    if indices := _find_requested_columns(table, options, None):
        return ColumnMap(indices, start, None, table.width)
    if count_filled(first) > 3:
        raise table.create_error(
            table.first_row + start,
            f"found {count_filled(first)} columns and no known header: {format_cells(first)}. {_COLUMNS_ADVICE}",
        )
    rows = [row for row in table.preview[start:] if count_filled(row)]
    filled = {index for row in rows for index, cell in enumerate(row) if cell}
    roles = SIDES if filled == {min(filled), min(filled) + 1} else ROLES
    # A spreadsheet's table may start to the right of column A.
    offset = (
        min(filled) if len(filled) >= len(roles) and all(len(row) >= min(filled) + len(roles) for row in rows) else 0
    )
    if roles == SIDES and not offset and table.width == 3:  # an empty third column is a missing tail
        roles = ROLES
    indices = {role: offset + index for index, role in enumerate(roles)}
    return ColumnMap(indices, start, None, offset + len(roles), is_positional=True)


def _find_requested_columns(table: RawTable, options: ReaderOptions, header: list[str] | None) -> dict[str, int]:
    requested = options.parse_columns()
    if table.has_schema and header and all(name in header for name in requested.values()):  # pandas numbers from 0
        return {role: header.index(name) for role, name in requested.items()}
    indices = {role: _find_column(table, header, name, "--columns") for role, name in requested.items()}
    if len(set(indices.values())) < len(indices):
        raise InvalidArgumentError("--columns names one column twice.")
    return indices


def _find_column(table: RawTable, header: list[str] | None, name: str, option: str) -> int:
    if name.isdecimal():
        if not 1 <= int(name) <= table.width:
            raise DataError(f"{option} counts from 1, and {table.source} has {table.width} columns; got {name}.")
        return int(name) - 1
    cells = header or []
    indices = [index for index, cell in enumerate(cells) if cell == name]
    indices = indices or [i for i, cell in enumerate(cells) if normalize_name(cell) == normalize_name(name) != ""]
    if len(indices) > 1:
        raise DataError(f"{table.source} has {len(indices)} columns named {name!r}. Give {option} a position from 1.")
    if not indices:
        first = header or table.preview[find_first_content_row(table.preview)]
        raise DataError(
            f"{table.source} has no column {name!r} for {option}.{format_suggestions(name, first)} "
            f"It starts with {format_cells(first)}; positions from 1 also work."
        )
    return indices[0]


def _add_optional_columns(table: RawTable, options: ReaderOptions, columns: ColumnMap) -> dict[str, int]:
    indices, header = dict(columns.indices), columns.header
    requested = {"weight": options.weight_column, "date": options.date_column}
    for role, name in requested.items():
        if name is not None and str(name).lower() != "none":
            indices[role] = _find_column(table, header, str(name), f"--{role}-column")
    if header is None:
        return indices
    names = dict(enumerate(header))
    stems = {side: re.escape(get_endpoint_stem(names.get(indices[side], "")) or side) for side in SIDES}
    for role, patterns in {**OPTIONAL_COLUMNS, **columns.layout.optional}.items():
        found = find_columns(header, (pattern.format(**stems) for pattern in patterns), indices.values())
        if found and role not in indices and requested.get(role) is None:
            indices[role] = found[0]
    if not set(TYPE_ROLES) <= indices.keys():  # a single `source_type` is provenance
        indices = {role: index for role, index in indices.items() if role not in TYPE_ROLES}
    return indices


def _validate_no_relation(table: RawTable, columns: ColumnMap) -> None:
    """Reject an unrecognised text column that is between the endpoints, or is categorical and the only other one."""
    if columns.header is None or columns.layout.is_multi_file:
        return
    head, tail = (columns.indices[side] for side in SIDES)
    unused = [index for index, name in enumerate(columns.header) if name and index not in columns.indices.values()]
    for index in unused:
        is_between = min(head, tail) < index < max(head, tail)
        if not is_between and len(unused) > 1:
            continue
        values = table.sample_values(index, columns.start)
        is_categorical = 1 < len(set(values)) <= len(values) / 2
        is_text = bool(values) and not any(is_number(value[:1]) or is_number(value) for value in values)
        if is_text and (is_categorical or (is_between and abs(head - tail) == 2)):
            head_name, name, tail_name = map(columns.get_name, (head, index, tail))
            raise DataError(
                f"{table.source}: the column {columns.header[index]!r} may be the relation. If it is, give --columns "
                f"{head_name},{name},{tail_name}; otherwise give --columns {head_name},{tail_name}."
            )
