"""What every primitive offers, and what it is given."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:  # These call the primitives, which call them back.
    from spinloom.xy.checks.bound import Bounding
    from spinloom.xy.compiling.calibration import Span
    from spinloom.xy.compiling.exact import ExactLowering
    from spinloom.xy.compiling.robust import RobustLowering
    from spinloom.xy.network.layers import Layer

EIGHTH = math.pi / 4  # Of a turn: the step between the carriers on ideal hardware.
SWING = 1e-3  # Radians, of the sums that enter kinks and products on ideal hardware. Their errors are of order SWING².
SOURCE_ROUNDING = 2.0**-24  # The source model may compute in float32.


class Site(NamedTuple):
    """A layer, its number in its network, and the numbers of its units."""

    layer: "Layer"
    number: int
    units: slice


@dataclass(frozen=True)
class Interval:
    """Exact values lie in [low, high], and the readings of their spins within `error` of them."""

    low: np.ndarray
    high: np.ndarray
    error: np.ndarray

    def reach(self, centre: np.ndarray | float = 0.0) -> np.ndarray:
        """The farthest that a value or its reading is from the centre."""
        return np.asarray(np.maximum(self.high - centre, centre - self.low) + self.error)


class Primitive(ABC):
    """A function of one or two weighted sums, applied by each unit of a layer."""

    is_fitted = False  # Whether its error on ideal hardware depends on the size of its gadget.
    keeps_whole = False  # Whether whole operands give whole values.
    knobs: tuple[str, ...] = ("swing", "amplitude")  # The fields of a Design that shape it on noisy hardware.

    @abstractmethod
    def respond(self, sums: list[np.ndarray]) -> np.ndarray:
        """The exact values, for each operand's sums shaped (units, samples)."""

    @abstractmethod
    def lower_exactly(self, lowering: "ExactLowering", site: Site, spans: list["Span"]) -> None:
        """Add the layer of a `site` to a `lowering` for ideal hardware. `spans` are its operands' calibrated ranges."""

    @abstractmethod
    def lower_robustly(self, lowering: "RobustLowering", site: Site, spans: list["Span"]) -> None:
        """Add the layer of a `site` to a `lowering` for noise or few bits. `spans` are as for `lower_exactly`."""

    @abstractmethod
    def bound(self, bounding: "Bounding", site: Site) -> Interval:
        """The values and errors of a `site`'s units on ideal hardware, given all earlier ones in `bounding`."""

    def of_units(self, units: np.ndarray) -> "Primitive":
        """The primitive for some of its layer's units, in this order."""
        return self

    def least_spread(self, spans: list["Span"], rough: bool) -> np.ndarray:
        """The half range that units could have even if they stayed quiet, given their operands' `spans`.

        `rough` says that the hardware is not ideal.
        """
        return np.asarray(np.prod([span.least for span in spans], axis=0) / 2)

    def noisy_limits(self, span: "Span", reach: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """How far below and above its centre an operand with this `span` may go on noisy hardware. None for any way.

        `reach` is the usual limit of each unit.
        """
        return -reach, reach

    @property
    def mark(self) -> float:
        """A number that tells primitives of one kind apart."""
        return 0.0
