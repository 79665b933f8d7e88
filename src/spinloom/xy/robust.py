"""Lower a Network for hardware with noise or few bits: wide swings, fitted gadgets and a single carrier, 0."""

from dataclasses import dataclass

import numpy as np

from spinloom.xy.activations import CURVES
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.calibration import Calibration, Span
from spinloom.xy.catalogue import LARGEST_ROBUST, robust_gadget
from spinloom.xy.fitting import Goal
from spinloom.xy.graph import SpinGraph
from spinloom.xy.hardware import Hardware
from spinloom.xy.lowering import Encoding, weighted_sums
from spinloom.xy.network import Layer, Network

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


class RobustLowering:
    """Builds the graph for one design after another. A few samples give the mean of each spin."""

    def __init__(self, network: Network, calibration: Calibration, hardware: Hardware, rows: np.ndarray) -> None:
        self.network, self.calibration, self.hardware = network, calibration, hardware
        self.values, self.sums = network.evaluate(rows)

    def graph(self, design: Design) -> SpinGraph:
        """The graph with exact couplings."""
        builder, encoding = GraphBuilder(), Encoding.blank(self.network)
        self._inputs(builder, encoding, design)
        for index, (layer, units) in enumerate(self.network.placed()):
            builder.layer, spans = layer.name, self.calibration.sums[index]
            is_last = index == len(self.network.layers) - 1
            if layer.function == "identity":
                centre, radius = _shared_range(spans[0]) if is_last else (spans[0].centre, None)
                radii = [spans[0].radius(centre) if radius is None else radius]
                amplitude = design.output_amplitude if is_last else design.held_amplitude
                gadget, shift = None, 0.0
            else:
                gadget = robust_gadget(self._goal(layer, design), design.gadget_spins, self.hardware.coupling_bits)
                centre, radii = np.zeros(len(layer)), [_radius(layer, span, design.reach) for span in spans]
                amplitude, shift = gadget.amplitude, gadget.centre
            # Half the units are mirror images, so that their cosines, the cross-talk, cancel in the next sum.
            polarity = np.ones(len(layer)) if is_last else np.random.default_rng(index).choice([-1.0, 1.0], len(layer))
            operands = []
            for sums, span, radius in zip(layer.operands, spans, radii, strict=True):
                gain = polarity * amplitude / radius
                operands.append(weighted_sums(builder, encoding, sums, gain, centre + shift * radius))
                _watch(builder, layer, operands[-1], gain, HEADROOM * span.radius(centre))
            scaled = np.array(
                [(z - centre[:, None]) / r[:, None] for z, r in zip(self.sums[index], radii, strict=True)]
            )
            if gadget is None:
                spins, phase = operands[0], np.arctan(amplitude * scaled[0])
                sine, cosine, nominal = phase if is_last else np.sin(phase), np.cos(phase), amplitude
            else:
                partners, spins = gadget.wire(builder, np.column_stack(operands), 0.0, polarity).T[-2:]
                encoding.partner_spin[units], encoding.share[units] = partners, gadget.share
                output = gadget.output(scaled.reshape(len(scaled), -1)).reshape(scaled[0].shape)
                sine, cosine, nominal = output.imag, output.real, gadget.gain
            gain, offset = _regression(self.values[units], sine, nominal, np.prod(radii, axis=0), is_last)
            encoding.spin[units], encoding.gain[units], encoding.offset[units] = spins, polarity * gain, offset
            encoding.cosine[units] = cosine.mean(axis=1)
        shape, notes = self.network.input_shape, encoding.notes(self.network)
        return builder.build(spins, 0.0, 1 / gain, offset, input_shape=shape, notes=notes)

    def _inputs(self, builder: GraphBuilder, encoding: Encoding, design: Design) -> None:
        span, features = self.calibration.features, np.arange(self.network.n_features)
        values, radius = self.values[features], span.radius(span.centre)
        scale = design.input_swing / radius
        encoding.spin[features] = builder.inputs(features, scale, -scale * span.centre)
        tails = np.abs(values.mean(axis=1) - span.centre) + 6 * values.std(axis=1)  # Room for a normal distribution,
        at_ends = np.mean(np.abs(values - span.centre[:, None]) > 0.8 * radius[:, None]) > 0.1  # if it may be one.
        limit = INPUT_HEADROOM * radius if at_ends else np.clip(tails, INPUT_HEADROOM * radius, HEADROOM * radius)
        builder.watch(encoding.spin[features], 0, scale * limit)
        phase = scale[:, None] * (values - span.centre[:, None])
        encoding.gain[features], encoding.offset[features] = _regression(
            values, np.sin(phase), design.input_swing, radius
        )
        encoding.cosine[features] = 0 if design.mirrors else np.cos(phase).mean(axis=1)
        if design.mirrors:
            encoding.partner_spin[features] = builder.inputs(features, -scale, scale * span.centre)
            encoding.share[features] = 0.5

    def _goal(self, layer: Layer, design: Design) -> Goal:
        noise = gadget_noise(self.hardware)
        return Goal(
            layer.function,
            design.swing,
            design.amplitude,
            float(layer.slope[0]),
            noise,
            self.hardware.min_margin,
            may_pair(self.hardware),
        )


def may_pair(hardware: Hardware) -> bool:
    """Two spins for a value double the couplings that read it, which is too dear where fan-in is limited."""
    return hardware.max_fan_in is None


def gadget_noise(hardware: Hardware) -> tuple[float, float, float]:
    """The hardware's flaws as a fit sees them. A relative error ε in the couplings turns a spin by about ε / 2m."""
    rounding = 0.1 / 2**hardware.coupling_bits if hardware.coupling_bits else 0.0
    return (
        max(hardware.phase_noise, 1e-6),
        hardware.drive_noise,
        float(np.hypot(hardware.coupling_disorder / 2, rounding)),
    )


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
    return (np.full(len(own), centre), np.full(len(own), radius)) if 0 < radius < 8 * own.min() else (span.centre, own)


def _watch(builder: GraphBuilder, layer: Layer, spins: np.ndarray, gain: np.ndarray, limit: np.ndarray) -> None:
    if layer.function in CURVES:
        return
    high = np.arctan(np.abs(gain) * limit)
    low = np.full(len(high), -np.pi) if layer.function == "kink" and not layer.slope.any() else -high
    builder.watch(spins, np.sign(gain) * (high + low) / 2, (high - low) / 2)


def _regression(
    values: np.ndarray, sine: np.ndarray, nominal: float, radius: np.ndarray, shared: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The gains and offsets that best give values from sines, both (units, samples), with one slope for all units."""
    swings, prior = sine - sine.mean(axis=1, keepdims=True), 1e-6 * sine.size * nominal**2
    slope = (np.vdot(swings, values / radius[:, None]) + prior / nominal) / (np.vdot(swings, swings) + prior)
    offset = values.mean(axis=1) - slope * radius * sine.mean(axis=1)
    return 1 / (slope * radius), np.full(len(offset), offset.mean()) if shared and np.ptp(radius) == 0 else offset
