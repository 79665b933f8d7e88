"""A graph as built of oscillators, in the form that the integrators take, and what they leave of a block of samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spinloom.xy.dynamics.equations import Rates
from spinloom.xy.dynamics.integrator import Clock, integrate
from spinloom.xy.dynamics.oscillators import Oscillator, Polariton
from spinloom.xy.dynamics.recording import TRACE_POINTS, Logbook
from spinloom.xy.dynamics.relaxation import relax, step_times
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.device import Device
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.probes import typical_margin
from spinloom.xy.machine.simulation import Machine

TRACED_SPINS = 48
JUST_LASING = 1.001  # The least pump, over the threshold, that an error in it may leave.
LEAST_COHERENCE = 0.5  # Under noise, a spin is unlocked if its mean e^{iθ} over the exposure is shorter.


class Block(NamedTuple):
    """What a run leaves of some samples. The first axis counts them, and times are in ps."""

    outputs: np.ndarray
    settling_time: np.ndarray
    unlocked: sparse.csr_array  # (samples, all spins)
    trace: np.ndarray  # In the first sample: the time, then the traced phases.


class Corrections(NamedTuple):
    """For each spin, the phase added to all couplings into it, and the factor on all couplings out of it."""

    delay: np.ndarray
    weakening: np.ndarray


def corrections(graph: SpinGraph, model: Oscillator, hardware: Hardware) -> Corrections:
    """What undoes the blueshift and the swelling of condensates. Reciprocal couplings are used as they are stored."""
    response = np.ones(graph.n_spins, complex)
    if isinstance(model, Polariton) and model.compensate != 0 and not graph.reciprocal:
        pump = model.pump if model.compensate and model.pump else hardware.pump
        response[graph.working_spin] = replace(model, pump=pump).response(model.rate * typical_margin(graph))
    return Corrections(-np.angle(response), 1 / np.abs(response))


class System:
    """Both methods take flat samples, and starting phases shaped (samples, working spins).

    The first sample of a block that `is_traced` leaves the history of a few spins.
    """

    def __init__(self, graph: SpinGraph, model: Oscillator, hardware: Hardware, seed: int) -> None:
        self.graph = graph
        self.device = device = Device.build(graph, hardware, seed)
        self.quiet = Machine(graph, hardware.without_noise(), seed)
        working = graph.working_spin
        delay, weakening = corrections(graph, model, hardware)
        if isinstance(model, Polariton):
            model = replace(model, pump=max(model.pump_on(hardware) * device.pump_factor, JUST_LASING))
        else:  # Oscillators without a density feel the pump only as a turn.
            delay = delay + device.lag
        self.model = model
        self._delay = delay[working]
        scale = sparse.diags_array(model.rate / device.full_strength)
        matrix = sparse.csr_array(scale @ device.drive @ sparse.diags_array(weakening))[working]
        self._from_pinned = matrix[:, graph.pinned_spin]
        among = matrix[:, working].sorted_indices()
        detuning = model.detuning + device.detuning[working]
        self._rates = Rates(
            among.indptr.astype(np.uint64), among.indices.astype(np.uint32), among.data, detuning, np.zeros((2, 0, 0))
        )
        largest = abs(matrix).sum(axis=1) + np.abs(detuning)
        self.medium = model.medium(max(float(largest.max()), model.rate))
        outputs = np.flatnonzero(np.isin(working, graph.output_spin))[: TRACED_SPINS // 3]
        self.traced = np.union1d(outputs, np.linspace(0, graph.spins - 1, TRACED_SPINS - len(outputs)).astype(int))

    def relax(self, rows: np.ndarray, start: np.ndarray, random: np.random.Generator, is_traced: bool) -> Block:
        """Follow Kuramoto spins without noise, detuning or back-coupling, for as long as they need."""
        phase, turn = self._disturbed(rows, random)
        times = step_times(self.model.rate)
        spins = np.exp(1j * start)
        drives = (self._from_pinned @ np.exp(1j * phase[self.graph.pinned_spin])).T.copy()
        settled = np.empty(start.T.shape)
        trace = np.zeros((0, 0))
        for row in range(len(rows)):
            rates = self._rates._replace(turn=turn[..., row : row + 1].copy())
            traced = self.traced if is_traced and row == 0 else self.traced[:0]
            settled[:, row], history = relax(spins[row], drives[row], rates, times, traced)
            if len(traced):
                trace = np.column_stack([times[: len(history)], np.angle(history)])
        phase[self.graph.working_spin] = np.angle(spins.T)
        return self._block(phase, settled, np.isinf(settled), trace)

    def integrate(
        self,
        rows: np.ndarray,
        start: np.ndarray,
        clock: Clock,
        random: np.random.Generator,
        is_traced: bool,
        report: Callable[[float], None],
    ) -> Block:
        """Follow any model, and `report` the time now and then. A noisy one is also run without, for its settling."""
        phase, turn = self._disturbed(rows, random)
        rates = self._rates._replace(turn=turn)
        pinned = phase[self.graph.pinned_spin]
        pinned_drive = np.stack([self._from_pinned @ np.cos(pinned), self._from_pinned @ np.sin(pinned)])
        shape = start.T.shape
        initial = np.zeros((3 if isinstance(self.model, Polariton) else 2, *shape))
        initial[0], initial[1] = np.cos(start.T), np.sin(start.T)

        def run(diffusion: float) -> Logbook:
            trace = np.full((TRACE_POINTS if is_traced else 0, 1 + len(self.traced)), np.nan)
            logbook = Logbook(np.full(shape, np.inf), np.zeros(shape), np.zeros((2, *shape)), self.traced, trace)
            medium = self.medium._replace(diffusion=diffusion)
            for time in integrate(initial, pinned_drive, rates, medium, clock, logbook, random):
                report(time)
            return logbook

        quiet = run(0.0)
        read = run(self.medium.diffusion) if self.medium.diffusion else quiet
        phase[self.graph.working_spin] = np.arctan2(read.exposed[1], read.exposed[0])
        unlocked = np.isinf(quiet.settled) | (np.hypot(*read.exposed) < LEAST_COHERENCE)
        return self._block(phase, quiet.settled, unlocked, read.trace[np.isfinite(read.trace[:, 0])])

    def _disturbed(self, rows: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The pinned phases, shaped (all spins, samples) with room for the others, and `Rates.turn`.

        Unless the model has noise of its own, each spin gets the hardware's as a turn that lasts for one sample.
        """
        graph = self.graph
        hardware = self.device.hardware
        phase = np.empty((graph.n_spins, len(rows)))
        phase[graph.input_spin] = graph.encode(rows).T
        phase[graph.reference_spin] = self.device.reference_phase[:, None]
        turn = np.repeat(self._delay[:, None], len(rows), axis=1)
        if (hardware.phase_noise or hardware.drive_noise) and not self.medium.diffusion:
            margin = self.quiet.states(rows, graph.working_spin).margin.T + 1e-150
            turn += random.normal(0, np.sqrt(hardware.phase_variance(margin)))
            phase[graph.input_spin] += random.normal(0, hardware.phase_noise, (len(graph.input_spin), len(rows)))
        return phase, np.array([np.cos(turn), np.sin(turn)]) if turn.any() else np.zeros((2, 0, len(rows)))

    def _block(self, phase: np.ndarray, settled: np.ndarray, unlocked: np.ndarray, trace: np.ndarray) -> Block:
        graph = self.graph
        latest = settled.max(axis=0)
        spin, row = np.nonzero(unlocked)
        return Block(
            outputs=graph.decode(phase[graph.output_spin].T),
            settling_time=np.where(np.isinf(latest), np.nan, latest),
            unlocked=sparse.csr_array((np.ones(len(row), bool), (row, graph.working_spin[spin])), phase.T.shape),
            trace=trace,
        )
