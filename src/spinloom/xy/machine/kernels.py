"""The spin equation for a tile of samples at a time.

A spin is a row of 2 × LANES numbers, the cosines and then the sines of its phase in each sample of the tile, so
settling takes one square root and no trigonometry. For each sample a coupling costs 4 operations, and a spin 8 more.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from spinloom.core import vectors
from spinloom.core.threads import kernel
from spinloom.core.vector_functions import larger, nearest_whole, square_root
from spinloom.core.vectors import load, polynomial, store
from spinloom.xy.machine.agenda import SEVERAL, Agenda, Edges

LANES = 2 * vectors.LANES
WIDTH = 2 * LANES
VECTORS = WIDTH // vectors.LANES  # In a row: two of cosines, then two of sines.
DRAWN = 32  # Spins whose noise is drawn at once.
MOST_SWEEPS = 500
STILL_MOVING = 1e-3  # rad in the last of those sweeps.
TINY = 1e-150  # Added to the real part, it gives a sum of 0 the phase 0, as atan2 does.
_ZEROS = np.zeros(vectors.LANES)
_ROUGH_SERIES, _FULL_SERIES = (  # Of cos x and sin x/x, in powers of x²: good to 1e-9, and to rounding.
    tuple(tuple((-1) ** n / math.factorial(2 * n + odd) for n in reversed(range(terms))) for odd in (0, 1))
    for terms in (6, 9)
)


class Conditions(NamedTuple):
    """What turns spins away from their drives, and how far they may go. Arrays follow the agenda."""

    flat_variance: float
    drive_variance: float  # At a margin of 1.
    quantiles: np.ndarray  # 2¹⁶ equally likely values of a unit normal.
    noise_lasts: bool  # Whether every sweep feels the noise, and not the last alone.
    lag: float  # A turn that every working spin gets.
    torque: np.ndarray  # The detuning, in the units of the drives.
    watch: np.ndarray  # (spins, 3): the cosine and sine of the watched phase, and the largest chord from it, squared.
    at_rest: float  # The sweeps end when no spin moves further, in rad.


class Results(NamedTuple):
    """What `settle` leaves behind."""

    column: np.ndarray  # For each spin of the agenda, its place in `fields`, or -1.
    fields: np.ndarray  # (tiles, columns, WIDTH): Σ a u / Σ|a|.
    excess: np.ndarray  # (tiles, LANES): positive where a watched spin left its range.
    unlocked: np.ndarray  # (tiles, LANES): positive where a spin is detuned beyond its drive, or never came to rest.


@kernel
def _filled(value: float) -> Any:
    return load(_ZEROS, 0) + value


@kernel
def _cos_sin(angle: Any, series: Any) -> tuple[Any, Any]:
    """Of a vector: a Taylor series at a quarter of the angle, squared twice."""
    x = (angle - 2 * np.pi * nearest_whole(angle * (0.5 / np.pi))) * 0.25
    cos, sin = polynomial(series[0], x * x), x * polynomial(series[1], x * x)
    cos, sin = cos * cos - sin * sin, 2.0 * cos * sin
    return cos * cos - sin * sin, 2.0 * cos * sin


@kernel
def pinned(phases: np.ndarray) -> np.ndarray:
    """Spins with these `phases`, which are shaped (tiles, spins, LANES), as (tiles, spins, WIDTH)."""
    tiles, spins, _ = phases.shape
    result = np.empty((tiles, spins, WIDTH))
    for row in range(tiles * spins):
        for half in range(2):
            cos, sin = _cos_sin(load(phases, 2 * row + half), _FULL_SERIES)
            store(result, VECTORS * row + half, cos)
            store(result, VECTORS * row + half + 2, sin)
    return result


@kernel
def _sum_one(edges: Edges, first: int, stop: int, state: np.ndarray) -> tuple[Any, Any, Any, Any]:
    """Σ a u over the edges from `first` to `stop`, as the vectors of a row."""
    _, source_slot, drive = edges
    x0 = x1 = y0 = y1 = _filled(0.0)
    for edge in range(first, stop):
        source = VECTORS * source_slot[edge]
        x0 = x0 + drive[edge] * load(state, source)
        x1 = x1 + drive[edge] * load(state, source + 1)
        y0 = y0 + drive[edge] * load(state, source + 2)
        y1 = y1 + drive[edge] * load(state, source + 3)
    return x0, x1, y0, y1


@kernel
def _sum_several(edges: Edges, first: int, stop: int, state: np.ndarray, totals: np.ndarray) -> None:
    """Fill the `totals` with Σ a u over the interleaved edges of a group, from `first` to `stop`."""
    _, source_slot, drive = edges
    for part in range(VECTORS):
        a = b = c = d = _filled(0.0)
        for edge in range(first, stop, np.uint64(SEVERAL)):
            source = load(state, VECTORS * source_slot[edge] + part)
            a = a + drive[edge] * source
            b = b + drive[edge + np.uint64(1)] * source
            c = c + drive[edge + np.uint64(2)] * source
            d = d + drive[edge + np.uint64(3)] * source
        for row, total in enumerate((a, b, c, d)):
            store(totals, VECTORS * row + part, total)


@kernel
def _plus_row(total: Any, rows: np.ndarray, row: int) -> tuple[Any, Any, Any, Any]:
    first = VECTORS * row
    x0, x1, y0, y1 = total
    return x0 + load(rows, first), x1 + load(rows, first + 1), y0 + load(rows, first + 2), y1 + load(rows, first + 3)


@kernel
def _detuned(x: Any, y: Any, torque: float, lag: complex) -> tuple[Any, Any, Any]:
    """Turn S = `x` + i`y` by the `lag`, and by asin(`torque` / |S|). The third result is positive if that has none."""
    x, y = x * lag.real - y * lag.imag, x * lag.imag + y * lag.real
    size = square_root(x * x + y * y)
    sin = torque / (larger(size, _filled(abs(torque))) + TINY)
    cos = square_root(1.0 - sin * sin)
    return x * cos - y * sin, x * sin + y * cos, abs(torque) - size


@kernel
def _draw(counter: int, quantiles: np.ndarray, normals: np.ndarray) -> None:
    """Fill `normals`, four from each step of the SplitMix64 generator, from the one that `counter` numbers."""
    for step in range(len(normals) // 4):
        bits = np.uint64(counter + step) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        for part in range(4):
            normals[4 * step + part] = quantiles[(bits >> np.uint64(16 * part)) & np.uint64(0xFFFF)]


@kernel
def _disturbed(x: Any, y: Any, normal: Any, flat: float, by_drive: float) -> tuple[Any, Any]:
    """Turn S = `x` + i`y` by a unit `normal`, scaled to the variance `flat` + `by_drive` / |S|."""
    if by_drive:
        angle = normal * square_root(flat + by_drive / (square_root(x * x + y * y) + TINY))
    else:
        angle = normal * math.sqrt(flat)
    cos, sin = _cos_sin(angle, _ROUGH_SERIES)
    return x * cos - y * sin, x * sin + y * cos


@kernel
def _raise_to(values: np.ndarray, index: int, vector: Any) -> None:
    store(values, index, larger(vector, load(values, index)))


@kernel
def _sweep(
    agenda: Agenda,
    conditions: Conditions,
    held: np.ndarray,
    state: np.ndarray,
    counter: int,
    results: Results,
    tile: int,
    moved: np.ndarray,
) -> None:
    """Turn each working spin in turn to the direction of its drive.

    Every sweep but the last is given room to note how far spins `moved`: the largest squared step in each lane. The
    last is given none, and fills the `results`.
    """
    _, slot, shared, edges, _, strength = agenda
    flat_variance, drive_variance, quantiles, noise_lasts, lag, torque, watch, _ = conditions
    column, fields, excess, unlocked = results
    starts = edges.starts
    is_last = not len(moved)
    is_noisy = flat_variance + drive_variance > 0 and (is_last or noise_lasts)
    turned_by_lag = complex(math.cos(lag), math.sin(lag))
    totals = np.empty((SEVERAL, WIDTH))
    normals = np.empty(DRAWN * LANES)
    member = SEVERAL - 1  # Of the spins that were summed together.
    for turn in range(len(slot)):
        first = starts[turn]
        if shared[turn]:
            member = (member + 1) % SEVERAL
            if member == 0:
                first += np.uint64(SEVERAL) * shared[turn]
                _sum_several(edges, starts[turn], first, state, totals)
        total = _sum_one(edges, first, starts[turn + 1], state)
        if shared[turn]:
            total = _plus_row(total, totals, member)
        if len(held):
            total = _plus_row(total, held, turn)
        if is_noisy and turn % DRAWN == 0:
            _draw(counter + turn * LANES, quantiles, normals)
        x0, x1, y0, y1 = total
        for half in range(2):
            x, y = (x1, y1) if half else (x0, y0)
            if torque[turn] or lag:
                x, y, slipping = _detuned(x, y, torque[turn], turned_by_lag)
                if is_last:
                    _raise_to(unlocked, 2 * tile + half, slipping)
            if is_noisy:
                normal = load(normals, 2 * (turn % DRAWN) + half)
                x, y = _disturbed(x, y, normal, flat_variance, drive_variance * strength[turn])
            if is_last and column[turn] >= 0:
                there = VECTORS * (tile * fields.shape[1] + column[turn]) + half
                store(fields, there, x * (1 / strength[turn]))
                store(fields, there + 2, y * (1 / strength[turn]))
            x = x + TINY
            inverse = 1.0 / square_root(x * x + y * y)
            cos, sin = x * inverse, y * inverse
            here = VECTORS * slot[turn] + half
            if not is_last:
                _raise_to(moved, half, _squared_size(cos - load(state, here), sin - load(state, here + 2)))
            elif watch[turn, 2] < 4:
                chord = _squared_size(cos - watch[turn, 0], sin - watch[turn, 1])
                _raise_to(excess, 2 * tile + half, chord - watch[turn, 2])
            store(state, here, cos)
            store(state, here + 2, sin)


@kernel
def _squared_size(x: Any, y: Any) -> Any:
    return x * x + y * y


@kernel
def settle(
    agenda: Agenda,
    conditions: Conditions,
    given: np.ndarray,
    nudges: np.ndarray,
    state: np.ndarray,
    seed: int,
    results: Results,
) -> None:
    """Settle every working spin. The `seed` draws the noise.

    `given`, shaped (tiles, spins, WIDTH), fills the first slots: with the pinned spins, and where couplings act both
    ways also with the starts of the others. Those are then swept until they rest, and any `nudges`, shaped (tiles,
    working spins, WIDTH), add to their drives.
    """
    held_starts = agenda.held_edges.starts
    held = np.empty((max(0, len(held_starts) - 1), WIDTH))
    moved = np.zeros(LANES)
    for tile in range(len(given)):
        counter = seed + tile * len(agenda.slot) * LANES
        for part in range(VECTORS * given.shape[1]):
            store(state, part, load(given, VECTORS * tile * given.shape[1] + part))
        for turn in range(len(held)):
            for part, total in enumerate(_sum_one(agenda.held_edges, held_starts[turn], held_starts[turn + 1], state)):
                nudge = load(nudges, VECTORS * (tile * len(held) + turn) + part) if len(nudges) else _filled(0.0)
                store(held, VECTORS * turn + part, total + nudge)
        for _ in range(MOST_SWEEPS if len(held) else 0):
            moved[:] = 0
            _sweep(agenda, conditions, held, state, counter, results, tile, moved)
            if max(moved) < conditions.at_rest**2:
                break
        for lane in range(LANES):
            results.unlocked[tile, lane] = moved[lane] - STILL_MOVING**2
        _sweep(agenda, conditions, held, state, counter, results, tile, moved[:0])
