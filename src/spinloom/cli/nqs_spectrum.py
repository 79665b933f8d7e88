"""`spinloom nqs spectrum`."""

from typing import Annotated

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.cli.nqs_models import ModelOptions, takes_model
from spinloom.cli.nqs_options import FigureFile, Out

app = typer.Typer()


@app.command()
@takes_model
def spectrum(
    model: ModelOptions,
    out: Out = None,
    figure: FigureFile = None,
    levels: Annotated[int, typer.Option(help="How many of each sector.")] = 1,
    magnetisation: Annotated[
        str | None,
        typer.Option(metavar="VALUES", help="The Σz to search.  [default: the ground state's and its neighbours]"),
    ] = None,
    momentum: Annotated[
        list[str] | None,
        typer.Option(metavar="K[,K]", help="Search only this momentum. It may be repeated.  [default: all]"),
    ] = None,
    accuracy: Annotated[float, typer.Option(help="Of each excitation energy, relative to itself.")] = 0.01,
    time: Annotated[
        float | None, typer.Option(help="The most work, in seconds of two cores.  [default: twice that of train]")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find the lowest level of each symmetry sector, and the gap. Exits with 3 if the gap misses its accuracy.

    Example: spinloom nqs spectrum --model heisenberg --lattice chain:20 --out levels.nc --figure levels.png
    """
    from spinloom import nqs
    from spinloom.nqs.analysis.spectrum_result import KIND

    options.check_result_outputs(KIND, out, figure, model.inputs)
    hamiltonian = model.build()
    with progress_bars() as progress:
        result = nqs.spectrum(
            hamiltonian,
            levels=levels,
            magnetisation=magnetisation,
            momenta=[options.parse_momentum(each) or () for each in momentum or ()],
            accuracy=accuracy,
            time=time,
            seed=seed,
            progress=progress,
        )
    options.save_and_draw(result, out, figure)
    fields = {"gap": result.gap.mean, "gap_error": result.gap.error, "levels": result.levels, "out": out}
    finish(result, fields, as_json, result.doubts)
