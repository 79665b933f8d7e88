"""z above 0 and slope · z below: ReLU and its kin, and through them maxima and clipping."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from spinloom.xy.compiling.fitting import Frame, Target
from spinloom.xy.compiling.gadgets import ROUNDING
from spinloom.xy.network.primitives.base import EIGHTH, SWING, Interval, Primitive, Site

if TYPE_CHECKING:
    from spinloom.xy.checks.bound import Bounding
    from spinloom.xy.compiling.calibration import Span
    from spinloom.xy.compiling.exact import ExactLowering
    from spinloom.xy.compiling.robust import RobustLowering

GATE_WIDTH = 1.5e-8  # Radians over which a kink is rounded. Rounding errors of 1e-16 grow by its inverse.


@dataclass(frozen=True, eq=False)
class Kink(Primitive):
    """`slope` holds each unit's own. On noisy hardware all must be equal, since they share one gadget.

    That gadget is best near 0, where most values of an activation are, unless the kink `is_broad`.
    """

    slope: np.ndarray
    is_broad: bool = False

    knobs = ("swing", "amplitude", "reach")

    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        return np.where(sums[0] > 0, sums[0], self.slope[:, None] * sums[0])

    def lower_exactly(self, lowering: "ExactLowering", site: Site, spans: list["Span"]) -> None:
        """Twin gates N(u - r) and N(ru - 1) add up to 2i sign(θ) e^{iθ/2}, and neither sum ever vanishes.

        Added to i, that gives a spin whose phase is piecewise linear in θ. Its half sum with u, which is exact,
        levels the negative side. No error of second order is left.
        """
        builder = lowering.builder
        turn = lowering.cheapest_turn(site.layer)
        carrier = turn * EIGHTH
        side = 1 if turn <= 0 else -1  # The mirror image of the gadget turns the other way.
        gain = SWING / (spans[0].radius(0) * np.maximum(1, np.abs(self.slope)))
        (u,) = lowering.sums(site.layer, turn, [side * gain], swing=SWING)
        r = 1 - GATE_WIDTH
        gates = [builder.combine(u[:, None], a, -c, carrier) for a, c in ((1, r), (r, 1))]
        bent = builder.combine(np.column_stack(gates), self._gate_drive[:, None], 1j * side, carrier)
        spins = builder.combine(np.column_stack([u, bent]), 1)
        lowering.place(site.units, spins, turn + side, side * gain * self._rise, 0.0)

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        span = spans[0]
        if not self.slope.any():  # A ReLU is flat below 0, however far, so that side counts less.
            span = replace(span, low=span.low / 4)
        lowering.cascade(
            site, KinkTarget(float(self.slope[0]), self.is_broad), [lowering.design.reach * span.radius(0)]
        )

    def bound(self, bounding: "Bounding", site: Site) -> Interval:
        """The bent spin turns by arg(1 ± q e^{iθ/2}), whose third derivative in θ/2 is at most q(1 + q)/(1 - q)³."""
        gain = bounding.gain(site) / self._rise
        z = bounding.summed(site.layer.operands[0], gain)
        q = 2 * np.abs(self._gate_drive)
        phase = gain * z.reach()
        cubic = (phase / 2) ** 3 / 6 * q * (1 + q) / (1 - q) ** 3
        gate = q * (0.25 * GATE_WIDTH / (1 - q) ** 2 + 8 * ROUNDING / GATE_WIDTH / (1 - q))
        own = np.where(phase < 1, (cubic + gate + 16 * ROUNDING) / (2 * gain * self._rise), np.inf)
        ends = self.respond([np.column_stack([z.low, z.high, np.clip(0, z.low, z.high)])])
        return Interval(ends.min(axis=1), ends.max(axis=1), np.maximum(1, np.abs(self.slope)) * z.error + own)

    @property
    def keeps_whole(self) -> bool:  # type: ignore[override]
        return not (self.slope % 1).any()

    def of_units(self, units: np.ndarray) -> "Kink":
        return replace(self, slope=self.slope[units])

    def noisy_limits(self, span: "Span", reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (-reach if self.slope.any() else np.full(len(reach), -np.inf)), reach

    @property
    def mark(self) -> float:
        return float(self.slope.sum())

    @property
    def _gate_drive(self) -> np.ndarray:
        """The k for which the output has the slopes (1 + k / (1 + 2k)) / 2 and (1 - k / (1 - 2k)) / 2."""
        slope = self.slope
        return np.asarray(2 * (1 - slope) / (1 + slope + np.sqrt((1 + slope) ** 2 + 24 * (1 - slope) ** 2)))

    @property
    def _rise(self) -> np.ndarray:
        """dθ_out/dθ on the positive side."""
        return np.asarray((1 + 3 * self._gate_drive) / (2 + 4 * self._gate_drive))


@dataclass(frozen=True)
class KinkTarget(Target):
    """A kink as a gadget for noisy hardware sees it, with an operand within about ±1."""

    slope: float = 0.0
    is_broad: bool = False

    @property
    def catalogued_as(self) -> str:
        return "broad kink" if self.is_broad else "kink"

    @property
    def is_like_catalogue(self) -> bool:
        return abs(self.slope) <= 0.35

    @property
    def frame(self) -> Frame:
        """Most values are near 0, and there the cosine should vary least."""
        ends = np.array([0.0, 1.0, -self.slope])
        return Frame(ends, middle=0.3 * (ends.min() + ends.max()))

    def values(self, operands: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(operands[0] > 0, operands[0], self.slope * operands[0]))

    def grid(self, points: int, is_noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.arcsinh(np.array([-2.0 if self.slope else -8.0, 2.0]) / 0.04)
        z = 0.04 * np.sinh(np.linspace(low, high, points))
        density = np.exp(-(z**4)) if self.is_broad else np.exp(-np.abs(z) / 0.25)
        if not self.slope:  # A ReLU must stay flat far below 0.
            density[z < 0] += 2e-3
        return z[None], np.sqrt(density * np.gradient(z))
