"""The record of a descent: what the stopping rule and the late-step average need, in bounded memory."""

from dataclasses import dataclass, field

import numpy as np

_MOST_STRETCHES = 64


@dataclass
class Trace:
    """The energy and variance of each step, and the mean position and gradient over equal stretches of steps.

    Whenever there are too many stretches, neighbours merge.
    """

    energies: list[float] = field(default_factory=list)
    variances: list[float] = field(default_factory=list)
    stretches: list[np.ndarray] = field(default_factory=list)  # Sums of (position, gradient); the last may be short.
    length: int = 5

    @property
    def steps(self) -> int:
        return len(self.energies)

    @property
    def can_judge(self) -> bool:
        """Whether the run has just filled a number of stretches whose late half splits into four."""
        return self.steps % (8 * self.length) == 0

    def record(self, position: np.ndarray, gradient: np.ndarray, energy: float, variance: float) -> None:
        if self.steps == _MOST_STRETCHES * self.length:
            self.stretches = [a + b for a, b in zip(self.stretches[::2], self.stretches[1::2], strict=True)]
            self.length *= 2
        if self.steps % self.length:
            self.stretches[-1] += (position, gradient)
        else:
            self.stretches.append(np.array([position, gradient]))
        self.energies.append(energy)
        self.variances.append(variance)

    def late_positions(self, share: float) -> np.ndarray:
        """The mean position of each full stretch in the last `share` of the run."""
        full = self.steps // self.length
        late: np.ndarray = np.array([sums[0] for sums in self.stretches[full - int(share * full) : full]])
        return np.asarray(late / self.length)

    def late_energy(self) -> tuple[float, float]:
        """The mean energy of the last quarter, and its error."""
        return _mean_and_error(self.energies[-(self.steps // 4) :])

    def late_variance(self) -> float:
        return float(np.mean(self.variances[-(self.steps // 4) :]))

    def gain(self, energy_scale: float) -> float:
        """By how much the energy fell from the third quarter of the run to the fourth, beyond doubt.

        Three witnesses are heard, since each is deaf to something. The energy itself is noisy. The variance is about
        `energy_scale` times the error, and far less noisy. The gradient sees a tail that creeps while both stand still.
        """
        quarter = self.steps // 4

        def fall(series: list[float]) -> float:
            (third, third_error), (fourth, fourth_error) = map(
                _mean_and_error, (series[-2 * quarter : -quarter], series[-quarter:])
            )
            return third - fourth - float(np.hypot(third_error, fourth_error))

        eighth = self.steps // self.length // 8
        means = [np.sum(self.stretches[k * eighth : (k + 1) * eighth], 0) / (eighth * self.length) for k in range(4, 8)]
        # The move of the third quarter against the gradient of the fourth: their noises are independent. dE = 2 g†dx.
        move = 2 * (means[1] - means[0])[0]
        gradient = (means[2] + means[3])[1] / 2
        creep = -2 * float(np.vdot(gradient, move).real)
        return max(fall(self.energies), fall(self.variances) / energy_scale, creep)


def _mean_and_error(series: list[float]) -> tuple[float, float]:
    batches = np.array([batch.mean() for batch in np.array_split(series, min(8, len(series)))])
    return float(batches.mean()), float(batches.std() / np.sqrt(max(1, len(batches) - 1)))
