"""A graph as built of oscillators, in the form that the integrators take, and what they leave of a block of samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spinloom.xy.dynamics.equations import Wiring
from spinloom.xy.dynamics.integrator import Clock, integrate
from spinloom.xy.dynamics.oscillators import Oscillator, Polariton
from spinloom.xy.dynamics.recording import TRACE_POINTS, Record
from spinloom.xy.dynamics.relaxation import relax, step_times
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.probes import typical_margin
from spinloom.xy.machine.simulation import built_coupling, built_reference_phase

TRACED_SPINS = 48
LEAST_COHERENCE = 0.5  # Under noise, a spin is unlocked if its mean e^{iθ} over the exposure is shorter.


class Block(NamedTuple):
    outputs: np.ndarray
    settling_time: np.ndarray
    unlocked: sparse.csr_array  # (samples, all spins)
    trace: np.ndarray  # In the first sample: the time, then the traced phases.


class System:
    """Both methods take flat samples, and starting phases shaped (samples, working spins)."""

    def __init__(self, graph: SpinGraph, model: Oscillator, hardware: Hardware, seed: int) -> None:
        self.graph, self.model, self.working = graph, model, graph.working_spin
        self.pinned = graph.pinned_spin
        self.reference_phase = built_reference_phase(graph, hardware)
        drive = graph.matrix(-built_coupling(graph, hardware, seed))[self.working]
        total = abs(drive).sum(axis=1)
        rates = sparse.diags_array(model.rate / np.where(total > 0, total, 1)) @ drive
        self.from_pinned, among = rates[:, self.pinned], rates[:, self.working]
        turn = np.ones(graph.spins, complex)
        if isinstance(model, Polariton) and model.compensate:
            response = model.response(model.rate * typical_margin(graph))
            among, turn = among @ sparse.diags_array(1 / np.abs(response)), np.abs(response) / response
        among = sparse.csr_array(among + hardware.back_coupling * among.T).sorted_indices()
        detuning = np.random.default_rng([seed, 3]).normal(model.detuning, model.detuning_spread, graph.spins)
        starts, sources = among.indptr.astype(np.int64), among.indices.astype(np.uint32)
        self.wiring = Wiring(starts, sources, among.data, detuning, turn)
        largest = abs(among).sum(axis=1) + abs(self.from_pinned).sum(axis=1) + np.abs(detuning)
        self.medium = model.medium(max(float(largest.max()), model.rate))
        outputs = np.flatnonzero(np.isin(self.working, graph.output_spin))[: TRACED_SPINS // 3]
        self.traced = np.union1d(outputs, np.linspace(0, graph.spins - 1, TRACED_SPINS - len(outputs)).astype(int))

    def relax(self, rows: np.ndarray, start: np.ndarray) -> Block:
        """Follow Kuramoto spins without noise, detuning or back-coupling, for as long as they need."""
        phase, times = self._pinned_phases(rows), step_times(self.model.rate)
        spins, drives = np.exp(1j * start), (self.from_pinned @ np.exp(1j * phase[self.pinned])).T.copy()
        runs = [
            relax(spins[row], drives[row], self.wiring, times, self.traced[: 0 if row else None])
            for row in range(len(rows))
        ]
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
        phase, shape = self._pinned_phases(rows), (self.graph.spins, len(rows))
        pinned_drive = np.stack([self.from_pinned @ part(phase[self.pinned]) for part in (np.cos, np.sin)])
        initial = np.zeros((3 if isinstance(self.model, Polariton) else 2, *shape))
        initial[0], initial[1] = np.cos(start.T), np.sin(start.T)

        def run(diffusion: float) -> Record:
            trace = np.full((TRACE_POINTS, 1 + len(self.traced)), np.nan)
            record = Record(np.full(shape, np.inf), np.zeros(shape), np.zeros((2, *shape)), self.traced, trace)
            medium = self.medium._replace(diffusion=diffusion)
            for time in integrate(initial.copy(), pinned_drive, self.wiring, medium, clock, record, random):
                report(time)
            return record

        quiet = run(0.0)
        read = run(self.medium.diffusion) if self.medium.diffusion else quiet
        phase[self.working] = np.arctan2(read.exposed[1], read.exposed[0])
        unlocked = np.isinf(quiet.settled) | (np.hypot(*read.exposed) < LEAST_COHERENCE)
        return self._block(phase, quiet.settled, unlocked, read.trace[np.isfinite(read.trace[:, 0])])

    def _pinned_phases(self, rows: np.ndarray) -> np.ndarray:
        """Shaped (all spins, samples), with room for the working spins."""
        graph = self.graph
        phase = np.empty((graph.n_spins, len(rows)))
        phase[graph.input_spin], phase[graph.reference_spin] = graph.encode(rows).T, self.reference_phase[:, None]
        return phase

    def _block(self, phase: np.ndarray, settled: np.ndarray, unlocked: np.ndarray, trace: np.ndarray) -> Block:
        latest, (spin, row) = settled.max(axis=0), np.nonzero(unlocked)
        return Block(
            outputs=self.graph.decode(phase[self.graph.output_spin].T),
            settling_time=np.where(np.isinf(latest), np.nan, latest),
            unlocked=sparse.csr_array((np.ones(len(row), bool), (row, self.working[spin])), phase.T.shape),
            trace=trace,
        )
