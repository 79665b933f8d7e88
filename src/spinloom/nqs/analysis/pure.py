"""The observables of the true ground state φ, by projector Monte Carlo with a trained state as the guide Ψ.

Diagonal observables are plain means over samples of φ². The others take the guide's ratios on those samples. That
multiplies each matrix element by cosh δ, where δ is the change of log φ/Ψ over its move, so the error is of second
order in a local quantity. The same error in H's own moves is known, from the mixed energy, and is divided out.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.analysis.averaging import averaged
from spinloom.nqs.analysis.effort import evaluation_seconds, usual_seconds
from spinloom.nqs.analysis.estimators import Estimators, Request, Values
from spinloom.nqs.analysis.guides import can_widen, first_guide, is_even, thawed, widened
from spinloom.nqs.analysis.orders import observables
from spinloom.nqs.analysis.tallies import Tally
from spinloom.nqs.analysis.variational import SPINS_AT_ONCE, Findings, add_samples
from spinloom.nqs.sampling.energy import ROUNDING
from spinloom.nqs.sampling.projection import RELAXATIONS, STRIDES, Pilot, Snapshot, Walkers, pilot, snapshots
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.signs import sign_rotation
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.blur import Blur
from spinloom.nqs.wavefunctions.chains import start_chains
from spinloom.nqs.wavefunctions.protocol import WaveFunction

_USUAL_SAMPLES = 2**15  # Independent ones, which put an order parameter within about 0.5%.
_POPULATIONS = 16
_PILOT_WALKERS = 512
_SHORTEST_PILOT = 8  # In units of 1/(the highest excitation energy), and halved for the hops that a guide damps.
_PILOT_SHARE = 0.15
_REFERENCES = 128
_MORE_WORK = 4  # Than the usual, for one who names the usual number of samples.
_LONG_LINEAGE = 2.5
_MOST_WIDENINGS = 2
_FEWEST_WALKERS = 8
_MOST_WALKERS = 1024
_PLANNED_TIMES = 5  # The length of a run, in projection times.
_FEWEST_SNAPSHOTS = 2 * STRIDES
_LONGER_RUN = 2.5  # It starts again with twice the projection time only if the work allows so many times that so far.
_EVALUATIONS_PER_SAMPLE = 8
_MEMORIES = (0.25, 0.8)  # The least allows for modes that are slower than the order.


def can_project(state: State) -> bool:
    """Whether the state stands for the lowest level of a sector that has no sign problem."""
    hamiltonian = state.hamiltonian
    has_moves = len(hamiltonian.connections.moves) > 0
    return has_moves and state.momentum is None and sign_rotation(hamiltonian) is not None


def is_affordable(state: State) -> bool:
    """Whether the shortest pilot run fits into the usual work. A walker hops about as fast as H's elements add up."""
    hamiltonian = state.hamiltonian
    hops = _PILOT_WALKERS * _SHORTEST_PILOT * hamiltonian.connections.sizes.sum() / hamiltonian.excitation_energy
    return bool(hops * evaluation_seconds(hamiltonian, first_guide(state)) <= usual_seconds(hamiltonian.sites))


def projected(
    state: State, request: Request, group: Character, samples: int | None, seed: int, progress: Progress
) -> Findings:
    """Project until the errors are those of `samples` independent ones, or by default until the usual work is spent.

    The ground state has the symmetries of `group`.
    """
    hamiltonian = state.hamiltonian
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2**29,)))
    seconds = usual_seconds(hamiltonian.sites) * max(1, _MORE_WORK * (samples or 0) / _USUAL_SAMPLES)
    guide, learnt = _piloted(state, group, seconds, seed, rng, progress)
    ratios = Ratios(guide, sign_rotation(hamiltonian))
    work = (1 - _PILOT_SHARE) * seconds / evaluation_seconds(hamiltonian, guide)
    wanted = samples or _USUAL_SAMPLES
    count, time = _plan(learnt, wanted, work)
    starts = learnt.spins[rng.integers(len(learnt.spins), size=(_POPULATIONS, count))]
    if group.flips.any() and is_even(guide, learnt.spins):
        # Reversal relaxes slowly. A sign that all populations took from the pilot would raise the purity.
        starts[:, ::2] *= -1
    walkers = Walkers(learnt.walk, starts, rng, learnt.diffusion)
    estimators = Estimators(request, ratios)
    # A guide whose ratios are wrong by a share δ has the variance δ² Σ H(s', s)².
    doubt = math.sqrt(state.rungs[0].energy.variance) / float(np.linalg.norm(hamiltonian.connections.sizes))
    tally = partial(_tally, estimators, min(1, np.nan_to_num(doubt)), rng)
    run = _Run(walkers, tally, learnt.spins[:_REFERENCES], work, progress)
    while True:
        run.begin(time)
        needed = run.taken * wanted / run.independent  # Judged once: to stop when the error looks small understates it.
        while not (is_short := run.is_drifting(wanted) and _LONGER_RUN * run.work < work):
            if run.taken >= needed or run.work >= work:
                break
            run.add_snapshot()
        if not is_short:
            break
        time *= 2
    about = {
        "method": "projection",
        "samples": run.taken,
        "independent_samples": int(run.independent),
        "r_hat": 1.0,
        "walkers": _POPULATIONS * count,
        "projection_time": run.time,
        "guide": repr(guide),
    }
    found = _findings(run.whole, run.half, request, ratios, group, about, run.left_of_drift)
    overshoot = learnt.walk.step_error * walkers.diffusion / 2
    found.values["energy"] += overshoot
    found.biases["energy"] = np.array(overshoot / 2)
    if request.region is not None:
        across = _swap_error(request, learnt.relaxation, walkers.diffusion)
        found.biases["renyi2"] = np.hypot(found.biases["renyi2"], across)
        found.biases["purity"] = np.hypot(found.biases["purity"], across * found.values["purity"])
    if run.left_of_drift > 1 or count < learnt.lineage:
        found.doubts.append(
            "The projection needs more time or walkers than the usual work allows, so its biases may be too small. "
            f"Give it more work, with --samples {4 * wanted}."
        )
    return found


class _Run:
    """The sums over the ancestors of `walkers` a `whole` projection `time` ago, and `half` of it ago."""

    def __init__(
        self,
        walkers: Walkers,
        tally: Callable[[np.ndarray, Snapshot], Tally],
        references: np.ndarray,
        most_work: float,
        progress: Progress,
    ) -> None:
        self._walkers = walkers
        self._tally = tally
        self._references = references
        self._report = lambda _: progress("Projecting", int(self.work), int(max(self.work, most_work)))
        self._measured = 0

    def begin(self, time: float) -> None:
        """Drop any sums, and take the fewest snapshots with the projection time `time`."""
        self.time = time
        self.whole = self.half = Tally()
        self.taken = 0
        self._memories: list[float] = []
        self._snapshots = snapshots(self._walkers, time, self._report)
        for _ in range(_FEWEST_SNAPSHOTS):
            self.add_snapshot()

    def add_snapshot(self) -> None:
        snapshot = next(self._snapshots)
        self.whole = self.whole + self._tally(snapshot.whole, snapshot)
        self.half = self.half + self._tally(snapshot.half, snapshot)
        self.taken += self._walkers.energies.size
        self._measured += 2 * self._walkers.energies.size
        self._memories.append(_memory(snapshot, self._references))

    @property
    def work(self) -> float:
        return self._walkers.work + _EVALUATIONS_PER_SAMPLE * self._measured

    @property
    def left_of_drift(self) -> float:
        """A mode that keeps a share m over half the projection leaves m/(1 - m) of its drift over the second half."""
        memory = float(np.clip(np.mean(self._memories), *_MEMORIES))
        return memory / (1 - memory)

    @property
    def independent(self) -> float:
        """How many independent samples would give the order parameter its error."""
        spread, error, _ = self._order()
        return min(self.taken, (spread / error) ** 2) if min(spread, error) > 1e-9 else self.taken

    def is_drifting(self, samples: int) -> bool:
        """Whether the order parameter surely has a larger bias than the error of so many independent `samples`."""
        spread, error, drift = self._order()
        return self.left_of_drift * (drift - 2 * error) > spread / math.sqrt(samples) + 1e-9

    def _order(self) -> tuple[float, float, float]:
        """The spread of the squared order parameter, the error of its mean, and its drift over the second half."""
        means = self.whole.means(self.half, names=("order_squared", "order_fourth"))
        second = means["order_squared"][:, 0]
        spread = math.sqrt(max(0, means["order_fourth"][0, 0] - second[0] ** 2))
        return spread, float(self.whole.error(second)), float(self.whole.drifts(second)[-1])


def _piloted(
    state: State, group: Character, seconds: float, seed: int, rng: np.random.Generator, progress: Progress
) -> tuple[WaveFunction, Pilot]:
    """A guide, and what a pilot run has learnt under it. A guide whose lineages grow long gives way to a wider one."""
    hamiltonian = state.hamiltonian
    guide = first_guide(state)
    for widenings in range(_MOST_WIDENINGS + 1):
        may_widen = widenings < _MOST_WIDENINGS and can_widen(guide)
        guide, spins = thawed(hamiltonian, guide, _PILOT_WALKERS, seed, progress)
        learnt = pilot(
            hamiltonian,
            Ratios(guide, sign_rotation(hamiltonian)),
            spins,
            partial(_probes, hamiltonian, spins[:_REFERENCES], not group.flips.any()),
            2 * _PILOT_SHARE * seconds / evaluation_seconds(hamiltonian, guide),
            _LONG_LINEAGE * 4**widenings if may_widen else math.inf,
            rng,
            lambda done: progress("Finding the projection time", int(done), None),
        )
        if not may_widen or learnt.lineage <= _LONG_LINEAGE * 4**widenings:
            break
        guide = widened(hamiltonian, guide, seed, progress)
    return guide, learnt


def _probes(hamiltonian: Hamiltonian, references: np.ndarray, with_odd: bool, spins: np.ndarray) -> np.ndarray:
    """Slow observables. One that is odd under reversal is left out where the average over symmetries removes it."""
    probes = [_order(spins, references), hamiltonian.connections.diagonal(spins) - hamiltonian.constant]
    return np.column_stack([*probes, spins @ references.mean(axis=0)] if with_odd else probes)


def _memory(snapshot: Snapshot, references: np.ndarray) -> float:
    """The correlation of the order along a lineage, over half the projection time."""
    early, late = (_order(each.reshape(-1, each.shape[2]), references) for each in (snapshot.whole, snapshot.half))
    return float(np.corrcoef(early, late)[0, 1]) if min(early.std(), late.std()) > 1e-6 else 0.0


def _order(spins: np.ndarray, references: np.ndarray) -> np.ndarray:
    """The squared overlap with typical samples picks out whatever order there is, without naming it."""
    return np.asarray(np.square(spins @ references.T / spins.shape[1]).mean(axis=1))


def _plan(learnt: Pilot, samples: int, work: float) -> tuple[int, float]:
    """The walkers in a population, and the projection time, which is cut if even the fewest cannot afford it."""
    time, lineage = RELAXATIONS * learnt.relaxation, learnt.lineage
    per_walker = _POPULATIONS * _PLANNED_TIMES * (learnt.work_rate * time + 2 * STRIDES * _EVALUATIONS_PER_SAMPLE)
    # A walker's past gives an independent sample in two relaxation times, which it shares with its lineage.
    enough = samples * lineage / (_POPULATIONS * _PLANNED_TIMES * RELAXATIONS / 2)
    affordable = work / per_walker
    count = min(max(enough, 16 * lineage, 64), affordable, _MOST_WALKERS)
    return max(_FEWEST_WALKERS, int(count)), time * min(1, 2 * affordable / _FEWEST_WALKERS)


def _tally(
    estimators: Estimators, doubt: float, rng: np.random.Generator, spins: np.ndarray, snapshot: Snapshot
) -> Tally:
    """Of one of a snapshot's two sets of `spins`.

    Under weak terms, blurring reaches the rare configurations, with weights that trust the guide's ratios. A second
    weighting shows what it means if those are wrong by the share `doubt`.
    """
    weights = snapshot.weights
    populations, samples, sites = spins.shape
    blur = Blur.if_needed(estimators.request.hamiltonian)

    def add(task: tuple[slice, np.random.Generator]) -> Tally:
        part, rng = task
        rows = spins[:, part].reshape(-1, sites).astype(np.float32)
        factors = np.ones((1, len(rows)))
        if blur:
            (block,) = start_chains(rows, np.random.SeedSequence(rng.integers(2**63)), math.inf)
            rows = blur.applied(block, rows)
            own = blur.weights(*estimators.densities(rows))
            factors = np.array([own, own * (1 + 2 * doubt * (1 - own).clip(0))])
        tally = Tally()
        add_samples(tally, estimators, rows.reshape(populations, -1, sites), weights[:, None], rng, lambda *_: factors)
        return tally

    parts = pieces(samples, max(1, min(-(-samples // 2), SPINS_AT_ONCE // (populations * sites))))
    tally = sum(parallel_map(add, zip(parts, rng.spawn(len(parts)), strict=True)), Tally())
    mixed = snapshot.energies - estimators.request.hamiltonian.constant
    tally.add({"mixed_energy": mixed}, np.tile(weights[:, None], (2 if blur else 1, 1, 1)))
    return tally


def _findings(
    whole: Tally, half: Tally, request: Request, guide: Ratios, group: Character, about: dict[str, object], left: float
) -> Findings:
    hamiltonian = request.hamiltonian
    with np.errstate(all="ignore"):
        means = averaged(whole.means(half), request, group)
        true_kinetic = means["mixed_energy"] - (means["energy"] - means["kinetic"])
        factor = np.nan_to_num(true_kinetic / means["kinetic"], nan=1).clip(0.5, 1.5)
        is_singlet = _is_singlet(hamiltonian, guide)
        rows, uncorrected = (
            observables(_corrected(means, each, request, is_singlet), request)
            for each in (factor, np.ones_like(factor))
        )
        rows["energy"] = uncorrected["energy"] = hamiltonian.constant + means["mixed_energy"][:, 0]
        biases = {}
        for name, each in rows.items():
            *from_blur, from_time = whole.drifts(each)
            biases[name] = np.hypot.reduce([*from_blur, left * from_time, abs(each[0] - uncorrected[name][0])])
        errors = {name: whole.error(each) for name, each in rows.items()}
    errors["energy"] = np.hypot(errors["energy"], ROUNDING * means["mixed_energy"][0, 0])
    return Findings({name: each[0] for name, each in rows.items()}, errors, biases, about)


def _swap_error(request: Request, relaxation: float, diffusion: float) -> float:
    """An estimate of δ²/2 for the swap of a region: the weight of those errors of the guide that lie across its edge.

    Their energy is the guide's, half the `diffusion`, within a correlation length of the edge. Their gap is the inverse
    of the `relaxation`.
    """
    inside = np.isin(request.bonds, request.region)  # type: ignore[arg-type]
    share_cut = np.count_nonzero(inside[:, 0] != inside[:, 1]) / max(1, len(inside))
    length = max(1, relaxation * request.hamiltonian.excitation_energy / 8)
    return float(min(1, share_cut * length) * diffusion / 2 * relaxation)


def _is_singlet(hamiltonian: Hamiltonian, guide: Ratios) -> bool:
    """Lieb and Mattis (J. Math. Phys. 3, 749): with two equal sublattices, the lowest level of Σz = 0 is a singlet."""
    rotation = sign_rotation(hamiltonian)
    is_balanced = rotation is not None and 2 * rotation.sum() == hamiltonian.sites
    is_pairwise = hamiltonian.lengths.max() == 2
    return is_balanced and is_pairwise and guide.wave_function.sector.magnetisation == 0 and hamiltonian.is_isotropic


def _corrected(means: Values, factor: np.ndarray, request: Request, is_singlet: bool) -> Values:
    """Divide out cosh δ. `factor` does so for a move of H, and δ² grows as the number of spins that a move flips."""
    connections = request.hamiltonian.connections
    per_spin = factor ** (1 / np.average(connections.lengths, weights=connections.sizes))
    found = dict(means)
    if request.operators:
        found["operators_moved"] = means["operators_moved"] * per_spin**request.spins_flipped
    if request.region is None:
        return found
    is_other = np.arange(connections.sites) != (request.origin or 0)
    found["x"] = means["x"] * per_spin
    found["bond_energy_moved"] = means["bond_energy_moved"] * factor
    return found | {
        name: means["zz"] if is_singlet else means[name] * per_spin ** (2 * is_other) for name in ("xx", "yy")
    }
