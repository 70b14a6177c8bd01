"""Named sets of settings: the built-in ones in `recipes.toml`, and users' own in JSON files."""

import json
import os
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from torsor.errors import InvalidArgumentError, look_up_name


def load_builtin_recipes() -> dict[str, dict[str, Any]]:
    """Return the built-in recipes by name. A recipe inherits from the earlier one that its `extends` key names."""
    recipes: dict[str, dict[str, Any]] = {}
    text = resources.files("torsor.training").joinpath("recipes.toml").read_text("utf-8")
    for name, values in tomllib.loads(text).items():
        recipes[name] = (recipes[values.pop("extends")] if "extends" in values else {}) | values
    return recipes


def read_recipe(recipe: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the settings of `recipe`: a built-in name, a JSON file of settings, or a model directory.

    Raises:
        UnknownNameError: `recipe` is neither a path nor a built-in name.
        InvalidArgumentError: The file is unreadable or is not a JSON object.
    """
    path, builtin_recipes = Path(recipe), load_builtin_recipes()
    if str(recipe).lower() in builtin_recipes or not (path.exists() or path.suffix == ".json"):
        return look_up_name("recipe", str(recipe), builtin_recipes)
    path = path / "model.json" if path.is_dir() else path
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidArgumentError(f"The recipe {path} cannot be read: {cause}.") from error
    settings = document.get("settings", document) if isinstance(document, dict) else None
    if not isinstance(settings, dict):
        raise InvalidArgumentError(f"The recipe {path} must be a JSON object of settings.")
    return settings
