"""The product of two weighted sums."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from spinloom.xy.compiling.fitting import Frame, Target
from spinloom.xy.compiling.gadgets import ROUNDING
from spinloom.xy.network.primitives.base import SOURCE_ROUNDING, SWING, Interval, Primitive, Site

if TYPE_CHECKING:
    from spinloom.xy.checks.bound import Bounding
    from spinloom.xy.compiling.calibration import Span
    from spinloom.xy.compiling.exact import ExactLowering
    from spinloom.xy.compiling.robust import RobustLowering

GAIN = 2e-3  # Of the output's phase over θ₁θ₂, on ideal hardware.


@dataclass(frozen=True)
class Product(Primitive, Target):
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
        spins = lowering.builder.combine(sources, GAIN * np.array([-1, -1, 4]), side * 1j - 2 * GAIN, turn * np.pi / 4)
        lowering.place(site.units, spins, turn + 2 * side, side * GAIN * gains[0] * gains[1], 0.0)
        lowering.keep(site, first_gain=gains[0])

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        lowering.cascade(site, self, [lowering.design.reach * span.radius(0) for span in spans])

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

    @property
    def catalogued_as(self) -> str:
        return "product"

    @property
    def frame(self) -> Frame:
        return Frame(np.ones(1), middle=0.0)

    def values(self, operands: np.ndarray) -> np.ndarray:
        return self.respond(list(operands))

    def grid(self, points: int, is_noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        side = np.linspace(-1.2, 1.2, round(np.sqrt(points)) | 1)
        operands = np.reshape(np.meshgrid(side, side), (2, -1))
        return operands, np.exp(-(operands**2).sum(axis=0) / 1.5)


PRODUCT = Product()
