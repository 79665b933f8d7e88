"""A PyTorch module as a factor of a projected sum, ψ(s) = Π_{i in sign_sites} s_i · exp(module(s)).

Running the module is all of the cost, so it sees no configuration twice: terms that its own symmetry makes equal are
evaluated once, and so are the configurations that several links lead to.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.threads import pieces
from spinloom.nqs.system.connections import Links, moved
from spinloom.nqs.wavefunctions.sums.terms import Product, Terms

if TYPE_CHECKING:
    from spinloom.nqs.wavefunctions.module_runner import ModuleRunner

_LOG_RANGE = 300.0  # A term further below the largest is raised to this, so that its ratios stay finite.
_SPINS_AT_ONCE = 2**22
_PASSES_PER_GRADIENT = 5  # Its cost, in forward passes.
_OPERATIONS_PER_ENTRY = 100  # For one ratio of one term, which is gathered and summed.
_USUAL_SAMPLES = 256  # Of a step. They share the configurations that they lead to.


class WrongNetworkError(InputError):
    """Saved weights came without the module that they belong to."""


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """The module of a `runner` at real `parameters` shaped (1, ·), times the spins on the mask `sign_sites`."""

    runner: "ModuleRunner"
    parameters: np.ndarray
    sign_sites: np.ndarray
    gradient_cost = 1.0

    @classmethod
    def of(cls, module: Any, probes: np.ndarray) -> "Network":
        """A copy of a `torch.nn.Module`, without signs. It is checked on the spins `probes`, shaped (rows, sites)."""
        from spinloom.nqs.wavefunctions.module_runner import ModuleRunner

        runner = ModuleRunner(module, probes)
        return cls(runner, runner.first_parameters[None], np.zeros(probes.shape[1], bool))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], module: Any) -> "Network":
        """Undo `arrays`, given a `module` of the same definition. Its own weights do not matter."""
        name = str(arrays["name"])
        if module is None:
            raise WrongNetworkError(
                f"This state holds the weights of a PyTorch network, but not its code. Open it in Python, with "
                f"nqs.State.load(path, network={name}(...))."
            )
        try:
            runner = cls.of(module, arrays["probes"]).runner
        except InputError as error:
            raise WrongNetworkError(str(error)) from error
        if runner.layout != str(arrays["layout"]):
            raise WrongNetworkError(
                f"Expected the {name} that was trained, with {arrays['layout']}; got one with {runner.layout}."
            )
        runner.set_constants(arrays["constants"])
        network = cls(runner, arrays["parameters"], arrays["sign_sites"].astype(bool))
        if not runner.agree(network.log_values(runner.probes), arrays["probe_values"]):
            raise WrongNetworkError(
                f"Expected the {name} that was trained; this one has its shapes, but computes another log Ψ from its "
                "weights. Has its code changed, or does it keep a random tensor that is not a buffer?"
            )
        return network

    def arrays(self) -> dict[str, Any]:
        """All its numbers, and a few of its values by which to know the module again."""
        runner = self.runner
        return {
            "name": runner.name,
            "layout": runner.layout,
            "parameters": self.parameters,
            "constants": runner.constants,
            "sign_sites": self.sign_sites,
            "probes": runner.probes,
            "probe_values": self.log_values(runner.probes),
        }

    @property
    def is_complex(self) -> bool:
        """Whether log ψ is."""
        return self.runner.is_complex

    def module(self) -> Any:
        """A new copy of the module, with these weights."""
        return self.runner.module_with(self.parameters[0])

    def log_values(self, spins: np.ndarray) -> np.ndarray:
        """What the module gives for the rows of `spins`, which leaves out the signs."""
        return self.runner.log_values(self.parameters[0], spins)

    def with_parameters(self, parameters: np.ndarray) -> "Network":
        """The same module at other `parameters`, shaped (1, ·)."""
        return replace(self, parameters=parameters)

    def evaluator(self, terms: Terms) -> "NetworkEvaluator":
        """Made ready for the `terms` of one sum."""
        return NetworkEvaluator(self, terms)

    def operations(self, links: float) -> float:
        """The multiply-adds for one term with so many `links`, beside those that `module_operations` counts."""
        return _OPERATIONS_PER_ENTRY * links

    def module_operations(self, terms: Terms, links: float, configurations: int) -> float:
        """For all `terms` of one sample with so many `links`, in a sector of so many `configurations`."""
        distinct = len(_distinct_terms(self.runner, terms).firsts)
        linked = min(distinct * (1 + links), min(configurations, 2**63) / _USUAL_SAMPLES)
        gradient = distinct * _PASSES_PER_GRADIENT * (2 if self.is_complex else 1)
        return self.runner.operations * (len(self.sign_sites) + linked + gradient)

    def __repr__(self) -> str:
        return f"{self.runner.name} of {self.parameters.size:,} parameters"


class NetworkEvaluator:
    """A `network` under the `terms` of one sum. It comes first among the factors."""

    tables = None  # No compiled walk knows it.

    def __init__(self, network: Network, terms: Terms) -> None:
        self._network = network
        self._terms = terms
        self._distinct = _distinct_terms(network.runner, terms)
        # Whether each site of s, and the phantom site, is a sign site of each term.
        self._is_signed = np.pad(network.sign_sites[terms.inverses].T, ((0, 1), (0, 0)))

    def multiply(self, spins: np.ndarray, links: Links, values: np.ndarray, for_gradient: bool) -> Product:
        """As `Evaluator.multiply`. Each sample gets the size of its largest term as its unit."""
        terms = self._terms
        firsts, columns, _ = self._distinct
        images = spins.astype(np.int8)[:, terms.permutations[firsts]] * terms.signs[firsts, None].astype(np.int8)
        own, after = self._logarithms(spins, images, links)
        log_units = own.real.max(axis=1)
        own = own + np.maximum(0, log_units[:, None] - _LOG_RANGE - own.real)
        downs = (spins < 0) @ self._is_signed[:-1].astype(np.float32)
        signs = (1 - 2 * (downs % 2)) * terms.signs ** int(self._network.sign_sites.sum())
        values = values * signs * np.exp(own - log_units[:, None]).take(columns, axis=1)
        ratios = np.exp(after - own[links.samples]).take(columns, axis=1)
        if self._is_signed.any():
            ratios *= np.where(self._is_signed[links.moves].sum(axis=1) % 2, np.int8(-1), np.int8(1))[links.chosen]
        return Product(values, ratios, lambda final: self._derivatives(images, final), log_units)

    def _logarithms(self, spins: np.ndarray, images: np.ndarray, links: Links) -> tuple[np.ndarray, np.ndarray]:
        """The module's values for the distinct terms: of each sample, and after each link."""
        firsts, _, words = self._distinct
        samples, sites = spins.shape
        # Each sample is its own first link, by a move of the phantom site alone.
        origins = np.append(np.arange(samples), links.samples)
        moves = np.vstack([np.full((samples, links.moves.shape[1]), sites), links.moves[links.chosen]])
        keys = np.bitwise_xor.reduce(np.where(images < 0, _site_words(sites), 0), axis=2)[origins]
        for column in moves.T:
            keys ^= words[column]
        _, places, copies = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        renamed = np.pad(self._terms.inverses[firsts], ((0, 0), (0, 1)), constant_values=sites)
        found = []
        for part in pieces(len(places), max(1, _SPINS_AT_ONCE // sites)):
            link, term = np.divmod(places[part], len(firsts))
            rows = moved(images[origins[link], term], renamed[term[:, None], moves[link]])
            found.append(self._network.log_values(rows))
        logarithms = np.concatenate(found)[copies].reshape(keys.shape)
        return logarithms[:samples], logarithms[samples:]

    def _derivatives(self, images: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The weights of each sample are scaled into the range of the module's precision."""
        network = self._network
        firsts, columns, _ = self._distinct
        weights = np.nan_to_num(values @ (columns[:, None] == np.arange(len(firsts))), posinf=0, neginf=0)
        sizes = abs(weights).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        return np.asarray(sizes * network.runner.derivatives(network.parameters[0], images, weights / sizes))


class _Distinct(NamedTuple):
    """The `firsts` of the terms on which a module differs, and for each term its place among those, in `columns`.

    `words` (sites + 1, firsts) holds what flipping each site of s does to the key of each of their images.
    """

    firsts: np.ndarray
    columns: np.ndarray
    words: np.ndarray


@lru_cache(maxsize=4)
def _site_words(sites: int) -> np.ndarray:
    """A configuration's key is the XOR of these over its down sites (Zobrist). Two share one with a chance of 2⁻⁶⁴."""
    return np.random.default_rng(0).integers(2**64, size=sites, dtype=np.uint64)


@lru_cache(maxsize=64)
def _distinct_terms(runner: "ModuleRunner", terms: Terms) -> _Distinct:
    """A convolutional network gives all translations of a configuration one value, whatever its weights."""
    alike = _first_alike(runner, terms) if terms.order > 1 else np.zeros(1, int)
    firsts, columns = np.unique(np.resize(alike, terms.count), return_inverse=True)
    words = _site_words(terms.inverses.shape[1])[terms.inverses[firsts].T]
    return _Distinct(firsts, columns, np.pad(words, ((0, 1), (0, 0))))


def _first_alike(runner: "ModuleRunner", terms: Terms) -> np.ndarray:
    """For each symmetry, the first that gives the same values on all probes. In doubt, that is itself.

    The weights are random and none is small, since a layer that starts at 0 would hide that it breaks a symmetry.
    """
    order = terms.order
    first = runner.first_parameters
    generic = np.copysign(abs(first) + 0.05, first) * np.random.default_rng(0).uniform(0.5, 1.5, len(first))
    images = runner.probes[:, terms.permutations[:order]] * terms.signs[:order, None]
    try:
        values = runner.log_values(generic, images.reshape(-1, images.shape[2])).reshape(-1, order)
    except InputError:
        return np.arange(order)
    tolerance = runner.rounding * abs(values).max()
    if values[:, 0].std() <= 100 * tolerance:
        return np.arange(order)
    alike = np.full(order, -1)
    for term in range(order):
        if alike[term] < 0:
            alike[(alike < 0) & (abs(values - values[:, [term]]) <= tolerance).all(axis=0)] = term
    return alike
