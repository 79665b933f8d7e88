"""The time to an accurate energy: the whole `nqs train` command against the first of its rivals to arrive.

The rivals take turns on one core, so that none runs on after another has won.
"""

import math
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rivals
from harness import Row, command, duration
from projected import J1J2, TRIANGULAR, unweighted_spins, warm_chains, weighted_mean

from spinloom import nqs

PATIENCE = 30  # A rival is stopped at so many times our time.
SETTINGS = {
    "Quantax": {"rate": 0.02, "shift": 1e-3, "momentum": 0.7},
    "mVMC": {"rate": 0.05, "shift": 0.02},
    "block2": {"first_dimension": 100, "growth": 1.3, "noise": 1e-5, "threshold": 1e-5},
}
_AVERAGED = 0.2  # The share of a rival's steps, at the end, whose mean parameters are judged.
_LAP = 1.3  # The ratio between the times at which the rivals are judged.
_FIRST_DROP = 10  # Times our time. Before that, DMRG leads even where it later loses, so no rival is dropped.
_OVERHEAD = 1.25  # Seconds on the clock for each that counts.
_SWEEPS_AT_ONCE = 16
_LAST_VERDICTS = 45  # Seconds before the deadline at which the rivals stop.


class Error(NamedTuple):
    """The relative error of an energy, and its error `bar`."""

    mean: float
    bar: float = 0.0

    @property
    def least(self):
        """A side is within a goal if this is."""
        return self.mean - self.bar

    def __str__(self):
        return short(self.mean) + (f" ± {short(self.bar, 0)}" if self.bar else "")


def short(number, decimals=1):
    return f"{number:.{decimals}e}".replace("e-0", "e-")


def judged(model, wave_function, goals):
    """Sample until each goal is plainly met or missed, or the error bar is a quarter of it."""
    sampler = wave_function.sampler(model.hamiltonian)
    chains = warm_chains(sampler)
    draws = []
    while True:
        draws.append([sampler.draw(block, _SWEEPS_AT_ONCE) for block in chains])
        energies = np.block([[each.energies.real for each in batch] for batch in draws])
        weights = np.block([[each.weights for each in batch] for batch in draws])
        energy, bar = weighted_mean(energies, weights)
        error = Error(1 - energy / model.exact, -bar / model.exact)
        if not any(abs(error.mean - goal) < 3 * error.bar and error.bar > goal / 4 for goal in goals):
            return error


class Runner:
    """A rival in a race. `laps` holds its seconds and its `Error` at each time that it was judged."""

    def __init__(self, name, model, goals, stack):
        self.name = name
        self.laps = []
        self._model = model
        self._goals = goals
        self._steps = []
        if name == "block2":
            task = rivals.started(name, "sweeps", **model.terms, **SETTINGS[name])
        else:
            first = model.first_pairs()
            start = model.pair_task(first, unweighted_spins(model, model.pair_product(first)))
            task = rivals.started(name, "pairs", **start, **SETTINGS[name])
        self._advance = stack.enter_context(task)

    @property
    def seconds(self):
        return self.laps[-1][0] if self.laps else 0.0

    @property
    def error(self):
        return self.laps[-1][1] if self.laps else Error(math.inf)

    def run_to(self, seconds, deadline):
        if self.seconds >= seconds:
            return
        while not self._steps or self._steps[-1]["seconds"] < seconds:
            self._steps.append(self._advance(max(0, deadline - time.time())))
        self.laps.append((self._steps[-1]["seconds"], self._present_error()))
        print(f"{self._model.title}: {self}", file=sys.stderr)

    def arrival(self, goal):
        """When it reached the `goal`, if it has: a power law joins the laps on either side."""
        for before, (seconds, error) in zip([None, *self.laps], self.laps, strict=False):
            if error.least <= goal:
                if before is None:
                    return seconds
                errors = np.log([max(error.least, goal / 2), before[1].least])
                return float(np.exp(np.interp(np.log(goal), errors, np.log([seconds, before[0]]))))
        return math.inf

    def _present_error(self):
        if "parameters" not in self._steps[-1]:
            return Error(1 - self._steps[-1]["energy"] / self._model.exact)
        late = np.array([step["parameters"] for step in self._steps[-math.ceil(_AVERAGED * len(self._steps)) :]])
        mean = (late / np.linalg.norm(late, axis=1, keepdims=True)).mean(axis=0)  # mVMC rescales f at every step.
        return judged(self._model, self._model.pair_product(mean * np.linalg.norm(late[-1])), self._goals)

    def __str__(self):
        return f"{self.name} {self.error} at {duration(self.seconds)}"


class Race:
    """The rivals that are `running`, and `remarks` on those that are not."""

    def __init__(self, model, goals, deadline, stack):
        names = [name for name in SETTINGS if name != "mVMC" or rivals.mvmc_executable()]
        self.running = [Runner(name, model, goals, stack) for name in names]
        self.remarks = [] if "mVMC" in names else [rivals.WITHOUT_MVMC]
        self._deadline = deadline - _LAST_VERDICTS
        self._seconds = 0.0

    def run(self, goal, our_seconds, *, may_drop):
        """Until the first to reach the `goal` is known, or patience or the clock runs out."""
        limit = PATIENCE * our_seconds
        while self._seconds < min(limit, *(each.arrival(goal) for each in self.running)):
            lap = min(limit, max(2 * our_seconds, _LAP * self._seconds))
            if may_drop and self._seconds >= _FIRST_DROP * our_seconds:
                self._drop_the_slowest(lap, limit)
            try:
                self._run_lap(lap)
            except TimeoutError:
                self.remarks.append("the benchmark's time ran out")
                return
            self._seconds = lap

    def _run_lap(self, seconds):
        for runner in list(self.running):
            try:
                runner.run_to(seconds, self._deadline)
            except ChildProcessError:
                self.running.remove(runner)
                self.remarks.append(f"**failed** after {runner}")
                if not self.running:
                    raise

    def _drop_the_slowest(self, lap, limit):
        """But only if another lap of it would leave those ahead no time to finish."""
        while len(self.running) > 1:
            *ahead, last = sorted(self.running, key=lambda each: each.error.mean)
            needed = max(0, lap - last.seconds) + sum(max(0, limit - each.seconds) for each in ahead)
            if _OVERHEAD * needed < self._deadline - time.time():
                return
            self.running.remove(last)
            self.remarks.append(f"dropped as the slowest: {last}")


def j1j2(deadline):
    return time_to_accuracy(J1J2, {1e-3: 10, 2e-4: 30}, deadline)


def triangular(deadline):
    return time_to_accuracy(TRIANGULAR, {2e-3: 30}, deadline)


def time_to_accuracy(model, targets, deadline):
    """A row for each goal in `targets`, loosest first, from one run of each rival that ends by the `deadline`."""
    ours = {goal: _our_run(model, goal) for goal in targets}
    with ExitStack() as stack:
        race = Race(model, list(targets), deadline, stack)
        for goal, target in targets.items():
            seconds, error = ours[goal]
            race.run(goal, seconds, may_drop=goal == min(targets))
            best, *others = sorted(race.running, key=lambda each: (each.arrival(goal), each.error.mean))
            known = min(each.seconds for each in race.running)
            evidence = [f"spinloom {error} at {duration(seconds)}", *map(str, [best, *others]), *race.remarks]
            yield Row(
                f"Time to {short(goal, 0)}, {model.title}",
                seconds if error.least <= goal else math.inf,
                best.name,
                min(best.arrival(goal), known),
                target,
                agrees=error.mean > -4 * error.bar,
                evidence="; ".join(evidence),
                capped=best.arrival(goal) > known,
            )


def _our_run(model, goal):
    with tempfile.TemporaryDirectory() as folder:
        seconds = command(f"nqs train {model.options} --accuracy {goal} --out state.nc", folder).seconds
        error = judged(model, nqs.State.load(Path(folder, "state.nc")).wave_function, [goal])
    print(f"{model.title}: spinloom {error} at {duration(seconds)}", file=sys.stderr)
    return seconds, error
