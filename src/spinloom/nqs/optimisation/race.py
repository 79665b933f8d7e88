"""Descents step together until each has settled or can no longer win."""

import time
from collections.abc import Sequence

from spinloom.core.files import PathLike
from spinloom.core.progress import Progress
from spinloom.nqs.optimisation import checkpoint as checkpoints
from spinloom.nqs.optimisation.descent import Descent
from spinloom.nqs.optimisation.stopping import verdict

MOST_STEPS = 10_240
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
        if active[0].trace.can_judge:
            _judge(active, descents, may_stop=steps is None)
        progress("Training", done + 1, steps)
        if checkpoint is not None and time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
            checkpoints.save(checkpoint, descents)
            last_saved = time.monotonic()
    if checkpoint is not None:
        checkpoints.save(checkpoint, descents)


def by_energy(descents: Sequence[Descent]) -> list[Descent]:
    """Those that have begun, lowest first. The error counts against each, since a wild descent can look very low."""
    return sorted((each for each in descents if each.trace.steps), key=lambda each: sum(each.trace.late_energy()))


def _judge(active: list[Descent], descents: Sequence[Descent], may_stop: bool) -> None:
    """Renew the status of the `active` descents. Once none is running, one that waits takes over from the leader."""
    standings = by_energy(descents)
    for descent in active:
        descent.status = verdict(descent, standings, may_stop)
    if all(each.status != "running" for each in descents):
        for descent in descents:
            if descent.status == "waiting":
                sector = descent.rbm.magnetisation
                descent.take_over(next(each for each in standings if each.rbm.magnetisation == sector))
