"""Settle a graph's spins with the spin equation alone, on any hardware."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from spinloom.core.progress import Progress, silent
from spinloom.core.threads import parallel_map, pieces, thread_count
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine import kernels
from spinloom.xy.machine.hardware import IDEAL, Hardware, HardwareLike
from spinloom.xy.machine.kernels import LANES, WIDTH

WORK_PER_PIECE = 2**22  # Couplings × tiles: some tens of milliseconds.
FIELDS_PER_PIECE = 2**20


@dataclass(frozen=True)
class SpinStates:
    """Chosen spins in each sample, shaped (samples, spins), and whether each sample left the graph's range."""

    field: np.ndarray  # Σ a u / Σ|a|, turned by the noise; e^{iθ} for inputs and references.
    out_of_range: np.ndarray

    @property
    def phase(self) -> np.ndarray:
        return np.asarray(np.angle(self.field))

    @property
    def margin(self) -> np.ndarray:
        """|Σ J e^{iθ}| / Σ|J|. At 0 the spin has no preferred phase."""
        return np.asarray(np.abs(self.field))


def simulate(graph: SpinGraph, samples: Samples, *, hardware: HardwareLike = IDEAL, seed: int = 0) -> np.ndarray:
    """The outputs, shaped (samples, outputs), whether or not a sample is in the graph's range."""
    return Machine(graph, Hardware.of(hardware), seed).outputs(graph.rows(samples))[0]


def spin_states(graph: SpinGraph, samples: Samples, *, hardware: HardwareLike = IDEAL, seed: int = 0) -> SpinStates:
    """The phase and margin of every spin in every sample."""
    return Machine(graph, Hardware.of(hardware), seed).states(graph.rows(samples))


def built_coupling(graph: SpinGraph, hardware: Hardware, seed: int = 0) -> np.ndarray:
    """The couplings as one machine realises them: rounded to its bits, then spread by its static disorder."""
    values = graph.coupling
    if hardware.coupling_bits:
        counts = graph.fan_in[graph.working_spin]
        largest = np.maximum.reduceat(np.abs(values), graph.starts[graph.working_spin])
        step = np.repeat(np.where(largest > 0, largest, 1), counts) / (2 ** (hardware.coupling_bits - 1) - 1)
        values = np.round(values / step) * step
    if hardware.coupling_disorder:
        values = values * np.random.default_rng([seed, 0]).normal(1, hardware.coupling_disorder, len(values))
    return values


def built_reference_phase(graph: SpinGraph, hardware: Hardware) -> np.ndarray:
    """The reference phases at the hardware's precision."""
    if not hardware.reference_bits:
        return graph.reference_phase
    step = 2 * np.pi / 2**hardware.reference_bits
    return np.asarray(np.round(graph.reference_phase / step) * step)


class Machine:
    """A graph as built on some hardware, ready to take flat, finite samples shaped (samples, features)."""

    def __init__(self, graph: SpinGraph, hardware: Hardware = IDEAL, seed: int = 0) -> None:
        self.graph, self._hardware, self._seed = graph, hardware, seed
        self._reference_phase = built_reference_phase(graph, hardware)
        self._fixed = graph.pinned_spin
        family, working = kernels.families(graph.starts, graph.source), graph.working_spin
        self._working = working = working[np.argsort(family[working], kind="stable")]
        starts = np.append(0, np.cumsum(graph.fan_in[working], dtype=np.int64))
        coupling = built_coupling(graph, hardware, seed)
        sources, drive, strength = kernels.reordered(graph.starts, graph.source, coupling, working)
        slot = kernels.assign_slots(starts, sources, self._fixed, working)
        variances = hardware.phase_noise**2, hardware.drive_noise**2
        self._noise = kernels.Noise(*variances, _quantiles() if any(variances) else np.zeros(0, np.float32))
        self._slots = int(slot.max()) + 1
        self._spare_states: deque[np.ndarray] = deque()  # Fresh memory for each piece would cost page faults.
        centre, width = np.zeros(graph.n_spins), np.full(graph.n_spins, np.inf)
        centre[graph.watch_spin], width[graph.watch_spin] = graph.watch_phase, graph.watch_width
        self._input_range = centre[graph.input_spin], width[graph.input_spin]
        centre, chord = centre[working], 2 * np.sin(np.minimum(width[working], np.pi) / 2)
        self._wiring = kernels.Wiring(
            starts=starts,
            source_slot=sources,
            drive=drive,
            slot=slot[working],
            family=family[working],
            strength=strength,
            watch=np.column_stack([np.cos(centre), np.sin(centre), chord**2]),
        )

    def outputs(self, rows: np.ndarray, progress: Progress = silent) -> tuple[np.ndarray, np.ndarray]:
        """The outputs, and whether each sample left the graph's range."""
        outputs, beyond = np.empty((len(rows), len(self.graph.output_spin))), np.empty(len(rows), bool)
        for piece, states in self.stream(rows, self.graph.output_spin):
            outputs[piece], beyond[piece] = self.graph.decode(states.phase), states.out_of_range
            progress("Settling spins", piece.stop, len(rows))
        return outputs, beyond

    def states(self, rows: np.ndarray, spins: np.ndarray | None = None) -> SpinStates:
        """The given spins, by default all, in every sample."""
        parts = [states for _, states in self.stream(rows, spins)]
        return SpinStates(np.vstack([part.field for part in parts]), np.hstack([part.out_of_range for part in parts]))

    def stream(self, rows: np.ndarray, spins: np.ndarray | None = None) -> Iterator[tuple[slice, SpinStates]]:
        """Yield the states for one slice of the samples after another, in bounded memory."""
        graph = self.graph
        kept, order = np.unique(np.arange(graph.n_spins) if spins is None else spins, return_inverse=True)
        column = np.full(graph.n_spins, -1, np.int32)
        column[kept] = np.arange(len(kept))
        columns = column[self._fixed], column[self._working]
        # Noise is drawn for each block of rows, whose size depends on the graph alone and not on the spins asked for.
        by_work = WORK_PER_PIECE // (graph.couplings + 8 * graph.n_spins)
        block = LANES * int(np.clip(min(by_work, FIELDS_PER_PIECE // (LANES * graph.n_spins)), 1, 256))
        blocks = pieces(len(rows), block)
        together = thread_count() * int(np.clip(FIELDS_PER_PIECE // (block * len(kept)), 1, 32))

        def settle(piece: slice) -> tuple[slice, SpinStates]:
            random = np.random.default_rng([self._seed, 1, piece.start])
            field, beyond = self._settle(rows[piece], columns, len(kept), random)
            return piece, SpinStates(field if spins is None else field[:, order], beyond)

        for group in pieces(len(blocks), together):
            yield from parallel_map(settle, blocks[group])

    def _settle(
        self, rows: np.ndarray, columns: tuple[np.ndarray, np.ndarray], kept: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        hardware, count, tiles = self._hardware, len(rows), -(-len(rows) // LANES)
        inputs = self.graph.encode(rows)
        centre, width = self._input_range
        beyond = (np.abs(inputs - centre) > width).any(axis=1)
        if hardware.phase_noise:
            inputs += random.normal(0, hardware.phase_noise, inputs.shape)
        phase = np.zeros((tiles * LANES, len(self._fixed)))
        phase[:count, : inputs.shape[1]], phase[:, inputs.shape[1] :] = inputs, self._reference_phase
        fixed = kernels.pinned(phase.reshape(tiles, LANES, -1))
        fields, excess = np.empty((tiles, kept, WIDTH)), np.zeros((tiles, LANES))
        fields[:, columns[0][columns[0] >= 0]] = fixed[:, columns[0] >= 0]
        counter = random.integers(2**64, size=1, dtype=np.uint64)
        try:
            state = self._spare_states.pop()
        except IndexError:
            state = _aligned(self._slots)
        kernels.settle(self._wiring, fixed, state, self._noise, counter, columns[1], fields, excess)
        self._spare_states.append(state)
        field = np.empty((tiles, LANES, kept), complex)
        field.real, field.imag = fields[..., :LANES].swapaxes(1, 2), fields[..., LANES:].swapaxes(1, 2)
        return field.reshape(-1, kept)[:count], beyond | (excess.ravel()[:count] > 0)


@cache
def _quantiles() -> np.ndarray:
    from scipy.special import ndtri

    values = ndtri((np.arange(2**16) + 0.5) / 2**16)
    return np.asarray(values / values.std(), np.float32)


def _aligned(slots: int) -> np.ndarray:
    """Room for `slots` spins, starting on a cache line, so that no vector load straddles two."""
    buffer = np.empty(slots * WIDTH + 8)
    skip = -buffer.ctypes.data % 64 // 8
    return buffer[skip : skip + slots * WIDTH].reshape(slots, WIDTH)
