"""Self-locking (Stroev and Berloff, section V.1): run a graph on a small pool of spins that are used again and again.

In each step some slots of the pool are coupled to others, settle, and lock their phase. A slot is free again after the
step of its last reader. Inputs and references stay pinned throughout, in the first slots.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from spinloom.core.errors import InputError, whole_number
from spinloom.core.summary import Summarised
from spinloom.core.threads import kernel, parallel_map, pieces
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.probes import probe_samples
from spinloom.xy.machine.running import GraphLike, as_graph

_PHASES_PER_PIECE = 2**21


@dataclass(frozen=True, eq=False, repr=False)
class Schedule(Summarised):
    """A program that runs a graph on fewer, self-locking spins.

    Attributes:
        graph: The one that it runs.
        slot: For each spin of the graph, the physical spin that holds it.
        step: For each spin, the step in which it settles; 0 if it is pinned.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.self_lock(graph).run([[0.2, 0.4]]).round(6)
    array([[0.3]])
    """

    graph: SpinGraph
    slot: np.ndarray
    step: np.ndarray

    @property
    def spins(self) -> int:
        """All physical spins: inputs, references and the pool."""
        return int(self.slot.max()) + 1

    @property
    def pool(self) -> int:
        """The physical spins that the working spins share."""
        return self.spins - (self.graph.n_spins - self.graph.spins)

    @property
    def steps(self) -> int:
        """The number of steps."""
        return int(self.step.max())

    @cached_property
    def program(self) -> list[tuple[np.ndarray, sparse.csr_array]]:
        """For each step, the slots that settle and the matrix -J that couples them to the slots that they read."""
        order = np.argsort(self.step, kind="stable")
        drive = self.graph.drive[order]
        by_slot = sparse.csr_array((drive.data, self.slot[drive.indices], drive.indptr), (len(order), self.spins))
        ends = np.cumsum(np.bincount(self.step))
        return [(self.slot[order[start:stop]], by_slot[start:stop]) for start, stop in pairwise(ends)]

    def run(self, samples: Samples) -> np.ndarray:
        """Run the program on `samples`, with one phase for each slot and no other memory. Return (samples, outputs)."""
        graph = self.graph
        program = self.program
        rows = graph.rows(samples)

        def execute(piece: slice) -> np.ndarray:
            spin = np.full((self.spins, piece.stop - piece.start), np.nan, complex)
            spin[self.slot[graph.input_spin]] = np.exp(1j * graph.encode(rows[piece]).T)
            spin[self.slot[graph.reference_spin]] = np.exp(1j * graph.reference_phase)[:, None]
            for slots, drive in program:
                spin[slots] = np.nan  # A slot that is settling holds nothing to read.
                total = (drive @ spin.view(float)).view(complex) + 1e-150  # A sum of 0 has phase 0, as in atan2.
                spin[slots] = total * (1 / np.abs(total))
            return graph.decode(np.angle(spin[self.slot[graph.output_spin]].T))

        size = int(np.clip(_PHASES_PER_PIECE // self.spins, 1, 512))
        return np.vstack(parallel_map(execute, pieces(len(rows), size)))

    def verify(self, samples: Samples | None = None, seed: int = 0) -> float:
        """The largest difference between the schedule's outputs and the graph's, relative to their range.

        Both are computed with the same arithmetic, so a valid schedule gives exactly 0.
        Without `samples`, it is taken over 64 that the `seed` draws within the graph's input range.
        """
        rows = probe_samples(self.graph, seed) if samples is None else self.graph.rows(samples)
        expected = Schedule(self.graph, np.arange(self.graph.n_spins), self.graph.level).run(rows)
        return float(np.abs(self.run(rows) - expected).max() / (np.ptp(expected) or 1))

    def summary(self) -> dict[str, str]:
        """Its sizes beside the graph's, as text."""
        return {
            "Spins in all": f"{self.spins:,}, for {self.graph.n_spins:,} in the graph",
            "Reused spins": f"{self.pool:,}",
            "Steps": f"{self.steps:,}, for a depth of {self.graph.depth:,}",
        }


def self_lock(graph: GraphLike, *, spins: int | None = None, steps: int | None = None) -> Schedule:
    """Schedule a graph on self-locking spins, each of which serves several of its spins in turn.

    With both budgets, it takes the fewest spins that meet both. With neither, the fewest that cost no extra step.
    The search is a heuristic: its schedules are always valid, but a better one may exist.

    Args:
        graph: A graph, a result that holds one, or its file.
        spins: The most spins in all. The steps are then as few as can be found.
        steps: The most steps. The spins are then as few as can be found.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.negate(circuit.input()))
    >>> graph.spins, xy.self_lock(graph).pool
    (6, 2)
    """
    graph = as_graph(graph)
    if graph.reciprocal:
        raise InputError("Expected one-way couplings; the spins of a reciprocal graph must all settle together.")
    planner = _Planner(graph)
    pinned = graph.n_spins - graph.spins
    most = graph.n_spins
    if spins is not None:
        most = min(most, whole_number("the budget of spins", spins))
        if most < pinned + planner.least_pool:
            raise InputError(
                f"The budget of {most:,} spins is {pinned + planner.least_pool - most:,} too small: this graph pins "
                f"{pinned:,} inputs and references, and must hold {planner.least_pool:,} more phases at once."
            )
    best = planner.plan(most - pinned)
    if steps is None and spins is not None:
        return best
    steps = graph.depth if steps is None else whole_number("the budget of steps", steps)
    if best.steps > steps:
        cause = (
            f"the graph's depth is {graph.depth:,}" if steps < graph.depth else f"{most:,} spins need {best.steps:,}"
        )
        raise InputError(f"The budget of {steps:,} steps is too small: {cause}.")
    too_small = planner.least_pool - 1
    while best.pool - too_small > 1:
        pool = (best.pool + too_small) // 2
        if (trial := planner.plan(pool)).steps <= steps:
            best = trial
        else:
            too_small = pool
    return best


class _Planner:
    """Gives out slots as a compiler gives out registers, in one order of the spins, so that it never deadlocks."""

    def __init__(self, graph: SpinGraph) -> None:
        self.graph = graph
        self.pinned = graph.pinned_spin
        self.edges = graph.starts, graph.source
        self.readers = np.bincount(graph.source, minlength=graph.n_spins)
        self.readers[np.append(graph.output_spin, self.pinned)] += 1  # They are never released.
        # Finishing one result before starting the next suits convolutions; the graph's own order suits some circuits.
        # Settling each spin as late as it can suits recurrent layers, which then go through time together.
        working = graph.working_spin.astype(np.int32)
        latest = working[np.argsort(-_levels_after(*self.edges)[working], kind="stable")]
        orders = [_depth_first(*self.edges), working, latest]
        self.orders = [(order, _most_alive(*self.edges, self.readers.copy(), order)) for order in orders]
        self.least_pool = min(alive for _, alive in self.orders)

    def plan(self, pool: int) -> Schedule:
        plans = [
            Schedule(self.graph, *_allocate(*self.edges, self.readers.copy(), order, self.pinned, pool))
            for order, alive in self.orders
            if alive <= pool
        ]
        return min(plans, key=lambda plan: (plan.steps, plan.spins))


@kernel
def _depth_first(starts: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The working spins, each placed as soon as its own sources have been."""
    n_spins = len(starts) - 1
    seen = starts[1:] == starts[:-1]
    cursor = starts[:-1].copy()
    order = np.empty(n_spins, np.int32)
    stack = np.empty(n_spins, np.int32)
    placed = 0
    for root in range(n_spins - 1, -1, -1):
        height = 0 if seen[root] else 1
        stack[0] = root
        seen[root] = True
        while height:
            spin = stack[height - 1]
            if cursor[spin] == starts[spin + 1]:
                order[placed] = spin
                placed = placed + 1
                height = height - 1
                continue
            source = sources[cursor[spin]]
            cursor[spin] += 1
            if not seen[source]:
                stack[height] = source
                seen[source] = True
                height += 1
    return order[:placed]


@kernel
def _levels_after(starts: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """For each spin, the longest path that leads away from it."""
    after = np.zeros(len(starts) - 1, np.int32)
    for spin in range(len(after) - 1, -1, -1):
        for source in sources[starts[spin] : starts[spin + 1]]:
            after[source] = max(after[source], after[spin] + 1)
    return after


@kernel
def _most_alive(starts: np.ndarray, sources: np.ndarray, readers: np.ndarray, order: np.ndarray) -> int:
    """The smallest pool with which this order can run."""
    alive = most = 0
    for spin in order:
        most = max(most, alive + 1)
        alive += readers[spin] > 0
        for source in sources[starts[spin] : starts[spin + 1]]:
            readers[source] -= 1
            alive -= readers[source] == 0
    return most


@kernel
def _allocate(
    starts: np.ndarray, sources: np.ndarray, readers: np.ndarray, order: np.ndarray, pinned: np.ndarray, pool: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give each spin the slot that came free last before its sources were ready, or else the first to come free."""
    n_spins = len(starts) - 1
    slot = np.zeros(n_spins, np.int32)
    step = np.zeros(n_spins, np.int32)
    last_use = np.zeros(n_spins, np.int32)
    slot[pinned] = np.arange(len(pinned))
    # Free slots stand in linked lists, one for each step after which they are free. Unused ones are in that of step 0.
    head = np.full(n_spins + 1, -1, np.int32)
    link = np.arange(1, len(pinned) + pool + 1, dtype=np.int32)
    head[0] = len(pinned)
    link[-1] = -1
    earliest = 0
    for spin in order:
        own_sources = sources[starts[spin] : starts[spin + 1]]
        ready = 0
        for source in own_sources:
            ready = max(ready, int(step[source]))
        while head[earliest] < 0:
            earliest += 1
        freed = max(ready, earliest)
        while head[freed] < 0:
            freed -= 1
        slot[spin] = head[freed]
        head[freed] = link[head[freed]]
        step[spin] = last_use[spin] = max(ready, freed) + 1
        readers[spin] += 1  # Visiting the spin with its sources releases it at once if nothing reads it.
        for edge in range(len(own_sources) + 1):
            used = own_sources[edge] if edge < len(own_sources) else spin
            last_use[used] = max(last_use[used], step[spin])
            readers[used] -= 1
            if readers[used] == 0:
                link[slot[used]] = head[last_use[used]]
                head[last_use[used]] = slot[used]
                earliest = min(earliest, int(last_use[used]))
    return slot, step
