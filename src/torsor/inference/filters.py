"""Limits candidates to the entities whose attributes have given values."""

import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from torsor.errors import InvalidArgumentError, look_up_name, quote_text
from torsor.graph import Vocabulary
from torsor.graph.queries import Ids

type Conditions = Mapping[str, Sequence[str]]  # for each column of the entity table, the accepted values

_MAX_LISTED_VALUES, _MAX_VALUE_CHARACTERS = 8, 40
_SIDES = ("head", "tail")


def filter_entities(vocabulary: Vocabulary, entity_ids: Ids, where: Conditions) -> Ids:
    """Return the members of `entity_ids` that have an accepted value, in any letter case, in every column of `where`.

    Raises:
        UnknownNameError: The entity table has no such column.
        InvalidArgumentError: No member of `entity_ids` satisfies `where`.
    """
    for name, values in where.items():
        column = _find_column(vocabulary, name).gather(entity_ids)
        is_match = column.str.to_lowercase().is_in(list(map(_normalise_value, values))).fill_null(False).to_numpy()
        if not is_match.any():
            frequent = (
                column.drop_nulls().rename("value").value_counts().sort("count", "value", descending=[True, False])
            )
            listed = ", ".join(
                quote_text(value[:_MAX_VALUE_CHARACTERS]) for value in frequent["value"][:_MAX_LISTED_VALUES]
            )
            expected = " or ".join(map(quote_text, values))
            raise InvalidArgumentError(f"No candidate has {name}={expected}. Most frequent values: {listed or 'none'}.")
        entity_ids = entity_ids[is_match]
    return entity_ids


def filter_pair_entities(vocabulary: Vocabulary, heads: Ids, tails: Ids, where: Conditions) -> tuple[Ids, Ids]:
    """Apply `filter_entities` to `heads` and `tails`.

    A column written `head.NAME` or `tail.NAME` applies to that side. Any other applies to each side on which some
    entity has a value in it, or to both if none has.
    """
    given = dict(zip(_SIDES, (heads, tails), strict=True))
    kept = dict(given)
    for name, values in where.items():
        prefix, _, remainder = name.partition(".")
        if prefix in _SIDES and remainder:
            name, sides = remainder, [prefix]
        else:
            has_value = _find_column(vocabulary, name).is_not_null().to_numpy()
            sides = [side for side in _SIDES if np.any(has_value[given[side]])] or list(_SIDES)
        kept |= {side: filter_entities(vocabulary, kept[side], {name: values}) for side in sides}
    return kept["head"], kept["tail"]


def _normalise_value(value: str) -> str:
    """Return `value` in lower case and NFC, the readers' form. Polars rejects surrogates, so they are escaped."""
    return unicodedata.normalize("NFC", value).lower().encode(errors="backslashreplace").decode()


def _find_column(vocabulary: Vocabulary, name: str) -> pl.Series:
    table = vocabulary.entities_with_attributes
    return table[name] if name in table.columns else look_up_name("entity column", name, table.to_dict())
