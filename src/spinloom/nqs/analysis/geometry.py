"""Where things lie on a lattice: wave vectors, the bonds of each cell, and the corners that chirality lives on."""

import math
from itertools import product

import numpy as np
import scipy.fft
import scipy.spatial

from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.operators import Operator, total
from spinloom.nqs.system.unit_cells import UNIT_CELLS

_MOST_WAVES_OF_A_GRAPH = 2048


class Waves:
    """The wave `vectors` (waves, dimensions) of a lattice that has a geometry. They form a grid of some `shape`.

    A named lattice has those that fit its size, over one period of S(q). With several sites in a cell, that period
    spans several Brillouin zones. A graph has a box whose step is set by its extent.
    """

    def __init__(self, lattice: Lattice) -> None:
        self._phases = None
        positions = lattice.positions
        if lattice.kind == "graph":
            spacing = scipy.spatial.KDTree(positions).query(positions, 2)[0][:, 1].min()
            extents = np.ptp(positions, axis=0)
            dimensions = max(1, int(np.count_nonzero(extents)))
            reach = (1 if dimensions == 1 else 2) * np.pi / spacing
            most = _MOST_WAVES_OF_A_GRAPH ** (1 / dimensions) // 2
            counts = np.minimum(np.ceil(reach * (extents + spacing) / (2 * np.pi) - 1e-9), most).astype(int)
            axes = [np.arange(1 - n, n + 1) * reach / n if wide else [0.0] for n, wide in zip(counts, extents)]  # noqa: B905
            self.shape = tuple(map(len, axes))
            self.vectors = np.array(list(product(*axes)))
            self._phases = np.exp(1j * positions @ self.vectors.T).astype(np.complex64) / math.sqrt(lattice.sites)
            return
        in_cells = positions @ np.linalg.inv(lattice.basis)
        zones = next(n for n in range(1, 7) if np.allclose(n * in_cells, np.round(n * in_cells)))
        self.shape = tuple(zones * length for length in lattice.shape)
        self._places = np.ravel_multi_index(tuple(np.round(zones * in_cells).astype(int).T), self.shape, mode="wrap")
        self.vectors = (
            shortest_waves(np.indices(self.shape).reshape(len(self.shape), -1).T / self.shape, lattice) * zones
        )

    def power(self, spins: np.ndarray) -> np.ndarray:
        """|Σ_j e^(iq·r_j) z_j|²/N for each row of `spins`, shaped (samples, waves)."""
        if self._phases is not None:
            return np.asarray(abs(spins @ self._phases) ** 2)
        grid = spins
        if math.prod(self.shape) > spins.shape[1]:
            grid = np.zeros((len(spins), math.prod(self.shape)), spins.dtype)
            grid[:, self._places] = spins
        return np.asarray(abs(fourier_transform(grid, self.shape)).reshape(len(spins), -1) ** 2 / spins.shape[1])

    def neighbours(self, wave: int) -> list[int]:
        """The waves one step to either side of `wave`, along the first of the longest axes."""
        axis = int(np.argmax(self.shape))
        place = np.array(np.unravel_index(wave, self.shape))
        steps = np.outer([1, -1], np.arange(len(self.shape)) == axis)
        return list(np.ravel_multi_index(tuple((place + steps).T), self.shape, mode="wrap"))


def fourier_transform(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The Fourier transform of rows of `values` over a grid, shaped (rows, *shape)."""
    return np.asarray(scipy.fft.fftn(values.reshape(-1, *shape), axes=range(1, len(shape) + 1)))


def reciprocal_basis(lattice: Lattice) -> np.ndarray:
    """The primitive vectors of the reciprocal lattice, as rows."""
    return np.asarray(2 * np.pi * np.linalg.inv(lattice.basis).T)


def shortest_waves(fractions: np.ndarray, lattice: Lattice) -> np.ndarray:
    """The wave vectors in the first Brillouin zone for `fractions` (waves, dimensions) of the reciprocal basis."""
    images = np.array(list(product((1, 0, -1), repeat=len(lattice.shape))))  # Of equals, +π comes before -π.
    vectors = (fractions + images[:, None]) @ reciprocal_basis(lattice)
    return np.asarray(vectors[np.linalg.norm(vectors, axis=2).round(9).argmin(axis=0), np.arange(len(fractions))])


def bonds_by_cell(lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each kind of bond in each cell of a named lattice, (2, kinds, cells), and which of them exist."""
    first, second, steps, _ = map(np.array, zip(*UNIT_CELLS[lattice.kind].bonds, strict=True))
    within = lattice.sites_per_cell
    far_cells = lattice.cells[::within] + steps[:, None]
    exists = lattice.periodic | ((far_cells >= 0) & (far_cells < lattice.shape)).all(axis=2)
    far = np.ravel_multi_index(tuple(np.moveaxis(far_cells, 2, 0)), lattice.shape, mode="wrap")
    ends = np.stack([np.arange(0, lattice.sites, within) + first[:, None], within * far + second[:, None]])
    return ends, exists & (ends[0] != ends[1])


def bond_vectors(lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """The nearest-neighbour bonds (bonds, 2), or the edges of a graph, and the vector from first to second site."""
    positions = lattice.positions
    if lattice.kind == "graph":
        return lattice.edges, positions[lattice.edges[:, 1]] - positions[lattice.edges[:, 0]]
    cell = UNIT_CELLS[lattice.kind]
    offsets = np.array(cell.offsets)
    vectors = np.array([step @ lattice.basis + offsets[far] - offsets[near] for near, far, step, _ in cell.bonds])
    ends, exists = bonds_by_cell(lattice)
    return ends[:, exists].T, vectors[np.nonzero(exists)[0]]


def chirality(lattice: Lattice) -> Operator | None:
    """The mean of σ_i · (σ_j × σ_k) over the corners of a planar lattice, or None if it has none.

    A corner is a site i with two bonds that follow each other anticlockwise, less than 180° apart.
    """
    if not lattice.has_geometry or lattice.positions.shape[1] != 2:
        return None
    bonds, vectors = bond_vectors(lattice)
    bonds = np.vstack([bonds, bonds[:, ::-1]])
    vectors = np.vstack([vectors, -vectors])
    angles = np.arctan2(vectors[:, 1], vectors[:, 0])
    order = np.lexsort((angles, bonds[:, 0]))
    (centres, ends) = bonds[order].T
    angles = angles[order]
    following = np.arange(len(centres)) + 1
    following = np.where(np.append(centres[1:] == centres[:-1], False), following, centres.searchsorted(centres))
    is_corner = (np.sin(angles[following] - angles) > 1e-6) & (ends != ends[following])
    corners = np.column_stack([centres, ends, ends[following]])[is_corner]
    if not len(corners):
        return None
    signs = {"XYZ": 1, "YZX": 1, "ZXY": 1, "XZY": -1, "YXZ": -1, "ZYX": -1}
    return total([Operator.pauli(letters, corners, sign / len(corners)) for letters, sign in signs.items()])
