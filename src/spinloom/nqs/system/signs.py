"""Signs: the rotation that makes a ground state positive, and classical orders to start from where there is none.

The orders minimise Σ_(i<j) J_ij cos(φ_i - φ_j) for a symmetric sparse J. Fields couple to a last, phantom site.
"""

from functools import lru_cache

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from spinloom.nqs.system import binary
from spinloom.nqs.system.connections import Connections
from spinloom.nqs.system.hamiltonian import Hamiltonian

_RESTARTS = 12
_CUT_DIRECTIONS = np.linspace(-1.5, 1.5, 32)  # Within a right angle of 0, so the last site keeps its sign.
_MOST_SPINS_READ = 16  # By one move whose sign is checked on every configuration.


@lru_cache(maxsize=4)
def sign_rotation(hamiltonian: Hamiltonian) -> np.ndarray | None:
    """The sites whose spins, multiplied into Ψ, leave no off-diagonal element positive. None if there are none."""
    connections = hamiltonian.connections
    sites = hamiltonian.sites
    if not _keeps_signs(connections):
        return None
    positive = connections.mean_elements > 0
    rotated = np.zeros(sites, bool)
    if (connections.lengths == 1).all():
        rotated[connections.moves[positive, 0]] = True
        return rotated
    # A move with positive elements must flip an odd number of those sites. Bit 0 stands for that demand.
    moves = binary.as_bits(connections.moves, sites)
    basis = binary.echelon(move << 1 | odd for move, odd in zip(moves, positive.tolist(), strict=True))
    if 0 in basis:
        return None
    rotated[binary.members(binary.completed(basis, 1) >> 1)] = True
    return rotated


def has_sign_problem(hamiltonian: Hamiltonian) -> bool:
    """Whether no sign rotation makes every off-diagonal element negative."""
    return sign_rotation(hamiltonian) is None


def _keeps_signs(connections: Connections) -> bool:
    """Whether the elements of each move are real, and all of one sign."""
    starts, readers, values = connections.off_diagonal
    if np.iscomplexobj(values):
        return False
    for move in np.flatnonzero(connections.sizes > 2 * (1 + 1e-12) * abs(connections.mean_elements)):
        terms = slice(starts[move], starts[move + 1])
        read, places = np.unique(readers[terms], return_inverse=True)
        if len(read) > _MOST_SPINS_READ:
            return False
        masks = np.where(readers[terms] < connections.sites, 1 << places, 0).sum(axis=1)
        elements = (-1.0) ** np.bitwise_count(np.arange(1 << len(read))[:, None] & masks) @ values[terms]
        if min(elements.max(), -elements.min()) > 1e-12 * connections.sizes[move]:
            return False
    return True


def with_fields(bonds: sp.csr_array, fields: np.ndarray) -> sp.csr_array:
    """The `bonds`, and the `fields` as bonds to the phantom site."""
    column = sp.csr_array(fields[:, None])
    return sp.block_array([[bonds, column], [column.T, None]], format="csr")


def off_diagonal(hamiltonian: Hamiltonian) -> sp.csr_array:
    """The couplings that flip one or two spins."""
    return with_fields((hamiltonian.couplings("X") + hamiltonian.couplings("Y")) / 2, hamiltonian.fields("X"))


def classical_order(hamiltonian: Hamiltonian) -> np.ndarray:
    """The spins that the z z and z terms prefer: their ground state, unless they are frustrated."""
    return tree_signs(with_fields(hamiltonian.couplings("Z"), hamiltonian.fields("Z")))[:-1]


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
    """Whether no choice of ±1 satisfies all the `couplings`."""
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
    cuts = np.where(np.cos(angles[:, None] - _CUT_DIRECTIONS) > 0, 1.0, -1.0)
    signs: np.ndarray = cuts[:, (cuts * (couplings @ cuts)).sum(axis=0).argmin()]
    return signs
