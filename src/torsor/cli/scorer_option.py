"""`--model package.module:Class` for commands that open a saved model."""

__lazy_modules__ = ["torsor.scoring.registry"]

import inspect
from collections.abc import Sequence
from pathlib import Path

from cyclopts import App

from torsor.config.import_path import is_import_path
from torsor.scoring.registry import resolve_scorer

_OPTION = "--model"


def apply_scorer_option(app: App, arguments: Sequence[str]) -> list[str]:
    """Import each scorer that `--model` names, and return `arguments` without those options.

    In these commands `model` is also the directory parameter, so `--model DIRECTORY` is left to the parser. So is
    every `--model` of a command that trains, where it is a setting.

    Raises:
        InvalidArgumentError: The scorer cannot be imported.
    """
    remaining = list(arguments)
    command = app.parse_commands(remaining)[1][-1].default_command
    if command is None or "model" not in inspect.signature(command).parameters:
        return remaining
    for index in reversed(range(remaining.index("--") if "--" in remaining else len(remaining))):
        option, separator, value = remaining[index].partition("=")
        value = value if separator else "".join(remaining[index + 1 : index + 2])
        if option == _OPTION and is_import_path(value) and not Path(value).exists():
            resolve_scorer(value)
            del remaining[index : index + (1 if separator else 2)]
    return remaining
