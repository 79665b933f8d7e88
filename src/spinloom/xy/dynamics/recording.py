"""What is noted while spins move: when each locks, its mean phase, and the history of a few."""

import math
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel

LOCKED_LAG = 1e-3  # A spin's lag is its angular speed over its locking rate: how far it has left to go, in rad.
TRACE_POINTS = 4096


class Logbook(NamedTuple):
    """What a run leaves behind, besides its final state."""

    settled: np.ndarray  # (spins, lanes): when each spin locked for good; infinite if it did not.
    lag: np.ndarray  # (spins, lanes): the squared lag after the latest step.
    exposed: np.ndarray  # (2, spins, lanes): the mean of ψ / |ψ| over the exposure.
    traced: np.ndarray  # The spins of the first lane whose history is kept.
    trace: np.ndarray  # (TRACE_POINTS, 1 + traced): the time, then their phases. Unused rows are left as they are.


@kernel
def watch(state: np.ndarray, slope: np.ndarray, drive: np.ndarray, time: float, step: float, logbook: Logbook) -> float:
    """Note when each spin locks, and return the sum of all squared lags."""
    settled = logbook.settled
    lag = logbook.lag
    spins, lanes = lag.shape
    now = np.empty(lanes)
    total = np.zeros(lanes)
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
def expose(state: np.ndarray, weight: float, total: np.ndarray) -> None:
    """Add each e^{iθ} of the `state`, times the `weight`, to the `total`."""
    for spin in range(total.shape[1]):
        for lane in range(total.shape[2]):
            x, y = state[0, spin, lane], state[1, spin, lane]
            scale = weight / math.sqrt(x * x + y * y)
            total[0, spin, lane] += scale * x
            total[1, spin, lane] += scale * y


@kernel
def trace(state: np.ndarray, time: float, logbook: Logbook, points: int) -> int:
    """Keep the traced phases whenever the time has grown by 1%. Return the number of points kept."""
    if points == len(logbook.trace) or (points and time < 1.01 * logbook.trace[points - 1, 0]):
        return points
    logbook.trace[points, 0] = time
    for column, spin in enumerate(logbook.traced):
        logbook.trace[points, 1 + column] = math.atan2(state[1, spin, 0], state[0, spin, 0])
    return points + 1
