"""Translation of a parser's exceptions into `DataError`."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from torsor.errors import DataError, TorsorError
from torsor.io.atomic import is_disk_full_error

POLARS_ERRORS = pl.exceptions.PolarsError, pl.exceptions.PanicException


def summarise_error(error: BaseException) -> str:
    """Return the start of the first line of the message of `error`, or its type's name if it has no message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]


@contextmanager
def translate_parse_errors(source: object, format_name: str, *error_types: type[BaseException]) -> Iterator[None]:
    """Raise a one-line `DataError` about `source` when the block raises a Polars error or one of `error_types`."""
    caught: tuple[type[BaseException], ...] = (*POLARS_ERRORS, *error_types)
    try:
        yield
    except TorsorError:
        raise
    except caught as error:
        if is_disk_full_error(error):  # a parser that extracts files failed to write them
            raise
        raise DataError(f"{source} cannot be read as {format_name}: {summarise_error(error)}") from error
