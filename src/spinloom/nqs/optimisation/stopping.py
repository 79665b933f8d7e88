"""The stopping rule: when a descent has settled, and when it is beaten."""

import math
from dataclasses import dataclass

from spinloom.nqs.optimisation.cells import CellCoordinates
from spinloom.nqs.optimisation.denoising import tail_has_settled
from spinloom.nqs.optimisation.descent import Descent

_FIRST_JUDGEMENT, _FEWEST_STEPS, _PATIENT_STEPS, _MOST_STEPS_FOR_TAIL = 160, 320, 640, 2560
_RING_OF_FEWEST_STEPS = 256


@dataclass(frozen=True)
class _Patience:
    """What is asked of one kind of RBM."""

    share: float  # Of its own error: a smaller gain in the last quarter of the run counts as none.
    negligible: float  # Of the energy, likewise.
    fewest_steps: int
    grace: int = 0  # For so many steps, a lag within its own error is forgiven.
    last_chance: float = math.inf  # From this step on, only the leader goes on.
    halving: int | None = None  # Each time that so many steps have passed, the worse half of the field drops out.


_ONE_FILTER = _Patience(0.005, 5e-7, _FEWEST_STEPS, grace=_FEWEST_STEPS)  # The ordered start is slow to relax.
_FILTERS = _Patience(0.005, 5e-7, _PATIENT_STEPS, grace=_FEWEST_STEPS)
_REAL_DENSE = _Patience(0.03, 2e-6, _PATIENT_STEPS, last_chance=_FEWEST_STEPS)  # Its starts have met, or parted.
_COMPLEX_DENSE = _Patience(0.03, 2e-6, _PATIENT_STEPS, halving=400)
_CELL = _Patience(0.03, 2e-6, _PATIENT_STEPS, halving=80)
_TAKEN_OVER = _Patience(0.03, 2e-6, _FIRST_JUDGEMENT)


def _patience(descent: Descent) -> _Patience:
    origin = descent.coordinates.origin
    if origin.translation:
        return _ONE_FILTER if origin.hidden == origin.visible else _FILTERS
    if isinstance(descent.coordinates, CellCoordinates):
        return _CELL
    return _TAKEN_OVER if descent.takes_over else _COMPLEX_DENSE if origin.is_complex else _REAL_DENSE


def verdict(descent: Descent, standings: list[Descent], may_stop: bool) -> str:
    """The status that a descent has earned, among those in `standings`, lowest first."""
    trace, scale, patience, leader = descent.trace, descent.terms.energy_scale, _patience(descent), standings[0]
    if patience.halving and standings.index(descent) >= math.ceil(
        len(standings) / 2 ** (trace.steps // patience.halving)
    ):
        return "beaten"
    if trace.steps < _FIRST_JUDGEMENT:
        return descent.status
    (energy, error), (best, best_error) = trace.late_energy(), leader.trace.late_energy()
    gain, own_error, negligible = trace.gain(scale), trace.late_variance() / scale, patience.negligible * abs(energy)
    # An RBM with many weights creeps for ever. So the longer a run, the more its last quarter must have gained.
    tolerance = min(0.35, patience.share * max(1, trace.steps / _PATIENT_STEPS) ** 2) * own_error + negligible
    fewest = min(_FEWEST_STEPS, patience.fewest_steps) if own_error < negligible else patience.fewest_steps
    if descent.has_even_ring_filter and own_error > negligible:  # A short ring's tail wanders most, and is cheap.
        fewest *= min(4, max(1, _RING_OF_FEWEST_STEPS // descent.terms.sites))
    if descent.status == "settled" and gain <= 3 * tolerance:  # Noise alone must not undo the verdict.
        return "settled"
    if gain <= tolerance and (trace.steps >= fewest or not may_stop) and not _waits_for_tail(descent):
        return "settled"
    if descent is not leader and trace.steps >= patience.last_chance:
        return "beaten"
    quarters_of_hope = 0 if leader.status == "settled" and trace.steps >= 1.5 * leader.trace.steps else 4
    behind = energy - best - 3 * (error + best_error) - (own_error if trace.steps < patience.grace else 0)
    return "beaten" if behind > quarters_of_hope * max(gain, tolerance) else "running"


def _waits_for_tail(descent: Descent) -> bool:
    if not descent.has_even_ring_filter or descent.trace.steps >= _MOST_STEPS_FOR_TAIL:
        return False
    return not tail_has_settled(descent.late_filters()[:, 0])
