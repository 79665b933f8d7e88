"""What the `nqs` commands share: their options, their figures and the JSON of a state."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spinloom.core.errors import InputError

if TYPE_CHECKING:
    from spinloom.nqs import State

DEFAULT_STATE = "state.nc"

Magnetisation = Annotated[int | None, typer.Option(help="Fix Σz.  [default: that of the ground state]")]
Momentum = Annotated[
    str | None,
    typer.Option(
        metavar="K[,K]", help="Fix the momentum, in units of 2π over each length.  [default: the ground state's]"
    ),
]
Symmetry = Annotated[str | None, typer.Option(help="translation or none.  [default: translation where it is safe]")]
Complex = Annotated[
    bool | None, typer.Option("--complex/--real", help="Weights.  [default: complex for a sign problem]")
]
Biases = Annotated[bool | None, typer.Option("--biases/--no-biases", help="[default: unless symmetry rules them out]")]


def _checked_netcdf(path: Path | None) -> Path | None:
    if path and path.suffix.lower() in (".csv", ".tsv", ".txt", ".json", ".xlsx", ".npy", ".npz"):
        raise InputError(f"Expected a netCDF file (.nc) for --out; got {path}. For text, use --json.")
    return path


StateFile = Annotated[Path, typer.Argument(metavar="STATE", help="A state file from nqs train or nqs import.")]
StateOut = Annotated[
    Path | None, typer.Option(help="The state file to write.  [default: state.nc, or a free name like it]")
]
Out = Annotated[Path | None, typer.Option(callback=_checked_netcdf, help="Write all values to this netCDF file.")]
FigureFile = Annotated[Path | None, typer.Option(help="Draw the result in this image file.")]


def parse_momentum(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.strip("() ").split(",")]
    except ValueError as error:
        raise InputError(f"Expected a whole number for each axis of the momentum, as in 3,0; got {text!r}.") from error


def check_result_outputs(kind: str, out: Path | None, figure: Path | None, inputs: Iterable[Any]) -> None:
    """Before the work, refuse a file for a result of this `kind`, or a figure, that would destroy something."""
    from spinloom.core.files import check_outputs
    from spinloom.core.kinds import Output, picture_output

    check_outputs(Output(out, kind), picture_output(figure), inputs=inputs)


def check_state_output(out: Path | None, inputs: Iterable[Any], checkpoint: Path | None = None) -> None:
    """The same for a state, and any checkpoint."""
    from spinloom.core.files import check_outputs, free_name
    from spinloom.core.kinds import Output
    from spinloom.nqs.state_files import KIND as STATE
    from spinloom.nqs.training.checkpoint import KIND as CHECKPOINT

    check_outputs(Output(out or free_name(DEFAULT_STATE), STATE), Output(checkpoint, CHECKPOINT), inputs=inputs)


def save_state(state: "State", out: Path | None) -> Path:
    """Write the state, and return where."""
    from spinloom.core.files import destination

    with destination(out, DEFAULT_STATE) as path:
        state.save(path)
    return path


def naming_the_rung(result: object, state: "State") -> str:
    """The text of a result that read the plain RBM, and which says so if the state has better rungs."""
    return f"{result}\n\nThis is the plain RBM, rung 1 of {len(state.rungs)}." if state.higher_rungs else str(result)


def save_and_draw(result: Any, out: Path | None, figure: Path | None) -> None:
    """Write whichever of the two files are wanted, together."""
    from spinloom.core.files import together

    with together():
        if out:
            result.save(out)
        draw(result, figure)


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
        "energy_bias": state.energy_bias,
        "variance": state.energy.variance,
        "exact_energy": state.exact_energy,
    }
