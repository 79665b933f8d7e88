"""The step controller: how far to move along the solver's direction, and how much to regularise it."""

import math
from dataclasses import dataclass, field

import numpy as np

from spinloom.nqs.training import solver
from spinloom.nqs.training.memory import Memory, steps_in_memory
from spinloom.nqs.wavefunctions.jacobians import Jacobian

_MOST_CAUTION = 8.0
_OVERSHOOT = -0.6  # The cosine between successive directions. Noise alone makes them nearly orthogonal.
_LEAST_VARIANCE = 1e-3  # Of the log-derivatives, as the unit of the diagonal shift.


@dataclass(frozen=True)
class StepSettings:
    """The numbers of stochastic reconfiguration with momentum (Goldshlager et al., arXiv:2401.10190).

    Attributes:
        learning_rate: In units of 1/(the highest excitation energy). Imaginary time is stable up to 2.
        diagonal_shift: As a share of the mean diagonal of S.
        momentum: The share of the last direction that the shift pulls towards, so that flat directions, and those
            that one step's samples miss, gather speed.
        weight_decay: Of the family's `excess`.
        largest_move: In the Fubini-Study distance, per root of the number of sites.
        largest_weight_change: Of any one weight in one step.
        iterative: Whether a few conjugate gradients may stand in for a factorisation.
        remembered_steps: Whose samples together give the metric, the newest included.
    """

    learning_rate: float
    diagonal_shift: float
    momentum: float
    weight_decay: float
    largest_move: float
    largest_weight_change: float
    iterative: bool
    remembered_steps: int = 1


@dataclass
class StepController:
    """Remembers the last `direction`, and a `caution` that divides the learning rate and multiplies the shift."""

    settings: StepSettings
    sites: int
    weight_per_unit: float
    direction: np.ndarray
    caution: float = 1.0
    memory: Memory = field(init=False)

    def __post_init__(self) -> None:
        self.memory = Memory(self.settings.remembered_steps)

    def step(
        self, jacobian: Jacobian, targets: np.ndarray, excess: np.ndarray | float, noisiness: float, cooling: float
    ) -> np.ndarray:
        """The change of the position. One that would not be finite is dropped.

        `targets` are the centred local energies in units of the excitation energy. `noisiness` multiplies the shift,
        and `cooling` the learning rate.
        """
        settings = self.settings
        remembered = (settings.momentum * self.direction + settings.weight_decay * excess).astype(jacobian.dtype)
        before = jacobian.apply(remembered)
        shift = settings.diagonal_shift * self.caution * noisiness * max(jacobian.mean_variance, _LEAST_VARIANCE)
        if steps_in_memory(settings.remembered_steps, jacobian.samples, jacobian.parameters) > 1:
            direction = remembered + self.memory.natural_gradient(jacobian, targets - before, shift)
        else:
            direction = remembered + solver.natural_gradient(jacobian, targets - before, shift, settings.iterative)
        if not np.isfinite(direction).all():
            return self.retreat()
        after = jacobian.apply(direction)
        length = math.sqrt(np.vdot(after, after).real)
        if np.vdot(before, after).real < _OVERSHOOT * length * math.sqrt(np.vdot(before, before).real):
            self.caution = min(_MOST_CAUTION, self.caution * 1.1)
        else:
            self.caution = max(1.0, self.caution / 1.03)
        rate = settings.learning_rate * cooling / self.caution
        distance = rate * length / math.sqrt(jacobian.samples * self.sites)
        weight_change = rate * float(abs(direction).max()) * self.weight_per_unit
        direction /= max(1, distance / settings.largest_move, weight_change / settings.largest_weight_change)
        self.direction = direction.astype(self.direction.dtype)
        return np.asarray(-rate * self.direction)

    def retreat(self) -> np.ndarray:
        """Stay in place, forget the direction, and be twice as careful."""
        self.direction = np.zeros_like(self.direction)
        self.memory.forget()
        self.caution = min(_MOST_CAUTION, 2 * self.caution)
        return self.direction
