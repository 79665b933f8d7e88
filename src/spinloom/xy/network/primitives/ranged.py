"""Functions that do not level off. Each is fitted over its calibrated range, and a row that leaves that is flagged."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import scipy

from spinloom.core.errors import InputError
from spinloom.xy.compiling.fitting import Frame, Target
from spinloom.xy.compiling.series import series_gadget
from spinloom.xy.network.primitives.base import EIGHTH, SOURCE_ROUNDING, Interval, Primitive, Site
from spinloom.xy.network.primitives.curves import DECAY, RECIPROCAL, Curve

if TYPE_CHECKING:
    from spinloom.xy.checks.bound import Bounding
    from spinloom.xy.compiling.calibration import Span
    from spinloom.xy.compiling.exact import ExactLowering
    from spinloom.xy.compiling.robust import RobustLowering

EXACT_HEADROOM = 32.0  # The factor by which a positive operand may pass its calibrated extremes.
NOISY_HEADROOM = 3.0
WIDEST_RATIO = 1e10  # Of a positive operand's extremes. Rounding in the spins hides anything smaller.
NOISY_RATIO = 100.0  # Likewise for noise.
FINEST_SQUARE = 1e-6  # Of the largest sum of squares. The errors of products are a tenth of this.


class Ranged(Primitive):
    """Each unit has a frame z = shift + scale · t in which f(z) = a · f(t) + b, so one gadget serves its layer."""

    is_fitted = True

    @abstractmethod
    def function(self, t: np.ndarray) -> np.ndarray:
        """f(`t`)."""

    @abstractmethod
    def derivative(self, t: np.ndarray, order: int) -> np.ndarray:
        """A bound on the size of f's derivative of this `order` at `t`, which is monotonic in t."""

    @abstractmethod
    def frames(self, span: "Span", name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's shift and scale. Refuse a `span` on which f has no value, with the layer's `name`."""

    @abstractmethod
    def rescaling(self, shift: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's a and b, given its `shift` and `scale`."""

    @abstractmethod
    def widened(self, low: float, high: float, headroom: float) -> tuple[float, float]:
        """The range of t from `low` to `high`, with room for unseen rows that grows with the `headroom`.

        It is rounded outwards, so that layers can share gadgets.
        """

    def nodes(self, low: float, high: float, count: int) -> np.ndarray:
        """`count` values of t from `low` to `high`, spaced as the function needs."""
        return np.linspace(low, high, count)

    def yardstick(self, t: np.ndarray) -> np.ndarray:
        """What an error at t is measured against."""
        return np.ones(len(t))

    def values_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Rows of values of f that include the least and the greatest between each `low` and `high`."""
        return self.function(np.array([low, high]))

    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        return self.function(sums[0])

    def lower_exactly(self, lowering: "ExactLowering", site: Site, spans: list["Span"]) -> None:
        shift, scale, seen = self._framed(site, spans[0])
        stretch = Stretch(self, *self.widened(*seen, EXACT_HEADROOM))
        gadget = lowering.gadgets[f"layer {site.number}"] = series_gadget(stretch, lowering.tolerance)
        turn = lowering.cheapest_turn(site.layer)
        carrier = turn * EIGHTH
        (u,) = lowering.sums(site.layer, turn, [gadget.amplitude / scale], shift)
        low, high = np.arctan(gadget.amplitude * np.array([stretch.low, stretch.high]))
        lowering.builder.watch(u, carrier + (high + low) / 2, (high - low) / 2)
        a, b = self.rescaling(shift, scale)
        spins = gadget.wire(lowering.builder, u[:, None], carrier)
        lowering.place(site.units, spins[:, -1], turn, gadget.gain / a, gadget.offset * a + b)
        lowering.keep(site, shift=shift, scale=scale, lowest=stretch.low, highest=stretch.high)

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        shift, scale, seen = self._framed(site, spans[0])
        limits = self.widened(*seen, NOISY_HEADROOM)
        stretch = Stretch(self, *self.widened(*seen, 1.0))
        lowering.cascade(site, stretch, [scale], [shift], self.rescaling(shift, scale)[0], limits)

    def bound(self, bounding: "Bounding", site: Site) -> Interval:
        gadget = bounding.gadgets[f"layer {site.number}"]
        shift, scale, lowest, highest = (bounding.kept(site, name) for name in ("shift", "scale", "lowest", "highest"))
        z = bounding.summed(site.layer.operands[0], gadget.amplitude / np.abs(scale), shift)
        ends = (np.array([z.low - z.error, z.high + z.error]) - shift) / scale
        if not ((lowest <= ends) & (ends <= highest)).all():
            return Interval(z.low, z.high, np.full(len(shift), np.inf))
        t = self.nodes(ends.min(), ends.max(), 2**15)
        # With t = tan θ / A and θ small, d²f/dθ² is within (f'' + A f') · 2 / A².
        bend = 2 * (self.derivative(t, 2) + gadget.amplitude * self.derivative(t, 1)) / gadget.amplitude**2
        own = gadget.error_bound(
            self.function, np.arctan(gadget.amplitude * t), scipy.ndimage.maximum_filter1d(bend, 3)
        )
        values = self.values_between(z.low, z.high)
        passed_on = self.derivative(ends, 1).max(axis=0) * z.error / np.abs(scale)
        error = np.abs(self.rescaling(shift, scale)[0]) * (own + passed_on)
        return Interval(
            values.min(axis=0), values.max(axis=0), error + 16 * SOURCE_ROUNDING * np.abs(values).max(axis=0)
        )

    def least_spread(self, spans: list["Span"], rough: bool) -> np.ndarray:
        return np.zeros(len(spans[0].low))

    def noisy_limits(self, span: "Span", reach: np.ndarray) -> None:
        return None

    def _framed(self, site: Site, span: "Span") -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
        """The frames, and the extremes of t in any unit."""
        shift, scale = self.frames(span, site.layer.name)
        t = (np.array([span.low, span.high]) - shift) / scale
        return shift, scale, (float(t.min()), float(t.max()))


@dataclass(frozen=True)
class Stretch(Target):
    """A function between two values of t."""

    primitive: Ranged
    low: float
    high: float

    @property
    def frame(self) -> Frame:
        t = self.primitive.nodes(self.low, self.high, 41)
        ends = self.primitive.function(t)
        return Frame(ends, (ends.min() + ends.max()) / 2, width=(t[30] - t[10]), centre=t[20])

    def values(self, operands: np.ndarray) -> np.ndarray:
        return self.primitive.function(operands[0])

    def grid(self, points: int, is_noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """On noisy hardware the middle counts most, and the grid goes on as far as a row may."""
        low, high = self.primitive.widened(self.low, self.high, NOISY_HEADROOM) if is_noisy else (self.low, self.high)
        t = self.primitive.nodes(low, high, points)
        share = np.where((t < self.low) | (t > self.high), 0.1, 1.0)
        return t[None], share / self.primitive.yardstick(t)


class _OfPositives(Ranged):
    """A function that is singular at 0, so that ratios of its operand matter, and not differences."""

    def frames(self, span: "Span", name: str) -> tuple[np.ndarray, np.ndarray]:
        self._refuse(span, span.low <= 0, name, "stay above 0")
        return np.zeros(len(span.low)), _typical(span.low, span.high)

    def widened(self, low: float, high: float, headroom: float) -> tuple[float, float]:
        high = _rounded(high * headroom, math.ceil)
        return max(_rounded(low / headroom, math.floor), high / WIDEST_RATIO), high

    def nodes(self, low: float, high: float, count: int) -> np.ndarray:
        return np.geomspace(low, high, count)

    def _refuse(self, span: "Span", is_wrong: np.ndarray, name: str, wanted: str) -> None:
        for unit in np.flatnonzero(is_wrong)[:1]:
            raise InputError(
                f"Cannot compile node {name!r}: its operand must {wanted}, but runs from {span.low[unit]:.3g} to "
                f"{span.high[unit]:.3g} on these samples. Check their scale, or add a small constant in the model."
            )


@dataclass(frozen=True)
class Logarithm(_OfPositives):
    """log z."""

    def function(self, t: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.maximum(t, 1e-300)))  # Calibration must get as far as `frames`, which refuses.

    def derivative(self, t: np.ndarray, order: int) -> np.ndarray:
        return np.asarray(t**-order)

    def rescaling(self, shift: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(scale)), np.log(scale)


@dataclass(frozen=True)
class InversePower(_OfPositives):
    """z^-p. If p is whole, a unit may stay below 0 instead."""

    power: float

    least_noisy = -0.6  # The t below which a row is flagged on noisy hardware.

    def function(self, t: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(t < 0, (-1.0) ** round(self.power), 1) * np.maximum(np.abs(t), 1e-20) ** -self.power)

    def derivative(self, t: np.ndarray, order: int) -> np.ndarray:
        return np.asarray((self.power + 1) ** order * t ** (-self.power - order))

    def frames(self, span: "Span", name: str) -> tuple[np.ndarray, np.ndarray]:
        if self.power % 1:
            return super().frames(span, name)
        self._refuse(span, span.low * span.high <= 0, name, "stay clear of 0")
        return np.zeros(len(span.low)), np.sign(span.low) * _typical(*np.sort(np.abs([span.low, span.high]), axis=0))

    def rescaling(self, shift: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.function(scale), np.zeros(len(scale))

    def widened(self, low: float, high: float, headroom: float) -> tuple[float, float]:
        """A steep power leaves less room, since its small values must not drown in the rounding of its large ones."""
        low, high = super().widened(low, high, headroom ** (1 / max(1, self.power)))
        return max(low, high / WIDEST_RATIO ** (1 / max(1, self.power))), high

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        """With s just short of the operand's least size, z^-p is s^-p (1 + t)^-p, which levels off."""
        sign = np.sign(self.frames(spans[0], site.layer.name)[1])
        least, most = np.sort(np.abs([spans[0].low, spans[0].high]), axis=0)
        start = sign * np.maximum(0.8 * least, most / NOISY_RATIO)
        lowering.cascade(site, _falling(self.power), [start], [start], self.function(start), (self.least_noisy, np.inf))

    def yardstick(self, t: np.ndarray) -> np.ndarray:
        return self.function(t)

    @property
    def mark(self) -> float:
        return -self.power


@dataclass(frozen=True)
class InverseNorm(InversePower):
    """1 / √z for the sum of squares of a vector that it then multiplies. So it may level off where z is all but 0."""

    power: float = 0.5

    least_noisy = -3.0

    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        return self.function(np.maximum(sums[0], FINEST_SQUARE * sums[0].max(axis=1, keepdims=True)))

    def frames(self, span: "Span", name: str) -> tuple[np.ndarray, np.ndarray]:
        floor = FINEST_SQUARE * span.radius(0)
        lift = np.where(span.low < floor, floor, 0)
        return -lift, _typical(span.low + lift, span.high + lift)

    def bound(self, bounding: "Bounding", site: Site) -> Interval:
        found = super().bound(bounding, site)
        return Interval(found.low, found.high, np.where(bounding.kept(site, "shift") == 0, found.error, np.inf))


INVERSE_NORM = InverseNorm()


@dataclass(frozen=True)
class Power(_OfPositives):
    """z^p from 0 on, for a p that is not whole. It is continued as an odd function, for errors that go below 0."""

    power: float

    def function(self, t: np.ndarray) -> np.ndarray:
        return np.asarray(np.sign(t) * np.abs(t) ** self.power)

    def derivative(self, t: np.ndarray, order: int) -> np.ndarray:
        return np.asarray((self.power + 1) ** order * np.where(t > 0, t, np.nan) ** (self.power - order))

    def frames(self, span: "Span", name: str) -> tuple[np.ndarray, np.ndarray]:
        self._refuse(span, span.low < -1e-6 * span.least, name, "not go below 0")
        return np.zeros(len(span.low)), np.maximum(span.high, span.least / 16)

    def rescaling(self, shift: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.function(scale), np.zeros(len(scale))

    def widened(self, low: float, high: float, headroom: float) -> tuple[float, float]:
        return -1e-5, headroom ** (0.5 / max(1, self.power))

    def nodes(self, low: float, high: float, count: int) -> np.ndarray:
        finest = max(1e-5 ** (1 / self.power), 1e-10)  # Below this, the function is too small to matter.
        return _dense_near_zero(low, high, count, finest)

    def yardstick(self, t: np.ndarray) -> np.ndarray:
        return np.asarray(1 + 30 / (1 + np.abs(self.function(t)) * 1e4))

    @property
    def mark(self) -> float:
        return self.power


@dataclass(frozen=True)
class Exponential(Ranged):
    """e^z. Each unit's frame ends at the top of its range."""

    def function(self, t: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(t))

    def derivative(self, t: np.ndarray, order: int) -> np.ndarray:
        return self.function(t)

    def frames(self, span: "Span", name: str) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(span.high, np.minimum(span.centre + span.least, span.high + 1)), np.ones(len(span.high))

    def rescaling(self, shift: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp(shift), np.zeros(len(shift))

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        """e^z is e^top e^-t with t = top - z, which levels off."""
        top, scale = self.frames(spans[0], site.layer.name)
        lowering.cascade(site, DECAY, [-scale], [top], np.exp(top), (-0.5, np.inf))

    def widened(self, low: float, high: float, headroom: float) -> tuple[float, float]:
        return -_rounded((1 - low) * headroom**0.5, math.ceil), 1.5 * math.log(headroom)

    def nodes(self, low: float, high: float, count: int) -> np.ndarray:
        return _dense_near_zero(low, high, count, 8.0)

    def yardstick(self, t: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(t) + 0.05)


@dataclass(frozen=True)
class Sine(Ranged):
    """sin z. Each unit's frame starts at the zero nearest to the middle of its range."""

    def function(self, t: np.ndarray) -> np.ndarray:
        return np.asarray(np.sin(t))

    def derivative(self, t: np.ndarray, order: int) -> np.ndarray:
        return np.ones(t.shape)

    def frames(self, span: "Span", name: str) -> tuple[np.ndarray, np.ndarray]:
        half_turns = np.round(span.centre / np.pi)
        return np.pi * half_turns, 1 - 2 * (half_turns % 2)

    def rescaling(self, shift: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(shift)), np.zeros(len(shift))

    def widened(self, low: float, high: float, headroom: float) -> tuple[float, float]:
        reach = _rounded(max(-low, high, 0.5) * headroom**0.25, math.ceil)
        return -reach, reach

    def values_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        crests = np.pi * (np.ceil(low / np.pi - 0.5) + np.array([[0.5], [1.5]]))
        return self.function(np.vstack([low, high, np.minimum(crests, high)]))


@cache
def _falling(power: float) -> Curve:
    """(1 + t)^-p, fitted from the gadgets of the reciprocal."""
    return replace(RECIPROCAL, function=lambda t: (1 + t) ** -power, width=3 / math.sqrt(max(1, power)))


def _dense_near_zero(low: float, high: float, count: int, width: float) -> np.ndarray:
    """Points that are evenly spaced within `width` of 0, and geometrically beyond."""
    return np.asarray(width * np.sinh(np.linspace(math.asinh(low / width), math.asinh(high / width), count)))


def _typical(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.maximum(low, high / WIDEST_RATIO) * high))


def _rounded(value: float, direction: Callable[[float], int]) -> float:
    """To a power of √2."""
    return float(2 ** (direction(2 * math.log2(value)) / 2))
