"""The spin equation for a tile of samples at a time.

A spin is held as 2 × LANES numbers, the cosines and then the sines of its phase in each sample of the tile, so
settling takes one square root and no trigonometry. A spin gives up its slot after its last reader, which keeps the
live spins in the cache.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spinloom.core.threads import kernel

LANES = 16
WIDTH = 2 * LANES


class Wiring(NamedTuple):
    """A graph's working spins in order. Spin k reads edges starts[k] to starts[k + 1] and is stored at slot[k]."""

    starts: np.ndarray
    source_slot: np.ndarray
    drive: np.ndarray
    slot: np.ndarray
    strength: np.ndarray  # Σ|J|.
    watch: np.ndarray  # (spins, 3): the cosine and sine of the watched phase, and the largest chord from it, squared.


@kernel
def assign_slots(starts: np.ndarray, sources: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Give the `fixed` spins slots 0, 1, 2, ..., and each other spin a slot that is free when its turn comes."""
    n_spins = len(starts) - 1
    readers = np.zeros(n_spins, np.int32)
    for source in sources:
        readers[source] += 1
    slot, free = np.zeros(n_spins, np.int32), np.zeros(n_spins, np.int32)
    for index, spin in enumerate(fixed):
        slot[spin] = index
    used, waiting = len(fixed), 0
    for spin in range(n_spins):
        if starts[spin] == starts[spin + 1]:
            continue
        for source in sources[starts[spin] : starts[spin + 1]]:
            readers[source] -= 1
            if readers[source] == 0:
                free[waiting] = slot[source]
                waiting += 1
        if waiting == 0:
            free[0], waiting, used = used, 1, used + 1
        slot[spin] = free[waiting - 1]
        if readers[spin]:
            waiting -= 1
    return slot


@intrinsic  # type: ignore[untyped-decorator]
def _weighted_sum(typing: Any, total: Any, state: Any, slots: Any, weights: Any, start: Any, stop: Any) -> Any:
    """total[:] = Σ weights[e] · state[slots[e]] for e in range(start, stop), summed in vector registers.

    Numba's own loop vectoriser would store and reload the running sum at every edge.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        total, state, slots, weights = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:4], arguments[:4], strict=True)
        )
        vector, index = ir.VectorType(ir.DoubleType(), WIDTH), ir.IntType(32)
        rows = builder.bitcast(state, vector.as_pointer())
        running = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, arguments[5], start=arguments[4]) as loop:
            slot, weight = (builder.load(builder.gep(array, [loop.index])) for array in (slots, weights))
            first = builder.insert_element(vector(None), weight, index(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))
            term = builder.fmul(spread, builder.load(builder.gep(rows, [slot]), align=8), flags=["contract"])
            builder.store(builder.fadd(builder.load(running), term, flags=["contract"]), running)
        builder.store(builder.load(running), builder.bitcast(total, vector.as_pointer()), align=8)

    return types.void(total, state, slots, weights, types.intp, types.intp), generate


@kernel
def _turn(total: np.ndarray, angles: np.ndarray) -> None:
    """Multiply each lane by e^{i angle}: a Taylor series at a quarter of the angle, squared twice, vectorises."""
    for lane in range(LANES):
        x = (angles[lane] - 2 * np.pi * np.rint(angles[lane] * (0.5 / np.pi))) / 4
        y = x * x
        cos = 1 + y * (-1 / 2 + y * (1 / 24 + y * (-1 / 720 + y * (1 / 40320 - y * (1 / 3628800)))))
        sin = x * (1 + y * (-1 / 6 + y * (1 / 120 + y * (-1 / 5040 + y * (1 / 362880)))))
        cos, sin = cos * cos - sin * sin, 2 * cos * sin
        cos, sin = cos * cos - sin * sin, 2 * cos * sin
        real, imaginary = total[lane], total[LANES + lane]
        total[lane], total[LANES + lane] = real * cos - imaginary * sin, real * sin + imaginary * cos


@kernel
def settle(
    wiring: Wiring,
    fixed: np.ndarray,
    state: np.ndarray,
    noise: tuple[float, float],
    random: np.random.Generator,
    column: np.ndarray,
    fields: np.ndarray,
    excess: np.ndarray,
) -> None:
    """Settle every working spin, given the `fixed` spins as (tiles, spins, WIDTH).

    Spin k with column[k] ≥ 0 leaves Σ a u / Σ|a| in fields[tile, column[k]]. A sample in which a watched spin leaves
    its range gets a positive entry in `excess`, shaped (tiles, LANES).
    """
    starts, source_slot, drive, slot, strength, watch = wiring
    total, angles = np.empty(WIDTH), np.empty(LANES)
    flat_variance, drive_variance = noise[0] ** 2, noise[1] ** 2
    for tile in range(len(fixed)):
        for spin in range(fixed.shape[1]):
            for lane in range(WIDTH):
                state[spin, lane] = fixed[tile, spin, lane]
        for spin in range(len(slot)):
            _weighted_sum(total, state, source_slot, drive, starts[spin], starts[spin + 1])
            if flat_variance + drive_variance > 0:
                for lane in range(LANES):
                    angles[lane] = random.standard_normal()
                for lane in range(LANES):
                    field = np.sqrt(total[lane] ** 2 + total[LANES + lane] ** 2) + 1e-150
                    angles[lane] *= np.sqrt(flat_variance + drive_variance * strength[spin] / field)
                _turn(total, angles)
            here = np.uint32(slot[spin])
            for lane in range(LANES):
                real, imaginary = total[lane] + 1e-150, total[LANES + lane]  # A sum of 0 has phase 0, as in atan2.
                inverse = 1 / np.sqrt(real * real + imaginary * imaginary)
                state[here, lane], state[here, LANES + lane] = real * inverse, imaginary * inverse
            cos, sin, chord = watch[spin, 0], watch[spin, 1], watch[spin, 2]
            if chord < 4:
                for lane in range(LANES):
                    beyond = (state[here, lane] - cos) ** 2 + (state[here, LANES + lane] - sin) ** 2 > chord
                    excess[tile, lane] += 1.0 if beyond else 0.0
            if column[spin] >= 0:
                kept, inverse = np.uint32(column[spin]), 1 / strength[spin]
                for lane in range(WIDTH):
                    fields[tile, kept, lane] = total[lane] * inverse
