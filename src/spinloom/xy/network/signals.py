"""Tensors of weighted sums. All that is linear in them folds, and costs no spins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.graph import MAX_COUPLINGS, MAX_SPINS
from spinloom.xy.network.layers import Affine

MAX_ELEMENTS = MAX_SPINS // 4  # Of a tensor, and of all units: each takes about four spins. Also exact in float32.
UNBOUNDED = 1e9  # Exporters write a limit this large, or larger, to mean none.
INFINITE = 1e30  # Stands for ∞ in a bias, as where a score is masked.


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor that depends on the sample, as one weighted sum for each element in C order."""

    shape: tuple[int, ...]
    sums: Affine

    @classmethod
    def of(cls, value: "Value") -> "Signal":
        """A `value` as a signal, also if it is constant."""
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
        """The signal, repeated to a `shape` by NumPy's rules."""
        check_size(math.prod(shape))
        return self.take(np.broadcast_to(self.index, shape))

    def reshaped(self, *shape: int) -> "Signal":
        """The same elements in another `shape`, in which one length may be -1."""
        return Signal(self.index.reshape(shape).shape, self.sums)

    def __getitem__(self, key: Any) -> "Signal":
        return self.take(np.asarray(self.index[key]))

    def __add__(self, other: "Value") -> "Signal":
        shape, (first, second) = aligned(self, other)
        return Signal(shape, first + second)

    def __neg__(self) -> "Signal":
        return self * -1.0

    def __sub__(self, other: "Value") -> "Signal":
        return self + other * -1.0  # A boolean array has no minus.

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
    """Refuse so many `elements`, or `weights`, beyond the limits of a graph, before they are made."""
    if elements > MAX_ELEMENTS or weights > MAX_COUPLINGS:
        raise InputError(
            f"a graph has room for {MAX_ELEMENTS:,} values and {MAX_COUPLINGS:,} couplings; "
            f"this needs {elements:,} and {weights:,}. Make the model or its input smaller"
        )


def concatenate(parts: Sequence[Signal], axis: int = -1) -> Signal:
    """Join the `parts` along an `axis` that they have."""
    firsts = np.cumsum([0] + [len(part.sums) for part in parts])
    whole = Signal((int(firsts[-1]),), Affine.stack([part.sums for part in parts]))
    return whole.take(np.concatenate([part.index + first for part, first in zip(parts, firsts, strict=False)], axis))


def stack(parts: Sequence[Signal], axis: int = 0) -> Signal:
    """Join the `parts` along a new `axis`."""
    return concatenate([part.take(np.expand_dims(part.index, axis)) for part in parts], axis)


def select(condition: np.ndarray, chosen: Value, other: Value) -> Signal:
    """The elements of `chosen` where a constant `condition` holds, and else those of `other`."""
    shape, (first, second, _) = aligned(chosen, other, condition)
    index = np.arange(len(first)).reshape(shape)
    return Signal(shape, Affine.stack([first, second])[np.where(condition, index, index + len(first)).ravel()])


def without_infinities(sums: Affine) -> Affine:
    """The `sums`, with each one whose bias is all but infinite made a finite constant."""
    is_infinite = np.abs(sums.bias) >= INFINITE * 1e-10
    if not is_infinite.any():
        return sums
    return Affine((sums * ~is_infinite).matrix, np.where(is_infinite, np.sign(sums.bias) * INFINITE, sums.bias))
