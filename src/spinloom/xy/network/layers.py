"""A neural network reduced to what spins can do: sparse weighted sums, each followed by one function.

Units are numbered from 0: first the features of one sample, then the units of each layer in turn.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spinloom.xy.network.activations import respond


@dataclass(frozen=True, eq=False)
class Affine:
    """A list of values `matrix @ units + bias`. The matrix may stop short of the last units."""

    matrix: sparse.csr_array
    bias: np.ndarray

    @classmethod
    def constant(cls, values: ArrayLike) -> "Affine":
        bias = np.asarray(values, float).ravel()
        return cls(sparse.csr_array((len(bias), 1)), bias)

    @classmethod
    def units(cls, first: int, count: int) -> "Affine":
        return cls(sparse.eye_array(count, first + count, k=first, format="csr"), np.zeros(count))

    @classmethod
    def stack(cls, parts: Sequence["Affine"]) -> "Affine":
        width = max(part.matrix.shape[1] for part in parts)
        matrix = sparse.vstack([part.over(width) for part in parts], format="csr")
        return cls(matrix, np.concatenate([part.bias for part in parts]))

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, rows: np.ndarray) -> "Affine":
        return Affine(self.matrix[rows], self.bias[rows])

    def __add__(self, other: "Affine | np.ndarray | float") -> "Affine":
        if not isinstance(other, Affine):
            return Affine(self.matrix, self.bias + other)
        width = max(self.matrix.shape[1], other.matrix.shape[1])
        return Affine(self.over(width) + other.over(width), self.bias + other.bias)

    def __sub__(self, other: "Affine | np.ndarray | float") -> "Affine":
        return self + other * -1.0

    def __mul__(self, factor: np.ndarray | float) -> "Affine":
        matrix = self.matrix.copy()
        matrix.data *= np.repeat(factor, self.fan_in) if np.ndim(factor) else factor
        matrix.eliminate_zeros()
        return Affine(matrix, self.bias * factor)

    def then(self, weights: sparse.csr_array) -> "Affine":
        """Fold a linear map into these sums."""
        matrix = weights @ self.matrix
        matrix.sort_indices()
        return Affine(matrix, weights @ self.bias)

    def over(self, width: int) -> sparse.csr_array:
        """The matrix, with this many columns."""
        return sparse.csr_array((self.matrix.data, self.matrix.indices, self.matrix.indptr), shape=(len(self), width))

    def at(self, values: np.ndarray) -> np.ndarray:
        """Evaluate for unit values shaped (units, samples)."""
        return np.asarray(self.over(len(values)) @ values + self.bias[:, None])

    @property
    def fan_in(self) -> np.ndarray:
        return np.asarray(np.diff(self.matrix.indptr))

    def sources(self, width: int) -> np.ndarray:
        """Whether each of the first `width` units is read."""
        read = np.zeros(width, bool)
        read[self.matrix.indices] = True
        return read


@dataclass(frozen=True, eq=False)
class Layer:
    """Units that each apply `function` (see `respond`) to one weighted sum, or multiply two."""

    name: str
    function: str
    operands: tuple[Affine, ...]
    slope: np.ndarray  # Of each unit below 0, for kinks.

    def __len__(self) -> int:
        return len(self.operands[0])

    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        """The units' values for sums shaped (units, samples)."""
        return respond(self.function, sums, self.slope[:, None])


@dataclass(frozen=True, eq=False)
class Network:
    """Layers in order. The last has the function "identity", and its units are the outputs."""

    input_shape: tuple[int, ...]
    layers: tuple[Layer, ...]

    @property
    def n_features(self) -> int:
        return math.prod(self.input_shape)

    @property
    def n_units(self) -> int:
        return self.n_features + sum(map(len, self.layers))

    @property
    def n_weights(self) -> int:
        return sum(operand.matrix.nnz for layer in self.layers for operand in layer.operands)

    def placed(self) -> Iterator[tuple[Layer, slice]]:
        """Each layer, and the numbers of its units."""
        first = self.n_features
        for layer in self.layers:
            yield layer, slice(first, first + len(layer))
            first += len(layer)

    def evaluate(self, rows: np.ndarray) -> tuple[np.ndarray, list[list[np.ndarray]]]:
        """For flat samples, the value of every unit and each layer's weighted sums, all shaped (units, samples)."""
        values = np.zeros((self.n_units, len(rows)))
        values[: self.n_features] = rows.T
        sums = []
        for layer, units in self.placed():
            sums.append([operand.at(values) for operand in layer.operands])
            values[units] = layer.respond(sums[-1])
        return values, sums
