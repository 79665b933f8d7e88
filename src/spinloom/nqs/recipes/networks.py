"""A user's PyTorch module on the ladder: alone, projected, or times a pair product."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.limits import check_memory
from spinloom.nqs.recipes import kinds
from spinloom.nqs.recipes.kinds import First, Kind
from spinloom.nqs.recipes.ladder import Ladder
from spinloom.nqs.recipes.request import Request
from spinloom.nqs.recipes.search import FIRST_EFFORT, Search
from spinloom.nqs.recipes.starts import phase_patterns
from spinloom.nqs.recipes.trials import Bench, Trial
from spinloom.nqs.state import State
from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.training.checkpoint import Checkpoint, entry_of, remembered
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.network import Network
from spinloom.nqs.wavefunctions.sums.projected import Projected, network_of

# Layers multiply each other's changes, so a network bears far shorter steps in a weight than an RBM does.
REAL_STEPS = replace(kinds.REAL_STEPS, largest_move=0.04, largest_weight_change=0.04)
COMPLEX_STEPS = replace(REAL_STEPS, momentum=0.5)

_PROBES = 17  # Few lattices have so many sites, so a module that mixes up its axes fails on them.
_SIGN_PROBES = 64
_BYTES_PER_DERIVATIVE = 40  # In all the copies that a step makes.


def first_network(
    hamiltonian: Hamiltonian, module: Any, start: State | None, ansatz: str | None, sector: Sector | None
) -> Network | None:
    """The network that training starts from, if it has one.

    Args:
        hamiltonian: The model.
        module: The user's, or None.
        start: A saved state, whose weights replace the module's. Its network goes on even if no module is given.
        ansatz: As `train` takes it. One that has no place for a network leaves that of a start behind.
        sector: One that the user fixed.
    """
    if ansatz in ("rbm", "pairs"):
        if module is not None:
            raise InputError(f"Expected the ansatz projected or product with a network, or none; got {ansatz}.")
        return None
    saved = network_of(start.wave_function) if start else None
    if saved:
        saved = replace(saved, sign_sites=np.zeros_like(saved.sign_sites))
    if module is None:
        return saved
    if start and not saved:
        raise InputError(f"Expected a start that holds this network; got one with {start.wave_function}.")
    if saved:
        return Network.from_arrays(saved.arrays(), module)
    sector = sector or Sector(hamiltonian.sites % 2 if hamiltonian.conserves_magnetisation else None)
    network = Network.of(module, sector.random_spins(_PROBES, hamiltonian.sites, np.random.default_rng(0)))
    needed = _BYTES_PER_DERIVATIVE * FIRST_EFFORT.samples * network.parameters.size
    check_memory(f"the derivatives of {network}", needed, "Take a smaller network, or freeze some of its layers.")
    return network


def _kind(first: First, *, is_complex: bool) -> Kind:
    """A network never grows."""
    return Kind(first, COMPLEX_STEPS if is_complex else REAL_STEPS, None, grown=lambda _, same, rng: same)


def kind_for_levels(hamiltonian: Hamiltonian, module: Any) -> Kind:
    """The PyTorch `module` times a pair product, or times an RBM if the `hamiltonian` allows none.

    Alone, a convolution would have only one momentum, and a real module no nodes, so that levels would go missing.
    """
    network = first_network(hamiltonian, module, None, None, None)
    assert network is not None
    if hamiltonian.conserves_magnetisation and hamiltonian.is_real:
        partner = kinds.PAIRS
    else:
        partner = kinds.COMPLEX_UNITS if signs.has_sign_problem(hamiltonian) else kinds.REAL_UNITS

    def first(
        hamiltonian: Hamiltonian, sector: Sector, character: Character, rng: np.random.Generator
    ) -> list[WaveFunction]:
        alone = partner.first(hamiltonian, sector, character, rng)[-1]
        assert isinstance(alone, Projected)
        (factor,) = alone.factors
        return [replace(alone, factors=(network, factor.with_parameters(factor.parameters[:1])))]

    return _kind(first, is_complex=network.is_complex or partner is kinds.COMPLEX_UNITS)


def _resumed(network: Network, checkpoint: Checkpoint | None) -> Network:
    """The `network` as the run in a `checkpoint` began. A script that is run again draws other random weights."""
    if checkpoint is None:
        return network
    return Network.from_arrays(
        remembered(entry_of(checkpoint, "network"), lambda _: network.arrays()), network.module()
    )


@dataclass(frozen=True)
class NetworkSearch(Search):
    """Over the wave functions of a `network` that has no signs yet. An ansatz or a momentum projects it."""

    network: Network = field(kw_only=True)

    @cached_property
    def kinds(self) -> list[Kind]:
        """The one that the ansatz names."""

        def first(
            hamiltonian: Hamiltonian, sector: Sector, character: Character, rng: np.random.Generator
        ) -> list[WaveFunction]:
            if self.ansatz != "product":
                return [Projected((each,), character, sector) for each in self._signed_networks]
            pairs = kinds.random_pairs(hamiltonian, sector, 1, hamiltonian.is_isotropic and self.sector is None, rng)
            return [Projected((self.network, pairs), character, sector)]

        return [_kind(first, is_complex=self.network.is_complex)]

    def first_trials(self, plain: RBM | None = None) -> list[Trial]:
        """Untrained. Without an ansatz or a momentum, the network stands alone."""
        if self.ansatz or self.momentum is not None:
            return super().first_trials()
        (kind,) = self.kinds
        identity = Character.identity(self.hamiltonian.sites)
        starts = (kind.first(self.hamiltonian, sector, identity, self.bench.rng()) for sector in self._sectors(None))
        return [Trial(kind, each) for in_sector in starts for each in in_sector]

    @cached_property
    def _signed_networks(self) -> list[Network]:
        """With the signs of each classical order, such as Marshall's, unless it brings better ones of its own."""
        network = self.network
        hamiltonian = self.hamiltonian
        patterns = phase_patterns(hamiltonian, False, np.random.default_rng(0)).values()
        signed = [replace(network, sign_sites=np.cos(angles) < 0) for angles in patterns]
        if not network.is_complex:
            return signed
        own = _phase_energies(hamiltonian, network)
        losses = [_phase_energies(hamiltonian, each) - own for each in signed]
        return [network] if all(each.mean() > 3 * each.std() / np.sqrt(len(each)) for each in losses) else signed


def _phase_energies(hamiltonian: Hamiltonian, network: Network) -> np.ndarray:
    """The off-diagonal local energies of random configurations, if all amplitudes had one size."""
    sites = hamiltonian.sites
    sector = Sector(int(network.runner.probes[0].sum()) if hamiltonian.conserves_magnetisation else None)
    spins = sector.random_spins(_SIGN_PROBES, sites, np.random.default_rng(0))
    links, elements = hamiltonian.connections.links(spins)
    if not len(elements):
        return np.zeros(len(spins))
    ratios = Projected((network,), Character.identity(sites), sector).ratios(spins, links)
    return links.sums((elements * np.exp(1j * np.angle(ratios))).real)


def _ansatz_of(start: State | None) -> str | None:
    saved = start.wave_function if start else None
    if not isinstance(saved, Projected):
        return None
    return "product" if len(saved.factors) > 1 else "projected" if saved.character.order > 1 else None


def climbed(state: State, request: Request, bench: Bench) -> State:
    """The `state` with the rungs that the `bench` finds for the network of a `request`. A start keeps its form."""
    hamiltonian = state.hamiltonian
    ansatz = request.ansatz or _ansatz_of(request.start)
    request = replace(request, ansatz=ansatz)  # Which checks that it suits this model.
    assert request.network is not None
    network = _resumed(request.network, bench.checkpoint)
    search = NetworkSearch(bench, request.goal, ansatz, request.sector, request.momentum, network=network)
    ladder = Ladder(search, state.rungs, request.steps, request.samples)
    goes_on = state.rungs and ansatz == _ansatz_of(state)
    trials = [Trial(search.kinds[0], state.wave_function)] if goes_on else search.first_trials()
    state = replace(state, higher_rungs=(*state.higher_rungs, *ladder.climb(trials)))
    if not state.rungs:
        raise InputError(
            f"{search.network} has no state of {hamiltonian} with that magnetisation and momentum. "
            "A network that is the same on all translations has only one momentum."
        )
    best = state.wave_function
    assert isinstance(best, Projected)
    if len(best.factors) == 1 and not search.network.is_complex and signs.has_sign_problem(hamiltonian):
        warning = (
            "The model has a sign problem, so a real log Ψ may miss its ground state. "
            'Return a complex one, or give ansatz="product".'
        )
        return replace(state, warnings=(warning,))
    return state
