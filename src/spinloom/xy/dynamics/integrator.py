"""Adaptive integration of the `equations`, with their noise.

The method is Krogstad's exponential Runge-Kutta scheme, of fourth order. It takes the decay of z exactly,
which allows steps several times longer, and is the classical scheme for all else. The slope at the end of a step,
which starts the next one, also gives an error estimate of third order.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.xy.dynamics.equations import Medium, Wiring, fill_slope
from spinloom.xy.dynamics.recording import LOCKED_LAG, Record, expose, trace, watch

_WORK_PER_CALL = 3e7  # Steps × lanes × (spins + couplings): some tenths of a second.
STABLE_STEP = 2.6  # Over the stiffness. The method is stable up to 2.78, but stops damping errors there.


class Clock(NamedTuple):
    """When things happen, in ps, and how precisely."""

    duration: float
    tolerance: float
    kick_interval: float  # Between doses of noise.
    exposure: float  # The phases are averaged over this last part of a noisy run.
    resting_lag: float  # A run without noise ends early once all lags together are below this.


def integrate(
    state: np.ndarray,
    pinned_drive: np.ndarray,
    wiring: Wiring,
    medium: Medium,
    clock: Clock,
    record: Record,
    random: np.random.Generator,
) -> Iterator[float]:
    """Advance `state` to the end of the run. Yield the time now and then, so that a long run can be interrupted."""
    steps = max(1, int(_WORK_PER_CALL / (state.shape[2] * (state.shape[1] + len(wiring.rates)))))
    cursor = (0.0, 0.1 / medium.stiffness, 0, 0)
    while cursor[0] < clock.duration:
        yield cursor[0]
        cursor = _advance(state, pinned_drive, wiring, medium, clock, record, random, cursor, steps)
    if not record.exposed.any():
        record.exposed[:] = state[:2] / np.hypot(state[0], state[1])


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Several times faster than Numba's slice assignment."""
    old, new = source.ravel(), target.ravel()
    for index in range(old.size):
        new[index] = old[index]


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
def _combine(
    state: np.ndarray,
    slopes: np.ndarray,
    stage: int,
    weights: tuple[float, float, float, float],
    first_part: int,
    last_part: int,
    trial: np.ndarray,
) -> None:
    """Form some parts of the next trial state."""
    size = state.shape[1] * state.shape[2]
    old, new, k = state.reshape(-1), trial.reshape(-1), slopes.reshape(5, -1)
    span = range(np.uint64(first_part * size), np.uint64(last_part * size))  # Unsigned indices vectorise.
    kept, first, middle, latest = weights
    if stage < 3:
        for i in span:
            new[i] = kept * old[i] + first * k[0, i] + latest * k[stage, i]
    else:
        for i in span:
            new[i] = kept * old[i] + first * k[0, i] + middle * (k[1, i] + k[2, i]) + latest * k[3, i]


@kernel
def _largest_gap(one: np.ndarray, other: np.ndarray) -> float:
    """The root mean square of a difference, in the lane where it is largest."""
    parts, spins, lanes = one.shape
    squares = np.zeros(lanes)
    for part in range(parts):
        for spin in range(spins):
            for lane in range(lanes):
                squares[lane] += (one[part, spin, lane] - other[part, spin, lane]) ** 2
    return math.sqrt(squares.max() / spins)


@kernel
def _kick(
    state: np.ndarray, variance: float, mixing: float, random: np.random.Generator, weight: float, total: np.ndarray
) -> None:
    """Add the noise of one interval. The mean of the phases before and after it is free of first-order bias."""
    parts, spins, lanes = state.shape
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
def _advance(
    state: np.ndarray,
    pinned_drive: np.ndarray,
    wiring: Wiring,
    medium: Medium,
    clock: Clock,
    record: Record,
    random: np.random.Generator,
    cursor: tuple[float, float, int, int],
    steps: int,
) -> tuple[float, float, int, int]:
    """Try at most `steps` steps. The `cursor` holds the time, the next step, and the kicks and trace points so far."""
    time, step, kicks, points = cursor
    parts = len(state)
    slopes = np.zeros((5, *state.shape))
    trial, drive = np.empty_like(state), np.empty_like(pinned_drive)
    noisy, variance = medium.diffusion > 0, medium.diffusion * clock.kick_interval
    # Precision far below the size of a kick would be wasted.
    tolerance = max(clock.tolerance, 0.02 * math.sqrt(variance)) if noisy else clock.tolerance
    points = trace(state, time, record, points)
    fill_slope(state, pinned_drive, wiring, medium, drive, slopes[0])
    for _ in range(steps):
        if time == clock.duration:
            break
        next_kick = (kicks + 0.5) * clock.kick_interval if noisy else math.inf
        stop = min(clock.duration, next_kick)
        taken = min(step, STABLE_STEP / medium.stiffness, stop - time)
        plain, decaying = _weights(0.0, taken), _weights(medium.fast_decay, taken)
        for stage in range(4):
            _combine(state, slopes, stage, plain[stage], 0, 2, trial)
            _combine(state, slopes, stage, decaying[stage], 2, parts, trial)
            fill_slope(trial, pinned_drive, wiring, medium, drive, slopes[stage + 1])
        error = taken / 6 * _largest_gap(slopes[3, :2], slopes[4, :2]) / tolerance
        error = error if error < 1e9 else 1e9  # An overflow is a rejection too.
        step = min(5 * min(step, clock.duration), taken * max(0.2, 0.9 * error**-0.25))
        if error > 1:
            continue
        time = stop if taken == stop - time else time + taken
        _copy(trial, state)
        _copy(slopes[4], slopes[0])
        if time == next_kick:
            kicks += 1
            weight = clock.kick_interval / clock.exposure if time > clock.duration - clock.exposure else 0.0
            _kick(state, variance, medium.mixing, random, weight, record.exposed)
            fill_slope(state, pinned_drive, wiring, medium, drive, slopes[0])
        points = trace(state, time, record, points)
        if not noisy:
            lag = math.sqrt(watch(state, slopes[0], drive, time, taken, record))
            # Tiny margins amplify rounding into a lag that never dies; by then, all that can decay has done so.
            if lag < clock.resting_lag or (lag < LOCKED_LAG / 100 and time > 5 * record.settled.max()):
                time = clock.duration
    return time, step, kicks, points
