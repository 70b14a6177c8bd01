"""Checks that reject a reading which is probably wrong, where the input does not state the roles of its columns."""

import polars as pl

from torsor.errors import DataError
from torsor.graph.reading.columns import ColumnMap
from torsor.graph.reading.headers import NUMBER_PATTERN, find_columns, is_known_column_name
from torsor.graph.reading.layouts import COMMON_RELATIONS
from torsor.graph.reading.raw_table import RawTable, format_cells
from torsor.graph.reading.roles import ROLES, SIDES

_SAMPLE_ROWS = 20_000
_MIN_ROWS_FOR_HEADER = 5
_MAX_ISOLATED_SHARE = 0.05
_MIN_OVERLAP = 0.2  # Jaccard similarity at which two columns are taken to hold the same entities
_MIN_UNIQUE_RELATIONS = 20
_MIN_BIPARTITE_VALUES = 50


def sample_rows(cells: pl.DataFrame) -> pl.DataFrame:
    """Return evenly spaced rows of `cells`, few enough for checks that must not slow loading."""
    return cells.gather_every(len(cells) // _SAMPLE_ROWS + 1)


def _is_first_row_isolated(first: dict[str, str], rest: pl.DataFrame) -> bool:
    """Return whether neither the entities nor the relation of the row `first` occur in `rest`."""
    if "relation" in first and (rest["relation"] == first["relation"]).any():
        return False
    return not any(rest[side].is_in([first["head"], first["tail"]]).any() for side in SIDES)


def _has_header_style(first: dict[str, str], rest: pl.DataFrame) -> bool:
    """Return whether `first` lacks the digits of all other entities, or the initial case of all other relations."""
    if len(rest) < 2 or any(character.isdigit() for cell in first.values() for character in cell):
        return False
    sample = sample_rows(rest)
    if all(sample[side].str.contains(r"\d").all() for side in SIDES):
        return True
    initials = [cell[0] for cell in first.values()]
    if "relation" not in first or not (all(map(str.isupper, initials)) or all(map(str.islower, initials))):
        return False
    return sample["relation"].str.contains(r"^\p{Ll}" if initials[0].isupper() else r"^\p{Lu}").all()


def _has_header_statistics(rest: pl.DataFrame) -> bool:
    """Return whether an isolated row is improbable among the rows `rest`, because their labels recur."""
    if "relation" in rest.columns:
        return 2 * rest["relation"].n_unique() <= len(rest)
    is_unique = pl.concat([rest["head"], rest["tail"]]).is_unique()
    return (is_unique[: len(rest)] & is_unique[len(rest) :]).sum() < _MAX_ISOLATED_SHARE * len(rest)


def validate_first_row(table: RawTable, cells: pl.DataFrame) -> str | None:
    """Check the first row of `cells`, which was read as a triple. Return a note if too few rows follow to decide.

    Raises:
        DataError: The row differs from the others as a header of unknown words does.
    """
    if len(cells) < 2:
        return None
    first, rest = {role: cells[role][0] for role in ROLES if role in cells.columns}, cells.slice(1)
    if not _is_first_row_isolated(first, rest):
        return None
    option = "--header" if len(first) == 2 else "--columns HEAD,RELATION,TAIL or HEAD,TAIL by these names"
    problem = f"{format_cells(list(first.values()))} may be a header, since none of these occurs again"
    if not any(map(is_known_column_name, first.values())):
        if not all(cell.lstrip("#_ ")[:1].isalpha() and ":" not in cell for cell in first.values()):
            return None
        if not _has_header_style(first, rest):
            if len(rest) < _MIN_ROWS_FOR_HEADER:
                return f"{problem}. It was read as a triple; if it is a header, give {option}"
            if not _has_header_statistics(rest):
                return None
    raise table.create_error(cells["row"][0], f"{problem}. If it is, give {option}; if it is data, give --no-header.")


def validate_column_order(table: RawTable, columns: ColumnMap, cells: pl.DataFrame) -> None:
    """Raise `DataError`, naming the `--columns` that fixes it, if `cells` is unlikely to be head, relation, tail."""
    if "relation" not in columns.indices or cells.is_empty():
        return
    head, relation, tail = (columns.get_name(columns.indices[role]) for role in ROLES)
    if not columns.is_positional:
        is_guessed = not find_columns([(columns.header or [])[columns.indices["relation"]]], COMMON_RELATIONS)
        if is_guessed and _MIN_UNIQUE_RELATIONS <= len(sample := sample_rows(cells)) == sample["relation"].n_unique():
            raise DataError(
                f"{table.source}: the relation column {relation} has a different value in every row. "
                f"If it identifies or describes the edges, give --columns {head},{tail}; "
                f"if it is the relation, give --columns {head},{relation},{tail}."
            )
        return
    sample = sample_rows(cells)
    if _has_numeric_values(sample):
        cause, other_role = f"every value in column {tail} is a number", "tail"
    elif other_role := _find_non_entity_role(cells, sample):
        cause = f"column {relation} has {cells['relation'].n_unique():,} distinct values and looks like entities"
    else:
        return
    first, second, other = (head, relation, tail) if other_role == "tail" else (relation, tail, head)
    values = sample[other_role]
    readings = []
    is_numeric = _is_numeric(values)
    is_index = 2 * values.n_unique() <= len(values) and _is_numeric(sample["relation"])
    # NetworkX writes each edge's attributes as a dictionary in the third column.
    if is_index if is_numeric else not values.str.starts_with("{").all():
        readings.append(f"If column {other} is the relation, give --columns {first},{other},{second}.")
    if is_numeric:
        readings.append(f"If column {other} is a weight, give --columns {first},{second} --weight-column {other}.")
    raise DataError(
        f"{table.source} does not seem to be in the order head, relation, tail: {cause}. {' '.join(readings)} "
        f"To ignore column {other}, give --columns {first},{second}. "
        "If the order is right, confirm it by listing all three columns in that order in --columns."
    )


def _is_numeric(values: pl.Series) -> bool:
    return values.head(1).str.contains(NUMBER_PATTERN).all() and values.str.contains(NUMBER_PATTERN).all()


def _has_numeric_values(sample: pl.DataFrame) -> bool:
    """Return whether the tails are measurements. Integers may be ids, unless they vary less than the relations."""
    if not _is_numeric(sample["tail"]):
        return False
    is_fractional = {side: _is_numeric(sample[side]) and sample[side].str.contains("[.,]").any() for side in SIDES}
    if is_fractional["tail"]:
        return not is_fractional["head"]
    return not _is_numeric(sample["head"]) and sample["relation"].n_unique() > max(2, sample["tail"].n_unique())


def _find_non_entity_role(cells: pl.DataFrame, sample: pl.DataFrame) -> str:
    """Return "head" or "tail" if the middle column holds entities and that one does not, and otherwise ""."""
    if 10 * sample["relation"].n_unique() < min(sample[side].n_unique() for side in SIDES):
        return ""
    distinct = {role: cells[role].unique() for role in ROLES}

    def compute_overlap(first: str, second: str) -> float:
        shared = int(distinct[first].is_in(distinct[second].implode()).sum())
        return shared / (len(distinct[first]) + len(distinct[second]) - shared)

    value_count, endpoint_overlap = len(distinct["relation"]), compute_overlap("head", "tail")
    overlap, role = max((compute_overlap("relation", "head"), "tail"), (compute_overlap("relation", "tail"), "head"))
    if value_count >= 3 and overlap > max(_MIN_OVERLAP, 2 * endpoint_overlap):
        return role
    # The endpoints of a bipartite graph share no label, so only the counts show the order.
    is_bipartite = value_count >= max(_MIN_BIPARTITE_VALUES, 4 * len(distinct["tail"]))
    return "tail" if is_bipartite and endpoint_overlap < _MIN_OVERLAP else ""
