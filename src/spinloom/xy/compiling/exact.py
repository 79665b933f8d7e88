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
from spinloom.xy.compiling.catalogue import TINY_SWING, exact_gadget
from spinloom.xy.compiling.lowering import Encoding, weighted_sums
from spinloom.xy.graph import SpinGraph
from spinloom.xy.network.activations import CURVES
from spinloom.xy.network.layers import Layer, Network

SWING = 1e-3  # Radians, of the sums that enter kinks and products. Their errors are of order SWING².
GATE_WIDTH = 1.5e-8  # Radians over which a kink is rounded. Rounding errors of 1e-16 grow by its inverse.
PRODUCT_GAIN = 2e-3
HEADROOM = 16  # A value may reach this many times its calibrated radius.
EIGHTH = np.pi / 4


def lower_exactly(network: Network, calibration: Calibration, tolerance: float) -> SpinGraph:
    """Curves get the smallest gadgets that are within the tolerance."""
    return _Lowering(network, calibration, tolerance).graph()


def gate_drive(slope: np.ndarray) -> np.ndarray:
    """The k for which the kink's output has the slopes (1 + k / (1 + 2k)) / 2 and (1 - k / (1 - 2k)) / 2."""
    return np.asarray(2 * (1 - slope) / (1 + slope + np.sqrt((1 + slope) ** 2 + 24 * (1 - slope) ** 2)))


def kink_gain(slope: np.ndarray) -> np.ndarray:
    """dθ_out/dθ on the positive side of a kink."""
    return np.asarray((1 + 3 * gate_drive(slope)) / (2 + 4 * gate_drive(slope)))


class _Lowering:
    def __init__(self, network: Network, calibration: Calibration, tolerance: float) -> None:
        self.network, self.calibration = network, calibration
        self.builder, self.encoding = GraphBuilder(), Encoding.blank(network)
        self.turn = np.zeros(network.n_units, int)  # Each unit's carrier, in eighths of a turn: -1, 0, 1 or 2.
        self.copies: dict[int, np.ndarray] = {}  # For each carrier, each unit's spin on it, or -1.
        self.first_gain = np.ones(network.n_units)  # Of a product's first operand.
        curves = [layer.function for layer in network.layers if layer.function in CURVES]
        self.gadgets = {function: exact_gadget(function, tolerance) for function in curves}

    def graph(self) -> SpinGraph:
        encoding, span = self.encoding, self.calibration.features
        gain = TINY_SWING / span.radius(span.centre)
        spins = self.builder.inputs(np.arange(len(gain)), gain, -gain * span.centre)
        self.builder.watch(spins, 0, HEADROOM * TINY_SWING)
        self._place(slice(len(gain)), spins, 0, gain, span.centre)
        *hidden, (last, outputs) = self.network.placed()
        for (layer, units), spans in zip(hidden, self.calibration.sums, strict=False):
            self.builder.layer = layer.name
            lower = {"identity": self._identity, "kink": self._kink, "product": self._product}
            lower.get(layer.function, self._curve)(layer, units, spans)
        self.builder.layer = last.name
        self._outputs(last, np.arange(self.network.n_units)[outputs], self.calibration.sums[-1][0])
        gadgets = json.dumps({function: gadget.fields() for function, gadget in self.gadgets.items()})
        return self.builder.build(
            encoding.spin[outputs],
            encoding.carrier[outputs],
            1 / encoding.gain[outputs],
            encoding.offset[outputs],
            input_shape=self.network.input_shape,
            record=encoding.record(self.network, gadgets, first_gain=self.first_gain),
        )

    def _identity(self, layer: Layer, units: slice | np.ndarray, spans: list[Span]) -> None:
        gain, centre = TINY_SWING / spans[0].radius(spans[0].centre), spans[0].centre
        (spins,), turn = self._sums(layer, [gain], centre, HEADROOM * TINY_SWING)
        self._place(units, spins, turn, gain, centre)

    def _outputs(self, layer: Layer, units: np.ndarray, span: Span) -> None:
        """An output that only scales one working spin is read off that spin."""
        sums, encoding = layer.operands[0], self.encoding
        first = np.minimum(sums.matrix.indptr[:-1], sums.matrix.nnz - 1)
        direct = (sums.fan_in == 1) & (sums.matrix.indices[first] >= self.network.n_features)
        unit, weight = sums.matrix.indices[first[direct]], sums.matrix.data[first[direct]]
        offset = encoding.offset[unit] * weight + sums.bias[direct]
        self._place(units[direct], encoding.spin[unit], self.turn[unit], encoding.gain[unit] / weight, offset)
        if len(rest := np.flatnonzero(~direct)):
            span = Span(span.low[rest], span.high[rest], span.least[rest])
            self._identity(replace(layer, operands=(sums[rest],)), units[rest], [span])

    def _kink(self, layer: Layer, units: slice, spans: list[Span]) -> None:
        """Twin gates N(u - r) and N(ru - 1) add up to 2i sign(θ) e^{iθ/2}, and neither sum ever vanishes.

        Added to i, that gives a spin whose phase is piecewise linear in θ. Its half sum with u, which is exact,
        levels the negative side. No error of second order is left.
        """
        builder, r, k = self.builder, 1 - GATE_WIDTH, gate_drive(layer.slope)[:, None]
        side = 1 if self._cheapest_turn(layer) <= 0 else -1  # The mirror image of the gadget turns the other way.
        gain = SWING / (spans[0].radius(0) * np.maximum(1, np.abs(layer.slope)))
        (u,), turn = self._sums(layer, [side * gain], 0.0, HEADROOM * SWING)
        gates = [builder.combine(u[:, None], a, -c, turn * EIGHTH) for a, c in ((1, r), (r, 1))]
        bent = builder.combine(np.column_stack(gates), k, 1j * side, turn * EIGHTH)
        spins = builder.combine(np.column_stack([u, bent]), 1)
        self._place(units, spins, turn + side, side * gain * kink_gain(layer.slope), 0.0)

    def _product(self, layer: Layer, units: slice, spans: list[Span]) -> None:
        """With m = N(u₁ + u₂), the real part of 4m - u₁ - u₂ - 2 is -θ₁θ₂."""
        gains = [SWING / span.radius(0) for span in spans]
        operands, turn = self._sums(layer, gains, 0.0, HEADROOM * SWING)
        side = 1 if turn <= 0 else -1
        mean = self.builder.combine(np.column_stack(operands), 1)
        drives, constant = PRODUCT_GAIN * np.array([-1, -1, 4]), side * 1j - 2 * PRODUCT_GAIN
        spins = self.builder.combine(np.column_stack([*operands, mean]), drives, constant, turn * EIGHTH)
        self._place(units, spins, turn + 2 * side, side * PRODUCT_GAIN * gains[0] * gains[1], 0.0)
        self.first_gain[units] = gains[0]

    def _curve(self, layer: Layer, units: slice, spans: list[Span]) -> None:
        gadget = self.gadgets[layer.function]
        (u,), turn = self._sums(layer, [gadget.amplitude], gadget.centre, None)
        self._place(
            units, gadget.wire(self.builder, u[:, None], turn * EIGHTH)[:, -1], turn, gadget.gain, gadget.offset
        )

    def _sums(
        self, layer: Layer, gains: Sequence[np.ndarray | float], centre: np.ndarray | float, limit: float | None
    ) -> tuple[list[np.ndarray], int]:
        """The spins of each operand, watched up to a limit, and the carrier that they share."""
        turn = self._cheapest_turn(layer)
        spin = self._turned(self._sources(layer), turn)
        gain = self.encoding.gain / 2.0 ** np.abs(self.turn - turn)
        encoding = replace(self.encoding, spin=spin, gain=gain)
        operands = [
            weighted_sums(self.builder, encoding, sums, each, centre, turn * EIGHTH)
            for sums, each in zip(layer.operands, gains, strict=True)
        ]
        if limit:
            self.builder.watch(np.concatenate(operands), turn * EIGHTH, limit)
        return operands, turn

    def _sources(self, layer: Layer) -> np.ndarray:
        return np.flatnonzero(np.any([sums.sources(len(self.turn)) for sums in layer.operands], axis=0))

    def _cheapest_turn(self, layer: Layer) -> int:
        units = self._sources(layer)
        return min((0, 1, -1, 2), key=lambda turn: np.abs(self.turn[units] - turn) @ (self._on(turn)[units] < 0))

    def _turned(self, units: np.ndarray, turn: int) -> np.ndarray:
        """Each unit's spin on a carrier. A half sum with a reference turns by π/4 and halves the signal, exactly."""
        for step in (1, -1):
            behind = units[(self._on(turn)[units] < 0) & (np.sign(turn - self.turn[units]) == step)]
            if len(behind):
                sources = self._turned(behind, turn - step)[behind]
                self._on(turn)[behind] = self.builder.combine(sources[:, None], 1, 1, (turn + step) * EIGHTH)
        return self._on(turn)

    def _on(self, turn: int) -> np.ndarray:
        if turn not in self.copies:
            self.copies[turn] = np.full(len(self.turn), -1, np.int32)
        return self.copies[turn]

    def _place(
        self,
        units: slice | np.ndarray,
        spins: np.ndarray,
        turn: np.ndarray | int,
        gain: np.ndarray | float,
        offset: np.ndarray | float,
    ) -> None:
        encoding = self.encoding
        encoding.spin[units], encoding.gain[units], encoding.offset[units] = spins, gain, offset
        self.turn[units], encoding.carrier[units] = turn, turn * EIGHTH
        if isinstance(turn, int):
            self._on(turn)[units] = spins
