"""Find a ground state: race the starts, stop each when it has settled, average its late steps and measure it."""

from pathlib import Path

import numpy as np

from spinloom.core.errors import whole_number
from spinloom.core.files import PathLike, check_writable
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs.montecarlo.energy import Terms
from spinloom.nqs.montecarlo.evaluation import sample_energy
from spinloom.nqs.optimisation import checkpoint as checkpoints
from spinloom.nqs.optimisation.ansatz import Ansatz
from spinloom.nqs.optimisation.denoising import denoised
from spinloom.nqs.optimisation.descent import MOST_SAMPLED_UNITS, Descent
from spinloom.nqs.optimisation.race import by_energy, race
from spinloom.nqs.optimisation.sectors import candidate_sectors, checked_sector
from spinloom.nqs.optimisation.starts import Start, starts
from spinloom.nqs.rbm import RBM
from spinloom.nqs.reference.exact_states import exact_energy
from spinloom.nqs.state import Branch, State
from spinloom.nqs.system.hamiltonian import Hamiltonian

_STEPS_IN_SECTOR_SEARCH = 160
_FRESH = 2**32  # Added to the seed, for samples that no choice has depended on.


def train(
    hamiltonian: Hamiltonian,
    *,
    alpha: int = 1,
    symmetry: str | None = None,
    complex_weights: bool | None = None,
    biases: bool | None = None,
    magnetisation: int | None = None,
    steps: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    start: State | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress = silent,
) -> State:
    """Find the ground state as an RBM, by variational Monte Carlo and stochastic reconfiguration.

    Options left at None are chosen to suit the model. `alpha` is the number of hidden units for each site, and
    `symmetry` is "translation" or "none". `steps` fixes the length of the run, which otherwise ends once it has
    converged; `samples` are drawn in each step. `start` gives the first weights, and with them the kind of RBM.
    The file `checkpoint` is written as the run goes; if it exists, the run goes on from it exactly.
    """
    seed = whole_number("the seed", seed, 0)
    steps = None if steps is None else whole_number("the number of steps", steps)
    if checkpoint is not None:
        check_writable(checkpoint)
    if start is None:
        ansatz = Ansatz.suited_to(hamiltonian, alpha, symmetry, complex_weights, biases)
    else:
        ansatz = Ansatz.of(start.rbm, hamiltonian, alpha, symmetry, complex_weights, biases)
    if samples is not None:
        samples = whole_number(
            "the samples a step", samples, 2, MOST_SAMPLED_UNITS // (ansatz.alpha * hamiltonian.sites)
        )
    terms = Terms(hamiltonian)

    def descents_in(sector: int | None) -> list[Descent]:
        rng = np.random.default_rng(seed)
        found = (
            [Start.saved(start.rbm, hamiltonian, ansatz, sector, rng)]
            if start
            else starts(hamiltonian, ansatz, sector, rng)
        )
        return [Descent(terms, each, samples, (seed, index)) for index, each in enumerate(found)]

    def rough_energy(sector: int) -> float:
        trials = descents_in(sector)
        race(trials, _STEPS_IN_SECTOR_SEARCH, None, lambda _, done, total: progress("Finding Σz", done, total))
        return by_energy(trials)[0].trace.late_energy()[0]

    with serial_blas():
        if magnetisation is not None:
            descents = descents_in(checked_sector(hamiltonian, magnetisation))
        else:
            descents = [each for sector in candidate_sectors(hamiltonian, rough_energy) for each in descents_in(sector)]
        if checkpoint is not None and Path(checkpoint).exists():
            checkpoints.restore(checkpoint, descents)
        race(descents, steps, checkpoint, progress)
        winner, branches = _ranked(descents, seed, progress)
        if winner.status == "beaten" and steps is None:  # It was given up too soon, so it runs to its end alone.
            winner.status = "running"
            race([winner], None, None, progress)
            branches[0] = _measured(winner, _result(winner), seed + _FRESH, progress)
    return State(hamiltonian, tuple(branches), exact_energy(hamiltonian), seed)


def _ranked(descents: list[Descent], seed: int, progress: Progress) -> tuple[Descent, list[Branch]]:
    """Measure the best descent of each name. Return the winner, and the branches with its own first."""
    best_of_name = {each.name: each for each in reversed(by_energy(descents))}.values()
    finished = [(_measured(each, _result(each), seed, progress), each) for each in descents if each in best_of_name]
    # A start that was given up, and so measured roughly, comes first only if it is lower beyond doubt.
    finished.sort(key=lambda pair: pair[0].energy.mean + (0 if pair[0].converged else 3 * pair[0].energy.error))
    (best, *others), winner = (branch for branch, _ in finished), finished[0][1]
    if any(each.energy.mean - best.energy.mean < 2 * (each.energy.error + best.energy.error) for each in others):
        # Luck had a part in the choice, and would bias the energy downwards. New samples do not share that luck.
        best = _measured(winner, (best.rbm, best.late_weights), seed + _FRESH, progress)
    return winner, [best, *others]


def _result(descent: Descent) -> tuple[RBM, np.ndarray]:
    """The average of the late steps, and for a translation-invariant RBM the filters that went into it."""
    rbm = descent.late_rbm()
    filters = descent.late_filters() if rbm.translation else np.empty(0)
    if descent.has_even_ring_filter and len(filters) > 1:
        filters = denoised(filters[:, 0])[:, None]
        rbm = rbm.with_weights(filters.mean(axis=0))
    return rbm, filters


def _measured(descent: Descent, result: tuple[RBM, np.ndarray], seed: int, progress: Progress) -> Branch:
    (rbm, filters), settled, beaten = result, descent.status == "settled", descent.status == "beaten"
    # Measuring should not take longer than training did, unless it is as cheap as on the ring.
    budget = max(2**17, descent.samples_so_far * (32 if descent.has_even_ring_filter and settled else 1))
    sampler = descent.sampler(rbm)
    energy = sample_energy(sampler, descent.chains, seed=seed, budget=budget, rough=beaten, progress=progress)
    return Branch(descent.name, rbm, energy, settled, np.array(descent.trace.energies), filters)
