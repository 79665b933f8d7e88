"""The observables of the true ground state φ, by projector Monte Carlo with a trained state as the guide Ψ.

Diagonal observables are plain means over samples of φ². The others take the guide's ratios on those samples. That
multiplies each matrix element by cosh δ, where δ is the change of log φ/Ψ over its move, so the error is of second
order in a local quantity. The same error in H's own moves is known, from the mixed energy, and is divided out.
"""

import math
from functools import partial

import numpy as np

from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.analysis.averaging import averaged
from spinloom.nqs.analysis.effort import evaluation_seconds, usual_seconds
from spinloom.nqs.analysis.estimators import Estimators, Request, Values
from spinloom.nqs.analysis.orders import observables
from spinloom.nqs.analysis.tallies import Tally
from spinloom.nqs.analysis.variational import SPINS_AT_ONCE, Findings, add_samples
from spinloom.nqs.sampling.energy import ROUNDING
from spinloom.nqs.sampling.equilibrium import unweighted_samples
from spinloom.nqs.sampling.projection import RELAXATIONS, STRIDES, Pilot, Walkers, pilot, snapshots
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
_PILOT_SHARE = 0.3
_FEWEST_WALKERS = 8
_MOST_WALKERS = 1024
_WALKERS_PER_LINEAGE = 4  # A population should outnumber the walkers that one ancestor leaves by at least this.
_PLANNED_TIMES = 5  # The length of a run, in projection times.
_FEWEST_SNAPSHOTS = STRIDES
_EVALUATIONS_PER_SAMPLE = 8
_LEFT_OF_DRIFT = 1 / 3  # A single mode would leave 1/(e² - 1) of the drift over the second half of the projection.
_ISOTROPIC = ("xx", "yy")


def can_project(state: State) -> bool:
    """Whether the state stands for the lowest level of a sector that has no sign problem."""
    hamiltonian = state.hamiltonian
    has_moves = len(hamiltonian.connections.moves) > 0
    return has_moves and state.momentum is None and sign_rotation(hamiltonian) is not None


def guide_of(state: State) -> WaveFunction:
    """The plain RBM if it can serve: it has no nodes, and is hundreds of times cheaper than a higher rung."""
    plain = state.rungs[0].wave_function
    return plain if state.branches and plain.sector == state.wave_function.sector else state.wave_function


def projected(
    state: State, request: Request, group: Character, samples: int | None, seed: int, progress: Progress
) -> Findings:
    """Project until the errors are those of `samples` independent ones, or by default until the usual work is spent.

    The ground state has the symmetries of `group`.
    """
    hamiltonian, guide = state.hamiltonian, guide_of(state)
    ratios = Ratios(guide, sign_rotation(hamiltonian))
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2**29,)))
    usual_hops = usual_seconds(hamiltonian.sites) / evaluation_seconds(hamiltonian, guide)
    most_hops = usual_hops if samples is None else max(usual_hops, usual_hops * 8 * samples / _USUAL_SAMPLES)
    wanted = samples or _USUAL_SAMPLES
    spins = unweighted_samples(guide.sampler(hamiltonian), _PILOT_WALKERS, seed, progress).astype(np.float32)
    probes = partial(_probes, hamiltonian, spins[:128], not group.flips.any())
    learnt = pilot(
        hamiltonian,
        ratios,
        spins,
        probes,
        _PILOT_SHARE * most_hops,
        rng,
        lambda hops: progress("Pilot hops", hops, None),
    )
    time = RELAXATIONS * learnt.relaxation
    hops_left = max(most_hops - learnt.hops, most_hops / 2)
    count, time = _plan(learnt, time, wanted, hops_left)
    starts = learnt.spins[rng.integers(len(spins), size=(_POPULATIONS, count))]
    walkers = Walkers(hamiltonian, ratios, starts, rng, learnt.diffusion)
    estimators = Estimators(request, ratios)
    every = 2 if count > 2 * _FEWEST_WALKERS else 1  # Neighbours in a population often share their ancestor.
    whole, half, taken = Tally(), Tally(), 0
    for number, snapshot in enumerate(
        snapshots(walkers, time, lambda hops: progress("Projecting", hops, int(hops_left))), 1
    ):
        energies = {"mixed_energy": snapshot.energies - hamiltonian.constant}
        tallies = [
            _tally(estimators, each[:, ::every], snapshot.weights, rng) for each in (snapshot.whole, snapshot.half)
        ]
        for tally in tallies:
            tally.add(energies, snapshot.weights[None, :, None])
        whole, half = whole + tallies[0], half + tallies[1]
        taken += _POPULATIONS * len(range(0, count, every))
        is_spent = walkers.hops + 2 * _EVALUATIONS_PER_SAMPLE * taken >= hops_left
        if number >= _FEWEST_SNAPSHOTS and (is_spent or _independent(whole, taken) >= wanted):
            break
    about = {"method": "projection", "samples": taken, "r_hat": 1.0, "walkers": _POPULATIONS * count}
    about |= {"projection_time": time, "independent_samples": int(_independent(whole, taken))}
    is_short = not learnt.is_long_enough or time < RELAXATIONS * learnt.relaxation
    found = _findings(whole, half, request, ratios, group, about, left=2.0 if is_short else _LEFT_OF_DRIFT)
    if is_short or count < _WALKERS_PER_LINEAGE * walkers.diffusion * time / 4:
        found.doubts.append(
            "The projection needs more time or walkers than the usual work allows, so its biases may be too small. "
            "Ask for more --samples, or train a better guide with a larger --alpha."
        )
    return found


def _probes(hamiltonian: Hamiltonian, references: np.ndarray, with_odd: bool, spins: np.ndarray) -> np.ndarray:
    """Slow observables. The overlap with typical samples picks out whatever order there is, without naming it."""
    overlaps = spins @ references.T / hamiltonian.sites
    probes = [(overlaps**2).mean(axis=1), hamiltonian.connections.diagonal(spins) - hamiltonian.constant]
    return np.column_stack([*probes, overlaps.mean(axis=1)] if with_odd else probes)


def _plan(learnt: Pilot, time: float, samples: int, hops: float) -> tuple[int, float]:
    """The walkers in a population, and the projection time, which is cut if even the fewest cannot afford it."""
    lineage = 1 + learnt.diffusion * time
    per_walker = _POPULATIONS * _PLANNED_TIMES * (learnt.hop_rate * time + STRIDES * _EVALUATIONS_PER_SAMPLE)
    # A walker's past gives an independent sample in two relaxation times, which it shares with its lineage.
    enough = samples * lineage / (_POPULATIONS * _PLANNED_TIMES * RELAXATIONS / 2)
    affordable = hops / per_walker
    count = min(max(enough, 16 * lineage, 64), affordable, _MOST_WALKERS)
    return max(_FEWEST_WALKERS, int(count)), time * min(1, 2 * affordable / _FEWEST_WALKERS)


def _tally(estimators: Estimators, spins: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Tally:
    """Of `spins` (populations, samples, sites), with one of the `weights` for each population."""
    populations, samples, sites = spins.shape
    blur = Blur.if_needed(estimators.request.hamiltonian)

    def add(task: tuple[slice, np.random.Generator]) -> Tally:
        part, rng = task
        rows = spins[:, part].reshape(-1, sites).astype(np.float32)
        own = np.ones(len(rows))
        if blur:
            (block,) = start_chains(rows, np.random.SeedSequence(rng.integers(2**63)), math.inf)
            rows = blur.applied(block, rows)
            own = blur.weights(*estimators.densities(rows))
        tally = Tally()
        add_samples(
            tally,
            estimators,
            rows.reshape(populations, -1, sites),
            own.reshape(populations, -1) * weights[:, None],
            rng,
        )
        return tally

    parts = pieces(samples, max(1, min(-(-samples // 2), SPINS_AT_ONCE // (populations * sites))))
    return sum(parallel_map(add, zip(parts, rng.spawn(len(parts)), strict=True)), Tally())


def _independent(tally: Tally, taken: int) -> float:
    """How many independent samples would give the order parameter its error."""
    means = tally.means(names=("order_squared", "order_fourth"))
    second, fourth = means["order_squared"][:, 0], means["order_fourth"][0, 0]
    error = float(tally.error(second))
    return min(taken, (fourth - second[0] ** 2) / error**2) if error > 1e-9 else taken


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
        biases = {
            name: np.hypot(left * whole.drifts(each)[0], each[0] - uncorrected[name][0]) for name, each in rows.items()
        }
        errors = {name: whole.error(each) for name, each in rows.items()}
    errors["energy"] = np.hypot(errors["energy"], ROUNDING * means["mixed_energy"][0, 0])
    return Findings({name: each[0] for name, each in rows.items()}, errors, biases, about)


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
        name: means["zz"] if is_singlet else means[name] * per_spin ** (2 * is_other) for name in _ISOTROPIC
    }
