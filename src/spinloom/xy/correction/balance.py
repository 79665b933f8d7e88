"""The balance of torques on each spin at rest, Σ a sin(θ_source - θ) + torque = 0, as a problem in least squares."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import cg

from spinloom.core.limits import check_memory
from spinloom.xy.machine.device import Device


class Neighbourhood(NamedTuple):
    """The couplings that one working spin feels."""

    spin: int
    sources: np.ndarray
    couplings: np.ndarray  # Their places in the graph's arrays.
    share: np.ndarray  # The drive of each is -J times this.

    def levers(self, spins: np.ndarray, direction: np.ndarray, strength: np.ndarray) -> np.ndarray:
        """What a unit of each J does to the logarithm of the drive, shaped (samples, couplings).

        The imaginary part is the turn of the spin, and the real part the relative growth of its drive.

        Args:
            spins: e^{iθ} of all spins, shaped (spins, samples).
            direction: e^{iθ} that the spin's drive has in each sample.
            strength: The size of that drive.
        """
        return np.asarray(-self.share * (spins[self.sources] * (direction.conj() / strength)).T)

    def field(self, spins: np.ndarray, coupling: np.ndarray) -> np.ndarray:
        """The drive in each sample of `spins`, shaped (spins, samples), under this `coupling` from each source."""
        return np.asarray(-(self.share * coupling) @ spins[self.sources])


def neighbourhoods(device: Device) -> list[Neighbourhood]:
    """One for each working spin of a `device`, with its back-action."""
    graph = device.graph
    feeler, source = graph.target, graph.source
    coupling = np.arange(graph.couplings)
    share = np.ones(graph.couplings)
    if not device.is_one_way:
        feeler, source = np.append(feeler, source), np.append(source, feeler)
        coupling = np.tile(coupling, 2)
        share = np.append(share, device.backward_share)
    order = np.argsort(feeler, kind="stable")
    starts = np.searchsorted(feeler[order], np.arange(graph.n_spins + 1))
    sizes = np.diff(starts)[graph.working_spin].astype(float) ** 2
    held = sizes.max(initial=0) if device.is_one_way else sizes.sum()
    check_memory("the equations of this graph's spins", 64 * held, "Use a graph with a smaller fan-in.")
    edges = ((spin, order[starts[spin] : starts[spin + 1]]) for spin in graph.working_spin.tolist())
    return [Neighbourhood(spin, source[own], coupling[own], share[own]) for spin, own in edges]


class Equations(NamedTuple):
    """matrix @ x[unknowns] = values, in units in which each error, and each unknown before the fit, has variance 1."""

    unknowns: np.ndarray
    matrix: np.ndarray
    values: np.ndarray


def covariance(matrix: np.ndarray) -> np.ndarray:
    """(1 + AᵀA)⁻¹ for the `matrix` A of some `Equations`. Tiny margins would ruin a Cholesky factor of that sum."""
    identity = np.eye(matrix.shape[1])
    gram = matrix.T @ matrix
    if np.trace(gram) < 1e12:
        return np.asarray(linalg.cho_solve(linalg.cho_factor(identity + gram), identity))
    inverse = linalg.solve_triangular(np.linalg.qr(np.vstack([matrix, identity]), "r"), identity)
    return np.asarray(inverse @ inverse.T)


def solve(blocks: Iterable[Equations], count: int, overlap: bool) -> tuple[np.ndarray, np.ndarray]:
    """The most probable unknowns, given the equations of each spin.

    Args:
        blocks: The equations.
        count: Of all unknowns.
        overlap: Whether two blocks may share an unknown, as the two ends of a reciprocal link do.

    Returns:
        The unknowns, and the share of the variance of each that is left, by the block that knows it best.
    """
    solution = np.zeros(count)
    doubt = np.ones(count)
    kept = []
    for block in blocks:
        inverse = covariance(block.matrix)
        projected = block.matrix.T @ block.values
        solution[block.unknowns] = inverse @ projected
        doubt[block.unknowns] = np.minimum(doubt[block.unknowns], inverse.diagonal())
        if overlap:
            kept.append((block.unknowns, block.matrix.T @ block.matrix, projected))
    return (_jointly(kept, count) if kept else solution), doubt


def _jointly(blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    """Solve (1 + Σ AᵀA) x = Σ Aᵀb by conjugate gradients, with the inverse of each block's part as preconditioner."""
    diagonal = np.ones(count)
    right = np.zeros(count)
    for unknowns, gram, projected in blocks:
        diagonal[unknowns] += gram.diagonal()
        right[unknowns] += projected
    parts = (gram + np.diag(diagonal[unknowns] - gram.diagonal()) for unknowns, gram, _ in blocks)
    pairs = tuple(np.hstack([(np.repeat(each, len(each)), np.tile(each, len(each))) for each, _, _ in blocks]))
    grams, inverses = (
        sparse.csr_array((np.hstack([matrix.ravel() for matrix in matrices]), pairs), (count, count))
        for matrices in ([gram for _, gram, _ in blocks], map(np.linalg.inv, parts))
    )
    return np.asarray(cg(grams + sparse.eye_array(count), right, rtol=1e-10, maxiter=5000, M=inverses)[0])
