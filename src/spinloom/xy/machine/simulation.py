"""Settle a graph's spins with the spin equation alone, on any hardware."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from spinloom.core.progress import Progress, silent
from spinloom.core.threads import parallel_map, pieces, thread_count
from spinloom.core.vectors import aligned
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine import kernels
from spinloom.xy.machine.agenda import agenda_of
from spinloom.xy.machine.device import Device
from spinloom.xy.machine.hardware import IDEAL, Hardware, HardwareLike
from spinloom.xy.machine.kernels import LANES, WIDTH

WORK_PER_PIECE = 2**23  # Couplings × tiles: about ten milliseconds.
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


class _Columns(NamedTuple):
    """The place of each spin among those that are read, or -1."""

    total: int
    of_pinned: np.ndarray
    of_working: np.ndarray  # In their order of settling.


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
        self.device = Device.build(graph, hardware, seed)
        self._entropy = [seed, 1 + 8 * trial]
        self._agenda = agenda_of(self.device)
        self._conditions = _conditions(self.device, self._agenda.spin)
        self._slots = max(len(graph.pinned_spin), int(self._agenda.slot.max(initial=0)) + 1)
        self._spare_states: deque[np.ndarray] = deque()  # Fresh memory for each piece would cost page faults.
        self._input_limits = graph.limits(graph.input_spin)

    def outputs(self, rows: np.ndarray, progress: Progress = silent) -> Settled:
        """The outputs of every sample, whether or not it is in the graph's range."""
        outputs = np.empty((len(rows), len(self.graph.output_spin)))
        beyond, unlocked = np.empty((2, len(rows)), bool)
        for piece, states in self.stream(rows, self.graph.output_spin):
            outputs[piece] = self.graph.decode(states.phase)
            beyond[piece] = states.out_of_range
            unlocked[piece] = states.unlocked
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
        columns = _Columns(len(kept), column[graph.pinned_spin], column[self._agenda.spin])
        block = self._rows_at_once(len(kept))
        blocks = pieces(len(rows), block)
        together = thread_count() * int(np.clip(FIELDS_PER_PIECE // (block * len(kept)), 1, 32))

        def settle(piece: slice) -> tuple[slice, SpinStates]:
            random = np.random.default_rng([*self._entropy, piece.start])
            nudges = np.zeros((0, 0, WIDTH)) if nudge is None else self._tiled(nudge[piece])
            states = self._settle(rows[piece], nudges, columns, random)
            return piece, states if spins is None else replace(states, field=states.field[:, order])

        for group in pieces(len(blocks), together):
            yield from parallel_map(settle, blocks[group])

    def _rows_at_once(self, n_read: int) -> int:
        """Random numbers are drawn for each block of rows. If any are used, its size must not follow what is read."""
        graph = self.graph
        if len(self._conditions.quantiles) or not self.device.is_one_way:
            n_read = graph.n_spins
        by_work = WORK_PER_PIECE // (graph.couplings + 8 * graph.n_spins)
        by_memory = FIELDS_PER_PIECE // (LANES * (n_read + len(graph.input_spin)))
        return LANES * int(np.clip(min(by_work, by_memory), 1, 256))

    def _tiled(self, nudge: np.ndarray) -> np.ndarray:
        """A drive on the outputs, shaped (samples, outputs), as one on the agenda's spins: (tiles, spins, WIDTH)."""
        graph = self.graph
        drive = np.zeros((math.ceil(len(nudge) / LANES) * LANES, graph.n_spins), complex)
        drive[: len(nudge), graph.output_spin] = nudge
        tiles = drive[:, self._agenda.spin].reshape(-1, LANES, graph.spins).swapaxes(1, 2)
        return np.ascontiguousarray(np.concatenate([tiles.real, tiles.imag], axis=2))

    def _settle(
        self, rows: np.ndarray, nudges: np.ndarray, columns: _Columns, random: np.random.Generator
    ) -> SpinStates:
        inputs = self.graph.encode(rows)
        centre, width = self._input_limits
        has_stray_input = (np.abs(inputs - centre) > width).any(axis=1)
        given = self._given(inputs, random)
        tiles = len(given)
        fields = np.empty((tiles, columns.total, WIDTH))
        is_read = columns.of_pinned >= 0
        fields[:, columns.of_pinned[is_read]] = given[:, np.flatnonzero(is_read)]
        excess, unlocked = np.zeros((2, tiles, LANES))
        results = kernels.Results(columns.of_working, fields, excess, unlocked)
        try:
            state = self._spare_states.pop()
        except IndexError:
            state = aligned((self._slots, WIDTH))
        kernels.settle(self._agenda, self._conditions, given, nudges, state, int(random.integers(2**62)), results)
        self._spare_states.append(state)
        field = np.empty((tiles, LANES, columns.total), complex)
        field.real, field.imag = fields[..., :LANES].swapaxes(1, 2), fields[..., LANES:].swapaxes(1, 2)
        return SpinStates(
            field=field.reshape(-1, columns.total)[: len(rows)],
            out_of_range=has_stray_input | (excess.ravel()[: len(rows)] > 0),
            unlocked=unlocked.ravel()[: len(rows)] > 0,
        )

    def _given(self, inputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The pinned spins for these input phases, and random starts for any that need one: (tiles, spins, WIDTH)."""
        device = self.device
        count, n_inputs = inputs.shape
        if device.hardware.phase_noise:
            inputs = inputs + random.normal(0, device.hardware.phase_noise, inputs.shape)
        tiles = math.ceil(count / LANES)
        phase = np.zeros((tiles * LANES, n_inputs + len(device.reference_phase)))
        phase[:count, :n_inputs] = inputs
        phase[:, n_inputs:] = device.reference_phase
        if not device.is_one_way:
            phase[count:] = phase[0]  # Spare lanes should rest as soon as the others.
            phase = np.hstack([phase, random.uniform(-np.pi, np.pi, (len(phase), self.graph.spins))])
        return kernels.pinned(np.ascontiguousarray(phase.reshape(tiles, LANES, -1).mT))


def _conditions(device: Device, spins: np.ndarray) -> kernels.Conditions:
    """Those of a `device`, for its working `spins` in their order of settling."""
    hardware = device.hardware
    centre, width = device.graph.limits(spins)
    chord = 2 * np.sin(np.minimum(width, np.pi) / 2)
    return kernels.Conditions(
        flat_variance=hardware.phase_noise**2,
        drive_variance=hardware.drive_noise**2,
        quantiles=_quantiles() if hardware.phase_noise or hardware.drive_noise else np.zeros(0, np.float32),
        noise_lasts=not device.graph.reciprocal,
        lag=device.lag,
        torque=device.torque[spins],
        watch=np.column_stack([np.cos(centre), np.sin(centre), chord**2]),
        at_rest=float(np.clip(1e-3 * hardware.phase_noise, AT_REST, 1e-5)),
    )


@cache
def _quantiles() -> np.ndarray:
    from scipy.special import ndtri

    values = ndtri((np.arange(2**16) + 0.5) / 2**16)
    return np.asarray(values / values.std(), np.float32)
