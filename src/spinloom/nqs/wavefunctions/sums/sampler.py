"""Samples of a projected sum, drawn from the mixture of its terms, p(s) = Σ_k |term_k(s)|².

A chain walks under one term, which is as many times cheaper as there are terms, and draws a new term wherever it is
measured. The weight |Ψ|²/p is at most the number of terms, and keeps the local energy finite at the nodes of Ψ.
"""

import numpy as np

from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.blur import Blur
from spinloom.nqs.wavefunctions.chains import Block
from spinloom.nqs.wavefunctions.metropolis import PairTables, UnitTables, metropolis
from spinloom.nqs.wavefunctions.protocol import Draws
from spinloom.nqs.wavefunctions.sums import network_walk
from spinloom.nqs.wavefunctions.sums.projected import Evaluation, Projected

_CANCELLED = 1e-16  # A smaller weight is the rounding of a sum that vanishes.
_DOUBTFUL = 1e-5  # Of a weight in single precision.
_OUTLIER = 12  # Median deviations.
_OPERATIONS_PER_BLOCK = 4e8  # Some milliseconds.
_CHAINS_OF_NETWORK = 2048  # PyTorch wants large batches, and shares each among its own threads.
_TERMS_PER_SWEEP = 32  # Measuring so many costs several times as much as offering each spin one move.


def proposals_per_site(terms: int) -> int:
    """The dearer a measurement is, the longer it pays to walk before it."""
    return min(8, max(3, terms // _TERMS_PER_SWEEP))


class MixtureSampler:
    """Each chain keeps the number of its term."""

    def __init__(self, hamiltonian: Hamiltonian, projected: Projected, *, for_gradient: bool = False) -> None:
        self.hamiltonian = hamiltonian
        self.wave_function = projected
        chains = _OPERATIONS_PER_BLOCK / projected.operations(len(hamiltonian.connections.moves) / 2)
        self.chains_per_block = _CHAINS_OF_NETWORK if projected.network else min(256, max(4, chains))
        self._for_gradient = for_gradient
        self._blur = Blur.if_needed(hamiltonian)
        self._moves = projected.sector.proposals(hamiltonian.connections)
        tables = [evaluator.tables for evaluator in projected.evaluators]
        self._units = next((each for each in tables if isinstance(each, UnitTables)), None)
        self._pairs = next((each for each in tables if isinstance(each, PairTables)), None)

    def sample(self, block: Block, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        spins = self._walk(block, sweeps)
        links = self.hamiltonian.connections.links(spins)[0] if self._blur else Links.none(spins)
        return spins, self._measure(block, spins, links)[1]

    def draw(self, block: Block, sweeps: int) -> Draws:
        connections = self.hamiltonian.connections
        energies, all_weights, rows, all_spins = [], [], [], []
        for _ in range(sweeps):
            spins = self._walk(block, 1)
            links, elements = connections.links(spins)
            found, weights = self._measure(block, spins, links, self._for_gradient)
            local = self._local_energies(spins, links, elements, found)
            with np.errstate(all="ignore"):
                derivatives = [each / found.values[:, None] for each in found.derivatives]
                lost = (weights == 0) | ~np.isfinite(local + sum(each.sum(axis=1) for each in derivatives))
            if self._for_gradient and self._pairs and not lost.all():
                lost[~lost] = self._spoilt_by_rounding(spins[~lost], local[~lost], weights[~lost])
            for values in (weights, local, *derivatives):
                values[lost] = 0
            energies.append(local)
            all_weights.append(weights)
            all_spins.append(spins)
            rows.append(
                tuple(each.astype(np.complex64 if np.iscomplexobj(each) else np.float32) for each in derivatives)
            )
        return Draws(np.array(energies), np.array(all_weights), rows, np.array(all_spins))

    def _local_energies(self, spins: np.ndarray, links: Links, elements: np.ndarray, found: Evaluation) -> np.ndarray:
        with np.errstate(all="ignore"):
            off_diagonal = links.sums(elements * found.moved) / found.values
        return np.asarray(self.hamiltonian.connections.diagonal(spins) + off_diagonal)

    def _spoilt_by_rounding(self, spins: np.ndarray, energies: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """In single precision a tiny pivot ruins one sample in thousands, and a vanishing sum leaves a trace.

        So an outlier, or a sample with next to no weight, is kept only if double precision confirms it.
        """
        distances = abs(energies - np.median(energies.real))
        weighted = np.sqrt(weights) * distances
        spoilt: np.ndarray = (weighted > _OUTLIER * np.median(weighted)) | (weights < _DOUBTFUL)
        if spoilt.any():
            links, elements = self.hamiltonian.connections.links(spins[spoilt])
            found = self.wave_function.evaluate(spins[spoilt], links)
            errors = abs(self._local_energies(spins[spoilt], links, elements, found) - energies[spoilt])
            spoilt[spoilt] = ~((errors <= distances[spoilt] / 4) & (abs(found.values) ** 2 > _CANCELLED))
        return spoilt

    def _walk(self, block: Block, sweeps: int) -> np.ndarray:
        """Advance the chains under their terms, and return the configurations to measure."""
        projected = self.wave_function
        terms = projected.terms
        if block.kept is None:
            block.kept = self._chosen_terms(block, projected.evaluate(block.spins, Links.none(block.spins)))
        images = terms.images(block.spins, block.kept)
        shape = (len(images), proposals_per_site(terms.count) * projected.sites, 2)
        only_swaps = projected.sector.magnetisation is not None
        if projected.network:
            network_walk.walk(
                projected.network, self._units, self._pairs, images, self._moves, only_swaps, block, sweeps
            )
        else:
            for _ in range(sweeps):
                random = block.random(int(np.prod(shape))).reshape(shape)
                metropolis(images, terms.copies[block.kept], self._moves, only_swaps, random, self._units, self._pairs)
        block.spins = terms.originals(images, block.kept)
        return self._blur.applied(block, block.spins) if self._blur else block.spins

    def _measure(
        self, block: Block, spins: np.ndarray, links: Links, for_gradient: bool = False
    ) -> tuple[Evaluation, np.ndarray]:
        """Evaluate all terms, and weigh the samples. Chains that are measured where they stand draw a new term."""
        found = self.wave_function.evaluate(spins, links, for_gradient=for_gradient)
        weights = abs(found.values) ** 2
        weights[~(weights > _CANCELLED)] = 0
        chosen = self._chosen_terms(block, found)
        if self._blur:
            weights *= np.nan_to_num(self._blur.weights(np.diff(links.starts), links.sums(found.moved_densities)))
            chosen = np.where((spins == block.spins).all(axis=1), chosen, block.kept)  # type: ignore[arg-type]
        block.kept = chosen
        return found, weights

    def _chosen_terms(self, block: Block, found: Evaluation) -> np.ndarray:
        thresholds = block.uniform(len(found.shares))[:, None]
        return np.asarray((found.shares.cumsum(axis=1) > thresholds).argmax(axis=1))
