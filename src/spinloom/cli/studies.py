"""`spinloom demo` and `spinloom reproduce`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.core.errors import choose

app = typer.Typer()
Folder = Annotated[
    Path | None, typer.Option(help="The folder for the report and its files.  [default: one without that report]")
]


@app.command()
def demo(out: Folder = None, seed: Seed = 0, as_json: Json = False) -> None:
    """Do both jobs on built-in examples, and write one HTML report. It takes about a minute."""
    from spinloom.core.files import free_name, together
    from spinloom.papers.demo import FILES, run

    out = out or free_name("demo", *FILES)
    with progress_bars() as progress, together():
        result = run(out, seed=seed, progress=progress)
    finish(result, {"report": result.path, **result.numbers}, as_json, result.doubts)


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(help="rbm (Nomura, 2022) or xy (Stroev and Berloff, 2021).")],
    out: Folder = None,
    quick: Annotated[bool, typer.Option("--quick", help="Smaller sizes and fewer points.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Rebuild a paper's figures, and set its claims beside our numbers in an HTML report."""
    from spinloom.core.files import free_name

    paper = choose("the paper", paper, ("rbm", "xy"))
    study = import_module(f"spinloom.papers.{paper}")
    out = out or free_name("reproduction", f"{paper}.html", f"{paper}.png")
    with progress_bars() as progress:
        result = study.reproduce(out, quick=quick, seed=seed, progress=progress)
    finish(result, {"report": result.path, **result.numbers}, as_json, getattr(result, "doubts", []))
