"""Classical orders of a coupling graph: the sign rotation that cures a Hamiltonian, or phases to start from.

Each function minimises Σ_(i<j) J_ij cos(φ_i - φ_j) for a symmetric sparse J. Fields couple to a last, phantom site.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from spinloom.nqs.system.hamiltonian import Hamiltonian

_RESTARTS = 12


def with_fields(bonds: sp.csr_array, fields: np.ndarray) -> sp.csr_array:
    column = sp.csr_array(fields[:, None])
    return sp.block_array([[bonds, column], [column.T, None]], format="csr")


def off_diagonal(hamiltonian: Hamiltonian) -> sp.csr_array:
    return with_fields(hamiltonian.bond_matrix(hamiltonian.exchange), hamiltonian.x)


def has_sign_problem(hamiltonian: Hamiltonian) -> bool:
    """Whether no sign rotation makes every off-diagonal element negative."""
    return bool(hamiltonian.exchange.any()) and is_frustrated(off_diagonal(hamiltonian))


def classical_order(hamiltonian: Hamiltonian) -> np.ndarray:
    """The spins that the diagonal terms prefer: their ground state, unless they are frustrated."""
    return tree_signs(with_fields(hamiltonian.bond_matrix(hamiltonian.zz), hamiltonian.z))[:-1]


def tree_signs(couplings: sp.csr_array) -> np.ndarray:
    """The ±1 that satisfy a spanning tree of the strongest couplings: all of them, unless the graph is frustrated."""
    couplings = couplings.copy()
    couplings.eliminate_zeros()
    rows = (part.astype(np.int32) for part in (couplings.indices, couplings.indptr))  # As SciPy before 1.17 needs.
    weakness = sp.csr_array((1 / abs(couplings.data), *rows), couplings.shape)
    first, second = csgraph.minimum_spanning_tree(weakness).nonzero()
    # Give each site a + and a - node, and join the nodes that the tree wants together.
    sites = couplings.shape[0]
    opposed = sites * (couplings[first, second] > 0) if len(first) else 0
    links = (np.append(first, first + sites), np.append(second + opposed, second + sites - opposed))
    cover = sp.csr_array((np.ones(2 * len(first)), links), shape=(2 * sites, 2 * sites))
    labels = csgraph.connected_components(cover, directed=False)[1]
    signs = np.where(labels[:sites] < labels[sites:], 1.0, -1.0)
    return signs * signs[-1] if couplings[[-1]].nnz else np.append(signs[:-1], 1)


def is_frustrated(couplings: sp.csr_array) -> bool:
    signs = sp.diags_array(tree_signs(couplings))
    return bool((signs @ couplings @ signs).max() > 0)


def planar_angles(couplings: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    """The best angles of several descents, such as the 120° order of the triangular lattice."""
    import scipy.optimize  # Slow to import, and only frustrated models come here.

    couplings = couplings / abs(couplings).max()

    def energy(angles: np.ndarray) -> tuple[float, np.ndarray]:
        arrows = np.exp(1j * angles)
        pull = arrows.conj() * (couplings @ arrows)
        return float(pull.real.sum()) / 2, pull.imag

    starts = rng.uniform(0, 2 * np.pi, (_RESTARTS, couplings.shape[0]))
    descents = (scipy.optimize.minimize(energy, start, jac=True, method="L-BFGS-B", tol=1e-12) for start in starts)
    angles: np.ndarray = min(descents, key=lambda descent: descent.fun).x
    return np.asarray(angles - angles[-1])


def nearest_signs(couplings: sp.csr_array, angles: np.ndarray) -> np.ndarray:
    """The best ±1 that a line through the origin cuts out of the angles, such as the stripes of J1-J2."""
    cuts = np.where(np.cos(angles[:, None] - np.linspace(-1.5, 1.5, 32)) > 0, 1.0, -1.0)
    signs: np.ndarray = cuts[:, (cuts * (couplings @ cuts)).sum(axis=0).argmin()]
    return signs
