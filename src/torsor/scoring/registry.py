"""Resolution of a model name, an import path or a saved name to a scorer class."""

import os
import pkgutil
import sys
from pathlib import Path

from torsor.config.import_path import is_import_path
from torsor.errors import InvalidArgumentError, UnknownNameError
from torsor.scoring.scorer import SCORERS, Scorer, find_scorer


def resolve_scorer(model: str | type[Scorer]) -> type[Scorer]:
    """Return the scorer that the caller's `model` argument selects, importing its module if necessary.

    Importing runs code, so `model` must never come from a model directory or a recipe.

    Args:
        model: A registered name, a `Scorer` subclass, or package.module:Class. The module is searched for in
            `sys.path` and then in the working directory.

    Raises:
        UnknownNameError: No scorer has that name.
        InvalidArgumentError: The import fails, or the object is not a concrete `Scorer` subclass.
    """
    if isinstance(model, str) and not is_import_path(model):
        return find_scorer(model)
    scorer = _import_object(model) if isinstance(model, str) else model
    if not (isinstance(scorer, type) and issubclass(scorer, Scorer) and scorer.query is not Scorer.query):
        raise InvalidArgumentError(
            f"model must be a model name or a subclass of torsor.Scorer that defines query(), got {model!r}."
        )
    if not scorer.is_built_in():
        SCORERS[scorer.name] = scorer  # a class that was defined later may have the same name
    return scorer


def find_saved_scorer(name: str, directory: str | os.PathLike[str]) -> type[Scorer]:
    """Return the registered scorer called `name`, which the model in `directory` uses. No module is imported.

    Raises:
        UnknownNameError: The scorer is not registered. The message names the option that supplies it.
    """
    if name not in SCORERS:
        raise UnknownNameError(
            f"The model in {os.fspath(directory)} uses the custom scorer {name!r}, and a saved model never imports "
            "code. Supply the class with --model package.module:Class, or import it in Python before loading."
        )
    return SCORERS[name]


def _import_object(import_path: str) -> object:
    if str(Path.cwd()) not in sys.path:  # a console script does not search the working directory
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InvalidArgumentError(f"Cannot import the scorer {import_path!r}: {error}.") from error
