"""Smooth curves that level off. Every smooth activation is built from these, kinks and products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from spinloom.xy.compiling.catalogue import exact_gadget
from spinloom.xy.compiling.fitting import Frame, Target
from spinloom.xy.network.primitives.base import EIGHTH, SOURCE_ROUNDING, Interval, Primitive, Site

if TYPE_CHECKING:
    from spinloom.xy.checks.bound import Bounding
    from spinloom.xy.compiling.calibration import Span
    from spinloom.xy.compiling.exact import ExactLowering
    from spinloom.xy.compiling.robust import RobustLowering

CURVATURE = 1e3  # No curve has a larger second derivative in the phase of its operand.


@dataclass(frozen=True)
class Curve(Primitive, Target):
    """A monotonic function that levels off, so that one gadget serves for arguments of any size."""

    name: str
    function: Callable[[np.ndarray], np.ndarray]
    width: float  # Most of its change lies within this distance of 0.
    steepest: float  # No slope is larger.
    one_sided: bool = False  # Its argument is never negative.

    is_fitted = True

    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        return self.function(sums[0])

    def lower_exactly(self, lowering: "ExactLowering", site: Site, spans: list["Span"]) -> None:
        gadget = lowering.gadgets[self.name] = exact_gadget(self, lowering.tolerance)
        turn = lowering.cheapest_turn(site.layer)
        (u,) = lowering.sums(site.layer, turn, [gadget.amplitude], gadget.centre)
        spins = gadget.wire(lowering.builder, u[:, None], turn * EIGHTH)
        lowering.place(site.units, spins[:, -1], turn, gadget.gain, gadget.offset)

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        lowering.cascade(site, self, [np.ones(len(site.layer))])

    def bound(self, bounding: "Bounding", site: Site) -> Interval:
        gadget = bounding.gadgets[self.name]
        z = bounding.summed(site.layer.operands[0], gadget.amplitude, gadget.centre)
        low = np.maximum(z.low, 0) if self.one_sided else z.low
        steepest = self.steepest * (1 / np.maximum(0, 1 - z.error) ** 2 if self.one_sided else 1)  # Steeper below 0.
        ends = np.arctan(
            gadget.amplitude * (np.array([(low - z.error).min(), (z.high + z.error).max()]) - gadget.centre)
        )
        own = gadget.error_bound(self.function, np.linspace(ends[0], ends[1], 2**17), CURVATURE)
        values = self.function(np.array([low, z.high]))
        return Interval(values.min(axis=0), values.max(axis=0), steepest * z.error + own + 16 * SOURCE_ROUNDING)

    def least_spread(self, spans: list["Span"], rough: bool) -> np.ndarray:
        """A gadget's noise is a share of the curve's whole range, however little of that is used."""
        return np.asarray(np.clip(super().least_spread(spans, rough), 0.5 if rough else 0, 1))

    def noisy_limits(self, span: "Span", reach: np.ndarray) -> None:
        return None

    @property
    def catalogued_as(self) -> str:
        return self.name

    @property
    def frame(self) -> Frame:
        ends = self.function(np.array([0.0 if self.one_sided else -1e3, 1e3]))
        return Frame(ends, ends.mean(), self.width, centre=0.5 * self.width if self.one_sided else 0.0)

    def values(self, operands: np.ndarray) -> np.ndarray:
        return self.function(operands[0])

    def grid(self, points: int, is_noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        start = -1.57
        if self.one_sided:  # Reach a little below 0, where errors and noise can take the argument.
            start = -0.1 if is_noisy else -0.002
        return self.width * np.tan(np.linspace(start, 1.57, points))[None], np.ones(points)


TANH = Curve("tanh", np.tanh, 2.0, 1.0)
ERF = Curve("erf", lambda z: scipy.special.erf(z), 1.5, 1.13)
GELU_GATE = Curve("gelu gate", lambda z: np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)), 2.0, 0.8)
MISH_GATE = Curve("mish gate", lambda z: np.tanh(np.logaddexp(0, z)), 2.5, 0.36)
DECAY = Curve("decay", lambda t: np.exp(-t), 2.0, 1.0, one_sided=True)
RECIPROCAL = Curve("reciprocal", lambda t: 1 / (1 + t), 3.0, 1.0, one_sided=True)
SOFTPLUS_TAIL = Curve("softplus tail", lambda t: np.logaddexp(0, -t), 2.0, 0.5, one_sided=True)
CURVES = (TANH, ERF, GELU_GATE, MISH_GATE, DECAY, RECIPROCAL, SOFTPLUS_TAIL)
