"""Build a Network by doing arithmetic on tensors of weighted sums. All that is linear folds, and costs no spins."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from spinloom.core.errors import InputError
from spinloom.xy.graph import MAX_COUPLINGS
from spinloom.xy.network.layers import Affine, Layer
from spinloom.xy.network.primitives.base import Primitive
from spinloom.xy.network.primitives.curves import DECAY, RECIPROCAL, SOFTPLUS_TAIL, TANH
from spinloom.xy.network.primitives.identity import IDENTITY
from spinloom.xy.network.primitives.kink import Kink
from spinloom.xy.network.primitives.product import PRODUCT

MAX_ELEMENTS = 2**24 - 1  # Of one tensor. Indices up to here are exact in float32, in which operators move them.
UNBOUNDED = 1e9  # Exporters write a limit this large, or larger, to mean none.
NARROW = 4  # A sum of this many terms is cheaper to repeat than to keep in a spin.


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor that depends on the sample, as one weighted sum for each element in C order."""

    shape: tuple[int, ...]
    sums: Affine

    @classmethod
    def of(cls, value: "Value") -> "Signal":
        return value if isinstance(value, Signal) else cls(np.shape(value), Affine.constant(value))

    @property
    def index(self) -> np.ndarray:
        """The number of each element, in the tensor's shape."""
        return np.arange(len(self.sums), dtype=np.int32).reshape(self.shape)

    def take(self, index: np.ndarray) -> "Signal":
        """The tensor whose elements are those that `index` numbers."""
        if index.size == len(self.sums) and np.array_equal(index.ravel(), self.index.ravel()):
            return Signal(index.shape, self.sums)
        check_size(index.size, int(self.sums.fan_in[index].sum()))
        return Signal(index.shape, self.sums[index.ravel()])

    def grouped(self, axes: Sequence[int], keep: bool) -> np.ndarray:
        """The index, with the given axes joined into a new last one. With `keep`, they stay behind with length 1."""
        if not len(self.sums):
            raise InputError("it reduces an empty tensor")
        axes = sorted(range(len(self.shape))[axis] for axis in axes)
        shape = [1 if axis in axes else length for axis, length in enumerate(self.shape) if keep or axis not in axes]
        return np.moveaxis(self.index, axes, range(-len(axes), 0)).reshape(*shape, -1)

    def broadcast(self, shape: tuple[int, ...]) -> "Signal":
        check_size(math.prod(shape))
        return self.take(np.broadcast_to(self.index, shape))

    def __add__(self, other: "Value") -> "Signal":
        shape, (first, second) = aligned(self, other)
        return Signal(shape, first + second)

    def __sub__(self, other: "Value") -> "Signal":
        return self + other * -1.0

    def __mul__(self, factor: np.ndarray | float) -> "Signal":
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        return Signal(shape, self.broadcast(shape).sums * np.broadcast_to(factor, shape).astype(float).ravel())


Value = Signal | np.ndarray | float


def aligned(*values: Value) -> tuple[tuple[int, ...], list[Affine]]:
    """Broadcast values against each other."""
    signals = [Signal.of(value) for value in values]
    shape = np.broadcast_shapes(*(signal.shape for signal in signals))
    return shape, [signal.broadcast(shape).sums for signal in signals]


def check_size(elements: int, weights: int = 0) -> None:
    """Refuse a tensor beyond the limits, before it is made."""
    if elements > MAX_ELEMENTS or weights > MAX_COUPLINGS:
        raise InputError(
            f"a tensor may have {MAX_ELEMENTS:,} elements and a graph {MAX_COUPLINGS:,} couplings; "
            f"this needs {elements:,} and {weights:,}"
        )


class Tracer:
    """Collects layers as nonlinear functions are applied to signals. Set `name` to name the layers that follow.

    `rough` prepares for noise, where one gadget is fitted for a whole layer, and large terms should not cancel.
    """

    def __init__(self, n_features: int, rough: bool) -> None:
        self.name = ""
        self.layers: list[Layer] = []
        self._n_units, self._n_weights, self._rough = n_features, 0, rough

    def apply(self, primitive: Primitive, *operands: Value) -> Signal:
        """Add a unit for each element, except where every operand is constant."""
        shape, sums = aligned(*operands)
        varies = np.any([operand.fan_in > 0 for operand in sums], axis=0)
        live = np.flatnonzero(varies)
        bias = np.zeros(len(varies))
        bias[~varies] = primitive.of_units(~varies).respond([operand.bias[~varies, None] for operand in sums])[:, 0]
        kept = tuple(operand if varies.all() else operand[live] for operand in sums)
        self._n_weights += sum(operand.matrix.nnz for operand in kept)
        check_size(len(live), self._n_weights)
        self.layers.append(Layer(self.name, primitive.of_units(live), kept))
        first, self._n_units = self._n_units, self._n_units + len(live)
        columns, starts = np.arange(first, self._n_units, dtype=np.int32), np.append(0, np.cumsum(varies))
        matrix = sparse.csr_array((np.ones(len(live)), columns, starts.astype(np.int32)), (len(varies), self._n_units))
        return Signal(shape, Affine(matrix, bias))

    def held(self, x: Signal) -> Signal:
        """Keep wide sums in spins of their own, for use in many places."""
        return self.apply(IDENTITY, x) if x.sums.matrix.nnz > NARROW * len(x.sums) else x

    def linear(self, x: Signal, weights: sparse.csr_array, shape: tuple[int, ...]) -> Signal:
        """Apply a matrix. It folds into the sums, unless that would multiply the couplings of a large layer."""
        sample = weights[:: max(1, weights.shape[0] // 61)]
        folded = (sample @ x.sums.matrix).nnz * weights.shape[0] // max(1, sample.shape[0])
        if folded > max(MAX_COUPLINGS // 10, 4 * (weights.nnz + x.sums.matrix.nnz)):
            x = self.apply(IDENTITY, x)
        else:
            check_size(weights.shape[0], folded)
        return Signal(shape, x.sums.then(weights))

    def weighted(self, x: Signal, index: np.ndarray, weights: np.ndarray | float) -> Signal:
        """Sum weights · x[index] over the last axis of the two, broadcast together. An index of -1 stands for 0."""
        index, weights = np.broadcast_arrays(index, weights)
        check_size(math.prod(index.shape[:-1]), index.size)
        used = (index >= 0) & (weights != 0)
        starts = np.append(0, np.cumsum(used.sum(axis=-1))).astype(np.int32)
        matrix = sparse.csr_array((weights[used].astype(float), index[used], starts), (len(starts) - 1, len(x.sums)))
        return self.linear(x, matrix, index.shape[:-1])

    def multiply(self, a: Value, b: Value) -> Signal:
        if not isinstance(a, Signal):
            return Signal.of(b) * a
        return self.apply(PRODUCT, a, b) if isinstance(b, Signal) else a * b

    def kink(self, x: Signal, slope: np.ndarray | float = 0.0) -> Signal:
        """x above 0, and slope · x below."""
        if self._rough and np.ptp(slope) > 0:
            return self.kink(x) - self.kink(x * -1.0) * slope
        return self.apply(Kink(np.broadcast_to(slope, x.shape).astype(float).ravel()), x)

    def maximum(self, a: Value, b: Value) -> Signal:
        """max(a, b) = b + relu(a - b). A constant is the cheaper b, unless it stands for -∞: then it drops out."""
        shape, parts = aligned(a, b)
        both = Affine.stack(parts)
        is_constant, (first, second) = both.fan_in == 0, np.arange(len(both)).reshape(2, -1)
        first, second = np.where(is_constant[first], (second, first), (first, second))
        base = Signal(shape, both[np.where(is_constant[second] & (both.bias[second] <= -UNBOUNDED), first, second)])
        return self.kink(Signal(shape, both[first]) - base) + base

    def minimum(self, a: Value, b: Value) -> Signal:
        return self.maximum(a * -1.0, b * -1.0) * -1.0

    def clip(self, x: Signal, low: float, high: float) -> Signal:
        """x held within [low, high], as two kinks side by side. If low > high, the result is high."""
        low = min(low, high)
        return self.maximum(x, low) - self.kink(x - high) if high < UNBOUNDED else self.maximum(x, low)

    def sigmoid(self, x: Signal) -> Signal:
        return self.apply(TANH, x * 0.5) * 0.5 + 0.5

    def softplus(self, x: Signal) -> Signal:
        """log(1 + e^x) = relu(x) + log(1 + e^-|x|)."""
        positive = self.kink(x)
        return positive + self.apply(
            SOFTPLUS_TAIL, self.kink(x * -1.0) + positive if self._rough else positive * 2.0 - x
        )

    def elu(self, x: Signal, alpha: float, width: float = 1.0) -> Signal:
        """relu(x) + α (e^{min(x, 0) / width} - 1)."""
        positive = self.kink(x)
        depth = self.kink(x * -1.0) if self._rough else positive - x
        return positive + (self.apply(DECAY, depth * (1 / width)) - 1.0) * alpha

    def log_add_exp(self, a: Signal, b: Signal) -> Signal:
        return b + self.softplus(a - b)

    def softmax(self, x: Signal, index: np.ndarray) -> Signal:
        """Over the groups of `index`, as e^{x - m} / Σ e^{x - m}. An error in m cancels while m is above every x."""
        if self._rough:  # Noise is a share of the range, so first cut that down to the scores that matter.
            depth = 5 + math.log(index.shape[-1])  # All scores below this add up to a probability under 1%.
            x = self.kink(x - self.reduce(x, index, self.maximum) + depth)
        clearance = 0.5 if self._rough else 0.1
        terms = self.apply(DECAY, self.reduce(x, index, self.maximum) + clearance - x)
        scale = math.exp(2 * clearance)  # The sum is at least 1 / scale, even if m is too high by the clearance.
        return self.multiply(terms, self.apply(RECIPROCAL, self.weighted(terms, index, scale) - 1.0) * scale)

    def reduce(self, x: Signal, index: np.ndarray, combine: Callable[[Signal, Signal], Signal]) -> Signal:
        """Combine x[index] over the last axis of `index`, in pairs, as a tree."""
        x = x.take(index)
        while (length := x.shape[-1]) > 1:
            pairs = length // 2
            joined = combine(x.take(x.index[..., 0 : 2 * pairs : 2]), x.take(x.index[..., 1 : 2 * pairs : 2]))
            x = concatenate([joined, x.take(x.index[..., -1:])]) if length % 2 else joined
        return Signal(x.shape[:-1], x.sums)


def concatenate(parts: Sequence[Signal]) -> Signal:
    """Join signals along their last axis."""
    firsts = np.cumsum([0] + [len(part.sums) for part in parts])
    whole = Signal((int(firsts[-1]),), Affine.stack([part.sums for part in parts]))
    return whole.take(np.concatenate([part.index + first for part, first in zip(parts, firsts, strict=False)], axis=-1))
