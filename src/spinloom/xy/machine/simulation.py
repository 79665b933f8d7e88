"""Settle a graph's spins with the spin equation alone, on any hardware."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spinloom.core.progress import Progress, silent
from spinloom.core.threads import parallel_map, pieces, thread_count
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine import kernels
from spinloom.xy.machine.device import Device
from spinloom.xy.machine.hardware import IDEAL, Hardware, HardwareLike
from spinloom.xy.machine.kernels import LANES, WIDTH

WORK_PER_PIECE = 2**22  # Couplings × tiles: some tens of milliseconds.
FIELDS_PER_PIECE = 2**20
AT_REST = 1e-9  # rad in one sweep, or a thousandth of the phase noise.


@dataclass(frozen=True)
class SpinStates:
    """Chosen spins in each sample, shaped (samples, spins), and whether each sample left the graph's range."""

    field: np.ndarray  # Σ a u / Σ|a|, turned by the noise; e^{iθ} for inputs and references.
    out_of_range: np.ndarray
    unlocked: np.ndarray  # Whether some spin is detuned beyond its drive, or never came to rest.

    @property
    def phase(self) -> np.ndarray:
        """In rad, from -π to π."""
        return np.asarray(np.angle(self.field))

    @property
    def margin(self) -> np.ndarray:
        """|Σ J e^{iθ}| / Σ|J|. At 0 the spin has no preferred phase."""
        return np.asarray(np.abs(self.field))


class Settled(NamedTuple):
    """The outputs, shaped (samples, outputs), and two flags for each sample, as in `SpinStates`."""

    outputs: np.ndarray
    out_of_range: np.ndarray
    unlocked: np.ndarray


def simulate(graph: SpinGraph, samples: Samples, *, hardware: HardwareLike = IDEAL, seed: int = 0) -> np.ndarray:
    """The outputs, shaped (samples, outputs), whether or not a sample is in the graph's range.

    Args:
        graph: A `SpinGraph`.
        samples: An array, a data frame or a data file, whose first axis counts the samples.
        hardware: A preset, a TOML file or a `Hardware`. The default is ideal, whatever the graph was made for.
        seed: Draws the device and its noise.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.simulate(graph, [[0.2, 0.4], [1.0, 0.0]]).round(6)
    array([[0.3],
           [0.5]])
    """
    return Machine(graph, Hardware.of(hardware), seed).outputs(graph.rows(samples)).outputs


def spin_states(graph: SpinGraph, samples: Samples, *, hardware: HardwareLike = IDEAL, seed: int = 0) -> SpinStates:
    """The `phase` (rad) and the `margin` of every spin in every sample, each shaped (samples, spins).

    Args:
        graph: A `SpinGraph`.
        samples: An array, a data frame or a data file, whose first axis counts the samples.
        hardware: A preset, a TOML file or a `Hardware`. The default is ideal, whatever the graph was made for.
        seed: Draws the device and its noise.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.spin_states(graph, [[0.2, 0.4]]).phase.round(6)
    array([[0.2, 0.4, 0.3]])
    """
    return Machine(graph, Hardware.of(hardware), seed).states(graph.rows(samples))


class Machine:
    """A device at work, ready to take flat, finite samples shaped (samples, features).

    The `seed` draws the device. With it, `trial` draws the noise and the phases that coupled spins start from.
    """

    def __init__(self, graph: SpinGraph, hardware: Hardware = IDEAL, seed: int = 0, trial: int = 0) -> None:
        self.graph = graph
        self.device = device = Device.build(graph, hardware, seed)
        self._entropy = [seed, 1 + 8 * trial]
        self._pinned = graph.pinned_spin
        among, from_pinned = (device.drive, None) if device.is_one_way else _parted(device.drive, graph)
        family = kernels.families(among.indptr, among.indices)
        order = family if device.is_one_way else kernels.colours(among.indptr, among.indices) * graph.n_spins + family
        self._working = working = graph.working_spin[np.argsort(order[graph.working_spin], kind="stable")]
        starts, sources, drive, strength = _rows_of(among, working)
        if from_pinned is None:
            slot = kernels.assign_slots(starts, sources, self._pinned, working)
            self._held = kernels.Held(starts[:0], sources[:0], drive[:0], 0.0)
        else:
            slot = np.argsort(np.concatenate([self._pinned, working])).astype(np.int32)
            held_starts, held_sources, held_drive, held_strength = _rows_of(from_pinned, working)
            sources, strength = slot[sources], strength + held_strength
            at_rest = float(np.clip(1e-3 * hardware.phase_noise, AT_REST, 1e-5))
            self._held = kernels.Held(held_starts, slot[held_sources], held_drive, at_rest)
        variances = hardware.phase_noise**2, hardware.drive_noise**2
        self._noise = kernels.Noise(*variances, _quantiles() if any(variances) else np.zeros(0, np.float32), device.lag)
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
            family=order[working],
            strength=strength,
            watch=np.column_stack([np.cos(centre), np.sin(centre), chord**2]),
            torque=device.torque[working],
        )

    def outputs(self, rows: np.ndarray, progress: Progress = silent) -> Settled:
        """The outputs of every sample, whether or not it is in the graph's range."""
        outputs = np.empty((len(rows), len(self.graph.output_spin)))
        beyond, unlocked = np.empty((2, len(rows)), bool)
        for piece, states in self.stream(rows, self.graph.output_spin):
            outputs[piece] = self.graph.decode(states.phase)
            beyond[piece], unlocked[piece] = states.out_of_range, states.unlocked
            progress("Settling spins", piece.stop, len(rows))
        return Settled(outputs, beyond, unlocked)

    def states(self, rows: np.ndarray, spins: np.ndarray | None = None, nudge: np.ndarray | None = None) -> SpinStates:
        """The states of all `rows` together. The arguments are those of `stream`."""
        parts = [vars(states).values() for _, states in self.stream(rows, spins, nudge)]
        return SpinStates(*map(np.concatenate, zip(*parts, strict=True)))

    def stream(
        self, rows: np.ndarray, spins: np.ndarray | None = None, nudge: np.ndarray | None = None
    ) -> Iterator[tuple[slice, SpinStates]]:
        """Yield the states for one slice of the samples after another, in bounded memory.

        Args:
            rows: Shaped (samples, features).
            spins: The numbers of those to read. By default all.
            nudge: Where couplings act both ways, a complex drive on the outputs, shaped (samples, outputs).
        """
        graph = self.graph
        kept, order = np.unique(np.arange(graph.n_spins) if spins is None else spins, return_inverse=True)
        column = np.full(graph.n_spins, -1, np.int32)
        column[kept] = np.arange(len(kept))
        columns = column[self._pinned], column[self._working]
        # Noise is drawn for each block of rows, whose size depends on the graph alone and not on the spins asked for.
        by_work = WORK_PER_PIECE // (graph.couplings + 8 * graph.n_spins)
        block = LANES * int(np.clip(min(by_work, FIELDS_PER_PIECE // (LANES * graph.n_spins)), 1, 256))
        blocks = pieces(len(rows), block)
        together = thread_count() * int(np.clip(FIELDS_PER_PIECE // (block * len(kept)), 1, 32))

        def nudges(piece: slice) -> np.ndarray:
            if nudge is None:
                return np.zeros((0, 0, WIDTH))
            drive = np.zeros((-(-len(nudge[piece]) // LANES) * LANES, graph.n_spins), complex)
            drive[: len(nudge[piece]), graph.output_spin] = nudge[piece]
            tiles = drive[:, self._working].reshape(-1, LANES, graph.spins).swapaxes(1, 2)
            return np.ascontiguousarray(np.concatenate([tiles.real, tiles.imag], axis=2))

        def settle(piece: slice) -> tuple[slice, SpinStates]:
            random = np.random.default_rng([*self._entropy, piece.start])
            field, beyond, unlocked = self._settle(rows[piece], nudges(piece), columns, len(kept), random)
            return piece, SpinStates(field if spins is None else field[:, order], beyond, unlocked)

        for group in pieces(len(blocks), together):
            yield from parallel_map(settle, blocks[group])

    def _settle(
        self,
        rows: np.ndarray,
        nudges: np.ndarray,
        columns: tuple[np.ndarray, np.ndarray],
        kept: int,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        hardware, count, tiles = self.device.hardware, len(rows), -(-len(rows) // LANES)
        inputs = self.graph.encode(rows)
        centre, width = self._input_range
        beyond = (np.abs(inputs - centre) > width).any(axis=1)
        if hardware.phase_noise:
            inputs += random.normal(0, hardware.phase_noise, inputs.shape)
        phase = np.zeros((tiles * LANES, len(self._pinned)))
        phase[:count, : inputs.shape[1]], phase[:, inputs.shape[1] :] = inputs, self.device.reference_phase
        if not self.device.is_one_way:
            phase[count:] = phase[0]  # Spare lanes should rest as soon as the others.
            phase = np.hstack([phase, random.uniform(-np.pi, np.pi, (len(phase), len(self._working)))])
        given = kernels.pinned(phase.reshape(tiles, LANES, -1))
        fields, (excess, unlocked) = np.empty((tiles, kept, WIDTH)), np.zeros((2, tiles, LANES))
        fields[:, columns[0][columns[0] >= 0]] = given[:, np.flatnonzero(columns[0] >= 0)]
        counter = random.integers(2**64, size=1, dtype=np.uint64)
        try:
            state = self._spare_states.pop()
        except IndexError:
            state = _aligned(self._slots)
        readings = kernels.Readings(columns[1], fields, excess, unlocked)
        kernels.settle(self._wiring, self._held, given, nudges, state, self._noise, counter, readings)
        self._spare_states.append(state)
        field = np.empty((tiles, LANES, kept), complex)
        field.real, field.imag = fields[..., :LANES].swapaxes(1, 2), fields[..., LANES:].swapaxes(1, 2)
        return field.reshape(-1, kept)[:count], beyond | (excess.ravel()[:count] > 0), unlocked.ravel()[:count] > 0


def _parted(drive: sparse.csr_array, graph: SpinGraph) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The drives that come from working spins, and those that come from pinned ones."""
    is_working = np.zeros(graph.n_spins)
    is_working[graph.working_spin] = 1
    among, from_pinned = (drive @ sparse.diags_array(mask) for mask in (is_working, 1 - is_working))
    return among.sorted_indices(), from_pinned


def _rows_of(drive: sparse.csr_array, spins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The starts, sources and drives of the edges into these spins, one spin after another, and each spin's Σ|J|."""
    starts = np.append(0, np.cumsum(np.diff(drive.indptr)[spins], dtype=np.int64))
    indptr, indices = (array.astype(np.int32, copy=False) for array in (drive.indptr, drive.indices))
    return starts, *kernels.reordered(indptr, indices[: drive.nnz], drive.data[: drive.nnz], spins)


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
