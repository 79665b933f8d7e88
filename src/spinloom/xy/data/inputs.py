"""Samples for a model with several inputs. A graph takes them side by side, in one row."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from spinloom.core.containers import npz_names, read_container
from spinloom.core.errors import InputError
from spinloom.xy.data.ids import matching_rows
from spinloom.xy.data.samples import flat_samples, read_samples


def for_each_input(samples: Any, names: Sequence[str], fewest: int | None = None) -> list[np.ndarray] | None:
    """An array for each of the inputs with these `names`, or None if the `samples` are not given input by input.

    They are if they are a tuple of arrays or paths, a mapping by name, or an `.npz` file with arrays of those names.
    If `fewest` is given, the inputs beyond so many may be left out.
    """
    are_paths = type(samples) is tuple and all(isinstance(part, str | PathLike) for part in samples)
    if isinstance(samples, str | PathLike) and len(names) > 1:
        samples = _arrays_by_name(Path(samples), names) or samples
    if isinstance(samples, Mapping):
        wanted = names[: max(len(samples), len(names) if fewest is None else fewest)]
        if set(samples) != set(wanted):
            found = ", ".join(map(str, samples))
            raise InputError(f"Expected samples for each of the model's inputs ({', '.join(wanted)}); got {found}.")
        parts = [samples[name] for name in wanted]
    elif type(samples) is tuple and len(samples) > 1 and (are_paths or len(samples) <= len(names)):
        if len(samples) > len(names):
            raise InputError(f"Expected samples for the model's inputs ({', '.join(names)}); got {len(samples)} files.")
        parts = list(samples)
    else:
        return None
    first, *others = map(read_samples, parts)
    arrays = [first.array, *(other.array[matching_rows(first.ids, other.ids, other.where)] for other in others)]
    if len({len(array) for array in arrays}) > 1:
        counts = ", ".join(f"{len(array):,} for {name}" for name, array in zip(names, arrays, strict=False))
        raise InputError(f"Expected as many samples for each input; got {counts}.")
    return arrays


def _arrays_by_name(path: Path, names: Sequence[str]) -> dict[str, Any]:
    """Those of an `.npz` file's several arrays that have these `names`, in any letter case."""
    stored = [name.lower() for name in npz_names(path)]
    return {name: read_container(path, name) for name in names if len(stored) > 1 and name.lower() in stored}


def side_by_side(samples: Any, names: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> Any:
    """Flat rows, if the `samples` are given input by input, and else the samples as they are.

    `names` and `shapes` are those of the inputs, each shape that of one sample.
    """
    arrays = for_each_input(samples, names) if names else None
    if arrays is None:
        return samples
    if len(arrays) != len(shapes):
        raise InputError(f"Expected samples for each of the model's inputs ({', '.join(names)}); got {len(arrays)}.")
    return np.hstack([flat_samples(array, shape or (1,)) for array, shape in zip(arrays, shapes, strict=True)])
