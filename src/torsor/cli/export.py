"""`torsor export`."""

__lazy_modules__ = ["torsor.model"]

from pathlib import Path
from typing import Literal

from torsor.cli.output import Flag, Json, escape_control_characters, print_json
from torsor.cli.results import validate_outside_model
from torsor.errors import InvalidArgumentError
from torsor.model import load


def export(
    model: Path,
    *,
    out: Path,
    format: Literal["parquet", "numpy", "word2vec"] | None = None,
    ball: Flag = False,
    index: str | None = None,
    answers: Literal["head", "tail"] | None = None,
    overwrite: Flag = False,
    json: Json = False,
) -> None:
    """Write a model's vectors by label, or one relation's vectors for a nearest-neighbour index.

    Parameters
    ----------
    model
        The model directory.
    out
        The directory to write.
    format
        By default, parquet.
    ball
        Write a hyperbolic model's points of the ball, in place of tangent vectors.
    index
        Write query and key vectors for this relation, as NumPy arrays.
    answers
        The side of the relation that the keys represent. By default, tail.
    overwrite
        Write into a non-empty directory, replacing its previous export. Other files are never changed.
    """
    validate_outside_model(out, model)
    if answers if index is None else ball or format not in (None, "numpy"):
        raise InvalidArgumentError("--answers requires --index; --format and --ball cannot be combined with it.")

    if index is None:
        manifest = load(model).export(out, format=format or "parquet", ball=ball, overwrite=overwrite)
    else:
        manifest = load(model).export_index(out, index, answers=answers or "tail", overwrite=overwrite)
    if json:
        print_json(manifest | {"out": str(out)})
        return
    print(f"Wrote {', '.join(manifest.pop('files'))} to {out}.")
    print(
        *(escape_control_characters(f"{name}: {value}") for name, value in manifest.items() if value is not None),
        sep="\n",
    )
