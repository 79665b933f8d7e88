"""The observables of a wave function itself, by sampling or by a full sum, and an estimate of their bias."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from spinloom.core.estimates import LARGEST_R_HAT, RunningMoments
from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.analysis.averaging import averaged
from spinloom.nqs.analysis.effort import evaluation_seconds, usual_seconds
from spinloom.nqs.analysis.estimators import Estimators, Request, Values
from spinloom.nqs.analysis.orders import observables
from spinloom.nqs.analysis.tallies import Tally
from spinloom.nqs.sampling.energy import ROUNDING
from spinloom.nqs.sampling.equilibrium import chain_count, equilibrate
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.sampling.tables import Table
from spinloom.nqs.state import State
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.chains import Block
from spinloom.nqs.wavefunctions.protocol import Sampler

_USUAL_SAMPLES = 2**16
_EVALUATIONS_PER_SAMPLE = 6  # What all the estimators cost, in local energies.
_MOST_SECONDS = 240
_FEWEST_DRAWS = 4
_SWEEPS_BETWEEN_DRAWS = 4  # A draw costs more than these sweeps do.
_DRAWS_AT_ONCE = 16
_MOST_DOUBLINGS = 4
SPINS_AT_ONCE = 2**15
_SMALL_STEP = 1e-4
_LARGEST_CHANGE = 100  # Of a weight, relative to itself. At a node it has no bound.


@dataclass(frozen=True)
class Findings:
    """The `values`, `errors` and `biases` of observables, facts `about` their sampling, and any `doubts`."""

    values: Values
    errors: Values
    biases: Values
    about: dict[str, Any]
    doubts: list[str] = field(default_factory=list)


class Neighbours:
    """Wave functions near a state's best rung, as factors on the weights of its samples, and the bias that they imply.

    One is a small step of imaginary time, which reveals the error that the local energy still shows. The other is
    half-way to the rung before, which reveals what the last rung has changed.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._energy = state.energy.mean - state.hamiltonian.constant
        *lower, best = state.rungs
        self._before = next(
            (each for each in lower[::-1] if each.wave_function.sector == state.wave_function.sector), None
        )
        self._offset = 0.0
        self._scales = [1 / _SMALL_STEP]
        if self._before:
            spins = state.wave_function.sector.random_spins(64, state.hamiltonian.sites, np.random.default_rng(0))
            logarithms = self._log_ratios(spins)
            self._offset = float(np.median(np.append(logarithms[np.isfinite(logarithms)], 0)))
            # An observable errs as the root of the variance does, and the drift is the part of that which was removed.
            left = math.sqrt(best.energy.variance / max(self._before.energy.variance, best.energy.variance, 1e-300))
            self._scales.append(2 * left / max(0.5, 1 - left))

    def factors(self, spins: np.ndarray, values: Values) -> np.ndarray:
        """Shaped (1 + neighbours, samples), beginning with the best rung's own ones."""
        gap = self._state.hamiltonian.excitation_energy / 4
        changes = (2 * (values["energy"] - self._energy) / gap).clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)
        factors = [np.ones(len(spins)), 1 - _SMALL_STEP * changes]
        if self._before:
            factors.append(np.exp(self._log_ratios(spins) - self._offset).clip(max=_LARGEST_CHANGE))
        return np.nan_to_num(factors, posinf=0, neginf=0)

    def bias(self, drifts: np.ndarray) -> np.ndarray:
        """From how far a value moves in each neighbour."""
        return np.asarray(np.linalg.norm(np.nan_to_num(drifts).T * self._scales, axis=-1))

    def _log_ratios(self, spins: np.ndarray) -> np.ndarray:
        before, best = self._before.wave_function, self._state.wave_function  # type: ignore[union-attr]
        return np.asarray(before.log_values(spins).real - best.log_values(spins).real)


def sampled(
    state: State, request: Request, group: Character, samples: int | None, seed: int, progress: Progress
) -> Findings:
    """Sample the best rung, which has the symmetries of `group`. Without `samples`, go on while the chains disagree."""
    hamiltonian, wave_function = state.hamiltonian, state.wave_function
    doublings = 0
    if samples is None:
        seconds = _EVALUATIONS_PER_SAMPLE * evaluation_seconds(hamiltonian, wave_function)
        affordable = min(usual_seconds(hamiltonian.sites), _MOST_SECONDS) / seconds
        samples = int(min(_USUAL_SAMPLES, affordable, max(2**13, 2**25 / hamiltonian.sites)))
        doublings = min(_MOST_DOUBLINGS, int(math.log2(max(1, affordable / samples))))
    half = max(_FEWEST_DRAWS, math.ceil(samples / (2 * chain_count(hamiltonian.sites))))
    sampler, neighbours = wave_function.sampler(hamiltonian), Neighbours(state)
    chains = equilibrate(sampler, seed, progress)
    draw = partial(_chain_tallies, sampler, chains, Estimators(request, Ratios(wave_function)), neighbours, progress)
    first, second = draw(half), draw(half)
    for _ in range(doublings):
        if not _r_hat(first, second, half) > LARGEST_R_HAT:
            break
        half *= 2
        first, second = first + second, draw(half)
    r_hat = _r_hat(first, second, half)
    about = {"method": "sampling", "samples": 2 * half * first.units, "r_hat": r_hat}
    found = _findings(first + second, request, group, neighbours, about)
    found.errors["energy"] = np.hypot(
        found.errors["energy"], ROUNDING * (found.values["energy"] - hamiltonian.constant)
    )
    return found


def summed(table: Table, request: Request, neighbours: Neighbours | None = None) -> Findings:
    """Sum over all the configurations of `table`. The biases are 0 without `neighbours`."""
    lattice, sites = request.hamiltonian.lattice, table.sites
    estimators = Estimators(request, Ratios(table))
    origins = [request.origin or 0]
    if request.origin is None and not all(map(table.is_eigenstate_of, lattice.unit_steps())):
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
            for origin in origins[1:] if request.region is not None else ():
                tally.add(estimators.transverse(spins, np.full(len(spins), origin)), weights)
        return tally

    tally = sum(parallel_map(add, pieces(len(table.amplitudes), SPINS_AT_ONCE // sites)), Tally())
    purities = None
    if request.region is not None:
        vectors = table.amplitudes[None]
        if neighbours:
            spins = table.basis.spins(slice(None))
            inside = table.sector.contains(spins)
            factors = neighbours.factors(spins[inside], estimators.energies(spins[inside]))
            vectors = np.zeros((len(factors), len(spins)), vectors.dtype)
            vectors[:, inside] = table.amplitudes[inside] * np.sqrt(factors.clip(0))
        tables = (Table.of(table.basis, each / np.linalg.norm(each), table.sector) for each in vectors)
        purities = np.array([each.purity(request.region) for each in tables])
    about = {"method": "full sum", "samples": len(table.amplitudes), "r_hat": 1.0}
    extra = {} if purities is None else {"purity": np.append(purities[0], purities)[:, None]}
    return _findings(tally, request, Character.identity(sites), neighbours, about, extra)


def _findings(
    tally: Tally,
    request: Request,
    group: Character,
    neighbours: Neighbours | None,
    about: dict[str, Any],
    extra: Values | None = None,
) -> Findings:
    with np.errstate(all="ignore"):
        rows = observables(averaged(tally.means() | (extra or {}), request, group), request)
        bias: Callable[[np.ndarray], np.ndarray] = neighbours.bias if neighbours else lambda drifts: drifts.sum(axis=0)
        return Findings(
            {name: each[0] for name, each in rows.items()},
            {name: tally.error(each) for name, each in rows.items()},
            {name: bias(tally.drifts(each)) for name, each in rows.items()},
            about,
        )


def _chain_tallies(
    sampler: Sampler,
    chains: list[Block],
    estimators: Estimators,
    neighbours: Neighbours,
    progress: Progress,
    draws: int,
) -> Tally:
    """The sums of each chain over its next `draws`."""

    def add(count: int, work: tuple[Block, Tally]) -> None:
        block, tally = work
        rng = np.random.default_rng(block.random(4).view(np.uint32))
        for part in pieces(count, max(1, SPINS_AT_ONCE // block.spins.size)):
            drawn = [sampler.sample(block, _SWEEPS_BETWEEN_DRAWS) for _ in range(part.stop - part.start)]
            spins, weights = (np.stack(each, axis=1) for each in zip(*drawn, strict=True))
            add_samples(tally, estimators, spins, weights, rng, neighbours.factors)

    tallies = [Tally() for _ in chains]
    for part in pieces(draws, _DRAWS_AT_ONCE):
        parallel_map(partial(add, part.stop - part.start), zip(chains, tallies, strict=True))
        progress("Measuring", part.stop, draws)
    return Tally.beside(tallies)


def add_samples(
    tally: Tally,
    estimators: Estimators,
    spins: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    factors: Callable[[np.ndarray, Values], np.ndarray],
) -> None:
    """Add `spins` (units, samples, sites) with their `weights`, and under each weighting that `factors` gives."""
    units, samples, sites = spins.shape
    rows = spins.reshape(-1, sites).astype(np.float32)
    with np.errstate(all="ignore"):  # An overflow becomes one of the doubts.
        values = estimators(rows, estimators.request.random_origins(len(rows), rng))
        weights = weights * factors(rows, values).reshape(-1, units, samples)
        tally.add(values, weights)
        if estimators.request.region is None:
            return
        # Units pair up for the purity. A pair counts for its first unit alone, so that they stay independent.
        first, second = slice(0, units - 1, 2), slice(1, units, 2)
        by_unit = rows.reshape(spins.shape)
        purities, pair_weights = np.zeros((units, samples)), np.zeros_like(weights)
        swapped = estimators.purity(by_unit[first].reshape(-1, sites), by_unit[second].reshape(-1, sites))
        purities[first] = swapped.reshape(-1, samples)
        pair_weights[:, first] = weights[:, first] * weights[:, second]
        tally.add({"purity": purities.ravel()}, pair_weights)


def _r_hat(first: Tally, second: Tally, draws: int) -> float:
    """The worse of those of the energy and of the order parameter, which is often far slower."""

    def r_hat(*names: str) -> float:
        mean, square = (np.stack([first.unit_means(name), second.unit_means(name)]) for name in names)
        kept = np.isfinite(mean + square).all(axis=0)
        return RunningMoments(mean[:, kept], (square - mean**2).clip(0)[:, kept], draws).estimate().r_hat

    return max(r_hat("energy", "energy_squared"), r_hat("order_squared", "order_fourth"))
