"""Blocks of Markov chains on the local cores, or on a Dask cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from spinloom.core.cluster import on_cluster, spread_map
from spinloom.core.errors import InputError
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.chains import Block

Result = TypeVar("Result")


def chains_on(scheduler: Any, *, has_network: bool) -> AbstractContextManager[None]:
    """Within the block, `advance` and `spread_map` use this Dask `scheduler`, unless it is None."""
    if scheduler is not None and has_network:
        raise InputError("Expected either a scheduler or a network, which runs on its own device; got both.")
    return on_cluster(scheduler, lasting=(Hamiltonian, Character))


def advance(work: Callable[[Block], Result], chains: list[Block]) -> list[Result]:
    """What `work` gives for each block. The list of `chains` then holds the blocks as it left them."""
    results, chains[:] = zip(*spread_map(partial(_with_block, work), chains), strict=True)
    return list(results)


def _with_block(work: Callable[[Block], Result], block: Block) -> tuple[Result, Block]:
    return work(block), block
