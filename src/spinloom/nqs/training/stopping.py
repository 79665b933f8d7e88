"""The stopping rule: when a descent has converged, and when it has lost to another."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from spinloom.nqs.training.descent import Descent

_FIRST_JUDGEMENT = 160
_EARLIEST_END = 320  # For a state whose whole error is negligible.
_PATIENT_STEPS = 640
_LARGEST_SHARE = 0.35
_QUARTERS_TO_CATCH_UP = 4
_EXACT = 1e-7  # Of the excitation energy: a smaller spread of the local energy is rounding.


class Status(Enum):
    RUNNING = "running"
    CONVERGED = "settled"
    BEATEN = "beaten"
    FAILED = "failed"


class StoppingRule(Protocol):
    def verdict(self, descent: "Descent", leader: "Descent", may_stop: bool) -> Status:
        """What `descent` has earned, beside the lowest one. Unless it `may_stop`, no least length is asked of it."""


@dataclass(frozen=True)
class Plateau:
    """Converged once the last quarter of the run has gained next to nothing.

    Attributes:
        share: Of the state's own error: a smaller gain counts as none.
        negligible: Of the energy, likewise.
        fewest_steps: Before it may converge.
        grace: For so many steps, a lag within its own error is forgiven.
        last_chance: From this step on, only the leader goes on.
        is_ready: Anything else that must hold before it has converged.
    """

    share: float
    negligible: float
    fewest_steps: int
    grace: int = 0
    last_chance: float = math.inf
    is_ready: Callable[["Descent"], bool] = lambda _: True

    def verdict(self, descent: "Descent", leader: "Descent", may_stop: bool) -> Status:
        trace = descent.trace
        scale = descent.hamiltonian.excitation_energy
        if math.sqrt(trace.late_variance()) <= _EXACT * scale:
            return Status.CONVERGED
        if trace.steps < _FIRST_JUDGEMENT:
            return descent.status
        energy, error = trace.late_energy()
        gain = trace.gain(scale)
        own_error = trace.late_variance() / scale
        negligible = self.negligible * descent.hamiltonian.error_scale(energy)
        # Many parameters creep for ever. So the longer a run, the more its last quarter must have gained.
        share = min(_LARGEST_SHARE, self.share * max(1, trace.steps / _PATIENT_STEPS) ** 2)
        tolerance = share * own_error + negligible
        if descent.status is Status.CONVERGED and gain <= 3 * tolerance:  # Noise alone must not undo the verdict.
            return Status.CONVERGED
        fewest = min(_EARLIEST_END, self.fewest_steps) if own_error < negligible else self.fewest_steps
        if gain <= tolerance and (trace.steps >= fewest or not may_stop) and self.is_ready(descent):
            return Status.CONVERGED
        if descent is not leader and trace.steps >= self.last_chance:
            return Status.BEATEN
        best, best_error = leader.trace.late_energy()
        lag = energy - best - 3 * (error + best_error) - (own_error if trace.steps < self.grace else 0)
        is_overdue = leader.status is Status.CONVERGED and trace.steps >= 1.5 * leader.trace.steps
        reach = 0 if is_overdue else _QUARTERS_TO_CATCH_UP * max(gain, tolerance)
        return Status.BEATEN if lag > reach else Status.RUNNING
