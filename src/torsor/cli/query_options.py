"""The options that the query commands share, with their help and their parsers."""

__lazy_modules__ = ["torsor.model"]

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from torsor.cli.output import Flag, RepeatedText
from torsor.cli.reading_options import ReadOptions
from torsor.cli.results import OutputOptions
from torsor.cli.view_options import ViewOptions
from torsor.errors import DataError, InvalidArgumentError, UnknownNameError, quote_text
from torsor.model import Model

ModelPath = Annotated[Path, Parameter(help="The model's directory.")]
CandidateSource = Annotated[str | None, Parameter(help="An entity type, or a file with one entity on each line.")]
IncludeKnown = Annotated[Flag, Parameter(help="Keep the triples that the model's splits already hold.")]
AnswerConditions = Annotated[
    RepeatedText,
    Parameter(
        help="Keep the answers whose entity table has COLUMN=VALUE. "
        "Repeat it for more columns, or for other accepted values."
    ),
]
ExcludedRelations = Annotated[
    RepeatedText,
    Parameter(
        help="Keep these relations out of the reasons. Repeat it, or separate relations with commas. Implies --reasons."
    ),
]


@Parameter(name="*", group="Scoring")
@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    embedding_only: Flag = False
    """Rank by the embedding even if the model has a reranker."""
    with_paths: Flag = False
    """Rerank, and fit a reranker first if the model has none."""
    probability: Flag = False
    """Add the calibrated probability that each triple is a missing fact."""
    prior: float | None = None
    """Rescale the probability for a list of which this share is expected to be true. Implies --probability."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class QueryOptions:
    """The option groups of every command that queries a model and writes rows."""

    view: ViewOptions = field(default_factory=ViewOptions)
    reading: ReadOptions = field(default_factory=ReadOptions)
    results: OutputOptions = field(default_factory=OutputOptions)

    def load_model(self, path: Path, *inputs: Path | str | None) -> "Model":
        """Return the model in `path`, or its view. Raises `OutputError` if `--out` would replace an input file."""
        self.results.validate_path(path, *inputs)
        model = self.view.load_model(path, self.reading)
        self.results.validate_path(path, *model.graph.source_paths)
        return model


DEFAULT_QUERY_OPTIONS, DEFAULT_SCORING_OPTIONS = QueryOptions(), ScoringOptions()


def parse_conditions(texts: Sequence[str]) -> dict[str, list[str]]:
    """Return the values that the `--where COLUMN=VALUE` options in `texts` give each column."""
    conditions: dict[str, list[str]] = {}
    for text in texts:
        column, separator, value = text.partition("=")
        if not (separator and column.strip()):
            raise InvalidArgumentError(f"--where expects COLUMN=VALUE, got {quote_text(text)}.")
        conditions.setdefault(column.strip(), []).append(value.strip())
    return conditions


def split_relation_names(model: "Model", values: tuple[str, ...]) -> list[str]:
    """Split each value at its commas, unless it is itself a relation's label or name."""
    known = {text for row in model.graph.vocabulary.relations.iter_rows() for text in row} if values else set()
    return [name for value in values for name in ([value] if value in known else value.split(","))]


def read_candidates(model: "Model", text: str | None) -> str | list[str] | None:
    """Return `text` if it names an entity type, or else the lines of the file that it names."""
    types = model.graph.vocabulary.types
    if text is None or text.lower() in map(str.lower, types):
        return text
    try:
        return [line for line in Path(text).read_text("utf-8-sig").splitlines() if line.strip()]
    except FileNotFoundError:
        known = f"Types: {', '.join(types)}." if types else "This graph has no types."
        raise UnknownNameError(
            f"{quote_text(text)} is neither an entity type nor a file of entities. {known}"
        ) from None
    except UnicodeDecodeError:
        raise DataError(f"{text} must be UTF-8 text, with one entity on each line.") from None
