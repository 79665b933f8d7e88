"""The commands that make a graph of spins and judge it: compile, run, check and tolerance."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spinloom import InputError
from spinloom.cli.common import Backend, Json, Seed, finish, progress_bars, table
from spinloom.cli.xy_dynamics import Dynamics, Plot, Settings, run_dynamics
from spinloom.cli.xy_laboratory import Graph, check_distinct

if TYPE_CHECKING:
    from spinloom.xy import SpinGraph

app = typer.Typer()

_DATA_FILE = "in .npy, .npz, .csv or .tsv. The first axis counts samples."
_MACHINES = "a TOML file, or one of ideal, precise, noisy, polariton and lasers"
Model = Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A neural network.")]
Samples = Annotated[str, typer.Argument(metavar="SAMPLES", help=f"Inputs, {_DATA_FILE}")]
OtherHardware = Annotated[str | None, typer.Option(help=f"Not the graph's own machine, but {_MACHINES}.")]
Sweep = Annotated[str | None, typer.Option(help="A list a,b,c or a range a:b:step.")]


@app.command("compile")
def compile_model(
    model: Model,
    data: Annotated[str, typer.Option(help=f"Typical inputs, {_DATA_FILE}")],
    out: Annotated[Path, typer.Option(help="The graph to write (.npz).")],
    hardware: Annotated[str, typer.Option(help=f"The machine: {_MACHINES}.")] = "ideal",
    logits: Annotated[bool, typer.Option("--logits", help="Stop before a final softmax.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compile a neural network to a graph of XY spins.

    Four fifths of the data set the ranges. The rest check the graph, on its hardware, against ONNX Runtime.
    """
    from spinloom import xy
    from spinloom.core.files import check_writable

    check_distinct(check_writable(out), model, data)
    with progress_bars() as progress:
        compiled = xy.compile(model, data, hardware=hardware, logits=logits, seed=seed, progress=progress)
    compiled.save(out)
    fields = {**_sizes(compiled.graph), **asdict(compiled.accuracy), "noise_limit": compiled.noise_limit, "out": out}
    finish(f"{compiled}\nWrote {out}", fields, as_json, compiled.doubts)


@app.command()
def run(
    graph: Graph,
    samples: Samples,
    out: Annotated[Path, typer.Option(help="The outputs to write: .npy, .npz, .csv or .tsv.")],
    hardware: OtherHardware = None,
    phases: Annotated[Path | None, typer.Option(help="Write each spin's phase and margin: .npz or .csv.")] = None,
    labels: Annotated[Path | None, typer.Option(help="Write the class of each row, one to a line.")] = None,
    dynamics: Dynamics = None,
    settings: Settings = None,
    plot: Plot = None,
    backend: Backend = "cpu",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Simulate a graph, and write a row of outputs for each sample.

    A row that leaves the range where the graph holds is written as NaN and listed, and the status is 3.
    """
    from spinloom import xy
    from spinloom.core.files import check_writable
    from spinloom.core.tables import check_array_path, write_array
    from spinloom.xy.laboratory.phases import check_phases_path
    from spinloom.xy.samples import flat_samples

    if (settings or plot) and not dynamics:
        raise InputError("Expected --dynamics kuramoto or polariton, since --set and --plot belong to it.")
    check_distinct(check_array_path(out), graph, samples)
    spins = xy.SpinGraph.load(graph)
    rows = flat_samples(samples, spins.input_shape)
    if phases:
        check_distinct(check_phases_path(phases, spins, len(rows)), graph, samples, out)
    if labels:
        check_distinct(check_writable(labels), graph, samples, out)
        if len(spins.output_spin) < 2:
            raise InputError("Expected a graph with an output for each class, to read --labels off; it has one output.")
    evolution, fields = None, dict[str, Any]()
    with progress_bars() as progress:
        if dynamics:
            evolution, fields = run_dynamics(spins, rows, dynamics, settings or (), plot, hardware, seed, progress)
        result = evolution.run if evolution else xy.run(spins, rows, hardware=hardware, seed=seed, progress=progress)
    write_array(out, result.outputs)
    if phases:
        xy.write_phases(phases, spins, rows)
    if labels:
        result.write_labels(labels)
    fields |= {"rows": len(rows), "outputs": len(spins.output_spin), "out_of_range": result.out_of_range, "out": out}
    shown = evolution or result
    finish(f"{shown}\nWrote {out}", {**fields, "hardware": asdict(result.hardware)}, as_json, shown.doubts)


@app.command()
def check(
    graph: Graph,
    model: Model,
    samples: Samples,
    hardware: OtherHardware = None,
    box: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The inputs that the bound covers. By default, the samples' own box."),
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Show where accuracy went, layer by layer, and bound the error over a box of inputs."""
    from spinloom import xy
    from spinloom.core.files import check_writable

    if report:
        check_distinct(check_writable(report), graph, model, samples)
    with progress_bars() as progress:
        result = xy.check(graph, model, samples, hardware=hardware, box=box, seed=seed, progress=progress)
    if report:
        from spinloom.plots.xy_accuracy import write_check_report

        write_check_report(report, result)
    layers = [asdict(layer) for layer in result.layers]
    fields = {**_sizes(result.graph), **asdict(result.accuracy), "bound": result.bound, "layers": layers}
    finish(f"{table(result.table())}\n\n{result}", fields, as_json, result.doubts)


@app.command()
def tolerance(
    graph: Graph,
    samples: Samples,
    out: Annotated[Path, typer.Option(help="The folder for tolerance.nc and tolerance.png. A rerun resumes.")],
    noise: Sweep = None,
    bits: Sweep = None,
    disorder: Sweep = None,
    labels: Annotated[str | None, typer.Option(help="The true class of each sample, for the accuracy.")] = None,
    model: Annotated[Path | None, typer.Option(help="Compare with this model, not with the noise-free graph.")] = None,
    hardware: OtherHardware = None,
    repeats: Annotated[int, typer.Option(help="Machines built at each point.")] = 3,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Sweep phase noise (rad), coupling bits or static disorder, and plot agreement and accuracy with error bars."""
    from spinloom import xy
    from spinloom.core.files import check_writable
    from spinloom.plots.style import save_figure
    from spinloom.plots.xy_accuracy import tolerance_figure

    numbers, picture = check_writable(out / "tolerance.nc"), check_writable(out / "tolerance.png")
    with progress_bars() as progress:
        result = xy.tolerance(
            graph,
            samples,
            noise=noise,
            bits=bits,
            disorder=disorder,
            labels=labels,
            model=model,
            hardware=hardware,
            repeats=repeats,
            folder=out,
            scheduler=scheduler,
            seed=seed,
            progress=progress,
        )
    result.save(numbers)
    save_figure(tolerance_figure(result.dataset), picture)
    fields = {str(name): variable.values for name, variable in result.dataset.variables.items()}
    finish(f"{table(result.table())}\nWrote {numbers} and {picture}", {**fields, "out": out}, as_json, result.doubts)


def _sizes(graph: "SpinGraph") -> dict[str, Any]:
    return {
        "spins": graph.spins,
        "input_spins": len(graph.input_spin),
        "references": len(graph.reference_spin),
        "couplings": graph.couplings,
        "depth": graph.depth,
        "hardware": asdict(graph.hardware),
    }
