"""The equations of motion of driven spins, for one block of samples.

A state is shaped (parts, spins, lanes). Its parts are Re ψ and Im ψ, in units of the free-running amplitude, and for
condensates the fast mode z = n + mixing · e, where n and e are the relative excesses of the reservoir and of |ψ|².
Lanes are samples, and fill whole vectors. They share every time step, and none needs a sine.

In each lane a coupling costs 4 operations, and a condensate 27 more.
"""

from typing import Any, NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.core.vector_functions import square_root
from spinloom.core.vectors import LANES, load, store


class Rates(NamedTuple):
    """The rates K among working spins, as compressed rows, and what each spin has of its own. All are in 1/ps."""

    starts: np.ndarray
    sources: np.ndarray
    values: np.ndarray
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
def _angular_speed(cos: Any, sin: Any, pull_x: Any, pull_y: Any, detuning: float) -> Any:
    """Kuramoto's dθ/dt = detuning + Σ K sin(θ_source - θ) = detuning + Im(S ū). Then dψ/dt = i ψ dθ/dt."""
    return detuning + pull_y * cos - pull_x * sin


@kernel
def _polariton(x: Any, y: Any, z: Any, pull_x: Any, pull_y: Any, detuning: float, medium: Medium) -> tuple[Any, ...]:
    """dψ/dt = (gain + i frequency) ψ + S, and dz/dt less its own decay.

    That follows from dn/dt = -γ_r p n - γ_r (p - 1) e (1 + n) and de/dt = γ n (1 + e) + 2 Re(ψ* S).
    """
    depletion = medium.reservoir_decay * (medium.pump - 1)
    linear = medium.fast_decay * medium.mixing - depletion
    cross = medium.decay * medium.mixing - depletion
    excess = x * x + y * y - 1.0
    reservoir = z - medium.mixing * excess
    gain = medium.decay / 2 * reservoir
    frequency = detuning - medium.self_blueshift * excess - medium.reservoir_blueshift * reservoir
    return (
        pull_x + gain * x - frequency * y,
        pull_y + gain * y + frequency * x,
        (linear + cross * reservoir) * excess + 2 * medium.mixing * (x * pull_x + y * pull_y),
    )


@kernel
def _normalised(state: np.ndarray, unit: np.ndarray) -> np.ndarray:
    per_part = state.size // (2 * LANES)
    for here in range(per_part):
        x, y = load(state, here), load(state, per_part + here)
        inverse = 1.0 / square_root(x * x + y * y)
        store(unit, here, x * inverse)
        store(unit, per_part + here, y * inverse)
    return unit


@kernel
def fill_slope(
    state: np.ndarray,
    pinned_drive: np.ndarray,
    rates: Rates,
    medium: Medium,
    unit: np.ndarray,
    drive: np.ndarray,
    slope: np.ndarray,
) -> None:
    """Fill `drive` with S = Σ K ψ, and `slope` with the time derivative of `state`.

    Kuramoto spins act through their `unit` vectors, since gadgets with tiny margins need |u| = 1 to rounding.
    """
    starts, sources, values, detuning, turn = rates
    parts, spins, lanes = state.shape
    per_spin = lanes // LANES
    per_part = spins * per_spin
    acting = _normalised(state, unit) if parts == 2 else state
    for spin in range(spins):
        for vector in range(per_spin):
            here = spin * per_spin + vector
            pull_x, pull_y = load(pinned_drive, here), load(pinned_drive, per_part + here)
            for edge in range(starts[spin], starts[spin + 1]):
                there = sources[edge] * per_spin + vector
                pull_x = pull_x + values[edge] * load(acting, there)
                pull_y = pull_y + values[edge] * load(acting, per_part + there)
            if turn.size:
                cos, sin = load(turn, here), load(turn, per_part + here)
                pull_x, pull_y = cos * pull_x - sin * pull_y, cos * pull_y + sin * pull_x
            x, y = load(state, here), load(state, per_part + here)
            if parts == 2:
                speed = _angular_speed(load(unit, here), load(unit, per_part + here), pull_x, pull_y, detuning[spin])
                slope_x, slope_y = -1.0 * speed * y, speed * x
            else:
                z = load(state, 2 * per_part + here)
                slope_x, slope_y, slope_z = _polariton(x, y, z, pull_x, pull_y, detuning[spin], medium)
                store(slope, 2 * per_part + here, slope_z)
            store(slope, here, slope_x)
            store(slope, per_part + here, slope_y)
            store(drive, here, pull_x)
            store(drive, per_part + here, pull_y)
