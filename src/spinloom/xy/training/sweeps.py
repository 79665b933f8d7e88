"""The spin equation, unrolled for a batch of samples, and its exact reverse for the gradient.

A spin is a row of single-precision numbers: its cosine in each sample, and then its sine. Input spins come first. The
flaws turn a spin by atan t, so that it settles on S (1 + i t), where

    t = z sqrt(flat + drive · Σ|J| / |S|) + torque / |S| + lag,    for a unit normal z.

For each sample and sweep, an edge costs 4 operations and a spin 23, and in reverse 8 and 52. Edges from inputs count
once, and not in each sweep.
"""

from typing import Any, NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.core.vector_functions import larger, square_root, sum_of_lanes
from spinloom.core.vectors import WIDTH, load, store
from spinloom.xy.training.descent import BATCH

_TINY = np.float32(1e-12)
_ONE = np.float32(1)
_ZEROS = np.zeros(WIDTH, np.float32)
HALF = BATCH // WIDTH  # The vectors of a spin's cosines, ...
ROW = 2 * HALF  # and with its sines.


class Drives(NamedTuple):
    """Working spin k reads the edges starts[k] to middles[k] from inputs, and the rest from working spins."""

    starts: np.ndarray
    middles: np.ndarray
    sources: np.ndarray
    weights: np.ndarray  # -J
    constant: np.ndarray  # (working spins, 2): the real and imaginary part of what references add.


class Disturbance(NamedTuple):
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
def _add_up(totals: np.ndarray, row: int, state: np.ndarray, drives: Drives, start: int, stop: int) -> None:
    """Add the edges from `start` to `stop` to a `row` of the `totals`. Four of its vectors stay in registers."""
    _, _, sources, weights, _ = drives
    for first in range(0, ROW, 4):
        at = ROW * row + first
        a, b, c, d = load(totals, at), load(totals, at + 1), load(totals, at + 2), load(totals, at + 3)
        for edge in range(np.uint64(start), np.uint64(stop)):
            source = ROW * sources[edge] + first
            a = a + weights[edge] * load(state, source)
            b = b + weights[edge] * load(state, source + 1)
            c = c + weights[edge] * load(state, source + 2)
            d = d + weights[edge] * load(state, source + 3)
        store(totals, at, a)
        store(totals, at + 1, b)
        store(totals, at + 2, c)
        store(totals, at + 3, d)


@kernel
def _hand_back(
    pulls: np.ndarray, row: int, state: np.ndarray, drives: Drives, start: int, stop: int, found: Gradients
) -> None:
    """Undo `_add_up`, for the gradient of its total in a `row` of the `pulls`."""
    _, _, sources, weights, _ = drives
    of_state, of_weights, _, _, _ = found
    for edge in range(np.uint64(start), np.uint64(stop)):
        weight = weights[edge]
        source = ROW * sources[edge]
        overlap = load(_ZEROS, 0)
        for vector in range(ROW):
            pull = load(pulls, ROW * row + vector)
            overlap = overlap + pull * load(state, source + vector)
            store(of_state, source + vector, load(of_state, source + vector) + weight * pull)
        of_weights[edge] += sum_of_lanes(overlap)


@kernel
def _copy_row(source: np.ndarray, source_row: int, target: np.ndarray, target_row: int) -> None:
    for vector in range(ROW):
        store(target, ROW * target_row + vector, load(source, ROW * source_row + vector))


@kernel
def _turn(inverse: Any, normal: Any, flat: Any, by_drive: Any, torque: Any, lag: Any) -> tuple[Any, Any]:
    """t where 1 / |S| is `inverse`, and the spread of its noise."""
    least = flat + _TINY
    spread = square_root(least + by_drive * inverse) if by_drive else load(_ZEROS, 0) + np.sqrt(least)
    return normal * spread + torque * inverse + lag, spread


@kernel
def forward(drives: Drives, flaws: Disturbance, state: np.ndarray, tape: Tape) -> None:
    """Turn each working spin in turn to its drive, once for each sweep on the `tape`."""
    starts, middles, _, _, constant = drives
    normal, flat, drive_variance, lag, strength, torque = flaws
    field, before = tape
    sweeps, working, _ = field.shape
    first = len(state) - working
    held = np.empty((working, 2 * BATCH), np.float32)
    for spin in range(working):
        for vector in range(ROW):
            store(held, ROW * spin + vector, constant[spin, vector // HALF])
        _add_up(held, spin, state, drives, starts[spin], middles[spin])
    for sweep in range(sweeps):
        for spin in range(working):
            frame = sweep * working + spin
            _copy_row(state, first + spin, before, frame)
            _copy_row(held, spin, field, frame)
            _add_up(field, frame, state, drives, middles[spin], starts[spin + 1])
            by_drive = drive_variance * strength[spin]
            for vector in range(HALF):
                x, y = load(field, ROW * frame + vector), load(field, ROW * frame + HALF + vector)
                square = x * x + y * y + _TINY
                inverse = _ONE / square_root(square) if by_drive or torque[spin] else load(_ZEROS, 0)
                turn, _ = _turn(inverse, load(normal, HALF * spin + vector), flat, by_drive, torque[spin], lag)
                scale = _ONE / square_root(square * (_ONE + turn * turn))
                store(state, ROW * (first + spin) + vector, (x - turn * y) * scale)
                store(state, ROW * (first + spin) + HALF + vector, (y + turn * x) * scale)


@kernel
def backward(drives: Drives, flaws: Disturbance, state: np.ndarray, tape: Tape, care: Care, found: Gradients) -> None:
    """Play the `tape` backwards, which also restores the `state`, and add up the gradients."""
    starts, middles, _, _, _ = drives
    normals, flat, drive_variance, lag, strength, torque = flaws
    field, before = tape
    softening, margin, margin_weight = care
    of_state, _, of_constant, of_log_strength, of_log_torque = found
    sweeps, working, _ = field.shape
    first = len(state) - working
    of_held = np.zeros((working, 2 * BATCH), np.float32)
    of_field = np.empty(2 * BATCH, np.float32)
    zero = load(_ZEROS, 0)
    for sweep in range(sweeps - 1, -1, -1):
        penalty = np.float32(2 * margin_weight if sweep == sweeps - 1 else 0)
        for spin in range(working - 1, -1, -1):
            frame = sweep * working + spin
            by_drive = drive_variance * strength[spin]
            over_least_size = _ONE / (margin[spin] * strength[spin] + _TINY)
            of_strength = of_torque = zero
            for vector in range(HALF):
                cosines = ROW * (first + spin) + vector
                sines = cosines + HALF
                x, y = load(field, ROW * frame + vector), load(field, ROW * frame + HALF + vector)
                normal = load(normals, HALF * spin + vector)
                square = x * x + y * y + _TINY
                inverse = _ONE / square_root(square)
                turn, spread = _turn(inverse, normal, flat, by_drive, torque[spin], lag)
                of_phase = load(of_state, sines) * load(state, cosines) - load(of_state, cosines) * load(state, sines)
                of_turn = of_phase / (_ONE + turn * turn)
                # Each of these is the loss's fall with log |S|, and its rise with log Σ|J| or with log torque.
                shortfall = larger(_ONE - square * inverse * over_least_size, zero)
                by_margin = penalty * shortfall * (_ONE - shortfall)
                if by_drive:
                    by_margin = by_margin + of_turn * normal * by_drive * inverse / (spread + spread)
                by_detuning = of_turn * torque[spin] * inverse
                of_strength = of_strength + by_margin
                of_torque = of_torque + by_detuning
                of_size = zero - by_margin - by_detuning
                scale = _ONE / (square + softening[spin])
                store(of_field, vector, (of_size * x - of_phase * y) * scale)
                store(of_field, HALF + vector, (of_size * y + of_phase * x) * scale)
            of_log_strength[spin] += sum_of_lanes(of_strength)
            of_log_torque[spin] += sum_of_lanes(of_torque)
            _copy_row(before, frame, state, first + spin)
            for vector in range(ROW):
                store(of_state, ROW * (first + spin) + vector, zero)
                store(of_held, ROW * spin + vector, load(of_held, ROW * spin + vector) + load(of_field, vector))
            _hand_back(of_field, 0, state, drives, middles[spin], starts[spin + 1], found)
    for spin in range(working):
        for vector in range(ROW):
            of_constant[spin, vector // HALF] += sum_of_lanes(load(of_held, ROW * spin + vector))
        _hand_back(of_held, spin, state, drives, starts[spin], middles[spin], found)
