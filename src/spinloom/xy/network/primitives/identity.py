"""A weighted sum that is kept in a spin of its own."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from spinloom.xy.compiling.fitting import Frame, Target
from spinloom.xy.network.primitives.base import Interval, Primitive, Site

if TYPE_CHECKING:
    from spinloom.xy.checks.bound import Bounding
    from spinloom.xy.compiling.calibration import Span
    from spinloom.xy.compiling.exact import ExactLowering
    from spinloom.xy.compiling.robust import RobustLowering


class Identity(Primitive):
    """z itself."""

    keeps_whole = True
    knobs = ("swing", "amplitude", "reach", "held_amplitude")

    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        return sums[0]

    def lower_exactly(self, lowering: "ExactLowering", site: Site, spans: list["Span"]) -> None:
        lowering.hold(site.layer, site.units, spans[0])

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        """The sine of a bare spin levels off, which a gadget undoes where there is room for one."""
        span = spans[0]
        if lowering.design.has_room:
            lowering.cascade(site, Line(), [lowering.design.reach * span.radius(span.centre)], [span.centre])
        else:
            lowering.hold(site, span)

    def least_spread(self, spans: list["Span"], rough: bool) -> np.ndarray:
        return spans[0].least

    def bound(self, bounding: "Bounding", site: Site) -> Interval:
        return bounding.summed(site.layer.operands[0], bounding.gain(site), bounding.encoding.offset[site.units])


IDENTITY = Identity()


@dataclass(frozen=True)
class Line(Target):
    """The identity as a gadget for noisy hardware sees it, with an operand within about ±1."""

    @property
    def catalogued_as(self) -> str:
        return "line"

    @property
    def frame(self) -> Frame:
        return Frame(np.ones(1), middle=0.0)

    def values(self, operands: np.ndarray) -> np.ndarray:
        return np.asarray(operands[0])

    def grid(self, points: int, is_noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        z = np.linspace(-1.5, 1.5, points)
        return z[None], np.exp(-2 * z**2) + 0.01
