"""One run of stochastic reconfiguration: sample, solve and move."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spinloom.nqs.sampling.spreading import advance
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.training.steps import StepController, StepSettings
from spinloom.nqs.training.stopping import Status, StoppingRule
from spinloom.nqs.training.trace import Trace
from spinloom.nqs.wavefunctions.chains import count_chains, current_spins, start_chains
from spinloom.nqs.wavefunctions.protocol import Family, WaveFunction

_WARM_UP_SWEEPS = 10
_STEPS_BETWEEN_GROWTH = 40
_OUTLIER = 30  # Mean absolute deviations.
_COLDEST = 0.1  # Of the learning rate, at the end of annealing.


@dataclass(frozen=True)
class Plan:
    """All that a recipe decides about a descent.

    Attributes:
        name: For people.
        family: What is trained, from its position 0.
        settings: Of its steps.
        rule: When it has converged or lost. Without one it runs for as many steps as it is given.
        first_samples: For each step at first, while the gradient stands far above its noise.
        last_samples: They grow to this number.
        most_chains: Further samples come from further sweeps.
        averaged: The share of the run, at its end, whose mean position is the result.
        annealed_steps: If given, the learning rate falls over the second half of so many steps.
        one_block: Whether a step is too brief to share among threads.
    """

    name: str
    family: Family
    settings: StepSettings
    rule: StoppingRule | None
    first_samples: int
    last_samples: int
    most_chains: int
    averaged: float
    annealed_steps: int | None = None
    one_block: bool = False

    @property
    def chains(self) -> int:
        return math.ceil(self.first_samples / math.ceil(self.first_samples / self.most_chains))

    def sweeps(self, step: int) -> int:
        """The samples that each chain gives in that step."""
        grown = math.ceil(self.first_samples / self.chains) * (1 + step // _STEPS_BETWEEN_GROWTH)
        return min(math.ceil(self.last_samples / self.chains), grown)

    def cooling(self, step: int) -> float:
        if self.annealed_steps is None:
            return 1.0
        return float(np.interp(step / self.annealed_steps, (0.5, 1), (1, _COLDEST)))


class Descent:
    """Imaginary-time evolution within a family. Its chains start from the rows of `spins`, which repeat if too few."""

    def __init__(self, hamiltonian: Hamiltonian, plan: Plan, spins: np.ndarray, seed: np.random.SeedSequence) -> None:
        family = plan.family
        self.hamiltonian = hamiltonian
        self.plan = plan
        self.status = Status.RUNNING
        self.trace = Trace()
        self.position = np.zeros(family.size, family.dtype)
        self.controller = StepController(plan.settings, hamiltonian.sites, family.weight_per_unit, self.position.copy())
        sampler = self.wave_function.sampler(hamiltonian)
        spins = np.resize(spins, (plan.chains, hamiltonian.sites))
        self.chains = start_chains(spins, seed, math.inf if plan.one_block else sampler.chains_per_block)
        advance(partial(sampler.sample, sweeps=_WARM_UP_SWEEPS), self.chains)

    @property
    def wave_function(self) -> WaveFunction:
        return self.plan.family.at(self.position)

    @property
    def samples_so_far(self) -> int:
        return count_chains(self.chains) * sum(map(self.plan.sweeps, range(self.trace.steps)))

    def late_positions(self) -> np.ndarray:
        """The mean positions of the stretches that make the result."""
        return self.trace.late_positions(self.plan.averaged)

    def mean_position(self) -> np.ndarray:
        """The result: the mean of the late steps, which has less noise than any one of them."""
        late = self.late_positions()
        return late.mean(axis=0) if len(late) else self.position

    def step(self) -> None:
        """Take one step. If Ψ vanishes on every sample, as it does in a sector without states, the descent fails."""
        plan = self.plan
        scale = self.hamiltonian.excitation_energy
        sampler = plan.family.sampler(self.hamiltonian, self.position)
        sweeps = plan.sweeps(self.trace.steps)
        draws = advance(partial(sampler.draw, sweeps=sweeps), self.chains)
        energies = np.concatenate([each.energies.ravel() for each in draws])
        roots = None
        if draws[0].weights is not None:
            weights = np.concatenate([np.ravel(each.weights) for each in draws])  # type: ignore[arg-type]
            if not weights.any():
                self.status = Status.FAILED
                return
            roots = np.sqrt(weights / weights.mean())
        mean, deviations = _centred(energies / scale, roots)
        variance = float(np.vdot(deviations, deviations).real) / len(energies)
        if roots is None and np.iscomplexobj(deviations):
            # Near a node of Ψ the local energy diverges, and one sample would steer the whole step.
            deviations /= np.maximum(1, abs(deviations) / (_OUTLIER * abs(deviations).mean() or 1))
            deviations -= deviations.mean()
        jacobian = plan.family.jacobian([rows for each in draws for rows in each.rows], roots)
        targets = jacobian.targets(deviations)
        gradient = scale / jacobian.samples * jacobian.adjoint(targets).astype(self.position.dtype)
        noisiness = math.sqrt(plan.sweeps(0) / sweeps)
        cooling = plan.cooling(self.trace.steps)
        self.trace.record(self.position, gradient, scale * mean, scale * scale * variance)
        excess = plan.family.excess(self.position)
        self.position = self.position + self.controller.step(jacobian, targets, excess, noisiness, cooling)

    def arrays(self) -> dict[str, Any]:
        """All that it needs in order to go on exactly where it stands."""
        return {
            "position": self.position,
            "direction": self.controller.direction,
            "caution": self.controller.caution,
            "status": self.status.value,
            "spins": current_spins(self.chains).astype(np.int8),
            "kept": np.concatenate([[] if block.kept is None else block.kept for block in self.chains]),
            "streams": np.array([block.stream for block in self.chains]),
            "energies": np.array(self.trace.energies),
            "variances": np.array(self.trace.variances),
            "stretches": np.array(self.trace.stretches),
            "length": self.trace.length,
            **self.controller.memory.arrays(),
        }

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Undo `arrays`."""
        self.position = saved["position"]
        self.controller.direction = saved["direction"]
        self.controller.caution = float(saved["caution"])
        self.controller.memory.restore(saved)
        self.status = Status(str(saved["status"]))
        series = saved["energies"].tolist(), saved["variances"].tolist()
        self.trace = Trace(*series, list(saved["stretches"].copy()), int(saved["length"]))
        ends = np.cumsum([len(block.spins) for block in self.chains])[:-1]
        by_block = (np.split(saved[name], ends) for name in ("spins", "kept"))
        for block, spins, kept, stream in zip(self.chains, *by_block, saved["streams"], strict=True):
            block.spins = spins.astype(np.float32)
            block.stream = stream.copy()
            block.kept = kept if kept.size else None
            block.cache = None


def _centred(values: np.ndarray, roots: np.ndarray | None) -> tuple[float, np.ndarray]:
    """The weighted mean, and each value's distance from it times the root of its weight."""
    if roots is None:
        mean = values.sum() / len(values)
        return float(mean.real), values - mean
    mean = roots**2 @ values / len(values)
    return float(mean.real), roots * (values - mean)
