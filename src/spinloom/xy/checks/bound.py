"""A guaranteed bound on the error of a graph for ideal hardware, for every input in a box.

Each unit carries an interval that holds its exact value, and a bound on how far its spin's reading is from that.
Every step adds the remainder of the expansion that its gadget rests on, and the rounding of both programs.
"""

import json
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from spinloom.xy.compiling.exact import GATE_WIDTH, PRODUCT_GAIN, gate_drive, kink_gain
from spinloom.xy.compiling.gadgets import Gadget
from spinloom.xy.compiling.lowering import Encoding
from spinloom.xy.graph import SpinGraph
from spinloom.xy.network.activations import CURVES
from spinloom.xy.network.layers import Affine, Layer, Network

ROUNDING = 2.0**-53
SOURCE_ROUNDING = 2.0**-24  # The source model may compute in float32.
CELLS = 2**17
CURVATURE = 1e3  # No curve has a larger second derivative in the phase of its operand.


@dataclass(frozen=True)
class _Range:
    """Exact values lie in [low, high], and readings within `error` of them."""

    low: np.ndarray
    high: np.ndarray
    error: np.ndarray

    def reach(self, centre: np.ndarray | float = 0.0) -> np.ndarray:
        """The farthest that a value or its reading is from the centre."""
        return np.asarray(np.maximum(self.high - centre, centre - self.low) + self.error)


def error_bound(graph: SpinGraph, network: Network, low: np.ndarray, high: np.ndarray) -> float:
    """The largest absolute error of any output while low ≤ x ≤ high. Infinite where the argument breaks down."""
    encoding = Encoding.from_record(graph, network)
    gadgets = {name: Gadget.from_fields(fields) for name, fields in json.loads(graph.record.gadgets).items()}
    units = _Range(*np.zeros((3, network.n_units)))
    units.low[: len(low)], units.high[: len(low)] = low, high
    summed = partial(_summed, units, encoding)
    with np.errstate(all="ignore"):
        for layer, place in network.placed():
            gain, offset, sums = np.abs(encoding.gain[place]), encoding.offset[place], layer.operands[0]
            if layer.function == "kink":
                gain = gain / kink_gain(layer.slope)
                found = _kink(layer, summed(sums, gain, 0.0), gain)
            elif layer.function == "product":
                first = graph.record.units["first_gain"][place]
                gains = (first, gain / (PRODUCT_GAIN * first))
                found = _product(summed(sums, gains[0], 0.0), summed(layer.operands[1], gains[1], 0.0), gains)
            elif layer.function == "identity":
                found = summed(sums, gain, offset)
            else:
                gadget = gadgets[layer.function]
                found = _curve(layer, summed(sums, gadget.amplitude, gadget.centre), gadget)
            if not (gain * found.reach(offset) < 1).all():  # Also where an error is infinite or NaN.
                return math.inf
            units.low[place], units.high[place], units.error[place] = found.low, found.high, found.error
    return float(found.error.max())


def _summed(
    units: _Range, encoding: Encoding, sums: Affine, gain: np.ndarray | float, centre: np.ndarray | float
) -> _Range:
    """A sum as read from tan θ or, if its gain is an array, from θ. For a source at the phase p, sin p is within p³/6
    of p, and cos p within p²/2 of 1. A copy on another carrier has a smaller p, and up to 8 times the drive.
    """
    matrix = sums.over(len(units.low))
    size = abs(matrix)
    middle, radius = matrix @ (units.low + units.high) / 2 + sums.bias, size @ (units.high - units.low) / 2
    reach = units.reach(encoding.offset)
    phase, terms = np.abs(encoding.gain) * reach, sums.fan_in + 8
    rounding = terms * ROUNDING * (size @ (8 / np.abs(encoding.gain) + np.abs(encoding.offset)) + 1 / np.abs(gain))
    source_rounding = terms * SOURCE_ROUNDING * (size @ units.reach() + np.abs(sums.bias))
    found = _Range(
        middle - radius, middle + radius, size @ (units.error + reach * phase**2 / 6) + rounding + source_rounding
    )
    cross_talk = np.abs(gain) * (size @ (reach * phase / 2) + rounding)
    error = found.error + found.reach(centre) * np.where(cross_talk < 0.5, cross_talk / (1 - cross_talk), np.inf)
    if np.ndim(gain):
        error += gain**2 * _Range(found.low, found.high, error).reach(centre) ** 3 / 2
    return _Range(found.low, found.high, error)


def _kink(layer: Layer, z: _Range, gain: np.ndarray) -> _Range:
    """The bent spin turns by arg(1 ± q e^{iθ/2}), whose third derivative in θ/2 is at most q(1 + q)/(1 - q)³."""
    q, phase = 2 * np.abs(gate_drive(layer.slope)), gain * z.reach()
    cubic = (phase / 2) ** 3 / 6 * q * (1 + q) / (1 - q) ** 3
    gate = q * (0.25 * GATE_WIDTH / (1 - q) ** 2 + 8 * ROUNDING / GATE_WIDTH / (1 - q))
    own = np.where(phase < 1, (cubic + gate + 16 * ROUNDING) / (2 * gain * kink_gain(layer.slope)), np.inf)
    ends = layer.respond([np.column_stack([z.low, z.high, np.clip(0, z.low, z.high)])])
    return _Range(ends.min(axis=1), ends.max(axis=1), np.maximum(1, np.abs(layer.slope)) * z.error + own)


def _product(x: _Range, y: _Range, gains: tuple[np.ndarray, np.ndarray]) -> _Range:
    """With both phases within p, the real part is off by p⁴/4 at most, and the imaginary part, 1, by 6εp."""
    phase, size = np.maximum(gains[0] * x.reach(), gains[1] * y.reach()), x.reach() * y.reach()
    own = (phase**4 / 2 + 32 * ROUNDING / PRODUCT_GAIN) / (gains[0] * gains[1])
    own += size * (7 * PRODUCT_GAIN * phase + SOURCE_ROUNDING)
    corners = np.array([a * b for a in (x.low, x.high) for b in (y.low, y.high)])
    error = x.error * y.reach() + y.error * x.reach() + np.where(phase < 1, own, np.inf)
    return _Range(corners.min(axis=0), corners.max(axis=0), error)


def _curve(layer: Layer, z: _Range, gadget: Gadget) -> _Range:
    curve = CURVES[layer.function]
    low = np.maximum(z.low, 0) if curve.one_sided else z.low
    steepest = curve.steepest * (1 / np.maximum(0, 1 - z.error) ** 2 if curve.one_sided else 1)  # Steeper below 0.
    own = _gadget_error(layer.function, gadget, (low - z.error).min(), (z.high + z.error).max())
    ends = curve.function(np.array([low, z.high]))
    return _Range(ends.min(axis=0), ends.max(axis=0), steepest * z.error + own + 16 * SOURCE_ROUNDING)


def _gadget_error(function: str, gadget: Gadget, low: float, high: float) -> float:
    """The largest error on a grid of phases with step h, plus h²/8 times a bound on its second derivative.

    For θ = Im log S, |θ'| ≤ |S'|/|S| and |θ''| ≤ |S''|/|S| + (|S'|/|S|)², spin by spin and cell by cell.
    """
    start, stop = np.arctan(gadget.amplitude * (np.array([low, high]) - gadget.centre))
    phase, step = np.linspace(start, stop, CELLS, retstep=True)
    spins, first, second = [np.exp(1j * phase)], [np.ones(CELLS)], [np.zeros(CELLS)]
    for row in gadget.drive:
        drives = row[2 : 2 + len(spins)]
        field, speed = row[0] + 1j * row[1] + drives @ spins, np.abs(drives) @ first
        least = np.maximum(np.abs(field) - abs(step) * speed, 0)
        second.append(np.abs(drives) @ (np.array(second) + np.square(first)) / least + (speed / least) ** 2)
        first.append(speed / least)
        spins.append(field / np.abs(field))
    exact = CURVES[function].function(np.tan(phase) / gadget.amplitude + gadget.centre)
    error = np.abs(gadget.offset + spins[-1].imag / gadget.gain - exact)
    curvature = (second[-1] + first[-1] ** 2) / gadget.gain + CURVATURE
    return float((error + step**2 / 8 * curvature + 64 * ROUNDING * (1 + first[-1]) / gadget.gain).max())
