"""The pair product's determinants, their ratios and their derivatives, for a vector of terms at a time.

Exchanging every row of f[U, D] with its column, in a tableau that has f[D, D] below, leaves B = f[U, D]⁻¹ above and
P = f[D, D] B below. The formula for a swap is in `metropolis`. Lanes cannot choose their own pivots, and in double
precision they need not: a pivot is 1e-6 of its row about once in a million times. Single precision has twice the
lanes, and serves gradients, where a rare poor sample is only a little more noise.
"""

from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.core.vectors import aligned, load, store
from spinloom.nqs.system.connections import Links
from spinloom.nqs.wavefunctions.metropolis import sort_sites

PANEL = 3  # Rows exchanged at a time. Nine factors and three rows fill the registers. Matrices are padded to suit.


class Layout(NamedTuple):
    """Where the terms find f. Each block of them is one table of vectors, read under one renaming of the sites.

    Attributes:
        entries: (sites, sites). Which vector of a table holds each element of f.
        places: (tables, entries, lanes). The parameter that each of its numbers is.
        renamings: (renamings, sites).
        blocks: (tables, renamings). The number of each block.
    """

    entries: np.ndarray
    places: np.ndarray
    renamings: np.ndarray
    blocks: np.ndarray


class Outputs(NamedTuple):
    """`values` (samples, terms), `ratios` (links, terms), and `rows` (parts, samples, parameters) to add to."""

    values: np.ndarray
    ratios: np.ndarray
    rows: np.ndarray


class Scratch(NamedTuple):
    """Matrices of vectors: the `tableau`, the transpose of f[U, U] in `ups`, and a `spare` one.

    The derivatives of one table gather in `sums`, under the `weights` of its lanes.
    """

    tableau: np.ndarray
    ups: np.ndarray
    spare: np.ndarray
    pivots: np.ndarray
    weights: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, layout: Layout, parts: int, dtype: np.dtype) -> "Scratch":
        size = PANEL * -(-len(layout.entries) // (2 * PANEL))
        entries, lanes = layout.places.shape[1:]
        shapes = [(2 * size, size), (size, size), (size, size), (size,), (), (parts, entries)]
        scratch = cls(*(aligned((*shape, lanes), dtype) for shape in shapes))
        scratch.sums.fill(0)
        return scratch


@kernel
def _exchange(tableau: np.ndarray, rows: int, pivots: np.ndarray) -> None:
    """Exchange the leading square of the first `rows` in place. Its determinant is the product of the `pivots`."""
    size = tableau.shape[1]
    zero = tableau.dtype.type(0)
    minus_one = tableau.dtype.type(-1)
    for panel in range(0, size, PANEL):
        for turn in range(PANEL):
            pivot = panel + turn
            own = pivot * size
            second, third = (panel + (turn + 1) % PANEL) * size, (panel + (turn + 2) % PANEL) * size
            value, a, b = load(tableau, own + pivot), load(tableau, second + pivot), load(tableau, third + pivot)
            store(pivots, pivot, value)
            scale = minus_one / value
            store(tableau, own + pivot, minus_one)
            store(tableau, second + pivot, zero)
            store(tableau, third + pivot, zero)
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
                    store(tableau, (row + down) * size + panel + along, zero)
            for column in range(size):
                at = panel * size + column
                r0 = load(tableau, at)
                r1 = load(tableau, at + size)
                r2 = load(tableau, at + 2 * size)
                at = row * size + column
                store(tableau, at, load(tableau, at) + a0 * r0 + a1 * r1 + a2 * r2)
                store(tableau, at + size, load(tableau, at + size) + b0 * r0 + b1 * r1 + b2 * r2)
                store(tableau, at + 2 * size, load(tableau, at + 2 * size) + c0 * r0 + c1 * r1 + c2 * r2)


@kernel
def _determinants(pivots: np.ndarray, sign: float, found: np.ndarray) -> None:
    """In double precision, for its range."""
    for lane in range(len(found)):
        found[lane] = sign
    for pivot in range(len(pivots)):
        for lane in range(len(found)):
            found[lane] *= pivots[pivot, lane]


@kernel
def _gather(
    f: np.ndarray, entries: np.ndarray, rows: np.ndarray, columns: np.ndarray, matrix: np.ndarray, first_row: int
) -> None:
    """Copy f[rows, columns] into `matrix`, padded with the identity."""
    size = matrix.shape[1]
    for row in range(len(rows)):
        site = rows[row]
        target = (first_row + row) * size
        for column in range(len(columns)):
            store(matrix, target + column, load(f, entries[site, columns[column]]))
        for column in range(len(columns), size):
            store(matrix, target + column, matrix.dtype.type(0))
    for row in range(len(rows), size):
        for column in range(size):
            store(matrix, (first_row + row) * size + column, matrix.dtype.type(row == column))


@kernel
def _rename(sides: np.ndarray, renaming: np.ndarray, renamed: np.ndarray) -> None:
    for side in range(2):
        for place in range(sides.shape[1]):
            renamed[side, place] = renaming[sides[side, place]]


@kernel
def _add_derivatives(
    inverse: np.ndarray, weights: np.ndarray, entries: np.ndarray, sides: np.ndarray, sums: np.ndarray, used: np.ndarray
) -> None:
    """∂ log det/∂f[U[a], D[b]] = B[b, a]."""
    size = inverse.shape[1]
    weight = load(weights, 0)
    for b in range(sides.shape[1]):
        down = sides[1, b]
        for a in range(sides.shape[1]):
            entry = entries[sides[0, a], down]
            store(sums, entry, load(sums, entry) + weight * load(inverse, b * size + a))
            used[entry] = True


@kernel
def _move_to_parameters(sums: np.ndarray, used: np.ndarray, unit: float, places: np.ndarray, row: np.ndarray) -> None:
    """Add the `used` vectors of `sums` to the parameters that their lanes stand for, and clear them."""
    for entry in range(len(sums)):
        if used[entry]:
            for lane in range(sums.shape[1]):
                row[places[entry, lane]] += unit * sums[entry, lane]
            store(sums, entry, sums.dtype.type(0))
            used[entry] = False


@kernel
def _values_after(
    f: np.ndarray,
    entries: np.ndarray,
    renaming: np.ndarray,
    spins: np.ndarray,
    phantoms: np.ndarray,
    move: np.ndarray,
    scratch: Scratch,
) -> np.ndarray:
    """ψ after a move of any number of spins, from fresh determinants."""
    moved = spins.copy()
    for site in move:
        if site < len(moved):
            moved[site] *= -1
    sides = np.empty((2, len(entries) // 2), np.uint32)
    values = np.empty(f.shape[1])
    sign = sort_sites(moved, phantoms, sides, np.empty(len(entries), np.int64))
    _rename(sides, renaming, sides)
    _gather(f, entries, sides[0], sides[1], scratch.spare, 0)
    _exchange(scratch.spare, len(scratch.spare), scratch.pivots)
    _determinants(scratch.pivots, sign, values)
    return values


@kernel
def pair_terms(
    tables: np.ndarray,
    layout: Layout,
    spins: np.ndarray,
    phantoms: np.ndarray,
    links: Links,
    prefactors: np.ndarray,
    found: Outputs,
    scratch: Scratch,
) -> None:
    """Fill `found`. Its rows get Σ_k prefactor_k ψ_k ∂ log ψ_k, for each real part of the `prefactors`."""
    starts, chosen, moves = links
    entries, all_places, renamings, blocks = layout
    values, ratios, rows = found
    tableau, ups, _, pivots, weights, sums = scratch
    samples, sites = spins.shape
    pairs = len(entries) // 2
    size = tableau.shape[1]
    lanes = tableau.shape[2]
    all_sides = np.empty((samples, 2, pairs), np.uint32)
    places = np.empty((samples, 2 * pairs), np.int64)
    signs = np.array([sort_sites(spins[n], phantoms, all_sides[n], places[n]) for n in range(samples)])
    sides = np.empty((2, pairs), np.uint32)
    used = np.zeros(sums.shape[:2], np.bool_)
    up_sites, down_sites = sides[0], sides[1]
    zero = tableau.dtype.type(0)
    for table in range(len(tables)):
        f = tables[table]
        for sample in range(samples):
            has_links = starts[sample + 1] > starts[sample]
            unit = 0.0  # Of the weights, to bring them within the range of single precision.
            for renaming in range(len(renamings)):
                block = blocks[table, renaming]
                first = block * lanes
                _rename(all_sides[sample], renamings[renaming], sides)
                _gather(f, entries, up_sites, down_sites, tableau, 0)
                if has_links:
                    _gather(f, entries, down_sites, down_sites, tableau, size)
                    for row in range(pairs):
                        for column in range(pairs):
                            store(ups, column * size + row, load(f, entries[up_sites[row], up_sites[column]]))
                _exchange(tableau, 2 * size if has_links else size, pivots)
                own = values[sample, first : first + lanes]
                _determinants(pivots, signs[sample], own)
                for link in range(starts[sample], starts[sample + 1]):
                    move = chosen[link]
                    if moves.shape[1] > 2 and moves[move, 2] < sites:
                        after = _values_after(
                            f, entries, renamings[renaming], spins[sample], phantoms, moves[move], scratch
                        )
                        for lane in range(lanes):
                            ratios[link, first + lane] = after[lane] / own[lane]
                        continue
                    first_is_up = np.int64(spins[sample, moves[move, 0]] > 0)
                    a, b = places[sample, moves[move, 1 - first_is_up]], places[sample, moves[move, first_is_up]]
                    b_row = b * size
                    p_row = (b + size) * size
                    s = load(f, entries[down_sites[b], up_sites[a]])
                    q = s * zero
                    for column in range(pairs):
                        entry = load(ups, a * size + column)
                        q = q + load(tableau, b_row + column) * entry
                        s = s - load(tableau, p_row + column) * entry
                    ratio = zero - s * load(tableau, b_row + a) - q * load(tableau, p_row + a)
                    store(ratios, link * blocks.size + block, ratio)
                if not renaming:
                    for part in range(len(rows)):
                        for lane in range(lanes):
                            unit += abs(own[lane] * prefactors[part, sample, first + lane])
                for part in range(len(rows)):
                    for lane in range(lanes):
                        weights[lane] = own[lane] * prefactors[part, sample, first + lane] / unit
                    _add_derivatives(tableau, weights, entries, sides, sums[part], used[part])
            for part in range(len(rows)):
                _move_to_parameters(sums[part], used[part], unit, all_places[table], rows[part, sample])
