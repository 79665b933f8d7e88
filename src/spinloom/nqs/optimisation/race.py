"""The stopping rule: descents step together until each has settled or can no longer win."""

import time
from collections.abc import Sequence

from spinloom.core.files import PathLike
from spinloom.core.progress import Progress
from spinloom.nqs.optimisation import checkpoint as checkpoints
from spinloom.nqs.optimisation.denoising import tail_has_settled
from spinloom.nqs.optimisation.descent import Descent

MOST_STEPS = 10_240
_FIRST_JUDGEMENT, _FEWEST_STEPS, _PATIENT_STEPS, _MOST_STEPS_FOR_TAIL = 160, 320, 640, 2560
_SECONDS_BETWEEN_CHECKPOINTS = 30


def race(descents: Sequence[Descent], steps: int | None, checkpoint: PathLike | None, progress: Progress) -> None:
    """Run to the end. With a number of `steps`, descents that have settled go on, and only beaten ones stop."""
    last_saved = time.monotonic()
    going = ("running",) if steps is None else ("running", "settled")
    while active := [each for each in descents if each.status in going and each.trace.steps < (steps or MOST_STEPS)]:
        done = min(each.trace.steps for each in active)
        active = [each for each in active if each.trace.steps == done]
        for descent in active:
            descent.step()
        if active[0].trace.can_judge and done + 1 >= _FIRST_JUDGEMENT:
            leader = min(descents, key=lambda each: each.trace.late_energy())
            for descent in active:
                descent.status = _status(descent, leader, may_stop=steps is None)
        progress("Training", done + 1, steps)
        if checkpoint is not None and time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
            checkpoints.save(checkpoint, descents)
            last_saved = time.monotonic()
    if checkpoint is not None:
        checkpoints.save(checkpoint, descents)


def _status(descent: Descent, leader: Descent, may_stop: bool) -> str:
    trace, scale = descent.trace, descent.terms.energy_scale
    (energy, error), (best, best_error) = trace.late_energy(), leader.trace.late_energy()
    gain, symmetric = trace.gain(scale), descent.coordinates.origin.translation
    own_error, negligible = trace.late_variance() / scale, (5e-7 if symmetric else 2e-6) * abs(energy)
    # An RBM with many weights creeps for ever. So the longer a run, the more its last quarter must have gained.
    share = min(0.35, (0.005 if symmetric else 0.03) * max(1, trace.steps / _PATIENT_STEPS) ** 2)
    tolerance = share * own_error + negligible
    one_filter = symmetric and descent.coordinates.origin.hidden == descent.terms.sites
    fewest = _FEWEST_STEPS if one_filter or own_error < negligible else _PATIENT_STEPS
    if descent.status == "settled" and gain <= 3 * tolerance:  # Noise alone must not undo the verdict.
        return "settled"
    if gain <= tolerance and (trace.steps >= fewest or not may_stop) and not _waits_for_tail(descent):
        return "settled"
    if descent is not leader and not symmetric and not descent.rbm.is_complex and trace.steps >= _FEWEST_STEPS:
        return "beaten"  # By now, real dense starts have either met or parted for good.
    quarters_of_hope = 0 if leader.status == "settled" and trace.steps >= 1.5 * leader.trace.steps else 4
    behind = energy - best - 3 * (error + best_error)
    if symmetric and trace.steps < _FEWEST_STEPS:  # Near a crossing, the ordered start takes this long to relax.
        behind -= own_error
    return "beaten" if behind > quarters_of_hope * max(gain, tolerance) else "running"


def _waits_for_tail(descent: Descent) -> bool:
    if not descent.has_even_ring_filter or descent.trace.steps >= _MOST_STEPS_FOR_TAIL:
        return False
    return not tail_has_settled(descent.late_filters()[:, 0])
