"""Lower a Network for ideal hardware, where signals can be so small that closed forms are all but exact.

A kink turns its carrier by π/4 and a product by π/2. A weighted sum needs all its units on one carrier, so those on
another get a copy that is turned back.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spinloom.xy.builder import GraphBuilder
from spinloom.xy.compiling.calibration import Calibration, Span
from spinloom.xy.compiling.catalogue import TINY_SWING
from spinloom.xy.compiling.gadgets import Gadget
from spinloom.xy.compiling.lowering import Encoding, weighted_sums
from spinloom.xy.graph import SpinGraph
from spinloom.xy.network.layers import Layer, Network
from spinloom.xy.network.primitives.base import EIGHTH, Site

HEADROOM = 16  # A value may reach this many times its calibrated radius.
TURNS = (0, 1, -1, 2)  # The carriers in use, in eighths of a turn.


def lower_exactly(network: Network, calibration: Calibration, tolerance: float) -> SpinGraph:
    """The graph of a `network` with the ranges of a `calibration`.

    Fitted primitives get the smallest gadgets whose error, in the units of their function, is within the `tolerance`.
    """
    return ExactLowering(network, calibration, tolerance).graph()


class ExactLowering:
    """A graph in the making, to which each primitive adds its layer. The arguments are those of `lower_exactly`."""

    def __init__(self, network: Network, calibration: Calibration, tolerance: float) -> None:
        self.tolerance = tolerance
        self.builder = GraphBuilder()
        self.gadgets: dict[str, Gadget] = {}  # The fitted ones, which the graph's record keeps for the bound.
        self._network = network
        self._calibration = calibration
        self._encoding = Encoding.blank(network)
        self._turn = np.zeros(network.n_units, int)
        self._copies = {turn: np.full(network.n_units, -1, np.int32) for turn in TURNS}  # Each unit's spin, or -1.
        self._copy_gain = np.ones(network.n_units)  # Of the copies that the present layer reads.
        self._kept: dict[str, np.ndarray] = {}

    def graph(self) -> SpinGraph:
        """Wire the inputs, every layer and the outputs."""
        network = self._network
        encoding = self._encoding
        span = self._calibration.features
        gain = TINY_SWING / span.radius(span.centre)
        spins = self.builder.inputs(np.arange(len(gain)), gain, -gain * span.centre)
        self.builder.watch(spins, 0, HEADROOM * TINY_SWING)
        self.place(slice(len(gain)), spins, 0, gain, span.centre)
        *hidden, last = network.sites()
        for site, spans in zip(hidden, self._calibration.sums, strict=False):
            self.builder.layer = site.layer.name
            site.layer.primitive.lower_exactly(self, site, spans)
        self.builder.layer = last.layer.name
        self._outputs(last, self._calibration.sums[-1][0])
        gadgets = json.dumps({name: gadget.fields() for name, gadget in self.gadgets.items()})
        return self.builder.build(
            encoding.spin[last.units],
            encoding.carrier[last.units],
            1 / encoding.gain[last.units],
            encoding.offset[last.units],
            input_shape=network.input_shape,
            input_vocabulary=network.vocabulary,
            record=encoding.record(network, gadgets, **self._kept),
        )

    def cheapest_turn(self, layer: Layer) -> int:
        """The carrier, in eighths of a turn, on which the sums of a `layer` need the fewest new copies of units."""
        units = layer.sources
        return min(TURNS, key=lambda turn: np.abs(self._turn[units] - turn) @ (self._copies[turn][units] < 0))

    def sums(
        self,
        layer: Layer,
        turn: int,
        gains: Sequence[np.ndarray | float],
        centre: np.ndarray | float = 0.0,
        swing: float | None = None,
    ) -> list[np.ndarray]:
        """For each operand z of a `layer`, add spins with tan(θ - carrier) = gain · (z - `centre`), and return them.

        The carrier is `turn` eighths of a turn, and `gains` has an entry for each operand. If the spins' calibrated
        `swing` is given, in radians, rows that take them far beyond it are flagged.
        """
        units = layer.sources
        self._copy_gain[units] = self._encoding.gain[units] / 2.0 ** np.abs(self._turn[units] - turn)
        encoding = replace(self._encoding, spin=self._turned(units, turn), gain=self._copy_gain)
        operands = [
            weighted_sums(self.builder, encoding, sums, gain, centre, turn * EIGHTH)
            for sums, gain in zip(layer.operands, gains, strict=True)
        ]
        if swing:
            self.builder.watch(np.concatenate(operands), turn * EIGHTH, HEADROOM * swing)
        return operands

    def hold(self, layer: Layer, units: slice | np.ndarray, span: Span) -> None:
        """Keep each sum of a `layer` in one spin, as the given `units`. `span` holds the sums' ranges."""
        turn = self.cheapest_turn(layer)
        gain = TINY_SWING / span.radius(span.centre)
        (spins,) = self.sums(layer, turn, [gain], span.centre, TINY_SWING)
        self.place(units, spins, turn, gain, span.centre)

    def place(
        self,
        units: slice | np.ndarray,
        spins: np.ndarray,
        turn: np.ndarray | int,
        gain: np.ndarray | float,
        offset: np.ndarray | float,
    ) -> None:
        """Record that `units` are `offset` + sin(θ - carrier) / `gain` at their `spins`, on the carrier `turn`."""
        self._encoding.spin[units] = spins
        self._encoding.gain[units] = gain
        self._encoding.offset[units] = offset
        self._encoding.carrier[units] = turn * EIGHTH
        self._turn[units] = turn
        if isinstance(turn, int):
            self._copies[turn][units] = spins

    def keep(self, site: Site, **values: np.ndarray | float) -> None:
        """Save named `values`, one for each unit of a `site`, which its bound will need."""
        for name, value in values.items():
            if name not in self._kept:
                self._kept[name] = np.ones(self._network.n_units)
            self._kept[name][site.units] = value

    def _outputs(self, site: Site, span: Span) -> None:
        """An output that only scales one working spin is read off that spin."""
        sums = site.layer.operands[0]
        encoding = self._encoding
        units = np.arange(site.units.start, site.units.stop)
        first = np.minimum(sums.matrix.indptr[:-1], sums.matrix.nnz - 1)
        direct = (sums.fan_in == 1) & (sums.matrix.indices[first] >= self._network.n_features)
        unit = sums.matrix.indices[first[direct]]
        weight = sums.matrix.data[first[direct]]
        offset = encoding.offset[unit] * weight + sums.bias[direct]
        self.place(units[direct], encoding.spin[unit], self._turn[unit], encoding.gain[unit] / weight, offset)
        if len(rest := np.flatnonzero(~direct)):
            self.hold(site.layer[rest], units[rest], span[rest])

    def _turned(self, units: np.ndarray, turn: int) -> np.ndarray:
        """Each unit's spin on a carrier. A half sum with a reference turns by π/4 and halves the signal, exactly."""
        spins = self._copies[turn]
        for step in (1, -1):
            behind = units[(spins[units] < 0) & (np.sign(turn - self._turn[units]) == step)]
            if len(behind):
                sources = self._turned(behind, turn - step)[behind]
                spins[behind] = self.builder.combine(sources[:, None], 1, 1, (turn + step) * EIGHTH)
        return spins
