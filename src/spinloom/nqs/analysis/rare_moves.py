"""Mend an RBM's ratios for rare moves. Training hardly sees them, and can leave them far too small or too large."""

from dataclasses import replace

import numpy as np

from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.blur import Blur
from spinloom.nqs.wavefunctions.rbm.machine import RBM

_SAMPLES = 64
_FROZEN = 0.25  # Of the least ratio that a ground state has.
_RARE = 0.15  # A ratio below which perturbation theory holds.
_TOLERANCE = 0.1  # Of the logarithm of such a ratio.
_LARGEST_CHANGE = 0.2  # Of the logarithm of a weight, in one round.
_GAIN = 0.15  # That change, for each unit by which the logarithm of a ratio is wrong.
_MOST_GROWTH = 1.0  # In all rounds. Some ratios are beyond the reach of any weights.
_MOST_ROUNDS = 60


def mended(hamiltonian: Hamiltonian, rbm: RBM, spins: np.ndarray) -> tuple[RBM, float]:
    """The `rbm` with the weights of some sites rescaled, and the largest error left in the log ratio of a rare flip.

    It is judged on some of its samples `spins`. If it needs no mending, it is returned itself.
    """
    lowest = spins[hamiltonian.connections.diagonal(spins).argsort(kind="stable")[:_SAMPLES]]
    growth = np.zeros(rbm.sites)
    for _ in range(_MOST_ROUNDS):
        excess = _excess_of_rare_flips(hamiltonian, rbm, lowest)
        changes = np.where(abs(excess) > _TOLERANCE, _GAIN * excess, 0).clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)
        changes[_frozen_sites(hamiltonian, rbm, spins[:_SAMPLES])] = -_LARGEST_CHANGE
        changes = np.minimum(changes, _MOST_GROWTH - growth)
        if not changes.any():
            break
        if rbm.translation:
            changes[:] = changes[changes != 0].mean()
        growth += changes
        factors = np.exp(changes)
        rbm = replace(
            rbm, a=rbm.a * factors, weights=rbm.weights * (factors[0] if rbm.translation else factors[:, None])
        )
    return rbm, float(abs(excess).max())


def has_frozen_sites(hamiltonian: Hamiltonian, rbm: RBM, spins: np.ndarray) -> bool:
    """Whether training has all but shut some moves, judged on the samples `spins` of `rbm`."""
    return bool(_frozen_sites(hamiltonian, rbm, spins[:_SAMPLES]).any())


def _frozen_sites(hamiltonian: Hamiltonian, rbm: RBM, spins: np.ndarray) -> np.ndarray:
    """Those of moves that no walker would find. A true ratio is at least about element/(highest excitation energy)."""
    connections = hamiltonian.connections
    least = _FROZEN * abs(connections.elements(spins)) / hamiltonian.excitation_energy
    is_too_small = abs(Ratios(rbm).of_moves(connections)(spins)) < least
    is_frozen = 2 * is_too_small.sum(axis=1) > np.count_nonzero(least, axis=1)
    return np.isin(np.arange(rbm.sites), connections.moves[is_frozen])


def _excess_of_rare_flips(hamiltonian: Hamiltonian, rbm: RBM, spins: np.ndarray) -> np.ndarray:
    """For each site of an Ising model that its neighbours pin against a weak field, log(ratio/true ratio); else 0.

    A flip that costs Δ, in the transverse field h, has the ratio h/Δ to first order. Where samples are blurred,
    their weights trust that ratio wholly.
    """
    excess = np.zeros(rbm.sites)
    if not (hamiltonian.is_ising and Blur.if_needed(hamiltonian)):
        return excess
    fields = abs(hamiltonian.fields("X"))
    costs = -2 * spins * (spins @ hamiltonian.couplings("Z") + hamiltonian.fields("Z"))
    is_rare = (fields > 0) & (fields < _RARE * costs)
    is_pinned = is_rare.mean(axis=0) > 0.75
    with np.errstate(all="ignore"):
        logarithms = np.log(abs(Ratios(rbm).flips(spins)).clip(1e-30) * costs / fields)
    excess[is_pinned] = logarithms[:, is_pinned].mean(axis=0, where=is_rare[:, is_pinned])
    return excess
