"""One computation on many machines: a map over pure pieces, which runs on a Dask cluster while one is in use.

Each piece carries its own random numbers, so it gives the same result wherever it runs, and however often.
"""

import io
import logging
import pickle
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar

from spinloom.core.threads import parallel_map, pieces, thread_count
from spinloom.core.workers import Failure, connected, run_on_cluster

Item = TypeVar("Item")
Result = TypeVar("Result")

_BRIEF_SECONDS = 0.05  # Of one core. Sending a map away and back takes about as long.


@dataclass
class _Cluster:
    """A Dask `client`. Objects of the `lasting` types never change, so workers keep them, and what they have cached."""

    client: Any
    lasting: tuple[type, ...]
    has_answered: bool = False
    has_failed: bool = False
    last_seconds: float = _BRIEF_SECONDS
    _packed: dict[int, tuple[object, bytes]] = field(default_factory=dict)

    def map(self, function: Callable[[Item], Result], items: list[Item]) -> list[Result]:
        """Successive maps are much alike, so the last tells whether this one is worth sending."""
        if len(items) > 1 and self.last_seconds >= _BRIEF_SECONDS and not self.has_failed:
            found = self._sent(function, items)
            if found is not None:
                return found
        began = time.monotonic()
        found = parallel_map(function, items)
        self.last_seconds = (time.monotonic() - began) * thread_count()
        return found

    def _sent(self, function: Callable[[Item], Result], items: list[Item]) -> list[Result] | None:
        """One job for each thread of the workers. Dask gives those of a lost worker to the others."""
        threads = sum(self.client.nthreads().values()) if self.client.status == "running" else 0
        if not threads and self.has_answered:  # The first workers may queue, but the run does not wait for new ones.
            return None
        groups = pieces(len(items), -(-len(items) // (threads or len(items))))
        jobs = {n: partial(_run_packed, self._pack((function, items[group]))) for n, group in enumerate(groups)}
        outcomes = dict(run_on_cluster(jobs, self.client))
        for outcome in outcomes.values():
            if isinstance(outcome, Failure):
                logging.getLogger("spinloom").warning("Going on without the cluster. %s", outcome.reason)
                self.has_failed = True
                return None
        self.has_answered = True
        self.last_seconds = sum(seconds for _, seconds in outcomes.values())
        return [result for n in jobs for result in outcomes[n][0]]

    def _pack(self, work: object) -> bytes:
        import cloudpickle

        cluster = self

        class Packer(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, value: Any) -> Any:
                if not isinstance(value, cluster.lasting):
                    return super().reducer_override(value)
                if id(value) not in cluster._packed:  # It is kept too, so that no other object gets its id.
                    cluster._packed[id(value)] = value, zlib.compress(cloudpickle.dumps(value))
                return _unpacked, (cluster._packed[id(value)][1],)

        Packer(packed := io.BytesIO()).dump(work)
        return packed.getvalue()


_in_use: ContextVar[_Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def on_cluster(scheduler: Any, lasting: tuple[type, ...] = ()) -> Iterator[None]:
    """Within the block, `spread_map` uses this Dask `scheduler`, unless it is None.

    Args:
        scheduler: An address, a cluster or a client.
        lasting: Types whose objects never change, and are worth keeping on the workers.
    """
    if scheduler is None:
        yield
        return
    with connected(scheduler) as client:
        token = _in_use.set(_Cluster(client, lasting))
        try:
            yield
        finally:
            _in_use.reset(token)


def spread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """As `parallel_map`, but on the cluster if one is in use. Changes that `function` makes in place may be lost."""
    cluster = _in_use.get()
    return parallel_map(function, items) if cluster is None else cluster.map(function, list(items))


def _run_packed(packed: bytes) -> tuple[list[Any], float]:
    began = time.monotonic()
    function, items = pickle.loads(packed)
    return [function(item) for item in items], time.monotonic() - began


@lru_cache(maxsize=8)
def _unpacked(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))
