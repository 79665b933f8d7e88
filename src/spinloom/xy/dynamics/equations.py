"""The equations of motion of driven spins, for one block of samples.

A state is shaped (parts, spins, lanes). Its parts are Re ψ and Im ψ, in units of the free-running amplitude, and for
condensates the fast mode z = n + mixing · e, where n and e are the relative excesses of the reservoir and of |ψ|².
Lanes are samples: they share every time step, so that each inner loop is a vector operation, and none needs a sine.
"""

import math
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel


class Wiring(NamedTuple):
    """The rates K among working spins, as compressed rows, and what each spin has of its own. All are in 1/ps."""

    starts: np.ndarray
    sources: np.ndarray
    rates: np.ndarray
    detuning: np.ndarray
    turn: np.ndarray  # (2, spins, lanes): the cosine and sine of a turn of all couplings into a spin.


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
    turn = wiring.turn
    for spin in range(turn.shape[1]):
        for lane in range(state.shape[2]):
            x, y, cos, sin = drive[0, spin, lane], drive[1, spin, lane], turn[0, spin, lane], turn[1, spin, lane]
            drive[0, spin, lane], drive[1, spin, lane] = cos * x - sin * y, cos * y + sin * x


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
    """dψ/dt = (gain + i frequency) ψ + S, and dz/dt less its own decay.

    That follows from dn/dt = -γ_r p n - γ_r (p - 1) e (1 + n) and de/dt = γ n (1 + e) + 2 Re(ψ* S).
    """
    _add_up(state, pinned_drive, wiring, drive)
    _, spins, lanes = state.shape
    mixing, depletion = medium.mixing, medium.reservoir_decay * (medium.pump - 1)
    linear, cross = medium.fast_decay * mixing - depletion, medium.decay * mixing - depletion
    for spin in range(spins):
        detuning = wiring.detuning[spin]
        for lane in range(lanes):
            x, y = state[0, spin, lane], state[1, spin, lane]
            pull_x, pull_y = drive[0, spin, lane], drive[1, spin, lane]
            excess = x * x + y * y - 1
            reservoir = state[2, spin, lane] - mixing * excess
            gain = medium.decay / 2 * reservoir
            frequency = detuning - medium.self_blueshift * excess - medium.reservoir_blueshift * reservoir
            slope[0, spin, lane] = gain * x - frequency * y + pull_x
            slope[1, spin, lane] = gain * y + frequency * x + pull_y
            slope[2, spin, lane] = (linear + cross * reservoir) * excess + 2 * mixing * (x * pull_x + y * pull_y)


@kernel
def fill_slope(
    state: np.ndarray, pinned_drive: np.ndarray, wiring: Wiring, medium: Medium, drive: np.ndarray, slope: np.ndarray
) -> None:
    """Fill `drive` with Σ K ψ and `slope` with the time derivative of `state`."""
    if len(state) == 2:
        _kuramoto(state, pinned_drive, wiring, drive, slope)
    else:
        _polariton(state, pinned_drive, wiring, medium, drive, slope)
