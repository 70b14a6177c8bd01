"""Renders a report's template and writes it."""

import os
from pathlib import Path

from torsor.errors import InvalidArgumentError, OutputError, import_extra
from torsor.evaluation import caveats
from torsor.io.atomic import validate_not_input, write_file_atomically
from torsor.model import Model
from torsor.report.model_page import build_model_context
from torsor.report.query_page import build_query_context
from torsor.report.settings import select_used_settings


def write_report(
    model: Model,
    out: str | os.PathLike[str],
    *,
    title: str = "Model",
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    top: int = 30,
    overwrite: bool = False,
) -> None:
    """Write an HTML page that runs no script and loads no other file.

    Args:
        model: The model.
        out: The file to write.
        title: The model's name on the page.
        head: With `relation`, makes the page about the query (head, relation, ?) and not about the whole model.
        relation: The relation of the query.
        tail: With `relation`, makes the page about the query (?, relation, tail).
        top: The number of answers to the query.
        overwrite: Whether to replace an existing `out`.

    Raises:
        InvalidArgumentError: The query is not a relation with exactly one of `head` and `tail`.
        UnknownNameError: A name in the query does not resolve.
        OutputError: `out` exists and `overwrite` is false, is one of the model's input files, or cannot be written.
        MissingDependencyError: The `report` extra is not installed.
    """
    out, jinja = Path(out), import_extra("jinja2", "report")
    if (head is not None) + (tail is not None) != (relation is not None):
        raise InvalidArgumentError("A report on a query needs a relation and exactly one of a head and a tail.")
    validate_not_input([out], model.graph.source_paths)
    if out.exists() and not overwrite:
        raise OutputError(f"{out} already exists. Choose another path, or pass overwrite=True.")
    if relation is None:
        import_extra("matplotlib", "report")
        template, context = "model.html", build_model_context(model)
    else:
        template, context = "query.html", build_query_context(model, head, relation, tail, top)
    environment = jinja.Environment(
        loader=jinja.PackageLoader("torsor.report"), autoescape=True, undefined=jinja.StrictUndefined, trim_blocks=True
    )
    environment.filters["decimal"] = lambda value: "" if value is None else f"{value:.3f}"
    environment.filters["thousands"] = lambda value: "" if value is None else f"{value:,}"
    page = environment.get_template(template).render(
        context,
        title=title,
        model=model,
        metadata=model.state.metadata,
        settings=select_used_settings(model.embedding.scorer),
        caveats=caveats,
    )
    with write_file_atomically(out) as staged:
        staged.write_text(page, "utf-8")
