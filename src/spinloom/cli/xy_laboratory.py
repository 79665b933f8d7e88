"""The commands that take a graph to a laboratory and its measurements back: export, draw, schedule and decode."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, cast

import typer

from spinloom.cli.common import Json, Seed, finish
from spinloom.cli.xy_dynamics import parse_settings
from spinloom.cli.xy_options import Graph, OtherHardware, wrote

app = typer.Typer()


@app.command()
def export(
    graph: Graph,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    data: Annotated[str | None, typer.Option(help="Typical inputs, for the settling time and the tolerances.")] = None,
    hardware: OtherHardware = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the condensates, as in `run`.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write all that it takes to build a graph: spins and sites, couplings and levels, drives, timing and a picture."""
    from spinloom import xy
    from spinloom.core.files import check_outputs, together
    from spinloom.core.kinds import picture_output, table_output
    from spinloom.plots.graphs import draw_graph
    from spinloom.plots.style import save_figure
    from spinloom.xy.dynamics.oscillators import oscillator
    from spinloom.xy.laboratory.export import GRAPH_FILES
    from spinloom.xy.machine.realise import misfit

    picture = out / "layout.png"
    tables = [table_output(out / name, header) for name, header in GRAPH_FILES.items()]
    check_outputs(*tables, picture_output(picture), inputs=[graph, data, hardware])
    model = cast(xy.Polariton, oscillator("polariton", **parse_settings(settings))) if settings else None
    result = xy.operation(graph, data, hardware=hardware, model=model, seed=seed)
    with together():
        files = [*xy.export_graph(result, out), picture]
        save_figure(draw_graph(result.graph), picture)
    fields = {name: value for name, (value, _) in result.figures().items()}
    fields_and_files = {**fields, "reciprocal": result.graph.reciprocal, "files": files}
    finish(f"{result}\n{wrote(*files)}", fields_and_files, as_json, misfit(result.graph, result.graph.hardware))


@app.command()
def draw(
    graph: Graph,
    out: Annotated[Path, typer.Option(help="The picture to write: .png, .svg or .pdf.")],
    by_layer: Annotated[bool, typer.Option("--by-layer", help="Draw layers even if the graph is small.")] = False,
    as_json: Json = False,
) -> None:
    """Picture a graph on its sites, or a small one spin by spin, or a large one layer by layer."""
    from spinloom import xy
    from spinloom.core.files import check_outputs
    from spinloom.core.kinds import picture_output
    from spinloom.plots.graphs import draw_graph
    from spinloom.plots.style import save_figure

    check_outputs(picture_output(out), inputs=[graph])
    save_figure(draw_graph(xy.SpinGraph.load(graph), by_layer=by_layer), out)
    finish(wrote(out), {"out": out}, as_json)


@app.command()
def schedule(
    graph: Graph,
    spins: Annotated[int | None, typer.Option(help="At most this many spins, inputs and references included.")] = None,
    steps: Annotated[int | None, typer.Option(help="At most this many time steps.")] = None,
    data: Annotated[str | None, typer.Option(help="Samples to verify with. By default, 64 random ones.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the schedule, as CSV tables.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A picture of the slots through time.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Run a graph on fewer, self-locking spins, in more time steps.

    With no budget, find the fewest spins that cost no extra step. The schedule is verified by executing it.
    """
    from spinloom import xy
    from spinloom.core.files import check_outputs, together
    from spinloom.core.kinds import picture_output, table_output
    from spinloom.xy.laboratory.export import SCHEDULE_FILES

    tables = [table_output(out / name, header) for name, header in SCHEDULE_FILES.items()] if out else []
    check_outputs(*tables, picture_output(plot), inputs=[graph, data])
    plan = xy.self_lock(graph, spins=spins, steps=steps)
    error = plan.verify(data, seed)
    with together():
        files = xy.export_schedule(plan, out) if out else []
        if plot:
            from spinloom.plots.graphs import draw_schedule
            from spinloom.plots.style import save_figure

            save_figure(draw_schedule(plan), plot)
    verdict = f"Executed slot by slot, it differs from the graph by {error:.1g} of the output range."
    fields = {"spins": plan.spins, "pool": plan.pool, "steps": plan.steps, "max_error": error, "files": files}
    finish(
        f"{plan}\n{verdict}\n{wrote(*files, plot)}".rstrip(),
        {**fields, "graph_spins": plan.graph.n_spins, "graph_depth": plan.graph.depth},
        as_json,
        [] if error == 0 else [f"The schedule's outputs differ from the graph's by {error:.2g}."],
    )


@app.command()
def decode(
    graph: Graph,
    phases: Annotated[str, typer.Argument(metavar="PHASES", help="Measured phases, by default in radians.")],
    out: Annotated[Path, typer.Option(help="The outputs to write: .npy, .npz, .csv or .tsv.")],
    data: Annotated[str | None, typer.Option(help="The samples that were set, to check the input spins too.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The error of one reading, in radians. By default 1% of the outputs' swing.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn measured phases into outputs, and name the first spin that departs from what its sources give it.

    PHASES has a row for each sample and a column for each spin (or each output), or the columns row, spin and phase,
    or is a file from `xy run --phases`. If a spin departs, the outputs are written and the status is 3.
    """
    from spinloom import xy
    from spinloom.core.files import check_outputs
    from spinloom.core.tables import array_output
    from spinloom.xy.data.samples import write_outputs
    from spinloom.xy.laboratory.phases import phase_table, sample_ids

    check_outputs(array_output(out), inputs=[graph, phases, data])
    spins = xy.SpinGraph.load(graph)
    table = phase_table(phases, spins)
    result = xy.decode(spins, table, samples=data, tolerance=tolerance)
    write_outputs(out, result.outputs, spins.classes, sample_ids(table))
    fields = {
        "rows": len(result.outputs),
        "checked_spins": result.checked,
        "departed_spins": result.departed,
        "first_departure": result.first and asdict(result.first),
        "out_of_range": result.out_of_range,
        "tolerance": result.tolerance,
        "accuracy": result.accuracy and result.accuracy.fields(),
        "out": out,
    }
    finish(f"{result}\n{wrote(out)}", fields, as_json, result.doubts)
