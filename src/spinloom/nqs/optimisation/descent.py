"""One run of stochastic reconfiguration, with its step control."""

import math

import numpy as np

from spinloom.core.threads import parallel_map
from spinloom.nqs.montecarlo.couplings import Field, saturates
from spinloom.nqs.montecarlo.energy import Terms
from spinloom.nqs.montecarlo.ring import RingSampler
from spinloom.nqs.montecarlo.sampling import Sampler, count_chains, current_spins, start_chains, uses_gibbs
from spinloom.nqs.optimisation import sr
from spinloom.nqs.optimisation.cells import CellCoordinates
from spinloom.nqs.optimisation.coordinates import DenseCoordinates, FourierCoordinates, Rows
from spinloom.nqs.optimisation.jacobian import Jacobian
from spinloom.nqs.optimisation.starts import Start
from spinloom.nqs.optimisation.trace import Trace
from spinloom.nqs.rbm import RBM

MOST_SAMPLED_UNITS = 2**28  # Samples a step, times hidden units.

_TIME_STEP = 0.75  # In units of 1/(the highest excitation energy); imaginary time is stable up to 2.
_SHIFT = 0.02  # Of the mean diagonal of S.
_MEMORY = 0.9  # The share of the last direction that the shift pulls towards.
_DECAY = 0.002  # Of the part of a weight that saturates its hidden unit.
_LARGEST_MOVE = 0.03  # In the Fubini-Study distance, per root of the number of sites.
_LARGEST_WEIGHT_CHANGE = 0.1
_COOLING = 12
_OUTLIER = 30  # Mean absolute deviations.
_WARM_UP_SWEEPS = 10
_STEPS_BETWEEN_GROWTH = 40
_FUSED_UNITS_FOR_ONE_THREAD = 2**16  # `RingSampler` is through with these before a second thread has woken.
_MOST_CHAINS, _FEWEST_CHAINS, _HIDDEN_UNITS_IN_ALL_CHAINS = 1024, 64, 2**17


class Descent:
    """Imaginary-time evolution of an RBM from one start, `samples` configurations a step.

    By default they are few at first, while the gradient stands far above its noise, and then grow in number.
    """

    def __init__(self, terms: Terms, start: Start, samples: int | None, seed: tuple[int, int]) -> None:
        self.samples, self.seed = samples, seed
        self.takes_over = start.takes_over
        self.status = "waiting" if start.takes_over else "running"  # Until the race finds it "settled" or "beaten".
        self.terms, self.name, self.coordinates = terms, start.name, start.coordinates
        origin = self.coordinates.origin
        first, last = (samples, samples) if samples else self._usual_samples()
        most_chains = min(_MOST_CHAINS, max(_FEWEST_CHAINS, _HIDDEN_UNITS_IN_ALL_CHAINS // origin.hidden))
        chains = math.ceil(first / math.ceil(first / most_chains))
        self._first_sweeps, self._last_sweeps = math.ceil(first / chains), math.ceil(last / chains)
        for_spins, for_chains = np.random.SeedSequence(seed[0], spawn_key=(2**31 + seed[1],)).spawn(2)
        spins = start.spins(chains, np.random.default_rng(for_spins))
        brief = self.has_even_ring_filter and last * origin.hidden <= _FUSED_UNITS_FOR_ONE_THREAD
        self.chains = start_chains(origin, spins, for_chains, whole=brief)
        Sampler(terms, origin).collect(self.chains, _WARM_UP_SWEEPS, lambda samples: None)
        self.position = np.zeros(self.coordinates.size, origin.weights.dtype)
        self.direction = np.zeros_like(self.position)
        self.caution = 1.0  # Divides the time step and multiplies the shift.
        self.trace = Trace()

    @property
    def rbm(self) -> RBM:
        return self.coordinates.rbm(self.position)

    @property
    def sweeps(self) -> int:
        """The samples that each chain gives in the next step."""
        grown = self._first_sweeps * (1 + self.trace.steps // _STEPS_BETWEEN_GROWTH)
        return self._last_sweeps if self.takes_over else min(self._last_sweeps, grown)

    @property
    def samples_so_far(self) -> int:
        """Roughly: as if they had grown evenly."""
        chains = count_chains(self.chains)
        return self.trace.steps * chains * (self._first_sweeps + self.sweeps) // 2

    @property
    def has_even_ring_filter(self) -> bool:
        coordinates = self.coordinates
        return isinstance(coordinates, FourierCoordinates) and coordinates.even and len(coordinates.shape) == 1

    def late_positions(self) -> np.ndarray:
        """The stretches that make the result. A dense RBM's path bends, so less of it can be averaged."""
        return self.trace.late_positions(0.5 if self.coordinates.origin.translation or self.takes_over else 0.125)

    def late_rbm(self) -> RBM:
        """The mean of the late steps."""
        late = self.late_positions()
        return self.coordinates.rbm(late.mean(axis=0)) if len(late) else self.rbm

    def late_filters(self) -> np.ndarray:
        return np.array([self.coordinates.rbm(position).weights for position in self.late_positions()])

    def take_over(self, other: "Descent") -> None:
        """Begin from another descent's late weights, and from where its chains stand."""
        assert isinstance(self.coordinates, DenseCoordinates)
        self.position, self.status = self.coordinates.position(other.late_rbm()), "running"
        spins = current_spins(other.chains)
        for block in self.chains:
            count = len(block.spins.values)
            block.spins, spins = Field(np.resize(spins, block.spins.values.shape)), np.roll(spins, -count, axis=0)

    def step(self) -> None:
        """Sample, solve and move. A step that is not finite is dropped, and the last good weights stay."""
        rbm = self.rbm
        measured = self._measure(self.sampler(rbm, for_gradient=True))
        energies = np.concatenate([energies for energies, _ in measured])
        jacobian = self.coordinates.jacobian([rows for _, rows in measured])
        mean = energies.sum() / len(energies)
        centred = energies - mean
        variance = float(np.vdot(centred, centred).real) / len(energies)
        deviations = centred / self.terms.energy_scale
        if rbm.is_complex:  # Near a node of Ψ the local energy diverges, and one sample would steer the whole step.
            deviations /= np.maximum(1, abs(deviations) / (_OUTLIER * abs(deviations).mean() or 1))
            deviations -= deviations.mean()
        deviations = deviations.astype(jacobian.dtype)
        gradient = self.terms.energy_scale / jacobian.samples * jacobian.adjoint(deviations).astype(self.position.dtype)
        self.trace.record(self.position, gradient, float(mean.real), variance)
        self._move(jacobian, deviations)

    def sampler(self, rbm: RBM, *, for_gradient: bool = False) -> Sampler | RingSampler:
        """The fastest sampler for weights of this descent's kind."""
        plain = self.has_even_ring_filter and not self.coordinates.biases
        kind = RingSampler if plain and RingSampler.suits(self.terms, rbm, for_gradient=for_gradient) else Sampler
        return kind(self.terms, rbm, for_gradient=for_gradient)

    def _measure(self, sampler: Sampler | RingSampler) -> list[tuple[np.ndarray, Rows]]:
        """The local energies and log-derivatives of one step, in pieces."""
        coordinates, sweeps = self.coordinates, self.sweeps
        if isinstance(sampler, RingSampler):
            walks = parallel_map(lambda block: sampler.walk(block, sweeps), self.chains)
            return [(energies.ravel(), (rows,)) for energies, rows in walks]
        blocks = sampler.collect(self.chains, sweeps, lambda each: (sampler.local_energy(each), coordinates.rows(each)))
        return [piece for block in blocks for piece in block]

    def _usual_samples(self) -> tuple[int, int]:
        """With fewer samples than a few for each parameter, SR fits their noise."""
        if self.has_even_ring_filter:
            return 1024, 1024
        origin, size = self.coordinates.origin, self.coordinates.size
        if isinstance(self.coordinates, CellCoordinates):
            first, wanted = 256, max(2048, 4 * size)
        else:
            first, wanted = 512, max(2048 if origin.translation else 4096, 8 * size)
        return first, min(wanted, 8192, MOST_SAMPLED_UNITS // origin.hidden)

    def _move(self, jacobian: Jacobian, deviations: np.ndarray) -> None:
        # The shift pulls the solution towards the last direction instead of zero (Goldshlager et al.,
        # arXiv:2401.10190), so that flat directions, and those that these samples miss, gather speed.
        # The same pull gently reins in saturated hidden units, whose weights would wander off on noise alone.
        remembered = (_MEMORY * self.direction + _DECAY * self.coordinates.excess(self.position)).astype(jacobian.dtype)
        before = jacobian.apply(remembered)
        noisiness = math.sqrt(self._first_sweeps / self.sweeps)
        # On a long ring, noise in the many far weights can fake or melt the order, and the samples do not grow.
        crowding = jacobian.parameters / jacobian.samples if self.has_even_ring_filter else 0
        shift = _SHIFT * self.caution * max(noisiness, 4 * crowding) * max(jacobian.mean_variance, 1e-3)
        direction = remembered + sr.natural_gradient(jacobian, deviations - before, shift)
        after = jacobian.apply(direction)
        if not np.isfinite(direction).all():
            return self._retreat()
        # Noise alone makes successive directions nearly orthogonal; overshooting makes them opposite.
        old_length, length = (math.sqrt(np.vdot(each, each).real) for each in (before, after))
        overshot = np.vdot(before, after).real < -0.6 * old_length * length
        self.caution = min(8.0, self.caution * 1.1) if overshot else max(1.0, self.caution / 1.03)
        # Noise heats the weights as time step × parameters/samples, which must not undo what a takeover began from.
        cooling = _COOLING * jacobian.parameters / jacobian.samples if self.takes_over else crowding / 1.5
        time_step = _TIME_STEP / self.caution / max(1, cooling)
        distance = time_step * length / math.sqrt(jacobian.samples * self.terms.sites)
        weight_change = time_step * float(abs(direction).max()) * self.coordinates.weight_per_unit
        direction /= max(1, distance / _LARGEST_MOVE, weight_change / _LARGEST_WEIGHT_CHANGE)
        position = self.position - time_step * direction
        if not uses_gibbs(self.coordinates.origin) and saturates(self.coordinates.rbm(position)):
            return self._retreat()
        self.position, self.direction = position, direction.astype(position.dtype)
        return None

    def _retreat(self) -> None:
        self.direction, self.caution = np.zeros_like(self.direction), min(8.0, 2 * self.caution)
