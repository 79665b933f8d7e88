"""Metropolis chains under an RBM, a pair product, or the product of the two. Neither needs a transcendental.

Hidden units. With x = e^(-2θ), cosh θ = e^θ (1 + x)/2. Flipping spin i multiplies x by g = e^(4 s_i W_i), and so
1 + x by p + q g, where p = 1/(1 + x) and q = x p. The factors e^θ join the visible bias in one linear factor.

Pairs. ψ = sign · det f[U, D] over the up and down sites. With B = f[U, D]⁻¹, swapping U[a] with D[b] multiplies it by
-(S B[b, a] + P Q), where P = (f[D, D] B)[b, a], Q = (B f[U, U])[b, a] and S = (f[D, U] - f[D, D] B f[U, U])[b, a].
"""

from typing import Any, NamedTuple

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.threads import kernel
from spinloom.nqs.system.connections import Links


class UnitTables(NamedTuple):
    """Of one or more copies of an RBM. Along the last axis run the hidden units, and then the linear factor.

    `gains` is shaped (copies, sites + 1, 2, ·), for flipping a spin that is up or down, and ends in the phantom site.
    `origins` is shaped (copies, 2, ·), and holds x where all spins are up or down.
    """

    gains: np.ndarray
    origins: np.ndarray

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray, weights: np.ndarray, sign_sites: np.ndarray) -> "UnitTables":
        """From `a` (copies, sites), `b` (copies, hidden) and `weights` (copies, sites, hidden)."""
        linear = a + weights.sum(axis=2)
        with np.errstate(all="ignore"):
            if_up = np.exp(np.concatenate([4 * weights, -2 * linear[..., None]], axis=2))
            if_up[:, sign_sites, -1] *= -1
            gains = np.ones((len(a), a.shape[1] + 1, 2, if_up.shape[2]), if_up.dtype)
            gains[:, :-1, 0] = if_up
            gains[:, :-1, 1] = 1 / if_up
            spin = np.array([[1], [-1]])
            theta = b[:, None] + spin * weights.sum(axis=1)[:, None]
            exponent = spin * a.sum(axis=1)[:, None, None] + (theta - np.log(2)).sum(axis=2, keepdims=True)
            origins = np.exp(np.concatenate([-2 * theta, exponent], axis=2))
            origins[:, 1, -1] *= (-1) ** int(sign_sites.sum())
        if not np.isfinite(gains).all() or not np.isfinite(origins[..., :-1]).all():
            raise InputError(f"This RBM's weights (up to {abs(weights).max():.3g}) are too large to sample.")
        return cls(gains, origins)


class PairTables(NamedTuple):
    """`f` of each copy, over the sites and then the phantom sites, whose fixed spins are `phantoms`."""

    f: np.ndarray
    phantoms: np.ndarray


@kernel
def _start_units(units: UnitTables, copy: int, spins: np.ndarray, sigmoids: np.ndarray) -> None:
    """Fill the first two rows of `sigmoids` with p and q."""
    gains = units.gains
    hidden = sigmoids.shape[1]
    for j in range(hidden):
        sigmoids[1, j] = units.origins[copy, 0, j]
    for site in range(gains.shape[1] - 1):
        if spins[site] < 0:
            for j in range(hidden):
                sigmoids[1, j] *= gains[copy, site, 0, j]
    for j in range(hidden):
        sigmoids[0, j] = _reciprocal(1 + sigmoids[1, j])
        sigmoids[1, j] *= sigmoids[0, j]


@kernel
def _propose_units(
    gains: np.ndarray, copy: int, spins: np.ndarray, moves: np.ndarray, move: int, sigmoids: np.ndarray
) -> Any:
    """Fill the third row of `sigmoids` with q g, and return the change of the linear factor."""
    hidden = sigmoids.shape[1]
    first, second = moves[move, 0], moves[move, 1]
    first_down, second_down = np.int64(spins[first] < 0), np.int64(spins[second] < 0)
    for j in range(hidden):
        sigmoids[2, j] = sigmoids[1, j] * gains[copy, first, first_down, j] * gains[copy, second, second_down, j]
    linear = gains[copy, first, first_down, hidden] * gains[copy, second, second_down, hidden]
    for place in range(2, moves.shape[1]):
        site = moves[move, place]
        down = np.int64(spins[site] < 0)
        for j in range(hidden):
            sigmoids[2, j] *= gains[copy, site, down, j]
        linear *= gains[copy, site, down, hidden]
    return linear


@kernel
def _square(value: Any) -> Any:
    return value.real * value.real + value.imag * value.imag


@kernel
def _reciprocal(value: Any) -> Any:
    """Unlike a complex division, it vectorises."""
    return value.conjugate() * (1 / _square(value))


@kernel
def unit_ratios(units: UnitTables, spins: np.ndarray, links: Links) -> np.ndarray:
    """Ψ(moved)/Ψ of one RBM, for each link."""
    gains = units.gains
    ratios = np.empty(len(links.chosen), gains.dtype)
    sigmoids = np.empty((3, gains.shape[3] - 1), gains.dtype)
    padded = np.zeros(spins.shape[1] + 1, np.float32)
    for sample in range(len(spins)):
        for site in range(spins.shape[1]):
            padded[site] = spins[sample, site]
        _start_units(units, 0, padded, sigmoids)
        for link in range(links.starts[sample], links.starts[sample + 1]):
            ratio = _propose_units(gains, 0, padded, links.moves, links.chosen[link], sigmoids)
            for j in range(sigmoids.shape[1]):
                ratio *= sigmoids[0, j] + sigmoids[2, j]
            ratios[link] = ratio
    return ratios


@kernel
def sort_sites(spins: np.ndarray, phantoms: np.ndarray, sides: np.ndarray, places: np.ndarray) -> float:
    """List the up sites and the down sites in the two rows of `sides`, and return the sign of that permutation."""
    ups = downs = crossings = 0
    for site in range(len(places)):
        if (spins[site] if site < len(spins) else phantoms[site - len(spins)]) > 0:
            sides[0, ups] = site
            places[site] = ups
            ups += 1
            crossings += downs
        else:
            sides[1, downs] = site
            places[site] = downs
            downs += 1
    return -1.0 if crossings % 2 else 1.0


@kernel
def _start_pairs(f: np.ndarray, sides: np.ndarray, inverse: np.ndarray) -> None:
    """Invert f[U, D] by exchanging each row with its column."""
    pairs = len(inverse)
    for row in range(pairs):
        for column in range(pairs):
            inverse[row, column] = f[sides[0, row], sides[1, column]]
    pivot_row = np.empty(pairs)
    for pivot in range(pairs):
        scale = -1 / inverse[pivot, pivot]
        inverse[pivot, pivot] = -1
        for column in range(pairs):
            pivot_row[column] = scale * inverse[pivot, column]
            inverse[pivot, column] = 0
        inverse[pivot, pivot] = 1
        for row in range(pairs):
            factor = inverse[row, pivot]
            inverse[row, pivot] = 0
            for column in range(pairs):
                inverse[row, column] += factor * pivot_row[column]


@kernel
def _propose_pairs(
    f: np.ndarray, sides: np.ndarray, a: int, b: int, inverse: np.ndarray, work: np.ndarray
) -> tuple[float, float]:
    """Return S and the size of the ratio. The first two rows of `work` get f[U, U[a]] and row b of f[D, D] B."""
    pairs = len(inverse)
    up = sides[0, a]
    down = sides[1, b]
    for column in range(pairs):
        work[0, column] = f[sides[0, column], up]
        work[1, column] = 0
    for row in range(pairs):
        factor = f[down, sides[1, row]]
        for column in range(pairs):
            work[1, column] += factor * inverse[row, column]
    q = 0.0
    s = f[down, up]
    for column in range(pairs):
        q += inverse[b, column] * work[0, column]
        s -= work[1, column] * work[0, column]
    return s, s * inverse[b, a] + work[1, a] * q


@kernel
def _accept_pairs(a: int, b: int, s: float, ratio: float, inverse: np.ndarray, work: np.ndarray) -> None:
    """Update B by rank 2: border f[U, D] with the new row and column, and strike out the old ones."""
    pairs = len(inverse)
    for row in range(pairs):
        total = 0.0
        for column in range(pairs):
            total += inverse[row, column] * work[0, column]
        work[2, row], work[3, row] = total, inverse[row, a]
        inverse[row, a] = 0
    p, q, corner = work[1, a], work[2, b], work[3, b]
    work[1, a] = work[2, b] = -1
    work[3, b] = 0
    for column in range(pairs):
        new = work[1, column] / ratio
        old = inverse[b, column] / ratio
        work[0, column] = corner * new - p * old
        work[1, column] = s * old + q * new
        inverse[b, column] = 0
    for row in range(pairs):
        first, second = work[2, row], work[3, row]
        for column in range(pairs):
            inverse[row, column] += first * work[0, column] - second * work[1, column]


@kernel
def metropolis(
    spins: np.ndarray,
    copies: np.ndarray,
    moves: np.ndarray,
    only_swaps: bool,
    random: np.ndarray,
    units: UnitTables | None,
    pairs: PairTables | None,
) -> None:
    """Propose moves to each chain in place, under its own copy. `random` is int32, shaped (chains, proposals, 2).

    One proposal in len(moves) + 1 is to stay, or a chain whose every move is accepted would be periodic.
    """
    sites = spins.shape[1]
    padded = np.zeros(sites + 1, np.float32)
    if units is not None:
        gains = units.gains
        sigmoids = np.empty((3, gains.shape[3] - 1), gains.dtype)
    if pairs is not None:
        half = pairs.f.shape[1] // 2
        sides = np.empty((2, half), np.uint32)
        places = np.empty(2 * half, np.int64)
        inverse, work = np.empty((half, half)), np.empty((4, half))
    for chain in range(len(spins)):
        copy = copies[chain]
        for site in range(sites):
            padded[site] = spins[chain, site]
        if units is not None:
            _start_units(units, copy, padded, sigmoids)
        if pairs is not None:
            f = pairs.f[copy]
            sort_sites(spins[chain], pairs.phantoms, sides, places)
            _start_pairs(f, sides, inverse)
        for proposal in range(random.shape[1]):
            move = (int(random[chain, proposal, 0]) + 2**31) * (len(moves) + 1) >> 32
            if move == len(moves) or (only_swaps and padded[moves[move, 0]] == padded[moves[move, 1]]):
                continue
            probability = 1.0
            if units is not None:
                probability = _square(_propose_units(gains, copy, padded, moves, move, sigmoids))
                for j in range(sigmoids.shape[1]):
                    probability *= _square(sigmoids[0, j] + sigmoids[2, j])
            if pairs is not None:
                first_is_up = np.int64(padded[moves[move, 0]] > 0)
                up, down = moves[move, 1 - first_is_up], moves[move, first_is_up]
                a, b = places[up], places[down]
                s, ratio = _propose_pairs(f, sides, a, b, inverse, work)
                probability *= ratio * ratio
            if not (random[chain, proposal, 1] + 0.5) * 2.0**-32 + 0.5 < probability:
                continue
            for place in range(moves.shape[1]):
                padded[moves[move, place]] *= -1
            if units is not None:
                for j in range(sigmoids.shape[1]):
                    scale = _reciprocal(sigmoids[0, j] + sigmoids[2, j])
                    sigmoids[0, j] *= scale
                    sigmoids[1, j] = sigmoids[2, j] * scale
            if pairs is not None:
                _accept_pairs(a, b, s, ratio, inverse, work)
                sides[0, a] = down
                places[down] = a
                sides[1, b] = up
                places[up] = b
        for site in range(sites):
            spins[chain, site] = padded[site]
