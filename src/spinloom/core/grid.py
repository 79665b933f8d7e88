"""Run any function over a grid of parameters, locally or on Dask, saving each point as it ends."""

import itertools
import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from spinloom import __version__
from spinloom.core.errors import DamagedFileError, InputError, whole_number
from spinloom.core.files import PathLike, atomic_path, check_writable, load_dataset, save_dataset
from spinloom.core.progress import Progress, silent
from spinloom.core.ranges import MOST_POINTS
from spinloom.core.workers import Failure, run_locally, run_on_cluster

Point = Mapping[str, Any]

_RECORD = "settings.json"
_POINT_FORMAT = "spinloom grid point", 1


@dataclass(frozen=True)
class Grid:
    """The results over all axes, with NaN or empty text at each failed point, and each failure's reason by name."""

    dataset: xr.Dataset
    failures: Mapping[str, str]


def _points(axes: Mapping[str, Sequence[Any]]) -> list[Point]:
    """Every combination of the axes' values, the last axis changing fastest."""
    whole_number("the number of grid points", math.prod(map(len, axes.values())), 1, MOST_POINTS)
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def point_name(point: Point) -> str:
    """Name a point as `length=32,field=0.9`, for files and messages."""
    return ",".join(f"{name}={value}" for name, value in point.items()) or "point"


def run_grid(
    function: Callable[..., Any],
    axes: Mapping[str, Sequence[Any]],
    *,
    folder: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    growing: Collection[str] = (),
    keep: Callable[[Point, Any], xr.Dataset] = lambda point, result: xr.Dataset(dict(result)),
    is_whole: Callable[[Point], bool] = lambda point: True,
    scheduler: Any = None,
    processes: bool = True,
    progress: Progress = silent,
    task: str = "Grid points",
) -> Grid:
    """Call `function(**point)` at each point, and gather the results along the axes.

    The function returns a Dataset or a mapping of numbers. If it returns something else, `keep` makes the Dataset;
    it runs in this process, so it may also write files. With a `folder`, a later call does only the points that
    are missing or damaged, or of which `is_whole` says that those files are.
    `settings` names, in JSON's types, all else that the results depend on: a folder with other settings is refused.
    The values along the axes may change, and the lists among the settings that `growing` names may gain items.
    `scheduler` is the address of a Dask scheduler, a cluster or a client. Without one, the local cores are used,
    in `processes` or else in threads. Points run last to first, so let rising values be the slower ones.
    """
    points = _points(axes)
    files = {} if folder is None else _claim(Path(folder), axes, settings or {}, growing, points)
    saved = {index: load_or_clear(file, *_POINT_FORMAT) for index, file in files.items()}
    done = {index: dataset for index, dataset in saved.items() if is_whole(points[index]) and dataset is not None}
    jobs = {index: partial(function, **points[index]) for index in reversed(range(len(points))) if index not in done}
    failures = {}
    progress(task, len(done), len(points))
    if jobs:
        outcomes = run_locally(jobs, processes=processes) if scheduler is None else run_on_cluster(jobs, scheduler)
        with closing(outcomes):
            for index, outcome in outcomes:
                if isinstance(outcome, Failure):
                    failures[point_name(points[index])] = outcome.reason
                else:
                    done[index] = keep(points[index], outcome)
                    if files:
                        save_dataset(files[index], *_POINT_FORMAT, done[index])
                progress(task, len(done) + len(failures), len(points))
    if not done:
        if folder is not None and not any(file.exists() for file in files.values()):
            Path(folder, _RECORD).unlink()  # Nothing was saved, so the corrected command may use the folder.
        name, reason = min(failures.items())
        raise InputError(f"Every point failed. At {name}: {reason}")
    return Grid(_gather(done, axes), dict(sorted(failures.items())))


def _claim(
    folder: Path,
    axes: Mapping[str, Sequence[Any]],
    settings: Mapping[str, Any],
    growing: Collection[str],
    points: list[Point],
) -> dict[int, Path]:
    """Record the settings in the folder, unless it holds results of others. Return the file of each point."""
    record = check_writable(folder / _RECORD)
    wanted = {**settings, **{name: list(values) for name, values in axes.items()}, "spinloom_version": __version__}
    text = json.dumps(wanted, indent=1, default=lambda number: number.tolist())
    files = {index: folder / "points" / f"{point_name(point)}.nc" for index, point in enumerate(points)}
    check_writable(files[0])
    if record.exists() or any(files[0].parent.glob("[!.]*.nc")):
        _compare(record, json.loads(text), axes, growing)
    with atomic_path(record) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")
    return files


def saved_settings(folder: Path) -> dict[str, Any]:
    """The settings and the values of the axes of the last run in `folder`, or nothing if there was none."""
    return _read_record(folder / _RECORD) if (folder / _RECORD).is_file() else {}


def _read_record(record: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(record.read_bytes()))
    except (FileNotFoundError, TypeError, ValueError) as error:
        raise InputError(f"Cannot tell what {record.parent} holds: {record.name} is missing or damaged.") from error


def _compare(record: Path, wanted: dict[str, Any], axes: Collection[str], growing: Collection[str]) -> None:
    found = _read_record(record)
    for name in (*axes, *growing):
        if isinstance(found.get(name), list) and (name in axes or all(each in wanted[name] for each in found[name])):
            found[name] = wanted[name]
    changes = [
        _change(name, found.get(name, "unset"), wanted.get(name, "unset"))
        for name in {**found, **wanted}
        if found.get(name) != wanted.get(name)
    ]
    if changes:
        raise InputError(
            f"{record.parent} holds a run with other settings: {'; '.join(changes)}. "
            "Repeat those settings to resume it, or choose another folder."
        )


def _change(name: str, before: Any, now: Any) -> str:
    is_digest = re.fullmatch(r"[0-9a-f]{32,}", str(now))
    return f"its {name} were others" if is_digest else f"{name} was {before}, and is now {now}"


def load_or_clear(file: Path, kind: str, version: int) -> xr.Dataset | None:
    """A point's file, or None if it must be made again. A damaged one is cleared away; a sound one never is."""
    if not file.exists():
        return None
    try:
        return load_dataset(file, kind, version)
    except DamagedFileError:
        file.unlink()
        return None


def _gather(done: Mapping[int, xr.Dataset], axes: Mapping[str, Sequence[Any]]) -> xr.Dataset:
    """Stack the points, padding with NaN where their own coordinates differ, and fold the stack into the axes."""
    order = sorted(done)
    shape = tuple(map(len, axes.values()))
    stack = xr.concat([done[index] for index in order], "point", data_vars="all", join="outer")
    if len(order) < math.prod(shape):
        stack = stack.map(lambda array: array.astype(float) if array.dtype.kind in "biu" else array, keep_attrs=True)
        blanks = {name: "" for name, array in stack.data_vars.items() if array.dtype.kind in "UO"}
        stack = stack.assign_coords(point=order).reindex(point=range(math.prod(shape)), fill_value=blanks)
        stack = stack.drop_vars("point")
    variables = {
        name: ((*axes, *array.dims[1:]), array.values.reshape(shape + array.shape[1:]), array.attrs)
        for name, array in stack.data_vars.items()
    }
    return xr.Dataset(variables, {**{name: list(values) for name, values in axes.items()}, **stack.coords})
