"""The exception hierarchy, and helpers that format error messages."""

import difflib
import importlib
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType


class TorsorError(ValueError):
    """Base class of every error that a user can correct. The command line prints it without a traceback."""


class InvalidArgumentError(TorsorError):
    """An argument or a setting has an invalid type or value, or conflicts with another."""


class DataError(TorsorError):
    """Input data is missing, malformed, ambiguous or insufficient for the operation."""


class LimitExceededError(TorsorError):
    """An input or a run exceeds a documented limit or the available memory."""


class UnknownNameError(TorsorError):
    """An entity, relation, type, model or other name does not exist. `suggestions` holds the nearest matches."""

    def __init__(self, message: str, suggestions: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.suggestions = list(suggestions)


class OutputError(TorsorError):
    """An output path is occupied, locked or not writable."""


class ModelFormatError(TorsorError):
    """A model directory is missing, corrupt or in a newer format."""


class MissingDependencyError(TorsorError):
    """An optional dependency is not installed."""


class DistributedError(TorsorError):
    """Another process of a distributed run failed or is unreachable."""


class DivergenceError(TorsorError):
    """The loss or the weights became non-finite."""


class TrainingInterrupted(KeyboardInterrupt):
    """A signal stopped training after a checkpoint was saved."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def quote_text(text: str) -> str:
    """Return `text` in quotes. Unlike `repr`, this keeps joiners and no-break spaces, so a label can be copied."""
    return f'"{text}"' if "'" in text and '"' not in text else f"'{text}'"


def find_close_matches(text: str, known: Iterable[str]) -> list[str]:
    """Return up to three members of `known` that resemble `text`, the closest first."""
    return difflib.get_close_matches(text, list(known), n=3)


def format_suggestions(text: str, known: Iterable[str]) -> str:
    """Return a sentence that names the members of `known` closest to `text`, or an empty string."""
    matches = find_close_matches(text, known)
    return f" Did you mean {' or '.join(map(quote_text, matches))}?" if matches else ""


def look_up_name[T](kind: str, name: str, known: Mapping[str, T]) -> T:
    """Return the entry of `known` whose key equals `name`, ignoring letter case.

    Raises:
        UnknownNameError: No key matches. The message calls the name a `kind` and lists the keys.
    """
    for key, entry in known.items():
        if key.lower() == str(name).lower():
            return entry
    message = f"Unknown {kind} {name!r}.{format_suggestions(str(name), known)} Known: {', '.join(known)}."
    raise UnknownNameError(message, find_close_matches(str(name), known))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import and return `module`, which the optional dependency group `extra` installs.

    Raises:
        MissingDependencyError: The module cannot be imported.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MissingDependencyError(
            f'{package} is not installed. In Torsor\'s source directory, run: pip install ".[{extra}]"'
        ) from error
