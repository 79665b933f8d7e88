"""The pair product's determinants, their ratios and their derivatives, for a vector of terms at a time.

Exchanging every row of f[U, D] with its column, in a tableau that has f[D, D] below, leaves B = f[U, D]⁻¹ above and
P = f[D, D] B below. The formula for a swap is in `metropolis`. Lanes cannot choose their own pivots, and in double
precision they need not: a pivot is 1e-6 of its row about once in a million times.
"""

from typing import Any, NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.core.vectors import LANES, load, store
from spinloom.nqs.system.connections import Links
from spinloom.nqs.wavefunctions.metropolis import sort_sites

PANEL = 3  # Rows exchanged at a time. Nine factors and three rows fill the registers. Matrices are padded to suit.


class Outputs(NamedTuple):
    """`values` (samples, terms), `ratios` (links, terms), and `rows` (parts, samples, parameters) to add to."""

    values: np.ndarray
    ratios: np.ndarray
    rows: np.ndarray


class Scratch(NamedTuple):
    """Matrices of vectors: the `tableau`, the transpose of f[U, U] in `ups`, and a `spare` one."""

    tableau: np.ndarray
    ups: np.ndarray
    spare: np.ndarray


@kernel
def _exchange(tableau: np.ndarray, rows: int) -> Any:
    """Exchange the leading square of the first `rows` in place, and return its determinant."""
    size = tableau.shape[1]
    determinant = load(tableau, 0) * 0.0 + 1.0
    for panel in range(0, size, PANEL):
        for turn in range(PANEL):
            pivot = panel + turn
            own = pivot * size
            second, third = (panel + (turn + 1) % PANEL) * size, (panel + (turn + 2) % PANEL) * size
            value, a, b = load(tableau, own + pivot), load(tableau, second + pivot), load(tableau, third + pivot)
            determinant = determinant * value
            scale = -1.0 / value
            store(tableau, own + pivot, -1.0)
            store(tableau, second + pivot, 0.0)
            store(tableau, third + pivot, 0.0)
            for column in range(size):
                entry = load(tableau, own + column) * scale
                store(tableau, own + column, entry)
                store(tableau, second + column, load(tableau, second + column) + a * entry)
                store(tableau, third + column, load(tableau, third + column) + b * entry)
        for row in range(0, rows, PANEL):
            if row == panel:
                continue
            at = row * size + panel
            a0, a1, a2 = load(tableau, at), load(tableau, at + 1), load(tableau, at + 2)
            at += size
            b0, b1, b2 = load(tableau, at), load(tableau, at + 1), load(tableau, at + 2)
            at += size
            c0, c1, c2 = load(tableau, at), load(tableau, at + 1), load(tableau, at + 2)
            for down in range(PANEL):
                for along in range(PANEL):
                    store(tableau, (row + down) * size + panel + along, 0.0)
            for column in range(size):
                at = panel * size + column
                r0, r1, r2 = load(tableau, at), load(tableau, at + size), load(tableau, at + 2 * size)
                at = row * size + column
                store(tableau, at, load(tableau, at) + a0 * r0 + a1 * r1 + a2 * r2)
                store(tableau, at + size, load(tableau, at + size) + b0 * r0 + b1 * r1 + b2 * r2)
                store(tableau, at + 2 * size, load(tableau, at + 2 * size) + c0 * r0 + c1 * r1 + c2 * r2)
    return determinant


@kernel
def _gather(f: np.ndarray, rows: np.ndarray, columns: np.ndarray, matrix: np.ndarray, first_row: int) -> None:
    """Copy f[rows, columns] into `matrix`, padded with the identity."""
    size = matrix.shape[1]
    for row in range(len(rows)):
        source, target = rows[row] * len(f), (first_row + row) * size
        for column in range(len(columns)):
            store(matrix, target + column, load(f, source + columns[column]))
        for column in range(len(columns), size):
            store(matrix, target + column, 0.0)
    for row in range(len(rows), size):
        for column in range(size):
            store(matrix, (first_row + row) * size + column, np.float64(row == column))


@kernel
def _scatter(
    inverse: np.ndarray, weight: Any, places: np.ndarray, sides: np.ndarray, row: np.ndarray, spare: np.ndarray
) -> None:
    """∂ log det/∂f[U[a], D[b]] = B[b, a]."""
    size, pairs = inverse.shape[1], sides.shape[1]
    for a in range(pairs):
        for b in range(pairs):
            store(spare, a * size + b, load(inverse, b * size + a) * weight)
    for a in range(pairs):
        up = sides[0, a]
        for b in range(pairs):
            down = sides[1, b]
            for lane in range(LANES):
                row[places[up, down, lane]] += spare[a, b, lane]


@kernel
def _value_after(f: np.ndarray, spins: np.ndarray, phantoms: np.ndarray, move: np.ndarray, spare: np.ndarray) -> Any:
    """ψ after a move of any number of spins, from a fresh determinant."""
    moved = spins.copy()
    for site in move:
        if site < len(moved):
            moved[site] *= -1
    sides = np.empty((2, len(f) // 2), np.uint32)
    sign = sort_sites(moved, phantoms, sides, np.empty(len(f), np.int64))
    _gather(f, sides[0], sides[1], spare, 0)
    return _exchange(spare, len(spare)) * sign


@kernel
def pair_terms(
    all_f: np.ndarray,
    all_places: np.ndarray,
    spins: np.ndarray,
    phantoms: np.ndarray,
    links: Links,
    prefactors: np.ndarray,
    found: Outputs,
    scratch: Scratch,
) -> None:
    """Fill `found`. Its rows get Σ_k prefactor_k ψ_k ∂ log ψ_k, for each real part of the `prefactors`."""
    starts, chosen, moves = links
    values, ratios, rows = found
    tableau, ups, spare = scratch
    blocks, all_sites = all_f.shape[:2]
    samples, sites = spins.shape
    pairs, size = all_sites // 2, tableau.shape[1]
    all_sides, places = np.empty((samples, 2, pairs), np.uint32), np.empty((samples, all_sites), np.int64)
    signs = np.array([sort_sites(spins[n], phantoms, all_sides[n], places[n]) for n in range(samples)])
    for block in range(blocks):
        f = all_f[block]
        for sample in range(samples):
            sides = all_sides[sample]
            has_links = starts[sample + 1] > starts[sample]
            _gather(f, sides[0], sides[1], tableau, 0)
            if has_links:
                _gather(f, sides[1], sides[1], tableau, size)
                for row in range(pairs):
                    for column in range(pairs):
                        store(ups, column * size + row, load(f, sides[0, row] * all_sites + sides[0, column]))
            value = _exchange(tableau, 2 * size if has_links else size) * signs[sample]
            store(values, sample * blocks + block, value)
            for link in range(starts[sample], starts[sample + 1]):
                move = chosen[link]
                if moves.shape[1] > 2 and moves[move, 2] < sites:
                    store(
                        ratios,
                        link * blocks + block,
                        _value_after(f, spins[sample], phantoms, moves[move], spare) / value,
                    )
                    continue
                first_is_up = np.int64(spins[sample, moves[move, 0]] > 0)
                up, down = moves[move, 1 - first_is_up], moves[move, first_is_up]
                a, b_row = places[sample, up], places[sample, down] * size
                p_row = b_row + size * size
                s = load(f, down * all_sites + up)
                q = s * 0.0
                for column in range(pairs):
                    entry = load(ups, a * size + column)
                    q = q + load(tableau, b_row + column) * entry
                    s = s - load(tableau, p_row + column) * entry
                store(ratios, link * blocks + block, 0.0 - s * load(tableau, b_row + a) - q * load(tableau, p_row + a))
            for part in range(len(rows)):
                weight = value * load(prefactors, (part * samples + sample) * blocks + block)
                _scatter(tableau, weight, all_places[block], sides, rows[part, sample], spare)
