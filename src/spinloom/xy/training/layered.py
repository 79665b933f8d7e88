"""Wire a network in layers, on a machine that can couple any two spins."""

import math
from dataclasses import dataclass

import numpy as np

from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.training.plan import Plan, references_per_axis

WIDEST_READ = 80  # Inputs of a hidden spin. Of more features it reads a patch, which is faster and learns better.
FEWEST_INPUTS = 12  # A few features get twins, whose own scales and offsets give the hidden spins more to work with.
INPUT_SHARE = 0.5  # Of the spins, at most, if features must be left out.
PATCH_CHANCE = 0.2  # The most that chance adds to a correlation, when a patch is chosen.
_MOST_LAYERS = 5


@dataclass(frozen=True)
class Features:
    """What the wiring needs to know of the features.

    Attributes:
        ranking: Those that vary, most useful first.
        influence: How much each matters to each output, shaped (outputs, features).
        sample: Some rows in standard units, shaped (samples, features).
    """

    ranking: np.ndarray
    influence: np.ndarray
    sample: np.ndarray


def layered_plan(features: Features, hardware: Hardware, width: int, deep: bool, seed: int) -> Plan:
    """The largest network of this kind within the budgets, or the smallest there is if none fits.

    Args:
        features: Their worth and their likeness.
        hardware: Its limits on spins, references, fan-in and fan-out bind.
        width: The most spins that the first hidden layer should have.
        deep: Whether a third of those spins should form a second layer. Limits on the fan-in add layers too.
        seed: For the choice among links, where not all can be made.
    """
    outputs = len(features.influence)
    spins = (hardware.max_spins or math.inf) - outputs - 2 * references_per_axis(hardware)
    inputs = max(1, int(min(max(len(features.ranking), FEWEST_INPUTS), INPUT_SHARE * spins)))
    if len(features.ranking) < inputs:  # Twins are a luxury.
        inputs = max(len(features.ranking), int(min(inputs, spins / 3)))
    width = max(1, int(min(width, spins - inputs)))
    while True:
        plan = _wired(features, hardware, inputs, width, deep, np.random.default_rng([seed, 6]))
        references = plan.n_spins(hardware) - plan.inputs - plan.working
        too_many_spins = plan.n_spins(hardware) > (hardware.max_spins or math.inf)
        if not (too_many_spins or references > (hardware.max_references or math.inf)) or width == inputs == 1:
            return plan
        if width > 1 and (2 * width > inputs or not too_many_spins):
            width = int(0.95 * width)
        else:
            inputs = max(1, int(0.95 * inputs))


def _wired(
    features: Features, hardware: Hardware, inputs: int, width: int, deep: bool, random: np.random.Generator
) -> Plan:
    outputs = len(features.influence)
    per_axis = references_per_axis(hardware)
    shown = np.resize(features.ranking, inputs)
    top_reads, reads, readers = _degrees(hardware, per_axis, outputs)
    # From the outputs down, add layers until each output can hear of every feature.
    widths = [outputs, min(width, outputs * top_reads)]
    reach = top_reads
    if deep and width >= 3:
        upper = min(width // 3, widths[-1])
        widths = [outputs, upper, min(width - upper, upper * reads)]
        reach = reach * reads
    while reach * reads < min(inputs, len(features.ranking)) and len(widths) <= _MOST_LAYERS and widths[-1] < width:
        widths.append(min(width, widths[-1] * reads))
        reach *= reads
    widths.reverse()
    slot, reader = _patches(features.sample[:, shown], widths[0], min(reads, WIDEST_READ), random)
    feature, source = _with_twins(shown, slot, hardware.max_fan_out)
    firsts = len(feature) + np.cumsum([0, *widths])
    sources, targets = [source], [firsts[0] + reader]
    for layer in range(1, len(widths)):
        below, above = widths[layer - 1 : layer + 1]
        each = top_reads if layer == len(widths) - 1 else reads
        links = np.arange(min(below * above, above * each, max(above, below * readers)))
        sources.append(firsts[layer - 1] + links % below)
        targets.append(firsts[layer] + links * above // len(links))
    stage = np.repeat(np.arange(len(widths))[::-1], widths)
    return Plan(feature, np.concatenate(sources), np.concatenate(targets), np.arange(*firsts[-2:]), stage, per_axis)


def _degrees(hardware: Hardware, per_axis: int, outputs: int) -> tuple[int, int, int]:
    """The most sources of an output, the most of a hidden spin, and the most readers of a hidden spin."""
    unlimited = 10**6
    reads = max(1, (hardware.max_fan_in or unlimited) - 2 * per_axis)
    readers = hardware.max_fan_out or unlimited
    if not hardware.is_reciprocal:
        return reads, reads, readers
    degree = min(reads, readers)  # Each link counts at both its ends.
    readers = int(np.clip(degree // 4, 1, max(outputs, 4)))
    return degree, max(1, degree - readers), readers


def _patches(sample: np.ndarray, spins: int, reads: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The column of the `sample` and the hidden spin of each link into the first layer.

    A spin that cannot read all reads those most correlated with one of them, which in an image are its neighbours.
    Chance has a share, so that features which are unrelated are mixed too.
    """
    inputs = sample.shape[1]
    if reads >= inputs:
        return np.tile(np.arange(inputs), spins), np.repeat(np.arange(spins), inputs)
    centred = sample - sample.mean(axis=0)
    spread = np.linalg.norm(centred, axis=0) + 1e-30
    centres = random.choice(inputs, spins, p=spread.astype(float) / spread.sum(dtype=float))
    likeness = np.abs((centred[:, centres] / spread[centres]).T @ (centred / spread))
    likeness += PATCH_CHANCE * random.random(likeness.shape)
    return np.argpartition(-likeness, reads)[:, :reads].ravel(), np.repeat(np.arange(spins), reads)


def _with_twins(shown: np.ndarray, slot: np.ndarray, fan_out: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The feature of each input spin and the spin of each link, with a twin wherever an input has too many readers."""
    order = np.argsort(slot, kind="stable")
    turn = np.empty(len(slot), int)
    turn[order] = np.arange(len(slot)) - np.searchsorted(slot[order], slot[order])
    kinds, spin = np.unique(slot * len(slot) + turn // (fan_out or len(slot)), return_inverse=True)
    return shown[kinds // len(slot)], spin
