"""Follow a graph in time, from random phases, to see whether and when its spins reach the closed-form answer."""

import math
from collections.abc import Callable
from dataclasses import replace
from threading import Event

import numpy as np
from scipy import sparse

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import parallel_map, pieces, thread_count
from spinloom.core.vectors import LANES
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.data.samples import Samples
from spinloom.xy.dynamics.evolution import Evolution
from spinloom.xy.dynamics.integrator import STABLE_STEP, Clock
from spinloom.xy.dynamics.oscillators import Kuramoto, Oscillator, oscillator
from spinloom.xy.dynamics.recording import LOCKED_LAG
from spinloom.xy.dynamics.system import Block, System
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.probes import PROBES, typical_margin
from spinloom.xy.machine.running import GraphLike, as_graph, device_doubts, run
from spinloom.xy.machine.verdict import intended, ranges_of
from spinloom.xy.rows import in_range

MAX_DYNAMIC_SPINS = 200_000
MAX_STEPS = 10_000_000
NOISY_DURATION = 200  # Over the rate, ...
QUIET_DURATION = 5000  # as is this.
SPINS_IN_THE_CACHE = 2**11  # Spins × rows: half a megabyte.
LONG_RUN = 2e9  # Steps × rows × couplings: some tens of seconds.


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

    Kuramoto spins without noise, detuning or back-coupling are given all the time that they need. Any other run
    without noise ends when the spins are at rest, and by default at 5000 / rate at the latest.

    Args:
        graph: A graph, a result that holds one, or its file.
        samples: An array, a data frame or a data file, whose first axis counts the samples.
        model: A `Kuramoto` or a `Polariton`, or the name of either. If it has noise, that replaces the hardware's.
        hardware: A preset, a TOML file or a `Hardware`. By default, that which the graph was made for.
        duration: In ps. With noise the default is 200 / rate, or longer if the graph has small margins.
        exposure: With noise, each phase is read as its mean over so many last ps; by default a quarter of the run.
        start: The phases to start from in place of random ones, in rad, shaped (samples, working spins).
        tolerance: Bounds the error of each step, in a run of limited duration.
        seed: Draws the device as it does for `run`, and the starts and the noise.
        progress: Is told how the work goes.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.evolve(graph, [[0.2, 0.4]]).outputs.round(4)
    array([[0.3]])
    """
    graph = as_graph(graph)
    model = oscillator(model) if isinstance(model, str) else model
    model, machine = model.on(graph.hardware_or(hardware))
    if not 0 < graph.spins <= MAX_DYNAMIC_SPINS:
        raise InputError(f"Dynamics take graphs of 1 to {MAX_DYNAMIC_SPINS:,} working spins; got {graph.spins:,}.")
    rows = graph.rows(samples)
    if start is not None and (np.shape(start) != (len(rows), graph.spins) or not np.isfinite(start).all()):
        raise InputError(f"Expected finite starting phases shaped {(len(rows), graph.spins)}; got {np.shape(start)}.")
    system = System(graph, model, machine, seed)
    clock = _clock(system, duration, exposure, tolerance)
    is_plain = model == Kuramoto(rate=model.rate) and not system.device.detuning.any()
    relaxes = duration is None and is_plain and system.device.is_one_way
    if duration is None and not relaxes:
        _refuse_futile_run(system, clock, rows)

    def follow(piece: slice, report: Callable[[float], None]) -> Block:
        random = np.random.default_rng([seed, 2, piece.start])
        phases = random.uniform(-np.pi, np.pi, (piece.stop - piece.start, graph.spins))
        phases = phases if start is None else np.asarray(start, float)[piece]
        if relaxes:
            return system.relax(rows[piece], phases, random, is_traced=piece.start == 0)
        return system.integrate(rows[piece], phases, clock, random, piece.start == 0, report)

    parts = pieces(len(rows), _rows_at_once(graph.spins, relaxes))
    blocks = _in_blocks(follow, parts, max(1, 1024 // graph.spins), clock.duration, progress)
    return _evolution(system, blocks, rows, machine, seed)


def _rows_at_once(spins: int, relaxes: bool) -> int:
    """As many as the cache holds. The integrator takes whole vectors of them, and relaxation one row at a time."""
    rows = int(np.clip(SPINS_IN_THE_CACHE // spins, 1, 128))
    return rows if relaxes else LANES * max(2, rows // LANES)


class _Abandoned(BaseException):
    """Ends the blocks that other threads are following, after an error or Ctrl-C."""


def _in_blocks(
    follow: Callable[[slice, Callable[[float], None]], Block],
    blocks: list[slice],
    per_thread: int,
    duration: float,
    progress: Progress,
) -> list[Block]:
    failed = Event()

    def guarded(piece: slice) -> Block | None:
        def report(time: float) -> None:
            if failed.is_set():
                raise _Abandoned
            if piece.start == 0 and time:
                progress("Picoseconds, in the first rows", int(time), int(duration))

        try:
            return follow(piece, report)
        except _Abandoned:
            return None
        except BaseException:
            failed.set()
            raise

    done: list[Block] = []
    try:
        for group in pieces(len(blocks), thread_count() * per_thread):
            done += filter(None, parallel_map(guarded, blocks[group]))
            progress("Integrating rows", blocks[group][-1].stop, blocks[-1].stop)
    finally:
        failed.set()
    return done


def _evolution(system: System, blocks: list[Block], rows: np.ndarray, machine: Hardware, seed: int) -> Evolution:
    graph = system.graph
    traced = system.graph.working_spin[system.traced]
    closed = run(graph, rows, hardware=machine, seed=seed)
    outputs = np.vstack([block.outputs for block in blocks])
    outputs[closed.out_of_range] = np.nan
    clean, beyond, _ = intended(graph, rows, seed)
    ranges = ranges_of(graph, in_range(clean, beyond))
    accuracy = Accuracy.of(outputs, clean, graph.task, ranges)
    failures = device_doubts(graph, accuracy, ranges, f"In {system.model.name} dynamics", "the closed form")
    return Evolution(
        model=system.model,
        run=replace(closed, outputs=outputs, device=accuracy, doubts=(*failures, *closed.doubts)),
        closed_form=np.where(beyond[:, None], np.nan, clean),
        accuracy=accuracy,
        settling_time=np.concatenate([block.settling_time for block in blocks]),
        unlocked=sparse.vstack([block.unlocked for block in blocks], format="csr"),
        traced_spin=traced,
        traced_level=graph.level[traced],
        trace_time=blocks[0].trace[:, 0],
        trace_phase=blocks[0].trace[:, 1:],
        seed=seed,
    )


def _clock(system: System, duration: float | None, exposure: float | None, tolerance: float) -> Clock:
    graph = system.graph
    model = system.model
    noisy = system.medium.diffusion > 0
    if not 1e-13 <= tolerance <= 1e-2:
        raise InputError(f"Expected a tolerance from 1e-13 to 0.01; got {tolerance}.")
    if exposure is not None and not noisy:
        raise InputError("An exposure averages over noise, but the model has none. Give a coherence time or spot area.")
    longest = MAX_STEPS / system.medium.stiffness
    if duration is None:
        settling = (20 + 2 * graph.depth) / max(typical_margin(graph).min(), 1e-9) if noisy else math.inf
        duration = min(np.clip(settling, NOISY_DURATION, QUIET_DURATION) / model.rate, longest)
    if not 0 < duration <= longest:
        raise InputError(f"Expected a duration above 0 and at most {longest:.3g} ps for this model; got {duration:g}.")
    exposure = duration / 4 if exposure is None else exposure
    if not 0 <= exposure <= duration:
        raise InputError(f"Expected an exposure from 0 to the duration, {duration:g} ps; got {exposure:g}.")
    kicks = math.ceil(duration / model.kick_interval)
    exposure = round(exposure / duration * kicks) * duration / kicks
    return Clock(float(duration), tolerance, duration / kicks, exposure, model.resting_lag)


def _refuse_futile_run(system: System, clock: Clock, rows: np.ndarray) -> None:
    """Refuse a long run of the default duration if, in most rows, the slowest spin cannot lock within it."""
    if clock.duration * system.medium.stiffness / STABLE_STEP * len(rows) * system.graph.couplings < LONG_RUN:
        return
    margin = float(np.median(system.quiet.states(rows[:PROBES], system.graph.working_spin).margin.min(axis=1)))
    needed = -math.log(LOCKED_LAG) / (system.model.rate * max(margin, 1e-16))
    if needed > clock.duration:
        raise InputError(
            f"This run would be long, and end before its spins lock: margins as small as {margin:.1g} need about "
            f"{needed:.1g} ps, and it ends at {clock.duration:.3g} ps. Compile for the hardware or train a native "
            "network, or use Kuramoto dynamics without noise, detuning or back-coupling, which have no time limit. "
            "To run it as it is, set the duration."
        )
