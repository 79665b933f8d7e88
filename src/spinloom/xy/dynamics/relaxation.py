"""Kuramoto spins with one-way couplings, no noise and no detuning, followed until they rest.

Margins may span ten decades, and an explicit method must keep its steps to the fastest spin. But here each spin obeys
dθ/dt = |S| sin(arg S - θ), where S depends on earlier spins alone, and for a constant S that has a closed form. So a
step is one sweep in the order of the spins, it is stable at any length, and it grows in proportion to the time.
"""

import math

import numpy as np

from spinloom.core.threads import kernel
from spinloom.xy.dynamics.equations import Rates
from spinloom.xy.dynamics.recording import LOCKED_LAG

GROWTH = 0.03  # Of the time, in each step. Errors in the transient go as its square; the end point has none.
STILL = 1e-15  # rad. A spin this near its drive stays, or tiny margins would amplify its rounding into endless motion.
HORIZON = 1e13  # Over the rate. A spin that needs longer has a margin at the level of rounding.


def step_times(rate: float) -> np.ndarray:
    """From 0 to the horizon, in ps."""
    return np.asarray(np.expm1(np.arange(0, math.log(HORIZON), GROWTH)) / rate)


@kernel
def relax(
    spins: np.ndarray, pinned_drive: np.ndarray, rates: Rates, times: np.ndarray, traced: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bring one sample's `spins`, given as e^{iθ}, to rest.

    Return when each locked for good (infinite if it did not), and the `traced` spins at each of the times reached.
    """
    starts, sources, values, _, turn = rates
    drives = np.zeros_like(spins)
    lags = np.ones(len(spins))
    settled = np.full(len(spins), math.inf)
    trace = np.empty((len(times), len(traced)), spins.dtype)
    for point, time in enumerate(times):
        step = time - times[max(point - 1, 0)]
        latest = 0.0
        slowest = math.inf
        for spin in range(len(spins)):
            x, y = pinned_drive[spin].real, pinned_drive[spin].imag
            for edge in range(starts[spin], starts[spin + 1]):
                source = spins[sources[edge]]
                x, y = x + values[edge] * source.real, y + values[edge] * source.imag
            drive = complex(x, y)
            strength = math.sqrt(x * x + y * y)
            if turn.size:
                drive *= complex(turn[0, spin, 0], turn[1, spin, 0])
            pull = drive * spins[spin].conjugate()
            if not abs(pull.imag) < STILL * pull.real:
                spins[spin] = _stepped(spins[spin], drives[spin], drive, strength, step)
            lag = abs((drive * spins[spin].conjugate()).imag) / strength  # NaN without a drive.
            if not lag < LOCKED_LAG:
                settled[spin] = math.inf
            elif settled[spin] == math.inf:
                settled[spin] = time - step * ((LOCKED_LAG - lag) / (lags[spin] - lag) if lags[spin] > lag else 0.0)
            drives[spin] = drive
            lags[spin] = lag
            latest = max(latest, settled[spin])
            slowest = min(slowest, strength)
        for column, spin in enumerate(traced):
            trace[point, column] = spins[spin]
        if time > 2 * latest and (time - latest) * slowest > 40:  # What lag was left has decayed below rounding.
            break
    return settled, trace[: point + 1]


@kernel
def _stepped(spin: complex, before: complex, after: complex, strength: float, step: float) -> complex:
    """Advance u under a drive that moves from `before` to `after`, whose modulus is `strength`.

    A constant S shrinks tan((θ - arg S) / 2) by e^-z, with z = |S| step. That is u → (u + τ S/|S|)² ū, normalised, with
    τ = tanh(z/2). The moving drive is taken at the share w = 1/(1 - e^-z) - 1/z of the step, which is exact for small
    lags: the middle for a slow spin, and the end for a fast one.
    """
    z = strength * step
    drive = after + (before - after) * (_curvature(z) / (1 + z * _curvature(z)))
    z = math.sqrt(drive.real**2 + drive.imag**2) * step
    slope = 1 + z * _curvature(z)  # (e^z - 1) / z
    half = spin + drive * (step * slope / (2 + z * slope))
    turned = half * half * spin.conjugate()
    size = math.sqrt(turned.real**2 + turned.imag**2)
    return turned * (1 / size) if size else spin  # Exactly opposite its drive, a spin stays.


@kernel
def _curvature(z: float) -> float:
    """(e^z - 1 - z) / z², by a series that keeps e^-z within 0.004 for all z ≥ 0."""
    return 1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720))))
