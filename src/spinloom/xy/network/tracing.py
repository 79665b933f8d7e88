"""Build a Network by doing arithmetic on signals."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from spinloom.core.limits import check_memory
from spinloom.xy.graph import MAX_COUPLINGS
from spinloom.xy.network.layers import Affine, Layer
from spinloom.xy.network.primitives.base import Primitive
from spinloom.xy.network.primitives.curves import DECAY, RECIPROCAL, SOFTPLUS_TAIL, TANH
from spinloom.xy.network.primitives.identity import IDENTITY
from spinloom.xy.network.primitives.kink import Kink
from spinloom.xy.network.primitives.product import PRODUCT
from spinloom.xy.network.primitives.ranged import INVERSE_NORM, InverseNorm, InversePower, Power
from spinloom.xy.network.signals import (
    INFINITE,
    MAX_ELEMENTS,
    UNBOUNDED,
    Signal,
    Value,
    aligned,
    check_size,
    concatenate,
    select,
    without_infinities,
)
from spinloom.xy.network.tokens import Tokens

MASK_DEPTH = 1e3  # How far a mask that depends on the sample lowers a score, in place of ∞.
ROUGH_MASK_DEPTH = 20.0  # Noise is a share of the range.
NARROW = 4  # A sum of this many terms is cheaper to repeat than to keep in a spin.
_BYTES_PER_COPY = 1200  # The least that compiling takes for an input, an output or any unit that only copies a sum.
_BYTES_PER_UNIT = 2000  # For a nonlinear one. A ReLU and a tanh were measured at 2,500.


class Tracer:
    """Collects layers as nonlinear functions are applied to signals. Set `name` to name the layers that follow.

    `is_whole` says of each value of a flat sample whether it is a whole number, and `tokens` is as in a Network.
    `rough` chooses the forms that bear noise, where one gadget serves a whole layer and large terms must not cancel.
    """

    def __init__(self, is_whole: np.ndarray, tokens: Sequence[int] = (), rough: bool = False) -> None:
        self.name = ""
        self.layers: list[Layer] = []
        self.tokens = Tokens(tokens)
        self.rough = rough
        self.mask_depth = ROUGH_MASK_DEPTH if rough else MASK_DEPTH
        self._n_values = len(is_whole)
        self._n_units = len(is_whole) * (self.tokens.width or 1)
        self._n_weights = 0
        self._n_bytes = _BYTES_PER_COPY * self._n_units
        check_size(self._n_units)
        self._is_whole = np.zeros(MAX_ELEMENTS + 1, bool)  # Of each unit. Pages that stay 0 take no memory.
        self._is_whole[: self._n_units] = True if tokens else is_whole

    def sample(self) -> Affine:
        """The values of a flat sample."""
        return self.tokens.numbers() if self.tokens.width else Affine.units(0, self._n_values)

    def is_whole(self, x: Value) -> bool:
        """Whether every element of `x` is sure to be a whole number, so that a comparison of it need not jump."""
        sums = Signal.of(x).sums
        return bool(
            self._is_whole[sums.matrix.indices].all() and not (sums.matrix.data % 1).any() and not (sums.bias % 1).any()
        )

    def tabulated(self, function: Callable[[list[np.ndarray]], np.ndarray], *operands: Value) -> Signal | None:
        """Any `function` of the elements of the `operands`, at no cost, if each depends on one token alone."""
        if not self.tokens.width:
            return None
        shape, sums = aligned(*operands)
        found = self.tokens.tabulated(function, sums)
        return None if found is None else Signal(shape, found)

    def apply(self, primitive: Primitive, *operands: Value) -> Signal:
        """Add a unit with the `primitive` for each element of the `operands`, except where all are constant."""
        if primitive is not IDENTITY and (free := self.tabulated(primitive.respond, *operands)):
            return free
        shape, sums = aligned(*operands)
        sums = [without_infinities(operand) for operand in sums]
        varies = np.any([operand.fan_in > 0 for operand in sums], axis=0)
        live = np.flatnonzero(varies)
        bias = np.zeros(len(varies))
        bias[~varies] = primitive.of_units(~varies).respond([operand.bias[~varies, None] for operand in sums])[:, 0]
        kept = tuple(operand if varies.all() else operand[live] for operand in sums)
        first = self._n_units
        self._n_units += len(live)
        self._n_weights += sum(operand.matrix.nnz for operand in kept)
        check_size(self._n_units, self._n_weights)
        self.reserve(len(live), primitive)
        self.layers.append(Layer(self.name, primitive.of_units(live), kept))
        if primitive.keeps_whole and all(map(self.is_whole, operands)):
            self._is_whole[first : self._n_units] = True
        columns = np.arange(first, self._n_units, dtype=np.int32)
        starts = np.append(0, np.cumsum(varies)).astype(np.int32)
        matrix = sparse.csr_array((np.ones(len(live)), columns, starts), (len(varies), self._n_units))
        return Signal(shape, Affine(matrix, bias))

    def reserve(self, units: int, primitive: Primitive) -> None:
        """Count the memory that compiling so many more `units` takes, and refuse a model that can never fit."""
        self._n_bytes += units * (_BYTES_PER_COPY if primitive is IDENTITY else _BYTES_PER_UNIT)
        check_memory("the model's units", self._n_bytes, "Make the model or its input smaller.")

    def held(self, x: Signal) -> Signal:
        """`x`, kept in spins of its own if its sums are wide, for use in many places."""
        return self.apply(IDENTITY, x) if x.sums.matrix.nnz > NARROW * len(x.sums) else x

    def linear(self, x: Signal, weights: sparse.csr_array, shape: tuple[int, ...]) -> Signal:
        """`weights` @ `x`, in a `shape`. It folds into the sums, unless that multiplies a large layer's couplings."""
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

    def shared(self, x: Value, shape: tuple[int, ...]) -> Value:
        """`x`, held in spins if broadcasting it to a `shape` would repeat wide sums, as with a mean."""
        return self.held(x) if isinstance(x, Signal) and math.prod(shape) >= NARROW * len(x.sums) else x

    def add(self, a: Value, b: Value) -> Signal:
        """`a` + `b`, broadcast together."""
        shape = np.broadcast_shapes(*(Signal.of(each).shape for each in (a, b)))
        return Signal.of(self.shared(a, shape)) + self.shared(b, shape)

    def multiply(self, a: Value, b: Value) -> Signal:
        """`a` · `b`, broadcast together. Where either is constant, it is linear."""
        if not isinstance(a, Signal):
            return Signal.of(b) * a
        if not isinstance(b, Signal):
            return a * b
        shape = np.broadcast_shapes(a.shape, b.shape)
        a, b = (Signal.of(self.shared(each, shape)).broadcast(shape) for each in (a, b))
        a_is_constant, b_is_constant = ((each.sums.fan_in == 0).reshape(shape) for each in (a, b))
        is_linear = a_is_constant | b_is_constant
        if not is_linear.any():
            return self.apply(PRODUCT, a, b)
        linear = select(a_is_constant, b * a.sums.bias.reshape(shape), a * b.sums.bias.reshape(shape))
        return select(is_linear, linear, self.apply(PRODUCT, a * ~is_linear, b * ~is_linear))

    def square(self, x: Signal) -> Signal:
        """`x`²."""
        return self.multiply(x, x)

    def power(self, x: Signal, exponent: float) -> Signal:
        """`x` to any `exponent`. Whole positive ones are products, and the others are fitted."""
        if exponent < 0:
            return self.apply(InversePower(-exponent), x)
        if exponent % 1:
            return self.apply(Power(exponent), x)
        if exponent == 2:
            return self.square(x)
        if exponent <= 4:
            return functools.reduce(self.multiply, [x] * int(exponent), Signal.of(np.ones(x.shape)))
        even = self.square(self.power(x, exponent // 2))
        return self.multiply(even, x) if exponent % 2 else even

    def blend(self, weight: Value, chosen: Value, other: Value) -> Signal:
        """`chosen` where the `weight` is 1, `other` where it is 0, and linear between."""
        return self.multiply(weight, Signal.of(chosen) - other) + other

    def kink(self, x: Signal, slope: np.ndarray | float = 0.0, is_broad: bool = False) -> Signal:
        """`x` above 0, and `slope` · x below. `is_broad` is as for a Kink."""
        if self.rough and np.ptp(slope) > 0:
            return self.kink(x) - self.kink(-x) * slope
        return self.apply(Kink(np.broadcast_to(slope, x.shape).astype(float).ravel(), is_broad), x)

    def maximum(self, a: Value, b: Value, is_broad: bool = False) -> Signal:
        """max(`a`, `b`) = b + relu(a - b), where `is_broad` is as for a Kink.

        A constant is the cheaper b, unless it stands for -∞: then it drops out.
        """
        shape, parts = aligned(a, b)
        both = Affine.stack(parts)
        is_constant = both.fan_in == 0
        first, second = np.arange(len(both)).reshape(2, -1)
        first, second = np.where(is_constant[first], (second, first), (first, second))
        base = Signal(shape, both[np.where(is_constant[second] & (both.bias[second] <= -UNBOUNDED), first, second)])
        return self.kink(Signal(shape, both[first]) - base, is_broad=is_broad) + base

    def minimum(self, a: Value, b: Value) -> Signal:
        """min(`a`, `b`)."""
        return -self.maximum(-Signal.of(a), -Signal.of(b))

    def clip(self, x: Signal, low: float, high: float) -> Signal:
        """x held within [low, high], as two kinks side by side. If low > high, the result is high."""
        low = min(low, high)
        return self.maximum(x, low) - self.kink(x - high) if high < UNBOUNDED else self.maximum(x, low)

    def sigmoid(self, x: Signal) -> Signal:
        """1 / (1 + e^-`x`)."""
        return self.apply(TANH, x * 0.5) * 0.5 + 0.5

    def softplus(self, x: Signal) -> Signal:
        """log(1 + e^x) = relu(x) + log(1 + e^-|x|)."""
        positive = self.kink(x)
        size = self.kink(-x) + positive if self.rough else positive * 2.0 - x
        return positive + self.apply(SOFTPLUS_TAIL, size)

    def elu(self, x: Signal, alpha: float, width: float = 1.0) -> Signal:
        """relu(`x`) + `alpha` (e^{min(x, 0) / `width`} - 1)."""
        positive = self.kink(x)
        return positive + self.exponential_tail(x, positive, width) * alpha

    def exponential_tail(self, x: Signal, positive: Signal, width: float = 1.0) -> Signal:
        """e^{min(`x`, 0) / `width`} - 1, given that `positive` is relu(x)."""
        depth = self.kink(-x) if self.rough else positive - x
        return self.apply(DECAY, depth * (1 / width)) - 1.0

    def log_add_exp(self, a: Signal, b: Signal) -> Signal:
        """log(e^`a` + e^`b`)."""
        return b + self.softplus(a - b)

    def softmax(self, x: Signal, index: np.ndarray) -> Signal:
        """Over the groups of `index`, as e^{x - m} / Σ e^{x - m}. An error in m cancels while m is above every `x`."""
        if self.rough:
            return self._rough_softmax(x, index)
        clearance = 0.1
        terms = self.apply(DECAY, self.reduce(x, index, self.maximum) + clearance - x)
        scale = math.exp(2 * clearance)  # The sum is at least 1 / scale, even if m is too high by the clearance.
        return self.multiply(terms, self.apply(RECIPROCAL, self.weighted(terms, index, scale) - 1.0) * scale)

    def _rough_softmax(self, x: Signal, index: np.ndarray) -> Signal:
        """Noise is a share of the range, so that is first cut down to the scores that matter."""
        larger = functools.partial(self.maximum, is_broad=True)
        depth = 5 + math.log(index.shape[-1])  # All scores below this add up to a probability under 1%.
        is_masked = x.sums.bias.reshape(x.shape) <= -INFINITE
        x = select(is_masked, x, self.kink(x - self.reduce(x, index, larger) + depth, is_broad=True))
        terms = self.apply(DECAY, self.reduce(x, index, larger) + 0.5 - x)
        return self.multiply(terms, self.apply(InverseNorm(1.0), self.weighted(terms, index, 1.0)))

    def normalised(self, x: Signal, index: np.ndarray, epsilon: float, centred: bool) -> tuple[Signal, Value, Signal]:
        """(`x` - mean) / √(variance + `epsilon`) over the groups of `index`, with that mean and that factor.

        Unless it is to be `centred`, the mean is taken as 0.
        """
        share = 1 / index.shape[-1]
        mean = self.held(self.weighted(x, index, share)) if centred else 0.0
        x = self.held(x - mean)
        factor = self.apply(INVERSE_NORM, self.weighted(self.square(x), index, share) + epsilon)
        return self.multiply(x, factor), mean, factor

    def reduce(self, x: Signal, index: np.ndarray, combine: Callable[[Signal, Signal], Signal]) -> Signal:
        """Join `x`[`index`] over the last axis of the index, as a tree in which `combine` joins two signals."""
        x = x.take(index)
        while (length := x.shape[-1]) > 1:
            pairs = length // 2
            joined = combine(x.take(x.index[..., 0 : 2 * pairs : 2]), x.take(x.index[..., 1 : 2 * pairs : 2]))
            x = concatenate([joined, x.take(x.index[..., -1:])]) if length % 2 else joined
        return Signal(x.shape[:-1], x.sums)
