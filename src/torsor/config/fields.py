"""Dataclass fields with bounds, validated by Pydantic's core library.

Importing `pydantic` itself and building adapters takes five times as long, and every command loads settings.
"""

__lazy_modules__ = ["pydantic_core"]

import dataclasses
import functools
import numbers
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

import pydantic_core

from torsor.errors import InvalidArgumentError

_DEFAULT_MAXIMUM = 10**9
_TYPE_DESCRIPTIONS = {int: "an integer", float: "a number", bool: "true or false", str: "a string"}


def define_setting(
    default: Any, description: str, *, ge: float = 0, gt: float | None = None, le: float = _DEFAULT_MAXIMUM
) -> Any:
    """Return a dataclass field whose numeric values are at least `ge` (or greater than `gt`) and at most `le`."""
    bounds = ({"ge": ge} if gt is None else {"gt": gt}) | {"le": le}
    return dataclasses.field(default=default, metadata={"help": description, "bounds": bounds})


def validate_field_value(field: "dataclasses.Field[Any]", value: Any) -> Any:
    """Return `value` converted to the type of `field`. Choices ignore letter case; strings are never numbers.

    Raises:
        InvalidArgumentError: The value has another type or is out of bounds.
    """
    try:
        return _build_validator(field).validate_python(_normalise_value(field, value), strict=True)
    except pydantic_core.ValidationError:
        expected = " or ".join(_describe_type(field, member) for member in _get_union_members(field))
        raise InvalidArgumentError(f"The setting {field.name} must be {expected}, got {value!r}.") from None


@functools.cache
def _build_validator(field: "dataclasses.Field[Any]") -> "pydantic_core.SchemaValidator":
    schemas = pydantic_core.core_schema
    builders: dict[Any, Callable[..., Any]] = {
        int: lambda: schemas.int_schema(**field.metadata["bounds"]),
        float: lambda: schemas.float_schema(**field.metadata["bounds"], allow_inf_nan=False),
        bool: schemas.bool_schema,
        str: schemas.str_schema,
        types.NoneType: schemas.none_schema,
        Literal: lambda *choices: schemas.literal_schema(list(choices)),
        tuple: lambda *_: schemas.tuple_schema([schemas.str_schema()], variadic_item_index=0),
    }
    choices = [builders[typing.get_origin(m) or m](*typing.get_args(m)) for m in _get_union_members(field)]
    return pydantic_core.SchemaValidator(schemas.union_schema(choices))


def _normalise_value(field: "dataclasses.Field[Any]", value: Any) -> Any:
    """Convert NumPy scalars, JSON lists and upper-case choices, which strict validation would reject."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, str) and any(typing.get_origin(member) is Literal for member in _get_union_members(field)):
        return value.lower()
    return tuple(value) if isinstance(value, list) else value


def _get_union_members(field: "dataclasses.Field[Any]") -> tuple[Any, ...]:
    is_union = typing.get_origin(field.type) in (typing.Union, types.UnionType)
    return typing.get_args(field.type) if is_union else (field.type,)


def _describe_type(field: "dataclasses.Field[Any]", member: Any) -> str:
    if typing.get_origin(member) is Literal:
        return " or ".join(map(repr, typing.get_args(member)))
    if member not in (int, float):
        return "unset" if member is types.NoneType else _TYPE_DESCRIPTIONS.get(member, "a list of strings")
    bounds = field.metadata["bounds"]
    lower = f"> {bounds['gt']:g}" if "gt" in bounds else f">= {bounds['ge']:g}"
    return f"{_TYPE_DESCRIPTIONS[member]} {lower} and <= {bounds['le']:.10g}"
