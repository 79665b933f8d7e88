"""Lower a Network for hardware with noise or few bits: wide swings, fitted gadgets and a single carrier, 0."""

from dataclasses import dataclass

import numpy as np

from spinloom.xy.builder import GraphBuilder
from spinloom.xy.compiling.calibration import Calibration, Span
from spinloom.xy.compiling.catalogue import LARGEST_ROBUST, robust_gadget
from spinloom.xy.compiling.fitting import Goal
from spinloom.xy.compiling.lowering import Encoding, weighted_sums
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.network.activations import CURVES
from spinloom.xy.network.layers import Layer, Network

HEADROOM = 3.0  # A weighted sum may reach this many times its calibrated radius; its gadget levels off on the way.
INPUT_HEADROOM = 1.5


@dataclass(frozen=True)
class Design:
    """The choices that trade noise, which wide swings overcome, against distortion and cross-talk, which they cause."""

    input_swing: float  # θ at the ends of a feature's range.
    swing: float  # The largest sin θ of a gadget's output.
    amplitude: float  # tan θ of a gadget's operand, at one radius or one width.
    held_amplitude: float  # tan θ at the radius of a sum that enters no gadget.
    output_amplitude: float
    reach: float = 1.0  # The radius for which a kink is built, as a multiple of the calibrated one.
    gadget_spins: int = LARGEST_ROBUST
    mirrors: bool = True  # Two input spins for each feature.
    shared_outputs: bool = True  # Outputs of like size share one scale.


def lower_robustly(
    network: Network,
    calibration: Calibration,
    hardware: Hardware,
    design: Design,
    sample: tuple[np.ndarray, list[list[np.ndarray]]],
) -> SpinGraph:
    """The graph with exact couplings. `sample`, what `network.evaluate` gives for a few rows, sets each spin's mean."""
    return _Lowering(network, calibration, hardware, design, *sample).graph()


@dataclass
class _Lowering:
    network: Network
    calibration: Calibration
    hardware: Hardware
    design: Design
    values: np.ndarray
    sums: list[list[np.ndarray]]

    def __post_init__(self) -> None:
        self.builder, self.encoding = GraphBuilder(), Encoding.blank(self.network)

    def graph(self) -> SpinGraph:
        self._inputs()
        *hidden, (last, outputs) = self.network.placed()
        for index, (layer, units) in enumerate(hidden):
            self.builder.layer = layer.name
            # Half the units are mirror images, so that their cosines, the cross-talk, cancel in the next sum.
            polarity = np.random.default_rng(index).choice([-1.0, 1.0], len(layer))
            (self._identity if layer.function == "identity" else self._gadget)(index, units, polarity)
        self.builder.layer = last.name
        return self._outputs(outputs)

    def _inputs(self) -> None:
        span, features, swing = self.calibration.features, slice(self.network.n_features), self.design.input_swing
        radius, index = span.radius(span.centre), np.arange(self.network.n_features)
        scaled, scale = (self.values[features] - span.centre[:, None]) / radius[:, None], swing / radius
        spins = self.builder.inputs(index, scale, -scale * span.centre)
        self.builder.watch(spins, 0, swing * _input_headroom(scaled))
        seen = np.exp(1j * swing * scaled)
        if self.design.mirrors:
            self.encoding.partner_spin[features] = self.builder.inputs(index, -scale, scale * span.centre)
            self.encoding.share[features], seen = 0.5, 1j * seen.imag
        self._place(features, spins, seen, swing, radius, 1.0)

    def _identity(self, index: int, units: slice, polarity: np.ndarray) -> None:
        span, amplitude = self.calibration.sums[index][0], self.design.held_amplitude
        radius = span.radius(span.centre)
        spins, scaled = self._operands(index, polarity * amplitude, span.centre, [radius])
        self._place(units, spins[:, 0], np.exp(1j * np.arctan(amplitude * scaled[0])), amplitude, radius, polarity)

    def _gadget(self, index: int, units: slice, polarity: np.ndarray) -> None:
        layer, design, hardware = self.network.layers[index], self.design, self.hardware
        conditions = gadget_noise(hardware), hardware.min_margin, may_pair(hardware)
        goal = Goal(layer.function, design.swing, design.amplitude, float(layer.slope[0]), *conditions)
        gadget = robust_gadget(goal, design.gadget_spins, hardware.coupling_bits)
        radii = [_radius(layer, span, design.reach) for span in self.calibration.sums[index]]
        operands, scaled = self._operands(index, polarity * gadget.amplitude, np.full(len(layer), gadget.centre), radii)
        partners, spins = gadget.wire(self.builder, operands, 0.0, polarity).T[-2:]
        self.encoding.partner_spin[units], self.encoding.share[units] = partners, gadget.share
        output = gadget.output(scaled.reshape(len(radii), -1) + gadget.centre).reshape(len(layer), -1)
        self._place(units, spins, output, gadget.gain, np.prod(radii, axis=0), polarity)

    def _outputs(self, units: slice) -> SpinGraph:
        """Outputs are read as phases, not sines. Those that share a scale share an offset too."""
        encoding, amplitude = self.encoding, self.design.output_amplitude
        span = self.calibration.sums[-1][0]
        centre, radius = _shared_range(span) if self.design.shared_outputs else (span.centre, span.radius(span.centre))
        spins, scaled = self._operands(-1, amplitude, centre, [radius])
        self._place(units, spins[:, 0], 1j * np.arctan(amplitude * scaled[0]), amplitude, radius, 1.0)
        if np.ptp(radius) == np.ptp(centre) == 0:
            encoding.offset[units] = encoding.offset[units].mean()
        readout = encoding.spin[units], 0.0, 1 / encoding.gain[units], encoding.offset[units]
        return self.builder.build(*readout, input_shape=self.network.input_shape, record=encoding.record(self.network))

    def _operands(
        self, index: int, amplitude: np.ndarray | float, centre: np.ndarray, radii: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Spins with tan θ = amplitude · x, shaped (units, operands), and x = (z - centre) / radius in the sample."""
        layer, spins, scaled = self.network.layers[index], [], []
        for sums, span, z, radius in zip(
            layer.operands, self.calibration.sums[index], self.sums[index], radii, strict=True
        ):
            spins.append(weighted_sums(self.builder, self.encoding, sums, amplitude / radius, centre))
            _watch(self.builder, layer, spins[-1], amplitude / radius, HEADROOM * span.radius(centre))
            scaled.append((z - centre[:, None]) / radius[:, None])
        return np.column_stack(spins), np.array(scaled)

    def _place(
        self,
        units: slice,
        spins: np.ndarray,
        seen: np.ndarray,
        nominal_gain: float,
        radius: np.ndarray,
        polarity: np.ndarray | float,
    ) -> None:
        """Record the line that best gives the units' values from the sines `seen` in the sample, one slope for all."""
        encoding, values, sine = self.encoding, self.values[units], seen.imag
        swings, prior = sine - sine.mean(axis=1, keepdims=True), 1e-6 * sine.size * nominal_gain**2
        slope = (np.vdot(swings, values / radius[:, None]) + prior / nominal_gain) / (np.vdot(swings, swings) + prior)
        encoding.spin[units], encoding.gain[units] = spins, polarity / (slope * radius)
        encoding.offset[units] = values.mean(axis=1) - slope * radius * sine.mean(axis=1)
        encoding.cosine[units] = seen.real.mean(axis=1)


def may_pair(hardware: Hardware) -> bool:
    """Two spins for a value double the couplings that read it, which is too dear where fan-in is limited."""
    return hardware.max_fan_in is None


def gadget_noise(hardware: Hardware) -> tuple[float, float, float]:
    """The hardware's flaws as a fit sees them. A relative error ε in the couplings turns a spin by about ε / 2m."""
    rounding = 0.05 / (hardware.coupling_steps + 1) if hardware.coupling_steps else 0.0
    return (
        max(hardware.phase_noise, hardware.pump_error, 1e-6),
        hardware.drive_noise,
        float(np.linalg.norm([hardware.coupling_disorder / 2, rounding, hardware.detuning_spread / hardware.rate])),
    )


def _input_headroom(scaled: np.ndarray) -> np.ndarray | float:
    """In radii. Features that crowd the ends of their ranges are bounded; others get room for six deviations."""
    if np.mean(np.abs(scaled) > 0.8) > 0.1:
        return INPUT_HEADROOM
    return np.asarray(np.clip(np.abs(scaled.mean(axis=1)) + 6 * scaled.std(axis=1), INPUT_HEADROOM, HEADROOM))


def _radius(layer: Layer, span: Span, reach: float) -> np.ndarray:
    """The value of a sum that its gadget takes as 1. A ReLU is flat below 0, however far, so that side counts less."""
    if layer.function in CURVES:
        return np.ones(len(layer))
    if layer.function == "kink" and not layer.slope.any():
        span = Span(span.low / 4, span.high, span.least)
    return np.asarray(reach * span.radius(0))


def _shared_range(span: Span) -> tuple[np.ndarray, np.ndarray]:
    """Outputs of like size share one scale, so that its distortion cannot change which is largest."""
    centre, radius = (span.low.min() + span.high.max()) / 2, (span.high.max() - span.low.min()) / 2
    own = span.radius(span.centre)
    if 0 < radius < 8 * np.sort(own)[len(own) // 4]:
        return np.full(len(own), centre), np.full(len(own), radius)
    return span.centre, own


def _watch(builder: GraphBuilder, layer: Layer, spins: np.ndarray, gain: np.ndarray, limit: np.ndarray) -> None:
    if layer.function in CURVES:
        return
    high = np.arctan(np.abs(gain) * limit)
    low = np.full(len(high), -np.pi) if layer.function == "kink" and not layer.slope.any() else -high
    builder.watch(spins, np.sign(gain) * (high + low) / 2, (high - low) / 2)
