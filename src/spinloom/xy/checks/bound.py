"""A guaranteed bound on the error of a graph for ideal hardware, for every input in a box.

Each unit carries an interval that holds its exact value, and a bound on how far its spin's reading is from that.
Every step adds the remainder of the expansion that its gadget rests on, and the rounding of both programs.
"""

import json
import math

import numpy as np

from spinloom.xy.compiling.gadgets import ROUNDING, Gadget
from spinloom.xy.compiling.lowering import Encoding
from spinloom.xy.graph import SpinGraph
from spinloom.xy.network.layers import Affine, Network
from spinloom.xy.network.primitives.base import SOURCE_ROUNDING, Interval, Site


def error_bound(graph: SpinGraph, network: Network, low: np.ndarray, high: np.ndarray) -> float:
    """The largest absolute error of any output of a `graph` against its `network`, while `low` ≤ x ≤ `high`.

    The corners are flat samples. For tokens the bound covers every sample. It is infinite where the argument fails.
    """
    if network.tokens:
        low = np.zeros(network.n_features)
        high = network.possible_tokens
    bounding = Bounding(graph, network)
    units = bounding.units
    units.low[: len(low)] = low
    units.high[: len(low)] = high
    with np.errstate(all="ignore"):
        for site in network.sites():
            found = site.layer.primitive.bound(bounding, site)
            phase = bounding.gain(site) * found.reach(bounding.encoding.offset[site.units])
            if not (phase < 1).all():  # Also where an error is infinite or NaN.
                return math.inf
            units.low[site.units] = found.low
            units.high[site.units] = found.high
            units.error[site.units] = found.error
    return float(found.error.max())


class Bounding:
    """What a primitive needs to bound its layer: earlier units' intervals, and how a `graph` holds a `network`."""

    def __init__(self, graph: SpinGraph, network: Network) -> None:
        self.encoding = Encoding.from_record(graph, network)
        self.gadgets = {name: Gadget.from_fields(fields) for name, fields in json.loads(graph.record.gadgets).items()}
        self.units = Interval(*np.zeros((3, network.n_units)))
        self._kept = graph.record.units

    def gain(self, site: Site) -> np.ndarray:
        """The size of the gain of each unit of a `site`, in radians for each unit of its value."""
        return np.asarray(np.abs(self.encoding.gain[site.units]))

    def kept(self, site: Site, name: str) -> np.ndarray:
        """What the lowering saved under a `name`, for each unit of a `site`."""
        return self._kept[name][site.units]

    def summed(self, sums: Affine, gain: np.ndarray | float, centre: np.ndarray | float = 0.0) -> Interval:
        """The `sums`, as read from spins with tan θ = `gain` · (z - `centre`): from θ itself if the gain is an array.

        For a source at the phase p, sin p is within p³/6 of p, and cos p within p²/2 of 1. A copy on another carrier
        has a smaller p, and up to 8 times the drive.
        """
        read = sums.matrix.indices
        weights = sums.matrix.data
        sources = Interval(self.units.low[read], self.units.high[read], self.units.error[read])
        source_gain = np.abs(self.encoding.gain[read])
        offset = self.encoding.offset[read]

        def total(values: np.ndarray) -> np.ndarray:
            return sums.weighed(np.abs(weights) * values)

        middle = sums.weighed(weights * (sources.low + sources.high) / 2) + sums.bias
        radius = total(sources.high - sources.low) / 2
        reach = sources.reach(offset)
        phase = source_gain * reach
        terms = sums.fan_in + 8
        rounding = terms * ROUNDING * (total(8 / source_gain + np.abs(offset)) + 1 / np.abs(gain))
        source_rounding = terms * SOURCE_ROUNDING * (total(sources.reach()) + np.abs(sums.bias))
        error = total(sources.error + reach * phase**2 / 6) + rounding + source_rounding
        found = Interval(middle - radius, middle + radius, error)
        cross_talk = np.abs(gain) * (total(reach * phase / 2) + rounding)
        error = error + found.reach(centre) * np.where(cross_talk < 0.5, cross_talk / (1 - cross_talk), np.inf)
        if np.ndim(gain):
            error += gain**2 * Interval(found.low, found.high, error).reach(centre) ** 3 / 2
        return Interval(found.low, found.high, error)
