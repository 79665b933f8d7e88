"""The symmetry groups of NetKet's `RBMSymm`, which has a hidden unit for each filter and each element of a group."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, split_array_name
from spinloom.core.tables import read_array
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.wavefunctions.rbm.machine import RBM

NAMES = ("translation", "space", "automorphism", "point")
MOST_ENTRIES = 2**22  # In the permutations of a group that is found by search.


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
    if not lattice.periodic:  # Without translations, NetKet's space and point groups turn about the centre.
        permutations = np.arange(lattice.sites)[None] if name == "translation" else _automorphisms(lattice, False)
    elif name == "translation":
        permutations = np.arange(lattice.sites)[None]
    else:
        permutations = _automorphisms(lattice, True) if name == "automorphism" else _point_group(lattice)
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
    shape, metric = np.array(lattice.shape), lattice.basis @ lattice.basis.T
    matrices = np.reshape(list(product((-1, 0, 1), repeat=metric.size)), (-1, *metric.shape))
    moved = [
        np.ravel_multi_index(tuple((lattice.cells @ matrix).T), lattice.shape, mode="wrap")
        for matrix in matrices
        if np.allclose(matrix @ metric @ matrix.T, metric) and not (shape[:, None] * matrix % shape).any()
    ]
    return np.unique(moved, axis=0)


def _automorphisms(lattice: Lattice, keep_origin: bool) -> np.ndarray:
    """The permutations that keep the number of hops between all sites, found by placing one site after another."""
    sites = lattice.sites
    _check_size(sites**2, lattice)
    links = sp.csr_array((np.ones(len(lattice.edges)), tuple(lattice.edges.T)), shape=(sites, sites))
    hops = csgraph.shortest_path(links, directed=False, unweighted=True)
    # Each partial map has a row of labels. A site may go only to one whose label matches its own label in `own`.
    own = np.unique(np.sort(hops), axis=0, return_inverse=True)[1].ravel() + sites * keep_origin * (hops[0] == 0)
    hops, labels = np.minimum(hops, sites).astype(np.int64), own[None]
    while (counts := np.bincount(own)[own]).max() > 1:
        site = np.where(counts > 1, counts, sites + 1).argmin()
        maps, images = np.nonzero(labels == own[site])
        _check_size(len(maps) * sites, lattice)
        own, labels = own * (sites + 1) + hops[site], labels[maps] * (sites + 1) + hops[images]
        labels = labels[(np.sort(labels) == np.sort(own)).all(axis=1)]
        own, labels = (np.searchsorted(np.unique(own), each) for each in (own, labels))
    found = labels.argsort()[:, own.argsort().argsort()]
    first, second = lattice.edges.T
    return np.asarray(found[(hops[found[:, first], found[:, second]] == 1).all(axis=1)])


def _check_size(entries: int, lattice: Lattice) -> None:
    if entries > MOST_ENTRIES:
        raise InputError(f"The automorphisms of {lattice} are too costly to search. Give the group as a file.")
