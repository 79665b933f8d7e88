"""The wave function that guides a projection. It need not be accurate, but it must be cheap and leave no move out."""

import math
from typing import NamedTuple

import numpy as np

from spinloom.core.progress import Progress
from spinloom.nqs.analysis.effort import evaluation_seconds
from spinloom.nqs.analysis.jastrow_fit import fitted_jastrow
from spinloom.nqs.analysis.rare_moves import has_frozen_sites, mended
from spinloom.nqs.sampling.equilibrium import unweighted_samples
from spinloom.nqs.sampling.jastrow import Jastrow
from spinloom.nqs.sampling.jastrow_walk import Channels, JastrowWalk
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.sampling.walks import RatioWalk, Walk
from spinloom.nqs.state import Rung, State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.signs import sign_rotation
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.blur import Blur
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM

Guide = WaveFunction | Jastrow

FIRST_WALKERS = 512
_LEAST_GAIN = 6  # In the speed of a hop, for which a Jastrow state is worth its larger error.
_IF_WEAK = 10  # Times that, under weak terms. A Jastrow state misjudges their rare clusters of flips.


class Guides(NamedTuple):
    """The guide for `walking`, its samples `spins`, and any other whose ratios are better for `measuring`.

    The ratios for rare moves may be wrong by the share `doubt`, and by more if the trained state `was_frozen`.
    """

    walking: Guide
    spins: np.ndarray
    measuring: WaveFunction | None
    doubt: float
    was_frozen: bool


def chosen_guides(state: State, group: Character, seed: int, rng: np.random.Generator, progress: Progress) -> Guides:
    """The trained state itself or, where that is much quicker, a Jastrow state fitted to it that has the `group`."""
    hamiltonian = state.hamiltonian
    rung = _guiding_rung(state)
    trained = rung.wave_function
    spins = _samples(hamiltonian, trained, seed, progress)
    # A guide whose ratios are wrong by a share δ has the variance δ² Σ H(s', s)².
    doubt = math.sqrt(np.nan_to_num(rung.energy.variance)) / float(np.linalg.norm(hamiltonian.connections.sizes))
    was_frozen = isinstance(trained, RBM) and has_frozen_sites(hamiltonian, trained, spins)
    if isinstance(trained, RBM):
        trained, excess = mended(hamiltonian, trained, spins)
        doubt = max(doubt, excess)
    if trained is not rung.wave_function:
        spins = _samples(hamiltonian, trained, seed, progress)
    channels = _channels_if_quicker(state)
    if channels is None or was_frozen:  # A fit would spread the wrong ratios of frozen sites over the others.
        return Guides(trained, spins, None, min(1, doubt), was_frozen)
    jastrow, energy, spins = fitted_jastrow(hamiltonian, channels, group, trained, spins, rng, progress)
    is_better = energy.mean < rung.energy.mean - 4 * math.hypot(energy.error, rung.energy.error)
    return Guides(
        jastrow, spins, None if is_better or not isinstance(trained, RBM) else trained, min(1, doubt), was_frozen
    )


def hop_seconds(state: State) -> float:
    """The work for one hop under the guide that `state` will have."""
    channels = _channels_if_quicker(state)
    return (
        channels.hop_seconds if channels else evaluation_seconds(state.hamiltonian, _guiding_rung(state).wave_function)
    )


def walk_under(hamiltonian: Hamiltonian, guide: Guide) -> Walk:
    if isinstance(guide, Jastrow) and (channels := Channels.of(hamiltonian)):
        return JastrowWalk(hamiltonian, channels, guide)
    return RatioWalk(hamiltonian, Ratios(guide, sign_rotation(hamiltonian)), evaluation_seconds(hamiltonian, guide))


def is_even(guide: Guide, spins: np.ndarray) -> bool:
    """Whether reversing all spins keeps |Ψ| on some rows of `spins`."""
    some = spins[:16]
    return guide.sector.allows_reversal and np.allclose(guide.log_values(some).real, guide.log_values(-some).real)


def _samples(hamiltonian: Hamiltonian, trained: WaveFunction, seed: int, progress: Progress) -> np.ndarray:
    return unweighted_samples(trained.sampler(hamiltonian), FIRST_WALKERS, seed, progress).astype(np.float32)


def _guiding_rung(state: State) -> Rung:
    """The best RBM among the rungs: it has no nodes, and is hundreds of times cheaper than a projected sum."""
    sector = state.wave_function.sector
    rbms = [each for each in state.rungs if isinstance(each.wave_function, RBM) and each.wave_function.sector == sector]
    return (rbms or state.rungs)[-1]


def _channels_if_quicker(state: State) -> Channels | None:
    channels = Channels.of(state.hamiltonian)
    trained_seconds = evaluation_seconds(state.hamiltonian, _guiding_rung(state).wave_function)
    gain = _LEAST_GAIN * (_IF_WEAK if Blur.if_needed(state.hamiltonian) else 1)
    return channels if channels and gain * channels.hop_seconds < trained_seconds else None
