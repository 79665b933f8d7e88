"""Find a ground state: race the starts, stop each when it has settled, average its late steps and measure it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinloom.core.errors import InputError, whole_number
from spinloom.core.files import PathLike, check_writable
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs import checkpoint as checkpoints
from spinloom.nqs.descent import Descent
from spinloom.nqs.energy import Terms
from spinloom.nqs.evaluation import sample_energy
from spinloom.nqs.exact_states import exact_energy
from spinloom.nqs.hamiltonian import Hamiltonian
from spinloom.nqs.sampling import Block, Sampler
from spinloom.nqs.sectors import candidate_sectors
from spinloom.nqs.starts import Ansatz, Start, starts
from spinloom.nqs.state import Branch, State

MOST_STEPS = 20_480
MOST_SAMPLED_UNITS = 2**28  # Samples a step, times hidden units.
_FEWEST_STEPS = 320
_STEPS_IN_SECTOR_SEARCH = 160
_SECONDS_BETWEEN_CHECKPOINTS = 30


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
    samples = ansatz.usual_samples(hamiltonian) if samples is None else samples
    samples = whole_number("the samples a step", samples, 2, MOST_SAMPLED_UNITS // (ansatz.alpha * hamiltonian.sites))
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
        _race(trials, _STEPS_IN_SECTOR_SEARCH, None, lambda _, done, total: progress("Finding Σz", done, total))
        return min(trial.trace.late_energy()[0] for trial in trials)

    with serial_blas():
        if magnetisation is not None:
            descents = descents_in(_checked_sector(hamiltonian, magnetisation))
        else:
            descents = [each for sector in candidate_sectors(hamiltonian, rough_energy) for each in descents_in(sector)]
        if checkpoint is not None and Path(checkpoint).exists():
            checkpoints.restore(checkpoint, descents)
        _race(descents, steps, checkpoint, progress)
        branches = sorted((_finish(each, seed, progress) for each in descents), key=lambda branch: branch.energy.mean)
    return State(hamiltonian, tuple(branches), exact_energy(hamiltonian), seed)


def _checked_sector(hamiltonian: Hamiltonian, magnetisation: int) -> int:
    sites = hamiltonian.sites
    if not hamiltonian.conserves_magnetisation:
        raise InputError(f"A magnetisation can be fixed only where exchange conserves it; got {hamiltonian}.")
    if magnetisation not in range(-sites, sites + 1, 2):
        raise InputError(f"Expected Σz from {-sites} to {sites} in steps of 2; got {magnetisation}.")
    return int(magnetisation)


def _race(descents: Sequence[Descent], steps: int | None, checkpoint: PathLike | None, progress: Progress) -> None:
    """Step all descents together, and give up on those that can no longer win."""
    last_saved = time.monotonic()
    going = ("running",) if steps is None else ("running", "settled")
    while active := [each for each in descents if each.status in going and each.trace.steps < (steps or MOST_STEPS)]:
        done = min(each.trace.steps for each in active)
        active = [each for each in active if each.trace.steps == done]
        for descent in active:
            descent.step()
        if active[0].trace.can_judge and done + 1 >= _FEWEST_STEPS // 2:
            _judge(active, descents)
        progress("Training", done + 1, steps)
        if checkpoint is not None and time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
            checkpoints.save(checkpoint, descents)
            last_saved = time.monotonic()
    if checkpoint is not None:
        checkpoints.save(checkpoint, descents)


def _judge(active: Sequence[Descent], descents: Sequence[Descent]) -> None:
    best, best_error = min(each.trace.late_energy() for each in descents)
    for descent in active:
        trace, scale = descent.trace, descent.terms.energy_scale
        (energy, error), gain = trace.late_energy(), trace.gain(scale)
        share, floor = (0.005, 5e-7) if descent.coordinates.origin.translation else (0.03, 2e-6)
        tolerance = share * trace.late_variance() / scale + floor * abs(energy)
        if gain <= tolerance and trace.steps >= _FEWEST_STEPS:
            descent.status = "settled"
        elif energy - best > 3 * (error + best_error) + 10 * max(gain, tolerance):
            descent.status = "beaten"
        else:
            descent.status = "running"


def _finish(descent: Descent, seed: int, progress: Progress) -> Branch:
    coordinates = descent.coordinates
    symmetric = coordinates.origin.translation
    late = descent.trace.late_positions(0.5 if symmetric else 0.25)
    rbm = coordinates.rbm(late.mean(axis=0)) if len(late) else descent.rbm
    # Every branch draws the same random numbers. Two that found one state then get nearly one energy, and taking the
    # lower does not pick a lucky fluctuation.
    streams = np.random.SeedSequence(seed).spawn(len(descent.chains))
    chains = [Block(block.spins, np.random.SFC64(each)) for block, each in zip(descent.chains, streams, strict=True)]
    coarseness = 3 if descent.status == "beaten" else 1
    energy = sample_energy(Sampler(descent.terms, rbm), chains, coarseness=coarseness, progress=progress)
    branch = Branch(descent.name, rbm, energy, descent.status == "settled", np.array(descent.trace.energies))
    return (
        replace(branch, late_weights=np.array([coordinates.rbm(each).weights for each in late]))
        if symmetric
        else branch
    )
