"""A neural network reduced to what spins can do: sparse weighted sums, each followed by one function.

Units are numbered from 0: first the features of one sample, then the units of each layer in turn.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spinloom.core.threads import parallel_map, pieces
from spinloom.xy.network.primitives.base import Primitive, Site

VALUES_PER_PIECE = 2**21


@dataclass(frozen=True, eq=False)
class Affine:
    """A list of values `matrix @ units + bias`. The matrix may stop short of the last units."""

    matrix: sparse.csr_array
    bias: np.ndarray

    @classmethod
    def constant(cls, values: ArrayLike) -> "Affine":
        """Sums without terms, for the `values` in C order."""
        bias = np.asarray(values, float).ravel()
        return cls(sparse.csr_array((len(bias), 1)), bias)

    @classmethod
    def units(cls, first: int, count: int) -> "Affine":
        """The values of `count` units, from number `first` on."""
        return cls(sparse.eye_array(count, first + count, k=first, format="csr"), np.zeros(count))

    @classmethod
    def stack(cls, parts: Sequence["Affine"]) -> "Affine":
        """The sums of all `parts`, one after another."""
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
        """Fold a linear map into these sums. Its `weights` are shaped (new sums, these sums)."""
        matrix = weights @ self.matrix
        matrix.sort_indices()
        return Affine(matrix, weights @ self.bias)

    def weighed(self, weights: np.ndarray) -> np.ndarray:
        """The total of each sum, if its terms were `weights`, one for each stored entry of the matrix."""
        return np.bincount(np.repeat(np.arange(len(self)), self.fan_in), weights, len(self)).astype(float)

    def over(self, width: int) -> sparse.csr_array:
        """The matrix, with `width` columns."""
        return sparse.csr_array((self.matrix.data, self.matrix.indices, self.matrix.indptr), shape=(len(self), width))

    def at(self, values: np.ndarray) -> np.ndarray:
        """Evaluate for unit values shaped (units, samples)."""
        matrix = self.matrix if self.matrix.shape[1] <= len(values) else self.over(len(values))
        return np.asarray(matrix @ values[: matrix.shape[1]] + self.bias[:, None])

    @property
    def fan_in(self) -> np.ndarray:
        """The number of terms in each sum."""
        return np.asarray(np.diff(self.matrix.indptr))


@dataclass(frozen=True, eq=False)
class Layer:
    """Units that each apply a `primitive` to one weighted sum from each of the `operands`.

    If it `has_twins`, its second half repeats its first.
    """

    name: str
    primitive: Primitive
    operands: tuple[Affine, ...]
    has_twins: bool = False

    def __len__(self) -> int:
        return len(self.operands[0])

    def __getitem__(self, units: np.ndarray) -> "Layer":
        return Layer(self.name, self.primitive.of_units(units), tuple(sums[units] for sums in self.operands))

    @cached_property
    def sources(self) -> np.ndarray:
        """The units that it reads, in rising order."""
        read = np.concatenate([sums.matrix.indices for sums in self.operands])
        if len(read) < read.max(initial=0):
            return np.unique(read)
        return np.flatnonzero(np.bincount(read))


@dataclass(frozen=True, eq=False)
class Network:
    """Layers in order. The primitive of the last is the identity, and its units are the outputs.

    If the samples are tokens, `tokens` says how many there can be in each place of a flat sample. The features are then
    the one-hot expansion of the sample, to the width of the largest such count. `settings` numbers the features
    whose values were built into the layers, and so must not change.
    """

    input_shape: tuple[int, ...]
    layers: tuple[Layer, ...]
    tokens: tuple[int, ...] = ()
    settings: tuple[int, ...] = ()

    @cached_property
    def vocabulary(self) -> int:
        """The width of the one-hot expansion, or 0 if there is none."""
        return max(self.tokens, default=0)

    @property
    def n_features(self) -> int:
        """The number of units that hold the sample."""
        return math.prod(self.input_shape) * (self.vocabulary or 1)

    @property
    def n_outputs(self) -> int:
        """The number of units in the last layer."""
        return len(self.layers[-1])

    @property
    def possible_tokens(self) -> np.ndarray:
        """For each one-hot feature, whether its token can occur in its place."""
        return np.asarray(np.arange(self.vocabulary) < np.array(self.tokens)[:, None]).ravel()

    @cached_property
    def n_units(self) -> int:
        """The features, and the units of all layers."""
        return self.n_features + sum(map(len, self.layers))

    @cached_property
    def n_weights(self) -> int:
        """The terms of all sums."""
        return sum(operand.matrix.nnz for layer in self.layers for operand in layer.operands)

    def sites(self) -> Iterator[Site]:
        """Each layer, with its number and those of its units."""
        first = self.n_features
        for number, layer in enumerate(self.layers):
            yield Site(layer, number, slice(first, first + len(layer)))
            first += len(layer)

    def features(self, rows: np.ndarray) -> np.ndarray:
        """The features of flat samples, `rows`, shaped (samples, features)."""
        if not self.tokens:
            return rows
        return np.asarray(rows[:, :, None] == np.arange(self.vocabulary)).reshape(len(rows), -1)

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """What it gives for flat `rows`, shaped (samples, outputs). An overflow gives infinity or NaN, silently."""

        def of_piece(piece: slice) -> np.ndarray:
            with np.errstate(all="ignore"):
                return self.evaluate(rows[piece])[0][-self.n_outputs :].T.copy()

        return np.vstack(parallel_map(of_piece, self.pieces(len(rows))))

    def pieces(self, rows: int) -> list[slice]:
        """Cut so many `rows` into pieces whose values fit in the cache together."""
        return pieces(rows, int(np.clip(VALUES_PER_PIECE // self.n_units, 8, 256)))

    def evaluate(self, rows: np.ndarray) -> tuple[np.ndarray, list[list[np.ndarray]]]:
        """For flat `rows`, the value of every unit and each layer's weighted sums, all shaped (units, samples)."""
        values = np.zeros((self.n_units, len(rows)))
        values[: self.n_features] = self.features(rows).T
        sums = []
        for layer, _, units in self.sites():
            sums.append([operand.at(values) for operand in layer.operands])
            values[units] = layer.primitive.respond(sums[-1])
        return values, sums
