"""How walkers move through imaginary time under a guide Ψ, without a sign problem.

A walker leaves s at the rates |H(s', s) Ψ(s')/Ψ(s)|, and gains the weight exp(-∫ E_loc dτ).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.system.hamiltonian import Hamiltonian


class Walked(NamedTuple):
    """Each walker's log weight and last local energy, and the work for all, counted in `seconds` of one core."""

    log_weights: np.ndarray
    energies: np.ndarray
    seconds: float


Walk = Callable[[np.ndarray, float, np.random.Generator], Walked]
"""Moves rows of spins in place, for a time. Time is continuous, so there is no error from a step."""


class _Clocks(NamedTuple):
    time_left: np.ndarray
    log_weights: np.ndarray
    energies: np.ndarray


class RatioWalk:
    """The `Walk` under any `guide`. After each hop it finds all the rates anew, which takes `hop_seconds`."""

    def __init__(self, hamiltonian: Hamiltonian, guide: Ratios, hop_seconds: float) -> None:
        self._connections = hamiltonian.connections
        self._ratios, self._sizes = guide.rates(hamiltonian.connections)
        self._hop_seconds = hop_seconds

    def __call__(self, spins: np.ndarray, duration: float, rng: np.random.Generator) -> Walked:
        clocks = _Clocks(np.full(len(spins), duration), np.zeros(len(spins)), np.zeros(len(spins)))
        active = np.arange(len(spins))
        moving = spins.astype(np.float32)
        hops = 0
        while len(active):
            hops += len(active)
            ratios = self._ratios(moving)
            diagonal = self._connections.diagonal(moving)
            random = rng.random((2, len(active)))
            choose = _choose_by_rows if ratios.flags.c_contiguous else _choose_by_columns
            totals, chosen = choose(ratios, self._sizes, random[0])
            left = _hop(spins, moving, active, self._connections.moves, chosen, totals, diagonal, random[1], clocks)
            active = active[:left]
            moving = moving[:left]
        return Walked(clocks.log_weights, clocks.energies, hops * self._hop_seconds)


@kernel
def _choose_by_rows(ratios: np.ndarray, sizes: np.ndarray, random: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's total rate, and a move drawn by its rate. The samples fill the vector lanes."""
    moves, samples = ratios.shape
    totals = np.zeros(samples)
    chosen = np.zeros(samples, np.int64)
    for move in range(moves):
        size = sizes[move]
        for sample in range(samples):
            totals[sample] += size * abs(ratios[move, sample])
    left = totals * random
    for move in range(moves - 1):
        size = sizes[move]
        for sample in range(samples):
            left[sample] -= size * abs(ratios[move, sample])
            chosen[sample] += left[sample] >= 0
    return totals, chosen


@kernel
def _choose_by_columns(ratios: np.ndarray, sizes: np.ndarray, random: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same where each sample's ratios are consecutive in memory."""
    moves, samples = ratios.shape
    totals = np.empty(samples)
    chosen = np.empty(samples, np.int64)
    for sample in range(samples):
        total = 0.0
        for move in range(moves):
            total += sizes[move] * abs(ratios[move, sample])
        left = total * random[sample] - sizes[0] * abs(ratios[0, sample])
        move = 0
        while left >= 0 and move < moves - 1:
            move += 1
            left -= sizes[move] * abs(ratios[move, sample])
        totals[sample] = total
        chosen[sample] = move
    return totals, chosen


@kernel
def _hop(
    spins: np.ndarray,
    moving: np.ndarray,
    active: np.ndarray,
    moves: np.ndarray,
    chosen: np.ndarray,
    totals: np.ndarray,
    diagonal: np.ndarray,
    random: np.ndarray,
    clocks: _Clocks,
) -> int:
    """Let each moving walker wait and hop. One whose time is up returns to `spins`, and the last takes its row."""
    left, sites = moving.shape
    for row in range(left - 1, -1, -1):
        walker = active[row]
        energy = diagonal[row] - totals[row]
        wait = -np.log1p(-random[row]) / totals[row]
        if wait < clocks.time_left[walker]:
            clocks.time_left[walker] -= wait
            clocks.log_weights[walker] -= wait * energy
            for place in range(moves.shape[1]):
                if moves[chosen[row], place] < sites:
                    moving[row, moves[chosen[row], place]] *= -1
        else:
            clocks.log_weights[walker] -= clocks.time_left[walker] * energy
            clocks.energies[walker] = energy
            left -= 1
            active[row] = active[left]
            for site in range(sites):
                spins[walker, site] = moving[row, site]
                moving[row, site] = moving[left, site]
    return int(left)
