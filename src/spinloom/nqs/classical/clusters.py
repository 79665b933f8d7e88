"""Cluster moves for the classical RBM, which remove the domain walls that single flips only push around.

Strong bonds freeze as in the method of Swendsen and Wang (Phys. Rev. Lett. 58, 86). Weak bonds do not, since the
noise in a trained tail would glue all domains together; they and the biases enter a Metropolis test instead.
"""

import numpy as np

from spinloom.core.threads import kernel
from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Field
from spinloom.nqs.wavefunctions.rbm.machine import RBM

_STRONG = 0.002  # Of the largest weight.
_MOST_BONDS_PER_SPIN = 8


class ClusterMove:
    """The strong bonds of an RBM as a list, with the visible spins numbered first, and the rest as a linear map."""

    def __init__(self, rbm: RBM) -> None:
        size = abs(rbm.weights)
        most = _MOST_BONDS_PER_SPIN * (rbm.visible + rbm.hidden) // (rbm.visible if rbm.translation else 1)
        strong = size > max(_STRONG * size.max(), np.sort(size, axis=None)[-most - 1] if most < size.size else 0)
        self._weak = Couplings(rbm.with_weights(np.where(strong, 0, rbm.weights)))
        self._weight = rbm.weights[strong]
        if rbm.translation:  # Hidden spin j of a filter meets visible spin j + d.
            filters, *offsets = np.nonzero(strong)
            shape = size.shape[1:]
            cells = np.indices(shape).reshape(len(shape), 1, -1) + np.array(offsets)[:, :, None]
            visible = np.ravel_multi_index(tuple(cells), shape, mode="wrap")
            hidden = filters[:, None] * rbm.visible + np.arange(rbm.visible)
        else:
            visible, hidden = (index[:, None] for index in np.nonzero(strong))
        self._ends = np.stack([visible, rbm.visible + hidden], axis=2).astype(np.uint32)

    def apply(self, visible: np.ndarray, hidden: np.ndarray, beta: np.ndarray, rng: np.random.Generator) -> None:
        """Offer one move to each chain, in place."""
        moved = np.hstack([visible, hidden])
        _flip_clusters(moved, self._ends, self._weight, beta, rng)
        new_visible, new_hidden = np.hsplit(moved, [visible.shape[1]])
        cost = energy(self._weak, new_visible, new_hidden) - energy(self._weak, visible, hidden)
        accepted = beta * cost < rng.standard_exponential(len(beta))
        visible[accepted] = new_visible[accepted]
        hidden[accepted] = new_hidden[accepted]


def energy(couplings: Couplings, visible: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """E = -a·s - s W h - b·h for each row."""
    rbm = couplings.rbm
    result: np.ndarray = -np.vecdot(couplings.to_hidden(Field(visible)), hidden) - visible @ rbm.a - hidden @ rbm.b
    return result


@kernel
def _root(parent: np.ndarray, spin: np.uint32) -> np.uint32:
    while parent[spin] != spin:
        parent[spin] = parent[parent[spin]]
        spin = parent[spin]
    return spin


@kernel
def _flip_clusters(
    chains: np.ndarray, ends: np.ndarray, weight: np.ndarray, beta: np.ndarray, rng: np.random.Generator
) -> None:
    """Freeze each satisfied bond with probability 1 - e^(-2β|W|), and flip half of the clusters above a random size.

    `ends` is (weights, bonds of that weight, 2).
    """
    count = chains.shape[1]
    parent = np.empty(count, np.uint32)
    size = np.empty(count, np.float32)
    for row in range(len(chains)):
        spins = chains[row]
        scale = count ** rng.random()
        for n in range(count):
            parent[n] = n
            size[n] = 0
        for k in range(weight.size):
            chance = -np.expm1(-2 * beta[row] * abs(weight[k]))
            for bond in range(ends.shape[1]):
                i, j = ends[k, bond, 0], ends[k, bond, 1]
                if (rng.random() < chance) & (weight[k] * spins[i] * spins[j] > 0):
                    i, j = _root(parent, i), _root(parent, j)
                    parent[max(i, j)] = min(i, j)  # So a parent never stands after its child.
        for n in range(count):
            parent[n] = parent[parent[n]]
            size[parent[n]] += 1
        for n in range(count):
            if parent[n] == n:  # From here on, a root's entry is the sign of its cluster.
                size[n] = -1 if rng.random() < min(0.5, size[n] / scale) else 1
            spins[n] *= size[parent[n]]
