"""`spinloom nqs weights`, `thermal` and `scan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.cli.nqs_models import ModelName, Open, takes_parameters
from spinloom.cli.nqs_options import FigureFile, Out, StateFile

app = typer.Typer()

Precision = Annotated[float, typer.Option(help="Sample until the specific heat has this relative error.")]
Values = Annotated[str | None, typer.Option(metavar="VALUES", help="As for nqs train.")]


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
    from spinloom.core.files import check_outputs

    check_outputs(out, figure, inputs=[state])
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
    from spinloom.core.files import check_outputs

    check_outputs(out, figure, inputs=[state])
    saved = nqs.State.load(state)
    with progress_bars() as progress:
        result = nqs.thermal(
            saved, temperatures, method=method, precision=precision, sweeps=sweeps, seed=seed, progress=progress
        )
    options.save_and_draw(result, out, figure)
    fields = {str(name): variable.values for name, variable in result.dataset.variables.items()}
    finish(options.naming_the_rung(result, saved), fields, as_json, [*saved.rbm_doubts, *result.doubts])


@app.command()
@takes_parameters(str, metavar="VALUES")
def scan(
    lattice: Annotated[str, typer.Option(help="Such as chain:32,64 or square:4x4,6x6, or an edge list.")],
    out: Annotated[Path, typer.Option(help="The folder for scan.nc and the states.")],
    parameters: dict[str, str],
    model: ModelName = None,
    open_boundaries: Open = False,
    alpha: Values = None,
    symmetry: options.Symmetry = None,
    complex_weights: options.Complex = None,
    biases: options.Biases = None,
    magnetisation: Values = None,
    steps: Values = None,
    samples: Values = None,
    temperatures: Annotated[str | None, typer.Option(metavar="VALUES", help="Also run nqs thermal at these.")] = None,
    precision: Precision = 0.01,
    refine: Annotated[bool, typer.Option(help="Narrow the critical field of the largest lattice by bisection.")] = True,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.  [default: local cores]")] = None,
    figure: FigureFile = None,
    seed: Values = None,
    as_json: Json = False,
) -> None:
    """Train and analyse RBMs over a grid. VALUES is a number, a list a,b,c or a range a:b:step with both ends.

    Each point is saved as it ends, and the same command does only what is missing.
    Exits with 3 if a point failed, or had not converged or equilibrated.

    Example: spinloom nqs scan --model tfi --lattice chain:32,64 --field 0.5:1.5:0.1 --out scan
    """
    from spinloom import nqs
    from spinloom.core.files import check_outputs

    check_outputs(out / "scan.nc", figure, inputs=[lattice.strip()])
    numeric = parameters | {
        "alpha": alpha,
        "magnetisation": magnetisation,
        "steps": steps,
        "samples": samples,
        "seed": seed,
    }
    given: dict[str, Any] = {name: values for name, values in numeric.items() if values is not None}
    with progress_bars() as progress:
        result = nqs.scan(
            model or "tfi",
            lattice,
            out=out,
            periodic=not open_boundaries,
            symmetry=symmetry,
            complex_weights=complex_weights,
            biases=biases,
            temperatures=temperatures,
            precision=precision,
            refine=refine,
            scheduler=scheduler,
            progress=progress,
            **given,
        )
    options.draw(result, figure)
    data = result.dataset
    fields = {
        "dimensions": result.axes,
        **{name: data[name].values for name in (*result.axes, "energy", "energy_error", "w_tail", "w_tail_error")},
        "critical_field": result.critical_field.mean,
        "critical_field_error": result.critical_field.error,
        "competing_branches": [
            {"point": point, "start": start, "energy": energy.mean, "energy_error": energy.error}
            | {"w_tail": tail.mean, "w_tail_error": tail.error}
            for point, branches in result.rivals.items()
            for start, (energy, tail) in branches.items()
        ],
        "failures": result.failures,
        "out": out / "scan.nc",
    }
    finish(result, fields, as_json, result.doubts)
