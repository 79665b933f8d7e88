"""The couplings of a network while it learns: their parameters, and the values that the machine can set for them.

A working spin's drive is S = Σ a u + c. Steps are taken in a and in the mean drive b = c + Σ a ⟨u⟩. In a and c they
would be ill-conditioned, since sources near one phase add up to a large number that c has to cancel.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spinloom.core.threads import kernel
from spinloom.xy.machine.device import rounded
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.training.plan import Plan

FALL = 0.2  # Of the drive from one stage to the next, where links act both ways, so that a stage hardly pushes back.
WEAKEST_LINK = 0.05  # Of the strongest usual one. Weaker ones would settle too slowly.
FEWEST_STEPS = 4  # Of the hardware, in a usual link.
DETUNING_ROOM = 100  # The weakest usual link, as a share of the strongest, over the detuning as a share of the rate.
_MEAN_PACE = np.float32(0.05)  # Of the running means, in each step.


class Setting(NamedTuple):
    """Couplings that the machine can set, as drives a = -J."""

    weight: np.ndarray  # Of each link.
    constant: np.ndarray  # (working spins, 2): the real and the imaginary part of what the references add.
    full: np.ndarray  # For each working spin, the largest drive that one reference can give.


class Couplings:
    """The parameters `weight` and `bias`, each in units of its usual size.

    A link between working spins that acts back is two edges. `drive` holds all edges, in a row for the spin that feels
    them, as the last `setting` left them. Gradients pass straight through the rounding.

    Args:
        plan: The spins and links.
        hardware: Its back-action, its steps and its detuning shape the couplings.
        input_mean: The mean (cos θ, sin θ) of each input spin.
        first_drive: The size of each spin's mean drive at first, over the RMS drive of its links.
        random: Draws the first values.
    """

    def __init__(
        self, plan: Plan, hardware: Hardware, input_mean: np.ndarray, first_drive: float, random: np.random.Generator
    ) -> None:
        self._plan = plan
        self._hardware = hardware
        self._owner = plan.target - plan.inputs  # The working spin that each link leads into.
        self._index_edges()
        self._choose_sizes()
        outputs = plan.output - plan.inputs
        self.weight = random.standard_normal(len(plan.source), np.float32)
        self.weight[np.isin(self._owner, outputs)] /= 2
        # Spins that rest at different phases see the even part of each other's response as well as the odd part.
        rest = random.uniform(-1, 1, plan.working)
        rest[outputs] = 0
        direction = np.column_stack([np.cos(rest), np.sin(rest)]).astype(np.float32)
        self.bias = first_drive * direction
        self._mean = np.vstack([input_mean, 0.8 * direction]).astype(np.float32)
        self._forward_strength = self.size.copy()
        self.frozen: Setting | None = None  # If given, the links keep these levels, so that all else can adapt.

    def _index_edges(self) -> None:
        plan = self._plan
        links = np.arange(len(plan.source))
        back = links[(plan.source >= plan.inputs) & (self._hardware.back_coupling > 0)]
        source = np.append(plan.source, plan.target[back])
        feeler = np.append(plan.target, plan.source[back]) - plan.inputs
        order = np.lexsort((source, feeler))
        self.link = np.append(links, back)[order]  # Of each edge.
        self.feeler = feeler[order]
        self._is_back = order >= len(links)
        starts = np.searchsorted(self.feeler, np.arange(plan.working + 1))
        self.middles = starts[:-1] + np.bincount(feeler[source < plan.inputs], minlength=plan.working)
        arrays = np.zeros(len(order), np.float32), source[order].astype(np.int32), starts.astype(np.int32)
        self.drive = sparse.csr_array(arrays, (plan.working, plan.inputs + plan.working))

    def _choose_sizes(self) -> None:
        """Set the usual `size` of each spin's drive, the unit of each weight, and the largest weight."""
        plan = self._plan
        hardware = self._hardware
        steps = self._hardware.coupling_steps
        root_fan_in = np.sqrt(np.bincount(self._owner, minlength=plan.working))
        headroom = float(np.clip(np.sqrt(steps), 1.5, 5)) if steps else np.inf  # Few levels are not for outliers.
        unit = 1 / root_fan_in
        if hardware.is_reciprocal:
            unit *= FALL ** (plan.stage.max() - plan.stage)
            by_steps = FEWEST_STEPS * headroom / steps if steps else 0
            by_detuning = DETUNING_ROOM * hardware.detuning_spread / hardware.rate
            unit = np.maximum(unit, min(max(WEAKEST_LINK, by_steps, by_detuning), 1) * unit.max())
        self.size = (unit * root_fan_in).astype(np.float32)
        self._unit = unit[self._owner].astype(np.float32)
        self._largest = headroom * self._unit.max() / self._unit if hardware.is_reciprocal else headroom

    def setting(self) -> Setting:
        """The parameters as the machine can set them. Reciprocal links share one scale, and their drives are free."""
        steps = self._hardware.coupling_steps
        weight = self.weight * self._unit if self.frozen is None else self.frozen.weight
        if steps and not self._hardware.is_reciprocal:
            return self._one_way_setting(weight, steps)
        if steps:
            weight = rounded(weight, np.abs(weight).max() / steps)
        return Setting(weight, self._constant(weight), np.full(self._plan.working, np.inf))

    def _one_way_setting(self, weight: np.ndarray, steps: int) -> Setting:
        """Each spin has a scale of its own, for its links and its references alike."""
        per_axis = self._plan.per_axis
        unrounded = self._constant(weight)
        if self.frozen is not None:
            return self.frozen
        by_links = np.zeros(self._plan.working, np.float32)
        np.maximum.at(by_links, self._owner, np.abs(weight))
        by_constant = np.abs(unrounded) / per_axis
        full = np.maximum(by_links, by_constant.max(axis=1))[:, None]
        weight = rounded(weight, full[self._owner, 0] / steps)
        constant = np.clip(rounded(self._constant(weight), full / steps), -per_axis * full, per_axis * full)
        return Setting(weight, np.where(by_constant == full, unrounded, constant), full[:, 0])

    def _constant(self, weight: np.ndarray) -> np.ndarray:
        self.drive.data = weight.take(self.link) * self._shares()
        return np.asarray(self.bias * self.size[:, None] - self._times(self._mean))

    def _times(self, pairs: np.ndarray) -> np.ndarray:
        """`drive` @ `pairs`, in a sixth of SciPy's time."""
        return _product(self.drive.indptr, self.drive.indices, self.drive.data, pairs)

    def _shares(self) -> np.ndarray | float:
        """The share of its link that each edge carries, as `Device.backward_share` has it."""
        if self._hardware.back_coupling in (0, 1):
            return 1.0
        ratio = self._forward_strength[self.feeler] / self._forward_strength[self._owner[self.link]]
        return np.where(self._is_back, self._hardware.back_coupling * ratio, 1)

    def gradients(self, of_drive: np.ndarray, of_constant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those for `weight` and `bias`, from those for the edges' drives and for the constants."""
        centred = _centred(self.drive.indptr, self.drive.indices, of_drive, of_constant, self._mean)
        of_weight = np.bincount(self.link, centred * self._shares(), len(self.weight)).astype(np.float32)
        return of_weight * self._unit, of_constant * self.size[:, None]

    def after_step(self, setting: Setting, mean: np.ndarray) -> None:
        """Bound the weights, and follow each spin's `mean` (cos θ, sin θ) in a batch under this `setting`.

        The bias moves with the means, so that the constants stay as they are.
        """
        np.clip(self.weight, -self._largest, self._largest, out=self.weight)
        change = _MEAN_PACE * (mean - self._mean)
        self._mean += change
        self.bias += self._times(change) / self.size[:, None]
        if 0 < self._hardware.back_coupling < 1:
            strength = np.bincount(self._owner, np.abs(setting.weight)) + np.abs(setting.constant).sum(axis=1)
            self._forward_strength += _MEAN_PACE * (strength - self._forward_strength)


@kernel
def _product(starts: np.ndarray, sources: np.ndarray, drives: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    result = np.empty((len(starts) - 1, 2), np.float32)
    for spin in range(len(result)):
        x = y = np.float32(0)
        for edge in range(np.uint64(starts[spin]), np.uint64(starts[spin + 1])):
            x += drives[edge] * pairs[np.uint32(sources[edge]), 0]
            y += drives[edge] * pairs[np.uint32(sources[edge]), 1]
        result[spin, 0], result[spin, 1] = x, y
    return result


@kernel
def _centred(
    starts: np.ndarray, sources: np.ndarray, of_drive: np.ndarray, of_constant: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    """The gradient for each edge's drive a at a fixed mean drive b, where the constant is c = b - Σ a ⟨u⟩."""
    result = np.empty_like(of_drive)
    for spin in range(len(starts) - 1):
        x, y = of_constant[spin, 0], of_constant[spin, 1]
        for edge in range(np.uint64(starts[spin]), np.uint64(starts[spin + 1])):
            source = np.uint32(sources[edge])
            result[edge] = of_drive[edge] - x * mean[source, 0] - y * mean[source, 1]
    return result
