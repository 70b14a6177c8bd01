"""`torsor report`."""

__lazy_modules__ = ["torsor.model", "torsor.report"]

from pathlib import Path

from torsor.cli.output import Flag, Json, print_json
from torsor.cli.results import validate_output_file
from torsor.model import load
from torsor.report import write_report


def report(
    model: Path,
    *,
    out: Path = Path("report.html"),
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    top: int = 30,
    overwrite: Flag = False,
    json: Json = False,
) -> None:
    """Write one self-contained HTML page about a model, or about its answers to one query.

    Parameters
    ----------
    model
        The model directory.
    out
        The page to write.
    head
        With --relation, report on the tails that this head is predicted to have.
    relation
        The relation of the query.
    tail
        With --relation, report on the heads that this tail is predicted to have.
    top
        The number of answers on the page about a query.
    overwrite
        Replace that page.
    """
    validate_output_file(out, model, overwrite)
    title = model.resolve().name
    write_report(load(model), out, title=title, head=head, relation=relation, tail=tail, top=top, overwrite=overwrite)
    if json:
        print_json({"out": str(out)})
    else:
        print(f"Wrote {out}.")
