"""The decoded content of `model.json`."""

import types
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Union, get_args, get_origin

from torsor.config.settings import Settings
from torsor.storage.metadata import TrainingMetadata, TrainingState

FileNames = dict[str, list[str]]


@dataclass(frozen=True)
class Manifest:
    """Describes a model and lists its files by role. Only the checkpoint of a training loop has a `training_state`."""

    settings: Settings
    columns: Mapping[str, Any]
    files: FileNames
    metadata: TrainingMetadata
    training_state: TrainingState | None = None
    undirected_relations: tuple[str, ...] = ()
    held_out_relations: tuple[str, ...] = ()


def validate_field_types(record: Any) -> None:
    """Raise `TypeError` if a field of the dataclass `record`, at any depth, does not have its declared type."""
    for field in fields(record):
        value = getattr(record, field.name)
        if not _has_type(value, field.type):
            raise TypeError(f"{field.name} is {value!r:.80}")


def _has_type(value: Any, expected: Any) -> bool:
    origin, arguments = get_origin(expected) or expected, get_args(expected)
    if origin in (types.UnionType, Union):
        return any(_has_type(value, member) for member in arguments)
    if origin in (bool, int, float):  # JSON has one type of number, and release 0.1 saved flags as they were given
        return isinstance(value, int | float)
    if origin is Any or not isinstance(value, origin):
        return origin is Any
    if is_dataclass(value) and not isinstance(value, Settings):  # `Settings` validates itself
        validate_field_types(value)
    if isinstance(value, Mapping):
        return all(_has_type(item, arguments[1]) for item in value.values())
    return not arguments or all(_has_type(item, arguments[0]) for item in value)
