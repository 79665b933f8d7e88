"""Amplitude ratios as dense tables, through the protocol or through the shortcuts that a wave function offers."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from spinloom.nqs.sampling.jastrow import Jastrow
from spinloom.nqs.sampling.tables import Table
from spinloom.nqs.system.connections import Connections, Links, single_flips
from spinloom.nqs.wavefunctions.protocol import WaveFunction

MoveRatios = Callable[[np.ndarray], np.ndarray]


class Shortcuts(Protocol):
    """What a wave function's optional attribute `shortcuts` gives. They continue Ψ beyond its sector."""

    def log_values(self, spins: np.ndarray) -> np.ndarray:
        """As the wave function's own, in working precision."""

    def flips_and_swaps(self, moves: np.ndarray, *, rough: bool) -> MoveRatios:
        """Ψ(moved)/Ψ shaped (moves, samples), for moves of one or two sites. A swap of equal spins gives 0."""


class Ratios:
    """Those of a `wave_function`. Given a mask of `sign_sites`, they are those of |Ψ| times the spins on those sites.

    All methods take `spins` shaped (samples, sites), and give 0 for what leaves the sector.
    """

    def __init__(self, wave_function: WaveFunction | Table | Jastrow, sign_sites: np.ndarray | None = None) -> None:
        self.wave_function = wave_function
        self._sector = wave_function.sector
        self._signs = None if sign_sites is None else np.append(np.where(sign_sites, -1, 1), 1).astype(np.float32)
        self._shortcuts: Shortcuts | None = getattr(wave_function, "shortcuts", None)
        self._single = single_flips(wave_function.sites)
        self._flips = self._shortcuts and self._shortcuts.flips_and_swaps(self._single, rough=False)

    def of_moves(self, connections: Connections) -> MoveRatios:
        """A function from spins to Ψ(moved)/Ψ for all the moves of `connections`, shaped (moves, samples)."""
        moves = connections.moves
        own = self._quick(connections, rough=False) or (lambda spins: self._linked(spins, moves))
        return lambda spins: self._signed(own(spins), moves[:, None])

    def rates(self, connections: Connections) -> tuple[MoveRatios, np.ndarray]:
        """Two factors of ±⟨s|A|moved⟩ Ψ(moved)/Ψ: a function from spins to (moves, samples), and one for each move."""
        if quick := self._quick(connections, rough=True):
            return quick, abs(connections.plain_elements)  # type: ignore[arg-type]
        return (
            lambda spins: connections.elements(spins) * self._linked(spins, connections.moves),
            np.ones(len(connections.moves)),
        )

    def flips(self, spins: np.ndarray) -> np.ndarray:
        """The ratio for flipping each site, shaped as `spins`."""
        if self._sector.magnetisation is not None:
            return np.zeros(spins.shape)
        if self._flips and self._sector.is_free:
            return self._signed(self._flips(spins).T, self._single)
        return self._signed(self._linked(spins, self._single).T, self._single)

    def pairs(self, spins: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """The ratio for flipping each sample's site of `origins` and each other site. It is 1 at the origin."""
        rows = np.arange(len(spins))
        sites = spins.shape[1]
        kept = np.ones(spins.shape, bool)
        if self._sector.magnetisation is not None:
            kept = spins != spins[rows, origins, None]
        for members, _ in self._sector.parities:
            is_member = np.isin(np.arange(sites), members)
            kept &= is_member == is_member[origins, None]
        kept[rows, origins] = False
        if self._flips:  # The single flips of a sample whose origin is flipped, where that of the origin leads back.
            flipped = spins.copy()
            flipped[rows, origins] *= -1
            onward = self._flips(flipped).T
            ratios = np.where(kept, onward / onward[rows, origins, None], 0)
        else:
            samples, others = np.nonzero(kept)
            moves = np.sort(np.column_stack([origins[samples], others]), axis=1)
            links = Links(np.append(0, kept.sum(axis=1).cumsum()), np.arange(len(moves)), moves)
            ratios = _scattered(self.wave_function.ratios(spins, links), kept)
        if self._signs is not None:
            ratios = abs(ratios) * self._signs[:-1] * self._signs[origins, None]
        ratios[rows, origins] = 1
        return ratios

    def swaps(self, first: np.ndarray, second: np.ndarray, in_region: np.ndarray) -> np.ndarray:
        """The ratio of Ψ(first) Ψ(second) when each pair of rows swaps the sites that the mask `in_region` marks."""
        swapped = [np.where(in_region, second, first), np.where(in_region, first, second)]
        kept = self._sector.contains(swapped[0])
        if not kept.any():
            return np.zeros(len(kept))
        rows = np.concatenate([each[kept] for each in (*swapped, first, second)])
        logarithm = np.array([1, 1, -1, -1]) @ (self._shortcuts or self.wave_function).log_values(rows).reshape(4, -1)
        return _scattered(np.exp(logarithm if self._signs is None else logarithm.real).real, kept)

    def _quick(self, connections: Connections, *, rough: bool) -> MoveRatios | None:
        if self._shortcuts is None or not self._is_plain(connections):
            return None
        return self._shortcuts.flips_and_swaps(connections.moves, rough=rough)

    def _is_plain(self, connections: Connections) -> bool:
        """Whether all its moves are flips or swaps that stay in the sector."""
        leaves = self._sector.parities or (self._sector.magnetisation is not None and (connections.lengths == 1).any())
        return len(connections.moves) > 0 and connections.plain_elements is not None and not leaves

    def _linked(self, spins: np.ndarray, moves: np.ndarray) -> np.ndarray:
        kept = self._sector.is_kept(spins, moves).T
        if not kept.any():
            return np.zeros(kept.T.shape)
        return _scattered(self.wave_function.ratios(spins, Links.where(kept, moves)), kept).T

    def _signed(self, ratios: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return ratios if self._signs is None else np.asarray(abs(ratios) * self._signs[moves].prod(axis=-1))


def _scattered(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    table = np.zeros(mask.shape, values.dtype)
    table[mask] = values
    return table
