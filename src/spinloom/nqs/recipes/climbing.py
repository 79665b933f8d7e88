"""Where the ladder starts: from the rungs that a state already has, from another model's state, or afresh."""

from dataclasses import replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.nqs.bias import SAFETY
from spinloom.nqs.recipes import kinds
from spinloom.nqs.recipes.ladder import Ladder
from spinloom.nqs.recipes.request import MOST_SITES_FOR_SUMS, Request
from spinloom.nqs.recipes.search import Search
from spinloom.nqs.recipes.trials import Bench, Trial
from spinloom.nqs.state import State
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.projected import Projected


def climbed(state: State, request: Request, bench: Bench) -> State:
    """The state with any higher rungs that the ladder finds."""
    search = Search(bench, request.goal, request.ansatz, request.sector, request.momentum)
    ladder = Ladder(search, state.rungs, request.steps, request.samples)
    if not request.ansatz and not request.goes_on_from_start and _plain_rbm_suffices(state, request, search):
        return state
    trials = [] if request.ansatz else _continuations(state, request, search)
    if state.hamiltonian.sites <= MOST_SITES_FOR_SUMS and not (state.higher_rungs and trials):
        fresh = search.first_trials(state.rbm if state.branches and search.is_positive else None)
        is_optional = state.rungs and not request.ansatz
        trials += [each for each in fresh if not is_optional or ladder.can_train(each, bench.left)]
    rungs = (*state.higher_rungs, *ladder.climb(trials))
    if not rungs and not state.branches:
        raise InputError(f"No state of {state.hamiltonian} has that magnetisation and momentum.")
    return replace(state, higher_rungs=rungs)


def _plain_rbm_suffices(state: State, request: Request, search: Search) -> bool:
    """A dense one has only nearly the symmetries of the ground state, so it is projected if there are any."""
    if not state.branches or not state.branches[0].converged:
        return False
    if SAFETY * state.energy_bias > request.goal * state.hamiltonian.error_scale(state.energy.mean):
        return False
    return state.rbm.translation or state.hamiltonian.sites > MOST_SITES_FOR_SUMS or search.symmetry.order == 1


def _continuations(state: State, request: Request, search: Search) -> list[Trial]:
    """The best rung, or else another model's projected sum. Filters have converged, so they are widened at once."""
    best = state.wave_function if state.rungs else None
    if isinstance(best, RBM) and best.translation and not best.is_complex:
        return [Trial(kinds.FILTERS, kinds.widened(state.hamiltonian, best, search.bench.rng()))]
    if isinstance(best, Projected):
        return [Trial(kinds.kind_of(best), best, first_energy=state.energy)]
    if request.start and _fits(request.start.wave_function, search):
        return [Trial(kinds.kind_of(request.start.wave_function), request.start.wave_function)]
    return []


def _fits(wave_function: WaveFunction, search: Search) -> bool:
    """Whether a projected sum lies in a sector of this model, and in the one that is asked for."""
    if not isinstance(wave_function, Projected) or search.sector not in (None, wave_function.sector):
        return False
    hamiltonian = search.hamiltonian
    character = wave_function.character
    sector = wave_function.sector
    if kinds.kind_of(wave_function).singlet and not hamiltonian.is_isotropic:
        return False
    probes = sector.random_spins(64, hamiltonian.sites, np.random.default_rng(0))
    leaves = (hamiltonian.connections.elements(probes) != 0) & ~sector.is_kept(probes, hamiltonian.connections.moves)
    return search.momentum in (None, character.momentum) and not leaves.any() and search.symmetry.holds(character)
