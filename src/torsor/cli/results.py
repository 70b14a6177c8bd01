"""Writes a command's result rows as a terminal table, one JSON list, or a file."""

__lazy_modules__ = ["polars", "torsor.graph", "torsor.io.atomic"]

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from cyclopts import Parameter

from torsor.cli.output import Flag, Json, escape_control_characters, log_message, print_json, print_table
from torsor.errors import OutputError
from torsor.graph import write_table
from torsor.io.atomic import validate_not_input

# Laying out a table takes far longer than predicting it, so a longer result is printed as tab-separated text.
_MAX_TABLE_ROWS = 2000
_MAX_DESCRIPTION_CHARACTERS = 60


def validate_outside_model(out: Path, model: Path) -> None:
    """Raise `OutputError` if `out` is inside the directory `model`."""
    if out.resolve().is_relative_to(model.resolve()):
        raise OutputError(f"{out} is in the model's directory, which only training writes to. Choose another path.")


def validate_output_file(out: Path | None, model: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise `OutputError` if `out` is inside `model`, is one of `inputs`, or exists while `overwrite` is false."""
    if out is not None:
        validate_outside_model(out, model)
        validate_not_input([out], inputs)
        if out.exists() and not overwrite:
            raise OutputError(f"{out} exists already. Choose another name, or give --overwrite.")


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    out: Path | None = None
    """Write the rows to this CSV, TSV or Parquet file, a block at a time."""
    overwrite: Flag = False
    """Replace that file."""
    json: Json = False

    def validate_path(self, model: Path, *inputs: Path | str | None) -> None:
        """Raise `OutputError` unless `out` may be written by a command that reads `model` and `inputs`."""
        validate_output_file(self.out, model, self.overwrite, [Path(path) for path in inputs if path])

    def write_frames(self, frames: Iterable["pl.DataFrame"], hidden_columns: Iterable[str] = ()) -> None:
        """Write `frames`, which share their columns. Only the terminal table leaves out `hidden_columns`."""
        row_count = popular_count = 0

        def count_rows() -> Iterator["pl.DataFrame"]:
            nonlocal row_count, popular_count
            for frame in frames:
                row_count += len(frame)
                popular_count += int(frame["popular"].sum()) if "popular" in frame.columns else 0
                yield frame

        if self.out:
            write_table(count_rows(), self.out)
            if self.json:
                print_json({"out": str(self.out), "rows": row_count})
            else:
                print(escape_control_characters(f"Wrote {row_count:,} rows to {self.out}."))
        elif self.json:
            _print_json_list(count_rows())
        else:
            _print_rows(frame.drop(hidden_columns, strict=False) for frame in count_rows())
        if popular_count:
            log_message(
                f"Warning: {popular_count:,} of {row_count:,} answers are marked popular: "
                "counting the relation's answers, without looking at the query, would list them too."
            )


def _print_json_list(frames: Iterator["pl.DataFrame"]) -> None:
    blocks = (frame.write_json()[1:-1] for frame in frames if len(frame))
    # The first block is computed before anything is printed, so that an error leaves standard output empty.
    print("[" + next(blocks, ""), end="")
    for block in blocks:
        print("," + block, end="")
    print("]")


def _print_rows(frames: Iterator["pl.DataFrame"]) -> None:
    first, *following = itertools.islice(frames, 2)
    if not following and len(first) <= _MAX_TABLE_ROWS:
        descriptions = pl.selectors.by_name("description", require_all=False)
        pattern = rf"(?s)^(.{{{_MAX_DESCRIPTION_CHARACTERS}}}).+"
        print_table(first.with_columns(descriptions.as_expr().str.replace(pattern, "${1}...")))
        return
    print(*first.columns, sep="\t")
    for frame in itertools.chain([first], following, frames):
        for row in frame.iter_rows():
            print(*("" if cell is None else escape_control_characters(str(cell)) for cell in row), sep="\t")
