"""Lower a Network for hardware with noise or few bits: wide swings, fitted gadgets and a single carrier, 0."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spinloom.xy.builder import GraphBuilder
from spinloom.xy.compiling.calibration import Calibration, Span
from spinloom.xy.compiling.catalogue import LARGEST_ROBUST, robust_gadget
from spinloom.xy.compiling.fitting import Goal, Target
from spinloom.xy.compiling.lowering import Encoding, weighted_sums
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.network.layers import Network
from spinloom.xy.network.primitives.base import Site

HEADROOM = 3.0  # A weighted sum may reach this many times its calibrated radius; its gadget levels off on the way.
INPUT_HEADROOM = 1.5
TWINS_FROM = 1e-3  # Radians of noise.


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

    @property
    def has_room(self) -> bool:
        """Whether nothing was given up to save spins or couplings."""
        return self.mirrors and self.gadget_spins == LARGEST_ROBUST


def lower_robustly(
    network: Network,
    calibration: Calibration,
    hardware: Hardware,
    design: Design,
    sample: tuple[np.ndarray, list[list[np.ndarray]]],
) -> SpinGraph:
    """The graph of a `network` for some `hardware`, with the ranges of a `calibration` and the swings of a `design`.

    Its couplings are not yet rounded. `sample`, what `network.evaluate` gives for a few rows, sets each spin's mean.
    """
    return RobustLowering(network, calibration, hardware, design, *sample).graph()


@dataclass
class RobustLowering:
    """A graph in the making, to which each primitive adds its layer. The fields are as for `lower_robustly`."""

    network: Network
    calibration: Calibration
    hardware: Hardware
    design: Design
    values: np.ndarray
    sums: list[list[np.ndarray]]

    def __post_init__(self) -> None:
        self.builder = GraphBuilder()
        self.encoding = Encoding.blank(self.network)

    def graph(self) -> SpinGraph:
        """Wire the inputs, every layer and the outputs."""
        self._inputs()
        *hidden, last = self.network.sites()
        for site, spans in zip(hidden, self.calibration.sums, strict=False):
            self.builder.layer = site.layer.name
            site.layer.primitive.lower_robustly(self, site, spans)
        self.builder.layer = last.layer.name
        return self._outputs(last)

    def hold(self, site: Site, span: Span) -> None:
        """Keep each sum of a `site` in one spin. `span` holds the sums' ranges."""
        amplitude = self.design.held_amplitude
        polarity = _polarity(site)
        radius = span.radius(span.centre)
        spins, scaled = self._operands(site, polarity * amplitude, [span.centre], [radius])
        seen = np.exp(1j * np.arctan(amplitude * scaled[0]))
        self._place(site.units, spins[:, 0], seen, amplitude, radius, polarity)

    def cascade(
        self,
        site: Site,
        target: Target,
        scales: list[np.ndarray],
        shifts: Sequence[np.ndarray | float] = (0.0, 0.0),
        size: np.ndarray | None = None,
        limits: tuple[float, float] | None = None,
        order: Sequence[int] = (0, 1),
    ) -> None:
        """Give each unit of a `site` a gadget that is fitted to the `target`.

        The gadget takes t = (z - shift) / scale for each operand z that has an entry in `scales` and `shifts`, in the
        given `order`. A unit's value varies as `size` times the target's, by default its first scale. Rows whose first
        t leaves the `limits` are flagged.
        """
        design = self.design
        hardware = self.hardware
        polarity = _polarity(site)
        goal = Goal(
            target, design.swing, design.amplitude, gadget_noise(hardware), hardware.min_margin, may_pair(hardware)
        )
        largest = design.gadget_spins + (target.spare_spins if design.has_room else 0)
        gadget = robust_gadget(goal, largest, hardware.coupling_bits)
        centres = [shift + gadget.centre * scale for shift, scale in zip(shifts, scales, strict=False)]
        operands, scaled = self._operands(site, polarity * gadget.amplitude, centres, scales)
        order = list(order[: len(scales)])
        operands = operands[:, order]
        scaled = scaled[order]
        if limits:
            low, high = np.arctan(gadget.amplitude * (np.array(limits) - gadget.centre))
            self.builder.watch(operands[:, 0], polarity * (high + low) / 2, (high - low) / 2)
        partners, spins = gadget.wire(self.builder, operands, 0.0, polarity).T[-2:]
        self.encoding.partner_spin[site.units] = partners
        self.encoding.share[site.units] = gadget.share
        output = gadget.output(scaled.reshape(len(scales), -1) + gadget.centre).reshape(len(site.layer), -1)
        self._place(site.units, spins, output, gadget.gain, scales[0] if size is None else size, polarity)

    def _inputs(self) -> None:
        span = self.calibration.features
        features = slice(self.network.n_features)
        swing = self.design.input_swing
        radius = span.radius(span.centre)
        index = np.arange(self.network.n_features)
        scaled = (self.values[features] - span.centre[:, None]) / radius[:, None]
        scale = swing / radius
        spins = self.builder.inputs(index, scale, -scale * span.centre)
        self.builder.watch(spins, 0, swing * _input_headroom(scaled))
        seen = np.exp(1j * swing * scaled)
        if self.design.mirrors:
            self.encoding.partner_spin[features] = self.builder.inputs(index, -scale, scale * span.centre)
            self.encoding.share[features] = 0.5
            seen = 1j * seen.imag
        self._place(features, spins, seen, swing, radius, 1.0)

    def _outputs(self, site: Site) -> SpinGraph:
        """Outputs are read as phases, not sines. Those that share a scale share an offset too."""
        encoding = self.encoding
        amplitude = self.design.output_amplitude
        span = self.calibration.sums[-1][0]
        units = site.units
        centre, radius = _shared_range(span) if self.design.shared_outputs else (span.centre, span.radius(span.centre))
        spins, scaled = self._operands(site, amplitude, [centre], [radius])
        self._place(units, spins[:, 0], 1j * np.arctan(amplitude * scaled[0]), amplitude, radius, 1.0)
        if np.ptp(radius) == np.ptp(centre) == 0:
            encoding.offset[units] = encoding.offset[units].mean()
        readout = encoding.spin[units], 0.0, 1 / encoding.gain[units], encoding.offset[units]
        return self.builder.build(
            *readout,
            input_shape=self.network.input_shape,
            input_vocabulary=self.network.vocabulary,
            record=encoding.record(self.network),
        )

    def _operands(
        self, site: Site, amplitude: np.ndarray | float, centres: list[np.ndarray], radii: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Spins with tan θ = amplitude · x, shaped (units, operands), and x = (z - centre) / radius in the sample."""
        layer, index, _ = site
        spins = []
        scaled = []
        spans = self.calibration.sums[index]
        for place, (centre, radius) in enumerate(zip(centres, radii, strict=True)):
            sums = layer.operands[place]
            z = self.sums[index][place]
            spins.append(weighted_sums(self.builder, self.encoding, sums, amplitude / radius, centre))
            if limits := layer.primitive.noisy_limits(spans[place], HEADROOM * spans[place].radius(centre)):
                low, high = np.where(np.isinf(limits), -np.pi, np.arctan(np.abs(amplitude / radius) * limits))
                self.builder.watch(spins[-1], np.sign(amplitude) * (high + low) / 2, (high - low) / 2)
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
        encoding = self.encoding
        values = self.values[units]
        sine = seen.imag
        swings = sine - sine.mean(axis=1, keepdims=True)
        prior = 1e-6 * sine.size * nominal_gain**2
        slope = (np.vdot(swings, values / radius[:, None]) + prior / nominal_gain) / (np.vdot(swings, swings) + prior)
        encoding.spin[units] = spins
        encoding.gain[units] = polarity / (slope * radius)
        encoding.offset[units] = values.mean(axis=1) - slope * radius * sine.mean(axis=1)
        encoding.cosine[units] = seen.real.mean(axis=1)


def may_pair(hardware: Hardware) -> bool:
    """Whether the `hardware` can hold a value in two spins. That doubles the fan-in of the spins that read it."""
    return hardware.max_fan_in is None


def wants_twins(hardware: Hardware) -> bool:
    """Whether the `hardware` is noisy enough to be worth computing some layers twice, and has no limit against it."""
    return may_pair(hardware) and not hardware.max_spins and max(gadget_noise(hardware)) >= TWINS_FROM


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


def _polarity(site: Site) -> np.ndarray:
    """Half the units are mirror images, so that their cosines, the cross-talk, cancel in the next sum."""
    polarity = np.random.default_rng(site.number).choice([-1.0, 1.0], len(site.layer))
    if site.layer.has_twins:
        first, second = polarity.reshape(2, -1)
        second[:] = -first
    return polarity


def _shared_range(span: Span) -> tuple[np.ndarray, np.ndarray]:
    """Outputs of like size share one scale, so that its distortion cannot change which is largest."""
    centre = (span.low.min() + span.high.max()) / 2
    radius = (span.high.max() - span.low.min()) / 2
    own = span.radius(span.centre)
    if 0 < radius < 8 * np.sort(own)[len(own) // 4]:
        return np.full(len(own), centre), np.full(len(own), radius)
    return span.centre, own
