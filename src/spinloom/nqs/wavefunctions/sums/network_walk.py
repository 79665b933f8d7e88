"""Metropolis chains under a network, which must see all the chains at once.

The compiled walk under the other factor, or under none, is reversible. So where it leads is a proposal that the
network's own ratio accepts or refuses (Liu, Monte Carlo Strategies in Scientific Computing, surrogate transitions).
"""

import numpy as np

from spinloom.nqs.wavefunctions.chains import Block
from spinloom.nqs.wavefunctions.metropolis import PairTables, UnitTables, metropolis
from spinloom.nqs.wavefunctions.sums.network import Network

_COMPILED_PROPOSALS = 4  # Under another factor, for one of the network's. They are cheap, and most are refused.


def walk(
    network: Network,
    units: UnitTables | None,
    pairs: PairTables | None,
    spins: np.ndarray,
    moves: np.ndarray,
    only_swaps: bool,
    block: Block,
    sweeps: int,
) -> None:
    """Advance the chains `spins` (chains, sites) in place, by so many `sweeps` under |`network` × `units` or `pairs`|².

    They take the `moves` as in `metropolis`, and the random numbers of the `block`.
    """
    chains, sites = spins.shape
    copies = np.zeros(chains, np.int64)
    shape = (sites, chains, 1 if units is None and pairs is None else _COMPILED_PROPOSALS, 2)
    logarithms = network.log_values(spins).real
    for _ in range(sweeps):
        all_random = block.random(int(np.prod(shape))).reshape(shape)
        all_thresholds = np.log(block.uniform(sites * chains)).reshape(sites, chains) / 2
        for random, thresholds in zip(all_random, all_thresholds, strict=True):
            proposed = spins.copy()
            metropolis(proposed, copies, moves, only_swaps, random, units, pairs)
            changed = np.flatnonzero((proposed != spins).any(axis=1))
            if not len(changed):
                continue
            found = network.log_values(proposed[changed]).real
            is_accepted = found - logarithms[changed] > thresholds[changed]
            accepted = changed[is_accepted]
            spins[accepted] = proposed[accepted]
            logarithms[accepted] = found[is_accepted]
