"""The network that scores candidates from their features, and the scaling of its inputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from torsor.devices.threads import compile_kernel

type Network = Mapping[str, Any]

# Parameters with a row for each relation slot. They start at zero, so an unseen relation gets the shared model.
RELATION_PARAMETERS = "relation_bias", "relation_gain", "relation_linear"
OUTPUT_PARAMETERS = "output_weights", "linear", "relation_linear"  # the score is linear in these
_HIDDEN_SIZES = 96, 32
_SCALE_QUANTILE = 0.3
_MIN_DEVIATION = 0.07


class Scaler(NamedTuple):
    """Maps each column to a standardised sign(x) log2(1 + |x| / scale). Most features span orders of magnitude."""

    scales: Float[np.ndarray, " columns"]
    means: Float[np.ndarray, " columns"]
    deviations: Float[np.ndarray, " columns"]

    def transform(self, values: Float[np.ndarray, "n given"]) -> Float[np.ndarray, "n columns"]:
        """Return the network's inputs. Columns that `values` lacks at the end are zero."""
        return _scale_columns(values, 1 / self.scales, self.means, 1 / self.deviations)


def fit_scaler(values: Float[np.ndarray, "n columns"]) -> Scaler:
    """Return the scaler under which a sample of feature rows has zero mean and nearly unit variance."""
    magnitudes = (column[column > 1e-20] for column in np.abs(values.T))
    scales = np.array([np.quantile(x, _SCALE_QUANTILE) if len(x) else 1 for x in magnitudes], np.float32)
    logarithms = Scaler(scales, np.zeros_like(scales), np.ones_like(scales)).transform(values)
    return Scaler(scales, logarithms.mean(0), logarithms.std(0) + np.float32(_MIN_DEVIATION))


@compile_kernel
def _scale_columns(values: np.ndarray, gains: np.ndarray, means: np.ndarray, factors: np.ndarray) -> np.ndarray:
    result = np.zeros((len(values), len(gains)), np.float32)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            # A float's bits are a piecewise linear logarithm.
            bits = np.float32(abs(values[row, column]) * gains[column] + np.float32(1)).view(np.int32)
            logarithm = np.float32(bits - np.int32(127 << 23)) * np.float32(2.0**-23)
            result[row, column] = (np.copysign(logarithm, values[row, column]) - means[column]) * factors[column]
    return result


def initialise_network(column_count: int, active_count: int, slot_count: int, seed: int) -> dict[str, np.ndarray]:
    """Return random parameters that ignore the columns after the first `active_count`."""
    rng, (first, second) = np.random.default_rng(seed), _HIDDEN_SIZES
    network = {
        "first_weights": rng.normal(0, active_count**-0.5, (column_count, first)),
        "first_bias": np.zeros((1, first)),
        "second_weights": rng.normal(0, first**-0.5, (first, second)),
        "second_bias": np.zeros((1, second)),
        "output_weights": rng.normal(0, 0.1 * second**-0.5, (second, 1)),
        "linear": np.zeros((column_count, 1)),
        "relation_bias": np.zeros((slot_count, 1, first)),
        "relation_gain": np.zeros((slot_count, 1, first)),
        "relation_linear": np.zeros((slot_count, column_count, 1)),
    }
    network["first_weights"][active_count:] = 0
    return {name: array.astype(np.float32) for name, array in network.items()}


def apply_network(network: Network, inputs: Any, slots: Any, namespace: Any = np) -> Any:
    """Return the scores of `inputs`, `[lists, rows, columns]`, where each list has one of the relation `slots`.

    `namespace` is NumPy or `jax.numpy`.
    """
    bias, gain, linear = (network[name][slots] for name in RELATION_PARAMETERS)
    hidden = namespace.maximum(inputs @ network["first_weights"] + (network["first_bias"] + bias), 0) * (1 + gain)
    hidden = namespace.maximum(hidden @ network["second_weights"] + network["second_bias"], 0)
    return (hidden @ network["output_weights"] + inputs @ (network["linear"] + linear))[..., 0]


def stack_networks(networks: Sequence[Network]) -> Network:
    """Return one set of parameters with a leading axis for the `networks`."""
    return {name: np.stack([network[name] for network in networks]) for name in networks[0]}


def unstack_networks(stack: Network) -> list[Network]:
    """Return the networks that `stack_networks` joined."""
    return [dict(zip(stack, arrays, strict=True)) for arrays in zip(*stack.values(), strict=True)]


def average_networks(networks: Sequence[Network]) -> Network:
    """Return the mean parameters. For networks that were fine-tuned from one start, they act like their ensemble."""
    return {name: array.mean(0) for name, array in stack_networks(networks).items()}
