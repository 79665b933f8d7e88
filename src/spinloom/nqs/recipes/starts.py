"""The weights that a plain RBM starts from."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.wavefunctions.rbm.families import DenseFamily, FourierFamily
from spinloom.nqs.wavefunctions.rbm.machine import RBM

# One peak, (0.2, 0.55, 0.2) on a chain: small random filters can end with several peaks, and ten times the error.
_PEAK = 0.55
_SHOULDERS = 0.4
_TAIL = 0.4
# The lengths of a hidden unit's random weights.
_NOISE = 0.15
_IMAGINARY_LENGTH = 0.6


@dataclass(frozen=True)
class Start:
    """First weights as the origin of their `family`, and the `order` that the chains begin in, if not at random."""

    name: str
    family: DenseFamily | FourierFamily
    order: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, rbm: RBM, biases: bool, *, even: bool = False, order: np.ndarray | None = None) -> "Start":
        return cls(name, FourierFamily(rbm, biases, even) if rbm.translation else DenseFamily(rbm, biases), order)

    @classmethod
    def saved(
        cls, rbm: RBM, hamiltonian: Hamiltonian, ansatz: Ansatz, sector: Sector, rng: np.random.Generator
    ) -> "Start":
        """Go on from trained weights. Hidden units that the ansatz adds start small and random."""
        old = rbm.weights if ansatz.translation else rbm.W
        weights = _first_weights(hamiltonian, ansatz, None, _NOISE, rng)
        kept = tuple(map(slice, old.shape))
        if rbm.is_complex:
            weights[kept] = old
        else:  # Any random imaginary part stays: real weights are a saddle that the gradient never leaves.
            weights.real[kept] = old
        b = np.pad(rbm.b, (0, ansatz.alpha * rbm.visible - rbm.hidden))
        rotation = None if rbm.is_complex else _rotation(hamiltonian)  # The new model may need another.
        sign_sites = rbm.sign_sites if rotation is None else rotation
        wider = _within(sector, RBM.of(weights, rbm.a, b, translation=ansatz.translation, sign_sites=sign_sites))
        even = _may_be_even(hamiltonian, ansatz) and np.allclose(weights, _even_part(weights), rtol=0, atol=1e-9)
        return cls.of("saved", wider, ansatz.biases, even=even)

    def spins(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        origin = self.family.origin
        if self.order is None:
            return origin.sector.random_spins(chains, origin.visible, rng)
        return np.tile(self.order, (chains, 1))


def starts(hamiltonian: Hamiltonian, ansatz: Ansatz, sector: Sector, rng: np.random.Generator) -> list[Start]:
    """One start for each minimum that training is known not to leave: each phase pattern, and each Ising phase."""
    phases = phase_patterns(hamiltonian, ansatz.is_complex, rng)
    orders = (
        {"disordered": None, "ordered": signs.classical_order(hamiltonian)} if sector.is_free else {str(sector): None}
    )
    even = _may_be_even(hamiltonian, ansatz)
    found = []
    for order_name, order in orders.items():
        for phase_name, angles in phases.items():
            weights = _first_weights(hamiltonian, ansatz, order, 0 if even else _NOISE, rng)
            rbm = _within(sector, RBM.of(_even_part(weights) if even else weights, translation=ansatz.translation))
            found.append(Start.of(order_name + phase_name, _phased(rbm, angles), ansatz.biases, even=even, order=order))
    if ansatz.is_complex and not sector.is_free:
        # Imaginary weights make cos units, which can cut nodes into Ψ. The real peaks above never turn into them.
        first = found[0].family.origin
        real, imaginary = _IMAGINARY_LENGTH / np.sqrt(hamiltonian.sites) * rng.normal(size=(2, *first.weights.shape))
        found.append(
            Start.of(f"{found[0].name}, imaginary", first.with_weights(0.1 * real + 1j * imaginary), ansatz.biases)
        )
    return found


def _within(sector: Sector, rbm: RBM) -> RBM:
    return replace(rbm, magnetisation=sector.magnetisation, parities=sector.parities)


def _rotation(hamiltonian: Hamiltonian) -> np.ndarray | None:
    """The sites whose signs make the ground state positive, if any do. Of equals, the one that the couplings give."""
    if signs.has_sign_problem(hamiltonian):
        return None
    if hamiltonian.connections.plain_elements is None:
        return signs.sign_rotation(hamiltonian)
    return np.asarray(signs.tree_signs(signs.off_diagonal(hamiltonian))[:-1] < 0)


def _phased(rbm: RBM, angles: np.ndarray) -> RBM:
    """The RBM times e^(i Σ φ s/2), which is a plain sign where it can be."""
    if np.allclose(np.sin(angles), 0):
        return replace(rbm, sign_sites=np.cos(angles) < 0)
    return replace(rbm, a=0.5j * angles)


def _may_be_even(hamiltonian: Hamiltonian, ansatz: Ansatz) -> bool:
    """The one real filter of an Ising model is kept symmetric about its peak."""
    return ansatz.translation and ansatz.alpha == 1 and not ansatz.is_complex and hamiltonian.is_ising


def _even_part(filters: np.ndarray) -> np.ndarray:
    """(w_d + w_(-d))/2."""
    axes = tuple(range(1, filters.ndim))
    result: np.ndarray = (filters + np.roll(np.flip(filters, axes), 1, axes)) / 2
    return result


def phase_patterns(hamiltonian: Hamiltonian, is_complex: bool, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Angles φ for the factor e^(i Σ φ s/2) that makes the off-diagonal terms as negative as they can be."""
    if (rotation := _rotation(hamiltonian)) is not None:
        return {"": np.pi * rotation}
    couplings = signs.off_diagonal(hamiltonian)
    marshall = np.arccos(signs.tree_signs(couplings))
    if not signs.is_frustrated(couplings):
        return {"": marshall[:-1]}
    planar = signs.planar_angles(couplings, rng)
    candidates = {", Marshall signs": marshall, ", collinear signs": np.arccos(signs.nearest_signs(couplings, planar))}
    if is_complex:
        candidates[", spiral phases"] = planar
    bonds = couplings.tocoo()
    distinct = {}
    for name, angles in reversed(candidates.items()):  # Patterns that satisfy each strength of bond alike are one.
        energies = bonds.data / abs(bonds.data).max() * np.cos(angles[bonds.row] - angles[bonds.col])
        distinct[round(energies.sum(), 3), round(energies @ abs(bonds.data) / abs(bonds.data).max(), 3)] = name
    return {name: angles[:-1] for name, angles in candidates.items() if name in distinct.values()}


def _first_weights(
    hamiltonian: Hamiltonian, ansatz: Ansatz, order: np.ndarray | None, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """The first N hidden units each follow one site and its bonds, and the `order` if there is one."""
    sites = hamiltonian.sites
    zz = hamiltonian.couplings("Z")
    bond_strength = abs(zz).sum(axis=1).max()
    # For a strong field the Jastrow factor J/4Γ is small, and the weights go as its root.
    size = (
        np.sqrt(bond_strength / max(bond_strength, 2 * abs(hamiltonian.fields("X")).mean())) if bond_strength else 0.0
    )
    profile = size * (_PEAK * sp.eye_array(sites, format="csr") - _SHOULDERS * zz / (bond_strength or 1))
    columns = 1 if ansatz.translation else sites
    shape = (sites, ansatz.alpha * columns)
    weights = noise / np.sqrt(sites) * rng.normal(size=shape)
    if ansatz.is_complex:
        weights = weights + 1j * noise / np.sqrt(sites) * rng.normal(size=shape)
    weights[:, :columns] += profile[:, :columns].toarray()
    if order is not None:
        weights[:, :columns] += size * _TAIL / sites * np.outer(order, order[:columns])
    return np.asarray(weights.T.reshape(-1, *hamiltonian.lattice.shape) if ansatz.translation else weights)
