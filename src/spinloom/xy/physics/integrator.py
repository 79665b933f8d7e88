"""The equations of motion of driven spins, and their adaptive integration, for one block of samples.

A state is shaped (parts, spins, lanes). Its parts are Re ψ and Im ψ, in units of the free-running amplitude, and for
condensates the fast mode z = n + mixing · e, where n and e are the relative excesses of the reservoir and of |ψ|².
Lanes are samples: they share every time step, so that each inner loop is a vector operation, and none needs a sine.

The method is Krogstad's exponential Runge-Kutta scheme, of fourth order. It takes the decay of z exactly,
which allows steps several times longer, and is the classical scheme for all else. The slope at the end of a step,
which starts the next one, also gives an error estimate of third order.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel

LOCKED_LAG = 1e-3  # A spin's lag is its angular speed over its locking rate: how far it has left to go, in rad.
TRACE_POINTS = 4096
_WORK_PER_CALL = 3e7  # Steps × lanes × (spins + couplings): some tenths of a second.
STABLE_STEP = 2.6  # Over the stiffness. The method is stable up to 2.78, but stops damping errors there.


class Wiring(NamedTuple):
    """The rates K among working spins, as compressed rows, and what each spin has of its own. All are in 1/ps."""

    starts: np.ndarray
    sources: np.ndarray
    rates: np.ndarray
    detuning: np.ndarray
    turn: np.ndarray  # A phase factor on all couplings into a condensate.


class Medium(NamedTuple):
    """The constants of the equations, in 1/ps. The Kuramoto model uses the first two."""

    stiffness: float  # The fastest rate that the steps must resolve.
    diffusion: float  # Of the phase of a free spin, in rad²/ps.
    decay: float = 0.0
    reservoir_decay: float = 0.0
    pump: float = 0.0
    self_blueshift: float = 0.0
    reservoir_blueshift: float = 0.0
    mixing: float = 0.0  # A pure number, like the pump.
    fast_decay: float = 0.0  # Of z: γ_r p - γ · mixing.


class Clock(NamedTuple):
    """When things happen, in ps, and how precisely."""

    duration: float
    tolerance: float
    kick_interval: float  # Between doses of noise.
    exposure: float  # The phases are averaged over this last part of a noisy run.
    resting_lag: float  # A run without noise ends early once all lags together are below this.


class Record(NamedTuple):
    """What a run leaves behind, besides its final state."""

    settled: np.ndarray  # (spins, lanes): when each spin locked for good; infinite if it did not.
    lag: np.ndarray  # (spins, lanes): the squared lag after the latest step.
    exposed: np.ndarray  # (2, spins, lanes): the mean of ψ / |ψ| over the exposure.
    traced: np.ndarray  # The spins of the first lane whose history is kept.
    trace: np.ndarray  # (TRACE_POINTS, 1 + traced): the time, then their phases. Unused rows are left as they are.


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
    points = _trace(state, time, record, points)
    _slope(state, pinned_drive, wiring, medium, drive, slopes[0])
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
            _slope(trial, pinned_drive, wiring, medium, drive, slopes[stage + 1])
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
            _slope(state, pinned_drive, wiring, medium, drive, slopes[0])
        points = _trace(state, time, record, points)
        if not noisy:
            lag = math.sqrt(_watch(state, slopes[0], drive, time, taken, record))
            # Tiny margins amplify rounding into a lag that never dies; by then, all that can decay has done so.
            if lag < clock.resting_lag or (lag < LOCKED_LAG / 100 and time > 5 * record.settled.max()):
                time = clock.duration
    return time, step, kicks, points


@kernel
def _slope(
    state: np.ndarray, pinned_drive: np.ndarray, wiring: Wiring, medium: Medium, drive: np.ndarray, slope: np.ndarray
) -> None:
    """Fill `drive` with Σ K ψ and `slope` with the time derivative of `state`."""
    if len(state) == 2:
        _kuramoto(state, pinned_drive, wiring, drive, slope)
    else:
        _polariton(state, pinned_drive, wiring, medium, drive, slope)


@kernel
def _add_up(state: np.ndarray, pinned_drive: np.ndarray, wiring: Wiring, drive: np.ndarray) -> None:
    starts, sources, rates = wiring.starts, wiring.sources, wiring.rates
    for spin in range(len(starts) - 1):
        first, stop = int(starts[spin]), int(starts[spin + 1])
        if state.shape[2] < 8:  # Too few lanes to pay for starting a vector loop at each edge.
            for lane in range(state.shape[2]):
                x, y = pinned_drive[0, spin, lane], pinned_drive[1, spin, lane]
                for edge in range(np.uint64(first), np.uint64(stop)):
                    x += rates[edge] * state[0, sources[edge], lane]
                    y += rates[edge] * state[1, sources[edge], lane]
                drive[0, spin, lane], drive[1, spin, lane] = x, y
            continue
        # Edges go two at a time, which halves the stores. An odd one goes with the pinned drive.
        one, a = (sources[first], rates[first]) if (stop - first) % 2 else (np.uint32(0), 0.0)
        for lane in range(state.shape[2]):
            drive[0, spin, lane] = pinned_drive[0, spin, lane] + a * state[0, one, lane]
            drive[1, spin, lane] = pinned_drive[1, spin, lane] + a * state[1, one, lane]
        for edge in range(first + (stop - first) % 2, stop, 2):
            one, other, a, b = sources[edge], sources[edge + 1], rates[edge], rates[edge + 1]
            for lane in range(state.shape[2]):
                drive[0, spin, lane] += a * state[0, one, lane] + b * state[0, other, lane]
                drive[1, spin, lane] += a * state[1, one, lane] + b * state[1, other, lane]


@kernel
def _kuramoto(
    state: np.ndarray, pinned_drive: np.ndarray, wiring: Wiring, drive: np.ndarray, slope: np.ndarray
) -> None:
    """dθ/dt = detuning + Σ K sin(θ_source - θ) = detuning + Im(S ū), and du/dt = i u dθ/dt."""
    _, spins, lanes = state.shape
    for spin in range(spins):
        for lane in range(lanes):  # Gadgets with tiny margins need |u| = 1 to rounding, so `state` is rescaled.
            inverse = 1 / math.sqrt(state[0, spin, lane] ** 2 + state[1, spin, lane] ** 2)
            slope[0, spin, lane], slope[1, spin, lane] = inverse * state[0, spin, lane], inverse * state[1, spin, lane]
    _add_up(slope, pinned_drive, wiring, drive)
    for spin in range(spins):
        detuning = wiring.detuning[spin]
        for lane in range(lanes):
            speed = detuning + drive[1, spin, lane] * slope[0, spin, lane] - drive[0, spin, lane] * slope[1, spin, lane]
            slope[0, spin, lane], slope[1, spin, lane] = -speed * state[1, spin, lane], speed * state[0, spin, lane]


@kernel
def _polariton(
    state: np.ndarray, pinned_drive: np.ndarray, wiring: Wiring, medium: Medium, drive: np.ndarray, slope: np.ndarray
) -> None:
    """dψ/dt = (gain + i frequency) ψ + turn S, and dz/dt less its own decay.

    That follows from dn/dt = -γ_r p n - γ_r (p - 1) e (1 + n) and de/dt = γ n (1 + e) + 2 Re(ψ* turn S).
    """
    _add_up(state, pinned_drive, wiring, drive)
    _, spins, lanes = state.shape
    mixing, depletion = medium.mixing, medium.reservoir_decay * (medium.pump - 1)
    linear, cross = medium.fast_decay * mixing - depletion, medium.decay * mixing - depletion
    for spin in range(spins):
        detuning, cos, sin = wiring.detuning[spin], wiring.turn[spin].real, wiring.turn[spin].imag
        for lane in range(lanes):
            x, y = state[0, spin, lane], state[1, spin, lane]
            pull_x = cos * drive[0, spin, lane] - sin * drive[1, spin, lane]
            pull_y = cos * drive[1, spin, lane] + sin * drive[0, spin, lane]
            excess = x * x + y * y - 1
            reservoir = state[2, spin, lane] - mixing * excess
            gain = medium.decay / 2 * reservoir
            frequency = detuning - medium.self_blueshift * excess - medium.reservoir_blueshift * reservoir
            slope[0, spin, lane] = gain * x - frequency * y + pull_x
            slope[1, spin, lane] = gain * y + frequency * x + pull_y
            slope[2, spin, lane] = (linear + cross * reservoir) * excess + 2 * mixing * (x * pull_x + y * pull_y)


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Several times faster than Numba's slice assignment."""
    old, new = source.ravel(), target.ravel()
    for index in range(old.size):
        new[index] = old[index]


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
def _phi(z: float) -> tuple[float, float, float, float]:
    """φ_k(z) = Σ z^j / (j + k)!, for k = 0 to 3."""
    if z > -1e-2:
        phi3 = 1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720 + z / 5040)))
    else:
        phi3 = (math.expm1(z) - z - z * z / 2) / z**3
    phi2 = 1 / 2 + z * phi3
    return math.exp(z), 1 + z * phi2, phi2, phi3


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
def _watch(state: np.ndarray, slope: np.ndarray, drive: np.ndarray, time: float, step: float, record: Record) -> float:
    """Note when each spin locks, and return the sum of all squared lags."""
    _, spins, lanes = state.shape
    settled, lag = record.settled, record.lag
    now, total = np.empty(lanes), np.zeros(lanes)
    for spin in range(spins):
        for lane in range(lanes):
            x, y = state[0, spin, lane], state[1, spin, lane]
            strength = (x * x + y * y) * (drive[0, spin, lane] ** 2 + drive[1, spin, lane] ** 2)
            now[lane] = (x * slope[1, spin, lane] - y * slope[0, spin, lane]) ** 2 / strength  # NaN without a drive.
        changes = 0
        for lane in range(lanes):
            changes += (now[lane] < LOCKED_LAG**2) == (settled[spin, lane] == math.inf)
        for lane in range(lanes if changes else 0):
            if not now[lane] < LOCKED_LAG**2:
                settled[spin, lane] = math.inf
            elif settled[spin, lane] == math.inf:  # The lag decays exponentially, which places the moment in the step.
                before, after = lag[spin, lane], now[lane]
                part = math.log(LOCKED_LAG**2 / after) / math.log(before / after) if before > after > 0 else 0.0
                settled[spin, lane] = time - part * step
        for lane in range(lanes):
            lag[spin, lane] = now[lane]
            total[lane] += now[lane]
    return float(total.sum())


@kernel
def _kick(
    state: np.ndarray, variance: float, mixing: float, random: np.random.Generator, weight: float, total: np.ndarray
) -> None:
    """Add the noise of one interval. The mean of the phases before and after it is free of first-order bias."""
    parts, spins, lanes = state.shape
    if weight:
        _expose(state, weight / 2, total)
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
        _expose(state, weight / 2, total)


@kernel
def _expose(state: np.ndarray, weight: float, total: np.ndarray) -> None:
    for spin in range(state.shape[1]):
        for lane in range(state.shape[2]):
            x, y = state[0, spin, lane], state[1, spin, lane]
            scale = weight / math.sqrt(x * x + y * y)
            total[0, spin, lane] += scale * x
            total[1, spin, lane] += scale * y


@kernel
def _trace(state: np.ndarray, time: float, record: Record, points: int) -> int:
    """Keep the traced phases whenever the time has grown by 1%. Return the number of points kept."""
    if points == len(record.trace) or (points and time < 1.01 * record.trace[points - 1, 0]):
        return points
    record.trace[points, 0] = time
    for column, spin in enumerate(record.traced):
        record.trace[points, 1 + column] = math.atan2(state[1, spin, 0], state[0, spin, 0])
    return points + 1
