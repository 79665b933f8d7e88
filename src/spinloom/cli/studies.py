"""`spinloom demo` and `spinloom reproduce`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.core.errors import choose

app = typer.Typer()
Folder = Annotated[Path, typer.Option(help="The folder for the report and the files behind it.")]


@app.command()
def demo(out: Folder = Path("demo"), seed: Seed = 0, as_json: Json = False) -> None:
    """Do both jobs on built-in examples, and write one HTML report. It takes under a minute."""
    from spinloom.papers.demo import run

    with progress_bars() as progress:
        result = run(out, seed=seed, progress=progress)
    finish(result, {"report": result.path, **result.numbers}, as_json, result.doubts)


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(help="rbm (Nomura, 2022) or xy (Stroev and Berloff, 2021).")],
    out: Folder = Path("reproduction"),
    quick: Annotated[bool, typer.Option("--quick", help="Smaller sizes and fewer points.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Rebuild a paper's figures, and set its claims beside our numbers in an HTML report."""
    study = import_module("spinloom.papers." + choose("the paper", paper, ("rbm", "xy")))
    with progress_bars() as progress:
        result = study.reproduce(out, quick=quick, seed=seed, progress=progress)
    finish(result, {"report": result.path, **result.numbers}, as_json, getattr(result, "doubts", []))
