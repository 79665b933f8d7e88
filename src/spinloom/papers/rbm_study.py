"""The calculations behind Nomura's figures: a scan of rings, and the thermodynamics of the RBMs that it finds."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xarray as xr

from spinloom import nqs
from spinloom.core.grid import run_grid
from spinloom.core.progress import Progress

ORDERED, CRITICAL, DISORDERED = 0.9, 1.0, 1.1  # The fields that the paper looks at closely.


@dataclass(frozen=True)
class Plan:
    """The grid of a study, spelled as `nqs scan` takes it, and the relative error to which C is sampled."""

    lattices: str
    fields: str
    temperatures: str
    precision: float


FULL = Plan("chain:32,64,128,256", "0.5:1.5:0.1,0.85,0.95,0.98,1.02,1.05", "0.2:1.5:0.05", 0.01)
QUICK = Plan("chain:32,64", "0.5,0.7,0.9,1,1.1,1.5", "0.3:1.5:0.1", 0.03)


@dataclass(frozen=True)
class Study:
    """`heat_by_field` is for the longest ring, and `heat_by_length` for an ordered and a disordered field."""

    scan: nqs.Scan
    heat_by_field: xr.Dataset
    heat_by_length: xr.Dataset
    doubts: list[str]

    @property
    def lengths(self) -> list[int]:
        return [int(length) for length in self.scan.dataset["length"]]

    @property
    def longest(self) -> xr.Dataset:
        return self.scan.at(length=self.lengths[-1])


def run_study(plan: Plan, folder: Path, seed: int, progress: Progress) -> Study:
    """Do whatever the folder does not hold yet."""
    scan = nqs.scan("tfi", plan.lattices, field=plan.fields, out=folder, seed=seed, progress=progress)
    lengths, fields = (scan.dataset[axis].values.tolist() for axis in ("length", "field"))
    doubts = scan.doubts

    def heat_by(name: str, lengths: list[int], fields: list[float]) -> xr.Dataset:
        grid = run_grid(
            partial(_heat, scan, plan),
            {"length": lengths, "field": fields},
            folder=folder / f"heat-by-{name}",
            progress=progress,
            task=f"Thermodynamics by {name}",
        )
        doubts.extend(f"The thermodynamics at {point} failed. {reason}" for point, reason in grid.failures.items())
        if unsettled := int((grid.dataset["equilibrated"] == 0).sum()):
            doubts.append(f"{unsettled} temperatures had not equilibrated in the thermodynamics by {name}.")
        return grid.dataset

    longest = heat_by("field", lengths[-1:], fields)
    shorter = heat_by("length", lengths[:-1], [ORDERED, DISORDERED])
    by_length = xr.concat([shorter, longest.sel(field=[ORDERED, DISORDERED])], "length")
    return Study(scan, longest.isel(length=0, drop=True), by_length, doubts)


def _heat(scan: nqs.Scan, plan: Plan, length: int, field: float) -> xr.Dataset:
    state = scan.state(length=length, field=field)
    return nqs.thermal(state, plan.temperatures, precision=plan.precision, seed=state.seed).dataset.drop_vars("method")
