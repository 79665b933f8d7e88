"""What `train` was asked for, checked, and what follows from it."""

from dataclasses import dataclass

from spinloom.core.errors import InputError, whole_number
from spinloom.core.limits import MOST_STEPS
from spinloom.nqs.recipes import paper
from spinloom.nqs.recipes.ansatz import Ansatz, check_size
from spinloom.nqs.recipes.budget import default_seconds
from spinloom.nqs.recipes.plain_rbm import PlainRBM
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.signs import has_sign_problem
from spinloom.nqs.training.checkpoint import digest
from spinloom.nqs.wavefunctions.sums.network import Network

DEFAULT_ACCURACY = 1e-4
MOST_SITES_FOR_SUMS = 256
_FINEST_ACCURACY = 1e-12
_LONGEST_TIME = 30 * 86_400
_MORE_WORK_FOR_ACCURACY = 10  # Times the usual, if a finer accuracy than the default is named without a time.
_MOST_SAMPLES_OF_SUMS = 2**14


@dataclass(frozen=True)
class Request:
    """The arguments of `train`. Those that make no sense, alone or together, are refused."""

    hamiltonian: Hamiltonian
    accuracy: float | None = None
    time: float | None = None
    ansatz: str | None = None
    sector: Sector | None = None
    momentum: tuple[int, ...] | None = None
    alpha: int | None = None
    symmetry: str | None = None
    complex_weights: bool | None = None
    biases: bool | None = None
    steps: int | None = None
    samples: int | None = None
    seed: int = 0
    start: State | None = None
    network: Network | None = None

    def __post_init__(self) -> None:
        hamiltonian, sites = self.hamiltonian, self.hamiltonian.sites
        if self.accuracy is not None and not _FINEST_ACCURACY <= self.accuracy < 1:
            raise InputError(f"Expected a relative accuracy from {_FINEST_ACCURACY:g} to under 1; got {self.accuracy}.")
        if self.time is not None and not 0 < self.time <= _LONGEST_TIME:
            raise InputError(f"Expected a time above 0 and up to {_LONGEST_TIME:,} seconds; got {self.time}.")
        if self.steps is not None:
            whole_number("the number of steps", self.steps, 1, MOST_STEPS)
        if self.start and self.start.hamiltonian.sites != sites:
            raise InputError(f"Expected a start with {sites} sites; got one with {self.start.hamiltonian.sites}.")
        if self.ansatz in ("pairs", "product") and not (hamiltonian.conserves_magnetisation and hamiltonian.is_real):
            raise InputError(f"A pair product needs a real Hamiltonian that conserves Σz; got {hamiltonian}.")
        if not self._needs_sums:
            if sites > MOST_SITES_FOR_SUMS:
                check_size(hamiltonian, alpha=1)
            return
        if self._describes_rbm:
            raise InputError(
                f"Expected either {self._describes_rbm}, for the plain RBM alone, or {self._needs_sums}; got both."
            )
        if sites > MOST_SITES_FOR_SUMS and (self.ansatz or self.momentum is not None):
            raise InputError(f"Expected at most {MOST_SITES_FOR_SUMS} sites for {self._needs_sums}; got {sites:,}.")
        if self.samples is not None:
            whole_number("the samples a step", self.samples, 2, _MOST_SAMPLES_OF_SUMS)

    @property
    def is_plain(self) -> bool:
        """Whether the plain RBM is to be the whole result."""
        if self._needs_sums:
            return False
        if self._describes_rbm or self.steps is not None or self.samples is not None:
            return True
        if self.hamiltonian.sites > MOST_SITES_FOR_SUMS and has_sign_problem(self.hamiltonian):
            return True
        asks_to_climb = self.accuracy or self.time or (self.start and self.start.higher_rungs)
        return not asks_to_climb and paper.is_its_model(self.hamiltonian)

    @property
    def goal(self) -> float:
        """The accuracy at which the ladder stops."""
        return self.accuracy or (DEFAULT_ACCURACY if self.time is None else _FINEST_ACCURACY)

    @property
    def work(self) -> float:
        """The ladder's budget, unless a time is given."""
        return default_seconds(self.hamiltonian.sites) * (
            _MORE_WORK_FOR_ACCURACY if self.goal < DEFAULT_ACCURACY else 1
        )

    @property
    def digest(self) -> str:
        """Of all that a checkpoint must share with it. The length of the run may differ."""
        kind = (self.alpha or 1, self.symmetry, self.complex_weights, self.biases)
        course = (self.sector, self.momentum, self.samples, self.seed, self.start and self.start.energy.mean)
        layout = [self.network.runner.layout] if self.network else []
        return digest(self.hamiltonian.factors, self.hamiltonian.coefficients, kind, course, *layout)

    @property
    def goes_on_from_start(self) -> bool:
        """Whether the rungs of the start are rungs of the ladder that is asked for."""
        start = self.start
        if start is None or self.is_plain or not start.hamiltonian.is_close(self.hamiltonian):
            return False
        return self.sector in (None, start.wave_function.sector) and self.momentum in (None, start.momentum)

    def plain_rbm(self) -> PlainRBM:
        start = self.start
        saved = start.rbm if start and (self.is_plain or start.branches) else None
        options = (1 if self.alpha is None else self.alpha, self.symmetry, self.complex_weights, self.biases)
        kind = Ansatz.of(saved, self.hamiltonian, *options) if saved else Ansatz.suited_to(self.hamiltonian, *options)
        return PlainRBM(self.hamiltonian, kind, self.samples if self.is_plain else None, self.seed, saved)

    @property
    def _describes_rbm(self) -> str | None:
        """An option that was given, and that only the plain RBM has."""
        given = [name for name in ("alpha", "symmetry", "complex_weights", "biases") if getattr(self, name) is not None]
        return "ansatz rbm" if self.ansatz == "rbm" else next(iter(given), None)

    @property
    def _needs_sums(self) -> str | None:
        """An option that was given, and that the plain RBM cannot serve."""
        if self.ansatz not in (None, "rbm"):
            return f"ansatz {self.ansatz}"
        if self.momentum is not None:
            return "a momentum"
        return "a network" if self.network else None
