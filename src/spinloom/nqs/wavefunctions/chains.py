"""Markov chains in blocks, each with its own stream of random numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from spinloom.core.threads import kernel, pieces

GENERATORS = 128  # In one stream.
_ROUNDS = 4  # Numbers that each generator gives at a time.


@dataclass
class Block:
    """Chains that one thread advances together.

    A sampler may leave a row for each chain in `kept`, which belongs to the chain's state, and anything that it can
    work out again in `cache`.
    """

    spins: np.ndarray
    stream: np.ndarray  # The states of SFC64 generators, (4, generators).
    kept: np.ndarray | None = None
    cache: Any = None

    def random(self, count: int) -> np.ndarray:
        """`count` uniform int32."""
        return fill_random(self.stream, random_space(count))[:count]

    def uniform(self, count: int) -> np.ndarray:
        """`count` numbers between 0 and 1."""
        return np.asarray((self.random(count) + 0.5) * 2.0**-32 + 0.5)


def start_chains(spins: np.ndarray, seed: np.random.SeedSequence, chains_per_block: float) -> list[Block]:
    """Start a chain from each row of `spins`. The cut into blocks follows from the sizes alone."""
    blocks = len(spins) / chains_per_block
    count = 1 if blocks < 0.5 else 2 * math.ceil(blocks / 2)  # Even, to keep pairs of cores busy to the end.
    rows = pieces(len(spins), -(-len(spins) // count))
    return [
        Block(spins[part].astype(np.float32), np.random.SFC64(stream).random_raw((4, GENERATORS)))
        for part, stream in zip(rows, seed.spawn(len(rows)), strict=True)
    ]


def count_chains(chains: list[Block]) -> int:
    return sum(len(block.spins) for block in chains)


def current_spins(chains: list[Block]) -> np.ndarray:
    """Where each chain stands, shaped (chains, sites)."""
    return np.concatenate([block.spins for block in chains])


@kernel
def random_space(count: int) -> np.ndarray:
    """Room for at least `count` int32 from `fill_random`."""
    batch = 2 * _ROUNDS * GENERATORS
    return np.empty(-(-count // batch) * batch, np.int32)


@kernel
def fill_random(state: np.ndarray, space: np.ndarray) -> np.ndarray:
    """Advance side by side the SFC64 generators in the columns of `state`: NumPy's numbers, in vector registers."""
    words, all_bits = state.ravel(), space.view(np.uint64)  # Constant offsets show the compiler that nothing overlaps.
    for start in range(0, len(all_bits), _ROUNDS * GENERATORS):
        bits = all_bits[start:]
        for k in range(GENERATORS):
            a, b, c, counter = words[k], words[k + GENERATORS], words[k + 2 * GENERATORS], words[k + 3 * GENERATORS]
            for done in range(_ROUNDS):
                bits[done * GENERATORS + k] = value = a + b + counter
                a, b, counter = b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), counter + np.uint64(1)
                c = ((c << np.uint64(24)) | (c >> np.uint64(40))) + value
            words[k], words[k + GENERATORS], words[k + 2 * GENERATORS], words[k + 3 * GENERATORS] = a, b, c, counter
    return space
