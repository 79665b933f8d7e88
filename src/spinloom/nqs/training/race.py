"""Descents step together until each has converged or can no longer win."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress, silent
from spinloom.core.stopping import deferred_stop
from spinloom.nqs.training.checkpoint import Entry
from spinloom.nqs.training.descent import Descent
from spinloom.nqs.training.stopping import Status

MOST_STEPS = 10_240


def race(
    descents: Sequence[Descent],
    steps: int | None,
    entry: Entry | None = None,
    progress: Progress = silent,
    seconds: float = math.inf,
) -> None:
    """Run to the end, from where the `entry` of a checkpoint left them.

    With a number of `steps`, only losers stop sooner. All stop after so many `seconds`.
    """
    deadline = time.monotonic() + seconds
    if entry and entry.parts:
        for descent, saved in zip(descents, entry.parts, strict=True):
            descent.restore(saved)
        taken = max(each.trace.steps for each in descents)
        if steps is not None and taken > steps:
            raise InputError(f"Expected at least the {taken} steps that the checkpoint has taken; got {steps}.")
    going = (Status.RUNNING,) if steps is None else (Status.RUNNING, Status.CONVERGED)
    with deferred_stop() if entry else nullcontext(lambda: False) as must_stop:
        while active := [
            each for each in descents if each.status in going and each.trace.steps < (steps or MOST_STEPS)
        ]:
            done = min(each.trace.steps for each in active)
            active = [each for each in active if each.trace.steps == done]
            for descent in active:
                descent.step()
            _judge(active, descents, may_stop=steps is None)
            if entry and (must_stop() or entry.is_due):
                entry.save([each.arrays() for each in descents])
            if must_stop() or time.monotonic() > deadline:
                break
            progress("Training", done + 1, steps)
    if entry:
        entry.keep([each.arrays() for each in descents])


def by_energy(descents: Sequence[Descent]) -> list[Descent]:
    """Lowest first. The error counts against each, since a wild descent can look very low."""
    return sorted(
        descents, key=lambda each: math.inf if each.status is Status.FAILED else sum(each.trace.late_energy())
    )


def _judge(active: Sequence[Descent], descents: Sequence[Descent], may_stop: bool) -> None:
    due = [each for each in active if each.status is not Status.FAILED and each.trace.can_judge]
    leader = by_energy(descents)[0] if due else None
    for descent in due:
        if descent.plan.rule and leader:
            descent.status = descent.plan.rule.verdict(descent, leader, may_stop)
