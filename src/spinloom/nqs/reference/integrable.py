"""Ground-state energies of the chains that can be solved at any length."""

import numpy as np
from scipy.linalg import eigvals_banded

from spinloom.core.errors import whole_number
from spinloom.nqs.system.hamiltonian import Hamiltonian

MOST_SITES_IN_UNEVEN_RING = 8192  # LAPACK's time grows as the square, and Ctrl-C cannot stop it.
_LOG_FREQUENCY_STEP = 0.25  # The trapezoid rule's error is exp(-π²/step).


def is_ising_chain(hamiltonian: Hamiltonian) -> bool:
    """Whether H is a transverse-field Ising chain or ring, with any couplings and fields but no longitudinal one."""
    return hamiltonian.is_ising and _is_chain(hamiltonian) and not hamiltonian.fields("Z").any()


def is_uniform_ring(hamiltonian: Hamiltonian) -> bool:
    """Whether all sites lie on one ring, with zz couplings of one size and transverse fields of one size."""
    closed = _is_chain(hamiltonian) and len(hamiltonian.bonds) == hamiltonian.sites
    return closed and not np.ptp(abs(hamiltonian.terms_of("ZZ")[1])) and not np.ptp(abs(hamiltonian.fields("X")))


def is_heisenberg_ring(hamiltonian: Hamiltonian) -> bool:
    """Whether H is the uniform Heisenberg antiferromagnet on a ring of even length, with no field."""
    couplings = hamiltonian.terms_of("ZZ")[1]
    has_only_bonds = np.count_nonzero(hamiltonian.lengths) == 3 * len(couplings) == 3 * hamiltonian.sites
    if not (has_only_bonds and hamiltonian.sites % 2 == 0 and (couplings > 0).all()):
        return False
    return is_uniform_ring(hamiltonian) and hamiltonian.is_isotropic


def free_fermion_energy(hamiltonian: Hamiltonian) -> float:
    """The energy of an Ising chain after the Jordan-Wigner map (Pfeuty, Ann. Phys. 57, 79, 1970).

    Rotating single spins makes all fields and couplings ferromagnetic, but for one bond of a frustrated ring.
    The ground state then has Πx = 1, which fixes the boundary condition of the fermions.
    """
    sites = hamiltonian.sites
    bonds, zz = hamiltonian.terms_of("ZZ")
    first, second = bonds.T
    couplings = np.zeros(sites)
    couplings[np.where(second - first == 1, first, second)] = -zz
    frustrated = bool(np.prod(np.sign(couplings)) < 0)
    couplings = abs(couplings)
    fields = abs(hamiltonian.fields("X"))
    if not couplings[-1]:
        return -_sum_of_modes(np.column_stack([fields, couplings]).ravel()[:-1])
    if is_uniform_ring(hamiltonian):
        momenta = (2 * np.arange(sites) + (0 if frustrated else 1)) * np.pi / sites
        modes = abs(fields[0] - couplings[0] * np.exp(1j * momenta))
    else:
        whole_number("the number of sites in a ring that is not uniform", sites, 2, MOST_SITES_IN_UNEVEN_RING)
        modes = _majorana_modes(fields, couplings, frustrated)
    # In the ordered phase of a frustrated ring the vacuum has the wrong parity, so one fermion stays: the domain wall.
    with np.errstate(divide="ignore"):
        has_wall = frustrated and np.log(couplings).sum() > np.log(fields).sum()
    return float(-modes.sum() + (2 * modes.min() if has_wall else 0))


def bethe_energy(hamiltonian: Hamiltonian) -> float:
    """The energy of a Heisenberg ring, from the roots of N arctan 2λ_j = π I_j + Σ_k arctan(λ_j - λ_k)."""
    sites = hamiltonian.sites
    numbers = np.arange(sites // 2) - (sites // 2 - 1) / 2
    roots = np.arcsinh(np.tan(2 * np.pi * numbers / sites)) / np.pi  # Where they lie on the infinite ring.
    for _ in range(8):  # Newton's method reaches rounding error in five steps.
        gaps = roots[:, None] - roots
        slopes = 1 / (1 + gaps**2)
        mismatch = sites * np.arctan(2 * roots) - np.pi * numbers - np.arctan(gaps).sum(axis=1)
        roots -= np.linalg.solve(slopes + np.diag(2 * sites / (1 + 4 * roots**2) - slopes.sum(axis=1)), mismatch)
    return float(hamiltonian.terms_of("ZZ")[1][0] * (sites - np.sum(2 / (roots**2 + 0.25))))


def _is_chain(hamiltonian: Hamiltonian) -> bool:
    return bool(np.isin(np.diff(hamiltonian.bonds), (1, hamiltonian.sites - 1)).all())


def _sum_of_modes(hops: np.ndarray) -> float:
    """The sum of the positive eigenvalues ε of an open chain with these hops, in a time that is linear in its length.

    Σ ε = (1/π) ∫ log Π(1 + ε²/ω²) dω over ω > 0, and that determinant is a continued fraction of positive terms.
    """
    scale = hops.max() or 1.0
    frequencies = np.exp(np.arange(-42, 38, _LOG_FREQUENCY_STEP))
    squares = frequencies**2
    excess, log_determinant = np.zeros((2, len(frequencies)))
    for hop in hops / scale:
        excess = hop**2 / (squares * (1 + excess))
        log_determinant += np.log1p(excess)
    return float(scale * _LOG_FREQUENCY_STEP / np.pi * (log_determinant @ frequencies))


def _majorana_modes(fields: np.ndarray, couplings: np.ndarray, frustrated: bool) -> np.ndarray:
    """The positive eigenvalues of a ring of 2L Majorana fermions whose hops are Γ_0, J_0, Γ_1, J_1, ..."""
    hops = np.column_stack([fields, -couplings]).ravel()
    hops[-1] *= 1 if frustrated else -1
    # Numbering the ring 0, 2, 4, ..., 5, 3, 1 folds it into a matrix with two bands beside the diagonal.
    place = np.concatenate([np.arange(0, hops.size, 2), np.arange(hops.size - 1, 0, -2)])
    next_place = np.roll(place, -1)
    bands = np.zeros((3, hops.size))
    bands[abs(place - next_place), np.minimum(place, next_place)] = hops
    return np.asarray(eigvals_banded(bands, lower=True)[fields.size :])
