"""Fitted gadgets that ship with the package. A search finds only local optima, so the good ones are kept.

`complete()` fits whatever is missing, such as a curve just added to `CURVES`.
"""

import json
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from spinloom.xy.compiling.fitting import Goal, misfit, refine, rounded, search
from spinloom.xy.compiling.gadgets import Gadget
from spinloom.xy.network.activations import CURVES

FILE = Path(__file__).with_suffix(".json")
TINY_SWING = 1e-7  # Radians. So small that cosines stay constant, yet a billion times the rounding error.
LARGEST_EXACT, LARGEST_ROBUST = 7, 4  # Spins in a gadget, after the weighted sum.
_REGIMES = ((1e-4, 0.2, 0.5), (1e-3, 0.45, 1.0), (1e-2, 0.7, 2.0))  # Noise, swing and amplitude of the seeds.


def exact_gadget(function: str, tolerance: float) -> Gadget:
    """For ideal hardware, the smallest gadget whose error is within the tolerance, or else the most accurate."""
    errors = {gadget: largest_error(gadget, function) for gadget in _stored()[f"exact {function}"]}
    return next((gadget for gadget, error in errors.items() if error <= tolerance), min(errors, key=errors.__getitem__))


@lru_cache(256)
def robust_gadget(goal: Goal, largest: int, bits: int | None) -> Gadget:
    """A gadget of at most `largest` spins, adapted to the goal and rounded. A spin more must lower the misfit by 3%."""
    seeds = [
        gadget
        for gadget in _stored()[f"{'paired' if goal.paired else 'single'} {goal.function}"]
        if largest - 1 <= gadget.size <= largest
    ]
    seeds = sorted(seeds, key=lambda seed: abs(np.log(seed.amplitude / goal.blank.amplitude)))[:4]
    if abs(goal.slope) > 0.35 or goal.min_margin:  # Far from what the seeds were fitted for.
        seeds += _searched(replace(goal, swing=0.5, amplitude=1.0), largest)
    gadget = refine(min((refine(seed, goal, steps=8) for seed in seeds), key=lambda one: _cost(one, goal)), goal)
    return rounded(gadget, goal, bits) if bits else gadget


@lru_cache(64)
def _searched(goal: Goal, largest: int) -> list[Gadget]:
    return list(search(goal, largest, starts=8))[1:]


@cache
def largest_error(gadget: Gadget, function: str) -> float:
    """The largest error of a curve's gadget, on a grid fifty times finer than that of its fit."""
    operands, _ = Goal(function, TINY_SWING).grid(50)
    value = gadget.offset + gadget.output(operands).imag / gadget.gain
    return float(np.abs(value - CURVES[function].function(operands[0])).max())


def _cost(gadget: Gadget, goal: Goal) -> float:
    return misfit(gadget, goal) * 1.03**gadget.size


@cache
def _stored() -> dict[str, list[Gadget]]:
    entries = json.loads(FILE.read_text(encoding="utf-8"))
    return {name: [Gadget.from_fields(fields) for fields in gadgets] for name, gadgets in entries.items()}


def _fit(name: str) -> list[Gadget]:
    kind, function = name.split(" ", 1)
    if kind == "exact":
        goal = Goal(function, TINY_SWING)
        return [refine(gadget, goal, 200, flatten=True) for gadget in search(goal, LARGEST_EXACT, starts=120)][2:]
    goals = [
        Goal(function, swing, amplitude, noise=(noise, 0, noise / 10), paired=kind == "paired")
        for noise, swing, amplitude in _REGIMES
    ]
    return [gadget for goal in goals for gadget in search(goal, LARGEST_ROBUST, starts=45) if gadget.size > 1]


def complete() -> None:
    """Fit the entries that the file lacks, and write it again."""
    names = [f"exact {name}" for name in CURVES] + [
        f"{kind} {name}" for kind in ("single", "paired") for name in ("kink", "product", *CURVES)
    ]
    lines = [
        f'"{name}": [\n' + ",\n".join(json.dumps(gadget.fields()) for gadget in _stored().get(name) or _fit(name)) + "]"
        for name in names
    ]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
