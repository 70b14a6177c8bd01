"""JSON responses, their OpenAPI schemas, and the status code of each exception."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from torsor.errors import TorsorError, UnknownNameError

JSON_TYPE = "application/json"
_MAX_DETAIL_CHARACTERS = 2000
_STATUS_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class ErrorResponse(BaseModel):
    """A refused request. For an unknown name, `suggestions` holds the nearest matches."""

    detail: str
    suggestions: list[str]


class Row(BaseModel):
    """A row with the columns that the command of the same name prints with `--json`."""

    model_config = ConfigDict(extra="allow")


class TripleRow(Row):
    """A scored triple. Options add columns, and a row that `keep_unknown` keeps has no score."""

    head: str | None
    head_name: str | None
    head_type: str | None
    relation: str | None
    relation_name: str | None
    tail: str | None
    tail_name: str | None
    tail_type: str | None
    score: float | None
    probability: float | None = None


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorResponse, "description": description}
    for status, description in {
        401: "The bearer token is missing or wrong.",
        403: "The Host or Origin header is not allowed.",
        404: "An entity, relation or type does not exist.",
        408: "The body did not arrive in time.",
        413: "The body is too large.",
        422: "The input is invalid, or exceeds a limit.",
        503: "The server is overloaded.",
    }.items()
}


def create_rows_response(frame: pl.DataFrame) -> Response:
    """Return `frame` as the JSON list that the command line prints."""
    return Response(frame.write_json(), media_type=JSON_TYPE)


def create_error_response(
    status: int, detail: str, suggestions: list[str] | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """Return an `ErrorResponse`. It is ASCII, because `detail` may quote input that has lone surrogates."""
    content = json.dumps({"detail": detail[:_MAX_DETAIL_CHARACTERS], "suggestions": suggestions or []})
    return Response(content, status, headers or _STATUS_HEADERS.get(status), JSON_TYPE)


async def translate_exception(_: Request, error: Exception) -> Response:
    """Return the response for an exception that a route raised."""
    match error:
        case UnknownNameError():
            return create_error_response(404, str(error), error.suggestions)
        case TorsorError():
            return create_error_response(422, str(error))
        case RequestValidationError():
            return create_error_response(422, _describe_validation_error(error.errors()[0]))
        case HTTPException(status_code=400):  # FastAPI's status for a body that is not UTF-8, or is nested too deeply
            return create_error_response(422, "The body is not valid JSON.")
        case HTTPException():
            return create_error_response(error.status_code, error.detail, headers=error.headers)
    return create_error_response(500, "Internal error. The server's log has the traceback.")


def _describe_validation_error(detail: Mapping[str, Any]) -> str:
    if isinstance(cause := detail.get("ctx", {}).get("error"), TorsorError):
        return str(cause)
    if detail["type"] == "json_invalid":
        return f"The body is not valid JSON: {cause}, at character {detail['loc'][1]}."
    if len(detail["loc"]) == 1:
        return f"The body must be a JSON object, sent with Content-Type: {JSON_TYPE}."
    return f"Invalid {detail['loc'][1]}: {detail['msg']}."
