"""A network of spins while it learns, and the graph that it stands for."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spinloom.core.progress import Progress, silent
from spinloom.core.vectors import aligned
from spinloom.xy.graph import SpinGraph, edges
from spinloom.xy.machine.device import programmed_coupling, pump_lag
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.rounding import spread
from spinloom.xy.training import sweeps
from spinloom.xy.training.couplings import Couplings, Setting
from spinloom.xy.training.descent import BATCH, Adam, Normals, one_cycle
from spinloom.xy.training.lessons import Jitter, Lesson, Units
from spinloom.xy.training.plan import Plan, reference_copies

SAFE_OUTPUT = 2.2  # rad. An output beyond this is pushed back, before noise can carry it across the cut at ±π.
SAFE_VALUE = 1.3  # The same for a value. Past π/2 the drive could vanish in a rare row, and give nonsense.
SOFTENING = 0.05  # Added to |S|² in the gradient, over the square of the spin's usual drive.
INPUT_SWING = 0.5  # rad for each standard unit, at first.
COARSE_STEPS = 16  # With fewer, a link that flips between two levels upsets the rest, ...
FREEZING = 0.8  # so the links are frozen after this share of the training.
_EQUAL_SHARES = np.full(BATCH, 1 / BATCH, np.float32)  # A product with these is far faster than `mean`.


@dataclass(frozen=True)
class Hardship:
    """What a pupil must bear while it trains, beyond the flaws of its hardware.

    Attributes:
        noise: The least phase noise, in rad. More than the machine has keeps a network from learning rows by heart.
        jitter: Noise on the features, to the same end.
        steadiness: A spin with n sources should keep a margin of this over √n, and twice the hardware's least.
            Wide margins leave it one place to rest, which it finds quickly.
        margin_weight: Of the penalty on smaller margins.
    """

    noise: float
    jitter: Jitter
    steadiness: float = 0.5
    margin_weight: float = 1.0


class Parameters(NamedTuple):
    """What a pupil learns, or something for each of those arrays."""

    weight: np.ndarray
    bias: np.ndarray
    input_scale: np.ndarray
    input_offset: np.ndarray
    log_gain: np.ndarray  # An output is e^log_gain · θ + shift, in standard units.
    shift: np.ndarray


# The learning rate of each of the Parameters, over the common one.
_PACES = {"weight": 4.0, "bias": 1.0, "input_scale": 0.3, "input_offset": 0.3, "log_gain": 0.3, "shift": 1.0}


class Pupil:
    """The trainable form of a plan. Each step runs on a fresh device, from random phases.

    Args:
        plan: The spins and links.
        hardware: The machine, whose flaws and rounding are felt in every step.
        lesson: Some of what it is to learn, to start from.
        hardship: What else it must bear. It may be changed between rounds of training.
        seed: For the first values, and for all noise.
    """

    def __init__(self, plan: Plan, hardware: Hardware, lesson: Lesson, hardship: Hardship, seed: int) -> None:
        self.plan = plan
        self.hardware = hardware
        self.hardship = hardship
        self._random = random = np.random.default_rng([seed, 7])
        self._normals = Normals(random)
        is_twin = np.bincount(plan.feature)[plan.feature] > 1
        offset = (is_twin * random.uniform(-1, 1, plan.inputs)).astype(np.float32)
        phase = INPUT_SWING * lesson.features[:1000, plan.feature] + offset
        mean = np.column_stack([np.cos(phase).mean(axis=0), np.sin(phase).mean(axis=0)])
        self.couplings = Couplings(plan, hardware, mean, max(1, 2 * hardship.steadiness), random)
        self._root_fan_in = np.sqrt(np.diff(self.couplings.drive.indptr).astype(np.float32) + 1)
        self.parameters = Parameters(
            weight=self.couplings.weight,
            bias=self.couplings.bias,
            input_scale=np.full(plan.inputs, INPUT_SWING, np.float32),
            input_offset=offset,
            log_gain=np.full(len(plan.output), 2 if lesson.are_classes else 1, np.float32),
            shift=np.zeros(len(plan.output), np.float32),
        )
        self._optimisers = [Adam(values, _PACES[name]) for name, values in self.parameters._asdict().items()]

    def learn(self, lesson: Lesson, steps: int, rate: float, progress: Progress = silent) -> None:
        """Take so many `steps` on a `lesson`, in one cycle that peaks at the learning `rate`, and report `progress`."""
        couplings = self.couplings
        couplings.frozen = None
        is_coarse = (self.hardware.coupling_steps or COARSE_STEPS) < COARSE_STEPS
        for step, batch in zip(range(steps), lesson.batches(self.hardship.jitter, self._random), strict=False):
            setting = couplings.setting()
            if is_coarse and step == int(FREEZING * steps):
                couplings.frozen = setting
            gradients, mean = self.gradients(setting, batch)
            norm = math.sqrt(sum(float(np.vdot(gradient, gradient)) for gradient in gradients))
            step_rate = rate * one_cycle(step / steps)
            for optimiser, gradient in zip(self._optimisers, gradients, strict=True):
                if couplings.frozen is None or gradient is not gradients.weight:
                    optimiser.step(gradient / max(norm, 1), step_rate)
            couplings.after_step(setting, mean)
            if step % 50 == 0:
                progress("Training", step, steps)
        progress("Training", steps, steps)

    def gradients(self, setting: Setting, batch: Lesson) -> tuple[Parameters, np.ndarray]:
        """Run a `batch` of BATCH rows under the couplings' latest `setting`.

        Returns:
            The gradient of the loss, and each spin's mean (cos θ, sin θ) in the batch.
        """
        plan = self.plan
        couplings = self.couplings
        drive = self.couplings.drive
        edge_gain, constant_gain = self._gains(setting)
        weights = drive.data * edge_gain
        constant = setting.constant * constant_gain
        drives = sweeps.Drives(drive.indptr, couplings.middles, drive.indices, weights, constant)
        flaws = self._flaws(setting)
        shown = batch.features.T[plan.feature]
        state = self._start(shown, float(np.sqrt(flaws.flat)))
        tape = sweeps.Tape(*aligned((2, self.draw_sweeps(), plan.working, 2 * BATCH), np.float32))
        sweeps.forward(drives, flaws, state, tape)
        mean = (state.reshape(-1, BATCH) @ _EQUAL_SHARES).reshape(-1, 2)

        cos, sin = state[plan.output, :BATCH], state[plan.output, BATCH:]
        angle = np.arctan2(sin, cos)
        gain = np.exp(self.parameters.log_gain)[:, None]
        of_outputs = batch.gradient((gain * angle + self.parameters.shift[:, None]).T).T
        safe = SAFE_OUTPUT if batch.are_classes else SAFE_VALUE
        of_angle = gain * of_outputs + (angle - np.clip(angle, -safe, safe)) * (2 / BATCH)
        of_state = aligned(state.shape, np.float32)
        of_state.fill(0)
        others = (np.zeros(each.shape, np.float32) for each in (weights, constant, flaws.torque, flaws.torque))
        found = sweeps.Gradients(of_state, *others)
        found.state[plan.output] = np.hstack([-sin * of_angle, cos * of_angle])
        sweeps.backward(drives, flaws, state, tape, self._care(), found)

        of_strength = self._of_strength(found, flaws.strength)
        of_drive = found.weights * edge_gain + np.sign(drive.data) * of_strength.take(couplings.feeler)
        of_constant = found.constant * constant_gain + np.sign(setting.constant) * of_strength[:, None]
        inputs = state[: plan.inputs]
        of_inputs = found.state[: plan.inputs]
        of_phase = of_inputs[:, BATCH:] * inputs[:, :BATCH] - of_inputs[:, :BATCH] * inputs[:, BATCH:]
        gradients = Parameters(
            *couplings.gradients(of_drive, of_constant),
            input_scale=(of_phase * shown).sum(axis=1),
            input_offset=of_phase.sum(axis=1),
            log_gain=(of_outputs * gain * angle).sum(axis=1),
            shift=of_outputs.sum(axis=1),
        )
        return gradients, mean

    def _gains(self, setting: Setting) -> tuple[np.ndarray | float, np.ndarray | float]:
        """This device's errors in the edges and in the constants. Both edges of a link share one."""
        disorder = self.hardware.coupling_disorder
        if not disorder:
            return 1.0, 1.0
        of_links = 1 + disorder * self._normals(len(setting.weight))
        return of_links[self.couplings.link], 1 + disorder * self._normals(self.plan.working, 2)

    def _flaws(self, setting: Setting) -> sweeps.Disturbance:
        hardware = self.hardware
        drive = self.couplings.drive
        working = self.plan.working
        strength = np.add.reduceat(np.abs(drive.data), drive.indptr[:-1]) + np.abs(setting.constant).sum(axis=1)
        full_strength = strength.max() if hardware.is_reciprocal else strength
        lag = pump_lag(hardware, self._random.normal(1, hardware.pump_error), hardware.is_reciprocal)
        return sweeps.Disturbance(
            normal=self._normals(working, BATCH),
            flat=np.float32(max(self.hardship.noise, hardware.phase_noise) ** 2),
            drive=np.float32(hardware.drive_noise**2),
            lag=np.float32(np.tan(lag)),
            strength=strength,
            torque=hardware.detuning_spread / hardware.rate * full_strength * self._normals(working),
        )

    def _start(self, shown: np.ndarray, noise: float) -> np.ndarray:
        """The inputs at their phases, and the working spins at phases as good as uniform on the circle."""
        inputs = self.parameters.input_scale[:, None] * shown + self.parameters.input_offset[:, None]
        phase = np.vstack([inputs + noise * self._normals(*shown.shape), 4 * self._normals(self.plan.working, BATCH)])
        state = aligned((len(phase), 2 * BATCH), np.float32)
        np.cos(phase, out=state[:, :BATCH])
        np.sin(phase, out=state[:, BATCH:])
        return state

    def draw_sweeps(self) -> int:
        """The sweeps of one step: few, and not always as many, so that the network learns to forget its start."""
        fewest = 2 + int(self.plan.stage.max())
        return int(self._random.integers(fewest, 2 * fewest + 1)) if self.hardware.back_coupling else 1

    def _care(self) -> sweeps.Care:
        return sweeps.Care(
            softening=SOFTENING * self.couplings.size**2,
            margin=np.maximum(self.hardship.steadiness / self._root_fan_in, 2 * self.hardware.min_margin),
            margin_weight=np.float32(self.hardship.margin_weight / BATCH),
        )

    def _of_strength(self, found: sweeps.Gradients, strength: np.ndarray) -> np.ndarray:
        """The gradient for each spin's Σ|J|. Reciprocal detuning goes with the largest, here taken softly."""
        of_torque = found.log_torque
        if self.hardware.is_reciprocal and self.hardware.detuning_spread:
            nearness = (strength / strength.max()) ** 8
            of_torque = of_torque.sum() * nearness / nearness.sum()
        return np.asarray((found.log_strength + of_torque) / strength)

    def graph(self, features: Units, outputs: Units) -> SpinGraph:
        """The network as it stands, for samples and outputs that these `features` and `outputs` make standard."""
        plan = self.plan
        hardware = self.hardware
        parameters = self.parameters
        references = 2 * plan.per_axis * reference_copies(plan.working, hardware)
        scale = parameters.input_scale / features.spread[plan.feature]
        names = ("references", "inputs", *(f"hidden {stage + 1}" for stage in range(plan.stage.max())), "outputs")
        graph = SpinGraph(
            **edges(_drive_matrix(plan, self.couplings.setting(), references)),
            input_spin=references + np.arange(plan.inputs),
            input_index=plan.feature,
            input_scale=scale,
            input_offset=parameters.input_offset - scale * features.centre[plan.feature],
            reference_spin=np.arange(references),
            reference_phase=np.repeat([0, np.pi / 2], references // 2),
            output_spin=references + plan.output,
            output_carrier=np.zeros(len(plan.output)),
            output_scale=np.exp(parameters.log_gain) * outputs.spread,
            output_offset=parameters.shift * outputs.spread + outputs.centre,
            layer=np.concatenate([np.zeros(references), np.ones(plan.inputs), len(names) - 1 - plan.stage]),
            layer_names=names,
            input_shape=features.centre.shape,
            hardware=hardware,
            reciprocal=hardware.is_reciprocal,
            site=np.zeros(0) if plan.site is None else np.append(np.full(references, -1), plan.site),
        )
        return replace(graph, coupling=programmed_coupling(graph, hardware.coupling_steps))  # In double precision.


def _drive_matrix(plan: Plan, setting: Setting, references: int) -> sparse.csr_array:
    """-J among all spins, the references first. Links of 0 are left out."""
    first_working = references + plan.inputs
    used = setting.weight != 0
    targets, sources = [references + plan.target[used]], [references + plan.source[used]]
    drives = [setting.weight[used]]
    copies = references // (2 * plan.per_axis)
    for axis, part in enumerate(setting.constant.T):
        spin = np.arange(plan.working)
        turn = 0
        values = part
        if plan.per_axis > 1:
            shares = spread(np.round((part / setting.full).astype(float), 6)).tocoo()
            spin = shares.row
            turn = shares.col
            values = shares.data * setting.full[shares.row]
        targets.append(first_working + spin)
        sources.append(axis * references // 2 + spin % copies * plan.per_axis + turn)
        drives.append(values)
    n_spins = first_working + plan.working
    pairs = np.concatenate(targets), np.concatenate(sources)
    return sparse.csr_array((np.concatenate(drives).astype(float), pairs), (n_spins, n_spins))
