"""The symmetry groups of NetKet's `RBMSymm`, which has a hidden unit for each filter and each element of a group."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, split_array_name
from spinloom.core.tables import read_array
from spinloom.nqs.system import groups
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.symmetry import symmetry_generators
from spinloom.nqs.wavefunctions.rbm.machine import RBM

NAMES = ("translation", "space", "automorphism", "point")
MOST_ENTRIES = 2**22  # In the permutations of a group of automorphisms.


@dataclass(frozen=True, eq=False)
class Group:
    """`permutations` of the sites, (elements, N), each followed by every translation if `translation` is set."""

    name: str
    permutations: np.ndarray
    translation: bool

    def rbm(self, kernel: np.ndarray, a: np.ndarray | None, b: np.ndarray | None, lattice: Lattice) -> RBM:
        """The RBM of a kernel shaped (filters, 1, N)."""
        images = kernel[:, 0, self.permutations]
        weights = images.reshape(-1, *lattice.shape) if self.translation else images.reshape(-1, lattice.sites).T
        return RBM.of(weights, a, b, translation=self.translation)


def given_group(group: PathLike | np.ndarray, lattice: Lattice) -> Group:
    """The group of that name, or that of an array or a data file with a row for each permutation."""
    if isinstance(group, np.ndarray):
        return _listed(group, "the group", lattice)
    if split_array_name(group)[0].suffix:
        return _listed(read_array(group, lattice.sites), str(group), lattice)
    name = choose("the group, unless it is a file,", str(group), NAMES)
    if name == "translation":
        permutations = np.arange(lattice.sites)[None]
    elif name == "automorphism" or not lattice.periodic:  # Open, the space and point groups turn about the centre.
        permutations = _automorphisms(lattice, keep_origin=lattice.periodic)
    else:
        permutations = _point_group(lattice)
    return Group(f"{name} group", permutations, lattice.periodic and name != "point")


def _listed(rows: np.ndarray, where: str, lattice: Lattice) -> Group:
    sites = lattice.sites
    if rows.shape[1:] != (sites,) or not len(rows) or (np.sort(rows) != np.arange(sites)).any():
        raise InputError(
            f"Expected each row of {where} to be a permutation of the sites 0 to {sites - 1}; "
            f"got an array shaped {rows.shape} that is not."
        )
    return Group(f"group of {len(rows)} permutations", rows.astype(int), False)


def _point_group(lattice: Lattice) -> np.ndarray:
    """The rotations and reflections of a periodic lattice about site 0."""
    shape = np.array(lattice.shape)
    metric = lattice.basis @ lattice.basis.T
    matrices = np.reshape(list(product((-1, 0, 1), repeat=metric.size)), (-1, *metric.shape))
    moved = [
        np.ravel_multi_index(tuple((lattice.cells @ matrix).T), lattice.shape, mode="wrap")
        for matrix in matrices
        if np.allclose(matrix @ metric @ matrix.T, metric) and not (shape[:, None] * matrix % shape).any()
    ]
    return np.unique(moved, axis=0)


def _automorphisms(lattice: Lattice, *, keep_origin: bool) -> np.ndarray:
    """The permutations that keep the edges. They are the symmetries of an Ising model with a field along z."""
    sites = lattice.sites
    bonds = np.unique(np.sort(lattice.edges), axis=0)
    fields = np.ones(sites)
    fields[0] = 2 if keep_origin else 1
    model = Hamiltonian.from_terms(
        lattice, zz=np.column_stack([bonds, np.ones(len(bonds))]), z=np.column_stack([np.arange(sites), fields])
    )
    permutations, _, order = symmetry_generators(model)
    if order * sites > MOST_ENTRIES:
        raise InputError(f"{lattice} has too many automorphisms to list. Give the group as a file.")
    return groups.Group.generated(permutations, sites, order).elements
