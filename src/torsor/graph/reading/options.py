"""The options that control how a table is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from torsor.errors import InvalidArgumentError
from torsor.graph.reading.roles import ROLES, SIDES, TYPE_ROLES

_ROLES_BY_COUNT: dict[int, tuple[str, ...]] = {2: SIDES, 3: ROLES, 5: (*ROLES, *TYPE_ROLES)}


@dataclass(frozen=True)
class ReaderOptions:
    """The keyword options of `load_graph` and `read_triples`. An option that is None is inferred from the input."""

    columns: str | Sequence[str | int] | None = None
    """Names or 1-based positions: head and tail; head, relation and tail; or those three and the two types."""
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    weight_column: str | None = None
    """A name or a position. "none" ignores a column named `weight`."""
    date_column: str | None = None
    skip_invalid_rows: bool = False
    """Whether to skip and count rows that lack a head, a relation or a tail, or that have too many cells."""

    def parse_columns(self) -> dict[str, str]:
        """Return the name or position that `columns` gives for each role.

        Raises:
            InvalidArgumentError: `columns` does not have two, three or five distinct items.
        """
        if self.columns is None:
            return {}
        items = self.columns.split(",") if isinstance(self.columns, str) else self.columns
        names = [str(item).strip() for item in items]
        if len(names) not in _ROLES_BY_COUNT or len(set(names)) < len(names) or not all(names):
            raise InvalidArgumentError(
                "--columns takes distinct columns: HEAD,TAIL or HEAD,RELATION,TAIL or "
                f"HEAD,RELATION,TAIL,HEAD_TYPE,TAIL_TYPE; got {','.join(names)!r}."
            )
        return dict(zip(_ROLES_BY_COUNT[len(names)], names, strict=True))
