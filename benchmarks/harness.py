"""What all benchmarks share: timing, commands, and the rows of the tables. All times are processor time."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).parent
COMPARISONS = ("Work", "spinloom", "Against", "Its time", "Ratio", "Target", "Verdict", "Evidence")


@dataclass(frozen=True)
class Row:
    """One comparison. `target` is the least ratio aimed for; `capped` says that the peer was stopped unfinished."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float
    agrees: bool
    evidence: str
    capped: bool = False

    @property
    def verdict(self):
        if not self.agrees:
            return "ANSWERS DIFFER"
        if self.theirs >= self.target * self.ours:
            return "met"
        return "UNDECIDED" if self.capped and self.ours < np.inf else "MISSED"

    @property
    def line(self):
        bound = "> " if self.capped else ""
        times = (duration(self.ours), self.peer, bound + duration(self.theirs))
        ratios = (f"{bound}{figure(self.theirs / self.ours)}×", f"{figure(self.target)}×")
        return Line(COMPARISONS, (self.work, *times, *ratios, self.verdict, self.evidence), self.verdict == "met")

    def __str__(self):
        return table_line(self.line.cells)


class Line(NamedTuple):
    """The `cells` of a row in the table that has these `headings`, and whether all is well with it."""

    headings: tuple[str, ...]
    cells: tuple[str, ...]
    passed: bool = True


class Kernel(NamedTuple):
    """A call that does so many `flops` in so many `seconds`. A multiply-add is two."""

    name: str
    flops: float
    seconds: float
    precision: str


class Finished(NamedTuple):
    """A command's processor `seconds`, its peak `memory` in bytes, and what it `printed`."""

    seconds: float
    memory: int
    printed: str


def table_line(cells):
    return "| " + " | ".join(cells) + " |"


def figure(number):
    """Three digits, and no exponent."""
    return f"{float(f'{number:.3g}'):,g}"


def duration(seconds):
    if seconds == np.inf:
        return "not reached"
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} µs"


def agreement(ours, our_error, theirs, their_error):
    """Whether two estimates lie within four standard errors, and a few words that show it."""
    distance = abs(ours - theirs) / np.hypot(our_error, their_error)
    return bool(distance < 4), f"{ours:.5g} and {theirs:.5g}, {distance:.1f}σ apart"


class Answer(NamedTuple):
    """The `seconds` that one side took, and the `value` that it found in them, with its standard `error`."""

    seconds: float
    value: float
    error: float


def against_fastest(work, ours, theirs, target, remark=""):
    """The row for our `Answer` and the fastest of `theirs`, by name. Each must be within four errors of ours."""
    fastest, *others = sorted(theirs, key=lambda name: theirs[name].seconds)
    checks = {name: agreement(ours.value, ours.error, each.value, each.error) for name, each in theirs.items()}
    slower = [f"{name} takes {duration(theirs[name].seconds)} for {theirs[name].value:.5g}" for name in others]
    evidence = "; ".join(filter(None, [checks[fastest][1], *slower, remark]))
    agrees = all(same for same, _ in checks.values())
    return Row(work, ours.seconds, fastest, theirs[fastest].seconds, target, agrees, evidence)


def timed(work, seconds=1.0):
    """The median time of `work` over about `seconds`, after one call to warm it up, and its last result."""
    result = work()
    times = []
    while sum(times) < seconds:
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return float(np.median(times)), result


def command(line, folder, timeout=None):
    """Run a spinloom command in a fresh process, with its kernels cached: if it compiles any, it runs again."""
    with tempfile.TemporaryDirectory() as cleared:
        before = set(Path(folder).iterdir())
        finished, compiled = _run(line, folder, timeout)
        if not compiled:
            return finished
        for output in set(Path(folder).iterdir()) - before:  # Some commands would resume from them.
            output.rename(Path(cleared, output.name))
    return _run(line, folder, timeout)[0]


def first_and_later(line, folder):
    """Run a spinloom command twice on a new installation, which has no kernels cached."""
    with tempfile.TemporaryDirectory() as cache:
        return [_run(line, folder, NUMBA_CACHE_DIR=cache)[0] for _ in range(2)]


def _run(line, folder, timeout=None, **environment):
    def seconds_of_children():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.NamedTemporaryFile() as report:
        arguments = [sys.executable, "-P", HERE / "stopwatch.py", report.name, *line.split()]
        before = seconds_of_children()
        job = subprocess.run(
            arguments, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=timeout
        )
        seconds = seconds_of_children() - before
        if job.returncode not in (0, 3):
            raise RuntimeError(f"spinloom {line} exited with {job.returncode}:\n{job.stderr}")
        memory, compiled = json.load(report)
    return Finished(seconds, memory, job.stdout), compiled
