"""Averages over symmetries that a state is known to have. They remove noise, and whatever its guide breaks."""

import numpy as np
import scipy.sparse as sp

from spinloom.nqs.analysis.estimators import Quantities, Query
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.operators import Operator, Z
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import LARGEST_ORDER, Character, Symmetry

_MOST_IMAGES = 2**21  # Symmetries times sites.
_MOST_TERMS_PER_SITE = 64  # Of an averaged operator, each of which costs a ratio.


def symmetries(hamiltonian: Hamiltonian, sector: Sector) -> Character:
    """Those of `hamiltonian` that keep `sector`, or as large a subgroup as is cheap to list."""
    largest = min(LARGEST_ORDER, max(2, _MOST_IMAGES // hamiltonian.sites))
    found = Symmetry.of(hamiltonian, largest)
    found = found if sector.is_free else found.keeping(sector)
    return Character(found.permutations, found.flips, np.ones(len(found.flips)))


def averaged_operator(operator: Operator, group: Character) -> Operator:
    """The mean of `operator` over `group`, or over its reversal of all spins alone if that has too many terms."""
    sites = group.permutations.shape[1]
    odd = np.count_nonzero(operator.letters & Z, axis=1) % 2 == 1

    def over(chosen: np.ndarray) -> Operator:
        images = 4 * group.permutations[chosen][:, operator.factors >> 2] + operator.letters
        values = np.where(group.flips[chosen, None] & odd, -1, 1) * operator.coefficients / chosen.sum()
        return Operator.from_factors((images * (operator.factors > 0)).reshape(-1, images.shape[2]), values.ravel())

    if group.order * operator.factors.size <= _MOST_IMAGES:
        mean = over(np.ones(group.order, bool))
        if len(mean.factors) <= max(_MOST_TERMS_PER_SITE * sites, len(operator.factors)):
            return mean
    return over((group.permutations == np.arange(sites)).all(axis=1))


def bond_images(bonds: np.ndarray, group: Character) -> np.ndarray:
    """The bond that each of the sorted `bonds` goes to under the elements that keep their list, (elements, bonds)."""
    code = np.array([group.permutations.shape[1], 1])
    wanted = np.sort(group.permutations[:, bonds], axis=2) @ code
    images = (bonds @ code).searchsorted(wanted).clip(max=len(bonds) - 1)
    return np.asarray(images[((bonds @ code)[images] == wanted).all(axis=1)])


def averaged(means: Quantities, query: Query, group: Character) -> Quantities:
    """Replace the values on sites, on bonds and from the origin by their means over `group`."""
    if group.order == 1 or query.region is None:
        return means
    permutations = group.permutations
    lattice = query.hamiltonian.lattice
    if query.origin is None:  # An element that takes site 0 to a translation of it counts, once that is undone.
        kept = permutations[permutations[:, 0] % lattice.sites_per_cell == 0]
        from_origin = np.take_along_axis(lattice.translated(-lattice.cells[kept[:, 0]]), kept, axis=1)
    else:
        from_origin = permutations[permutations[:, query.origin] == query.origin]
    matrices = {"z": _mean_over(permutations, np.where(group.flips, -1.0, 1.0)), "x": _mean_over(permutations)}
    matrices |= dict.fromkeys(("zz", "xx", "yy"), _mean_over(from_origin))
    on_bonds = _mean_over(bond_images(query.bonds, group))
    matrices |= dict.fromkeys(("bond_zz", "bond_energy_diagonal", "bond_energy_moved"), on_bonds)
    return means | {name: means[name] @ matrix for name, matrix in matrices.items()}


def _mean_over(images: np.ndarray, signs: np.ndarray | float = 1.0) -> sp.csr_array:
    elements, size = images.shape
    entries = np.broadcast_to(np.reshape(signs, (-1, 1)), images.shape).ravel()
    return sp.csr_array((entries, (images.ravel(), np.tile(np.arange(size), elements))), (size, size)) / elements
