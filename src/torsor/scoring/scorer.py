"""The base class of models: score(h, r, t) = compare(query(h, r), key(t)) + biases + margin."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from torsor.config.settings import Settings
from torsor.errors import InvalidArgumentError, look_up_name
from torsor.geometry.array_ops import split_array
from torsor.geometry.ball import Scalar, Vector
from torsor.scoring.comparator import Comparator
from torsor.scoring.comparators import Dot
from torsor.scoring.pairing import Pairing

Relation = dict[str, Any]
Initialiser = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

SCORERS: dict[str, type["Scorer"]] = {}


def normal(scale: float) -> Initialiser:
    """Return an initialiser that samples a normal distribution with mean 0 and standard deviation `scale`."""
    return lambda rng, shape: rng.normal(0, scale, shape)


def uniform(limit: float) -> Initialiser:
    """Return an initialiser that samples uniformly between −`limit` and `limit`."""
    return lambda rng, shape: rng.uniform(-limit, limit, shape)


def constant(value: float | np.ndarray) -> Initialiser:
    """Return an initialiser that broadcasts `value`."""
    return lambda _, shape: np.broadcast_to(value, shape)


@dataclass(frozen=True)
class Parameter:
    """A trainable array of this `shape` for each relation, or one for all relations if it is `shared`."""

    shape: int | tuple[int, ...]
    initial: Initialiser
    shared: bool = False
    rate: float = 1.0  # a multiple of the relations' learning rate

    @property
    def axes(self) -> tuple[int, ...]:
        """The shape as a tuple."""
        return (self.shape,) if isinstance(self.shape, int) else self.shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.axes)


class Query(NamedTuple):
    """The result of `Scorer.query`, and the query entity's bias."""

    value: Any
    bias: Scalar | None


class Entity(NamedTuple):
    """The columns of an entity row that one side of a triple uses."""

    vector: Vector
    bias: Scalar | None


class Scorer:
    """A model's score function, defined on arrays with any leading axes. Defining a subclass registers it by name.

    Raises:
        InvalidArgumentError: A subclass has a built-in model's name, or the settings do not suit the model.
    """

    name: ClassVar[str]
    comparator: Comparator = Dot()
    block: int = 1  # coordinates in each number of the algebra; `dim` must be a multiple
    # The parameter, if any, in which the score is linear. One matrix product then scores all relations.
    linear_in: ClassVar[str | None] = None
    # The largest `dim` that the automatic settings choose, for models whose cost is not linear in it.
    max_default_dim: ClassVar[int | None] = None

    def __init_subclass__(cls, *, name: str | None = None, abstract: bool = False) -> None:
        cls.name = name or cls.__name__
        if abstract:
            return
        if _count_required_parameters(cls.key) > 2:
            raise InvalidArgumentError(
                f"{cls.name}.key must be key(self, tail): all queries share one matrix of keys. To make the tail "
                "depend on the relation, return the relation's parameters from query() and apply them in a "
                "Comparator. See 'Relation-dependent keys' in docs/models.md."
            )
        registered = next((scorer for key, scorer in SCORERS.items() if key.lower() == cls.name.lower()), None)
        if registered and registered.is_built_in():
            raise InvalidArgumentError(f"{cls.name!r} is the name of a built-in model. Rename the scorer.")
        SCORERS[cls.name] = cls

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.dim = settings.dim
        if self.dim % self.block:
            raise InvalidArgumentError(
                f"{self.name} needs a dim that is a multiple of {self.block}, not {self.dim}: "
                f"try {math.ceil(self.dim / self.block) * self.block}."
            )
        if not settings.reciprocals and not self.reversible:
            raise InvalidArgumentError(f"{self.name} needs reciprocals: its relations have no inverse or adjoint.")
        if not settings.reciprocals and (settings.separate or settings.biases == 2):
            raise InvalidArgumentError(
                "Without reciprocals an entity has one vector and at most one bias: separate must be false and "
                "biases at most 1."
            )

    def parameters(self) -> dict[str, Parameter]:
        """Return the parameters other than the entity table. `query` receives them by name in `relation`."""
        return {"vector": Parameter(self.dim, normal(self.settings.init_scale))}

    def prepare(self, relation: Relation) -> Relation:
        """Return `relation` after any computation that does not depend on the query entity."""
        return relation

    def query(self, head: Vector, relation: Relation) -> Any:
        """Return what the comparator compares with keys, given the `head` vectors and the prepared `relation`."""
        raise NotImplementedError(f"{self.name} does not define query(self, head, relation).")

    def key(self, tail: Vector) -> Vector:
        """Return the keys of the `tail` vectors. They cannot depend on the relation."""
        return tail

    def reverse(self, relation: Relation) -> Relation:
        """Return the prepared relation under which (t, ·, h) scores as (h, `relation`, t) does."""
        raise NotImplementedError

    def get_regularised_factors(self, relation: Relation, query: Any) -> list[Vector]:
        """Return what N3 penalises besides the two entities, given a prepared `relation` and the result of `query`."""
        return [relation[self.linear_in]] if self.linear_in else []

    # Subclasses do not override the methods below.

    @classmethod
    def is_built_in(cls) -> bool:
        """Return whether Torsor defines this class."""
        return cls.__module__.startswith("torsor.")

    @property
    def reversible(self) -> bool:
        """Whether the class defines `reverse`."""
        return type(self).reverse is not Scorer.reverse

    @property
    def coordinates(self) -> int:
        """The number of vector columns in an entity row: the head vector, then the tail vector if separate."""
        return self.dim * (2 if self.settings.separate else 1)

    @property
    def width(self) -> int:
        """The number of columns in an entity row: coordinates, then biases."""
        return self.coordinates + self.settings.biases

    def split_rows(self, rows: Float[Array, "... width"]) -> tuple[Entity, Entity]:
        """Return the entities in `rows` as heads and as tails."""
        vector_count, bias_count = self.coordinates // self.dim, self.settings.biases
        columns = split_array(rows, [self.dim] * vector_count + [1] * bias_count)
        head_bias, tail_bias = (columns[vector_count], columns[-1]) if bias_count else (None, None)
        return Entity(columns[0], head_bias), Entity(columns[vector_count - 1], tail_bias)

    def encode_query(self, head: Entity, relation: Relation) -> Query:
        """Return the query of `head` under the prepared `relation`."""
        return Query(self.query(head.vector, relation), head.bias)

    def score(self, pairing: Pairing, query: Query, tail: Entity) -> Array:
        """Return the score of each pair that `pairing` forms from `query` and `tail`."""
        scores = self.comparator.compare(pairing, query.value, self.key(tail.vector))
        if query.bias is not None and tail.bias is not None:
            scores += query.bias + pairing.broadcast_keys(tail.bias)
        return scores + self.settings.margin if self.settings.margin else scores


def find_scorer(name: str) -> type[Scorer]:
    """Return the registered scorer called `name`, ignoring letter case. No module is imported.

    Raises:
        UnknownNameError: No scorer has that name.
    """
    return look_up_name("model", name, SCORERS)


def _count_required_parameters(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)
