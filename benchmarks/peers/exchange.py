"""The peers' end of `harness.ask`. A peer's script runs in an environment of its own, without spinloom."""

import sys
import time

import numpy as np


def serve(*tasks):
    """Run the task that the command line names, on the arguments in one file, and write its results to another."""
    name, request, reply = sys.argv[1:]
    arguments = {key: value if value.ndim else value.item() for key, value in np.load(request).items()}
    np.savez(reply, **{task.__name__: task for task in tasks}[name](**arguments))


def time_steps(step, seconds):
    """Call `step`, which returns an energy, for about `seconds` after it has been compiled."""
    step(), step()
    times, energies = [], []
    while sum(times) < seconds or len(times) < 4:
        start = time.perf_counter()
        energies.append(step())
        times.append(time.perf_counter() - start)
    return {"seconds": np.median(times), "energies": energies}


def descend(step, weights, target, cap):
    """Train until the running energy is below `target`, or for `cap` seconds, keeping the weights on the way.

    Each step counts as the median one, so that compiling costs the peer nothing.
    """
    times, energies, kept = [], [], {}
    finished = False
    while not finished:
        start = time.perf_counter()
        energies.append(step())
        times.append(time.perf_counter() - start)
        steps = len(times)
        arrived = np.mean(energies[-max(20, steps // 4) :]) <= target
        finished = steps >= 20 and (arrived or steps * np.median(times) > cap or np.isnan(energies[-1]))
        if finished or steps > 1.1 * max(kept, default=0):
            kept[steps] = weights()
    a, b, couplings = zip(*kept.values(), strict=True)
    return {
        "seconds": np.median(times) * np.array(list(kept)),
        "a": a,
        "b": b,
        "weights": couplings,
        "energies": energies,
    }
