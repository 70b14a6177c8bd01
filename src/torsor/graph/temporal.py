"""Selects the triples that a temporal split holds out."""

import re
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torsor.errors import DataError, InvalidArgumentError

Ints = NDArray[np.integer]


def find_groups_after(dates: NDArray[Any] | None, group_ids: Ints, group_sizes: Ints, after: str | int | date) -> Ints:
    """Return the ids of the non-empty groups whose earliest triple is later than `after`, earliest first.

    Args:
        dates: Each triple's day (datetime64) or time step (integer).
        group_ids: Each triple's group.
        group_sizes: The number of eligible triples in each group.
        after: A day, month or year, or a time step if `dates` are integers.

    Raises:
        DataError: `dates` is None.
        InvalidArgumentError: `after` is malformed, or selects no group or every group.
    """
    if dates is None:
        raise DataError(
            "A split by date needs one table with a date like 2024-01-31, or an integer time step, in every row. "
            "Name its column with --date-column (date_column in Python)."
        )
    if np.issubdtype(dates.dtype, np.integer):
        times, first_held_out = dates, _parse_time_step(after) + 1
    else:
        times, first_held_out = dates.astype("datetime64[D]"), _parse_next_day(after)
    earliest = np.full(len(group_sizes), np.iinfo(np.int64).max)
    np.minimum.at(earliest, group_ids, times.astype(np.int64))
    late_groups = np.flatnonzero((earliest >= first_held_out) & (group_sizes > 0))
    if len(late_groups) in (0, len(group_sizes)):
        raise InvalidArgumentError(
            f"Splitting after {after} leaves nothing to {'train on' if len(late_groups) else 'hold out'}: "
            f"the triples date from {dates.min()} to {dates.max()}."
        )
    return late_groups[np.argsort(earliest[late_groups], kind="stable")]


def _parse_time_step(after: str | int | date) -> int:
    try:
        return int(str(after))
    except ValueError:
        raise InvalidArgumentError(f"The dates are time steps, so after must be an integer, got {after!r}.") from None


def _parse_next_day(after: str | int | date) -> int:
    """Return the first day after the day, month or year `after`, in days since 1970."""
    text = re.sub(r"[Tt ]\d\d.*", "", str(after).strip())  # the time of day is ignored
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    try:
        if not re.fullmatch(r"\d{4}(-\d\d){0,2}", text):
            raise ValueError(text)
        period = np.datetime64(text)
    except ValueError:
        raise InvalidArgumentError(f"after must be a date like 2024-01-31, 2024-01 or 2024, got {after!r}.") from None
    return int((period.astype(np.int64) + 1).astype(period.dtype).astype("datetime64[D]").astype(np.int64))
