"""`spinloom nqs weights` and `thermal`."""

from typing import Annotated

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.cli.nqs_options import FigureFile, Out, StateFile

app = typer.Typer()

Precision = Annotated[float, typer.Option(help="Sample until the specific heat has this relative error.")]


@app.command()
def weights(
    state: StateFile,
    out: Out = None,
    figure: FigureFile = None,
    unsmoothed: Annotated[bool, typer.Option("--unsmoothed", help="Show a ring's filter as training left it.")] = False,
    as_json: Json = False,
) -> None:
    """Show the weights against distance, W(d), and their long-range tail.

    Example: spinloom nqs weights state.nc --figure weights.png
    """
    from spinloom import nqs
    from spinloom.nqs.analysis.weight_profile import KIND

    options.check_result_outputs(KIND, out, figure, [state])
    saved = nqs.State.load(state)
    result = nqs.weights(saved, unsmoothed=unsmoothed)
    options.save_and_draw(result, out, figure)
    fields = {
        "w_tail": result.tail.mean,
        "w_tail_error": result.tail.error,
        "sites": result.sites,
        **{name: result.dataset[name].values for name in ("distance", "profile", "profile_error")},
    }
    finish(options.naming_the_rung(result, saved), fields, as_json, saved.rbm_doubts)


@app.command()
def thermal(
    state: StateFile,
    temperatures: Annotated[
        str, typer.Option(metavar="VALUES", help="A list a,b,c or a range a:b:step.")
    ] = "0.3:1.5:0.05",
    out: Out = None,
    figure: FigureFile = None,
    method: Annotated[str, typer.Option(help="auto, gibbs, cluster, tempering, metropolis or exact.")] = "auto",
    precision: Precision = 0.01,
    sweeps: Annotated[int | None, typer.Option(help="Run each chain this long instead.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Treat the RBM as a classical Ising system. Exits with 3 if a temperature has not equilibrated.

    Example: spinloom nqs thermal state.nc --temperatures 0.3:1.5:0.05 --out heat.nc
    """
    from spinloom import nqs
    from spinloom.nqs.classical.thermodynamics import KIND

    options.check_result_outputs(KIND, out, figure, [state])
    saved = nqs.State.load(state)
    with progress_bars() as progress:
        result = nqs.thermal(
            saved, temperatures, method=method, precision=precision, sweeps=sweeps, seed=seed, progress=progress
        )
    options.save_and_draw(result, out, figure)
    fields = {str(name): variable.values for name, variable in result.dataset.variables.items()}
    finish(options.naming_the_rung(result, saved), fields, as_json, [*saved.rbm_doubts, *result.doubts])
