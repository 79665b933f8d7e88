"""An operator as matrix elements: which configurations it connects a given one to, and how strongly.

Strings that flip the same spins form one move m, so that ⟨s|A|Ψ⟩ = d(s) Ψ(s) + Σ_m e_m(s) Ψ(s with m flipped).
Since ⟨s|y|-s⟩ = -i s, both d and the elements e_m are sums of products of spins.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.nqs.system.operators import CANCELLED, Operator, X, Y, Z, site_of, unique_rows

_SAMPLES_AT_ONCE = 128


class SpinProducts(NamedTuple):
    """Sums of products of spins. Sum n has the terms from `starts[n]`: values times the spins of their `readers`."""

    starts: np.ndarray
    readers: np.ndarray
    values: np.ndarray


class Links(NamedTuple):
    """The moves that apply to each of a block of configurations: those of sample n run from `starts[n]`."""

    starts: np.ndarray
    chosen: np.ndarray  # Rows of `moves`.
    moves: np.ndarray

    @classmethod
    def where(cls, applies: np.ndarray, moves: np.ndarray) -> "Links":
        """From a mask shaped (samples, moves)."""
        return cls(np.append(0, applies.sum(axis=1).cumsum()), np.nonzero(applies)[1].copy(), moves)

    @classmethod
    def none(cls, spins: np.ndarray) -> "Links":
        return cls(np.zeros(len(spins) + 1, np.int64), np.empty(0, np.int64), np.empty((0, 2), np.int64))

    @property
    def samples(self) -> np.ndarray:
        """The sample that each link starts from."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def part(self, samples: slice) -> "Links":
        """Those of some consecutive samples."""
        starts = self.starts[samples.start : samples.stop + 1]
        return Links(starts - starts[0], self.chosen[starts[0] : starts[-1]], self.moves)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Add up one value for each link, sample by sample."""
        sums = np.add.reduceat(np.append(values, 0), self.starts[:-1])
        return np.where(np.diff(self.starts) > 0, sums, 0)


@dataclass(frozen=True, eq=False)
class Connections:
    """Each row of `moves` lists the sites that it flips, rising, and is padded with the phantom site number `sites`."""

    sites: int
    moves: np.ndarray
    off_diagonal: SpinProducts
    on_diagonal: SpinProducts

    @classmethod
    def of(cls, operator: Operator, sites: int) -> "Connections":
        where = site_of(operator.factors)
        letters = operator.letters
        values = operator.coefficients * np.array([1, -1j, -1, 1j])[(letters == Y).sum(axis=1) % 4]
        values = values if values.imag.any() else values.real
        flipped, readers = (site_lists(np.where(letters & bit, where, sites), sites) for bit in (X, Z))
        is_move = flipped[:, 0] < sites
        moves, which = unique_rows(flipped[is_move])
        order = np.flatnonzero(is_move)[which.argsort(kind="stable")]
        starts = np.append(0, np.bincount(which).cumsum())
        diagonal = SpinProducts(np.array([0, (~is_move).sum()]), readers[~is_move], values[~is_move])
        return cls(sites, moves, SpinProducts(starts, site_lists(readers[order], sites), values[order]), diagonal)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of spins that each move flips."""
        return np.asarray((self.moves < self.sites).sum(axis=1))

    def diagonal(self, spins: np.ndarray) -> np.ndarray:
        """⟨s|A|s⟩ for each row of `spins`."""
        return np.asarray(_sum_products(spins.astype(np.int8), self.on_diagonal)[0])

    def elements(self, spins: np.ndarray) -> np.ndarray:
        """⟨s|A|moved⟩, shaped (moves, samples), and exactly 0 where a move's terms cancel."""
        elements = _sum_products(spins.astype(np.int8), self.off_diagonal)
        elements[abs(elements) <= CANCELLED * self.sizes[:, None]] = 0
        return elements

    def links(self, spins: np.ndarray, allowed: np.ndarray | bool = True) -> tuple[Links, np.ndarray]:
        """The moves that connect each row of `spins`, among those `allowed` (moves, samples), and their elements."""
        elements = self.elements(spins)
        applies = ((elements != 0) & allowed).T
        return Links.where(applies, self.moves), elements.T[applies]

    @cached_property
    def sizes(self) -> np.ndarray:
        """A bound on the size of each move's elements."""
        return self._by_move(abs(self.off_diagonal.values))

    @cached_property
    def mean_elements(self) -> np.ndarray:
        """The mean of each move's elements over all configurations: its term that reads no spin."""
        _, readers, values = self.off_diagonal
        return self._by_move(np.where(readers[:, 0] == self.sites, values.real, 0))

    @cached_property
    def plain_elements(self) -> np.ndarray | None:
        """The element of each move, if all are flips by x alone or swaps of opposite spins by x x + y y."""
        starts, readers, values = self.off_diagonal
        if np.iscomplexobj(values) or (self.lengths > 2).any() or (np.diff(starts) != self.lengths).any():
            return None
        # The first term of such a move reads no spin. A swap has a second, -s_i s_j times the first.
        last = starts[1:] - 1
        is_swap = self.lengths == 2
        reads_its_ends = (readers[last, :2] == self.moves[:, : readers.shape[1]]).all(axis=1)
        is_plain = np.where(is_swap, reads_its_ends & (values[last] == -self.mean_elements), True)
        is_plain &= (readers[starts[:-1], 0] == self.sites) & (readers[last, 2:] == self.sites).all(axis=1)
        return self.mean_elements * self.lengths if is_plain.all() else None

    def _by_move(self, values: np.ndarray) -> np.ndarray:
        move_of_term = np.repeat(np.arange(len(self.moves)), np.diff(self.off_diagonal.starts))
        return np.bincount(move_of_term, values).astype(float)


def site_lists(rows: np.ndarray, phantom: int) -> np.ndarray:
    """Sort each row of sites, which puts its padding last, and keep at least two columns but no idle one beyond."""
    rows = np.sort(np.pad(rows, ((0, 0), (0, 1)), constant_values=phantom), axis=1)
    return np.ascontiguousarray(rows[:, : max(2, np.count_nonzero((rows < phantom).any(axis=0)))], np.int64)


def moved(spins: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Each row of `spins` after the move in the same row of `moves`."""
    result = np.pad(spins, ((0, 0), (0, 1)))
    result[np.arange(len(spins))[:, None], moves] *= -1
    return result[:, :-1]


def single_flips(sites: int) -> np.ndarray:
    """The moves that flip each site alone."""
    return site_lists(np.arange(sites)[:, None], sites)


@kernel
def _sum_products(spins: np.ndarray, products: SpinProducts) -> np.ndarray:
    """Shaped (sums, samples). The samples fill the vector lanes."""
    starts, readers, values = products
    samples, sites = spins.shape
    sums = np.zeros((len(starts) - 1, samples), values.dtype)
    columns = np.ones((sites + 1, _SAMPLES_AT_ONCE), np.int8)
    sign = np.empty(_SAMPLES_AT_ONCE, np.int8)
    for first in range(0, samples, _SAMPLES_AT_ONCE):
        used = min(_SAMPLES_AT_ONCE, samples - first)
        for lane in range(used):
            for site in range(sites):
                columns[site, lane] = spins[first + lane, site]
        for index in range(len(starts) - 1):
            total = sums[index, first:]
            for term in range(starts[index], starts[index + 1]):
                sign[:] = 1
                for site in readers[term]:
                    for lane in range(_SAMPLES_AT_ONCE):
                        sign[lane] *= columns[site, lane]
                value = values[term]
                for lane in range(used):
                    total[lane] += value * np.float64(sign[lane])
    return sums
