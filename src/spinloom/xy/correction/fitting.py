"""Find a device's coupling errors and detunings from the phases at which its spins rest.

Phases fix only the ratios of a spin's couplings, and twin sources only their sum. So the flaws are taken as Gaussian,
which pulls the fit towards the design, and their spreads are fitted too (MacKay, Neural Computation 4, 415, 1992).
"""

from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.progress import Progress
from spinloom.xy.correction.balance import Equations, Neighbourhood, neighbourhoods, solve
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.device import Device
from spinloom.xy.machine.simulation import Machine

ROUNDS = 10
FIRST_DISORDER = 0.1
FIRST_DETUNING = 0.003  # Of the rate.
OUTLIER = 3.0  # Standard deviations, beyond which a reading counts less.
LOCKED = 0.9  # Of its drive. A spin that is detuned further may be drifting, and says nothing.
MEDIAN_SQUARE = 0.455  # Of a unit normal.


@dataclass(frozen=True, eq=False)
class Flaws:
    """What a fit has found.

    Attributes:
        gain: Of each coupling: the device's, over the one that was programmed.
        detuning: Of each spin, in rad/ps.
        disorder: The spread of the gains.
        detuning_spread: That of the detunings.
        gain_doubt: For each gain, the share of its variance that the measurements leave.
        detuning_doubt: The same for each detuning.
    """

    gain: np.ndarray
    detuning: np.ndarray
    disorder: float
    detuning_spread: float
    gain_doubt: np.ndarray
    detuning_doubt: np.ndarray

    @classmethod
    def unknown(cls, device: Device, disorder: float = 0.0, detuning_spread: float = 0.0) -> "Flaws":
        """Before any measurement of a `device`, whose hardware may state its `disorder` and `detuning_spread`."""
        couplings = np.ones(device.graph.couplings)
        spins = np.ones(device.graph.n_spins)
        spread = detuning_spread or FIRST_DETUNING * device.hardware.rate
        return cls(couplings, 0 * spins, disorder or FIRST_DISORDER, spread, couplings, spins)

    def built_into(self, graph: SpinGraph) -> SpinGraph:
        """The `graph`, holding these flaws, so that its hardware stands for the one device that has them."""
        hardware = replace(graph.hardware, calibrated=True)
        return replace(graph, measured_gain=self.gain, measured_detuning=self.detuning, hardware=hardware)


@dataclass(frozen=True, eq=False)
class Readings:
    """Phases of a device at rest.

    Attributes:
        device: As designed, with the noise of its hardware.
        rows: The inputs that were set, shaped (samples, features).
        spins: e^{iθ}, shaped (spins, samples). The design's phase stands in for one that was not measured.
        is_measured: Of the same shape.
        error: Of one reading, in rad.
    """

    device: Device
    rows: np.ndarray
    spins: np.ndarray
    is_measured: np.ndarray
    error: float

    def is_complete(self, around: Neighbourhood) -> np.ndarray:
        """For each sample, whether it has the phases of a spin and of all working spins `around` it."""
        working = around.sources[~np.isin(around.sources, self.device.graph.pinned_spin)]
        return np.asarray(self.is_measured[np.append(working, around.spin)].all(axis=0))

    def expected(self, flaws: Flaws) -> np.ndarray:
        """e^{iθ} at which to take the slopes of the fit, shaped (spins, samples).

        Slopes taken from the readings share their noise, which biases the fit where margins are small. So a one-way
        device with these `flaws` supplies them, as instruments. Where couplings act both ways, margins are wide and
        the fitted device may rest in another minimum, so the readings serve.
        """
        if not self.device.is_one_way:
            return self.spins
        fitted = flaws.built_into(self.device.graph)
        phase = Machine(fitted, fitted.hardware.without_flaws()).states(self.rows).phase
        return np.asarray(np.exp(1j * phase.T))

    def equations(self, around: Neighbourhood, flaws: Flaws, expected: np.ndarray) -> Equations:
        """What the samples say of the gains less 1, and of the detuning, each over its spread.

        Args:
            around: One spin.
            flaws: As fitted so far.
            expected: What `expected` gives for them.
        """
        device = self.device
        hardware = self.device.hardware
        spin = around.spin
        programmed = device.programmed[around.couplings]
        gain = flaws.gain[around.couplings]
        is_read = ~np.isin(around.sources, device.graph.reference_spin)
        unturned = np.exp(-1j * device.lag)
        strength = np.abs(around.field(expected, programmed * gain)) + 1e-150
        levers = programmed * around.levers(expected, expected[spin] * unturned, strength)
        by_detuning = device.full_strength[spin] / hardware.rate / strength
        # Errors of reading shorten the mean e^{iθ} by e^(-error²/2), which matters where the drives nearly cancel.
        field = around.field(self.spins, programmed * gain * np.exp(is_read * self.error**2 / 2))
        pull = (field * np.conj(self.spins[spin] * unturned)).imag * np.exp(self.error**2 / 2) / strength
        miss = pull + flaws.detuning[spin] * by_detuning
        # A spin's couplings and detuning could all shrink together to no effect, and noise must not reward that.
        slopes = levers.imag - (levers.imag @ gain + flaws.detuning[spin] * by_detuning)[:, None] * levers.real
        values = slopes @ (gain - 1) + flaws.detuning[spin] * by_detuning - miss

        # An error in the reading of a source reaches the spin by that source's share of the drive.
        passed_on = levers.real**2 @ (gain * is_read) ** 2
        variance = hardware.phase_noise**2 + self.error**2 * (1 + passed_on)
        variance += hardware.drive_noise**2 * np.abs(programmed * around.share).sum() / strength
        is_used = self.is_complete(around)
        excess = max(1, np.median((miss**2 / variance)[is_used]) / MEDIAN_SQUARE)
        is_locked = np.abs(flaws.detuning[spin] * by_detuning) < LOCKED
        weight = (is_used & is_locked) / np.sqrt(excess * variance + (miss / OUTLIER) ** 2)
        matrix = np.column_stack([flaws.disorder * slopes, flaws.detuning_spread * by_detuning])
        unknowns = np.append(around.couplings, device.graph.couplings + spin)
        return Equations(unknowns, weight[:, None] * matrix, weight * values)


def fit_flaws(readings: Readings, flaws: Flaws, progress: Progress) -> Flaws:
    """The most probable flaws, given some `readings`, starting from these `flaws`. `progress` counts the rounds."""
    device = readings.device
    graph = readings.device.graph
    everywhere = [around for around in neighbourhoods(device) if readings.is_complete(around).any()]
    for done in range(ROUNDS):
        progress("Fitting the device", done, ROUNDS)
        expected = readings.expected(flaws)
        blocks = (readings.equations(around, flaws, expected) for around in everywhere)
        found = solve(blocks, graph.couplings + graph.n_spins, overlap=not device.is_one_way)
        (gain, detuning), (gain_doubt, detuning_doubt) = (np.split(each, [graph.couplings]) for each in found)
        flaws = Flaws(
            gain=1 + flaws.disorder * gain,
            detuning=flaws.detuning_spread * detuning,
            disorder=min(flaws.disorder * _rescaling(gain, gain_doubt), 1.0),
            detuning_spread=min(flaws.detuning_spread * _rescaling(detuning, detuning_doubt), device.hardware.rate),
            gain_doubt=gain_doubt,
            detuning_doubt=detuning_doubt,
        )
    progress("Fitting the device", ROUNDS, ROUNDS)
    return flaws


def _rescaling(unknowns: np.ndarray, doubt: np.ndarray) -> float:
    """The factor on a spread that best explains the `unknowns`: their size, over how many the data determine."""
    return float(np.clip(np.sqrt((unknowns @ unknowns + 1e-3) / ((1 - doubt).sum() + 1e-3)), 0.3, 3))
