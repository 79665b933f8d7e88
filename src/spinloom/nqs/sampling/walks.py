"""How walkers move through imaginary time under a guide Ψ, without a sign problem.

A walker leaves s at the rates |H(s', s) Ψ(s')/Ψ(s)|, and gains the weight exp(-∫ E_loc dτ).
"""

import math
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.system.hamiltonian import Hamiltonian

_HEADROOM = 1.3  # Of the bound on the rates, over the largest that the first walkers show.
_LEAST_GAIN = 2  # In speed, for which a time step is worth having.


class Walked(NamedTuple):
    """Each walker's log weight and last local energy, and the `work` for all, counted in local energies."""

    log_weights: np.ndarray
    energies: np.ndarray
    work: float


class _Clocks(NamedTuple):
    time_left: np.ndarray
    log_weights: np.ndarray
    energies: np.ndarray


class Walk:
    """Moves walkers like the rows of `spins`, in continuous time.

    As a rule it finds all the rates after each hop, and is exact. Where the guide can try one move at a time and that
    is much cheaper, it thins out proposals made at a fixed rate, and takes the integral by the trapezoid rule.

    Attributes:
        step_error: The share by which that rule overstates the correction to the guide's fastest modes, or 0.
    """

    def __init__(self, hamiltonian: Hamiltonian, guide: Ratios, spins: np.ndarray) -> None:
        self._connections = hamiltonian.connections
        self._ratios, self._sizes = guide.rates(hamiltonian.connections)
        self._step = 1 / hamiltonian.excitation_energy
        rates = self._sizes[:, None] * abs(self._ratios(spins))
        self._bound = _HEADROOM * float(rates.max())
        self._proposals = guide.proposals(hamiltonian.connections)
        if self._proposals:
            work = 1 / self._step + self._bound * len(rates) * self._proposals.cost
            self._proposals = self._proposals if _LEAST_GAIN * work < rates.sum(axis=0).mean() else None
        self.step_error = 1 / 12 if self._proposals else 0.0  # (Δ·step)²/12 for a mode of energy Δ.

    def __call__(self, spins: np.ndarray, duration: float, rng: np.random.Generator) -> Walked:
        """Move the rows of `spins` in place."""
        return self._thinned(spins, duration, rng) if self._proposals else self._hop_by_hop(spins, duration, rng)

    def _hop_by_hop(self, spins: np.ndarray, duration: float, rng: np.random.Generator) -> Walked:
        clocks = _Clocks(np.full(len(spins), duration), np.zeros(len(spins)), np.zeros(len(spins)))
        active, moving = np.arange(len(spins)), spins.copy()
        work = 0
        while len(active):
            work += len(active)
            ratios = self._ratios(moving)
            diagonal = self._connections.diagonal(moving)
            random = rng.random((2, len(active)))
            choose = _choose_by_rows if ratios.flags.c_contiguous else _choose_by_columns
            totals, chosen = choose(ratios, self._sizes, random[0])
            left = _hop(spins, moving, active, self._connections.moves, chosen, totals, diagonal, random[1], clocks)
            active, moving = active[:left], moving[:left]
        return Walked(clocks.log_weights, clocks.energies, work)

    def _thinned(self, spins: np.ndarray, duration: float, rng: np.random.Generator) -> Walked:
        assert self._proposals
        steps = math.ceil(duration / self._step)
        proposals = self._bound * len(self._sizes) * duration
        energies = [self._energies(spins)]
        for counts in rng.poisson(proposals / steps, (steps, len(spins))):
            random = rng.bit_generator.random_raw(counts.sum()).view(np.uint32).reshape(-1, 2)
            self._proposals.offer(spins, counts, self._bound / self._sizes, random)
            energies.append(self._energies(spins))
        work = len(spins) * (len(energies) + proposals * self._proposals.cost)
        return Walked(-np.trapezoid(energies, dx=duration / steps, axis=0), energies[-1], work)

    def _energies(self, spins: np.ndarray) -> np.ndarray:
        return np.asarray(self._connections.diagonal(spins) - self._sizes @ abs(self._ratios(spins)))


@kernel
def _choose_by_rows(ratios: np.ndarray, sizes: np.ndarray, random: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's total rate, and a move drawn by its rate. The samples fill the vector lanes."""
    moves, samples = ratios.shape
    totals, chosen = np.zeros(samples), np.zeros(samples, np.int64)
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
    totals, chosen = np.empty(samples), np.empty(samples, np.int64)
    for sample in range(samples):
        total = 0.0
        for move in range(moves):
            total += sizes[move] * abs(ratios[move, sample])
        left, move = total * random[sample] - sizes[0] * abs(ratios[0, sample]), 0
        while left >= 0 and move < moves - 1:
            move += 1
            left -= sizes[move] * abs(ratios[move, sample])
        totals[sample], chosen[sample] = total, move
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
        walker, energy = active[row], diagonal[row] - totals[row]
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
