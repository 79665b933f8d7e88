"""The walk under a Jastrow guide. A hop multiplies every rate by a tabulated factor, so it costs one pass over them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from spinloom.core.threads import kernel
from spinloom.core.vectors import WIDTH, aligned, load, store
from spinloom.nqs.sampling.jastrow import Jastrow, with_constant
from spinloom.nqs.sampling.walks import Walked
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.operators import CANCELLED
from spinloom.nqs.system.signs import with_fields

_MOST_TABULATED = 2**24  # Sites times channels.
_TOGETHER = 4  # Walkers that take turns. Each step of a hop waits for the one before, and the others fill that time.
# In seconds of one core.
_HOP = 45e-9
_HOP_PER_CHANNEL = 0.25e-9
_START_PER_CHANNEL = 14e-9


class Channels(NamedTuple):
    """The ways in which H flips one or two spins, each with its reverse, and the `sizes` of their elements.

    A channel flips its `first` spin and its `second`, and is open while s_second = `alignment` · s_first. A single
    flip is always open: its alignment is 0, and its second site is the phantom.
    """

    first: np.ndarray
    second: np.ndarray
    alignment: np.ndarray
    sizes: np.ndarray
    sites: int

    @classmethod
    def of(cls, hamiltonian: Hamiltonian) -> "Channels | None":
        """None unless all terms are x, z, x x, y y or z z, or if the tables would be too large."""
        x = hamiltonian.fields("X")
        (first, second) = hamiltonian.bonds.T
        known = sum(len(hamiltonian.terms_of(letters)[1]) for letters in ("X", "Z", "XX", "YY", "ZZ"))
        if known < np.count_nonzero(hamiltonian.lengths):
            return None
        xx, yy = (hamiltonian.couplings(letter)[first, second] if len(first) else np.empty(0) for letter in "XY")
        sites = hamiltonian.sites
        sizes = abs(np.concatenate([x, xx + yy, xx - yy]))
        kept = sizes > CANCELLED * sizes.max()
        if sites * kept.sum() > _MOST_TABULATED:
            return None
        return cls(
            np.concatenate([np.arange(sites), first, first])[kept],
            np.concatenate([np.full(sites, sites), second, second])[kept],
            np.repeat(np.array([0, -1, 1], np.float32), [sites, len(first), len(first)])[kept],
            sizes[kept].astype(np.float32),
            sites,
        )

    @property
    def hop_seconds(self) -> float:
        return _HOP + _HOP_PER_CHANNEL * len(self.sizes)

    @property
    def incidence(self) -> sp.csr_array:
        """The spins that each channel flips, in units of its first, shaped (sites + 1, channels)."""
        count = len(self.sizes)
        places = np.append(self.first, self.second), np.tile(np.arange(count), 2)
        matrix = sp.csr_array((np.append(np.ones(count, np.float32), self.alignment), places), (self.sites + 1, count))
        matrix.eliminate_zeros()
        return matrix

    def directions(self, extended: np.ndarray) -> np.ndarray:
        """The first spin of each open channel and 0 for a closed one, for rows that `with_constant` has extended."""
        first = extended[:, self.first]
        return np.asarray(first * ((self.alignment == 0) | (extended[:, self.second] == self.alignment * first)))

    def slopes(self, couplings: np.ndarray) -> np.ndarray:
        """The matrix A, shaped (sites + 1, channels), with which log Ψ changes by its direction times s·A."""
        return self.without_own_spins(-2 * couplings @ self.incidence)

    def without_own_spins(self, matrix: np.ndarray) -> np.ndarray:
        """Clear in place the entries of `matrix` (sites + 1, channels) that join a channel to a spin that it flips."""
        matrix[self.incidence.nonzero()] = 0
        return matrix


class _Lists(NamedTuple):
    """Site i has the `members` and `values` from `starts[i]`."""

    starts: np.ndarray
    members: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "_Lists":
        return cls(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data.astype(float))


class _Tables(NamedTuple):
    factors: np.ndarray  # On e^(s·A) when a site turns down or up, shaped (sites + 1, 2, padded channels).
    channels: _Lists  # That flip each site.
    couplings: _Lists  # Of H's z z terms. Its fields along z couple to the last spin.


class JastrowWalk:
    """The `Walk` under a Jastrow `guide`, through the `channels` of `hamiltonian`."""

    def __init__(self, hamiltonian: Hamiltonian, channels: Channels, guide: Jastrow) -> None:
        slopes = channels.slopes(guide.couplings)
        self._constant = hamiltonian.constant
        self._channels = channels
        self._slopes = np.pad(slopes, ((0, 0), (0, -slopes.shape[1] % WIDTH))).astype(np.float32)
        factors = aligned((len(slopes), 2, self._slopes.shape[1]), np.float32)
        factors[:] = np.exp(self._slopes[:, None].astype(float) * [[-2], [2]])
        factors[-1] = 1
        couplings = with_fields(hamiltonian.couplings("Z"), hamiltonian.fields("Z"))
        self._tables = _Tables(factors, _Lists.of(channels.incidence), _Lists.of(couplings))

    def __call__(self, spins: np.ndarray, duration: float, rng: np.random.Generator) -> Walked:
        extended = with_constant(spins)
        ratios = np.matmul(extended, self._slopes, out=aligned((len(spins), self._slopes.shape[1]), np.float32))
        np.exp(ratios, out=ratios)
        space = aligned((3, _TOGETHER, ratios.shape[1]), np.float32)
        log_weights, energies, hops = _walk(extended, ratios, self._channels, self._tables, space, duration, rng)
        spins[:] = extended[:, :-1]
        seconds = hops * self._channels.hop_seconds + ratios.size * _START_PER_CHANNEL
        return Walked(log_weights - duration * self._constant, energies + self._constant, seconds)


@kernel
def _walk(
    walkers: np.ndarray,
    all_ratios: np.ndarray,
    channels: Channels,
    tables: _Tables,
    space: np.ndarray,
    duration: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each walker's log weight and last local energy, and the number of hops.

    With the ratio r = e^(s·A), a channel has the rate forward · r + backward / r, of which at most one term is not 0.
    """
    first, second, alignment, sizes, sites = channels
    factors, (channel_starts, channels_at, _), (starts, partners, couplings) = tables
    vectors = all_ratios.shape[1] // WIDTH
    space[:] = 0
    forward = space[0]
    backward = space[1]
    sums = space[2]
    zeros = np.zeros(WIDTH, np.float32)
    log_weights = np.zeros(len(walkers))
    energies = np.empty(len(walkers))
    times_left = np.full(len(walkers), duration)
    diagonals = np.empty(_TOGETHER)
    lane_ends = np.zeros((_TOGETHER, WIDTH + 1))
    chosen = np.empty(_TOGETHER, np.uint64)
    brought = np.empty((_TOGETHER, 2), np.int64)  # The rows of `factors` that the last hop has brought.
    hops = 0

    def set_direction(slot: int, walker: int, channel: int) -> None:
        spin = walkers[walker, np.uint64(first[channel])]
        other = walkers[walker, np.uint64(second[channel])]
        size = sizes[channel] * np.float32(alignment[channel] * (other - alignment[channel] * spin) == 0)
        forward[slot, channel] = size * np.float32(spin > 0)
        backward[slot, channel] = size * np.float32(spin < 0)

    def energy_of_site(walker: int, site: int) -> float:
        field = 0.0
        for place in range(starts[site], starts[site + 1]):
            field += couplings[place] * walkers[walker, partners[place]]
        return float(field * walkers[walker, site])

    def begin(slot: int, walker: int) -> None:
        diagonal = 0.0
        for site in range(sites + 1):
            diagonal += energy_of_site(walker, site)
        diagonals[slot] = diagonal / 2
        for channel in range(len(sizes)):
            set_direction(slot, walker, channel)
        brought[slot, 0] = brought[slot, 1] = 2 * sites

    def sum_rates(slot: int, walker: int) -> None:
        """Each lane keeps a running sum of its own rates."""
        own = walker * vectors
        row = brought[slot, 0] * vectors
        other_row = brought[slot, 1] * vectors
        lanes = load(zeros, 0)
        for vector in range(vectors):
            place = slot * vectors + vector
            ratios = load(all_ratios, own + vector) * load(factors, row + vector) * load(factors, other_row + vector)
            store(all_ratios, own + vector, ratios)
            lanes = lanes + (load(forward, place) * ratios + load(backward, place) / ratios)
            store(sums, place, lanes)

    def wait(slot: int, walker: int) -> None:
        total = 0.0
        for lane in range(WIDTH):
            total += sums[slot, np.uint64((vectors - 1) * WIDTH + lane)]
            lane_ends[slot, lane + 1] = total
        time = min(times_left[walker], rng.standard_exponential() / total)
        energies[walker] = diagonals[slot] - total
        log_weights[walker] -= time * energies[walker]
        times_left[walker] -= time

    def choose(slot: int) -> None:
        mark = rng.random() * lane_ends[slot, WIDTH]
        lane = 0
        for each in range(1, WIDTH):
            lane += lane_ends[slot, each] <= mark
        mark -= lane_ends[slot, lane]
        channel = lane
        for vector in range(vectors - 1):
            channel += WIDTH * (sums[slot, np.uint64(vector * WIDTH + lane)] <= mark)
        chosen[slot] = channel

    def flip(slot: int, walker: int, site: int) -> int:
        diagonals[slot] -= 2 * energy_of_site(walker, site)
        walkers[walker, site] *= -1
        for place in range(channel_starts[site], channel_starts[site + 1]):
            set_direction(slot, walker, channels_at[place])
        return int(2 * site + (walkers[walker, site] > 0))

    for base in range(0, len(walkers), _TOGETHER):
        slots = min(_TOGETHER, len(walkers) - base)
        for slot in range(slots):
            begin(slot, base + slot)
        before = -1
        while hops > before:
            before = hops
            for slot in range(slots):
                if times_left[base + slot] > 0:
                    sum_rates(slot, base + slot)
            for slot in range(slots):
                if times_left[base + slot] > 0:
                    wait(slot, base + slot)
            for slot in range(slots):
                if times_left[base + slot] > 0:
                    choose(slot)
            for slot in range(slots):
                if times_left[base + slot] > 0:
                    hops += 1
                    other = second[chosen[slot]]
                    brought[slot, 0] = flip(slot, base + slot, first[chosen[slot]])
                    brought[slot, 1] = flip(slot, base + slot, other) if other < sites else 2 * sites
    return log_weights, energies, hops
