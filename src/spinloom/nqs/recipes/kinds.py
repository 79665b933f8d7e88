"""The kinds of wave function above the plain RBM: how each starts, grows and is trained, and which suit a model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csgraph

from spinloom.core.estimates import Estimate
from spinloom.core.vectors import LANES, WIDTH
from spinloom.nqs.bias import energy_bias
from spinloom.nqs.recipes import plain_rbm
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.starts import Start, phase_patterns
from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.training.steps import StepSettings
from spinloom.nqs.wavefunctions.protocol import Family, WaveFunction
from spinloom.nqs.wavefunctions.rbm.families import FourierFamily
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.family import ProjectedFamily
from spinloom.nqs.wavefunctions.sums.pairs import Pairs
from spinloom.nqs.wavefunctions.sums.projected import Projected
from spinloom.nqs.wavefunctions.sums.units import HiddenUnits

# A real wave function takes long steps in its stride. A complex one loses its phases, and momentum then carries it off.
REAL_STEPS = StepSettings(
    learning_rate=1.5,
    diagonal_shift=0.005,
    momentum=0.9,
    weight_decay=0,
    largest_move=0.08,
    largest_weight_change=0.3,
    iterative=False,
)
COMPLEX_STEPS = replace(REAL_STEPS, diagonal_shift=0.02, momentum=0.5, largest_move=0.04, largest_weight_change=0.15)
# Near the goal, the memory of earlier samples takes the place of momentum, and gains as much as twice the samples do.
POLISHING_STEPS = replace(COMPLEX_STEPS, momentum=0, remembered_steps=8)
_NEAR = 0.01  # The estimated relative error from which a wave function is polished.

# The lengths of a hidden unit's random weights. Imaginary ones make cos units, which can cut nodes into Ψ.
_REAL_LENGTH = 0.2
_COMPLEX_LENGTH = 0.07 + 0.5j
_PHANTOM_DISTANCE = 2.0
_SPLIT = 0.25  # The distance between the two halves of a copy, as a share of its parameters' size.

First = Callable[[Hamiltonian, Sector, Character, np.random.Generator], list[WaveFunction]]
Growth = Callable[[Hamiltonian, WaveFunction, np.random.Generator], WaveFunction]


def split(hamiltonian: Hamiltonian, wave_function: WaveFunction, rng: np.random.Generator) -> WaveFunction:
    """Twice the copies. Each pair moves apart in opposite directions, which leaves Ψ as it was to first order."""
    assert isinstance(wave_function, Projected)
    factors = []
    for factor in wave_function.factors:
        parameters = factor.parameters
        apart = _SPLIT * math.sqrt(np.mean(abs(parameters) ** 2)) * rng.normal(size=parameters.shape) / math.sqrt(2)
        factors.append(factor.with_parameters(np.vstack([parameters + apart, parameters - apart])))
    return replace(wave_function, factors=tuple(factors))


def widened(hamiltonian: Hamiltonian, wave_function: WaveFunction, rng: np.random.Generator) -> WaveFunction:
    """A translation-invariant RBM with twice the filters."""
    assert isinstance(wave_function, RBM)
    ansatz = Ansatz(2 * len(wave_function.weights), True, False, wave_function.has_biases)
    return Start.saved(wave_function, hamiltonian, ansatz, wave_function.sector, rng).family.origin


@dataclass(frozen=True)
class Kind:
    """One kind of wave function.

    Attributes:
        first: Gives random starts in a sector.
        settings: Of its steps while it is far from its goal.
        polishing: Those near the goal, if they differ.
        grown: Gives a richer wave function that is nearly the same state.
        singlet: Whether its total spin is exact, so that reversals add nothing.
        samples_per_parameter: With fewer in a descent, noise limits it before its size does.
    """

    first: First
    settings: StepSettings
    polishing: StepSettings | None = POLISHING_STEPS
    grown: Growth = split
    singlet: bool = False
    samples_per_parameter: float = 4

    def settings_from(self, hamiltonian: Hamiltonian, energy: Estimate | None) -> StepSettings:
        """Those for a descent that starts at this `energy`, or at an unknown one."""
        is_near = energy and energy_bias(hamiltonian, [energy]) < _NEAR * hamiltonian.error_scale(energy.mean)
        return self.polishing if self.polishing and is_near else self.settings

    def calmed(self) -> "Kind":
        """The same, with half the learning rate and momentum."""

        def calm(settings: StepSettings) -> StepSettings:
            return replace(settings, learning_rate=settings.learning_rate / 2, momentum=settings.momentum / 2)

        return replace(self, settings=calm(self.settings), polishing=self.polishing and calm(self.polishing))


def family_of(wave_function: WaveFunction) -> Family:
    if isinstance(wave_function, RBM):
        return FourierFamily(wave_function, wave_function.has_biases, even=False)
    assert isinstance(wave_function, Projected)
    return ProjectedFamily(wave_function)


def _copies(character: Character, fewest: int = 1, lanes: int = LANES) -> int:
    """Lanes that the group leaves idle cost nothing to fill."""
    return max(fewest, lanes // character.order)


def random_pairs(
    hamiltonian: Hamiltonian, sector: Sector, copies: int, symmetric: bool, rng: np.random.Generator
) -> Pairs:
    """f falls as the squared distance. The strongest bond has length 1, and one half as strong has √2."""
    bonds = abs(hamiltonian.couplings("X")) + abs(hamiltonian.couplings("Y")) + abs(hamiltonian.couplings("Z"))
    bonds.data = np.sqrt(bonds.data.max(initial=0) / bonds.data)
    distances = csgraph.shortest_path(bonds).clip(1, hamiltonian.sites)
    magnetisation = sector.magnetisation or 0
    distances = np.pad(distances, (0, abs(magnetisation)), constant_values=_PHANTOM_DISTANCE)
    return Pairs.of(rng.uniform(-1, 1, (copies, *distances.shape)) / distances**2, magnetisation, symmetric=symmetric)


def _random_weights(shape: tuple[int, int, int], length: complex, rng: np.random.Generator) -> np.ndarray:
    real, imaginary = rng.normal(size=(2, *shape)) / math.sqrt(shape[1])
    return np.asarray(length.real * real + 1j * length.imag * imaginary if length.imag else length.real * real)


def _pair_kind(symmetric: bool, with_units: bool) -> Kind:
    def first(
        hamiltonian: Hamiltonian, sector: Sector, character: Character, rng: np.random.Generator
    ) -> list[WaveFunction]:
        sites = hamiltonian.sites
        copies = _copies(character, lanes=LANES if with_units else WIDTH)
        pairs = random_pairs(hamiltonian, sector, copies, symmetric, rng)
        if not with_units:
            return [Projected((pairs,), character, sector)]
        # Without biases, the units keep the pair product's parity under reversal.
        weights = _random_weights((copies, sites, -(-sites // 2)), _REAL_LENGTH, rng)
        return [Projected((HiddenUnits.of(weights, np.zeros(sites, bool)), pairs), character, sector)]

    if symmetric and not with_units:
        # Long steps shake out the domain walls of a random start.
        settings = replace(REAL_STEPS, learning_rate=2.5, diagonal_shift=0.02, momentum=0.75, largest_move=0.15)
        return Kind(first, settings, replace(POLISHING_STEPS, learning_rate=3.5), singlet=True)
    # Beyond the singlet's, many directions leave Ψ as it is, and momentum would drift along them.
    return Kind(first, replace(REAL_STEPS, momentum=0.5), singlet=symmetric)


def _first_real_units(
    hamiltonian: Hamiltonian, sector: Sector, character: Character, rng: np.random.Generator
) -> list[WaveFunction]:
    sites = hamiltonian.sites
    rotation = signs.sign_rotation(hamiltonian)
    assert rotation is not None
    weights = _random_weights((_copies(character), sites + 1, sites + 1), _REAL_LENGTH, rng)
    return [Projected((HiddenUnits.of(weights, rotation),), character, sector)]


def _first_complex_units(
    hamiltonian: Hamiltonian, sector: Sector, character: Character, rng: np.random.Generator
) -> list[WaveFunction]:
    """One start without phases, and one with those of the best classical order. Either may stick."""
    sites = hamiltonian.sites
    found = []
    for angles in (0, list(phase_patterns(hamiltonian, True, rng).values())[-1]):
        weights = _random_weights((_copies(character, 2), sites + 1, sites + 1), _COMPLEX_LENGTH, rng)
        weights[:, :-1, -1] += 0.5j * np.asarray(angles)
        found.append(Projected((HiddenUnits.of(weights, np.zeros(sites, bool)),), character, sector))
    return [*found]


def projection_of(hamiltonian: Hamiltonian, rbm: RBM, character: Character, rng: np.random.Generator) -> WaveFunction:
    """A dense RBM as the ψ of a projected sum, split until it fills the lanes."""
    bordered = np.block([[rbm.W, rbm.a[:, None]], [rbm.b, 0]])
    projected: WaveFunction = Projected((HiddenUnits.of(bordered[None], rbm.sign_sites),), character, rbm.sector)
    for _ in range(_copies(character).bit_length() - 1):
        projected = split(hamiltonian, projected, rng)
    return projected


SINGLETS = _pair_kind(symmetric=True, with_units=False)
PAIRS = _pair_kind(symmetric=False, with_units=False)
SINGLET_PRODUCT = _pair_kind(symmetric=True, with_units=True)
PRODUCT = _pair_kind(symmetric=False, with_units=True)
REAL_UNITS = Kind(
    _first_real_units,
    replace(COMPLEX_STEPS, diagonal_shift=0.005, learning_rate=1.2),
    replace(POLISHING_STEPS, diagonal_shift=0.005),
)
COMPLEX_UNITS = Kind(_first_complex_units, COMPLEX_STEPS)
FILTERS = Kind(lambda *_: [], plain_rbm.STEPS, None, widened, samples_per_parameter=300)  # From the plain RBM.

ANSATZES = ("rbm", "projected", "pairs", "product")


def suited_kinds(
    hamiltonian: Hamiltonian, ansatz: str | None, *, has_total_spin: bool, is_positive: bool
) -> list[Kind]:
    """Those that race. `has_total_spin`: the state's is |Σz|/2. `is_positive`: it is, after a sign rotation."""
    units = REAL_UNITS if is_positive else COMPLEX_UNITS
    pairs, product = (SINGLETS, SINGLET_PRODUCT) if has_total_spin else (PAIRS, PRODUCT)
    if ansatz:
        return [{"projected": units, "pairs": pairs, "product": product}[ansatz]]
    if not (hamiltonian.conserves_magnetisation and hamiltonian.is_real):
        return [units]
    return [pairs] if has_total_spin else [product, units] if is_positive else [product]


def kind_of(wave_function: WaveFunction) -> Kind:
    """How to go on with a saved wave function."""
    if not isinstance(wave_function, Projected):
        return FILTERS
    last = wave_function.factors[-1]
    if isinstance(last, Pairs):
        with_units = len(wave_function.factors) > 1
        return _pair_kind(last.symmetric, with_units)
    return COMPLEX_UNITS if np.iscomplexobj(last.parameters) else REAL_UNITS
