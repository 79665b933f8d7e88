"""Fitted gadgets that ship with the package. A search finds only local optima, so the good ones are kept.

`complete` fits what is missing for a new curve.
"""

import json
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from spinloom.xy.compiling.fitting import Goal, Target, refine, rms_residual, rounded, search
from spinloom.xy.compiling.gadgets import Gadget

FILE = Path(__file__).with_suffix(".json")
TINY_SWING = 1e-7  # Radians. So small that cosines stay constant, yet a billion times the rounding error.
LARGEST_EXACT = 7  # Spins in a gadget, after the weighted sum, ...
LARGEST_ROBUST = 4  # and on noisy hardware.
_REGIMES = ((1e-4, 0.2, 0.5), (1e-3, 0.45, 1.0), (1e-2, 0.7, 2.0))  # Noise, swing and amplitude of the seeds.


def exact_gadget(target: Target, tolerance: float) -> Gadget:
    """For ideal hardware, the smallest gadget for a `target` within the `tolerance`, or else the most accurate."""
    errors = {gadget: largest_error(gadget, target) for gadget in _stored()[f"exact {target.catalogued_as}"]}
    return next((gadget for gadget, error in errors.items() if error <= tolerance), min(errors, key=errors.__getitem__))


@lru_cache(256)
def robust_gadget(goal: Goal, largest: int, bits: int | None) -> Gadget:
    """A gadget of at most `largest` spins, adapted to the `goal` and rounded to `bits`, if they are few.

    A spin more must lower the residual by 3%.
    """
    seeds = [
        gadget
        for gadget in _stored().get(f"{'paired' if goal.paired else 'single'} {goal.target.catalogued_as}", [])
        if largest - 1 <= gadget.size <= largest
    ]
    seeds = sorted(seeds, key=lambda seed: abs(np.log(seed.amplitude / goal.blank.amplitude)))[:4]
    if not goal.target.is_like_catalogue or goal.min_margin:  # Far from what the seeds were fitted for.
        seeds += _searched(replace(goal, swing=0.5, amplitude=1.0), largest)
    gadget = refine(min((refine(seed, goal, steps=8) for seed in seeds), key=lambda one: _cost(one, goal)), goal)
    return rounded(gadget, goal, bits) if bits else gadget


@lru_cache(64)
def _searched(goal: Goal, largest: int) -> list[Gadget]:
    return list(search(goal, largest, starts=8))[1:]


@cache
def largest_error(gadget: Gadget, target: Target) -> float:
    """The largest error of a `gadget` for its `target`, on a grid fifty times finer than that of its fit."""
    operands, _ = Goal(target, TINY_SWING).grid(50)
    value = gadget.offset + gadget.output(operands).imag / gadget.gain
    return float(np.abs(value - target.values(operands)).max())


def _cost(gadget: Gadget, goal: Goal) -> float:
    return rms_residual(gadget, goal) * 1.03**gadget.size


@cache
def _stored() -> dict[str, list[Gadget]]:
    entries = json.loads(FILE.read_text(encoding="utf-8"))
    return {name: [Gadget.from_fields(fields) for fields in gadgets] for name, gadgets in entries.items()}


def _fit(kind: str, target: Target) -> list[Gadget]:
    if kind == "exact":
        goal = Goal(target, TINY_SWING)
        return [refine(gadget, goal, 200, flatten=True) for gadget in search(goal, LARGEST_EXACT, starts=120)][2:]
    goals = [
        Goal(target, swing, amplitude, noise=(noise, 0, noise / 10), paired=kind == "paired")
        for noise, swing, amplitude in _REGIMES
    ]
    return [
        gadget
        for goal in goals
        for gadget in search(goal, LARGEST_ROBUST + target.spare_spins, starts=45)
        if gadget.size > 1
    ]


def complete(target: Target, kinds: tuple[str, ...] = ("exact", "single", "paired")) -> None:
    """Fit the `kinds` of gadget that the file lacks for a `target`, and write it again."""
    entries = _stored()
    for kind in kinds:
        name = f"{kind} {target.catalogued_as}"
        entries[name] = entries.get(name) or _fit(kind, target)
    lines = [
        f'"{name}": [\n' + ",\n".join(json.dumps(gadget.fields()) for gadget in gadgets) + "]"
        for name, gadgets in entries.items()
    ]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
