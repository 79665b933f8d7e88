"""A finished scan, and the layout of its folder."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.estimates import Estimate, with_errors
from spinloom.core.files import PathLike, load_dataset
from spinloom.core.summary import Summarised
from spinloom.nqs.analysis.transition import competing
from spinloom.nqs.state import State

if TYPE_CHECKING:
    import xarray as xr

FORMAT = "spinloom scan", 2
_MOST_ROWS_SHOWN = 200
_ROUNDING = 1e-9
_FLAGS = {
    "converged": "trainings had not converged",
    "equilibrated": "thermal runs had not equilibrated",
    "measured": "measurements are in doubt, and nqs measure on their states says why",
    "resolved": "gaps are not resolved",
}


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Summarised):
    """The results of `scan`.

    Attributes:
        dataset: As in its `scan.nc`, with a dimension for each axis of the grid.
        folder: Holds that file and each state.

    >>> _ = nqs.scan("tfi", "chain:6", field=[2], steps=50, out="scan")
    >>> nqs.Scan.load("scan").state(field=2).hamiltonian.sites
    6
    """

    dataset: "xr.Dataset"
    folder: Path

    @classmethod
    def load(cls, folder: PathLike) -> "Scan":
        """Read a scan from its `folder`, or from the `scan.nc` in it."""
        file = Path(folder, "scan.nc") if Path(folder).is_dir() else Path(folder)
        return cls(load_dataset(file, *FORMAT), file.parent)

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the grid's dimensions, beginning with the size."""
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
    def binder_crossing(self) -> Estimate:
        """Where the Binder ratios of the two largest lattices cross, at the last value of any other option, or NaN."""
        names = ("binder_crossing", "binder_crossing_error")
        return Estimate(*(float(np.ravel(self.dataset.get(name, np.nan))[-1]) for name in names))

    @property
    def operators(self) -> dict[str, dict[str, np.ndarray]]:
        """The `mean`, `error` and `bias` of each operator that was given, over the axes."""
        data = self.dataset
        parts = {"mean": "operator_mean", "error": "operator_mean_error", "bias": "operator_mean_bias"}
        names = data["operator"].values.tolist() if "operator" in data.coords else []
        return {name: {part: data[key].sel(operator=name).values for part, key in parts.items()} for name in names}

    @property
    def curves(self) -> "xr.Dataset":
        """What the table and the figure show beside the energy and the tail, by label, each with LABEL_error."""
        import xarray as xr

        data = self.dataset
        found: dict[str, tuple[xr.DataArray, ...]] = {}
        if "sector_magnetisation" in data and data["sector_magnetisation"].notnull().any():
            found["Σz/N"] = data["sector_magnetisation"] / data["sites"], 0 * data["sector_magnetisation"]
        elif "magnetisation_z" in data and (abs(data["magnetisation_z"]) > 1e-9).any():
            found["⟨z⟩ per site"] = data["magnetisation_z"], data["magnetisation_z_error"]
        for name, label in (("order_squared", "Order parameter²"), ("binder", "Binder ratio"), ("gap", "Gap")):
            if name in data:
                found[label] = data[name], data[f"{name}_error"]
        for name in self.operators:
            found[f"⟨{name}⟩"] = tuple(
                data[key].sel(operator=name, drop=True) for key in ("operator_mean", "operator_mean_error")
            )
        variables = {
            label + suffix: each
            for label, pair in found.items()
            for suffix, each in zip(("", "_error"), pair, strict=True)
        }
        return xr.Dataset(variables, data["energy"].coords)

    @property
    def shows_tail(self) -> bool:
        """Whether the tail of the weights means anything: it does for a plain RBM that has no fixed Σz."""
        has_sector = "sector_magnetisation" in self.dataset and self.dataset["sector_magnetisation"].notnull().any()
        return bool(self.dataset["w_tail"].notnull().any() and not has_sector)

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
        for flag, what in _FLAGS.items():
            if flag in self.dataset and (count := int((self.dataset[flag] == 0).sum())):
                doubts.append(f"{count} of {self.dataset[flag].size} {what}; see `{flag}` in scan.nc.")
        return doubts

    def at(self, **point: Any) -> "xr.Dataset":
        """The results for one lattice, with any refined fields among the others. A `point` is like `length=256`."""
        return along_field(self.dataset, self.dataset.sel(point))

    def state(self, **point: Any) -> State:
        """Load the state at a `point`, such as `length=64, field=0.9`. An axis of one value may be left out."""
        from spinloom.core.grid import point_name

        found = self.dataset["energy"].sel(point)
        return State.load(state_file(self.folder, point_name({axis: found[axis].item() for axis in self.axes})))

    def table(self) -> dict[str, list[str]]:
        curves = self.curves
        data = self.dataset[["energy", "energy_error", "w_tail", "w_tail_error"]].merge(curves).stack(point=self.axes)
        if data.sizes["point"] > _MOST_ROWS_SHOWN:
            return {}
        points = {axis: list(map(str, data[axis].values)) for axis in self.axes}
        errors = data["energy_error"].values
        sampled = "point", errors * (errors > _ROUNDING * abs(data["energy"].values))
        columns = {"Energy": with_errors(data.assign(energy_error=sampled), "energy")}
        if self.shows_tail:
            columns["N·W_tail"] = with_errors(data * data["sites"], "w_tail")
        return points | columns | {str(label): with_errors(data, str(label)) for label in list(curves)[::2]}

    def summary(self) -> dict[str, str]:
        data = self.dataset
        rows = {"Model": data.attrs["model"], "Grid": " × ".join(f"{data.sizes[axis]} {axis}" for axis in self.axes)}
        rows["Converged"] = f"{int((data['converged'] == 1).sum())} of {data['converged'].size}"
        if self.shows_tail and not math.isnan(self.critical_field.mean):
            rows["Critical field"] = (
                f"{self.critical_field}, where the tail collapses on {int(data['sites'][-1])} sites"
            )
        if not math.isnan(self.binder_crossing.mean):
            sizes = " and ".join(map(str, data["sites"].values[-2:]))
            rows["Binder crossing"] = f"{longest_axis(data)} {self.binder_crossing}, of {sizes} sites"
        for point, branches in self.rivals.items() if self.shows_tail else ():
            found = (f"{start}: energy {energy}, W_tail {tail}" for start, (energy, tail) in branches.items())
            rows[f"Competing at {point}"] = "; ".join(found)
        return rows | {"Results": str(self.folder / "scan.nc")}


def longest_axis(dataset: "xr.Dataset") -> str | None:
    """Of those that have several values and are neither the size nor the seed."""
    varied = [str(axis) for axis in dataset["energy"].dims[1:] if axis != "seed" and dataset.sizes[axis] > 1]
    return max(varied, key=lambda axis: dataset.sizes[axis], default=None)


def state_file(folder: Path, name: str) -> Path:
    return folder / "states" / f"{name}.nc"


def along_field(dataset: "xr.Dataset", part: "xr.Dataset") -> "xr.Dataset":
    """Merge any refined fields into a part of the scan that has one lattice."""
    import xarray as xr

    refined = [str(name) for name in dataset if str(name).startswith("refined_")]
    part = part.drop_dims("refined_field", errors="ignore")
    if not refined or part["sites"] != dataset["sites"][-1]:
        return part
    extra = dataset[refined].rename({name: name.removeprefix("refined_") for name in (*refined, "refined_field")})
    return xr.concat([part[list(extra)], extra], "field", coords="minimal", compat="override").sortby("field")
