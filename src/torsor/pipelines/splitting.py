"""The split stage, shared by `train`, `tune` and `split`. It does not import JAX."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from torsor.errors import InvalidArgumentError
from torsor.graph import Graph, audit, split_graph
from torsor.graph.split import parse_fractions

logger = logging.getLogger(__name__)


def collect_split_options(
    *,
    split: bool = True,
    fractions: str | Sequence[float] | None = None,
    hold_out: str | Sequence[str] | None = None,
    after: str | int | date | None = None,
    keep_twins: bool | None = None,
) -> dict[str, Any]:
    """Return the options that differ from their defaults, as JSON values.

    Raises:
        InvalidArgumentError: `fractions` is invalid, or `split` is false and another option is given.
    """
    options: dict[str, Any] = {}
    if fractions is not None:
        parse_fractions(fractions)
        options["fractions"] = fractions if isinstance(fractions, str) else [float(value) for value in fractions]
    if hold_out is not None and len(hold_out):
        options["hold_out"] = [hold_out] if isinstance(hold_out, str) else [str(name) for name in hold_out]
    if after is not None:
        options["after"] = str(after)
    if keep_twins is not None and not keep_twins:
        options["keep_twins"] = False
    if not split and options:
        raise InvalidArgumentError(f"split=False cannot be combined with {', '.join(options)}.")
    return options if split else {"split": False}


def create_split(graph: Graph, options: Mapping[str, Any], seed: int) -> Graph:
    """Split all triples of `graph` by `options`. A `hold_out` entry that is no relation is split at commas."""
    known_names = {text for row in graph.vocabulary.relations.iter_rows() for text in row}
    relations = [
        name for text in options.get("hold_out", ()) for name in ([text] if text in known_names else text.split(","))
    ]
    return split_graph(
        graph,
        fractions=options.get("fractions"),
        seed=seed,
        relations=relations,
        after=options.get("after"),
        keep_twins=options.get("keep_twins", True),
    )


def apply_split_options(graph: Graph, options: Mapping[str, Any], seed: int) -> Graph:
    """Return `graph` split by `options`. A supplied split is used as given if there are no options."""
    if not options.get("split", True) or (graph.is_split and not options):
        return graph
    result = create_split(graph, options, seed)
    if not result.is_split and "fractions" not in options:
        warnings.warn("No triples were held out, so the model cannot be validated or evaluated.", stacklevel=2)
    return result


def log_reading_notes(graph: Graph) -> None:
    """Log how `graph` was read and split."""
    for note in dict.fromkeys(graph.notes):
        logger.info("%s", note)


def report_graph(graph: Graph) -> None:
    """Log the origin and size of `graph`, and warn if its training triples reveal held-out ones."""
    log_reading_notes(graph)
    sizes = ", ".join(f"{len(triples):,} {split}" for split, triples in graph.splits.items())
    vocabulary = graph.vocabulary
    logger.info("%s", f"{vocabulary.n_entities:,} entities, {vocabulary.n_relations:,} relations; triples: {sizes}.")
    report = audit(graph)
    is_leaked = any(part.leaked_share for part in report.held_out.values())
    for index, line in enumerate(report.warnings()):
        if is_leaked and index == 0:
            warnings.warn(line, stacklevel=2)
        else:
            logger.info("%s", line)
