"""Train and analyse RBMs over a grid of sizes, seeds and options."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError, choose
from spinloom.core.estimates import Estimate
from spinloom.core.files import PathLike, check_writable, load_dataset, save_dataset
from spinloom.core.progress import Progress, silent
from spinloom.core.ranges import Values
from spinloom.core.summary import Summarised
from spinloom.nqs.analysis.scan_points import Lattices, Recipe, parse_lattices, parse_options
from spinloom.nqs.analysis.transition import collapse_field, competing, scaled_tails, steepest_fall
from spinloom.nqs.classical.thermodynamics import check_precision, check_temperatures
from spinloom.nqs.state import State
from spinloom.nqs.system.models import MODELS

if TYPE_CHECKING:
    import xarray as xr

    from spinloom.core.grid import Grid

_FORMAT = "spinloom scan", 1
_NARROW_ENOUGH = 0.013  # Of the critical field.
_MOST_BISECTIONS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Summarised):
    """A scan's `dataset`, as in its `scan.nc`, and the folder that holds that file and each state."""

    dataset: "xr.Dataset"
    folder: Path

    @classmethod
    def load(cls, folder: PathLike) -> "Scan":
        """Read a scan from its folder, or from the `scan.nc` in it."""
        file = Path(folder, "scan.nc") if Path(folder).is_dir() else Path(folder)
        return cls(load_dataset(file, *_FORMAT), file.parent)

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(map(str, self.dataset["energy"].dims))

    @property
    def failures(self) -> dict[str, str]:
        """The reason for each failed point, by name."""
        return dict(json.loads(self.dataset.attrs["failures"]))

    @property
    def critical_field(self) -> Estimate:
        """Where the tail collapses on the largest lattice, at the last value of any other option; NaN if nowhere."""
        return Estimate(
            *(float(self.dataset[name].values.flat[-1]) for name in ("critical_field", "critical_field_error"))
        )

    @property
    def rivals(self) -> dict[str, dict[str, tuple[Estimate, Estimate]]]:
        """Each branch's energy and W_tail, by point name, wherever branches have converged to different tails."""
        from spinloom.core.grid import point_name

        found = {}
        for size in self.dataset[self.axes[0]].values:
            part = self.at(**{self.axes[0]: size})
            contested = competing(part)
            for index in np.argwhere(contested.values):
                point = part.isel(dict(zip(contested.dims, index, strict=True)))
                columns = [
                    point[f"branch_{name}"].values for name in ("energy", "energy_error", "w_tail", "w_tail_error")
                ]
                found[point_name({axis: point[axis].item() for axis in self.axes})] = {
                    str(name): (Estimate(*row[:2]), Estimate(*row[2:]))
                    for name, *row in zip(point["branch"].values, *columns, strict=True)
                    if np.isfinite(row[0])
                }
        return found

    @property
    def doubts(self) -> list[str]:
        """The reasons not to trust this scan in full, as sentences."""
        doubts = [
            f"The point {name} failed; the same command tries it again. {why}" for name, why in self.failures.items()
        ]
        for flag, what in (("converged", "trainings"), ("equilibrated", "thermal runs")):
            if flag in self.dataset and (count := int((self.dataset[flag] == 0).sum())):
                doubts.append(f"{count} of {self.dataset[flag].size} {what} had not {flag}; see `{flag}` in scan.nc.")
        return doubts

    def at(self, **point: Any) -> "xr.Dataset":
        """The results for one lattice, such as `at(length=256)`, with any refined fields among the others."""
        return _along_field(self.dataset, self.dataset.sel(point))

    def state(self, **point: Any) -> State:
        """Load the state at a point, such as `state(length=64, field=0.9)`. An axis of one value may be left out."""
        from spinloom.core.grid import point_name

        found = self.dataset["energy"].sel(point)
        return State.load(_state_file(self.folder, point_name({axis: found[axis].item() for axis in self.axes})))

    def summary(self) -> dict[str, str]:
        data = self.dataset
        rows = {"Model": data.attrs["model"], "Grid": " × ".join(f"{data.sizes[axis]} {axis}" for axis in self.axes)}
        rows["Converged"] = f"{int((data['converged'] == 1).sum())} of {data['converged'].size}"
        if not math.isnan(self.critical_field.mean):
            rows["Critical field"] = (
                f"{self.critical_field}, where the tail collapses on {int(data['sites'][-1])} sites"
            )
        return rows | {"Results": str(self.folder / "scan.nc")}


def scan(
    model: str,
    lattice: Lattices,
    *,
    out: PathLike,
    periodic: bool = True,
    field: Values | None = None,
    longitudinal: Values | None = None,
    coupling: Values | None = None,
    delta: Values | None = None,
    j2: Values | None = None,
    alpha: Values = 1,
    symmetry: str | None = None,
    complex_weights: bool | None = None,
    biases: bool | None = None,
    magnetisation: Values | None = None,
    steps: Values | None = None,
    samples: Values | None = None,
    seed: Values = 0,
    temperatures: Values | None = None,
    precision: float = 0.01,
    refine: bool = True,
    scheduler: Any = None,
    progress: Progress = silent,
) -> Scan:
    """Run `train`, `weights` and, given `temperatures`, `thermal` at each point of a grid, into the folder `out`.

    The lattice's size and a given `field` are always dimensions; any other option becomes one when it has several
    values. Each point is saved as it ends, and the same call later does only what is missing. Where the tail collapses
    between two fields, `refine` narrows that gap on the largest lattice by bisection. `scheduler` is the address of a
    Dask scheduler, a cluster or a client; the numbers do not depend on it.
    """
    size_axis, lattices = parse_lattices(lattice, periodic)
    values = parse_options(
        {"field": field, "longitudinal": longitudinal, "coupling": coupling, "delta": delta, "j2": j2}
        | {"alpha": alpha, "magnetisation": magnetisation, "steps": steps, "samples": samples, "seed": seed}
    )
    axes = {size_axis: list(lattices)} | {name: each for name, each in values.items() if each[1:] or name == "field"}
    recipe = Recipe(
        choose("the model", model, MODELS),
        size_axis,
        lattices,
        {name: each[0] for name, each in values.items() if name not in axes},
        symmetry and choose("the symmetry", symmetry, ("translation", "none")),
        complex_weights,
        biases,
        None if temperatures is None else check_temperatures(temperatures),
        check_precision(precision),
    )
    recipe.check({name: each[0] for name, each in axes.items()})
    folder = Path(out)
    file = check_writable(folder / "scan.nc")
    run = partial(_run, recipe, scheduler, progress)
    grid = run(axes, folder, "Scan")
    dataset, failures = grid.dataset, dict(grid.failures)
    dataset.coords["sites"] = size_axis, [each.sites for each in lattices.values()]
    if refine and set(axes) - {"seed"} == {size_axis, "field"}:
        dataset = _refine(dataset, {**axes, size_axis: axes[size_axis][-1:]}, folder, run, failures)
    about = {"model": recipe.model, "settings": json.dumps(recipe.settings), "failures": json.dumps(failures)}
    save_dataset(file, *_FORMAT, _with_critical_field(dataset).assign_attrs(about))
    return Scan.load(file)


def _run(
    recipe: Recipe, scheduler: Any, progress: Progress, axes: Mapping[str, Any], folder: Path, task: str
) -> "Grid":
    from spinloom.core.grid import point_name, run_grid

    def keep(point: Mapping[str, Any], result: tuple[State, "xr.Dataset"]) -> "xr.Dataset":
        result[0].save(_state_file(folder, point_name(point)))
        return result[1]

    options: dict[str, Any] = {"scheduler": scheduler, "progress": progress, "task": task}
    return run_grid(recipe, axes, folder=folder, settings=recipe.settings, keep=keep, **options)


def _state_file(folder: Path, name: str) -> Path:
    return folder / "states" / f"{name}.nc"


def _refine(
    dataset: "xr.Dataset",
    axes: Mapping[str, Any],
    folder: Path,
    run: Callable[[Mapping[str, Any], Path, str], "Grid"],
    failures: dict[str, str],
) -> "xr.Dataset":
    """Add `refined_` variables over `refined_field`: the largest lattice at the fields of a bisection."""
    import xarray as xr

    size_axis = next(iter(axes))
    added: list[xr.Dataset] = []
    known = dataset[["w_tail", "w_tail_error"]].isel({size_axis: -1})
    rate = 0.0
    for _ in range(_MOST_BISECTIONS):
        fall = steepest_fall(*scaled_tails(known))
        # Across a jump, each bisection nearly doubles the rate. Across a crossover it does not, and gains nothing.
        if fall is None or fall.rate <= 1.2 * rate or fall.high - fall.low <= _NARROW_ENOUGH * fall.high:
            break
        middle, rate = round((fall.low + fall.high) / 2, 10), fall.rate
        try:
            grid = run(
                {**axes, "field": [middle]}, folder / "refined" / f"field={middle}", "Refining the critical field"
            )
        except InputError as error:
            failures[f"field={middle}"] = str(error)
            break
        failures.update(grid.failures)
        added.append(grid.dataset.isel({size_axis: 0}, drop=True))
        known = xr.concat([known, added[-1][list(known)]], "field", coords="minimal", compat="override")
    if not added:
        return dataset
    refined = xr.concat(added, "field", join="outer").sortby("field")
    return dataset.merge(refined.rename({name: f"refined_{name}" for name in (*refined, "field")}), join="outer")


def _with_critical_field(dataset: "xr.Dataset") -> "xr.Dataset":
    """Add the field of the tail's collapse for each size and each value of the other options, over all seeds."""
    others = [axis for axis in dataset["energy"].dims if axis not in ("field", "seed")]
    found = np.full((2, *(dataset.sizes[axis] for axis in others)), np.nan)
    for index in np.ndindex(found.shape[1:]) if "field" in dataset.dims else ():
        critical = collapse_field(
            *scaled_tails(_along_field(dataset, dataset.isel(dict(zip(others, index, strict=True)))))
        )
        found[:, *index] = critical.mean, critical.error
    return dataset.assign(critical_field=(others, found[0]), critical_field_error=(others, found[1]))


def _along_field(dataset: "xr.Dataset", part: "xr.Dataset") -> "xr.Dataset":
    """Merge any refined fields into a part of the scan that has one lattice."""
    import xarray as xr

    refined = [str(name) for name in dataset if str(name).startswith("refined_")]
    part = part.drop_dims("refined_field", errors="ignore")
    if not refined or part["sites"] != dataset["sites"][-1]:
        return part
    extra = dataset[refined].rename({name: name.removeprefix("refined_") for name in (*refined, "refined_field")})
    return xr.concat([part[list(extra)], extra], "field", coords="minimal", compat="override").sortby("field")
