"""A dense RBM whose weights repeat with a cell of two or three sites.

It has a few hundred parameters where the free one has thousands, so it trains many times faster and with less noise.
Unlike one filter for all sites, it can still pair sites up, as the best RBMs of frustrated magnets do.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from spinloom.nqs.montecarlo.couplings import Samples
from spinloom.nqs.optimisation.coordinates import Rows, beyond_saturation, joined
from spinloom.nqs.optimisation.jacobian import Jacobian, StoredJacobian
from spinloom.nqs.rbm import RBM
from spinloom.nqs.system.lattice import Lattice


def cell_translations(lattice: Lattice) -> list[np.ndarray]:
    """Each group of translations that leaves two or three kinds of site, as permutations (translations, sites).

    Such a group holds the steps r with q·r = 0 modulo 2 or 3, for a wave vector q that fits the lattice.
    """
    cells, groups = lattice.cells, []
    for kinds in (2, 3):
        for wave in itertools.product(range(kinds), repeat=len(lattice.shape)):
            leads_with_one = next(filter(None, wave), 0) == 1  # q and 2q give one group.
            if leads_with_one and not (np.multiply(wave, lattice.shape) % kinds).any():
                moved = cells[cells @ wave % kinds == 0, None] + cells
                groups.append(np.ravel_multi_index(tuple(moved.T), lattice.shape, mode="wrap").T)
    return groups


class CellCoordinates:
    """The hidden units of `rbm` that sit in the first cell, each repeated by all the `translations`. Biases stay."""

    biases = False

    def __init__(self, rbm: RBM, translations: np.ndarray) -> None:
        self._translations, self.weight_per_unit = translations, 1 / math.sqrt(len(translations))
        in_first_cell = translations.min(axis=0) == np.arange(rbm.visible)
        self._filters = rbm.weights[:, np.resize(in_first_cell, rbm.hidden)].T
        self._sources = translations.argsort(axis=1)
        self.size = self._filters.size
        self.origin = rbm.with_weights(self._repeated(self._filters))

    def rows(self, samples: Samples) -> Rows:
        """∂ log Ψ/∂w_fi = Σ_g t_fg s_g(i), as one real product for each sample."""
        spins, tanh = samples.spins.values.astype(np.float32), samples.tanh.values.astype(np.complex64)
        tanh = np.ascontiguousarray(tanh.reshape(len(tanh), len(self._filters), -1).mT) * self.weight_per_unit
        products = (spins[:, self._translations].mT @ tanh.view(np.float32)).view(np.complex64)
        return (products.reshape(len(spins), -1),)

    def jacobian(self, rows: Sequence[Rows]) -> Jacobian:
        return StoredJacobian(joined([part for (part,) in rows]))

    def excess(self, position: np.ndarray) -> np.ndarray:
        return np.asarray(beyond_saturation(self._moved(position)).T.ravel() / self.weight_per_unit)

    def rbm(self, position: np.ndarray) -> RBM:
        return self.origin.with_weights(self._repeated(self._moved(position)))

    def _moved(self, position: np.ndarray) -> np.ndarray:
        return np.asarray(self._filters + self.weight_per_unit * position.reshape(-1, len(self._filters)).T)

    def _repeated(self, filters: np.ndarray) -> np.ndarray:
        """W[g(i), (f, g)] = w_fi."""
        return np.ascontiguousarray(filters[:, self._sources].reshape(-1, filters.shape[1]).T)
