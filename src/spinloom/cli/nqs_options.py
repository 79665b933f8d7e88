"""What the `nqs` commands share: their options, their figures and the JSON of a state."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spinloom.core.errors import InputError

if TYPE_CHECKING:
    from spinloom.nqs import State

Model = Annotated[str, typer.Option(help="tfi, heisenberg, xxz or j1j2.")]
LatticeName = Annotated[str, typer.Option("--lattice", help="chain:L, square:AxB, triangular:AxB or an edge list.")]
Open = Annotated[bool, typer.Option("--open", help="Open boundaries instead of periodic ones.")]
Field = Annotated[float | None, typer.Option(help="Γ in -Γ Σx.  [default: 1 for tfi, else 0]")]
Longitudinal = Annotated[float | None, typer.Option(help="h in -h Σz.  [default: 0]")]
Coupling = Annotated[float | None, typer.Option(help="J: -J Σzz for tfi, +J Σσ·σ for the others.  [default: 1]")]
Delta = Annotated[float | None, typer.Option(help="Δ of xxz.  [default: 1]")]
J2 = Annotated[float | None, typer.Option("--j2", help="The second-neighbour coupling of j1j2.  [default: 0.5]")]

Symmetry = Annotated[str | None, typer.Option(help="translation or none.  [default: translation where it is safe]")]
Complex = Annotated[
    bool | None, typer.Option("--complex/--real", help="Weights.  [default: complex for a sign problem]")
]
Biases = Annotated[bool | None, typer.Option("--biases/--no-biases", help="[default: unless symmetry rules them out]")]


def _checked_netcdf(path: Path | None) -> Path | None:
    if path and path.suffix.lower() in (".csv", ".tsv", ".txt", ".json", ".xlsx", ".npy", ".npz"):
        raise InputError(f"Expected a netCDF file (.nc) for --out; got {path}. For text, use --json.")
    return path


def _checked_figure(path: Path | None) -> Path | None:
    if path:
        from spinloom.plots.style import check_figure_path

        check_figure_path(path)
    return path


StateFile = Annotated[Path, typer.Argument(metavar="STATE", help="A state file from nqs train or nqs import.")]
StateOut = Annotated[Path, typer.Option(help="The state file to write.")]
Out = Annotated[Path | None, typer.Option(callback=_checked_netcdf, help="Write all values to this netCDF file.")]
FigureFile = Annotated[Path | None, typer.Option(callback=_checked_figure, help="Draw the result in this image file.")]


def draw(result: object, path: Path | None) -> None:
    """Write the result's figure if one is wanted. Only then is Matplotlib imported."""
    if path:
        from spinloom.plots.analysis import figure_of
        from spinloom.plots.style import save_figure

        save_figure(figure_of(result), path)


def energy_fields(state: "State") -> dict[str, Any]:
    return {
        "energy": state.energy.mean,
        "energy_error": state.energy.error,
        "variance": state.energy.variance,
        "exact_energy": state.exact_energy,
    }
