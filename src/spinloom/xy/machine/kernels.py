"""The spin equation for a tile of samples at a time.

A spin is held as 2 × LANES numbers, the cosines and then the sines of its phase in each sample of the tile, so
settling takes one square root and no trigonometry. A spin gives up its slot after its last reader, which keeps the
live spins in the cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spinloom.core.threads import kernel
from spinloom.core.vectors import polynomial

LANES = 16
WIDTH = 2 * LANES
MOST_SWEEPS = 500
STILL_MOVING = 1e-3  # rad in the last of those sweeps.
SEVERAL = 4  # Spins summed at once, as many as AVX2's registers hold.
_ROUGH_SERIES, _FULL_SERIES = (  # Of cos x and sin x/x, in powers of x²: good to 1e-9, and to rounding.
    tuple(tuple((-1) ** n / math.factorial(2 * n + odd) for n in reversed(range(terms))) for odd in (0, 1))
    for terms in (6, 9)
)


class Wiring(NamedTuple):
    """The working spins in their order of settling. The kth reads edges starts[k] to starts[k + 1] into slot[k]."""

    starts: np.ndarray
    source_slot: np.ndarray
    drive: np.ndarray
    slot: np.ndarray
    family: np.ndarray  # Spins of one family have the same sources, and stand together.
    strength: np.ndarray  # Σ|J|.
    watch: np.ndarray  # (spins, 3): the cosine and sine of the watched phase, and the largest chord from it, squared.
    torque: np.ndarray  # The detuning, in the units of the drives.


class Held(NamedTuple):
    """Where spins act on each other both ways, the edges from pinned spins, whose sums serve for every sweep."""

    starts: np.ndarray  # Empty if all couplings run one way.
    source_slot: np.ndarray
    drive: np.ndarray
    at_rest: float  # The sweeps end when no spin moves further, in rad.


class Readings(NamedTuple):
    """What `settle` leaves behind."""

    column: np.ndarray  # For each working spin, its place in `fields`, or -1.
    fields: np.ndarray  # (tiles, columns, WIDTH): Σ a u / Σ|a|.
    excess: np.ndarray  # (tiles, LANES): positive where a watched spin left its range.
    unlocked: np.ndarray  # (tiles, LANES): positive where a spin is detuned beyond its drive, or never came to rest.


class Noise(NamedTuple):
    """Variances, and 2¹⁶ equally likely values of a unit normal to draw from."""

    flat: float
    drive: float
    quantiles: np.ndarray
    lag: float  # A turn that every working spin gets.


@kernel
def families(starts: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """For each spin, an earlier one with the same many sources, such as another filter at the same pixel, or itself."""
    family = np.arange(len(starts) - 1)
    by_hash = np.zeros(2 * len(family) + 1, np.int64)
    for spin in range(len(family)):
        own = sources[starts[spin] : starts[spin + 1]]
        if len(own) >= 8:
            key = 0
            for source in own:
                key = (31 * key + source) & 0xFFFFFFFFFFFF
            other = by_hash[key % len(by_hash)]
            if np.array_equal(own, sources[starts[other] : starts[other + 1]]):
                family[spin] = other
            else:
                by_hash[key % len(by_hash)] = spin
    return family


@kernel
def colours(starts: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """For each spin, the lowest number that none of its earlier sources has."""
    colour, taken_by = np.zeros(len(starts) - 1, np.int64), np.full(len(starts), -1)
    for spin in range(len(colour)):
        for source in sources[starts[spin] : starts[spin + 1]]:
            if source < spin:
                taken_by[colour[source]] = spin
        while taken_by[colour[spin]] == spin:
            colour[spin] += 1
    return colour


@kernel
def reordered(
    starts: np.ndarray, sources: np.ndarray, drives: np.ndarray, working: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sources and drives of the `working` spins, one spin after another, and each spin's Σ|J|."""
    moved, drive, strength = np.empty_like(sources), np.empty_like(drives), np.full(len(working), 1e-150)
    place = 0
    for turn, spin in enumerate(working):
        for edge in range(starts[spin], starts[spin + 1]):
            moved[place], drive[place] = sources[edge], drives[edge]
            strength[turn] += abs(drives[edge])
            place += 1
    return moved[:place], drive[:place], strength


@kernel
def assign_slots(starts: np.ndarray, sources: np.ndarray, fixed: np.ndarray, working: np.ndarray) -> np.ndarray:
    """Give the `fixed` spins slots 0, 1, 2, ..., and each working spin a slot that is free when its turn comes.

    Return each spin's slot, and replace each of the `sources` by its slot.
    """
    readers, slot, free = np.zeros((3, len(fixed) + len(working)), np.int32)
    for source in sources:
        readers[source] += 1
    for index, spin in enumerate(fixed):
        slot[spin] = index
    used, waiting = len(fixed), 0
    for turn, spin in enumerate(working):
        for edge in range(starts[turn], starts[turn + 1]):
            source = sources[edge]
            sources[edge] = slot[source]
            readers[source] -= 1
            if readers[source] == 0:
                free[waiting] = slot[source]
                waiting += 1
        if waiting == 0:
            free[0], waiting, used = used, 1, used + 1
        slot[spin] = free[waiting - 1]
        if readers[spin]:
            waiting -= 1
    return np.asarray(slot)


def _summer(spins: int, width: int) -> Any:
    """Make totals[k] = Σ weights[e + k (stop - start)] · state[slots[e]] over e in range(start, stop), for k < spins.

    Numba's vectoriser would store and reload the sums at every edge. Here they stay in registers, `width` numbers of
    each at a time, and the spins of a family share each load.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        totals, state, slots, weights = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:4], arguments[:4], strict=True)
        )
        vector, index, (start, stop) = ir.VectorType(ir.DoubleType(), width), ir.IntType(32), arguments[4:]

        def address(array: Any, row: Any, column: int) -> Any:
            rows = builder.bitcast(array, ir.ArrayType(ir.DoubleType(), WIDTH).as_pointer())
            return builder.bitcast(builder.gep(rows, [row, index(column)]), vector.as_pointer())

        for part in range(0, WIDTH, width):
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(spins)]
            with cgutils.for_range(builder, stop, start=start) as loop:
                edge, slot = loop.index, builder.load(builder.gep(slots, [loop.index]))
                source = builder.load(address(state, slot, part), align=8)
                for total in sums:
                    weight = builder.insert_element(vector(None), builder.load(builder.gep(weights, [edge])), index(0))
                    weight = builder.shuffle_vector(weight, weight, ir.VectorType(index, width)(None))
                    term = builder.fmul(weight, source, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
                    edge = builder.add(edge, builder.sub(stop, start))
            for spin, total in enumerate(sums):
                builder.store(builder.load(total), address(totals, index(spin), part), align=8)

    def typed(typing: Any, totals: Any, state: Any, slots: Any, weights: Any, start: Any, stop: Any) -> Any:
        return types.void(totals, state, slots, weights, types.intp, types.intp), generate

    return intrinsic(typed)


_sum_one, _sum_several = _summer(1, WIDTH), _summer(SEVERAL, 8)


@kernel
def _draw(counter: np.ndarray, quantiles: np.ndarray, angles: np.ndarray) -> None:
    """Fill `angles` with unit normals, four from each step of the SplitMix64 generator."""
    for first in range(0, LANES, 4):
        counter[0] += np.uint64(0x9E3779B97F4A7C15)
        bits = (counter[0] ^ (counter[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        for part in range(4):
            angles[first + part] = quantiles[(bits >> np.uint64(16 * part)) & np.uint64(0xFFFF)]


@kernel
def _cos_sin(angle: float, series: Any) -> tuple[float, float]:
    """A Taylor series at a quarter of the angle, squared twice. That vectorises, and the C library's cos does not."""
    x = (angle - 2 * np.pi * np.rint(angle * (0.5 / np.pi))) / 4
    cos, sin = polynomial(series[0], x * x), x * polynomial(series[1], x * x)
    cos, sin = cos * cos - sin * sin, 2 * cos * sin
    return cos * cos - sin * sin, 2 * cos * sin


@kernel
def _turned(real: float, imaginary: float, angle: float) -> tuple[float, float]:
    """Multiply by e^{i angle}, to the precision that noise needs."""
    cos, sin = _cos_sin(angle, _ROUGH_SERIES)
    return real * cos - imaginary * sin, real * sin + imaginary * cos


@kernel
def pinned(phases: np.ndarray) -> np.ndarray:
    """Spins with these `phases`, which are shaped (tiles, LANES, spins), as (tiles, spins, WIDTH)."""
    tiles, lanes, spins = phases.shape
    result, cos, sin = np.empty((tiles, spins, WIDTH)), np.empty(spins), np.empty(spins)
    for tile in range(tiles):
        for lane in range(lanes):
            for spin in range(spins):
                cos[spin], sin[spin] = _cos_sin(phases[tile, lane, spin], _FULL_SERIES)
            for spin in range(spins):
                result[tile, spin, lane], result[tile, spin, LANES + lane] = cos[spin], sin[spin]
    return result


@kernel
def _sweep(
    wiring: Wiring,
    held: np.ndarray,
    state: np.ndarray,
    noise: Noise,
    counter: np.ndarray,
    readings: Readings,
    tile: int,
    is_last: bool,
    moved: np.ndarray,
) -> None:
    """Turn each working spin in turn to the direction of its drive. Only the last sweep adds noise and is read.

    The others leave in `moved`, for each lane, the largest squared step of a spin.
    """
    starts, source_slot, drive, slot, family, strength, watch, torque = wiring
    column, fields, excess, unlocked = readings
    # Read from the arrays, since LLVM would unroll loops of constant length, and not vectorise them.
    width, lanes = fields.shape[2], excess.shape[1]
    totals, angles, quantiles = np.empty((SEVERAL, WIDTH)), np.empty(LANES), noise.quantiles
    lag_cos, lag_sin = math.cos(noise.lag), math.sin(noise.lag)
    first = summed = 0
    for spin in range(len(slot)):
        if spin == summed and spin + SEVERAL <= len(slot) and family[spin] == family[spin + SEVERAL - 1]:
            _sum_several(totals, state, source_slot, drive, starts[spin], starts[spin + 1])
            first, summed = spin, spin + SEVERAL
        elif spin == summed:
            _sum_one(totals, state, source_slot, drive, starts[spin], starts[spin + 1])
            first, summed = spin, spin + 1
        k, here = np.uint32(spin - first), np.uint32(slot[spin])
        if len(held):
            for lane in range(width):
                totals[k, lane] += held[spin, lane]
        if torque[spin] or noise.lag:  # The detuning turns a spin by asin(torque / |S|), while it can hold its lock.
            for lane in range(lanes):
                x, y = totals[k, lane], totals[k, LANES + lane]
                x, y = x * lag_cos - y * lag_sin, x * lag_sin + y * lag_cos
                sin = min(max(torque[spin] / (np.sqrt(x * x + y * y) + 1e-150), -1.0), 1.0)
                cos = np.sqrt(1 - sin * sin)
                totals[k, lane], totals[k, LANES + lane] = x * cos - y * sin, x * sin + y * cos
                unlocked[tile, lane] += 1.0 if is_last and abs(sin) == 1 else 0.0
        if not is_last:
            for lane in range(lanes):
                x, y = totals[k, lane] + 1e-150, totals[k, LANES + lane]
                inverse = 1 / np.sqrt(x * x + y * y)
                step = (x * inverse - state[here, lane]) ** 2 + (y * inverse - state[here, LANES + lane]) ** 2
                moved[lane] = step if step > moved[lane] else moved[lane]
        elif noise.flat + noise.drive > 0:
            _draw(counter, quantiles, angles)
            by_drive = noise.drive * strength[spin]
            for lane in range(lanes):
                x, y, variance = totals[k, lane], totals[k, LANES + lane], noise.flat
                if by_drive:
                    variance += by_drive / (np.sqrt(x * x + y * y) + 1e-150)
                totals[k, lane], totals[k, LANES + lane] = _turned(x, y, angles[lane] * np.sqrt(variance))
        for lane in range(lanes):
            x, y = totals[k, lane] + 1e-150, totals[k, LANES + lane]  # A sum of 0 has phase 0, as in atan2.
            inverse = 1 / np.sqrt(x * x + y * y)
            state[here, lane], state[here, LANES + lane] = x * inverse, y * inverse
        cos, sin, chord = watch[spin, 0], watch[spin, 1], watch[spin, 2]
        if is_last and chord < 4:
            for lane in range(lanes):
                beyond = (state[here, lane] - cos) ** 2 + (state[here, LANES + lane] - sin) ** 2 > chord
                excess[tile, lane] += 1.0 if beyond else 0.0
        if is_last and column[spin] >= 0:
            kept, inverse = np.uint32(column[spin]), 1 / strength[spin]
            for lane in range(width):
                fields[tile, kept, lane] = totals[k, lane] * inverse


@kernel
def settle(
    wiring: Wiring,
    pinned_edges: Held,
    given: np.ndarray,
    nudges: np.ndarray,
    state: np.ndarray,
    noise: Noise,
    counter: np.ndarray,
    readings: Readings,
) -> None:
    """Settle every working spin. `counter` seeds the noise.

    `given`, shaped (tiles, spins, WIDTH), fills the first slots: with the pinned spins, and where couplings act both
    ways also with the starts of the others. Those are then swept until they rest, and any `nudges`, shaped (tiles,
    working spins, WIDTH), add to their drives.
    """
    starts, source_slot, drive, at_rest = pinned_edges
    held, moved = np.empty((max(0, len(starts) - 1), WIDTH)), np.zeros(LANES)
    for tile in range(len(given)):
        for spin in range(given.shape[1]):
            for lane in range(given.shape[2]):
                state[spin, lane] = given[tile, spin, lane]
        for spin in range(len(held)):
            _sum_one(held[spin:], state, source_slot, drive, starts[spin], starts[spin + 1])
        if len(nudges):
            held += nudges[tile]
        is_last = not len(held)
        for sweep in range(MOST_SWEEPS + 1):
            if is_last:
                for lane in range(LANES):
                    readings.unlocked[tile, lane] += 1.0 if moved[lane] > STILL_MOVING**2 else 0.0
            moved[:] = 0
            _sweep(wiring, held, state, noise, counter, readings, tile, is_last, moved)
            if is_last:
                break
            is_last = moved.max() < at_rest**2 or sweep == MOST_SWEEPS - 1
