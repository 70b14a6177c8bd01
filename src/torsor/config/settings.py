"""The settings that determine a training run. The API's keywords and the command line's options come from here."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from torsor.config.fields import define_setting, validate_field_value
from torsor.errors import InvalidArgumentError, format_suggestions


class Config:
    """Base class of frozen dataclasses that validate their fields on construction."""

    __dataclass_fields__: ClassVar[dict[str, "dataclasses.Field[Any]"]]

    def __post_init__(self) -> None:
        for name in self.__dataclass_fields__:
            object.__setattr__(self, name, self.validate_value(name, getattr(self, name)))

    @classmethod
    def validate_value(cls, name: str, value: Any) -> Any:
        """Return `value` converted to the type of the setting `name`.

        Raises:
            InvalidArgumentError: The name is unknown, or the value has another type or is out of bounds.
        """
        fields = cls.__dataclass_fields__
        if name not in fields:
            raise InvalidArgumentError(f"Unknown setting {name!r}.{format_suggestions(name, fields)}")
        return validate_field_value(fields[name], value)

    def with_overrides(self, options: Mapping[str, Any]) -> Self:
        """Return a copy with the values in `options`. Raises `InvalidArgumentError` as `validate_value` does."""
        return type(self)(**vars(self) | {name: self.validate_value(name, value) for name, value in options.items()})

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON-compatible values by name."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}


@dataclass(frozen=True)
class ModelConfig(Config):
    """The score function and the shapes and initial values of its parameters."""

    model: str = define_setting("ComplEx", "A model name in any letter case, or package.module:Class for a custom one.")
    dim: int = define_setting(128, "Real coordinates per entity: 500 quaternions are 2000.", ge=1, le=65536)
    biases: int = define_setting(0, "Biases per entity: none, one for both sides, or one for each side.", le=2)
    separate: bool = define_setting(False, "Give each entity separate head and tail vectors.")
    reciprocals: bool = define_setting(True, "Answer head queries with a reciprocal relation with its own parameters.")
    margin: float = define_setting(0.0, "A constant added to every score.")
    curvature: Literal["fixed", "global", "relation"] = define_setting(
        "global", "Whether the curvature is fixed, learned once, or learned per relation."
    )
    initial_curvature: float = define_setting(1.0, "Minus the ball's initial curvature.", ge=1e-7, le=1e3)
    parts: int = define_setting(4, "Components of each HypercomplexE number.", ge=1, le=16)
    filters: int = define_setting(32, "Number of ConvE convolution filters.", ge=1, le=1024)
    init_scale: float = define_setting(1e-3, "Standard deviation of the initial vectors.", gt=0)


@dataclass(frozen=True)
class LossConfig(Config):
    """The objective: loss function, negatives and regularisation."""

    loss: Literal["softmax", "logistic"] = define_setting("softmax", "The loss function.")
    negatives: int | Literal["all"] = define_setting(256, "Negatives that each chunk shares, or all entities.", ge=1)
    corrupt: Literal["answer", "both", "triple"] = define_setting(
        "answer", "What a negative replaces: the answer, both entities, or the whole triple (logistic loss only)."
    )
    negative_weight: float = define_setting(1.0, "Logistic loss: total weight of a query's negatives.")
    adversarial: float = define_setting(0.0, "Logistic loss: weight negatives by softmax(this value × score).")
    self_weight: float = define_setting(0.0, "Weight of the query entity as an additional negative.")
    relation_loss: float = define_setting(0.0, "Weight of the loss for predicting a triple's relation.")
    n3: float = define_setting(0.0, "Weight of the cubed moduli of each triple's factors.")
    table_norm: Literal["l2", "l1", "frobenius"] = define_setting(
        "l2",
        "The table penalties: squares (l2) or absolute values (l1) added once to an epoch's summed loss, or the "
        "unsquared norm added to each step's mean loss (frobenius), which updates every row in every step.",
    )
    entity_penalty: float = define_setting(0.0, "Weight of the entity table's norm.")
    relation_penalty: float = define_setting(0.0, "Weight of the relation table's norm.")
    dropout: float = define_setting(0.0, "Fraction of the query entity's coordinates dropped in training.", le=0.95)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss == "softmax" and self.corrupt != "answer":
            raise InvalidArgumentError(f"corrupt={self.corrupt!r} needs the logistic loss: a softmax compares answers.")


@dataclass(frozen=True)
class OptimiserConfig(Config):
    """The update rule and the shape and precision of a step."""

    optimiser: Literal["adagrad", "row-adagrad", "adam"] = define_setting(
        "adagrad", "The optimiser; row-adagrad keeps one accumulator per entity."
    )
    learning_rate: float = define_setting(0.1, "Learning rate of the entity coordinates.", gt=0)
    bias_rate: float = define_setting(1.0, "Learning rate of the biases, as a multiple of the entities'.")
    relation_rate: float = define_setting(1.0, "Learning rate of the relations, as a multiple of the entities'.")
    curvature_rate: float = define_setting(0.1, "Learning rate of the curvature, as a multiple of the relations'.")
    batch_size: int = define_setting(512, "Queries per step, over all devices.", ge=1, le=2**20)
    chunk_size: int = define_setting(64, "Queries that share their negatives.", ge=1, le=2**20)
    precision: Literal["float32", "bfloat16"] = define_setting(
        "float32", "Operand type of training's matrix products. Weights, sums and ranking are always float32."
    )


@dataclass(frozen=True)
class ScheduleConfig(Config):
    """The length of training, validation, weight averaging and the curriculum."""

    epochs: int = define_setting(50, "Maximum number of passes over all queries.", ge=1)
    minutes: float | None = define_setting(None, "Time limit for training; the best weights are kept.", gt=0)
    average: float = define_setting(0.25, "Average the weights over this final fraction of the run; 0 for none.", le=1)
    check_every: int = define_setting(5, "Epochs between validations; 0 for none.")
    patience: int = define_setting(4, "Stop after this many validations without a better MRR.", ge=1)
    stages: Literal["none", "relation", "types"] = define_setting(
        "none", "Add one group of triples per epoch: by relation, or by head and tail type."
    )
    stage_order: tuple[str, ...] = define_setting((), "Groups to add first: relations, or types as HEAD-TAIL.")
    stage_size: int | None = define_setting(
        None, "Groups added per epoch. By default, enough to complete the graph by the middle of the run.", ge=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("stage_order", "stage_size"):
            if getattr(self, name) and self.stages == "none":
                raise InvalidArgumentError(f"{name} requires stages='relation' or stages='types'.")


@dataclass(frozen=True)
class RuntimeConfig(Config):
    """The random seed and the hardware."""

    seed: int = define_setting(0, "Random seed. It determines the result on the same CPU devices.", le=2**32 - 1)
    devices: int | None = define_setting(None, "Number of devices. By default, as many as the graph can use.", ge=1)


@dataclass(frozen=True)
class Settings(RuntimeConfig, ScheduleConfig, OptimiserConfig, LossConfig, ModelConfig):
    """All five configurations, with flat fields. It can be passed wherever one of them is expected.

    Recipes override the defaults declared here. Without a recipe, most values are chosen from the graph and the model.

    Raises:
        InvalidArgumentError: A value has the wrong type, is out of bounds or conflicts with another.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table_norm == "frobenius" and (self.loss != "logistic" or self.optimiser == "row-adagrad"):
            raise InvalidArgumentError(
                "table_norm='frobenius' requires loss='logistic' and optimiser='adam' or 'adagrad'."
            )
