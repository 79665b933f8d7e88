"""Adaptive integration of the `equations`, with their noise.

The method is Krogstad's exponential Runge-Kutta scheme, of fourth order. It takes the decay of z exactly,
which allows steps several times longer, and is the classical scheme for all else. The slope at the end of a step,
which starts the next one, also gives an error estimate of third order.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.core.vectors import LANES, aligned, load, store
from spinloom.xy.dynamics.equations import Medium, Rates, fill_slope
from spinloom.xy.dynamics.recording import LOCKED_LAG, Logbook, expose, trace, watch

_WORK_PER_CALL = 3e7  # Steps × lanes × (spins + couplings): some tenths of a second.
STABLE_STEP = 2.6  # Over the stiffness. The method is stable up to 2.78, but stops damping errors there.


class Clock(NamedTuple):
    """When things happen, in ps, and how precisely."""

    duration: float
    tolerance: float
    kick_interval: float  # Between doses of noise.
    exposure: float  # The phases are averaged over this last part of a noisy run.
    resting_lag: float  # A run without noise ends early once all lags together are below this.


class Cursor(NamedTuple):
    """How far a run has come."""

    time: float
    step: float  # The next one to try.
    kicks: int
    points: int  # Of the trace.


class Scratch(NamedTuple):
    """Room for the stages of a step."""

    slopes: np.ndarray  # Five, each shaped as the state.
    trial: np.ndarray
    unit: np.ndarray
    drive: np.ndarray


def integrate(
    state: np.ndarray,
    pinned_drive: np.ndarray,
    rates: Rates,
    medium: Medium,
    clock: Clock,
    logbook: Logbook,
    random: np.random.Generator,
) -> Iterator[float]:
    """Follow a `state` to the end of the run. Yield the time now and then, so that a long run can be interrupted."""
    lanes = state.shape[2]
    state = _in_whole_vectors(state)
    pinned_drive = _in_whole_vectors(pinned_drive)
    rates = rates._replace(turn=_in_whole_vectors(rates.turn))
    scratch = Scratch(*map(aligned, [(5, *state.shape), state.shape, pinned_drive.shape, pinned_drive.shape]))
    steps = max(1, int(_WORK_PER_CALL / (state.shape[2] * (state.shape[1] + len(rates.values)))))
    cursor = Cursor(time=0.0, step=0.1 / medium.stiffness, kicks=0, points=0)
    while cursor.time < clock.duration:
        yield cursor.time
        cursor = advance(state, pinned_drive, rates, medium, clock, logbook, random, scratch, cursor, steps)
    if not logbook.exposed.any():
        final = state[:2, :, :lanes]
        logbook.exposed[:] = final / np.hypot(*final)


def _in_whole_vectors(values: np.ndarray) -> np.ndarray:
    """A copy of `values` shaped (parts, spins, lanes), with the last lane repeated to fill its vector."""
    lanes = values.shape[2]
    padded = aligned((*values.shape[:2], math.ceil(lanes / LANES) * LANES))
    padded[..., :lanes] = values
    padded[..., lanes:] = values[..., -1:]
    return padded


@kernel
def _phi(z: float) -> tuple[float, float, float, float]:
    """φ_k(z) = Σ z^j / (j + k)!, for k = 0 to 3."""
    if z > -1e-2:
        phi3 = 1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720 + z / 5040)))
    else:
        phi3 = (math.expm1(z) - z - z * z / 2) / z**3
    phi2 = 1 / 2 + z * phi3
    return math.exp(z), 1 + z * phi2, phi2, phi3


@kernel
def _weights(decay: float, step: float) -> tuple[tuple[float, float, float, float], ...]:
    """For each stage, the weights of the state, the first slope, the two middle slopes and the latest slope."""
    phi0, phi1, phi2, phi3 = _phi(-decay * step)
    half0, half1, half2, _ = _phi(-decay * step / 2)
    return (
        (half0, 0.0, 0.0, step * half1 / 2),
        (half0, step * (half1 / 2 - half2), 0.0, step * half2),
        (phi0, step * (phi1 - 2 * phi2), 0.0, step * 2 * phi2),
        (phi0, step * (phi1 - 3 * phi2 + 4 * phi3), step * (2 * phi2 - 4 * phi3), step * (4 * phi3 - phi2)),
    )


@kernel
def _combine(state: np.ndarray, slopes: Any, stage: int, plain: Any, decaying: Any, trial: np.ndarray) -> None:
    """Form the `trial` state after a `stage`, with the `_weights` that are `plain` for ψ and `decaying` for z."""
    per_part = state.shape[1] * state.shape[2] // LANES
    first_slope, second_slope, third_slope, _ = slopes
    latest_slope = slopes[stage]
    for part in range(len(state)):
        kept, first, middle, latest = plain[stage] if part < 2 else decaying[stage]
        for here in range(part * per_part, (part + 1) * per_part):
            value = kept * load(state, here) + latest * load(latest_slope, here)
            if first:
                value = value + first * load(first_slope, here)
            if middle:
                value = value + middle * (load(second_slope, here) + load(third_slope, here))
            store(trial, here, value)


@kernel
def _largest_gap(one: np.ndarray, other: np.ndarray) -> float:
    """The root mean square of the difference between two slopes of ψ, in the lane where it is largest."""
    _, spins, lanes = one.shape
    per_spin = lanes // LANES
    squares = np.zeros(lanes)
    for vector in range(per_spin):
        total = load(squares, vector)
        for here in range(vector, 2 * spins * per_spin, per_spin):
            gap = load(one, here) - load(other, here)
            total = total + gap * gap
        store(squares, vector, total)
    return math.sqrt(squares.max() / spins)


@kernel
def _kick(
    state: np.ndarray, variance: float, mixing: float, random: np.random.Generator, weight: float, total: np.ndarray
) -> None:
    """Add the noise of one interval. The mean of the phases before and after it is free of first-order bias."""
    parts = len(state)
    _, spins, lanes = total.shape
    if weight:
        expose(state, weight / 2, total)
    for spin in range(spins):
        for lane in range(lanes):
            x, y = state[0, spin, lane], state[1, spin, lane]
            if parts == 2:
                angle = math.sqrt(variance) * random.standard_normal()
                cos, sin = math.cos(angle), math.sin(angle)
                state[0, spin, lane], state[1, spin, lane] = x * cos - y * sin, x * sin + y * cos
            else:  # The strength goes as R n + γ.
                density = x * x + y * y
                reservoir = state[2, spin, lane] - mixing * (density - 1)
                spread = math.sqrt(variance * (1 + reservoir / 2))
                x, y = x + spread * random.standard_normal(), y + spread * random.standard_normal()
                state[0, spin, lane], state[1, spin, lane] = x, y
                state[2, spin, lane] += mixing * (x * x + y * y - density)
    if weight:
        expose(state, weight / 2, total)


@kernel
def advance(
    state: np.ndarray,
    pinned_drive: np.ndarray,
    rates: Rates,
    medium: Medium,
    clock: Clock,
    logbook: Logbook,
    random: np.random.Generator,
    scratch: Scratch,
    cursor: Cursor,
    steps: int,
) -> Cursor:
    """Try at most so many `steps`, from the `cursor` on."""
    time, step, kicks, points = cursor
    home = state
    room, trial, unit, drive = scratch
    slope = room[0]
    end_slope = room[4]
    later_slopes = room[1], room[2], room[3]
    noisy = medium.diffusion > 0
    variance = medium.diffusion * clock.kick_interval
    # Precision far below the size of a kick would be wasted.
    tolerance = max(clock.tolerance, 0.02 * math.sqrt(variance)) if noisy else clock.tolerance
    points = trace(state, time, logbook, points)
    fill_slope(state, pinned_drive, rates, medium, unit, drive, slope)
    for _ in range(steps):
        if time == clock.duration:
            break
        next_kick = (kicks + 0.5) * clock.kick_interval if noisy else math.inf
        stop = min(clock.duration, next_kick)
        taken = min(step, STABLE_STEP / medium.stiffness, stop - time)
        plain = _weights(0.0, taken)
        decaying = _weights(medium.fast_decay, taken)
        for stage in range(4):
            _combine(state, (slope, *later_slopes), stage, plain, decaying, trial)
            next_slope = later_slopes[stage] if stage < 3 else end_slope
            fill_slope(trial, pinned_drive, rates, medium, unit, drive, next_slope)
        error = taken / 6 * _largest_gap(later_slopes[2], end_slope) / tolerance
        error = error if error < 1e9 else 1e9  # An overflow is a rejection too.
        step = min(5 * min(step, clock.duration), taken * max(0.2, 0.9 * error**-0.25))
        if error > 1:
            continue
        time = stop if taken == stop - time else time + taken
        state, trial = trial, state
        slope, end_slope = end_slope, slope
        if time == next_kick:
            kicks += 1
            weight = clock.kick_interval / clock.exposure if time > clock.duration - clock.exposure else 0.0
            _kick(state, variance, medium.mixing, random, weight, logbook.exposed)
            fill_slope(state, pinned_drive, rates, medium, unit, drive, slope)
        points = trace(state, time, logbook, points)
        if not noisy:
            lag = math.sqrt(watch(state, slope, drive, time, taken, logbook))
            # Tiny margins amplify rounding into a lag that never dies; by then, all that can decay has done so.
            if lag < clock.resting_lag or (lag < LOCKED_LAG / 100 and time > 5 * logbook.settled.max()):
                time = clock.duration
    for index in range(state.size // LANES):
        store(home, index, load(state, index))
    return Cursor(time, step, kicks, points)
