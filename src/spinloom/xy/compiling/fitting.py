"""Fit gadgets by Levenberg-Marquardt, on their error and their noise together."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spinloom.xy.compiling.gadgets import Gadget, trace

POINTS = 120
CROSS_TALK = 0.3  # A cosine that strays misleads the next sum by its tan θ, typically this much.


class Frame(NamedTuple):
    """The scales on which a gadget sees a function."""

    ends: np.ndarray  # Values that include the extremes.
    middle: float  # The value for which the output spin is on its carrier.
    width: float = 1.0  # The distance of an operand from the centre at which tan θ is the amplitude.
    centre: float = 0.0


class Target(ABC):
    """A function that gadgets are fitted to. Fits are cached by it, so it must be hashable."""

    spare_spins = 0  # By which its gadgets for noisy hardware may pass the usual size, where there is room.

    @property
    def catalogued_as(self) -> str | None:
        """The name of the stored gadgets that a fit starts from, if there are any."""
        return None

    @property
    def is_like_catalogue(self) -> bool:
        """Whether the stored gadgets are near enough to spare a search."""
        return self.catalogued_as is not None

    @property
    @abstractmethod
    def frame(self) -> Frame:
        """The scales of its operands and values."""

    @abstractmethod
    def values(self, operands: np.ndarray) -> np.ndarray:
        """The function at `operands` shaped (operands, points)."""

    @abstractmethod
    def grid(self, points: int, is_noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """About so many `points` shaped (operands, points), dense where they are common, and the weight of each.

        `is_noisy` says that noise may take an operand beyond its range.
        """


@dataclass(frozen=True)
class Goal:
    """What a gadget should compute, and under which conditions."""

    target: Target
    swing: float  # The largest |sin θ_out|.
    amplitude: float | None = None  # tan θ at one width from the centre. None leaves it to the fit.
    noise: tuple[float, float, float] = (0.0, 0.0, 0.0)  # As `trace` takes it.
    min_margin: float = 0.0
    paired: bool = False  # Whether two spins may share the value.

    def grid(self, fineness: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The target's grid, with `fineness` times the points of a fit."""
        return self.target.grid(POINTS * fineness, is_noisy=self.amplitude is not None)

    @cached_property
    def blank(self) -> Gadget:
        """A gadget with the encodings that the goal asks for, and no spins."""
        ends, middle, width, centre = self.target.frame
        gain = self.swing / float(np.abs(ends - middle).max())
        return Gadget(np.zeros((0, 0)), (self.amplitude or 1.0) / width, centre, gain, float(middle))

    def wanted_sine(self, operands: np.ndarray) -> np.ndarray:
        """sin θ_out for `operands` shaped (operands, points)."""
        return np.asarray(np.clip(self.blank.gain * (self.target.values(operands) - self.blank.offset), -0.98, 0.98))


class _Residuals:
    """A goal's weighted residuals on a grid, in units of the swing."""

    def __init__(self, goal: Goal, fineness: int = 1) -> None:
        self.goal = goal
        self.noise = np.array(goal.noise)
        self.operands, weight = goal.grid(fineness)
        self.weight = weight / np.linalg.norm(weight) / goal.swing
        self.wanted = goal.wanted_sine(self.operands)

    def __call__(self, gadget: Gadget) -> np.ndarray:
        tangents = gadget.amplitude * (self.operands - gadget.centre)
        cos, sin, noise, margin = trace(gadget.drive, gadget.share, tangents, self.noise)
        parts = [(sin - self.wanted) * self.weight]
        if self.noise.any():
            parts.append(noise * self.weight)
        if self.goal.paired:
            parts.append(CROSS_TALK * (cos - cos @ self.weight**2 * self.goal.swing**2) * self.weight)
        if self.goal.min_margin:
            parts.append(0.3 * np.maximum(0, np.log(1.1 * self.goal.min_margin / margin)))
        return np.concatenate(parts)


def rms_residual(gadget: Gadget, goal: Goal) -> float:
    """The RMS of a `gadget`'s error and noise against a `goal`, in units of the swing.

    The grid is fine enough to show a singular point that the fit stepped over.
    """
    return float(np.linalg.norm(_Residuals(goal, 20)(gadget)))


def refine(gadget: Gadget, goal: Goal, steps: int = 40, frozen: int = 0, flatten: bool = False) -> Gadget:
    """Improve a `gadget`, or adapt it to another `goal`, in about so many `steps`.

    Its first `frozen` spins stay as they are. `flatten` minimises the sixth power of the residuals, which nearly
    minimises the largest.
    """
    from scipy.optimize import leastsq  # Slow to import, and ideal hardware needs no fit.

    residuals = _Residuals(goal)
    blank = goal.blank
    free = np.tri(gadget.size, gadget.drive.shape[1], 1 + len(residuals.operands), dtype=bool)
    free[:frozen] = False
    free[-1, 0] = False
    # The output's real constant is 1, and its other drives are fitted in units of the gain.
    unit = np.ones(gadget.drive.shape)
    unit[-1, 1:] = gadget.gain * gadget.drive[-1, 0]
    start = gadget.drive / unit
    start[-1, 0] = 1
    unit[-1, 1:] = blank.gain
    named = ["amplitude", "centre"] if goal.amplitude is None else []
    if goal.paired:
        named.append("share")

    def unpacked(values: np.ndarray) -> Gadget:
        start[free] = values[len(named) :]
        return replace(blank, drive=start * unit, **dict(zip(named, values.tolist(), strict=False)))

    def objective(values: np.ndarray) -> np.ndarray:
        found = residuals(unpacked(values))
        return found**3 if flatten else found

    values = np.concatenate([[getattr(gadget, name) for name in named], start[free]])
    values = leastsq(
        objective,
        values,
        full_output=True,  # Otherwise it warns when it runs out of steps, which is expected.
        maxfev=steps * (len(values) + 1),
        ftol=1e-4,
        diag=np.ones(len(values)),
        factor=0.1,
    )[0]
    return unpacked(values)


def rounded(gadget: Gadget, goal: Goal, bits: int) -> Gadget:
    """Round a `gadget` to `bits`, one spin at a time, on the scale of that spin's largest signal drive.

    The later spins are fitted to the `goal` again, to make up for it.
    """
    for spin in range(gadget.size):
        drive = gadget.drive.copy()
        step = np.abs(drive[spin, 2:]).max() / (2 ** (bits - 1) - 1)
        drive[spin] = np.round(drive[spin] / step) * step
        gadget = replace(gadget, drive=drive)
        if spin + 1 < gadget.size:
            gadget = refine(gadget, goal, steps=8, frozen=spin + 1)
    return gadget


def search(goal: Goal, largest: int, starts: int, seed: int = 0) -> Iterator[Gadget]:
    """Yield the best gadget found for a `goal` of each size from 1 to `largest` spins.

    Each size has `starts` random trials, drawn from the `seed`, which grow the best few of the size before.
    """
    random = np.random.default_rng(seed)
    residuals = _Residuals(goal)
    operands = len(residuals.operands)
    best = [replace(goal.blank, drive=np.zeros((0, 1 + operands)))]
    for size in range(1, largest + 1):
        trials = []
        for start in range(starts if size > 1 else 1):
            parent = best[start % len(best)]
            redrawn = int(start % 4 == 3) + int(goal.paired and start % 2)  # Of the parent's last inner spins.
            kept = max(0, size - 2 - redrawn)
            drive = np.zeros((size, 1 + operands + size))
            drive[:kept, :-1] = parent.drive[:kept]
            for spin in range(kept, size - 1):
                _guess_spin(drive, spin, parent, residuals.operands, random)
            gadget = replace(parent, drive=drive, share=0.0)
            if goal.paired and size > 2 and start % 3:
                gadget = _with_readout(replace(gadget, share=0.5), residuals, size - 2, -1)
            trials.append(refine(_with_readout(gadget, residuals, size - 1, 1), goal, steps=25))
        trials.sort(key=lambda gadget: rms_residual(gadget, goal))
        best = sorted(
            (refine(gadget, goal, steps=4 * starts) for gadget in trials[:4]), key=lambda one: rms_residual(one, goal)
        )
        yield best[0]


def _spins(gadget: Gadget, operands: np.ndarray, count: int) -> np.ndarray:
    """The operands' spins and the first `count` of the cascade, shaped (spins, points)."""
    spins = list(np.exp(1j * np.arctan(gadget.amplitude * (operands - gadget.centre))))
    for row in gadget.drive[:count]:
        spins.append(np.exp(1j * np.angle(row[0] + 1j * row[1] + row[2 : 2 + len(spins)] @ spins)))
    return np.array(spins)


def _guess_spin(
    drive: np.ndarray, spin: int, parent: Gadget, operands: np.ndarray, random: np.random.Generator
) -> None:
    """Draw drives, and a constant that brings their sum near 0 somewhere: a spin does little unless it does."""
    sources = _spins(replace(parent, drive=drive), operands, spin)
    weights = random.normal(size=len(sources))
    path = weights @ sources
    constant = path.std() * random.uniform(0.1, 1.5) * np.exp(2j * np.pi * random.random()) - random.choice(path)
    if random.random() < 0.5:  # Real constants make odd functions.
        constant = (path.std() * random.normal() - path[len(path) // 2]).real
    drive[spin, : 2 + len(sources)] = [constant.real, constant.imag, *weights]


def _with_readout(gadget: Gadget, residuals: _Residuals, spin: int, sign: int) -> Gadget:
    """Solve for a spin that shows the wanted sine, times a sign: Im(S e^{-iθ}) = 0 is linear in its drives."""
    turn = np.exp(-1j * sign * np.arcsin(residuals.wanted))
    columns = np.vstack([1j * turn, _spins(gadget, residuals.operands, spin) * turn]).imag
    drive = gadget.drive.copy()
    solution = np.linalg.lstsq((columns * residuals.weight).T, -turn.imag * residuals.weight, rcond=1e-6)[0]
    drive[spin, : 1 + len(solution)] = [1, *solution]
    return replace(gadget, drive=drive)
