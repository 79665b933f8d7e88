"""Work, counted in the seconds that it takes on two cores. No clock is read, so one seed gives one result."""

import math
from dataclasses import dataclass

import numpy as np

from spinloom.nqs.recipes.kinds import family_of
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.training.memory import steps_in_memory
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.projected import Projected

_SECONDS_BY_SITES = {20: 60, 36: 180, 100: 900}
_OPERATIONS_PER_SECOND = 25e9
_MATRIX_OPERATIONS_PER_SECOND = 45e9
_SECONDS_PER_STEP = 1.2e-3
_SECONDS_PER_SITE = 2e-7  # Of one sample, for its walk and its links.
_SECONDS_PER_DERIVATIVE = 4e-9
_MOST_MOVES_OF_FILTERS = 400  # Beyond this many, Fourier transforms keep the cost of a hidden unit level.
_MOST_JACOBIAN_ENTRIES = 2**26
_MOST_SAMPLES_A_STEP = 2048
_FEW_SAMPLES = 64


def default_seconds(sites: int) -> float:
    """A minute up to 20 sites, 3 at 36, and 15 from 100."""
    return float(
        np.exp(np.interp(math.log(sites), np.log(list(_SECONDS_BY_SITES)), np.log(list(_SECONDS_BY_SITES.values()))))
    )


@dataclass(frozen=True)
class Effort:
    """The length of one descent: its `steps`, and the `samples` of each."""

    steps: int
    samples: int

    @property
    def total(self) -> int:
        return self.steps * self.samples


@dataclass(frozen=True)
class Cost:
    """Of one wave function.

    Attributes:
        measure: The seconds for one sample of its energy.
        train: Those for one sample of its gradient.
        parameters: As real numbers.
        is_complex: Whether each sample gives two rows of derivatives.
        remembered_steps: By its solver.
    """

    measure: float
    train: float
    parameters: int
    is_complex: bool
    remembered_steps: int

    @classmethod
    def of(cls, hamiltonian: Hamiltonian, wave_function: WaveFunction, remembered_steps: int = 1) -> "Cost":
        moves = len(hamiltonian.connections.moves)
        if isinstance(wave_function, RBM):
            measure = train = wave_function.hidden * (min(moves, _MOST_MOVES_OF_FILTERS) + _MOST_MOVES_OF_FILTERS / 2)
        else:
            assert isinstance(wave_function, Projected)
            links = moves / 2 if hamiltonian.conserves_magnetisation else moves
            measure = wave_function.operations(links)
            train = wave_function.operations(links, for_gradient=True)
        walk = hamiltonian.sites * _SECONDS_PER_SITE
        family = family_of(wave_function)
        return cls(
            measure / _OPERATIONS_PER_SECOND + walk,
            train / _OPERATIONS_PER_SECOND + walk,
            family.size * family.dtype.itemsize // 8,
            wave_function.is_complex,
            remembered_steps,
        )

    @property
    def most_samples_a_step(self) -> int:
        return min(_MOST_SAMPLES_A_STEP, _MOST_JACOBIAN_ENTRIES // self.parameters)

    def seconds(self, effort: Effort) -> float:
        """Of a whole descent."""
        return effort.steps * (_SECONDS_PER_STEP + self._sampling(effort.samples) + self._solving(effort.samples))

    def effort(self, seconds: float, least: Effort) -> Effort:
        """The longest that fits, if `least` does.

        Its steps and its samples a step grow together, until its memory would cost more than its samples.
        """
        best = least
        while True:
            samples = math.ceil(1.05 * best.samples)
            is_few = samples <= _FEW_SAMPLES or self.remembered_steps == 1
            pays = is_few or self._solving(samples) <= self._sampling(samples)
            longer = Effort(
                math.ceil(1.05 * best.steps), samples if pays and samples <= self.most_samples_a_step else best.samples
            )
            if self.seconds(longer) > seconds:
                return best
            best = longer

    def _rows(self, samples: int) -> int:
        return samples * (2 if self.is_complex else 1)

    def _sampling(self, samples: int) -> float:
        return samples * self.train + self._rows(samples) * self.parameters * _SECONDS_PER_DERIVATIVE

    def _solving(self, samples: int) -> float:
        """It factorises the matrix of its memory, or else the smaller of the samples' and the parameters'."""
        rows = self._rows(samples)
        steps = steps_in_memory(self.remembered_steps, rows, self.parameters)
        size = steps * rows if steps > 1 else min(rows, self.parameters)
        return (rows * self.parameters * size / 2 + size**3 / 4) / _MATRIX_OPERATIONS_PER_SECOND
