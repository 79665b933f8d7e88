"""The projection of a wave function onto a symmetry sector, Ψ(s) = Σ_g χ_g* ψ(gs) (Nomura, arXiv:2009.14777).

ψ has no symmetry of its own. It is a sum of copies, and each copy a product of factors.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel, pieces
from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.protocol import Sampler, WaveFunction
from spinloom.nqs.wavefunctions.sums.network import Network
from spinloom.nqs.wavefunctions.sums.terms import Evaluator, Factor, Terms

_NUMBERS_AT_ONCE = 2**19  # Samples × links × terms. They should stay in cache from one kernel to the next.
_COMPLEX_NUMBERS_AT_ONCE = 2**17
_NUMBERS_FOR_NETWORK = 2**22  # The more samples it sees at once, the more of their configurations coincide.
_FEWEST_AT_ONCE = 4  # Samples that share one pass through the tables.


class Evaluation(NamedTuple):
    """A block of samples, each in its own unit e^`log_units`, in which Σ_k |term_k|² = 1.

    `values` holds Ψ, and `shares` each |term_k|², shaped (samples, terms). For each link, `moved` holds Ψ after it and
    `moved_densities` Σ_k |term_k|². `derivatives` holds ∂Ψ for each factor, shaped (samples, parameters).
    """

    log_units: np.ndarray
    values: np.ndarray
    shares: np.ndarray
    moved: np.ndarray
    moved_densities: np.ndarray
    derivatives: tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Projected:
    """One or two `factors`, projected onto a `character` within a `sector`. A network is first, and pairs are last."""

    factors: tuple[Factor, ...]
    character: Character
    sector: Sector

    @property
    def sites(self) -> int:
        return int(self.character.permutations.shape[1])

    @property
    def copies(self) -> int:
        return len(self.factors[0].parameters)

    @property
    def is_complex(self) -> bool:
        arrays = [self.character.values, *(factor.parameters for factor in self.factors)]
        return any(map(np.iscomplexobj, arrays)) or bool(self.network and self.network.is_complex)

    @property
    def network(self) -> Network | None:
        return self.factors[0] if isinstance(self.factors[0], Network) else None

    def operations(self, links: float, *, for_gradient: bool = False) -> float:
        """The multiply-adds for a sample that has so many `links`."""
        of_term = (each.operations(links) * (each.gradient_cost if for_gradient else 1) for each in self.factors)
        operations = self.terms.count * sum(of_term)
        if self.network:
            operations += self.network.module_operations(self.terms, links, self.sector.size(self.sites))
        return operations

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.character, self.copies)

    @cached_property
    def evaluators(self) -> list[Evaluator]:
        return [factor.evaluator(self.terms) for factor in self.factors]

    def log_values(self, spins: np.ndarray) -> np.ndarray:
        found = self.evaluate(spins, Links.none(spins))
        with np.errstate(divide="ignore"):
            return np.asarray(found.log_units + np.log(found.values.astype(complex)))

    def ratios(self, spins: np.ndarray, links: Links) -> np.ndarray:
        found = self.evaluate(spins, links)
        return np.asarray(found.moved / np.where(found.values == 0, np.inf, found.values)[links.samples])

    def sampler(self, hamiltonian: Hamiltonian) -> Sampler:
        from spinloom.nqs.wavefunctions.sums.sampler import MixtureSampler

        return MixtureSampler(hamiltonian, self)

    def evaluate(self, spins: np.ndarray, links: Links, *, for_gradient: bool = False) -> Evaluation:
        """All that the terms give for the rows of `spins` and their `links`."""
        spins = np.ascontiguousarray(spins, np.float32)
        numbers = self.terms.count * max(self.sites, len(links.chosen) // len(spins))
        at_once = _COMPLEX_NUMBERS_AT_ONCE if np.iscomplexobj(self.factors[0].parameters) else _NUMBERS_AT_ONCE
        at_once = _NUMBERS_FOR_NETWORK if self.network else at_once
        parts = pieces(len(spins), max(_FEWEST_AT_ONCE, at_once // numbers))
        with np.errstate(all="ignore"):  # The sampler gives no weight to what is not finite.
            found = [self._evaluate(spins[part], links.part(part), for_gradient) for part in parts]
        if len(found) == 1:
            return found[0]
        *plain, derivatives = zip(*found, strict=True)
        log_units, values, shares, moved, densities = map(np.concatenate, plain)
        by_factor = tuple(map(np.concatenate, zip(*derivatives, strict=True)))
        return Evaluation(log_units, values, shares, moved, densities, by_factor)

    def _evaluate(self, spins: np.ndarray, links: Links, for_gradient: bool) -> Evaluation:
        values = np.tile(self.terms.coefficients, (len(spins), 1))
        ratios, derive = [], []
        log_units = np.zeros(len(spins))
        for evaluator in self.evaluators:
            values, own_ratios, own_derivatives, own_units = evaluator.multiply(spins, links, values, for_gradient)
            log_units += own_units
            ratios.append(own_ratios)
            derive.append(own_derivatives)
        scaled, shares, units = _normalised(values)
        moved, densities = _moved(scaled, links.starts, ratios[0], ratios[1] if len(ratios) > 1 else None)
        derivatives = tuple(each(values) / units[:, None] for each in derive) if for_gradient else ()
        return Evaluation(log_units + np.log(units), scaled.sum(axis=1), shares, moved, densities, derivatives)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Its tables are quicker to build again than to send."""
        return Projected, (self.factors, self.character, self.sector)

    def __repr__(self) -> str:
        product = " × ".join(map(repr, self.factors))
        traits = [product if self.copies == 1 else f"{self.copies} × ({product})", repr(self.character)]
        return ", ".join(traits if self.sector.is_free else [*traits, str(self.sector)])


def network_of(wave_function: WaveFunction) -> Network | None:
    """The PyTorch factor of a `wave_function`, if it has one."""
    return wave_function.network if isinstance(wave_function, Projected) else None


@kernel
def _normalised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row over its length, the squares of that, and the lengths. Scaling comes first, or squares may overflow."""
    scaled = np.empty_like(values)
    shares = np.empty(values.shape)
    lengths = np.empty(len(values))
    for sample in range(len(values)):
        size = 0.0
        for term in range(values.shape[1]):
            size += abs(values[sample, term].real) + abs(values[sample, term].imag)
        total = 0.0
        scale = 1 / size
        for term in range(values.shape[1]):
            value = values[sample, term] * scale
            scaled[sample, term] = value
            shares[sample, term] = value.real**2 + value.imag**2
            total += shares[sample, term]
        lengths[sample] = size * np.sqrt(total)
        scale = 1 / np.sqrt(total)
        for term in range(values.shape[1]):
            scaled[sample, term] *= scale
            shares[sample, term] *= scale * scale
    return scaled, shares, lengths


@kernel
def _moved(
    values: np.ndarray, starts: np.ndarray, ratios: np.ndarray, more_ratios: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the terms after each link, and the sum of their squares."""
    sums = np.empty(len(ratios), values.dtype)
    squares = np.empty(len(ratios))
    for sample in range(len(values)):
        for link in range(starts[sample], starts[sample + 1]):
            total = values[sample, 0] * 0
            square = 0.0
            for term in range(values.shape[1]):
                value = values[sample, term] * ratios[link, term]
                if more_ratios is not None:
                    value *= more_ratios[link, term]
                total += value
                square += value.real**2 + value.imag**2
            sums[link] = total
            squares[link] = square
    return sums, squares
