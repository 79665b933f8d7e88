"""Time spinloom beside its rivals. Exits with 1 unless every row is measured, agrees and meets its target.

    python benchmarks/run.py              everything
    python benchmarks/run.py ring heat    some of it

Rows go to standard error as they finish, and the whole Markdown tables to standard output at the end. Each benchmark
has a process and a core of its own, and two run at a time. The rivals are installed on first use, under
benchmarks/.envs/. The machine should be otherwise idle.
"""

import argparse
import json
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import rivals
from harness import Line, Row, table_line

_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("NUMBA", "OMP", "OPENBLAS", "MKL")},
    "PYTHONDONTWRITEBYTECODE": "",  # An installed package has its bytecode.
}
_CORES_AT_ONCE = 2
_LONGEST_JOB = 0.3  # Of the whole time, so that one that hangs leaves the rest theirs.
_FAILURES = ("Benchmark", "Failure")


class Benchmark(NamedTuple):
    """A `generator` of rows, the `rivals` to install for it, and the `options` that it takes.

    Only its own process imports it, so that it fails alone.
    """

    generator: str
    rivals: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    @property
    def is_open_ended(self):
        return "deadline" in self.options


# In the order of the tables. They start from the last, so the races have whatever time the others leave.
BENCHMARKS = {
    "j1j2": Benchmark("races.j1j2", ("Quantax", "block2"), ("deadline",)),
    "triangular": Benchmark("races.triangular", ("Quantax", "block2"), ("deadline",)),
    "pairs": Benchmark("projected.pair_sample", ("Quantax",)),
    "rbm": Benchmark("projected.rbm_sample", ("NetKet", "Quantax")),
    "ring": Benchmark("steps.paper_ring", ("NetKet", "Quantax")),
    "wide-ring": Benchmark("steps.wide_ring", ("NetKet", "Quantax")),
    "torch": Benchmark("steps.own_network", ("NetKet",)),
    "heat": Benchmark("thermal.specific_heat", ("dwave-samplers", "THRML")),
    "mnist": Benchmark("networks.mnist", options=("network", "images")),
    "dynamics": Benchmark("networks.dynamics"),
    "training": Benchmark("networks.training"),
    "kernels": Benchmark("arithmetic.shares"),
    "nqs": Benchmark("breadth.ground_states"),
    "xy": Benchmark("breadth.spin_graphs"),
    "first-run": Benchmark("breadth.first_runs"),
}


def main():
    options = _options()
    if options.deadline:
        _work(options)
        return
    names = [name for name in BENCHMARKS if name in options.names or not options.names]
    for rival in sorted({rival for name in names for rival in BENCHMARKS[name].rivals}):
        rivals.install(rival)
    if not rivals.mvmc_executable():
        print(f"{rivals.WITHOUT_MVMC}: vmc.out is not on the PATH. Its rows go on without it.", file=sys.stderr)
    start = time.time()
    lines = _run_all(names, options)
    for headings in dict.fromkeys(line.headings for line in lines):
        print(f"\n{table_line(headings)}\n{'|---' * len(headings)}|")
        print(*(table_line(line.cells) for line in lines if line.headings == headings), sep="\n")
    print(f"\nThis took {(time.time() - start) / 60:.1f} minutes.")
    sys.exit(0 if all(line.passed for line in lines) else 1)


def _options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
    parser.add_argument("--minutes", type=float, default=29.5, help="on the clock, after installing (default: 29.5)")
    parser.add_argument("--network", type=Path, help="a trained ONNX model for `mnist`, instead of random weights")
    parser.add_argument("--images", type=Path, help="its inputs (.npy), instead of random strokes")
    parser.add_argument("--deadline", type=float, help=argparse.SUPPRESS)  # Marks the process of one benchmark.
    options = parser.parse_args()
    for name in set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark called {name}")
    for path in filter(None, (options.network, options.images)):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    return options


def _work(options):
    """Run one benchmark in this process. Standard output is kept for its rows, as JSON."""
    with os.fdopen(os.dup(1), "w") as rows:
        os.dup2(2, 1)
        benchmark = BENCHMARKS[options.names[0]]
        for row in pkgutil.resolve_name(benchmark.generator)(*(getattr(options, name) for name in benchmark.options)):
            print(json.dumps(row.line if isinstance(row, Row) else row), file=rows, flush=True)


def _run_all(names, options):
    """The lines of all the benchmarks, in their order. After Ctrl-C, those that are there."""
    deadline = time.time() + 60 * options.minutes
    waiting = reversed(names)
    lines = {name: [] for name in names}
    processes = []
    stopped = threading.Event()

    def serve(core):
        os.sched_setaffinity(0, {core})  # Of this thread, and so of the processes that it starts.
        for name in waiting:
            if stopped.is_set():
                return
            share = 1 if BENCHMARKS[name].is_open_ended or len(names) <= _CORES_AT_ONCE else _LONGEST_JOB
            own_deadline = min(deadline, time.time() + 60 * options.minutes * share)
            for line in _run_one(name, options, own_deadline, processes):
                print(table_line(line.cells), file=sys.stderr, flush=True)
                lines[name].append(line)

    threads = [threading.Thread(target=serve, args=[core]) for core in sorted(os.sched_getaffinity(0))[:_CORES_AT_ONCE]]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        stopped.set()
        for process in processes:
            _kill(process)
        lines["interrupted"] = [Line(_FAILURES, ("All that is missing", "interrupted"), passed=False)]
    return [line for own in lines.values() for line in own]


def _run_one(name, options, deadline, processes):
    start = time.time()
    paths = [f"--{option}={path}" for option in ("network", "images") if (path := getattr(options, option))]
    arguments = [sys.executable, __file__, name, f"--deadline={deadline}", *paths]
    process = subprocess.Popen(arguments, env=os.environ | _ENVIRONMENT, stdout=subprocess.PIPE, start_new_session=True)
    processes.append(process)
    alarm = threading.Timer(deadline - start, _kill, [process])
    alarm.start()
    for text in process.stdout:
        headings, cells, passed = json.loads(text)
        yield Line(tuple(headings), tuple(cells), passed)
    alarm.cancel()
    status = process.wait()
    _kill(process)  # Any rival that it left behind.
    processes.remove(process)
    print(f"{name} took {time.time() - start:.0f} s.", file=sys.stderr)
    if status:
        reason = "it ran out of time" if time.time() > deadline else f"it ended with status {status}"
        yield Line(_FAILURES, (name, reason), passed=False)


def _kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
