"""One machine as built: a graph's couplings as they really are, with the flaws that this device happens to have."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from spinloom.core.errors import InputError
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import IDEAL, NEUTRAL_PUMP, Hardware

ALPHA_PER_PUMP = 2.735  # dα/dp = 2 g γ_r / (γ ħ R), for the default constants of a condensate.


@dataclass(frozen=True, eq=False)
class Device:
    """The simulator, the dynamics and every verdict see a graph through this value alone."""

    graph: SpinGraph
    hardware: Hardware
    programmed: np.ndarray  # The couplings J, rounded to what the hardware can set.
    coupling: np.ndarray  # Those, with this device's errors.
    reference_phase: np.ndarray
    detuning: np.ndarray  # Of each spin, in rad/ps.
    pump_factor: float  # The pump that it gets, over the pump that was set.

    @classmethod
    def build(cls, graph: SpinGraph, hardware: Hardware = IDEAL, seed: int = 0) -> "Device":
        """The seed draws the flaws, so one seed is one device for all graphs with the same list of edges."""
        if graph.reciprocal and 0 < hardware.back_coupling < 1:
            raise InputError(
                f"Expected back_coupling = 1 for a reciprocal graph; the hardware has {hardware.back_coupling:g}."
            )
        programmed = coupling = programmed_coupling(graph, hardware.coupling_steps)
        detuning = np.zeros(graph.n_spins)
        pump_factor = 1.0
        if hardware.calibrated and len(graph.measured_gain):
            coupling = programmed * graph.measured_gain
            detuning = graph.measured_detuning
        elif hardware.varies:
            spread = np.random.default_rng([seed, 0]).normal(1, hardware.coupling_disorder, len(coupling))
            coupling = programmed * spread
            draws = np.random.default_rng([seed, 3]).normal(0, hardware.detuning_spread, graph.spins)
            detuning[graph.working_spin] = draws
            pump_factor = np.random.default_rng([seed, 4]).normal(1, hardware.pump_error)
        phase = graph.reference_phase
        if hardware.reference_bits:
            phase = rounded(phase, 2 * np.pi / 2**hardware.reference_bits)
        return cls(graph, hardware, programmed, coupling, phase, detuning, pump_factor)

    @property
    def is_one_way(self) -> bool:
        """Whether each spin depends on earlier ones alone, so that one sweep settles them all."""
        return not (self.graph.reciprocal or self.hardware.back_coupling)

    @cached_property
    def full_strength(self) -> np.ndarray:
        """For each spin, the Σ|J| that stands for the hardware's rate: K = -J · rate / full_strength.

        Only the ratios of one-way couplings matter, so each spin's have a scale of their own. Reciprocal couplings
        share one, that of the most strongly coupled spin.
        """
        graph = self.graph
        strength = np.bincount(graph.target, np.abs(self.programmed), graph.n_spins)
        if graph.reciprocal:
            strength += np.bincount(graph.source, np.abs(self.programmed), graph.n_spins)
            strength[:] = strength[graph.working_spin].max(initial=0)
        return np.where(strength > 0, strength, 1.0)

    @property
    def backward_share(self) -> np.ndarray:
        """For each coupling, the share of J with which its target acts on its source."""
        graph = self.graph
        strength = self.full_strength
        if graph.reciprocal:
            return np.ones(graph.couplings)
        return np.asarray(self.hardware.back_coupling * strength[graph.source] / strength[graph.target])

    @cached_property
    def drive(self) -> sparse.csr_array:
        """-J as a (target, source) matrix, back-action included. A working spin is pulled to arg(drive @ e^{iθ})."""
        forward = self.graph.matrix(-self.coupling)
        if self.is_one_way:
            return forward
        return sparse.csr_array(forward + self.graph.matrix(-self.coupling * self.backward_share).T).sorted_indices()

    @cached_property
    def torque(self) -> np.ndarray:
        """The detuning in the units of J. At rest, a spin with the drive S has |S| sin(θ - arg S - lag) = torque."""
        if not self.detuning.any():
            return self.detuning
        return np.asarray(self.detuning / self.hardware.rate * self.full_strength)

    @property
    def lag(self) -> float:
        """The turn -atan α that the blueshift gives every condensate, less what one-way delays undo."""
        return pump_lag(self.hardware, self.pump_factor, self.graph.reciprocal)


def pump_lag(hardware: Hardware, pump_factor: float, reciprocal: bool) -> float:
    """The turn of a condensate, in rad, that gets `pump_factor` times the `hardware`'s pump.

    Delays undo that of the pump as it was set, unless the couplings are `reciprocal`.
    """
    pump = hardware.pump or NEUTRAL_PUMP
    undone = 0.0 if reciprocal else math.atan(ALPHA_PER_PUMP * (pump - NEUTRAL_PUMP))
    return undone - math.atan(ALPHA_PER_PUMP * (pump * pump_factor - NEUTRAL_PUMP))


def rounded(values: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    """The nearest multiples of `step`."""
    return np.asarray(np.round(values / step) * step)


def coupling_step(graph: SpinGraph, steps: int) -> np.ndarray:
    """For each coupling, the gap between the values that it can take, if the largest on its scale is `steps` gaps.

    One-way couplings have a scale for each spin. Reciprocal links share one, and drives from references have none: NaN.
    """
    size = np.abs(graph.coupling)
    if graph.reciprocal:
        return np.where(graph.is_link, (size[graph.is_link].max(initial=0) or 1) / steps, np.nan)
    largest = np.maximum.reduceat(size, graph.starts[graph.working_spin])
    return np.repeat(np.where(largest > 0, largest, 1) / steps, graph.fan_in[graph.working_spin])


def programmed_coupling(graph: SpinGraph, steps: int | None) -> np.ndarray:
    """The couplings as a machine with so many steps above 0 can set them."""
    if not steps:
        return graph.coupling
    step = coupling_step(graph, steps)
    return np.where(np.isnan(step), graph.coupling, rounded(graph.coupling, step))
