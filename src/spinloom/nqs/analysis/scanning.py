"""Train and analyse states over a grid of sizes, seeds and options."""

import json
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError, choose
from spinloom.core.estimates import Estimate
from spinloom.core.files import PathLike, check_writable, save_dataset
from spinloom.core.progress import Progress, silent
from spinloom.core.ranges import Values
from spinloom.nqs import state_files
from spinloom.nqs.analysis.crossing import binder_crossing
from spinloom.nqs.analysis.scan_points import Lattices, PointJob, parse_lattices, parse_options
from spinloom.nqs.analysis.scan_result import FORMAT, Scan, along_field, longest_axis, state_file
from spinloom.nqs.analysis.transition import collapse_field, scaled_tails, steepest_fall
from spinloom.nqs.classical.thermodynamics import check_precision, check_temperatures
from spinloom.nqs.state import State
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.models import MODELS
from spinloom.nqs.system.operators import Operator

if TYPE_CHECKING:
    import xarray as xr

    from spinloom.core.grid import Grid

_NARROW_ENOUGH = 0.013  # Of the critical field.
_MOST_BISECTIONS = 6
_LEAST_STEEPENING = 1.2
_FIRST_AXES = ("field", "longitudinal", "coupling", "delta", "j2")


def scan(
    model: str,
    lattice: Lattices,
    *,
    out: PathLike,
    periodic: bool = True,
    measure: bool = False,
    operators: Mapping[str, Any] | None = None,
    gap: bool = False,
    accuracy: float | None = None,
    alpha: Values | None = None,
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
    **parameters: Values | None,
) -> Scan:
    """Train a state at each point of a grid, and analyse it, into the folder `out`.

    A scan trains the plain RBM, unless it is asked to `measure` or for an `accuracy`. The lattice's size and a given
    `field` are always dimensions. Any other numeric option becomes one when it has several values: a list, or text
    such as "0.5:1.5:0.1". Each point is saved as it ends. A later call with the same folder does only what is missing,
    and any new sizes or values along the dimensions join those that are there.

    Args:
        model: The name of one, such as "tfi".
        lattice: Such as "chain:32,64", an edge list, or a list of lattices.
        out: The folder.
        periodic: Whether named lattices are.
        measure: Also record the numbers of `measure`, and the crossing of the Binder ratios.
        operators: By name, as for `measure`, which they imply.
        gap: Also record the gap of `spectrum`.
        accuracy: As for `train`.
        alpha: As for `train`. Like the next three, `steps` and `samples`, it asks for the plain RBM alone.
        symmetry: As for `train`.
        complex_weights: As for `train`.
        biases: As for `train`.
        magnetisation: Fixes Σz, which is otherwise searched for and recorded.
        steps: As for `train`.
        samples: As for `train`.
        seed: Of each point.
        temperatures: Also run `thermal` at these.
        precision: Of `thermal`.
        refine: Where the tail collapses between two fields, narrow that gap on the largest lattice by bisection.
        scheduler: The address of a Dask scheduler, a cluster or a client. The numbers do not depend on it.
        progress: Is told how the work goes.
        parameters: Values for those of the model, such as `field`.

    >>> nqs.scan("tfi", "chain:6", field=[2], steps=50, out="scan").axes
    ('length', 'field')
    """
    from spinloom.core.grid import saved_settings

    folder = Path(out)
    saved = saved_settings(folder)
    measure = measure or bool(operators)
    if alpha is None and not (measure or accuracy):
        alpha = 1
    size_axis, lattices = parse_lattices(lattice, periodic)
    size_axis, lattices = parse_lattices([*lattices.values(), *_saved_lattices(saved, lattices)], periodic)
    values = parse_options(
        {name: parameters[name] for name in sorted(parameters, key=_axis_order)}
        | {"alpha": alpha, "magnetisation": magnetisation, "steps": steps, "samples": samples, "seed": seed}
    )
    grown = {name: sorted({*each, *saved[name]}) for name, each in values.items() if isinstance(saved.get(name), list)}
    axes = {size_axis: list(lattices)}
    axes |= {name: each for name, each in (values | grown).items() if len(each) > 1 or name == "field"}
    job = PointJob(
        choose("the model", model, MODELS),
        size_axis,
        lattices,
        {name: each[0] for name, each in values.items() if name not in axes},
        symmetry and choose("the symmetry", symmetry, ("translation", "none")),
        complex_weights,
        biases,
        None if temperatures is None else check_temperatures(temperatures),
        check_precision(precision),
        measure,
        {str(name): Operator.of(each) for name, each in (operators or {}).items()},
        gap,
        accuracy,
    )
    for end in (0, -1):
        job.check({name: each[end] for name, each in axes.items()})
    file = check_writable(folder / "scan.nc")
    run = partial(_run, job, scheduler, progress)
    grid = run(axes, folder, "Scan")
    dataset = grid.dataset
    failures = dict(grid.failures)
    dataset.coords["sites"] = size_axis, [each.sites for each in lattices.values()]
    if refine and set(axes) - {"seed"} == {size_axis, "field"}:
        dataset = _refine(dataset, {**axes, size_axis: axes[size_axis][-1:]}, folder, run, failures)
    about = {"model": job.model, "settings": json.dumps(job.settings), "failures": json.dumps(failures)}
    save_dataset(file, *FORMAT, _with_crossing(_with_critical_field(dataset)).assign_attrs(about))
    return Scan.load(file)


def _saved_lattices(saved: Mapping[str, Any], given: Mapping[Any, Lattice]) -> list[Lattice]:
    """The named lattices of an earlier run, if they are of the same kind as those `given`."""
    first = next(iter(given.values()))
    names = [str(each).split()[0] for each in saved.get("lattices", ())]
    return [Lattice.parse(each, periodic=first.periodic) for each in names if each.startswith(f"{first.kind}:")]


def _axis_order(name: str) -> tuple[int, str]:
    """Saved points are named by their axes in this order, however the call lists them."""
    return (_FIRST_AXES.index(name) if name in _FIRST_AXES else len(_FIRST_AXES)), name


def _run(job: PointJob, scheduler: Any, progress: Progress, axes: Mapping[str, Any], folder: Path, task: str) -> "Grid":
    from spinloom.core.grid import load_or_clear, point_name, run_grid

    def keep(point: Mapping[str, Any], result: tuple[State, "xr.Dataset"]) -> "xr.Dataset":
        state, numbers = result
        state.save(state_file(folder, point_name(point)))
        return numbers

    def has_state(point: Mapping[str, Any]) -> bool:
        return load_or_clear(state_file(folder, point_name(point)), state_files.KIND, state_files.VERSION) is not None

    options: dict[str, Any] = {"scheduler": scheduler, "progress": progress, "task": task, "growing": ["lattices"]}
    return run_grid(job, axes, folder=folder, settings=job.settings, keep=keep, is_whole=has_state, **options)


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
        if fall is None or fall.rate <= _LEAST_STEEPENING * rate or fall.high - fall.low <= _NARROW_ENOUGH * fall.high:
            break
        middle = round((fall.low + fall.high) / 2, 10)
        rate = fall.rate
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

    def critical_field(part: "xr.Dataset") -> Estimate:
        if "field" not in dataset.dims:
            return Estimate(np.nan, np.nan)
        return collapse_field(*scaled_tails(along_field(dataset, part)))

    return _assigned(dataset, "critical_field", others, critical_field)


def _with_crossing(dataset: "xr.Dataset") -> "xr.Dataset":
    """Add the crossing of the Binder ratios along the longest axis, for each value of the other options."""
    size_axis, *axes = dataset["energy"].dims
    along = longest_axis(dataset)
    if "binder" not in dataset or along is None or dataset.sizes[size_axis] < 2:
        return dataset
    others = [axis for axis in axes if axis not in (along, "seed")]
    return _assigned(dataset, "binder_crossing", others, partial(binder_crossing, along=along))


def _assigned(
    dataset: "xr.Dataset", name: str, axes: list[Hashable], find: Callable[["xr.Dataset"], Estimate]
) -> "xr.Dataset":
    """Add `name` and its error over the `axes`, as `find` gives them for each part of the `dataset`."""
    means = np.empty([dataset.sizes[axis] for axis in axes])
    errors = np.empty_like(means)
    for index in np.ndindex(means.shape):
        found = find(dataset.isel(dict(zip(axes, index, strict=True))))
        means[index] = found.mean
        errors[index] = found.error
    return dataset.assign({name: (axes, means), f"{name}_error": (axes, errors)})
