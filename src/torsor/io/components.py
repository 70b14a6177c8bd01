"""The serialised form of a fitted pipeline stage."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torsor.errors import ModelFormatError, TorsorError


@dataclass(frozen=True, eq=False)
class Component:
    """JSON-compatible `metadata` and named numeric `arrays`. Loading either runs no code."""

    metadata: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)


@contextlib.contextmanager
def translate_component_errors(name: str) -> Iterator[None]:
    """Raise `ModelFormatError` when the block fails to decode the component `name`. It also decorates a function."""
    try:
        yield
    except TorsorError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise ModelFormatError(f"The model's {name} is damaged: {error!r:.200}.") from error
