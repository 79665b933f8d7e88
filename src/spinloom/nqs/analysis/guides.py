"""The wave function that guides a projection. It need not be accurate, but it must be cheap and leave no move out."""

from dataclasses import replace

import numpy as np

from spinloom.core.progress import Progress, renamed
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.plain_rbm import PlainRBM
from spinloom.nqs.sampling.equilibrium import unweighted_samples
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.training.race import race
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM

_WIDENING_STEPS = 400
_WIDENING_SAMPLES = 512
_MOST_WEIGHTS_TO_WIDEN = 2**14
_CORE = 0.3
_SHARPNESS = 4
_FROZEN = 0.25  # Of the least ratio that a ground state has.
_THAWING = 0.8
_MOST_THAWS = 40


def first_guide(state: State) -> WaveFunction:
    """The best RBM among the rungs: it has no nodes, and is hundreds of times cheaper than a projected sum."""
    best = state.wave_function
    rungs = (rung.wave_function for rung in state.rungs[::-1])
    return next((each for each in rungs if isinstance(each, RBM) and each.sector == best.sector), best)


def thawed(
    hamiltonian: Hamiltonian, guide: WaveFunction, count: int, seed: int, progress: Progress
) -> tuple[WaveFunction, np.ndarray]:
    """The `guide` with smaller weights on any sites that it has frozen, and `count` samples of it.

    Training can drive the ratio for a rare move to nothing, and no walker would then find that move. In a ground state
    the ratio is at least about the move's element over the highest excitation energy.
    """
    connections = hamiltonian.connections
    spins = unweighted_samples(guide.sampler(hamiltonian), count, seed, progress).astype(np.float32)
    least = _FROZEN * abs(connections.elements(spins[:64])) / hamiltonian.excitation_energy
    first = guide
    for _ in range(_MOST_THAWS):
        if not isinstance(guide, RBM):
            break
        is_frozen = abs(Ratios(guide).of_moves(connections)(spins[:64])) < least
        frozen = 2 * is_frozen.sum(axis=1) > np.count_nonzero(least, axis=1)
        if not frozen.any():
            break
        factors = np.where(np.isin(np.arange(guide.sites), connections.moves[frozen]) | guide.translation, _THAWING, 1)
        weights = guide.weights * (_THAWING if guide.translation else factors[:, None])
        guide = replace(guide, a=guide.a * factors, weights=weights)
    if guide is not first:
        spins = unweighted_samples(guide.sampler(hamiltonian), count, seed, progress).astype(np.float32)
    return guide, spins


def is_even(guide: WaveFunction, spins: np.ndarray) -> bool:
    """Whether reversing all spins keeps |Ψ| on some rows of `spins`."""
    some = spins[:16]
    return guide.sector.allows_reversal and np.allclose(guide.log_values(some).real, guide.log_values(-some).real)


def can_widen(guide: WaveFunction) -> bool:
    return isinstance(guide, RBM) and not guide.is_complex and guide.weights.size <= _MOST_WEIGHTS_TO_WIDEN


def widened(hamiltonian: Hamiltonian, guide: WaveFunction, seed: int, progress: Progress) -> WaveFunction:
    """Twice the hidden units, briefly trained. On the critical ring that cuts the guide's error about tenfold."""
    assert isinstance(guide, RBM)
    # Each new unit starts as a lopsided core of an old one. From noise, it would take long to find a place to settle.
    units = guide.weights.reshape(len(guide.weights), -1) if guide.translation else guide.weights.T
    core = (abs(units) / abs(units).max(axis=1, keepdims=True).clip(1e-9)) ** _SHARPNESS
    new = _CORE * np.sign(units) * core * np.random.default_rng(seed).uniform(0.5, 1, units.shape)
    both = np.vstack([units, new])
    weights = both.reshape(-1, *guide.weights.shape[1:]) if guide.translation else both.T
    start = replace(guide, b=np.append(guide.b, 0 * guide.b), weights=weights)
    ansatz = Ansatz.of(start, hamiltonian, 1, None, None, None)
    (descent,) = PlainRBM(hamiltonian, ansatz, _WIDENING_SAMPLES, seed, start).descents(guide.sector)
    race([descent], _WIDENING_STEPS, progress=renamed(progress, "Improving the guide"))
    return descent.wave_function
