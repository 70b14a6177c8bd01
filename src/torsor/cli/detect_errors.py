"""`torsor detect-errors`."""

__lazy_modules__ = ["torsor.detection.request", "torsor.detection.suspects", "torsor.model"]

from pathlib import Path

from torsor.cli.results import OutputOptions
from torsor.detection.request import DetectErrorsRequest
from torsor.detection.suspects import stream_suspects
from torsor.model import load

_HIDDEN_COLUMNS = "head_type", "tail_type", "correction_head", "correction_relation", "correction_tail"


def detect_errors(
    model: Path, *, relation: str | None = None, top: int = 100, results: OutputOptions | None = None
) -> None:
    """List the graph's most suspicious triples, each with a reason and the likeliest correction.

    Parameters
    ----------
    model
        The model's directory. The triples of all its splits are checked.
    relation
        Check only this relation's triples, which is much quicker on a large graph.
    top
        The number of triples to list. A number above the graph's size lists them all.
    """
    results = results or OutputOptions()
    results.validate_path(model)
    request = DetectErrorsRequest(relation=relation, top=top)
    results.write_frames(stream_suspects(load(model).graph, request), _HIDDEN_COLUMNS)
