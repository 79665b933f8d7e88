"""The weights that training starts from."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from spinloom.nqs.montecarlo.sampling import random_spins
from spinloom.nqs.optimisation.ansatz import Ansatz
from spinloom.nqs.optimisation.cells import CellCoordinates, cell_translations
from spinloom.nqs.optimisation.coordinates import Coordinates, DenseCoordinates, FourierCoordinates
from spinloom.nqs.rbm import RBM
from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian

# One peak, (0.2, 0.55, 0.2) on a chain: small random filters can end with several peaks, and ten times the error.
_PEAK, _SHOULDERS, _TAIL = 0.55, 0.4, 0.4
_NOISE, _CELL_NOISE, _IMAGINARY_LENGTH = 0.15, 0.35, 0.6  # The lengths of a hidden unit's random weights.
_FEWEST_SITES_FOR_CELLS = 32
_IMAGINARY_TRIALS = 4  # Each ends in a minimum of its own, and small lattices can afford it.
_MOST_SITES_FOR_TRIALS = 20


@dataclass(frozen=True)
class Start:
    """First weights, the coordinates in which they move, and the configuration of the chains if it is not random.

    One that `takes_over` waits for the others to end, and then goes on from the best of them.
    """

    name: str
    coordinates: Coordinates
    order: np.ndarray | None = None
    takes_over: bool = False

    @classmethod
    def of(cls, name: str, rbm: RBM, biases: bool, *, even: bool = False, order: np.ndarray | None = None) -> "Start":
        return cls(
            name, FourierCoordinates(rbm, biases, even) if rbm.translation else DenseCoordinates(rbm, biases), order
        )

    @classmethod
    def saved(
        cls, rbm: RBM, hamiltonian: Hamiltonian, ansatz: Ansatz, sector: int | None, rng: np.random.Generator
    ) -> "Start":
        """Go on from trained weights. Hidden units that the ansatz adds start small and random."""
        old = rbm.weights if ansatz.translation else rbm.W
        weights, kept = _first_weights(hamiltonian, ansatz, None, _NOISE, rng), tuple(map(slice, old.shape))
        if rbm.is_complex:
            weights[kept] = old
        else:  # Any random imaginary part stays: real weights are a saddle that the gradient never leaves.
            weights.real[kept] = old
        b = np.pad(rbm.b, (0, ansatz.alpha * rbm.visible - rbm.hidden))
        sign_sites = rbm.sign_sites
        if not rbm.is_complex and not signs.has_sign_problem(hamiltonian):  # The new model may need another rotation.
            sign_sites = signs.tree_signs(signs.off_diagonal(hamiltonian))[:-1] < 0
        wider = RBM.of(weights, rbm.a, b, translation=ansatz.translation, sign_sites=sign_sites, magnetisation=sector)
        even = _may_be_even(hamiltonian, ansatz) and np.allclose(weights, _even_part(weights), rtol=0, atol=1e-9)
        return cls.of("saved", wider, ansatz.biases, even=even)

    def spins(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        if self.order is None:
            return random_spins(self.coordinates.origin, chains, rng)
        return np.tile(self.order, (chains, 1))


def starts(
    hamiltonian: Hamiltonian, ansatz: Ansatz, magnetisation: int | None, rng: np.random.Generator
) -> list[Start]:
    """One start for each minimum that training is known not to leave: each phase pattern, and each Ising phase."""
    phases = _phase_patterns(hamiltonian, ansatz, rng)
    if magnetisation == 0 and (groups := _cell_groups(hamiltonian, ansatz)):
        return _repeating_starts(hamiltonian, ansatz, phases, groups, rng)
    order = signs.classical_order(hamiltonian)
    orders = {"disordered": None, "ordered": order} if magnetisation is None else {f"Σz = {magnetisation}": None}
    even = _may_be_even(hamiltonian, ansatz)
    found = []
    for order_name, pattern in orders.items():
        for phase_name, angles in phases.items():
            weights = _first_weights(hamiltonian, ansatz, pattern, 0 if even else _NOISE, rng)
            weights = _even_part(weights) if even else weights
            rbm = RBM.of(weights, translation=ansatz.translation, magnetisation=magnetisation)
            found.append(
                Start.of(order_name + phase_name, _phased(rbm, angles), ansatz.biases, even=even, order=pattern)
            )
    if ansatz.is_complex and magnetisation is not None:
        # Imaginary weights make cos units, which can cut nodes into Ψ. The real peaks above never turn into them.
        first = found[0].coordinates.origin
        length = _IMAGINARY_LENGTH / np.sqrt(hamiltonian.sites)
        for _ in range(_IMAGINARY_TRIALS if hamiltonian.sites <= _MOST_SITES_FOR_TRIALS else 1):
            real, imaginary = length * rng.normal(size=(2, *first.weights.shape))
            rbm = first.with_weights(0.1 * real + 1j * imaginary)
            found.append(Start.of(f"{found[0].name}, imaginary", rbm, ansatz.biases))
    return found


def _cell_groups(hamiltonian: Hamiltonian, ansatz: Ansatz) -> list[np.ndarray]:
    """The cells worth trying first: on a large, uniform plane, where a free complex RBM is slow and noisy.

    On a chain the free RBM finds the better minima.
    """
    free = ansatz.is_complex and ansatz.biases and not ansatz.translation
    large = hamiltonian.sites >= _FEWEST_SITES_FOR_CELLS and len(hamiltonian.lattice.shape) == 2
    return cell_translations(hamiltonian.lattice) if free and large and hamiltonian.translation_invariant else []


def _repeating_starts(
    hamiltonian: Hamiltonian,
    ansatz: Ansatz,
    phases: dict[str, np.ndarray],
    groups: list[np.ndarray],
    rng: np.random.Generator,
) -> list[Start]:
    """Each phase pattern in each cell, with and without peaks, and a free RBM that takes over from the best."""
    found = []
    for phase_name, angles in phases.items():
        for peaks, group in itertools.product((True, False), groups):
            weights = _first_weights(hamiltonian, ansatz, None, _CELL_NOISE, rng, peaks=peaks)
            rbm = _phased(RBM.of(weights, magnetisation=0), angles)
            name = f"Σz = 0{phase_name}, cell of {hamiltonian.sites // len(group)}"
            found.append(Start(name, CellCoordinates(rbm, group)))
    return [*found, Start("Σz = 0, freed", DenseCoordinates(found[0].coordinates.origin, True), takes_over=True)]


def _phased(rbm: RBM, angles: np.ndarray) -> RBM:
    """The RBM times e^(i Σ φ s/2), which is a plain sign where it can be."""
    if np.allclose(np.sin(angles), 0):
        return replace(rbm, sign_sites=np.cos(angles) < 0)
    return replace(rbm, a=0.5j * angles)


def _may_be_even(hamiltonian: Hamiltonian, ansatz: Ansatz) -> bool:
    """The one real filter of an Ising model is kept symmetric about its peak."""
    return ansatz.translation and ansatz.alpha == 1 and not ansatz.is_complex and not hamiltonian.exchange.any()


def _even_part(filters: np.ndarray) -> np.ndarray:
    """(w_d + w_(-d))/2."""
    axes = tuple(range(1, filters.ndim))
    result: np.ndarray = (filters + np.roll(np.flip(filters, axes), 1, axes)) / 2
    return result


def _phase_patterns(hamiltonian: Hamiltonian, ansatz: Ansatz, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Angles φ for the factor e^(i Σ φ s/2) that makes the off-diagonal terms as negative as they can be."""
    couplings = signs.off_diagonal(hamiltonian)
    marshall = np.arccos(signs.tree_signs(couplings))
    if not signs.is_frustrated(couplings):
        return {"": marshall[:-1]}
    planar = signs.planar_angles(couplings, rng)
    candidates = {", Marshall signs": marshall, ", collinear signs": np.arccos(signs.nearest_signs(couplings, planar))}
    if ansatz.is_complex:
        candidates[", spiral phases"] = planar
    bonds, distinct = couplings.tocoo(), {}
    for name, angles in reversed(candidates.items()):  # Patterns that satisfy each strength of bond alike are one.
        energies = bonds.data / abs(bonds.data).max() * np.cos(angles[bonds.row] - angles[bonds.col])
        distinct[round(energies.sum(), 3), round(energies @ abs(bonds.data) / abs(bonds.data).max(), 3)] = name
    return {name: angles[:-1] for name, angles in candidates.items() if name in distinct.values()}


def _first_weights(
    hamiltonian: Hamiltonian,
    ansatz: Ansatz,
    order: np.ndarray | None,
    noise: float,
    rng: np.random.Generator,
    *,
    peaks: bool = True,
) -> np.ndarray:
    """The first N hidden units each follow one site and its bonds, and the `order` if there is one."""
    sites, zz = hamiltonian.sites, hamiltonian.bond_matrix(hamiltonian.zz)
    bond_strength = abs(zz).sum(axis=1).max()
    # For a strong field the Jastrow factor J/4Γ is small, and the weights go as its root.
    size = np.sqrt(bond_strength / max(bond_strength, 2 * abs(hamiltonian.x).mean())) if bond_strength else 0.0
    profile = peaks * size * (_PEAK * sp.eye_array(sites, format="csr") - _SHOULDERS * zz / (bond_strength or 1))
    columns = 1 if ansatz.translation else sites
    shape = (sites, ansatz.alpha * columns)
    weights = noise / np.sqrt(sites) * rng.normal(size=shape)
    if ansatz.is_complex:
        weights = weights + 1j * noise / np.sqrt(sites) * rng.normal(size=shape)
    weights[:, :columns] += profile[:, :columns].toarray()
    if order is not None:
        weights[:, :columns] += size * _TAIL / sites * np.outer(order, order[:columns])
    return np.asarray(weights.T.reshape(-1, *hamiltonian.lattice.shape) if ansatz.translation else weights)
