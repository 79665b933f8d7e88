"""Run independent jobs on the local cores or on a Dask cluster, and hand back each outcome as it ends."""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from spinloom import __version__
from spinloom.core.errors import InputError, import_extra
from spinloom.core.threads import limit_threads, serial_blas, thread_count

Jobs = Mapping[int, Callable[[], Any]]
Outcomes = Generator[tuple[int, Any], None, None]

_CONNECT_SECONDS = 10
_POLL_SECONDS = 2.0
_PATIENCE_SECONDS = 60.0  # For new workers after the last has died. The first may queue for as long as they like.


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a job that raised an error."""

    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")


_DIED = Failure("Its process died, perhaps for lack of memory.")


def run_locally(jobs: Jobs, *, processes: bool) -> Outcomes:
    """Give each core a job. Threads start sooner than processes, but scale only while jobs release the GIL."""
    workers = min(thread_count(), len(jobs))
    threads = thread_count() // workers
    options = {"initializer": _follow, "initargs": (os.getpid(),)} if processes else {}
    waiting = dict(jobs)

    def run(keys: list[int]) -> Outcomes:
        with joblib.parallel_config("loky" if processes else "threading", **options):
            pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        for key, outcome in pool(joblib.delayed(_attempt)(key, jobs[key], threads) for key in keys):
            del waiting[key]
            yield key, outcome

    with serial_blas(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*adjusting the input task iterator")  # joblib's remark on Ctrl-C.
        with suppress(BrokenExecutor):
            yield from run(list(jobs))
        for key in list(waiting):  # A process died. One job at a time has all the memory, and takes no other with it.
            try:
                yield from run([key])
            except BrokenExecutor:
                yield key, _DIED


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A Dask client for a `scheduler`, which is an address, a cluster or a client."""
    distributed = import_extra("distributed", "cluster")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Expected a Dask scheduler at {scheduler}; {error}") from error
    with client:
        yield client


def run_on_cluster(jobs: Jobs, scheduler: Any) -> Outcomes:
    """Give each worker thread a job. `scheduler` is an address, a Dask cluster or a client."""
    distributed = import_extra("distributed", "cluster")
    with connected(scheduler) as client:
        suspects = []
        for key, outcome in _submit(client, jobs):
            if isinstance(outcome, distributed.KilledWorker):  # Dask blames every job that the dead worker held.
                suspects.append(key)
            else:
                yield key, outcome
        for key in suspects:
            [(_, outcome)] = _submit(client, {key: jobs[key]})
            yield key, _DIED if isinstance(outcome, distributed.KilledWorker) else outcome


def _submit(client: Any, jobs: Jobs) -> Outcomes:
    """Yield each outcome, which is Dask's own error for a job whose workers were killed."""
    from distributed import KilledWorker

    ended: SimpleQueue[Any] = SimpleQueue()
    keys = {
        client.submit(_attempt_on_worker, key, job, __version__, pure=False, priority=-rank): key
        for rank, (key, job) in enumerate(jobs.items())
    }
    had_workers = bool(client.nthreads())
    for future in keys:
        future.add_done_callback(ended.put)
    idle_seconds = 0.0
    while keys:
        try:
            future = ended.get(timeout=_POLL_SECONDS)
        except Empty:
            idle_seconds = 0 if client.status == "running" and client.nthreads() else idle_seconds + _POLL_SECONDS
            had_workers |= idle_seconds == 0
            if idle_seconds == _POLL_SECONDS:
                logging.getLogger("spinloom").warning("The Dask cluster has no workers. Waiting for some.")
            if had_workers and idle_seconds >= _PATIENCE_SECONDS:
                yield from ((key, Failure("The Dask cluster has no workers left.")) for key in keys.values())
                return
            continue
        had_workers = True
        key = keys.pop(future)
        try:
            _, outcome = future.result()
        except Exception as error:  # Also if the cluster is gone.
            outcome = error if isinstance(error, KilledWorker) else Failure.of(error)
        yield key, outcome


def _attempt(key: int, job: Callable[[], Any], threads: int) -> tuple[int, Any]:
    try:
        with limit_threads(threads), serial_blas():
            return key, job()
    except Exception as error:
        return key, Failure.of(error)


def _attempt_on_worker(key: int, job: Callable[[], Any], version: str) -> tuple[int, Any]:
    if version != __version__:
        return key, Failure(f"Expected spinloom {version} on the worker; found {__version__}.")
    threadpool_limits(1, user_api="blas")  # For good: a job that ends must not lift the limit under its neighbours.
    return _attempt(key, job, threads=1)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent process, and end this one if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
