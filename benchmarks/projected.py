"""The frustrated 6×6 models, their projected wave functions, and the time of one sample of those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import rivals
from harness import Answer, against_fastest, timed
from scipy.sparse.csgraph import shortest_path
from steps import answer_of_steps, rival_steps

from spinloom import nqs
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.chains import start_chains
from spinloom.nqs.wavefunctions.sums.family import ProjectedFamily
from spinloom.nqs.wavefunctions.sums.pairs import Pairs
from spinloom.nqs.wavefunctions.sums.projected import Projected
from spinloom.nqs.wavefunctions.sums.units import HiddenUnits

SITES = 36
CHAINS = 64
SECTOR = Sector(0)
# How many configurations each rival evaluates at once.
QUANTAX_PAIR_CHUNKS = (8, 4, 1)
RBM_CHUNKS = {"NetKet": 8, "Quantax": (64, 16)}


@dataclass(frozen=True)
class Model:
    """A Heisenberg model on the 6×6 torus. The `exact` energy is VarBench's (github.com/varbench/varbench)."""

    title: str
    lattice: str
    j2: float
    exact: float

    @property
    def options(self):
        """For the command line."""
        model = f"j1j2 --j2 {self.j2}" if self.j2 else "heisenberg"
        return f"--model {model} --lattice {self.lattice}:6x6"

    @cached_property
    def hamiltonian(self):
        lattice = f"{self.lattice}:6x6"
        return nqs.j1j2(lattice, self.j2) if self.j2 else nqs.heisenberg(lattice)

    @cached_property
    def character(self):
        """The ground state's, which is the trivial one of the space group."""
        permutations = nqs.Symmetry.of(self.hamiltonian).keeping(SECTOR, flips=False).permutations
        return Character(permutations, np.zeros(len(permutations), bool), np.ones(len(permutations)))

    @property
    def terms(self):
        bonds, couplings = self.hamiltonian.terms_of("ZZ")
        return {"bonds": bonds, "couplings": couplings}

    def pair_product(self, parameters):
        """From the lower triangle of f."""
        return Projected((Pairs(np.array([parameters], float), SITES, 0, symmetric=True),), self.character, SECTOR)

    def first_pairs(self):
        """The lower triangle of a random f that falls as the squared number of steps between two sites."""
        steps = shortest_path(self.hamiltonian.couplings("Z") == 1).clip(1)
        return (np.random.default_rng(0).uniform(-1, 1, steps.shape) / steps**2)[np.tril_indices(SITES)]

    def pair_task(self, parameters, spins):
        """What Quantax and mVMC need to know of the model and of a pair product on it."""
        return self.terms | {
            "lattice": self.lattice,
            "j2": self.j2,
            "permutations": self.character.permutations,
            "parameters": parameters,
            "spins": spins,
            "samples": len(spins),
            "chunks": QUANTAX_PAIR_CHUNKS,
        }


J1J2 = Model("J1-J2 6×6", "square", 0.5, -72.548590160286)
TRIANGULAR = Model("triangular 6×6", "triangular", 0.0, -80.6937689612426)


def warm_chains(sampler):
    spins = SECTOR.random_spins(CHAINS, SITES, np.random.default_rng(0))
    chains = start_chains(spins, np.random.SeedSequence(0), sampler.chains_per_block)
    for block in chains:
        sampler.sample(block, 16)
    return chains


def unweighted_spins(model, wave_function):
    """First configurations for the rivals' chains, which sample the projected state itself."""
    sampler = wave_function.sampler(model.hamiltonian)
    chains = warm_chains(sampler)
    drawn = [sampler.sample(block, 1) for _ in range(8) for block in chains]
    spins, weights = map(np.concatenate, zip(*drawn, strict=True))
    return np.random.default_rng(0).choice(spins, CHAINS, p=weights / weights.sum())


class Descent:
    """Plain minSR with one sample of each chain for a step: the work of a rival's step, on our sampler."""

    def __init__(self, model, wave_function):
        self.hamiltonian = model.hamiltonian
        self.family = ProjectedFamily(wave_function)
        self.position = np.zeros(self.family.size, self.family.dtype)
        self.chains = warm_chains(wave_function.sampler(self.hamiltonian))
        self.energies = []
        self.weights = []

    def step(self, rate, shift=0.0):
        sampler = self.family.sampler(self.hamiltonian, self.position)
        draws = [sampler.draw(block, 1) for block in self.chains]
        energies = np.concatenate([each.energies[0] for each in draws])
        weights = np.concatenate([each.weights[0] for each in draws])
        rows = np.concatenate([piece[0] for each in draws for piece in each.rows])
        self.energies.append(energies.real)
        self.weights.append(weights)
        shares = weights / weights.sum()
        centred = np.sqrt(shares)[:, None] * (rows - shares @ rows)
        gram = centred @ centred.conj().T
        gram += (shift + 1e-3 * gram.trace().real / CHAINS) * np.eye(CHAINS)
        self.position -= (
            rate * centred.conj().T @ np.linalg.solve(gram, np.sqrt(shares) * (energies - shares @ energies))
        )


def trained(model, wave_function, steps, rate, shift):
    descent = Descent(model, wave_function)
    for _ in range(steps):
        descent.step(rate, shift)
    return descent.family.at(descent.position)


def first_rbm():
    """Complex, without biases, with a hidden unit for each site and Marshall's sign."""
    real, imaginary = np.random.default_rng(0).normal(0, 0.04, (2, 1, SITES, SITES))
    marshall = J1J2.hamiltonian.lattice.cells.sum(axis=1) % 2 == 1
    return Projected((HiddenUnits.of(real + 1j * imaginary, marshall),), J1J2.character, SECTOR)


def pair_sample():
    wave_function = trained(J1J2, J1J2.pair_product(J1J2.first_pairs()), steps=80, rate=0.02, shift=1e-3)
    task = J1J2.pair_task(wave_function.factors[0].parameters[0], unweighted_spins(J1J2, wave_function))
    names = ["Quantax", "mVMC"] if rivals.mvmc_executable() else ["Quantax"]
    theirs = {name: rival_steps(name, "pairs", **task, rate=0.0, shift=0.1, momentum=0.0) for name in names}
    remark = "" if rivals.mvmc_executable() else f"; {rivals.WITHOUT_MVMC}"
    yield _sample_row("pair product", wave_function, theirs, 100, remark)


def rbm_sample():
    wave_function = trained(J1J2, first_rbm(), steps=100, rate=0.01, shift=0.1)
    task = {
        "j2": J1J2.j2,
        "weights": wave_function.factors[0].matrices[0],
        "spins": unweighted_spins(J1J2, wave_function),
    }
    theirs = {name: rival_steps(name, "projected_rbm", **task, chunks=chunks) for name, chunks in RBM_CHUNKS.items()}
    yield _sample_row("RBM", wave_function, theirs, 50)


def _sample_row(kind, wave_function, steps, target, remark=""):
    """All sides take steps of size 0 from the same weights, and must find the same energy in those steps."""
    descent = Descent(J1J2, wave_function)
    seconds, _ = timed(lambda: descent.step(0.0), 2)
    energies = np.array(descent.energies)
    weights = np.array(descent.weights)
    mean, error = weighted_mean(energies, weights)
    variance = np.average((energies - mean) ** 2, weights=weights)
    theirs = {name: answer_of_steps(*each, variance / CHAINS) for name, each in steps.items()}
    per_sample = {name: each._replace(seconds=each.seconds / CHAINS) for name, each in theirs.items()}
    effective = weights.mean() ** 2 / np.mean(weights**2)
    remark = f"our samples are {effective:.0%} effective{remark}"
    work = f"One sample of the projected {kind}, {J1J2.title}"
    return against_fastest(work, Answer(seconds / CHAINS, mean, error), per_sample, target, remark)


def weighted_mean(energies, weights):
    """The mean of arrays shaped (sweeps, chains), and its error from the scatter of the independent chains."""
    mean = np.average(energies, weights=weights)
    residues = (weights * (energies - mean)).sum(axis=0)
    return mean, residues.std(ddof=1) * np.sqrt(len(residues)) / weights.sum()
