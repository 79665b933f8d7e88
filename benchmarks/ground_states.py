"""Training, against NetKet and Quantax."""

import bisect
import json
import tempfile
import time
from dataclasses import dataclass
from functools import cache

import numpy as np
from harness import CORES, Row, agreement, ask, command, timed

from spinloom import nqs
from spinloom.core.threads import serial_blas
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.plain_rbm import PlainRBM
from spinloom.nqs.sampling.energy import sample_energy
from spinloom.nqs.sampling.equilibrium import equilibrate
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.training.race import by_energy, race

SAMPLES = 1024
FIELD = 0.9
# The target ratio, and NetKet's fastest settings, for each length.
RINGS = {
    16: (10, {"chains": 1024, "devices": 1, "chunk": 0}),
    64: (50, {"chains": 1024, "devices": CORES, "chunk": 0}),
    256: (250, {"chains": 1024, "devices": CORES, "chunk": 32}),
}
DENSE_RING = {"chains": 1024, "devices": CORES, "chunk": 256}


@dataclass(frozen=True)
class Problem:
    """A periodic square lattice, an energy for the dense RBM at alpha 1 to reach, and the peers' best settings."""

    title: str
    side: int
    parameters: dict
    goal: float
    settings: dict


def _spring(samples, rate, halving, shift, momentum, dtype="float32"):
    """SR with momentum, at the rate `rate / (1 + step / halving)`."""
    return {"samples": samples, "rate": rate, "halving": halving, "shift": shift, "momentum": momentum, "dtype": dtype}


# The goals are VarBench's energies (github.com/varbench/varbench, Apache-2.0) plus twice their errors. No side reaches
# its -115.23165 for the Ising model, even at a lower variance than it states; the goal there is about the energy that
# our RBM has at that variance.
PROBLEMS = {
    "heisenberg": Problem("VarBench, Heisenberg 6×6", 6, {}, -96.2628, _spring(512, 0.006, 100, 0.02, 0.95)),
    "tfi": Problem("-115.229, TFI 6×6", 6, {"field": 3.0}, -115.229, _spring(512, 0.008, 1000, 0.01, 0.99)),
}
PEER_DEVICES = {"netket": CORES, "quantax": 1}
OUR_SECONDS, PEER_SECONDS = 100, 60  # Of training, after which a side is stopped.


def ring_steps():
    for length, (target, settings) in RINGS.items():
        row = _against_netket(f"SR step, ring of {length}", _trained_ring(length), target, settings)
        yield row
    with tempfile.TemporaryDirectory() as folder:
        runs = [command(f"nqs train --lattice chain:{length} --field {FIELD} --json", folder) for _ in range(3)]
    result = json.loads(runs[0][2])
    seconds, evidence = np.median([run[0] for run in runs]), f"relative error {result['relative_error']:.1e}"
    yield Row(
        f"Whole `nqs train`, ring of {length}",
        seconds,
        "10 NetKet steps",
        10 * row.theirs,
        1,
        result["converged"],
        evidence,
    )


def dense_step():
    yield _against_netket("SR step, dense RBM, ring of 64", _trained_ring(64, "none"), 5, DENSE_RING)


def scaling():
    """The long ring starts from the short one's filter, with its tail spread over all the sites."""
    state, hamiltonian = _trained_ring(256), nqs.tfi("chain:4096", FIELD)
    (weights,) = state.rbm.weights
    tail = np.median(weights)
    distance = np.minimum(np.arange(4096), np.arange(4096, 0, -1))  # The filter stays even, as training keeps it.
    stretched = np.pad(weights[:128] - tail, (0, 4096))[distance] + tail * 256 / 4096
    short, _ = _time_steps(state.hamiltonian, state.rbm)
    long, energy = _time_steps(hamiltonian, nqs.RBM.of(stretched[None], translation=True))
    error = 1 - energy / nqs.exact(hamiltonian).energy
    evidence = f"{long / short:.1f} times the time; relative error {error:.1e}"
    yield Row("SR step, ring of 4096", long, "25 of ours at 256", 25 * short, 1, abs(error) < 2e-3, evidence)


def time_to_energy(name):
    """The training time until the weights reach the goal. One judge serves all."""
    problem = PROBLEMS[name]
    hamiltonian = nqs.model(name, f"square:{problem.side}", **problem.parameters)
    goal = problem.goal
    ours, energy = _our_descent(hamiltonian, goal)
    cap = max(PEER_SECONDS, 5.5 * min(ours, OUR_SECONDS))  # Always long enough to decide the target.
    task = {"model": name, "side": problem.side, "parameter": next(iter(problem.parameters.values()), 0.0)}
    task["start"] = 0.01 * np.random.default_rng(0).normal(size=(hamiltonian.sites,) * 2)  # The peers do best from it.
    for peer, devices in PEER_DEVICES.items():
        path = ask(peer, "square_descent", **task, target=goal, cap=cap, devices=devices, **problem.settings)
        seconds, found, agrees = _first_arrival(hamiltonian, path, goal)
        evidence = f"{energy:.7g} and {found:.7g}"
        yield Row(
            f"Time to {problem.title}",
            ours,
            peer,
            seconds,
            5,
            agrees,
            evidence,
            found > goal,
        )


@cache
def _trained_ring(length, symmetry="translation"):
    return nqs.train(nqs.tfi(f"chain:{length}", FIELD), symmetry=symmetry, steps=200, samples=256)


def _time_steps(hamiltonian, rbm):
    """The time of one step, and the mean energy of those taken."""
    ansatz = Ansatz.of(rbm, hamiltonian, 1, None, None, None)
    with serial_blas():
        (descent,) = PlainRBM(hamiltonian, ansatz, SAMPLES, start=rbm).descents(Sector())
        for _ in range(20):  # The chains start at random, and order grows slowly on a long ring.
            descent.step()
        return timed(descent.step)[0], np.mean(descent.trace.energies[20:])


def _against_netket(work, state, target, settings):
    """Both sides step from the same trained weights, and must find the same energy for them."""
    rbm = state.rbm
    spins = nqs.sample(state, settings["chains"])
    weights = {"a": rbm.a, "b": rbm.b, "weights": rbm.W, "symmetric": rbm.translation, "spins": spins}
    netket = ask("netket", "ring_step", field=FIELD, samples=SAMPLES, seconds=1, **weights, **settings)
    energies = netket["energies"]
    error = np.sqrt(4 * state.energy.variance / (SAMPLES * len(energies)))  # Its autocorrelation time is under 4.
    same = agreement(state.energy.mean, state.energy.error, energies.mean(), error)
    return Row(work, _time_steps(state.hamiltonian, rbm)[0], "netket", float(netket["seconds"]), target, *same)


def _our_descent(hamiltonian, goal):
    """Race the starts as `train(symmetry="none")` does, and pause to judge the leader's averaged weights."""
    ansatz, sector = Ansatz.suited_to(hamiltonian, 1, "none", None, None), _sector(hamiltonian)

    def begin():
        return PlainRBM(hamiltonian, ansatz).descents(Sector(sector))

    with serial_blas():
        begin()[0].step()  # Loads the kernels.
        seconds, descents = 0, None
        for steps in np.geomspace(40, 20_000, 40).astype(int):
            began = time.perf_counter()
            descents = descents or begin()
            race(descents, steps)
            seconds += time.perf_counter() - began
            leader = by_energy(descents)[0]
            energy = _judge(hamiltonian, leader.plan.family.at(leader.mean_position()), goal)
            if energy <= goal or seconds > OUR_SECONDS:
                break
    return seconds if energy <= goal else np.inf, energy


def _sector(hamiltonian):
    return 0 if hamiltonian.conserves_magnetisation else None


def _first_arrival(hamiltonian, path, goal):
    """The time and energy of the first weights to reach the goal, or the last, and whether the peer saw the same."""
    sector = _sector(hamiltonian)
    marshall = hamiltonian.lattice.cells.sum(axis=1) % 2 * (sector is not None)

    @cache
    def energy(index):
        parts = (path[name][index] for name in ("weights", "a", "b"))
        return _judge(hamiltonian, nqs.RBM.of(*parts, sign_sites=marshall, magnetisation=sector), goal)

    last = len(path["seconds"]) - 1
    first = bisect.bisect_left(range(last), True, key=lambda index: energy(index) <= goal)
    return path["seconds"][first], energy(first), abs(energy(last) / path["energies"][-10:].mean() - 1) < 0.005


def _judge(hamiltonian, rbm, goal):
    """The energy by a full sum, or else from a million samples, unless fewer show it to be far from the goal."""
    if hamiltonian.sites <= 20:
        return nqs.exact(hamiltonian, rbm).rbm_energy
    with serial_blas():
        sampler = rbm.sampler(hamiltonian)
        chains = equilibrate(sampler, 0)
        for budget in (2**14, 2**17, 2**20):
            found = sample_energy(sampler, chains, budget=budget)
            if abs(found.mean - goal) > 4 * found.error:
                break
    return found.mean
