"""How long work learns of Ctrl-C, or of the SIGTERM that a batch system sends, in time to write a checkpoint."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_INSISTING_SECONDS = 1.0  # `timeout` and batch systems may send one signal twice, to the process and to its group.


@contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Hold back SIGINT and SIGTERM until the block ends, and yield a function that tells whether one has come.

        with deferred_stop() as must_stop:
            while not (finished or must_stop()):
                step()
            save()

    At the end of the block the signal acts as it would have. One that is repeated after a second acts at once.
    Any thread may ask, but only a block in the main thread holds signals back.
    """
    held: dict[int, float] = {}
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    handlers = {number: handler for number, handler in handlers.items() if handler not in (None, signal.SIG_IGN)}

    def hold(number: int, frame: Any) -> None:
        if time.monotonic() - held.setdefault(number, time.monotonic()) > _INSISTING_SECONDS:
            release()

    def release() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        while held:
            signal.raise_signal(held.popitem()[0])

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield lambda: bool(held)
    finally:
        release()
