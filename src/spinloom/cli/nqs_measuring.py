"""`spinloom nqs measure`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Json, Scheduler, Seed, finish, progress_bars
from spinloom.cli.nqs_options import FigureFile, Out, StateFile
from spinloom.core.errors import InputError

if TYPE_CHECKING:
    from spinloom.nqs import Observable

app = typer.Typer()

OperatorFiles = Annotated[
    list[Path] | None,
    typer.Option("--operator", metavar="NAME.txt", help="Also measure the terms in this file. It may be repeated."),
]
Exact = Annotated[bool, typer.Option(help="Show exact values where they are cheap. No estimate uses them.")]


@app.command()
def measure(
    state: StateFile,
    out: Out = None,
    figure: FigureFile = None,
    operators: OperatorFiles = None,
    variational: Annotated[
        bool, typer.Option("--variational", help="Sample the wave function itself, and do not project.")
    ] = False,
    samples: Annotated[int | None, typer.Option(help="Errors fall as their root.  [default: suits the size]")] = None,
    origin: Annotated[
        int | None, typer.Option(help="Correlate from this site.  [default: 0, averaged over any translation symmetry]")
    ] = None,
    region: Annotated[
        str | None, typer.Option(help="Sites for the entropy, as 0,1,5 or 0:7.  [default: the first half]")
    ] = None,
    exact: Exact = True,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Measure the ground state's correlations, orders, entropy and any operator, each with its error and its bias.

    Without a sign problem, the state guides a projection in imaginary time that removes its error.

    Example: spinloom nqs measure state.nc --out observables.nc --figure observables.png
    """
    from spinloom import nqs
    from spinloom.core.ranges import parse_values
    from spinloom.nqs.analysis.measurement import KIND

    options.check_result_outputs(KIND, out, figure, [state, *(operators or ())])
    saved = nqs.State.load(state)
    with progress_bars() as progress:
        result = nqs.measure(
            saved,
            operators=named_operators(operators),
            variational=variational,
            samples=samples,
            origin=origin,
            region=None if region is None else parse_values("the region", region),
            exact=exact,
            seed=seed,
            scheduler=scheduler,
            progress=progress,
        )
    options.save_and_draw(result, out, figure)
    data = result.dataset.drop_dims("operator", errors="ignore")
    fields = {str(name): values.data for name, values in data.variables.items()} | data.attrs
    fields |= {"seed": seed, "warnings": result.doubts}
    fields["operators"] = {name: _fields(value) for name, value in result.operators.items()}
    finish(result, fields, as_json, result.doubts)


def named_operators(paths: list[Path] | None) -> dict[str, Path]:
    """Each file under its name without the suffix."""
    named: dict[str, Path] = {}
    for path in paths or ():
        if named.setdefault(path.stem, path) != path:
            raise InputError(f"Expected operators with different names; {named[path.stem]} and {path} share one.")
    return named


def _fields(value: "Observable") -> dict[str, Any]:
    fields = {"mean": value.mean, "error": value.error, "bias": value.bias, "exact": value.exact}
    return fields if value.imaginary is None else fields | {"imaginary": _fields(value.imaginary)}
