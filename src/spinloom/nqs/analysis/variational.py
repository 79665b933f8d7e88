"""The observables of a wave function itself, by sampling or by a full sum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spinloom.core.estimates import LARGEST_R_HAT, RunningMoments
from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.analysis.averaging import averaged
from spinloom.nqs.analysis.effort import evaluation_seconds, sample_seconds, usual_seconds
from spinloom.nqs.analysis.estimators import Estimators, Quantities, Query
from spinloom.nqs.analysis.neighbours import Neighbours
from spinloom.nqs.analysis.orders import observables
from spinloom.nqs.analysis.tallies import SPINS_AT_ONCE, Findings, Tally, add_samples
from spinloom.nqs.recipes.budget import default_seconds
from spinloom.nqs.sampling.energy import ROUNDING
from spinloom.nqs.sampling.equilibrium import chain_count, equilibrate
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.sampling.spreading import advance
from spinloom.nqs.sampling.tables import Table
from spinloom.nqs.state import State
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.chains import Block
from spinloom.nqs.wavefunctions.protocol import WaveFunction

_USUAL_SAMPLES = 2**16
_FEWEST_SAMPLES = 2**13  # By default, where they are affordable.
_USUAL_SPINS = 2**25  # In all samples. A large system averages over its own sites.
_MOST_SECONDS = 240
_QUICK_SAMPLES = 2**15  # They put an order parameter within 1%.
_QUICK_SHARE = 0.5  # Of the work that training has by default, at most.
_FEWEST_DRAWS = 4
_SWEEPS_BETWEEN_DRAWS = 4  # A draw costs more than these sweeps do.
_DRAWS_AT_ONCE = 16
_MOST_DOUBLINGS = 4


class _Plan(NamedTuple):
    """The `draws` of each chain in half of a run, which may have so many `doublings`.

    All estimators are found on those. The diagonal ones need no ratios, and take `quick_draws` more before each.
    """

    draws: int
    quick_draws: int
    doublings: int

    @classmethod
    def of(cls, state: State, samples: int | None) -> "_Plan":
        """By default, dear wave functions have fewer `samples`, and quick draws make up for them."""
        sites = state.hamiltonian.sites
        in_a_draw = 2 * chain_count(sites)
        if samples is not None:
            return cls(max(_FEWEST_DRAWS, math.ceil(samples / in_a_draw)), 0, 0)
        wanted = min(_USUAL_SAMPLES, max(_FEWEST_SAMPLES, _USUAL_SPINS / sites))
        affordable = min(usual_seconds(sites), _MOST_SECONDS) / sample_seconds(state.hamiltonian, state.wave_function)
        draws = max(_FEWEST_DRAWS, math.ceil(min(wanted, affordable) / in_a_draw))
        quick_seconds = _QUICK_SHARE * 2 * default_seconds(sites)  # Training counts two cores.
        quick = min(wanted, _QUICK_SAMPLES, quick_seconds / evaluation_seconds(state.hamiltonian, state.wave_function))
        doublings = min(_MOST_DOUBLINGS, int(math.log2(max(1, affordable / wanted))))
        return cls(draws, max(0, round(quick / (draws * in_a_draw)) - 1), doublings)


def sampled(
    state: State, query: Query, group: Character, samples: int | None, seed: int, progress: Progress
) -> Findings:
    """Sample the best rung, which has the symmetries of `group`. Without `samples`, go on while the chains disagree."""
    hamiltonian = state.hamiltonian
    half, quick_draws, doublings = _Plan.of(state, samples)
    neighbours = Neighbours(state)
    chains = equilibrate(state.wave_function.sampler(hamiltonian), seed, progress)
    draw = partial(_chain_tallies, _Drawing(state.wave_function, query, neighbours, quick_draws), chains, progress)
    first, second = draw(half), draw(half)
    for _ in range(doublings):
        if not _r_hat(first, second, half) > LARGEST_R_HAT:
            break
        half *= 2
        first, second = first + second, draw(half)
    r_hat = _r_hat(first, second, half)
    about = {"method": "sampling", "samples": 2 * half * first.units, "r_hat": r_hat}
    if quick_draws:
        about["diagonal_samples"] = (quick_draws + 1) * 2 * half * first.units
    found = _findings(first + second, query, group, neighbours, about)
    rounding = ROUNDING * (found.values["energy"] - hamiltonian.constant)
    found.errors["energy"] = np.hypot(found.errors["energy"], rounding)
    return found


def summed(table: Table, query: Query, neighbours: Neighbours | None = None) -> Findings:
    """Sum over all the configurations of `table`. The biases are 0 without `neighbours`."""
    lattice = query.hamiltonian.lattice
    sites = table.sites
    estimators = Estimators(query, Ratios(table))
    origins = [query.origin or 0]
    if query.origin is None and not all(map(table.is_eigenstate_of, lattice.unit_steps())):
        origins = list(range(0, sites, lattice.sites_per_cell))

    def add(piece: slice) -> Tally:
        spins = table.basis.spins(piece)
        weights = abs(table.amplitudes[piece]) ** 2 * table.sector.contains(spins)
        spins = np.where(weights[:, None] > 0, spins, table.basis.spins(abs(table.amplitudes).argmax(0, keepdims=True)))
        tally = Tally()
        with np.errstate(all="ignore"):
            values = estimators(spins, np.full(len(spins), origins[0]))
            weights = (weights * (neighbours.factors(spins, values) if neighbours else 1)).reshape(-1, 1, len(spins))
            tally.add(values, weights)
            for origin in origins[1:] if query.region is not None else ():
                tally.add(estimators.transverse(spins, np.full(len(spins), origin)), weights)
        return tally

    tally = sum(parallel_map(add, pieces(len(table.amplitudes), SPINS_AT_ONCE // sites)), Tally())
    about = {"method": "full sum", "samples": len(table.amplitudes), "r_hat": 1.0}
    extra = {} if query.region is None else {"purity": _purities(table, query.region, estimators, neighbours)}
    return _findings(tally, query, Character.identity(sites), neighbours, about, extra)


def _purities(table: Table, region: np.ndarray, estimators: Estimators, neighbours: Neighbours | None) -> np.ndarray:
    """Those of the `region` in `table` and in its `neighbours`, in the rows that `Tally.means` has for one unit."""
    vectors = table.amplitudes[None]
    if neighbours:
        spins = table.basis.spins(slice(None))
        inside = table.sector.contains(spins)
        factors = neighbours.factors(spins[inside], estimators.energies(spins[inside]))
        vectors = np.zeros((len(factors), len(spins)), vectors.dtype)
        vectors[:, inside] = table.amplitudes[inside] * np.sqrt(factors.clip(0))
    purities = [Table.of(table.basis, each / np.linalg.norm(each), table.sector).purity(region) for each in vectors]
    return np.array([purities[0], *purities])[:, None]


def _findings(
    tally: Tally,
    query: Query,
    group: Character,
    neighbours: Neighbours | None,
    about: dict[str, Any],
    extra: Quantities | None = None,
) -> Findings:
    with np.errstate(all="ignore"):
        rows = observables(averaged(tally.means() | (extra or {}), query, group), query)
        bias: Callable[[np.ndarray], np.ndarray] = neighbours.bias if neighbours else lambda drifts: drifts.sum(axis=0)
        return Findings(
            {name: each[0] for name, each in rows.items()},
            {name: tally.error(each) for name, each in rows.items()},
            {name: bias(tally.drifts(each)) for name, each in rows.items()},
            about,
        )


@dataclass(frozen=True, eq=False)
class _Drawing:
    """Advances a block of chains of a `wave_function`, and sums the estimators for each chain."""

    wave_function: WaveFunction
    query: Query
    neighbours: Neighbours
    quick_draws: int

    def __call__(self, draws: int, block: Block) -> Tally:
        sampler = self.wave_function.sampler(self.query.hamiltonian)
        estimators = Estimators(self.query, Ratios(self.wave_function))
        rng = np.random.default_rng(block.random(4).view(np.uint32))
        every = self.quick_draws + 1
        tally = Tally()
        for part in pieces(draws, max(1, SPINS_AT_ONCE // (every * block.spins.size))):
            drawn = [sampler.sample(block, _SWEEPS_BETWEEN_DRAWS) for _ in range(every * (part.stop - part.start))]
            spins, weights = (np.stack(each, axis=1) for each in zip(*drawn, strict=True))
            add_samples(tally, estimators, spins[:, ::every], weights[:, ::every], rng, self.neighbours.factors)
            if self.quick_draws:
                tally.add_finer(estimators.diagonal(spins.reshape(-1, spins.shape[2])), weights)
        return tally


def _chain_tallies(drawing: _Drawing, chains: list[Block], progress: Progress, draws: int) -> Tally:
    """The sums of each chain over its next `draws`."""
    tally = Tally()
    for part in pieces(draws, max(1, _DRAWS_AT_ONCE // (drawing.quick_draws + 1))):
        tally = tally + Tally.beside(advance(partial(drawing, part.stop - part.start), chains))
        progress("Measuring", part.stop, draws)
    return tally


def _r_hat(first: Tally, second: Tally, draws: int) -> float:
    """The worse of those of the energy and of the order parameter, which is often far slower."""

    def r_hat(*names: str) -> float:
        mean, square = (np.stack([first.unit_means(name), second.unit_means(name)]) for name in names)
        kept = np.isfinite(mean + square).all(axis=0)
        return RunningMoments(mean[:, kept], (square - mean**2).clip(0)[:, kept], draws).estimate().r_hat

    return max(r_hat("energy", "energy_squared"), r_hat("order_squared", "order_fourth"))
