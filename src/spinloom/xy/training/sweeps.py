"""The spin equation, unrolled for a batch of samples, and its exact reverse for the gradient.

A spin is a row of single-precision numbers: its cosine in each sample, and then its sine. Input spins come first. The
flaws turn a spin by atan t, so that it settles on S (1 + i t), where

    t = z sqrt(flat + drive · Σ|J| / |S|) + torque / |S| + lag,    for a unit normal z.
"""

from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel

_TINY = np.float32(1e-12)
_ONE = np.float32(1)


class Drives(NamedTuple):
    """Working spin k reads the edges starts[k] to middles[k] from inputs, and the rest from working spins."""

    starts: np.ndarray
    middles: np.ndarray
    sources: np.ndarray
    weights: np.ndarray  # -J
    constant: np.ndarray  # (working spins, 2): the real and imaginary part of what references add.


class Flaws(NamedTuple):
    """The terms of t. Each array has an entry, or a row of samples, for each working spin."""

    normal: np.ndarray
    flat: np.float32
    drive: np.float32
    lag: np.float32
    strength: np.ndarray  # Σ|J|
    torque: np.ndarray


class Care(NamedTuple):
    """What the gradient takes care of beside the loss. The arrays have an entry for each working spin."""

    softening: np.ndarray  # Added to |S|² in the gradient of arg S, so that a vanishing drive cannot rule a step.
    margin: np.ndarray  # m₀. In the last sweep, each margin m below it adds (1 - m / m₀)² to the loss, ...
    margin_weight: np.float32  # times this.


class Tape(NamedTuple):
    """What each sweep did to each working spin, shaped (sweeps, working spins, 2 · samples)."""

    field: np.ndarray
    before: np.ndarray


class Gradients(NamedTuple):
    """Of the loss. `state` holds that of the outputs at first, and that of the inputs at the end."""

    state: np.ndarray
    weights: np.ndarray
    constant: np.ndarray
    log_strength: np.ndarray
    log_torque: np.ndarray


@kernel
def _add_up(total: np.ndarray, state: np.ndarray, drives: Drives, start: int, stop: int) -> None:
    """Four edges at a time, which quarters the stores."""
    sources, weights = drives.sources, drives.weights
    rest = start + (stop - start) % 4
    for edge in range(start, rest):
        source, weight = state[sources[edge]], weights[edge]
        for lane in range(len(total)):
            total[lane] += weight * source[lane]
    for edge in range(rest, stop, 4):
        p, q, r, s = state[sources[edge]], state[sources[edge + 1]], state[sources[edge + 2]], state[sources[edge + 3]]
        a, b, c, d = weights[edge], weights[edge + 1], weights[edge + 2], weights[edge + 3]
        for lane in range(len(total)):
            total[lane] += a * p[lane] + b * q[lane] + c * r[lane] + d * s[lane]


@kernel
def _hand_back(pull: np.ndarray, state: np.ndarray, drives: Drives, start: int, stop: int, found: Gradients) -> None:
    """Undo `_add_up`, for the gradient `pull` of its total."""
    sources, weights, of_state, of_weights = drives.sources, drives.weights, found.state, found.weights
    for edge in range(start, stop):
        source, weight, overlap = sources[edge], weights[edge], np.float32(0)
        for lane in range(len(pull)):
            overlap += pull[lane] * state[source, lane]
            of_state[source, lane] += weight * pull[lane]
        of_weights[edge] += overlap


@kernel
def forward(drives: Drives, flaws: Flaws, state: np.ndarray, tape: Tape) -> None:
    """Turn each working spin in turn to its drive, once for each sweep on the `tape`."""
    sweeps, working, width = tape.field.shape
    lanes, first = width // 2, len(state) - working
    held = np.empty((working, width), np.float32)
    for spin in range(working):
        held[spin, :lanes], held[spin, lanes:] = drives.constant[spin, 0], drives.constant[spin, 1]
        _add_up(held[spin], state, drives, drives.starts[spin], drives.middles[spin])
    for sweep in range(sweeps):
        for spin in range(working):
            field, before, own = tape.field[sweep, spin], tape.before[sweep, spin], state[first + spin]
            for lane in range(width):
                field[lane], before[lane] = held[spin, lane], own[lane]
            _add_up(field, state, drives, drives.middles[spin], drives.starts[spin + 1])
            by_drive, torque, normal = flaws.drive * flaws.strength[spin], flaws.torque[spin], flaws.normal[spin]
            real, imaginary, cos, sin = field[:lanes], field[lanes:], own[:lanes], own[lanes:]
            for lane in range(lanes):
                x, y = real[lane], imaginary[lane]
                inverse = _ONE / np.sqrt(x * x + y * y + _TINY)
                turn = normal[lane] * np.sqrt(flaws.flat + by_drive * inverse) + torque * inverse + flaws.lag
                inverse /= np.sqrt(_ONE + turn * turn)
                cos[lane], sin[lane] = (x - turn * y) * inverse, (y + turn * x) * inverse


@kernel
def backward(drives: Drives, flaws: Flaws, state: np.ndarray, tape: Tape, care: Care, found: Gradients) -> None:
    """Play the `tape` backwards, which also restores the `state`, and add up the gradients."""
    sweeps, working, width = tape.field.shape
    lanes, first = width // 2, len(state) - working
    held, pull = np.zeros((working, width), np.float32), np.empty(width, np.float32)
    pull_x, pull_y = pull[:lanes], pull[lanes:]
    for sweep in range(sweeps - 1, -1, -1):
        weight = np.float32(2 * care.margin_weight if sweep == sweeps - 1 else 0)
        for spin in range(working - 1, -1, -1):
            field, own, adjoint = tape.field[sweep, spin], state[first + spin], found.state[first + spin]
            real, imaginary, cos, sin = field[:lanes], field[lanes:], own[:lanes], own[lanes:]
            of_cos, of_sin, normal = adjoint[:lanes], adjoint[lanes:], flaws.normal[spin]
            by_drive, torque, soft = flaws.drive * flaws.strength[spin], flaws.torque[spin], care.softening[spin]
            least = care.margin[spin] * flaws.strength[spin] + _TINY
            of_strength = of_torque = np.float32(0)
            for lane in range(lanes):
                x, y = real[lane], imaginary[lane]
                square = x * x + y * y + _TINY
                inverse = _ONE / np.sqrt(square)
                spread = np.sqrt(flaws.flat + by_drive * inverse + _TINY)
                turn = normal[lane] * spread + torque * inverse + flaws.lag
                of_phase = of_sin[lane] * cos[lane] - of_cos[lane] * sin[lane]
                of_turn = of_phase / (_ONE + turn * turn)
                share = min(square * inverse / least, _ONE)
                noise = (
                    of_turn * normal[lane] * by_drive * inverse / (spread + spread) + weight * (_ONE - share) * share
                )
                detuning = of_turn * torque * inverse
                of_strength += noise
                of_torque += detuning
                scale = _ONE / (square + soft)
                pull_x[lane] = (-of_phase * y - (noise + detuning) * x) * scale
                pull_y[lane] = (of_phase * x - (noise + detuning) * y) * scale
            found.log_strength[spin] += of_strength
            found.log_torque[spin] += of_torque
            before, total = tape.before[sweep, spin], held[spin]
            for lane in range(width):
                own[lane], adjoint[lane] = before[lane], 0
                total[lane] += pull[lane]
            _hand_back(pull, state, drives, drives.middles[spin], drives.starts[spin + 1], found)
    for spin in range(working):
        found.constant[spin, 0], found.constant[spin, 1] = held[spin, :lanes].sum(), held[spin, lanes:].sum()
        _hand_back(held[spin], state, drives, drives.starts[spin], drives.middles[spin], found)
