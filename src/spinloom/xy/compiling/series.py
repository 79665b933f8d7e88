"""Gadgets for any smooth function on a finite range, on ideal hardware: a row of steps, added up by one spin.

The operand's spin swings so little that u = 1 + iAt. A spin N(1 + (u - 1) / Aw - ic / w) then has the sine
s / √(1 + s²) with s = (t - c) / w: a smooth step of width w at c. Their weights follow from linear least squares, and
the error falls exponentially with their number.
"""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from spinloom.xy.compiling.gadgets import Gadget

if TYPE_CHECKING:
    from spinloom.xy.network.primitives.ranged import Stretch

OPERAND_SWING = 1e-3  # Radians, at the end of the range.
OUTPUT_SWING = 1e-5  # Likewise. Calibrated values swing far less, so their cosines stay constant.
STEPS = (4, 6, 8, 10, 12, 15, 18, 22, 26, 32, 40, 48, 64, 96, 128, 192, 256, 384)
WIDTHS = (1.0, 2.0, 4.0)  # Of a step, in distances to the next.
OUTER = np.array([1.0, 2.0])  # In widths from either end.
RIDGE = 1e-10  # Rounding errors grow with the weights, so these are kept small.


@lru_cache(256)
def series_gadget(stretch: "Stretch", tolerance: float) -> Gadget:
    """The fewest steps that follow a `stretch` to a tenth of the `tolerance`, or else the most accurate."""
    errors: dict[Gadget, float] = {}
    for steps in STEPS:
        errors.update(_fitted(stretch, steps, width) for width in WIDTHS)
        best = min(errors, key=errors.__getitem__)
        has_stalled = errors[best] < 1e-3 and best.size < steps / 2
        if errors[best] <= max(tolerance / 10, 1e-6) or has_stalled:
            break
    return best


def _fitted(stretch: "Stretch", steps: int, width: float) -> tuple[Gadget, float]:
    """A gadget, and its largest weighted error."""
    (t,), weight = stretch.grid(8 * steps + 64, is_noisy=False)
    centres = stretch.primitive.nodes(stretch.low, stretch.high, steps)
    widths = width * np.gradient(centres)
    # Steps beyond the ends let the function go on rising there.
    centres = np.concatenate([centres, centres[0] - widths[0] * OUTER, centres[-1] + widths[-1] * OUTER])
    widths = np.concatenate([widths, widths[0] * OUTER, widths[-1] * OUTER])
    amplitude = OPERAND_SWING / max(-stretch.low, stretch.high)
    drive = np.zeros((len(centres) + 1, len(centres) + 3))
    drive[:-1, :3] = np.column_stack([1 - 1 / (amplitude * widths), -centres / widths, 1 / (amplitude * widths)])
    u = np.exp(1j * np.arctan(amplitude * t))
    spins = np.exp(1j * np.angle(drive[:-1, :1] + 1j * drive[:-1, 1:2] + drive[:-1, 2:3] * u))
    wanted = stretch.values(t[None])
    gain = OUTPUT_SWING / np.abs(wanted).max()
    # The output's sum S points along θ = arcsin(gain · f) if Im(S e^{-iθ}) = 0, which is linear in its drives.
    turn = np.exp(-1j * np.arcsin(gain * wanted))
    columns = np.vstack([1j * turn, spins * turn]).imag * weight
    sizes = np.linalg.norm(columns, axis=1)
    solution = np.linalg.lstsq(columns.T / sizes, wanted * weight, rcond=RIDGE)[0] / sizes
    drive[-1] = [1, gain * solution[0], 0, *(gain * solution[1:])]
    gadget = Gadget(drive, amplitude, 0.0, gain, 0.0)
    return gadget, float(np.abs(solution @ columns - wanted * weight).max())
