"""Follow a graph in time, from random phases, to see whether and when its spins reach the closed-form answer."""

import math
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from spinloom import __version__
from spinloom.core.errors import InputError
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.threads import parallel_map, pieces, thread_count
from spinloom.xy.graph import SpinGraph
from spinloom.xy.hardware import Hardware, HardwareLike
from spinloom.xy.listing import first_few
from spinloom.xy.physics.integrator import TRACE_POINTS, Clock, Medium, Record, Wiring, integrate
from spinloom.xy.physics.oscillators import Kuramoto, Oscillator, Polariton, oscillator
from spinloom.xy.probes import probe_samples
from spinloom.xy.running import GraphLike, Run, as_graph, outputs_and_range
from spinloom.xy.samples import Samples, flat_samples
from spinloom.xy.simulate import Machine, built_drive, built_reference_phase

if TYPE_CHECKING:
    import xarray as xr

MAX_DYNAMIC_SPINS = 200_000
STATES_PER_BLOCK = 2**18  # Spins × samples, within the 4 to 64 samples that vectorise well.
MAX_STEPS = 10_000_000
TRACED_SPINS = 48
PROBES = 64
LEAST_COHERENCE = 0.5  # Under noise, a spin is unlocked if its mean e^{iθ} over the exposure is shorter.
NOISY_DURATION, QUIET_DURATION = 200, 5000  # Over the rate.
HORIZON = 1e13  # Over the rate. A spin that needs longer has a margin at the level of rounding.
FOLLOWER_RATE = 100.0


@dataclass(frozen=True, eq=False, repr=False)
class Evolution(Summarised):
    """Where the spins ended in each sample, and how they got there. Times are in ps."""

    model: Oscillator
    run: Run  # The outputs, NaN in rows that left the range where the graph holds.
    closed_form: np.ndarray  # What the spin equation gives on the same machine, without noise.
    settling_time: np.ndarray  # When the last spin of each sample locked, without noise. NaN if one never did.
    unlocked: sparse.csr_array  # (samples, all spins): True where a spin failed to lock.
    traced_spin: np.ndarray  # The outputs and a spread of other working spins.
    traced_level: np.ndarray
    trace_time: np.ndarray
    trace_phase: np.ndarray  # (times, traced spins), in the first sample.
    seed: int

    @property
    def outputs(self) -> np.ndarray:
        return self.run.outputs

    @property
    def unlocked_rows(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.unlocked.indptr))

    @property
    def unlocked_spins(self) -> np.ndarray:
        return np.unique(self.unlocked.indices)

    @property
    def max_error(self) -> float:
        """The largest departure from the closed form, relative to the range of its outputs (if they have one)."""
        found, wanted = self._in_range()
        return float(np.abs(found - wanted).max() / (np.ptp(wanted) or 1)) if len(found) else math.nan

    @property
    def agreement(self) -> float | None:
        """The share of samples whose largest output is that of the closed form."""
        found, wanted = self._in_range()
        return float(np.mean(found.argmax(1) == wanted.argmax(1))) if len(found) and found.shape[1] > 1 else None

    def _in_range(self) -> tuple[np.ndarray, np.ndarray]:
        found, wanted = (np.delete(y, self.run.out_of_range, axis=0) for y in (self.outputs, self.closed_form))
        return found, wanted

    @property
    def doubts(self) -> tuple[str, ...]:
        """A sentence for each reason not to trust the outputs."""
        if not self.unlocked.nnz:
            return self.run.doubts
        return (
            *self.run.doubts,
            f"Spins failed to lock in {len(self.unlocked_rows):,} of {len(self.outputs):,} rows, whose outputs are "
            f"still moving. Spins: {first_few(self.unlocked_spins)}. Rows: {first_few(self.unlocked_rows)}. "
            "Try a longer duration, less noise or detuning, or a graph with larger margins.",
        )

    @property
    def trace(self) -> "xr.Dataset":
        """The phases of the traced spins against time, in the first sample."""
        import xarray as xr

        settings = {key: float(value) for key, value in asdict(self.model).items() if value is not None}
        return xr.Dataset(
            {"phase": (("time", "spin"), self.trace_phase)},
            {"time": self.trace_time, "spin": self.traced_spin, "level": ("spin", self.traced_level)},
            {"model": self.model.name, **settings, "seed": self.seed, "spinloom_version": __version__},
        )

    def summary(self) -> dict[str, str]:
        times = self.settling_time[np.isfinite(self.settling_time)]
        rows = {
            **self.run.summary(),
            "dynamics": self.model.name,
            "settling time": f"{np.median(times):.4g} ps (median), {times.max():.4g} ps (longest)"
            if times.size
            else "no row settled",
            "unlocked": f"{len(self.unlocked_spins):,} spins, in {len(self.unlocked_rows):,} of "
            f"{len(self.outputs):,} rows",
            "error against the closed form": f"{self.max_error:.2g} of the output range",
        }
        return rows if self.agreement is None else {**rows, "agreement with it": f"{self.agreement:.2%}"}


def evolve(
    graph: GraphLike,
    samples: Samples,
    model: Oscillator | str = "kuramoto",
    *,
    hardware: HardwareLike | None = None,
    duration: float | None = None,
    exposure: float | None = None,
    start: np.ndarray | None = None,
    tolerance: float = 1e-4,
    seed: int = 0,
    progress: Progress = silent,
) -> Evolution:
    """Integrate the working spins, with the inputs and references pinned.

    The `hardware`, by default the graph's own, gives the couplings' rounding and disorder, the references' precision
    and the back-coupling. Noise comes from the `model` alone. A noisy run reads each phase as its mean over the last
    `exposure` ps, by default a quarter of the run.

    Without noise the run ends when the spins are at rest, and by default at 5000 / rate at the latest; a Kuramoto
    model without detuning is given all the time that it needs. With noise the default `duration` is 200 / rate, or
    longer if the graph has small margins.

    `start`, shaped (samples, working spins), replaces the random phases. `tolerance` bounds the error of each step.
    """
    graph = as_graph(graph)
    model = oscillator(model) if isinstance(model, str) else model
    machine = replace(graph.hardware if hardware is None else Hardware.of(hardware), phase_noise=0, drive_noise=0)
    if not 0 < graph.spins <= MAX_DYNAMIC_SPINS:
        raise InputError(f"Dynamics take graphs of 1 to {MAX_DYNAMIC_SPINS:,} working spins; got {graph.spins:,}.")
    rows = flat_samples(samples, graph.input_shape)
    if start is not None and (np.shape(start) != (len(rows), graph.spins) or not np.isfinite(start).all()):
        raise InputError(f"Expected finite starting phases shaped {(len(rows), graph.spins)}; got {np.shape(start)}.")
    system = _System(graph, model, machine, seed)
    clock = _clock(graph, model, system.medium, duration, exposure, tolerance)

    def follow(piece: slice) -> _Block:
        random = np.random.default_rng([seed, 2, piece.start])
        phases = random.uniform(-np.pi, np.pi, (piece.stop - piece.start, graph.spins))
        phases = phases if start is None else np.asarray(start)[piece]
        try:
            return system.follow(rows[piece], piece.start, phases, clock, random, progress)
        except BaseException:
            system.abandoned = True
            raise

    blocks: list[_Block] = []
    every_piece = pieces(len(rows), int(np.clip(STATES_PER_BLOCK // graph.spins, 4, 64)))
    try:
        for group in pieces(len(every_piece), thread_count() * max(1, 1024 // graph.spins)):
            blocks += parallel_map(follow, every_piece[group])
            progress("Integrating rows", every_piece[group][-1].stop, len(rows))
    finally:
        system.abandoned = True
    closed_form, beyond = outputs_and_range(graph, rows, machine, seed)
    outputs = np.where(beyond[:, None], np.nan, np.vstack([block.outputs for block in blocks]))
    traced = graph.working_spin[system.traced]
    unlocked = np.hstack([block.unlocked for block in blocks])
    return Evolution(
        model=model,
        run=Run(outputs, np.flatnonzero(beyond), machine, graph.classes),
        closed_form=closed_form,
        settling_time=np.concatenate([block.settling_time for block in blocks]),
        unlocked=sparse.csr_array((np.ones(unlocked.shape[1], bool), tuple(unlocked)), (len(rows), graph.n_spins)),
        traced_spin=traced,
        traced_level=graph.level[traced],
        trace_time=blocks[0].trace[:, 0],
        trace_phase=blocks[0].trace[:, 1:],
        seed=seed,
    )


class _Block(NamedTuple):
    outputs: np.ndarray
    settling_time: np.ndarray
    unlocked: np.ndarray  # Shaped (2, failures): the row and the spin.
    trace: np.ndarray


class _System:
    """A graph as built, in the form that the integrator takes."""

    def __init__(self, graph: SpinGraph, model: Oscillator, hardware: Hardware, seed: int) -> None:
        self.graph, self.working = graph, graph.working_spin
        self.abandoned = False  # After an error or Ctrl-C, this stops the blocks that other threads are following.
        self.parts = 3 if isinstance(model, Polariton) else 2
        self.pinned = np.concatenate([graph.input_spin, graph.reference_spin])
        self.reference_phase = built_reference_phase(graph, hardware)
        drive = built_drive(graph, hardware, seed)[self.working]
        total = abs(drive).sum(axis=1)
        rates = sparse.diags_array(model.rate / np.where(total > 0, total, 1)) @ drive
        self.from_pinned, among = rates[:, self.pinned], rates[:, self.working]
        turn = np.ones(graph.spins, complex)
        if isinstance(model, Polariton) and model.compensate:
            response = model.response(model.rate * _typical_margin(graph))
            among, turn = among @ sparse.diags_array(1 / np.abs(response)), np.abs(response) / response
        among = sparse.csr_array(among + hardware.back_coupling * among.T).sorted_indices()
        detuning = np.random.default_rng([seed, 3]).normal(model.detuning, model.detuning_spread, graph.spins)
        starts, sources = among.indptr.astype(np.int64), among.indices.astype(np.uint32)
        self.wiring = Wiring(starts, sources, among.data, detuning, turn)
        largest = abs(among).sum(axis=1) + abs(self.from_pinned).sum(axis=1) + np.abs(detuning)
        self.medium = model.medium(max(float(largest.max()), model.rate))
        outputs = np.flatnonzero(np.isin(self.working, graph.output_spin))[: TRACED_SPINS // 3]
        self.traced = np.union1d(outputs, np.linspace(0, graph.spins - 1, TRACED_SPINS - len(outputs)).astype(int))

    def follow(
        self,
        rows: np.ndarray,
        first_row: int,
        start: np.ndarray,
        clock: Clock,
        random: np.random.Generator,
        progress: Progress,
    ) -> _Block:
        """Integrate a block of samples. Only the very first sample is traced."""
        graph, count = self.graph, len(rows)
        phase = np.empty((graph.n_spins, count))
        phase[graph.input_spin] = graph.encode(rows).T
        phase[graph.reference_spin] = self.reference_phase[:, None]
        pinned_drive = np.stack([self.from_pinned @ part(phase[self.pinned]) for part in (np.cos, np.sin)])
        initial = np.zeros((self.parts, graph.spins, count))
        initial[0], initial[1] = np.cos(start.T), np.sin(start.T)

        def run(diffusion: float) -> Record:
            record = Record(
                settled=np.full((graph.spins, count), np.inf),
                lag=np.zeros((graph.spins, count)),
                exposed=np.zeros((2, graph.spins, count)),
                traced=self.traced,
                trace=np.full((TRACE_POINTS * (first_row == 0), 1 + len(self.traced)), np.nan),
            )
            medium = self.medium._replace(diffusion=diffusion)
            for time in integrate(initial.copy(), pinned_drive, self.wiring, medium, clock, record, random):
                if self.abandoned:
                    break
                if first_row == 0 and time:
                    progress("Picoseconds, in the first rows", int(time), None)
            return record

        quiet = run(0.0)
        read = run(self.medium.diffusion) if self.medium.diffusion else quiet
        phase[self.working] = np.arctan2(read.exposed[1], read.exposed[0])
        unlocked = np.isinf(quiet.settled) | (np.hypot(*read.exposed) < LEAST_COHERENCE)
        spin, row = np.nonzero(unlocked)
        latest = quiet.settled.max(axis=0)
        return _Block(
            outputs=graph.decode(phase[graph.output_spin].T),
            settling_time=np.where(np.isinf(latest), np.nan, latest),
            unlocked=np.stack([first_row + row, self.working[spin]]),
            trace=read.trace[np.isfinite(read.trace[:, 0])],
        )


def _typical_margin(graph: SpinGraph) -> np.ndarray:
    """The mean margin of each working spin over probes of the graph's range, so that no row depends on another."""
    states = Machine(graph).states(probe_samples(graph, PROBES), graph.working_spin)
    return np.asarray(states.margin.mean(axis=0))


def _clock(
    graph: SpinGraph,
    model: Oscillator,
    medium: Medium,
    duration: float | None,
    exposure: float | None,
    tolerance: float,
) -> Clock:
    noisy = medium.diffusion > 0
    if not 1e-13 <= tolerance <= 1e-2:
        raise InputError(f"Expected a tolerance from 1e-13 to 0.01; got {tolerance}.")
    if exposure is not None and not noisy:
        raise InputError("An exposure averages over noise, but the model has none. Give a coherence time or spot area.")
    if duration is None and isinstance(model, Kuramoto) and not (noisy or model.detuning or model.detuning_spread):
        # Margins may span ten decades. Long after its own transient a fast spin only follows its drive, so slowing
        # it moves no fixed point, and lets the step grow in proportion to the time.
        return Clock(HORIZON / model.rate, tolerance, math.inf, 0.0, FOLLOWER_RATE, model.resting_lag)
    if duration is None:
        settling = (20 + 2 * graph.depth) / max(_typical_margin(graph).min(), 1e-9) if noisy else math.inf
        duration = min(np.clip(settling, NOISY_DURATION, QUIET_DURATION) / model.rate, MAX_STEPS / medium.stiffness)
    longest = MAX_STEPS / medium.stiffness
    if not 0 < duration <= longest:
        raise InputError(f"Expected a duration above 0 and at most {longest:.3g} ps for this model; got {duration:g}.")
    exposure = duration / 4 if exposure is None else exposure
    if not 0 <= exposure <= duration:
        raise InputError(f"Expected an exposure from 0 to the duration, {duration:g} ps; got {exposure:g}.")
    kicks = math.ceil(duration / model.kick_interval)
    exposure = round(exposure / duration * kicks) * duration / kicks
    return Clock(float(duration), tolerance, duration / kicks, exposure, math.inf, model.resting_lag)
