"""What all benchmarks share: the peers' environments, timing, and the rows of the table."""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spinloom.core.threads import limit_threads

HERE = Path(__file__).parent
CORES = len(os.sched_getaffinity(0))
PEERS = {
    "netket": ["netket==3.23.0"],
    "quantax": ["quantax==0.2.1", "jax==0.6.2"],
    "dwave": ["dwave-samplers==1.8.0"],
    "thrml": ["thrml==0.1.4"],
}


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
        return "met" if self.theirs / self.ours >= self.target else "MISSED"

    def __str__(self):
        bound = "> " * self.capped
        cells = (self.work, duration(self.ours), self.peer, bound + duration(self.theirs))
        ratios = (f"{bound}{self.theirs / self.ours:.3g}×", f"{self.target:.3g}×")
        return table_line(*cells, *ratios, self.verdict, self.evidence)


def table_line(*cells):
    return "| " + " | ".join(cells) + " |"


def table_head(*headings):
    return table_line(*headings) + "\n" + "|---" * len(headings) + "|"


def duration(seconds):
    if seconds == np.inf:
        return "not reached"
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1] or pair[0] == "µs")
    return f"{seconds / size:.3g} {unit}"


def agreement(ours, our_error, theirs, their_error):
    """Whether two estimates lie within four standard errors, and a few words that show it."""
    distance = abs(ours - theirs) / np.hypot(our_error, their_error)
    return bool(distance < 4), f"{ours:.5g} and {theirs:.5g}, {distance:.1f}σ apart"


def timed(work, seconds=1.0):
    """The median time of `work` over about `seconds`, after one call to warm it up, and its last result."""
    result, times = work(), []
    while sum(times) < seconds:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def command(line, folder):
    """Run a spinloom command in a fresh process. Return its seconds, its peak memory in bytes, and what it printed."""
    arguments = [sys.executable, "-S", HERE / "stopwatch.py", sys.executable, "-m", "spinloom", *line.split()]
    job = subprocess.run(arguments, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    status, seconds, memory, printed = json.loads(job.stdout)
    if status not in (0, 3):
        raise RuntimeError(f"spinloom {line} failed")
    return seconds, memory, printed


@contextmanager
def one_core():
    """Pin this thread, and the peers that it starts, to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with limit_threads(1):
            yield
    finally:
        os.sched_setaffinity(0, cores)


def ask(peer, task, **arguments):
    """Run a function of `peers/<peer>_side.py` in that peer's environment, and return its arrays."""
    with tempfile.TemporaryDirectory() as folder:
        request, reply = Path(folder, "request.npz"), Path(folder, "reply.npz")
        np.savez(request, **arguments)
        script = HERE / "peers" / f"{peer}_side.py"
        subprocess.run([_environment(peer), script, task, request, reply], check=True, stdout=sys.stderr)
        return dict(np.load(reply))


def _environment(peer):
    folder = HERE / ".envs" / peer
    python, record, wanted = folder / "bin" / "python", folder / "installed.txt", " ".join(PEERS[peer])
    if not record.exists() or record.read_text() != wanted:
        print(f"Installing {wanted}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True)
        subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", *PEERS[peer]], check=True)
        record.write_text(wanted)
    return python
