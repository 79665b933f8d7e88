"""`spinloom nqs scan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Json, Scheduler, finish, progress_bars
from spinloom.cli.nqs_analysis import Precision
from spinloom.cli.nqs_measuring import OperatorFiles, named_operators
from spinloom.cli.nqs_models import ModelName, Open, takes_parameters
from spinloom.cli.nqs_options import FigureFile

app = typer.Typer()

Values = Annotated[str | None, typer.Option(metavar="VALUES", help="As for nqs train.")]


@app.command()
@takes_parameters(str, metavar="VALUES")
def scan(
    lattice: Annotated[str, typer.Option(help="Such as chain:32,64 or square:4x4,6x6, or an edge list.")],
    out: Annotated[Path, typer.Option(help="The folder for scan.nc and the states.")],
    parameters: dict[str, str],
    model: ModelName = None,
    open_boundaries: Open = False,
    measure: Annotated[bool, typer.Option("--measure", help="Also record the numbers of nqs measure.")] = False,
    operators: OperatorFiles = None,
    gap: Annotated[bool, typer.Option("--gap", help="Also record the gap of nqs spectrum.")] = False,
    accuracy: Annotated[float | None, typer.Option(help="Climb the ladder to this relative error.")] = None,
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
    scheduler: Scheduler = None,
    figure: FigureFile = None,
    seed: Values = None,
    as_json: Json = False,
) -> None:
    """Train and analyse states over a grid. VALUES is a number, a list a,b,c or a range a:b:step with both ends.

    Each point is saved as it ends, and a later command in that folder does only what is missing or new.
    Exits with 3 if a point failed, or had not converged or equilibrated.

    Example: spinloom nqs scan --model tfi --lattice chain:16,32 --field 0.8:1.2:0.1 --measure --out scan
    """
    from spinloom import nqs
    from spinloom.nqs.analysis.scan_result import FORMAT

    kind, _ = FORMAT
    options.check_result_outputs(kind, out / "scan.nc", figure, [lattice.strip(), *(operators or ())])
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
            measure=measure,
            operators=named_operators(operators),
            gap=gap,
            accuracy=accuracy,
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
        **{name: data[name].values for name in result.axes},
        **{str(name): each.values for name, each in data.items() if each.dims == result.axes},
        "operators": result.operators,
        "binder_crossing": result.binder_crossing.mean,
        "binder_crossing_error": result.binder_crossing.error,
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
