"""A weighted sum that is kept in a spin of its own."""

from typing import TYPE_CHECKING

import numpy as np

from spinloom.xy.network.primitives.base import Interval, Primitive, Site

if TYPE_CHECKING:
    from spinloom.xy.checks.bound import Bounding
    from spinloom.xy.compiling.calibration import Span
    from spinloom.xy.compiling.exact import ExactLowering
    from spinloom.xy.compiling.robust import RobustLowering


class Identity(Primitive):
    knobs = ("held_amplitude",)

    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        return sums[0]

    def lower_exactly(self, lowering: "ExactLowering", site: Site, spans: list["Span"]) -> None:
        lowering.hold(site.layer, site.units, spans[0])

    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        lowering.hold(site, spans[0])

    def bound(self, bounding: "Bounding", site: Site) -> Interval:
        return bounding.summed(site.layer.operands[0], bounding.gain(site), bounding.encoding.offset[site.units])


IDENTITY = Identity()
