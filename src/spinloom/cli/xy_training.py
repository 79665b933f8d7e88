"""The commands that make a graph for a real machine: train, and calibrate."""

from pathlib import Path
from typing import Annotated

import typer

from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.cli.xy_options import MACHINES, sizes, wrote

app = typer.Typer()


@app.command()
def train(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A data file with a row for each sample.")],
    target: Annotated[
        list[str], typer.Option(help="The column to predict; repeat for several values. Or a file of the answers.")
    ],
    out: Annotated[Path, typer.Option(help="The graph to write (.npz).")],
    hardware: Annotated[str, typer.Option(help=f"The machine: {MACHINES}.")] = "ideal",
    task: Annotated[
        str | None,
        typer.Option(help="classification or regression. By default text is classes, and so are a few whole numbers."),
    ] = None,
    refit: Annotated[bool, typer.Option(help="Train on with all rows, once those held out have been scored.")] = True,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train the best network of spins that fits a machine, from a table.

    It trains through the machine's own equilibrium, with its noise, flaws, levels and layout. A fifth of the rows is
    held out, to score it on many devices beside a digital network.
    """
    from spinloom import xy
    from spinloom.core.files import check_kind, check_outputs
    from spinloom.xy.graph import KIND

    check_outputs(out, inputs=[table, *target, hardware])
    check_kind(out, KIND)
    with progress_bars() as progress:
        result = xy.train(table, target, hardware=hardware, task=task, refit=refit, seed=seed, progress=progress)
    result.save(out)
    graph = result.graph
    name = "accuracy" if graph.task.classifies else "r2"
    fields = {
        **sizes(graph),
        "task": graph.task.kind,
        "classes": graph.classes,
        "features": result.features,
        name: result.score.mean,
        f"{name}_error": result.score.error,
        f"{name}_spread": result.score.spread,
        f"baseline_{name}": result.baseline.mean,
        "rms_error": result.rms_error,
        "devices": result.devices.devices,
        "yield": result.devices.passing,
        "start_disagreement": result.start_disagreement,
        "rows": result.rows,
        "held_out": result.held_out,
        "refitted": result.refitted,
        "out": out,
    }
    finish(f"{result}\n{wrote(out)}", fields, as_json, result.doubts)
