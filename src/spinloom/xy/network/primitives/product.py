"""The product of two weighted sums."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spinloom.xy.compiling.fitting import Frame, Target
from spinloom.xy.compiling.gadgets import ROUNDING
from spinloom.xy.network.primitives.base import EIGHTH, SOURCE_ROUNDING, SWING, Interval, Primitive, Site

if TYPE_CHECKING:
    from spinloom.xy.checks.bound import Bounding
    from spinloom.xy.compiling.calibration import Span
    from spinloom.xy.compiling.exact import ExactLowering
    from spinloom.xy.compiling.robust import RobustLowering

GAIN = 2e-3  # Of the output's phase over θ₁θ₂, on ideal hardware.


@dataclass(frozen=True)
class Product(Primitive):
    """x · y."""

    keeps_whole = True
    knobs = ("swing", "amplitude", "reach")

    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        return np.asarray(sums[0] * sums[1])

    def lower_exactly(self, lowering: "ExactLowering", site: Site, spans: list["Span"]) -> None:
        """With m = N(u₁ + u₂), the real part of 4m - u₁ - u₂ - 2 is -θ₁θ₂."""
        turn = lowering.cheapest_turn(site.layer)
        side = 1 if turn <= 0 else -1
        gains = [SWING / span.radius(0) for span in spans]
        operands = lowering.sums(site.layer, turn, gains, swing=SWING)
        mean = lowering.builder.combine(np.column_stack(operands), 1)
        sources = np.column_stack([*operands, mean])
        spins = lowering.builder.combine(sources, GAIN * np.array([-1, -1, 4]), side * 1j - 2 * GAIN, turn * EIGHTH)
        lowering.place(site.units, spins, turn + 2 * side, side * GAIN * gains[0] * gains[1], 0.0)
        lowering.keep(site, first_gain=gains[0])

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        """The gadget suits the layer's sums, since a product is mostly far smaller than its operands allow."""
        sums = lowering.sums[site.number]
        scales = [lowering.design.reach * _noisy_radius(span) for span in spans]
        scaled = [z / scale[:, None] for z, scale in zip(sums, scales, strict=True)]
        factors = [Factor.of(each) for each in scaled]
        peak = _rounded(np.quantile(np.abs(scaled[0] * scaled[1]), 0.998))
        if np.array_equal(sums[0], sums[1]):
            lowering.cascade(site, ProductTarget((factors[0],), peak), scales[:1], size=scales[0] ** 2)
            return
        shifts = [factor.centre * scale for factor, scale in zip(factors, scales, strict=True)]
        widths = [factor.width * scale for factor, scale in zip(factors, scales, strict=True)]
        order = (1, 0) if factors[1].is_positive else (0, 1)
        target = ProductTarget(tuple(factors[k] for k in order), peak)
        lowering.cascade(site, target, widths, shifts, scales[0] * scales[1], order=order)

    def noisy_limits(self, span: "Span", reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reach = np.full(len(reach), 2 * reach.max()) if _is_gate(span) else reach
        return -reach, reach

    def bound(self, bounding: "Bounding", site: Site) -> Interval:
        """With both phases within p, the real part is off by p⁴/4 at most, and the imaginary part, 1, by 6εp."""
        first = bounding.kept(site, "first_gain")
        gains = (first, bounding.gain(site) / (GAIN * first))
        x, y = map(bounding.summed, site.layer.operands, gains)
        phase = np.maximum(gains[0] * x.reach(), gains[1] * y.reach())
        own = (phase**4 / 2 + 32 * ROUNDING / GAIN) / (gains[0] * gains[1])
        own += x.reach() * y.reach() * (7 * GAIN * phase + SOURCE_ROUNDING)
        corners = np.array([a * b for a in (x.low, x.high) for b in (y.low, y.high)])
        error = x.error * y.reach() + y.error * x.reach() + np.where(phase < 1, own, np.inf)
        return Interval(corners.min(axis=0), corners.max(axis=0), error)


PRODUCT = Product()


class Factor(NamedTuple):
    """How an operand is distributed, in units of its radius."""

    is_positive: bool
    spread: float  # Its RMS.

    @classmethod
    def of(cls, scaled: np.ndarray) -> "Factor":
        """That of some `scaled` values, rounded so that layers can share gadgets."""
        return cls(bool(scaled.min() >= 0), _rounded(np.sqrt(np.mean(scaled**2))))

    @property
    def centre(self) -> float:
        """The value at which the operand's spin is on its carrier."""
        return 0.8 * self.spread if self.is_positive else 0.0

    @property
    def width(self) -> float:
        """The distance from the centre at which tan θ is the gadget's amplitude."""
        return 0.6 if self.is_positive else 1.0

    def grid(self, points: int) -> tuple[np.ndarray, np.ndarray]:
        """So many `points`, and the share of the values that lies at each."""
        inner = np.linspace(-0.03 if self.is_positive else -1, 1, points)
        z = 1.2 * np.sinh(1.5 * inner) / np.sinh(1.5)
        return z, np.gradient(z) * (np.exp(-((np.abs(z) / (1.2 * self.spread)) ** 1.4)) + 0.003)


@dataclass(frozen=True)
class ProductTarget(Target):
    """The product of two `factors`, or the square of one, as a gadget sees it. It levels off beyond `peak`."""

    factors: tuple[Factor, ...]
    peak: float

    spare_spins = 1

    @property
    def catalogued_as(self) -> str:
        return "square" if len(self.factors) == 1 else ("product", "gate", "two gates")[self._gates]

    @property
    def frame(self) -> Frame:
        is_positive = len(self.factors) == 1 or self._gates == 2
        return Frame(np.array([0, self.peak]), middle=0.3 * self.peak if is_positive else 0.0)

    def values(self, operands: np.ndarray) -> np.ndarray:
        if len(self.factors) == 1:
            return np.asarray(operands[0] ** 2)
        first, second = (factor.centre + factor.width * t for factor, t in zip(self.factors, operands, strict=True))
        return np.asarray(first * second)

    def grid(self, points: int, is_noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        if len(self.factors) == 1:
            z, share = self.factors[0]._replace(is_positive=False).grid(points)
            return z[None], np.sqrt(share)
        sides, shares = zip(*(factor.grid(round(1.2 * math.sqrt(points)) | 1) for factor in self.factors), strict=True)
        sides = [(z - factor.centre) / factor.width for z, factor in zip(sides, self.factors, strict=True)]
        return np.reshape(np.meshgrid(*sides, indexing="ij"), (2, -1)), np.sqrt(np.outer(*shares)).ravel()

    @property
    def _gates(self) -> int:
        return sum(factor.is_positive for factor in self.factors)


def _is_gate(span: "Span") -> bool:
    """An operand that is never negative is a gate or a weight. One that stayed shut may yet open as far as others."""
    return bool((span.low >= 0).all())


def _noisy_radius(span: "Span") -> np.ndarray:
    radius = span.radius(0)
    return np.maximum(radius, radius.max() / 3) if _is_gate(span) else radius


def _rounded(value: float) -> float:
    """To a power of √2, from 1/8 to 1."""
    return float(2 ** (round(2 * math.log2(min(max(value, 0.125), 1))) / 2))
