"""`train`: check what was asked for, and hand it to the plain RBM's recipe, the ladder, or both."""

import math
import time as clock
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from spinloom.core.errors import InputError, choose, whole_number
from spinloom.core.files import PathLike
from spinloom.core.limits import MOST_STEPS
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs.bias import SAFETY
from spinloom.nqs.recipes import kinds, paper
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.broken_symmetry import broken_symmetry
from spinloom.nqs.recipes.budget import default_seconds
from spinloom.nqs.recipes.ladder import DEFAULT_ACCURACY, Ladder
from spinloom.nqs.recipes.plain_rbm import PlainRBM
from spinloom.nqs.recipes.search import FIRST_EFFORT, Search
from spinloom.nqs.recipes.trials import Bench, Trial
from spinloom.nqs.reference.exact_states import exact_energy
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import checked_sector
from spinloom.nqs.system.signs import has_sign_problem
from spinloom.nqs.system.symmetry import Character, Momentum
from spinloom.nqs.training.checkpoint import checkpoint_at, digest
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.projected import Projected

MOST_SITES_FOR_SUMS = 256
_FINEST_ACCURACY = 1e-12
_LONGEST_TIME = 30 * 86_400
_MORE_WORK_FOR_ACCURACY = 10  # Times the usual, if a finer accuracy than the default is named without a time.
_MOST_SAMPLES_OF_SUMS = 2**14


def train(
    hamiltonian: Hamiltonian,
    *,
    accuracy: float | None = None,
    time: float | None = None,
    ansatz: str | None = None,
    magnetisation: int | None = None,
    momentum: Momentum | None = None,
    alpha: int | None = None,
    symmetry: str | None = None,
    complex_weights: bool | None = None,
    biases: bool | None = None,
    steps: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    start: State | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress = silent,
) -> State:
    """Find the ground state by variational Monte Carlo, on a ladder from cheap wave functions to accurate ones.

    The ladder stops at an estimated error of 1e-4, or after a fixed amount of work. The uniform Ising ring stays on
    its first rung, the plain RBM, unless `accuracy` or `time` is given. Any option that describes an RBM gives the
    plain RBM alone, and so do `steps` and `samples` unless `ansatz` names another.

    Args:
        hamiltonian: Or any operator that `Hamiltonian.of` takes.
        accuracy: A bound on the relative error of the energy.
        time: The seconds to spend. Without an `accuracy`, it spends them all.
        ansatz: "rbm" for the plain RBM alone. "projected" (an RBM), "pairs" (the pair product) and "product" (of the
            two) are projected onto a symmetry sector.
        magnetisation: Fixes Σz, which is otherwise searched for.
        momentum: Fixes it likewise, in units of 2π over the length of each axis.
        alpha: The plain RBM's hidden units for each site; 1 by default.
        symmetry: Of its weights: "translation" or "none".
        complex_weights: Whether they are complex.
        biases: Whether it has biases.
        steps: The length of the last descent, which otherwise ends once it has converged.
        samples: For each of its steps.
        seed: Without `time`, one seed gives one result.
        start: A state to go on from.
        checkpoint: A file that is written as the run goes. If it exists, the run goes on from it exactly.
        progress: Is told how the work goes.

    >>> from spinloom import nqs
    >>> round(train(nqs.j1j2("chain:8", 0.5)).energy.mean, 2)
    -12.0
    """
    began = clock.monotonic()
    hamiltonian = Hamiltonian.of(hamiltonian)
    ansatz = ansatz and choose("the ansatz", ansatz, kinds.ANSATZES)
    seed = whole_number("the seed", seed, 0)
    steps = None if steps is None else whole_number("the number of steps", steps, 1, MOST_STEPS)
    sector = None if magnetisation is None else checked_sector(hamiltonian, magnetisation)
    waves = None if momentum is None else Character.of_momentum(hamiltonian, momentum).momentum
    if start and start.hamiltonian.sites != hamiltonian.sites:
        raise InputError(f"Expected a start with {hamiltonian.sites} sites; got one with {start.hamiltonian.sites}.")
    description = {"alpha": alpha, "symmetry": symmetry, "complex_weights": complex_weights, "biases": biases}
    is_plain = _is_plain(hamiltonian, ansatz, description, steps or samples, accuracy, time, waves)
    if samples is not None and not is_plain:
        samples = whole_number("the samples a step", samples, 2, _MOST_SAMPLES_OF_SUMS)
    magnetisation = sector.magnetisation if sector else None
    state = State(hamiltonian, (), None, seed, (), magnetisation, waves, accuracy)
    if start and not is_plain and _answers_the_same(start, state):
        state = replace(start, seed=seed, accuracy=accuracy, warnings=())
    recipe = None
    if is_plain or (not state.rungs and waves is None and not has_sign_problem(hamiltonian)):
        saved = start.rbm if start and (is_plain or start.branches) else None
        options = (1 if alpha is None else alpha, symmetry, complex_weights, biases)
        kind = Ansatz.of(saved, hamiltonian, *options) if saved else Ansatz.suited_to(hamiltonian, *options)
        recipe = PlainRBM(hamiltonian, kind, samples if is_plain else None, seed, saved)
    asked = (ansatz, description, sector, waves, samples, seed, start and start.energy.mean)
    with (
        serial_blas(),
        checkpoint_at(checkpoint, digest(hamiltonian.factors, hamiltonian.coefficients, asked)) as journal,
    ):
        if journal and journal.unread is not None and not recipe:  # Format 1 held the plain RBM of any model.
            is_plain, recipe = (
                True,
                PlainRBM(hamiltonian, Ansatz.suited_to(hamiltonian, 1, None, None, None), seed=seed),
            )
        if recipe:
            seconds = math.inf if time is None else time / 2
            state = replace(
                state, branches=recipe.train(sector, steps if is_plain else None, journal, progress, seconds)
            )
        if not is_plain:
            more = _MORE_WORK_FOR_ACCURACY if accuracy and accuracy < DEFAULT_ACCURACY else 1
            budget = more * default_seconds(hamiltonian.sites) if time is None else time - (clock.monotonic() - began)
            search = Search(
                Bench(hamiltonian, seed, budget, time is not None, journal, progress), ansatz, sector, waves
            )
            goal = accuracy or (DEFAULT_ACCURACY if time is None else _FINEST_ACCURACY)
            state = _climbed(state, Ladder(search, goal, state.rungs, steps, samples), start)
        if isinstance(state.wave_function, RBM) and not state.wave_function.translation:
            state = replace(state, warnings=tuple(filter(None, [broken_symmetry(hamiltonian, state.rbm, seed)])))
    return replace(state, exact_energy=exact_energy(hamiltonian, state.magnetisation, state.momentum))


def _is_plain(
    hamiltonian: Hamiltonian,
    ansatz: str | None,
    description: Mapping[str, object],
    length: int | None,
    accuracy: float | None,
    time: float | None,
    momentum: tuple[int, ...] | None,
) -> bool:
    """Whether the plain RBM is to be the whole result. Options that contradict each other are refused."""
    if accuracy is not None and not _FINEST_ACCURACY <= accuracy < 1:
        raise InputError(f"Expected a relative accuracy from {_FINEST_ACCURACY:g} to under 1; got {accuracy}.")
    if time is not None and not 0 < time <= _LONGEST_TIME:
        raise InputError(f"Expected a time above 0 and up to {_LONGEST_TIME:,} seconds; got {time}.")
    if ansatz in ("pairs", "product") and not (hamiltonian.conserves_magnetisation and hamiltonian.is_real):
        raise InputError(f"A pair product needs a real Hamiltonian that conserves Σz; got {hamiltonian}.")
    plain = [name for name, value in description.items() if value is not None]
    plain += ["ansatz rbm"] if ansatz == "rbm" else ["steps or samples"] if length and not ansatz else []
    climbing = [name for name, value in {"accuracy": accuracy, "time": time, "momentum": momentum}.items() if value]
    climbing += [f"ansatz {ansatz}"] if ansatz not in (None, "rbm") else []
    if plain and climbing:
        raise InputError(
            f"Expected either {plain[0]}, which asks for the plain RBM alone, or {climbing[-1]}; got both."
        )
    if hamiltonian.sites > MOST_SITES_FOR_SUMS and (momentum or ansatz not in (None, "rbm")):
        raise InputError(f"Expected at most {MOST_SITES_FOR_SUMS} sites for {climbing[-1]}; got {hamiltonian.sites:,}.")
    is_too_large = hamiltonian.sites > MOST_SITES_FOR_SUMS and has_sign_problem(hamiltonian)
    return bool(plain) or is_too_large or (not climbing and paper.is_its_model(hamiltonian))


def _answers_the_same(start: State, asked: State) -> bool:
    """Whether a saved state's rungs are rungs of the ladder that is asked for."""
    same_sector = asked.magnetisation in (None, start.magnetisation) and asked.momentum in (None, start.momentum)
    return same_sector and start.hamiltonian.is_close(asked.hamiltonian)


def _climbed(state: State, ladder: Ladder, start: State | None) -> State:
    """The state with any higher rungs that the ladder finds."""
    search, bench, hamiltonian = ladder.search, ladder.bench, state.hamiltonian
    best = state.wave_function if state.rungs else None
    has_filters = isinstance(best, RBM) and best.translation and not best.is_complex and not search.ansatz
    if (
        best
        and not start
        and not search.ansatz
        and (has_filters or hamiltonian.sites > MOST_SITES_FOR_SUMS or search.symmetry.order == 1)
    ):
        is_accurate = SAFETY * state.energy_bias <= ladder.accuracy * hamiltonian.error_scale(state.energy.mean)
        if is_accurate and state.branches[0].converged:
            return state
    trials = []
    if best and (has_filters or (isinstance(best, Projected) and not search.ansatz)):
        trials.append(_going_on(best, bench))
    elif start and not search.ansatz and _fits(start.wave_function, search):
        trials.append(Trial(kinds.kind_of(start.wave_function), start.wave_function))
    if hamiltonian.sites <= MOST_SITES_FOR_SUMS and not (state.higher_rungs and trials):
        fresh = search.first_trials(state.rbm if state.branches and search.is_positive else None)
        affordable = [each for each in fresh if bench.cost(each).seconds(FIRST_EFFORT) < bench.left / 4]
        trials = (affordable if best else affordable or fresh[:1]) + trials
    rungs = (*state.higher_rungs, *ladder.climb(trials))
    if not rungs and not state.branches:
        raise InputError(f"No state of {hamiltonian} has that magnetisation and momentum.")
    return replace(state, higher_rungs=rungs)


def _going_on(wave_function: WaveFunction, bench: Bench) -> Trial:
    """Filters are widened at once, since they have converged."""
    kind = kinds.kind_of(wave_function)
    return Trial(
        kind, kind.grown(bench.hamiltonian, wave_function, bench.rng()) if kind is kinds.FILTERS else wave_function
    )


def _fits(wave_function: WaveFunction, search: Search) -> bool:
    """Whether another model's projected sum lies in a sector of this one, and in the one that is asked for."""
    if not isinstance(wave_function, Projected) or search.sector not in (None, wave_function.sector):
        return False
    hamiltonian, character, sector = search.hamiltonian, wave_function.character, wave_function.sector
    probes = sector.random_spins(64, hamiltonian.sites, np.random.default_rng(0))
    leaves = (hamiltonian.connections.elements(probes) != 0) & ~sector.is_kept(probes, hamiltonian.connections.moves)
    return search.momentum in (None, character.momentum) and not leaves.any() and search.symmetry.holds(character)
