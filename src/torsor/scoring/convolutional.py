"""ConvE, the one baseline with a neural network."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from torsor.geometry.array_ops import concatenate_arrays, prevent_cpu_fusion
from torsor.geometry.ball import Vector
from torsor.scoring.pairing import AllPairsPairing
from torsor.scoring.scorer import Parameter, Relation, Scorer, constant, normal

_KERNEL_SIZE = 3
_GATE_SCALE = 3  # the initial standard deviation of a relation, relative to the standardised head


class ConvE(Scorer):
    """A convolution over the stacked head and relation, then a dense layer (Dettmers et al., 2018).

    Layer normalisation replaces batch normalisation, so that a score never depends on its batch.
    """

    block = 8  # a vector is reshaped into rows of this length

    @property
    def _feature_map_shape(self) -> tuple[int, int]:
        return max(2 * self.dim // self.block, _KERNEL_SIZE) - _KERNEL_SIZE + 1, self.block - _KERNEL_SIZE + 1

    def parameters(self) -> dict[str, Parameter]:
        features = math.prod(self._feature_map_shape) * self.settings.filters
        return {
            "vector": Parameter(self.dim, normal(_GATE_SCALE), rate=_GATE_SCALE),
            "filters": Parameter(
                (_KERNEL_SIZE**2, self.settings.filters), self._initialise_filters, shared=True, rate=0.1
            ),
            "filter_bias": Parameter(self.settings.filters, constant(0), shared=True),
            "dense": Parameter((features, self.dim), self._initialise_dense, shared=True, rate=0.1),
            "gain": Parameter(self.dim, constant(1), shared=True),
            "offset": Parameter(self.dim, constant(-0.5), shared=True),
        }

    def _initialise_filters(self, *_: object) -> np.ndarray:
        """Return filters in pairs of opposite sign, so that the ReLU loses no information."""
        index = np.arange(self.settings.filters)
        draws = np.random.default_rng(self.settings.seed).normal(0, 1 / _KERNEL_SIZE, (_KERNEL_SIZE**2, len(index)))
        return draws[:, index // 2] * (-1) ** index

    def _initialise_dense(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Return a layer that inverts the convolution of the head, under a random gate for each relation.

        With a fully random initialisation the network memorises the training triples and generalises poorly.
        """
        (height, width), count = self._feature_map_shape, self.settings.filters
        kernel = self._initialise_filters().T.reshape(count, _KERNEL_SIZE, _KERNEL_SIZE) * 4 / count
        dense = np.zeros((height, width, count, height + _KERNEL_SIZE - 1, self.block))
        for i, j in np.ndindex(height, width):
            dense[i, j, :, i : i + _KERNEL_SIZE, j : j + _KERNEL_SIZE] = kernel
        dense = dense.reshape(shape[-2], -1)[:, : self.dim]
        gate = dense[min(self.dim // self.block, height - 1) * width * count :]
        gate += rng.normal(0, _GATE_SCALE * len(gate) ** -0.5, gate.shape)
        return dense

    def prepare(self, relation: Relation) -> Relation:
        """Expand the filters into a banded matrix, from three rows of the image to one row of every feature map."""
        width = self._feature_map_shape[1]
        kernel = relation["filters"].reshape(_KERNEL_SIZE, _KERNEL_SIZE, -1)
        bands = jnp.stack([jnp.pad(kernel, [(0, 0), (j, width - 1 - j), (0, 0)]) for j in range(width)])
        banded = (
            bands.reshape(width, _KERNEL_SIZE * self.block, -1).swapaxes(1, 2).reshape(-1, _KERNEL_SIZE * self.block)
        )
        biases = jnp.tile(relation["filter_bias"], width)
        dense = prevent_cpu_fusion(relation["dense"].T)  # or XLA folds the transpose into a slower product
        return relation | {"filters": banded, "filter_bias": biases, "dense": dense}

    def query(self, head: Vector, relation: Relation) -> Vector:
        batch, height = head.shape[:-1], self._feature_map_shape[0]
        stacked = concatenate_arrays([_standardise(head), relation["vector"]]).reshape(*batch, -1, self.block)
        image = jnp.pad(stacked, [(0, 0)] * len(batch) + [(0, height + _KERNEL_SIZE - 1 - stacked.shape[-2]), (0, 0)])
        # As a matrix product: XLA's own convolution has a very slow gradient on CPUs.
        strips = concatenate_arrays([image[..., i : i + height, :] for i in range(_KERNEL_SIZE)]).reshape(
            -1, _KERNEL_SIZE * self.block
        )
        features = jax.nn.relu(AllPairsPairing().dot(strips, relation["filters"]) + relation["filter_bias"])
        hidden = AllPairsPairing().dot(features.reshape(math.prod(batch), -1), relation["dense"]).reshape(head.shape)
        return jax.nn.relu(_standardise(hidden) * relation["gain"] + relation["offset"])


def _standardise(x: Vector) -> Vector:
    return jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=1e-5)
