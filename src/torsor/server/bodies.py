"""The library's request types as HTTP bodies: sizes are limited, and tables are inline, so none names a file."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from torsor.detection.request import DetectErrorsRequest
from torsor.inference import requests
from torsor.server import limits

OPEN_SLOT_TEXT = "?"


def _convert_integer_label(value: object) -> object:
    return str(value) if type(value) is int else value


Text = Annotated[
    str,
    StringConstraints(strict=True, min_length=1, max_length=limits.MAX_NAME_CHARACTERS),
    BeforeValidator(_convert_integer_label),
]
Top = Annotated[int, Field(strict=True, ge=1, le=limits.MAX_TOP)]
Names = Annotated[tuple[Text, ...], Field(max_length=limits.MAX_LIST_ITEMS)]


Value = str | float | bool
Conditions = Annotated[
    requests.Conditions, BeforeValidator(lambda value: value, json_schema_input_type=dict[str, Value | list[Value]])
]


class Triple(BaseModel):
    """A triple. The types disambiguate labels, and declare those of new entities."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    head: Text
    relation: Text
    tail: Text
    head_type: Text | None = None
    tail_type: Text | None = None


class OpenTriple(Triple):
    """A query, whose open slot is "?" or is left out."""

    head: Text = OPEN_SLOT_TEXT
    relation: Text = OPEN_SLOT_TEXT
    tail: Text = OPEN_SLOT_TEXT


class Entity(BaseModel):
    """A row of an entity table."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: Text
    name: Text | None = None
    type: Text | None = None
    description: str | None = Field(None, max_length=limits.MAX_DESCRIPTION_CHARACTERS)


def _convert_list_to_triple(value: object) -> object:
    if isinstance(value, list | tuple):
        if len(value) != 3:
            raise ValueError("expected [head, relation, tail]")
        return dict(zip(Triple.model_fields, value, strict=False))
    return value


type TripleList = tuple[Text, Text, Text]
InlineTriple = Annotated[Triple, BeforeValidator(_convert_list_to_triple, Triple | TripleList)]
InlineQuery = Annotated[OpenTriple, BeforeValidator(_convert_list_to_triple, OpenTriple | TripleList)]
_BATCH_SIZE = Field(min_length=1, max_length=limits.MAX_BATCH_ROWS)


def convert_to_frame(rows: Sequence[BaseModel]) -> pl.DataFrame:
    """Return at least one row of text fields as a frame, without the columns that are all null."""
    columns = (pl.Series(name, [getattr(row, name) for row in rows], pl.String) for name in type(rows[0]).model_fields)
    return pl.DataFrame([column for column in columns if column.count()])


class Body(requests.Request):
    """Base class of the bodies that correspond to a method of `Model`."""

    model_config = ConfigDict(defer_build=False)

    extra_facts: tuple[InlineTriple, ...] = Field((), max_length=limits.MAX_LIST_ITEMS)
    extra_entities: tuple[Entity, ...] = Field((), max_length=limits.MAX_LIST_ITEMS)

    @property
    def needs_view(self) -> bool:
        """Whether the request adds facts or entities."""
        return bool(self.extra_facts or self.extra_entities)

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of that method, for the view if there is one."""
        return {
            name: convert_to_frame(value) if name in ("queries", "triples") and value else value
            for name, value in vars(self).items()
            if name not in Body.model_fields
        }


class PredictBody(requests.PredictRequest, Body):
    """Two of `head`, `relation` and `tail`, or else a batch of `queries`."""

    head: Text | None = None
    relation: Text | None = None
    tail: Text | None = None
    queries: Annotated[tuple[InlineQuery, ...], _BATCH_SIZE] | None = None
    top: Top = 10
    candidates: Text | Names | None = None
    where: Conditions = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if self.queries is None:
            return self
        row_limit = limits.MAX_REASON_ROWS if self.reasons else limits.MAX_RESULT_ROWS
        if (row_count := len(self.queries) * self.top) > row_limit:
            condition = " with reasons" if self.reasons else ""
            raise ValueError(f"The number of queries times top may be {row_limit:,}{condition}, got {row_count:,}.")
        if sum(query.relation.strip() == OPEN_SLOT_TEXT for query in self.queries) > limits.MAX_RELATION_QUERIES:
            raise ValueError(f"At most {limits.MAX_RELATION_QUERIES} queries of a batch may have an open relation.")
        return self


class ScoreBody(requests.ScoreRequest, Body):
    """The `triples` to score."""

    triples: Annotated[tuple[InlineTriple, ...], _BATCH_SIZE]


class ExplainBody(requests.ExplainRequest, Body):
    """The triple to explain."""

    head: Text
    relation: Text
    tail: Text
    top: Top = 10


class SimilarBody(requests.SimilarRequest, Body):
    """The `entity` whose neighbours to find."""

    entity: Text
    top: Top = 10
    candidates: Text | Names | None = None
    where: Conditions = Field(default_factory=dict)


class QueryBody(requests.QueryRequest, Body):
    """A multi-hop `pattern`."""

    top: Top = 10
    beam: Annotated[int, Field(strict=True, ge=1, le=limits.MAX_BEAM)] = 32
    where: Conditions = Field(default_factory=dict)


class DetectErrorsBody(DetectErrorsRequest):
    """The `relation` whose triples to check. By default, all of them."""

    model_config = ConfigDict(defer_build=False)

    relation: Text | None = None
    top: Top = 100


class Mark(Triple):
    """A reviewer's decision on a triple."""

    head_name: Text | None = None
    tail_name: Text | None = None
    decision: Literal["accepted", "rejected"]


class MarksBody(BaseModel):
    """The `marks` to convert to a table."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    marks: Annotated[tuple[Mark, ...], Field(min_length=1, max_length=limits.MAX_LIST_ITEMS)]
