"""The rivals' end of `rivals.started`. A rival's script runs in an environment of its own, without spinloom."""

import sys
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection

import numpy as np


def serve(*tasks):
    """Start the generator that the harness names, and send its next value whenever the harness asks for one."""
    harness = Connection(int(sys.argv[1]))
    name, arguments = harness.recv()
    task = {each.__name__: each for each in tasks}[name]
    with closing(task(**arguments)) as values, suppress(EOFError, ConnectionError):
        while True:
            harness.recv()
            harness.send(next(values))


def timed_steps(step, clock=time.process_time):
    """Call `step`, which returns a dictionary, for ever, and add `seconds` and `step_seconds` to each.

    Every step counts as the lower quartile of those after the first, so start-up and compilation cost nothing.
    """
    times = []
    while True:
        start = clock()
        found = step()
        times.append(clock() - start)
        usual = float(np.quantile(times[1:] or [0], 0.25, method="lower"))
        yield found | {"step_seconds": usual, "seconds": usual * len(times)}
