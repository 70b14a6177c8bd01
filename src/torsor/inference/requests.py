"""Validated request types, shared by the command line and the Python API."""

import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from torsor.errors import InvalidArgumentError
from torsor.graph import Graph

_MAX_VALUE_CHARACTERS = 80


def _unwrap_numpy_scalar(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _convert_name(value: object) -> object:
    """Convert an integer to text, since the labels of a graph that was read from ids are numerals."""
    return str(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else value


def _convert_names(value: Any) -> str | tuple[str, ...] | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        names: tuple[Any, ...] = tuple(map(_convert_name, value))
        if all(isinstance(name, str) for name in names):
            return names
    raise ValueError("expected a string or a list of strings")


def _convert_relation_names(value: object) -> object:
    names = _convert_names(value)
    return (names,) if isinstance(names, str) else names or ()


def _convert_pattern(value: object) -> object:
    if isinstance(value, str):
        return value
    rows = list(map(_convert_names, value)) if isinstance(value, list | tuple) else []
    if not rows or any(not isinstance(row, tuple) or len(row) != 3 for row in rows):
        raise ValueError("expected a string, or a non-empty list of (head, relation, tail) tuples")
    return rows


def _convert_conditions(value: object) -> object:
    """Convert each column's value, or list of values, to the text that an entity table holds."""
    if value is not None and not isinstance(value, Mapping):
        raise ValueError("expected a mapping from a column to a value or a list of values")
    conditions = {}
    for column, given in (value or {}).items():
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
        if not values or not all(isinstance(item, str | numbers.Real | np.bool_) for item in values):
            raise ValueError(f"expected a string, a number, a bool or a non-empty list of them for {column!r}")
        conditions[column] = tuple(map(str, values))
    return conditions


def _validate_table_source(value: object) -> object:
    is_container = isinstance(value, Iterable) or hasattr(value, "__getitem__")  # a lazy frame is not iterable
    if isinstance(value, bytes | np.number) or not (is_container or isinstance(value, os.PathLike | Graph)):
        raise ValueError("expected a path, a data frame or a list of triples")
    return value


Switch = Annotated[StrictBool, BeforeValidator(_unwrap_numpy_scalar)]
Count = Annotated[StrictInt, Field(ge=1), BeforeValidator(_unwrap_numpy_scalar)]
Fraction = Annotated[StrictFloat, Field(gt=0, lt=1), BeforeValidator(_unwrap_numpy_scalar)]
Name = Annotated[str, Field(strict=True), BeforeValidator(_convert_name)]
RelationNames = Annotated[tuple[StrictStr, ...], BeforeValidator(_convert_relation_names)]
CandidateNames = Annotated[str | tuple[str, ...] | None, BeforeValidator(_convert_names)]
Conditions = Annotated[dict[StrictStr, tuple[str, ...]], BeforeValidator(_convert_conditions)]
TableSource = Annotated[Any, BeforeValidator(_validate_table_source)]


def _translate_validation_error(error: ValidationError) -> InvalidArgumentError:
    detail = error.errors()[0]
    message = detail["msg"].removeprefix("Value error, ")
    if not detail["loc"]:
        return InvalidArgumentError(message)
    if detail["type"] == "extra_forbidden":
        return InvalidArgumentError(f"Unknown parameter {detail['loc'][0]!r}.")
    value = "no value" if detail["type"] == "missing" else f"{detail['input']!r:.{_MAX_VALUE_CHARACTERS}}"
    return InvalidArgumentError(f"Invalid {detail['loc'][0]}: {message[0].lower()}{message[1:]}, got {value}.")


class Request(BaseModel):
    """Base class of the immutable requests.

    Raises:
        InvalidArgumentError: A field is unknown, has an invalid type or value, or conflicts with another.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise _translate_validation_error(error) from None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Create the request from a function's `locals()`, using the entries that are fields."""
        return cls(**{name: value for name, value in arguments.items() if name in cls.model_fields})


class RankerRequest(Request):
    """The options that select the ranker."""

    with_paths: Switch = False
    embedding_only: Switch = False

    @model_validator(mode="after")
    def _validate_ranker(self) -> Self:
        if self.with_paths and self.embedding_only:
            raise ValueError("with_paths and embedding_only select different rankers. Give at most one of them.")
        return self


class ScoringRequest(RankerRequest):
    """The options of every request that returns scores. A `prior` implies `probability`."""

    prior: Fraction | None = None
    probability: Switch = Field(False, validate_default=True)

    @field_validator("probability")
    @classmethod
    def _imply_probability(cls, probability: bool, info: ValidationInfo) -> bool:
        return probability or info.data.get("prior") is not None


class RankingRequest(ScoringRequest):
    """The options of every request that returns ranked answers. `exclude_relations` implies `reasons`."""

    top: Count = 10
    where: Conditions = {}
    include_known: Switch = False
    exclude_relations: RelationNames = ()
    reasons: Switch = Field(False, validate_default=True)

    @field_validator("reasons")
    @classmethod
    def _imply_reasons(cls, reasons: bool, info: ValidationInfo) -> bool:
        return reasons or bool(info.data.get("exclude_relations"))


class PredictRequest(RankingRequest):
    """The arguments of `Model.predict` and `Model.stream`."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None
    queries: TableSource | None = None
    candidates: CandidateNames = None
    keep_unknown: Switch = False

    @model_validator(mode="after")
    def _validate_query(self) -> Self:
        slot_count = sum(slot is not None for slot in (self.head, self.relation, self.tail))
        if slot_count != (2 if self.queries is None else 0):
            is_relation_only = slot_count == 1 and self.relation is not None and self.queries is None
            advice = " For the best pairs of a whole relation, use `pairs`." if is_relation_only else ""
            raise ValueError(f"Give two of head, relation and tail, or else only queries.{advice}")
        if self.keep_unknown and self.queries is None:
            raise ValueError("keep_unknown applies only to a table of queries.")
        return self


class PairsRequest(RankingRequest):
    """The arguments of `Model.pairs`."""

    relation: Name
    heads: CandidateNames = None
    tails: CandidateNames = None
    top: Count = 100
    announce: SkipJsonSchema[Callable[[str], object] | None] = None


class QueryRequest(RankerRequest):
    """The arguments of `Model.query`."""

    pattern: Annotated[str | tuple[tuple[str, str, str], ...], BeforeValidator(_convert_pattern)]
    select: StrictStr | None = None
    top: Count = 10
    where: Conditions = {}
    beam: Count = Field(32, le=4096)


class ScoreRequest(ScoringRequest):
    """The arguments of `Model.score`."""

    triples: TableSource
    keep_unknown: Switch = False


class ExplainRequest(Request):
    """The arguments of `Model.explain`."""

    head: Name
    relation: Name
    tail: Name
    top: Count = 10
    exclude_relations: RelationNames = ()


class SimilarRequest(Request):
    """The arguments of `Model.similar`."""

    entity: Name
    top: Count = 10
    candidates: CandidateNames = None
    where: Conditions = {}


class ExamplesRequest(Request):
    """The arguments of `Model.examples`."""

    n: Count = 5
    reasons: Switch = False


class EvaluateRequest(RankerRequest):
    """The arguments of `Model.evaluate`."""

    graph: TableSource | None = None
    split: StrictStr | None = None
    protocol: StrictStr | None = None
    side: Literal["both", "head", "tail"] = "both"
    classify: Switch = False
    reliability: Switch = False


class ViewRequest(Request):
    """The arguments of `Model.with_extra_facts` and `Model.with_graph`."""

    source: TableSource | None = None
    entities: TableSource | None = None

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        if self.source is None and self.entities is None:
            raise ValueError("Give a source of triples or, for extra facts, at least an entity table.")
        return self


class ViewKeywords(Request):
    """The keywords with which a query method uses a view for one call."""

    extra_facts: TableSource | None = None
    graph: TableSource | None = None


class SaveRequest(Request):
    """The arguments of `Model.save`."""

    path: Path
    overwrite: Switch = False


class ExportRequest(Request):
    """The arguments of `Model.export`."""

    out: Path
    format: Literal["parquet", "numpy", "word2vec"] = "parquet"
    ball: Switch = False
    overwrite: Switch = False


class ExportIndexRequest(Request):
    """The arguments of `Model.export_index`."""

    out: Path
    relation: Name
    answers: Literal["head", "tail"] = "tail"
    overwrite: Switch = False


class LoadRequest(Request):
    """The arguments of `torsor.load`."""

    path: Path
    model: StrictStr | type | None = None
