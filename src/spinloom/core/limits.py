"""Ceilings on what users may ask for, so that a slip of the finger is refused at once and not after days.

Check a count with `whole_number(what, value, most=...)`. The manual lists every ceiling in `commands.md`.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from spinloom.core.errors import InputError

MOST_SAMPLES = 10**9  # Also of sweeps.
MOST_STEPS = 10**8  # Also of epochs.
MOST_REPEATS = 10**4
LARGEST_SEED = 2**63 - 1  # Files keep it in 64 bits.
LARGEST_MAGNITUDE = 1e15  # Its square, in a variance, is still a single-precision number.

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def bounded_number(what: str, value: float, largest: float = LARGEST_MAGNITUDE) -> float:
    """Return a coupling, a field or the like as a float, unless it is NaN or larger in size than `largest`."""
    if not abs(value) <= largest:
        raise InputError(f"Expected {what} to be a finite number between {-largest:g} and {largest:g}; got {value}.")
    return float(value)


def check_memory(what: str, needed: float, remedy: str = "") -> None:
    """Refuse, before allocating them, `needed` bytes that this process can never have. `remedy` is a sentence."""
    limit = memory_limit()
    if needed > limit:
        raise InputError(
            f"Expected {what} to fit in the {limit / 1e9:,.1f} GB of memory here; that needs {needed / 1e9:,.1f} GB. "
            f"{remedy}".rstrip()
        )


def memory_limit() -> float:
    """The bytes that this process may use: the least of the machine's memory, its container's and `ulimit -v`."""
    if sys.platform == "win32":  # Windows refuses the allocation itself.
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(name).read_bytes()))
    return min(limit for limit in limits if limit > 0)
