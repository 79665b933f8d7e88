"""The order in which the simulator settles a device's spins, and where in memory it keeps each."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spinloom.core.threads import kernel
from spinloom.xy.machine.device import Device

WIDE = 8  # Sources, from which it pays to look for spins that share them.
SEVERAL = 4  # Spins summed at once, as many as AVX2's registers hold.


class Edges(NamedTuple):
    """The kth spin to settle reads the edges starts[k] to starts[k + 1]."""

    starts: np.ndarray
    source_slot: np.ndarray
    drive: np.ndarray


class Agenda(NamedTuple):
    """The working spins in their order of settling. The inputs and references fill the first slots.

    SEVERAL spins in a row may form a group, whose first sources are the same. The group's edges are then interleaved:
    first the shared sources, each with an edge into every spin of the group, and then each spin's other edges.
    """

    spin: np.ndarray
    slot: np.ndarray
    shared: np.ndarray  # The sources that it shares with its group, or 0.
    edges: Edges
    held_edges: Edges  # Where spins are swept many times, those from pinned spins, whose sums serve for every sweep.
    strength: np.ndarray  # Σ|J|.


def agenda_of(device: Device) -> Agenda:
    """The agenda for a `device`, which depends on its wiring alone."""
    return _for_one_sweep(device) if device.is_one_way else _for_many_sweeps(device)


def _for_one_sweep(device: Device) -> Agenda:
    """A spin gives up its slot after its last reader, and is read soon, so that the live spins stay in the cache."""
    graph = device.graph
    drive = device.drive
    family = _families(drive.indptr, drive.indices, is_ordered=True)
    spins = _sorted(graph.working_spin, family)
    spins = _sorted(spins, _awaited(drive.indptr, drive.indices, family, spins))
    edges, strength = _edges_into(spins, drive)
    shared = _shared(edges.starts, edges.source_slot, family[spins])
    slot = _assign_slots(edges.starts, edges.source_slot, graph.pinned_spin, spins)
    _interleave(edges, shared)
    no_edges = Edges(*(array[:0] for array in edges))
    return Agenda(spins, slot[spins], shared, edges, no_edges, strength)


def _for_many_sweeps(device: Device) -> Agenda:
    """Every spin keeps its slot. Reciprocal spins settle a colour at a time, and others after their sources."""
    graph = device.graph
    is_working = np.zeros(graph.n_spins)
    is_working[graph.working_spin] = 1
    among = (device.drive @ sparse.diags_array(is_working)).sorted_indices()
    from_pinned = device.drive @ sparse.diags_array(1 - is_working)
    stage = _colours(among.indptr, among.indices) if graph.reciprocal else graph.level.astype(np.int64)
    family = stage * graph.n_spins + _families(among.indptr, among.indices, is_ordered=False)
    spins = _sorted(graph.working_spin, family)
    slot = np.argsort(np.concatenate([graph.pinned_spin, spins])).astype(np.int32)
    edges, strength = _edges_into(spins, among)
    held_edges, held_strength = _edges_into(spins, from_pinned)
    shared = _shared(edges.starts, edges.source_slot, family[spins])
    for each in (edges, held_edges):
        each.source_slot[:] = slot[each.source_slot]
    _interleave(edges, shared)
    return Agenda(spins, slot[spins], shared, edges, held_edges, strength + held_strength)


def _sorted(spins: np.ndarray, key: np.ndarray) -> np.ndarray:
    return np.asarray(spins[np.argsort(key[spins], kind="stable")])


def _edges_into(spins: np.ndarray, drive: sparse.csr_array) -> tuple[Edges, np.ndarray]:
    """The edges into these spins, with each source's number still in place of its slot, and each spin's Σ|J|."""
    starts = np.append(0, np.cumsum(np.diff(drive.indptr)[spins], dtype=np.int64)).astype(np.uint64)
    indptr, indices = (array.astype(np.int32, copy=False) for array in (drive.indptr, drive.indices))
    edges = Edges(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]))
    return edges, _copy_rows(indptr, indices, drive.data, spins, edges)


@kernel
def _copy_rows(
    starts: np.ndarray, sources: np.ndarray, drives: np.ndarray, spins: np.ndarray, edges: Edges
) -> np.ndarray:
    """Fill `edges` with the rows of these spins, and return each row's Σ|J|."""
    _, new_sources, new_drives = edges
    strength = np.full(len(spins), 1e-150)
    place = 0
    for turn, spin in enumerate(spins):
        for edge in range(starts[spin], starts[spin + 1]):
            new_sources[place] = sources[edge]
            new_drives[place] = drives[edge]
            strength[turn] += abs(drives[edge])
            place += 1
    return strength


@kernel
def _common(starts: np.ndarray, sources: np.ndarray, one: int, other: int) -> int:
    """How many of their first sources two rows have in common."""
    first, second = np.int64(starts[one]), np.int64(starts[other])
    most = min(np.int64(starts[one + 1]) - first, np.int64(starts[other + 1]) - second)
    count = 0
    while count < most and sources[first + count] == sources[second + count]:
        count += 1
    return count


@kernel
def _families(starts: np.ndarray, sources: np.ndarray, is_ordered: bool) -> np.ndarray:
    """For each spin, an earlier one with the same first half of many sources, or itself.

    Such are the filters of a convolution at one pixel. If the graph `is_ordered`, a spin must be able to settle as
    early as that one.
    """
    family = np.arange(len(starts) - 1)
    by_hash = np.zeros(2 * len(family) + 1, np.int64)
    for spin in range(len(family)):
        half = (starts[spin + 1] - starts[spin]) // 2
        if 2 * half < WIDE:
            continue
        key = 0
        for edge in range(starts[spin], starts[spin] + half):
            key = (1_000_003 * key + sources[edge]) & 0xFFFFFFFFFF
        other = by_hash[key % len(by_hash)]
        can_join = not is_ordered or sources[starts[spin + 1] - 1] < other
        if can_join and _common(starts, sources, spin, other) >= half:
            family[spin] = other
        else:
            by_hash[key % len(by_hash)] = spin
    return family


@kernel
def _shared(starts: np.ndarray, sources: np.ndarray, family: np.ndarray) -> np.ndarray:
    """Cut each family into groups of SEVERAL, and count the first sources that all of a group have. Others get 0."""
    shared = np.zeros(len(family), np.uint64)
    first = 0
    while first + SEVERAL <= len(family):
        if family[first] != family[first + SEVERAL - 1]:
            first += 1
            continue
        count = len(sources)
        for turn in range(first + 1, first + SEVERAL):
            count = min(count, _common(starts, sources, first, turn))
        for turn in range(first, first + SEVERAL):
            shared[turn] = count
        first += SEVERAL
    return shared


@kernel
def _interleave(edges: Edges, shared: np.ndarray) -> None:
    """Arrange each group's edges as an `Agenda` has them, so that the drives are read in one stream."""
    starts, sources, drives = edges
    first = 0
    while first < len(shared):
        count = np.int64(shared[first])
        if not count:
            first += 1
            continue
        begin, end = np.int64(starts[first]), np.int64(starts[first + SEVERAL])
        old_sources, old_drives = sources[begin:end].copy(), drives[begin:end].copy()
        next_own = begin + SEVERAL * count
        for member in range(SEVERAL):
            old = range(np.int64(starts[first + member]) - begin, np.int64(starts[first + member + 1]) - begin)
            starts[first + member] = next_own if member else begin
            for rank, edge in enumerate(old):
                place = begin + SEVERAL * rank + member if rank < count else next_own
                next_own += rank >= count
                sources[place] = old_sources[edge]
                drives[place] = old_drives[edge]
        first += SEVERAL


@kernel
def _awaited(starts: np.ndarray, sources: np.ndarray, family: np.ndarray, spins: np.ndarray) -> np.ndarray:
    """For each spin, the last of the wide families that read pinned spins alone which its own family must wait for.

    Sorted by this, a part of an image goes through all the layers that it can before the next part starts. The working
    `spins` come sorted by family.
    """
    of_family = np.zeros(len(family), np.int64)
    for spin in spins:
        own = family[spin]
        for edge in range(starts[spin], starts[spin + 1]):
            of_family[own] = max(of_family[own], of_family[family[sources[edge]]])
        if not of_family[own] and starts[spin + 1] - starts[spin] >= WIDE:
            of_family[own] = own
    return np.asarray(of_family[family])


@kernel
def _colours(starts: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """For each spin, the lowest number that none of its earlier sources has."""
    colour = np.zeros(len(starts) - 1, np.int64)
    taken_by = np.full(len(starts), -1)
    for spin in range(len(colour)):
        for source in sources[starts[spin] : starts[spin + 1]]:
            if source < spin:
                taken_by[colour[source]] = spin
        while taken_by[colour[spin]] == spin:
            colour[spin] += 1
    return colour


@kernel
def _assign_slots(starts: np.ndarray, sources: np.ndarray, pinned: np.ndarray, working: np.ndarray) -> np.ndarray:
    """Give the `pinned` spins slots 0, 1, 2, ..., and each working spin a slot that is free when its turn comes.

    Return each spin's slot, and replace each of the `sources` by its slot.
    """
    readers, slot, free = np.zeros((3, len(pinned) + len(working)), np.int32)
    for source in sources:
        readers[source] += 1
    for index, spin in enumerate(pinned):
        slot[spin] = index
    n_slots = len(pinned)
    n_free = 0
    for turn, spin in enumerate(working):
        for edge in range(starts[turn], starts[turn + 1]):
            source = sources[edge]
            sources[edge] = slot[source]
            readers[source] -= 1
            if readers[source] == 0:
                free[n_free] = slot[source]
                n_free += 1
        if n_free == 0:
            free[0] = n_slots
            n_free = 1
            n_slots += 1
        slot[spin] = free[n_free - 1]
        if readers[spin]:
            n_free -= 1
    return np.asarray(slot)
