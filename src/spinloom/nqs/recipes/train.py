"""`train`: check what was asked for, and hand it to the plain RBM's recipe, the ladder, or both."""

import math
import time as clock
from dataclasses import replace
from typing import Any

from spinloom.core.errors import choose, whole_number
from spinloom.core.files import PathLike
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs.recipes import kinds, networks
from spinloom.nqs.recipes.broken_symmetry import broken_symmetry
from spinloom.nqs.recipes.climbing import climbed
from spinloom.nqs.recipes.old_checkpoints import is_old
from spinloom.nqs.recipes.request import Request
from spinloom.nqs.recipes.trials import Bench
from spinloom.nqs.reference.exact_states import exact_energy
from spinloom.nqs.sampling.spreading import chains_on
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import checked_sector
from spinloom.nqs.system.signs import has_sign_problem
from spinloom.nqs.system.symmetry import Character, Momentum
from spinloom.nqs.training.checkpoint import Checkpoint, checkpoint_at
from spinloom.nqs.wavefunctions.rbm.machine import RBM

# Of a given time. Measuring the plain RBM takes about as long again as training it.
_TRAINING_SHARE = 0.5
_FIRST_RUNG_SHARE = 0.15


def train(
    hamiltonian: Hamiltonian,
    *,
    accuracy: float | None = None,
    time: float | None = None,
    ansatz: str | None = None,
    network: Any = None,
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
    scheduler: Any = None,
    progress: Progress = silent,
) -> State:
    """Find the ground state by variational Monte Carlo, on a ladder from cheap wave functions to accurate ones.

    The ladder stops at an estimated error of 1e-4, or after a fixed amount of work. The uniform Ising ring stays on
    its first rung, the plain RBM, unless `accuracy` or `time` is given. Any option that describes an RBM gives the
    plain RBM alone, and so do `steps` and `samples` unless `ansatz`, `momentum` or `network` asks for another.

    Args:
        hamiltonian: Or any operator that `Hamiltonian.of` takes.
        accuracy: A bound on the relative error of the energy.
        time: The seconds to spend. Without an `accuracy`, it spends them all.
        ansatz: "rbm" for the plain RBM alone. "projected" (an RBM), "pairs" (the pair product) and "product" (of the
            two) are projected onto a symmetry sector.
        network: A `torch.nn.Module` that maps spins z = ±1, shaped (rows, sites), to log Ψ, real or complex, shaped
            (rows,). A copy is trained in place of the RBM: alone, or as `ansatz` "projected" or "product" says.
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
        scheduler: The address of a Dask scheduler, a cluster or a client, whose workers then run the chains. The
            numbers do not depend on it.
        progress: Is told how the work goes.

    >>> round(nqs.train(nqs.j1j2("chain:8", 0.5)).energy.mean, 2)
    -12.0
    """
    hamiltonian = Hamiltonian.of(hamiltonian)
    ansatz = ansatz and choose("the ansatz", ansatz, kinds.ANSATZES)
    sector = None if magnetisation is None else checked_sector(hamiltonian, magnetisation)
    request = Request(
        hamiltonian,
        accuracy,
        time,
        ansatz,
        sector,
        None if momentum is None else Character.of_momentum(hamiltonian, momentum).momentum,
        alpha,
        symmetry,
        complex_weights,
        biases,
        steps,
        samples,
        whole_number("the seed", seed, 0),
        start,
        networks.first_network(hamiltonian, network, start, ansatz, sector),
    )
    cluster = chains_on(scheduler, has_network=request.network is not None)
    with serial_blas(), cluster, checkpoint_at(checkpoint, request.digest) as journal:
        state = _trained(request, journal, progress)
    return replace(state, exact_energy=exact_energy(hamiltonian, state.magnetisation, state.momentum))


def _trained(request: Request, checkpoint: Checkpoint | None, progress: Progress) -> State:
    hamiltonian = request.hamiltonian
    deadline = clock.monotonic() + (request.time or math.inf)
    magnetisation = request.sector.magnetisation if request.sector else None
    state = State(hamiltonian, (), None, request.seed, (), magnetisation, request.momentum, request.accuracy)
    # A checkpoint of format 1 holds the plain RBM of any model.
    is_plain = request.is_plain or bool(checkpoint and is_old(checkpoint) and has_sign_problem(hamiltonian))
    if request.start and request.goes_on_from_start:
        state = replace(request.start, seed=request.seed, accuracy=request.accuracy, warnings=())
    elif is_plain or (request.momentum is None and not request.network and not has_sign_problem(hamiltonian)):
        seconds = (request.time or math.inf) * (_TRAINING_SHARE if is_plain else _FIRST_RUNG_SHARE)
        steps = request.steps if is_plain else None
        state = replace(state, branches=request.plain_rbm().train(request.sector, steps, checkpoint, progress, seconds))
    if not is_plain:
        budget = request.work if request.time is None else deadline - clock.monotonic()
        bench = Bench(hamiltonian, request.seed, budget, request.time is not None, checkpoint, progress)
        state = (networks.climbed if request.network else climbed)(state, request, bench)
    best = state.wave_function
    if isinstance(best, RBM) and not best.translation and (broken := broken_symmetry(hamiltonian, best, request.seed)):
        return replace(state, warnings=(broken,))
    return state
