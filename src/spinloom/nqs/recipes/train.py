"""`train`: check what was asked for, and hand it to the recipe that suits it."""

from spinloom.core.errors import choose, whole_number
from spinloom.core.files import PathLike
from spinloom.core.limits import MOST_STEPS
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.plain_rbm import PlainRBM
from spinloom.nqs.reference.exact_states import exact_energy
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import checked_sector
from spinloom.nqs.training.checkpoint import checkpoint_at, digest

ANSATZES = ("rbm",)


def train(
    hamiltonian: Hamiltonian,
    *,
    ansatz: str | None = None,
    alpha: int | None = None,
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
    """Find the ground state by variational Monte Carlo. Options left at None are chosen to suit the model.

    Args:
        hamiltonian: Or any operator that `Hamiltonian.of` takes.
        ansatz: "rbm" for the plain RBM.
        alpha: Its hidden units for each site.
        symmetry: Of its weights: "translation" or "none".
        complex_weights: Whether they are complex.
        biases: Whether it has biases.
        magnetisation: Fixes Σz.
        steps: The length of the run, which otherwise ends once it has converged.
        samples: For each step.
        seed: One seed gives one result.
        start: A state whose weights to begin with.
        checkpoint: A file that is written as the run goes. If it exists, the run goes on from it exactly.
        progress: Is told how the work goes.
    """
    hamiltonian = Hamiltonian.of(hamiltonian)
    ansatz = ansatz and choose("the ansatz", ansatz, ANSATZES)
    seed = whole_number("the seed", seed, 0)
    steps = None if steps is None else whole_number("the number of steps", steps, 1, MOST_STEPS)
    sector = None if magnetisation is None else checked_sector(hamiltonian, magnetisation)
    options = (1 if alpha is None else alpha, symmetry, complex_weights, biases)
    kind = Ansatz.of(start.rbm, hamiltonian, *options) if start else Ansatz.suited_to(hamiltonian, *options)
    recipe = PlainRBM(hamiltonian, kind, samples, seed, start.rbm if start else None)
    first_weights = start.rbm.weights.round(6) if start else None
    settings = digest(hamiltonian.factors, hamiltonian.coefficients, kind, sector, samples, seed, first_weights)
    with serial_blas(), checkpoint_at(checkpoint, settings) as journal:
        branches = recipe.train(sector, steps, journal, progress)
    magnetisation = sector.magnetisation if sector else None
    return State(hamiltonian, branches, exact_energy(hamiltonian, magnetisation), seed, magnetisation=magnetisation)
