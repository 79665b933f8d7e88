"""Lay a network out on the sites of a topology.

Signals fade with every link, so each output gets a compact tree of working spins, and the sites around that tree show
the features. A feature may be shown at many sites, each with its own scale and offset.
"""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from spinloom.core.errors import InputError
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.training.layered import Features
from spinloom.xy.training.plan import Plan, reference_copies, references_per_axis

_FREE = -1
_CANDIDATE_ROOTS = 64


def placed_plan(features: Features, hardware: Hardware, leaves: int, seed: int) -> Plan:
    """A network whose links are all among those of the hardware's topology.

    Args:
        features: Those that matter most to an output are shown nearest to it.
        hardware: With a topology. Its limits on spins, references, fan-in and fan-out bind too.
        leaves: The input spins that each output should have, if there is room.
        seed: For the choice among equal places.
    """
    assert hardware.topology
    adjacency = hardware.topology.adjacency
    outputs = len(features.influence)
    random = np.random.default_rng([seed, 6])
    forest = _Forest(adjacency, _roots(adjacency, outputs, leaves, random), hardware)
    growing = list(range(outputs))
    while growing:
        tree = min(growing, key=forest.leaves)
        if forest.leaves(tree) >= leaves or not forest.grow(tree):
            growing.remove(tree)
    if min(map(forest.leaves, range(outputs))) == 0:
        raise InputError(
            f"Expected room for {outputs} outputs, each with an input beside it; "
            f"the hardware {hardware} has too few sites or spins."
        )
    return forest.plan(features)


def _roots(adjacency: sparse.csr_array, count: int, leaves: int, random: np.random.Generator) -> np.ndarray:
    """Sites for the outputs: the best of many spread-out choices, by the room near the most crowded output."""
    degree = np.diff(adjacency.indptr)
    _, component = csgraph.connected_components(adjacency)
    usable = np.flatnonzero((degree > 0) & (component == np.bincount(component).argmax()))
    if len(usable) < 2 * count:
        raise InputError(f"Expected {2 * count} connected sites for {count} outputs; the topology has {len(usable)}.")
    # A large machine has room to spare, so search only a patch of it.
    patch = csgraph.breadth_first_order(adjacency, usable[len(usable) // 2], return_predecessors=False)
    patch = patch[: 8 * count * leaves]
    links = adjacency[patch][:, patch]
    well_linked = np.diff(links.indptr) >= np.median(np.diff(links.indptr))
    best = patch[:0]
    most_room = -math.inf
    for _ in range(_CANDIDATE_ROOTS):
        roots = []
        distances = np.zeros((0, len(patch)))
        for _ in range(count):
            nearest = distances.min(axis=0, initial=len(patch))
            weight = nearest**4 * np.where(well_linked, 1, 1e-6)
            roots.append(random.choice(len(patch), p=weight / weight.sum()))
            distances = np.vstack([distances, csgraph.dijkstra(links, indices=roots[-1], unweighted=True)])
        room = np.bincount(distances.argmin(axis=0), 0.6 ** distances.min(axis=0), count)
        if room.min() + room.mean() > most_room:
            best = patch[roots]
            most_room = room.min() + room.mean()
    return np.asarray(best)


class _Forest:
    """A tree for each output. It grows at the leaf with the most free sites around it, less its depth."""

    def __init__(self, adjacency: sparse.csr_array, roots: np.ndarray, hardware: Hardware) -> None:
        self.adjacency = adjacency
        self.hardware = hardware
        self.roots = roots
        self.per_axis = references_per_axis(hardware)
        self.most_links = min((hardware.max_fan_in or 10**6) - 2 * self.per_axis, hardware.max_fan_out or 10**6)
        self.tree = np.full(adjacency.shape[0], _FREE)
        self.tree[roots] = np.arange(len(roots))
        self.depth = np.zeros(adjacency.shape[0], int)
        self.working: list[int] = []
        self.tips: list[list[int]] = [[int(root)] for root in roots]  # The leaves of each tree, or its bare root.
        self.branches: list[tuple[int, int]] = []  # (site, the working spin that it joins)

    def leaves(self, tree: int) -> int:
        return 0 if self.tips[tree] == [self.roots[tree]] else len(self.tips[tree])

    def grow(self, tree: int) -> bool:
        """Add a working spin to the tree, and say whether there was room."""
        site = max(self.tips[tree], key=lambda tip: len(self._free_around(tip)) - self.depth[tip])
        working = len(self.working) + 1
        references = 2 * self.per_axis * reference_copies(working, self.hardware)
        spare = (self.hardware.max_spins or 10**9) - references - len(self.roots) - len(self.branches)
        bare = sum(self.leaves(other) == 0 for other in range(len(self.roots)))
        added = self._free_around(site)[: max(0, min(self.most_links - 1, spare // max(bare, 1)))]
        if not len(added) or references > (self.hardware.max_references or math.inf):
            return False
        self.working.append(site)
        self.tree[added] = tree
        self.depth[added] = self.depth[site] + 1
        self.tips[tree] = [tip for tip in self.tips[tree] if tip != site] + added.tolist()
        self.branches += [(int(leaf), site) for leaf in added]
        return True

    def plan(self, features: Features) -> Plan:
        inputs = [sorted(tips, key=self.depth.__getitem__) for tips in self.tips]
        working = sorted(self.working, key=lambda site: -self.depth[site])
        site = np.concatenate([*inputs, working])
        spin = np.full(len(self.tree), _FREE)
        spin[site] = np.arange(len(site))
        shown = [
            np.resize(features.ranking[np.argsort(-influence[features.ranking])], len(tips))
            for tips, influence in zip(inputs, features.influence, strict=True)
        ]
        first, second = (spin[end] for end in self.adjacency.nonzero())
        links = np.column_stack([first, second])[(first >= 0) & (first < second) & (second >= len(site) - len(working))]
        source, target = self._within_limits(links, np.sort(spin[np.array(self.branches)]), len(site)).T
        return Plan(np.concatenate(shown), source, target, spin[self.roots], self.depth[working], self.per_axis, site)

    def _free_around(self, site: int) -> np.ndarray:
        around = self.adjacency.indices[self.adjacency.indptr[site] : self.adjacency.indptr[site + 1]]
        return np.asarray(around[self.tree[around] == _FREE])

    def _within_limits(self, links: np.ndarray, branches: np.ndarray, spins: int) -> np.ndarray:
        """The branches of the trees, and as many of the other `links` as the fan-in and fan-out allow."""
        kept = set(map(tuple, branches.tolist()))
        degree = np.bincount(branches.ravel(), minlength=spins)
        for link in links:
            if tuple(link) not in kept and degree[link].max() < self.most_links:
                kept.add(tuple(link))
                degree[link] += 1
        return np.array(sorted(kept))
