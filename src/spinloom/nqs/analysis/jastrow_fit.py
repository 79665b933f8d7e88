"""Fit a Jastrow guide: first to the ratios of a trained state, and then by Newton's method on the energy.

log Ψ is linear in the parameters v. If they change it by f, the energy changes by 2 cov(f, E_loc) + v·Dv, where
v·Dv is half the mean, over samples, of Σ rate · (the change of f)² over their moves.
"""

import math

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from spinloom.core.estimates import Estimate, estimate
from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.sampling.jastrow import Jastrow, with_constant
from spinloom.nqs.sampling.jastrow_walk import Channels, JastrowWalk
from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.protocol import WaveFunction

_STEP_SIZES = (0.7, 0.7, 0.5, 0.3)  # Of Newton's. The small ones average out the noise.
_LARGEST_STEP = 0.2  # The root mean square change of a log ratio.
_DRAWS = 64  # Of each walker in a step.
_TIME_BETWEEN_DRAWS = 2  # In units of 1/(the highest excitation energy).
_WALKERS_AT_ONCE = 128
_DRAWS_FOR_CURVATURE = 4
_LEAST_HOPS = 400  # A move that the samples take less often keeps about the ratio that the trained state gave it.
_RIDGE = 1e-4
_ITERATIONS = 40
_POWERS = (1, 3)  # Of the correlations. The first acts on the order as a whole, and the second at shorter range.
_LARGEST_TUNING = 0.15  # Of the log ratio for one flip. It binds where the features vary by rare flips alone.
_TUNING_RIDGE = 0.02
_DRIFTS = (0.15, 1.0)  # In standard deviations. A smaller one does no harm, and a larger one is beyond linear response.


def fitted_jastrow(
    hamiltonian: Hamiltonian,
    channels: Channels,
    group: Character,
    trained: WaveFunction,
    spins: np.ndarray,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Jastrow, Estimate, np.ndarray]:
    """A guide with the symmetries of `group`, its energy, and its samples, from the samples `spins` of `trained`."""
    basis = _symmetric_couplings(group)
    interval = _TIME_BETWEEN_DRAWS / hamiltonian.excitation_energy
    least_rate = _LEAST_HOPS / (len(spins) * _DRAWS * interval)
    couplings = _regressed(basis, channels, trained, spins, least_rate)
    spins = spins.copy()
    for done, size in enumerate(_STEP_SIZES):
        progress("Fitting the guide", done, len(_STEP_SIZES))
        walk = JastrowWalk(hamiltonian, channels, Jastrow(couplings, trained.sector))
        drawn, energies = _draws(walk, spins, _DRAWS, interval, rng)
        extended = with_constant(drawn[:, :: -_DRAWS // _DRAWS_FOR_CURVATURE].reshape(-1, hamiltonian.sites))
        directions = channels.directions(extended)
        rates = channels.sizes * np.exp(directions * (extended @ channels.slopes(couplings)))
        curvature = _Curvature(basis, channels, extended, abs(directions) * (rates + least_rate))
        step = size * curvature.solve(-basis.T @ _covariances(drawn, energies).ravel() / 2)
        couplings = couplings + step * min(1, _LARGEST_STEP / curvature.size_of(step))
    return Jastrow(couplings, trained.sector), estimate(energies), spins


class OrderTuning:
    """Couplings that set the long-range order of a `guide`, shaped like the correlations of the rows of `spins`.

    The energy hardly feels that order, so the fit leaves it wrong, and the walkers would then seldom stand where the
    ground state lies. A projection shows how far it drifts, and multiplying the guide by e^(λ·features) undoes that.
    """

    size = len(_POWERS)

    def __init__(self, guide: Jastrow, group: Character, spins: np.ndarray) -> None:
        self._guide = guide
        basis = _symmetric_couplings(group)
        extended = with_constant(spins)
        correlations = (extended.T @ extended / len(spins)).ravel()
        symmetric = (basis @ (basis.T @ correlations / abs(basis).sum(axis=0))).reshape(extended.shape[1], -1)
        self._couplings = np.array([symmetric**power for power in _POWERS], np.float32)

    def features(self, spins: np.ndarray) -> np.ndarray:
        """What each set of couplings adds to log Ψ, shaped (samples, size)."""
        extended = with_constant(spins)
        return np.asarray(np.vecdot(extended @ self._couplings, extended).T / 2, float)

    def tuned(self, features: np.ndarray, drift: np.ndarray) -> Jastrow:
        """The guide, whose walkers have these `features` (…, size), changed so that their means move by `drift`."""
        rows = features.reshape(-1, self.size)
        spreads = rows.std(axis=0) + 1e-5 * abs(rows).max(axis=0) + 1e-30
        correlations = np.cov((rows / spreads).T)
        strengths = np.linalg.solve(correlations + _TUNING_RIDGE * np.eye(self.size), drift / spreads)
        change = math.sqrt(max(0, strengths @ correlations @ strengths))
        if change < _DRIFTS[0]:
            return self._guide
        added = np.tensordot(min(1, _DRIFTS[1] / change) * strengths / spreads, self._couplings, 1)
        added *= min(1, _LARGEST_TUNING / (2 * abs(added[:-1]).sum(axis=1).max()))
        return Jastrow((self._guide.couplings + added).astype(np.float32), self._guide.sector)


class _Curvature:
    """D, from the `rates` (samples, channels) of `extended` rows of spins. It is never formed."""

    def __init__(self, basis: sp.csr_array, channels: Channels, extended: np.ndarray, rates: np.ndarray) -> None:
        self._basis = basis
        self._channels = channels
        self._extended = extended
        self._weights = (rates / (2 * len(rates))).astype(np.float32)

    def pulled_back(self, changes: np.ndarray) -> np.ndarray:
        """Dv, if v gives s·A these `changes`, shaped (samples, channels)."""
        by_slope = self._channels.without_own_spins(self._extended.T @ (self._weights * changes))
        return np.asarray(self._basis.T @ (-2 * by_slope @ self._channels.incidence.T).ravel())

    def solve(self, target: np.ndarray) -> np.ndarray:
        """The couplings of the v with Dv = `target`."""
        at_sites = 4 * abs(self._channels.incidence) @ self._weights.sum(axis=0)
        diagonal = abs(self._basis).T @ np.tile(at_sites, len(at_sites))
        diagonal = np.where(diagonal > 0, diagonal, 1).astype(float)

        def times(vector: np.ndarray) -> np.ndarray:
            return np.asarray(self.pulled_back(self._changes(self._couplings(vector))) + _RIDGE * diagonal * vector)

        matrix = scipy.sparse.linalg.LinearOperator((len(target), len(target)), times, dtype=float)
        solution, _ = scipy.sparse.linalg.cg(
            matrix, target, rtol=1e-3, maxiter=_ITERATIONS, M=sp.diags_array(1 / diagonal)
        )
        return self._couplings(solution)

    def size_of(self, couplings: np.ndarray) -> float:
        """The root mean square of what they add to the log ratio of a hop."""
        return float(np.sqrt(np.average(self._changes(couplings) ** 2, weights=self._weights + 1e-30))) + 1e-30

    def _couplings(self, vector: np.ndarray) -> np.ndarray:
        return np.asarray(self._basis @ vector, np.float32).reshape(self._extended.shape[1], -1)

    def _changes(self, couplings: np.ndarray) -> np.ndarray:
        return np.asarray(self._extended @ self._channels.slopes(couplings))


def _regressed(
    basis: sp.csr_array, channels: Channels, trained: WaveFunction, spins: np.ndarray, least_rate: float
) -> np.ndarray:
    """The couplings whose log ratios come closest to those of `trained`, on its samples `spins`."""
    extended = with_constant(spins)
    directions = channels.directions(extended)
    is_open = directions != 0
    links = Links.where(is_open, np.column_stack([channels.first, channels.second]))
    ratios = np.ones(is_open.shape, np.float32)
    ratios[is_open] = np.nan_to_num(abs(trained.ratios(spins, links)), nan=1).clip(1e-6, 1e6)
    # A ratio above 1 may come from a node, and gets no more weight.
    curvature = _Curvature(basis, channels, extended, is_open * (channels.sizes * ratios.clip(max=1) + least_rate))
    return curvature.solve(curvature.pulled_back(directions * np.log(ratios)))


def _draws(
    walk: JastrowWalk, spins: np.ndarray, count: int, interval: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Walk `spins` in place, without weights. Return samples of Ψ² (walkers, count, sites) and their local energies."""
    drawn = np.empty((len(spins), count, spins.shape[1]), np.int8)
    energies = np.empty(drawn.shape[:2])

    def draw(task: tuple[slice, np.random.Generator]) -> None:
        part, rng = task
        walk(spins[part], count * interval / 2, rng)
        for number in range(count):
            energies[part, number] = walk(spins[part], interval, rng).energies
            drawn[part, number] = spins[part]

    parts = pieces(len(spins), _WALKERS_AT_ONCE)
    parallel_map(draw, zip(parts, rng.spawn(len(parts)), strict=True))
    return drawn, energies


def _covariances(drawn: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """Of each s_i s_j with the local energy, shaped (sites + 1, sites + 1)."""
    rows = drawn.reshape(energies.size, -1)
    weights = ((energies - energies.mean()) / energies.size).astype(np.float32).reshape(-1, 1)

    def add(part: slice) -> np.ndarray:
        extended = with_constant(rows[part])
        return np.asarray(extended.T @ (weights[part] * extended))

    return np.asarray(sum(parallel_map(add, pieces(len(rows), 8192))), float)


def _symmetric_couplings(group: Character) -> sp.csr_array:
    """A column for each orbit of pairs or of sites under `group`, which holds its flattened matrix of couplings."""
    permutations = group.permutations
    sites = group.permutations.shape[1]
    to_leader = permutations.argmin(axis=0)  # The element that takes each site to the first of its orbit.
    leaders = permutations.min(axis=0)
    labels = np.zeros((sites + 1, sites + 1), np.int64)
    signs = 1 - np.eye(sites + 1)
    for leader in np.unique(leaders):
        members = np.flatnonzero(leaders == leader)
        keeps_leader = permutations[:, leader] == leader
        partners = permutations[keeps_leader].min(axis=0)[permutations[to_leader[members]]]
        labels[members] = (sites + 1) * leader + np.column_stack([partners, np.full(len(members), sites)])
        signs[members, -1] = 0 if group.flips[keeps_leader].any() else np.where(group.flips[to_leader[members]], -1, 1)
    labels[-1] = labels[:, -1]
    signs[-1] = signs[:, -1]
    entries = np.flatnonzero(signs)
    orbits = np.unique(np.minimum(labels, labels.T).ravel()[entries], return_inverse=True)[1]
    return sp.csr_array((signs.ravel()[entries], (entries, orbits)), (signs.size, orbits.max(initial=0) + 1))
