"""Threads for compiled kernels.

Kernels release the GIL and run on one pool of Python threads. Numba's own `prange` is not used: its default layer
aborts when two threads call it, and its idle threads fight those of BLAS. Callers cut work into pieces by its size
alone and merge them in order, so results never depend on the number of threads.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar, cast

import joblib
import numba
import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before the controller looks for it.
from threadpoolctl import ThreadpoolController

from spinloom.core.kernel_cache import KernelCache

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

_FAST_MATH = ("contract", "nsz", "reassoc")
# Numba counts the cores of the host, while joblib also follows a container's CPU quota.
_CORES = numba.config.NUMBA_NUM_THREADS if "NUMBA_NUM_THREADS" in os.environ else joblib.cpu_count()
_limit: ContextVar[int] = ContextVar("thread_limit", default=_CORES)


def kernel(function: Function) -> Function:
    """Compile a hot loop, once per installation. The fast-math flags allow vectorising, yet keep NaN and infinity."""
    compiled = numba.njit(nogil=True, fastmath=set(_FAST_MATH), error_model="numpy")(function)
    compiled._cache = KernelCache(function, options=" ".join(_FAST_MATH))
    return cast(Function, compiled)


def thread_count() -> int:
    """The threads that work may use: all within any CPU quota, unless NUMBA_NUM_THREADS or `limit_threads` is set."""
    return _limit.get()


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Use at most `count` threads for the work that this thread starts."""
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread, so that it neither fights the pool nor changes its rounding with the core count."""
    with _blas().limit(limits=1, user_api="blas"):
        yield


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, shared among the threads. Nested calls run serially."""
    numbered = list(enumerate(items))
    helpers = min(thread_count(), len(numbered)) - 1
    if helpers < 1:
        return [function(item) for _, item in numbered]
    results: dict[int, Result] = {}
    waiting = iter(numbered)

    def work() -> None:
        try:
            with limit_threads(1):
                for index, item in waiting:
                    results[index] = function(item)
        finally:
            numbered.clear()  # After an error or Ctrl-C, the other threads find nothing left to do.

    futures = [_pool(os.getpid()).submit(work) for _ in range(helpers)]
    try:
        work()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[index] for index in range(len(results))]


def pieces(total: int, size: int) -> list[slice]:
    """Cut range(total) into slices of at most `size`."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="spinloom")


@cache
def _blas() -> Any:
    return ThreadpoolController()
