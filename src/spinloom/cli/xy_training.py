"""The commands that make a graph for a real machine: train, and calibrate."""

from pathlib import Path
from typing import Annotated

import typer

from spinloom import InputError
from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.cli.xy_options import DATA_FILE, MACHINES, Graph, check_graph_output, sizes, wrote

app = typer.Typer()

_USUAL_ROWS = 1000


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

    check_graph_output(out, inputs=[table, *target, hardware])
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


@app.command()
def calibrate(
    graph: Graph,
    data: Annotated[str, typer.Option(help=f"The inputs that were set, or typical ones to choose from, {DATA_FILE}")],
    out: Annotated[Path, typer.Option(help="The corrected graph (.npz), or without MEASURED the inputs to set.")],
    measured: Annotated[
        str | None, typer.Argument(metavar="[MEASURED]", help="Phases, in any layout that `decode` takes.")
    ] = None,
    rows: Annotated[
        int | None, typer.Option(help=f"Without MEASURED: how many inputs to choose.  [default: {_USUAL_ROWS}]")
    ] = None,
    flaws: Annotated[Path | None, typer.Option(help="Write each coupling's gain and each detuning (.csv).")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The error of one reading, in radians. By default the references show it.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find a device's coupling errors and detunings from measured phases, and write the graph to program into it.

    Without MEASURED, write the inputs that are best to measure, and say what they will leave open.
    """
    from spinloom import xy
    from spinloom.core.files import together
    from spinloom.core.kinds import table_output
    from spinloom.xy.correction.calibrating import FLAW_HEADER

    if measured is None:
        if flaws or tolerance is not None:
            raise InputError("Expected measured phases, since --flaws and --tolerance belong to them.")
        _choose_inputs(graph, data, _USUAL_ROWS if rows is None else rows, out, seed, as_json)
        return
    if rows is not None:
        raise InputError("Expected no --rows beside measured phases: all of them are used.")
    check_graph_output(out, table_output(flaws, FLAW_HEADER), inputs=[graph, measured, data])
    with progress_bars() as progress:
        result = xy.calibrate(graph, measured, data, tolerance=tolerance, seed=seed, progress=progress)
    with together():
        result.save(out)
        if flaws:
            result.write_flaws(flaws)
    fields = {
        "rows": result.before.rows,
        "coupling_disorder": result.flaws.disorder,
        "detuning_spread": result.flaws.detuning_spread,
        "undetermined_couplings": result.undetermined_couplings,
        "undetermined_detunings": result.undetermined_detunings,
        "unmeasured_spins": result.unmeasured_spins,
        "before": result.before.fields(),
        "after": result.after.fields(),
        "out": out,
    }
    finish(f"{result}\n{wrote(out, flaws)}", fields, as_json, result.doubts)


def _choose_inputs(graph: Path, data: str, rows: int, out: Path, seed: int, as_json: bool) -> None:
    from spinloom import xy
    from spinloom.core.files import check_outputs
    from spinloom.core.tables import array_output, write_array

    spins = xy.SpinGraph.load(graph)
    check_outputs(array_output(out, spins.feature_names), inputs=[graph, data])
    plan = xy.survey(spins, data, rows, seed=seed)
    write_array(out, plan.rows, spins.feature_names)
    fields = {"rows": len(plan.rows), "undetermined_couplings": plan.undetermined_couplings, "out": out}
    finish(f"{plan}\n{wrote(out)}", fields, as_json)
