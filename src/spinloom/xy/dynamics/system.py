"""A graph as built of oscillators, in the form that the integrators take, and what they leave of a block of samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spinloom.xy.dynamics.equations import Wiring
from spinloom.xy.dynamics.integrator import Clock, integrate
from spinloom.xy.dynamics.oscillators import Oscillator, Polariton
from spinloom.xy.dynamics.recording import TRACE_POINTS, Record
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
    """Both methods take flat samples, and starting phases shaped (samples, working spins)."""

    def __init__(self, graph: SpinGraph, model: Oscillator, hardware: Hardware, seed: int) -> None:
        self.graph, self.working, self.pinned = graph, graph.working_spin, graph.pinned_spin
        self.device = device = Device.build(graph, hardware, seed)
        self.quiet = Machine(graph, replace(hardware, phase_noise=0, drive_noise=0), seed)
        delay, weakening = corrections(graph, model, hardware)
        if isinstance(model, Polariton):
            pump = replace(model, pump=model.pump or hardware.pump).operating_pump
            model = replace(model, pump=max(pump * device.pump_factor, JUST_LASING))
        else:  # Oscillators without a density feel the pump only as a turn.
            delay = delay + device.lag
        self.model, self.delay = model, delay[self.working]
        scale = sparse.diags_array(model.rate / device.full_strength)
        rates = sparse.csr_array(scale @ device.drive @ sparse.diags_array(weakening))[self.working]
        self.from_pinned, among = rates[:, self.pinned], rates[:, self.working].sorted_indices()
        detuning = model.detuning + device.detuning[self.working]
        starts, sources = among.indptr.astype(np.int64), among.indices.astype(np.uint32)
        self.wiring = Wiring(starts, sources, among.data, detuning, np.zeros((2, 0, 0)))
        largest = abs(among).sum(axis=1) + abs(self.from_pinned).sum(axis=1) + np.abs(detuning)
        self.medium = model.medium(max(float(largest.max()), model.rate))
        outputs = np.flatnonzero(np.isin(self.working, graph.output_spin))[: TRACED_SPINS // 3]
        self.traced = np.union1d(outputs, np.linspace(0, graph.spins - 1, TRACED_SPINS - len(outputs)).astype(int))

    def relax(self, rows: np.ndarray, start: np.ndarray, random: np.random.Generator) -> Block:
        """Follow Kuramoto spins without noise, detuning or back-coupling, for as long as they need."""
        (phase, turn), times = self._disturbed(rows, random), step_times(self.model.rate)
        spins, drives = np.exp(1j * start), (self.from_pinned @ np.exp(1j * phase[self.pinned])).T.copy()
        runs = []
        for row in range(len(rows)):
            wiring = self.wiring._replace(turn=turn[..., row : row + 1].copy())
            runs.append(relax(spins[row], drives[row], wiring, times, self.traced[: 0 if row else None]))
        phase[self.working], settled, trace = np.angle(spins.T), np.array([run[0] for run in runs]).T, runs[0][1]
        return self._block(phase, settled, np.isinf(settled), np.column_stack([times[: len(trace)], np.angle(trace)]))

    def integrate(
        self,
        rows: np.ndarray,
        start: np.ndarray,
        clock: Clock,
        random: np.random.Generator,
        report: Callable[[float], None],
    ) -> Block:
        """Follow any model, and `report` the time now and then. A noisy one is also run without, for its settling."""
        (phase, turn), shape = self._disturbed(rows, random), (self.graph.spins, len(rows))
        wiring = self.wiring._replace(turn=turn)
        pinned_drive = np.stack([self.from_pinned @ part(phase[self.pinned]) for part in (np.cos, np.sin)])
        initial = np.zeros((3 if isinstance(self.model, Polariton) else 2, *shape))
        initial[0], initial[1] = np.cos(start.T), np.sin(start.T)

        def run(diffusion: float) -> Record:
            trace = np.full((TRACE_POINTS, 1 + len(self.traced)), np.nan)
            record = Record(np.full(shape, np.inf), np.zeros(shape), np.zeros((2, *shape)), self.traced, trace)
            medium = self.medium._replace(diffusion=diffusion)
            for time in integrate(initial.copy(), pinned_drive, wiring, medium, clock, record, random):
                report(time)
            return record

        quiet = run(0.0)
        read = run(self.medium.diffusion) if self.medium.diffusion else quiet
        phase[self.working] = np.arctan2(read.exposed[1], read.exposed[0])
        unlocked = np.isinf(quiet.settled) | (np.hypot(*read.exposed) < LEAST_COHERENCE)
        return self._block(phase, quiet.settled, unlocked, read.trace[np.isfinite(read.trace[:, 0])])

    def _disturbed(self, rows: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The pinned phases, shaped (all spins, samples) with room for the others, and `Wiring.turn`.

        Unless the model has noise of its own, each spin gets the hardware's as a turn that lasts for one sample.
        """
        graph, hardware = self.graph, self.device.hardware
        phase = np.empty((graph.n_spins, len(rows)))
        phase[graph.input_spin] = graph.encode(rows).T
        phase[graph.reference_spin] = self.device.reference_phase[:, None]
        turn = np.repeat(self.delay[:, None], len(rows), axis=1)
        if (hardware.phase_noise or hardware.drive_noise) and not self.medium.diffusion:
            margin = self.quiet.states(rows, self.working).margin.T + 1e-150
            turn += random.normal(0, np.sqrt(hardware.phase_noise**2 + hardware.drive_noise**2 / margin))
            phase[graph.input_spin] += random.normal(0, hardware.phase_noise, (len(graph.input_spin), len(rows)))
        return phase, np.array([np.cos(turn), np.sin(turn)]) if turn.any() else np.zeros((2, 0, len(rows)))

    def _block(self, phase: np.ndarray, settled: np.ndarray, unlocked: np.ndarray, trace: np.ndarray) -> Block:
        latest, (spin, row) = settled.max(axis=0), np.nonzero(unlocked)
        return Block(
            outputs=self.graph.decode(phase[self.graph.output_spin].T),
            settling_time=np.where(np.isinf(latest), np.nan, latest),
            unlocked=sparse.csr_array((np.ones(len(row), bool), (row, self.working[spin])), phase.T.shape),
            trace=trace,
        )
