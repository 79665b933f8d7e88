"""An ONNX model beside the user's own object, which it must not differ from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from spinloom.core.errors import InputError
from spinloom.xy.task import Task

TOLERANCE = 2e-4  # Of an output's range, beyond float32 rounding. A graph for ideal hardware promises 1e-3.
FLOAT32_ROUNDING = 2e-5  # Of an output's size, gathered over a deep network.
TIED_LABELS = 0.05  # The share of labels that rounding may change.


@dataclass(frozen=True, eq=False)
class Export:
    """`original` runs the user's object on arrays for the model's inputs, and returns one for each of its outputs."""

    model: onnx.ModelProto
    original: Callable[[Sequence[np.ndarray]], list[np.ndarray]] | None = None
    task: Task | None = None  # If the object says more than its export does.
    takes_any_batch: bool = False  # Whether `original` treats the rows of a batch of any size apart.


def check_same(exported: np.ndarray, own: np.ndarray, where: str) -> None:
    """Refuse an `exported` output, shaped (samples, values), that differs from the object's `own`.

    `where` describes the samples, for the message.
    """
    if exported.shape != own.shape:
        difference = f"it gives {exported.shape[1]:,} values for a sample, not {own.shape[1]:,}"
    elif own.dtype.kind != "f":
        if (share := np.mean(exported != own)) <= TIED_LABELS:
            return
        difference = f"{share:.0%} of its labels differ"
    else:
        finite = np.isfinite(own).all(axis=1)
        if not finite.any():
            return
        exported, own = exported[finite], own[finite]
        allowed = TOLERANCE * np.ptp(own, axis=0) + FLOAT32_ROUNDING * np.abs(own).max()
        excess = np.nan_to_num(np.abs(exported - own) - allowed, nan=np.inf)
        worst = np.unravel_index(excess.argmax(), excess.shape)
        if excess[worst] <= 0:
            return
        difference = f"it gives {exported[worst]:.6g} where the model gives {own[worst]:.6g}"
    raise InputError(
        f"Expected the ONNX export to compute what the model does, but {where} {difference}. The exporter ignores "
        "some option of a layer or a step: write that part with plainer operations."
    )
