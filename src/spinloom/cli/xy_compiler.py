"""The commands that make a graph of spins and judge it: compile, run, check and tolerance."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from spinloom import InputError
from spinloom.cli.common import Json, Scheduler, Seed, finish, progress_bars
from spinloom.cli.xy_dynamics import Dynamics, Plot, Settings, plot_phases, run_dynamics
from spinloom.cli.xy_options import (
    DATA_FILE,
    MACHINES,
    Graph,
    Model,
    OtherHardware,
    Samples,
    check_graph_output,
    hardware_fields,
    sizes,
    wrote,
)

app = typer.Typer()

Sweep = Annotated[str | None, typer.Option(help="A list a,b,c or a range a:b:step.")]


@app.command("compile")
def compile_model(
    model: Model,
    data: Annotated[
        list[str], typer.Option(help=f"Typical inputs, {DATA_FILE} Repeat it for each input of the model.")
    ],
    out: Annotated[Path, typer.Option(help="The graph to write (.npz).")],
    hardware: Annotated[str, typer.Option(help=f"The machine: {MACHINES}.")] = "ideal",
    logits: Annotated[
        bool | None,
        typer.Option(
            "--logits/--probabilities",
            help="Stop before a final softmax, or keep it. By default a classifier keeps it only on ideal hardware.",
        ),
    ] = None,
    output: Annotated[str | None, typer.Option(help="The one output or inner value to compile, by name.")] = None,
    task: Annotated[
        str | None, typer.Option(help="classification, multilabel, binary or regression, if the model does not say.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="What a multilabel or binary output must reach.")] = None,
    method: Annotated[
        str,
        typer.Option(
            help="lower: build each unit from spins. train: teach a network of spins. "
            "auto: lower, and train where that is impossible or not good enough."
        ),
    ] = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compile a neural network to a graph of XY spins.

    Four fifths of the data make the graph. The rest check it, on many devices built as the hardware says,
    against ONNX Runtime.
    """
    from spinloom import xy
    from spinloom.xy.importers.frontends import model_files

    check_graph_output(out, inputs=[*model_files(model), *data, hardware])
    with progress_bars() as progress:
        compiled = xy.compile(
            model,
            tuple(data) if len(data) > 1 else data[0],
            hardware=hardware,
            logits=logits,
            output=output,
            task=task,
            threshold=threshold,
            method=method,
            seed=seed,
            progress=progress,
        )
    compiled.save(out)
    fields = {
        **sizes(compiled.graph),
        **compiled.accuracy.fields(),
        "method": "train" if compiled.graph.record.is_trained else "lower",
        "logits": compiled.graph.record.logits,
        "start_disagreement": compiled.start_disagreement,
        "cut": compiled.cut,
        "quantised": compiled.quantised and compiled.quantised.fields(),
        "noise_limit": compiled.noise_limit,
        "out": out,
    }
    finish(f"{compiled}\n{wrote(out)}", fields, as_json, compiled.doubts)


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
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Simulate a graph, and write a row of outputs for each sample.

    A row that leaves the range where the graph holds is written as NaN and listed, and the status is 3.
    """
    from spinloom import xy
    from spinloom.core.files import check_outputs, together
    from spinloom.core.kinds import picture_output, table_output
    from spinloom.core.tables import array_output
    from spinloom.xy.data.labels import label_headings, write_labels
    from spinloom.xy.data.samples import write_outputs
    from spinloom.xy.laboratory.phases import phases_output

    if (settings or plot) and not dynamics:
        raise InputError("Expected --dynamics kuramoto or polariton, since --set and --plot belong to it.")
    spins = xy.SpinGraph.load(graph)
    given = spins.read(samples)
    rows = spins.rows(given)
    outputs = [array_output(out), picture_output(plot)]
    if phases:
        outputs.append(phases_output(phases, spins, len(rows)))
    if labels:
        outputs.append(table_output(labels, [*(given.ids or ()), *label_headings(spins)]))
    check_outputs(*outputs, inputs=[graph, samples, hardware])
    evolution = None
    fields: dict[str, Any] = {}
    with progress_bars() as progress:
        if dynamics:
            evolution, fields = run_dynamics(spins, rows, dynamics, settings or (), hardware, seed, progress)
        result = evolution.run if evolution else xy.run(spins, rows, hardware=hardware, seed=seed, progress=progress)
    with together():
        write_outputs(out, result.outputs, result.classes, given.ids)
        if phases:
            xy.write_phases(phases, spins, rows)
        if labels:
            write_labels(labels, result.labels, result.classes, given.ids)
        if plot and evolution:
            plot_phases(evolution, plot)
    fields = {**(result.accuracy.fields() if result.accuracy else {}), **fields}
    fields |= {"device": result.device and result.device.fields(), "start_disagreement": result.start_disagreement}
    fields |= {"rows": len(rows), "outputs": len(spins.output_spin), "out_of_range": result.out_of_range, "out": out}
    shown = evolution or result
    fields["hardware"] = hardware_fields(result.hardware)
    finish(f"{shown}\n{wrote(out, phases, labels, plot)}", fields, as_json, shown.doubts)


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
    from spinloom.core.files import check_outputs
    from spinloom.core.kinds import REPORT, Output
    from spinloom.xy.importers.frontends import model_files

    check_outputs(Output(report, REPORT), inputs=[graph, *model_files(model), samples, hardware])
    with progress_bars() as progress:
        result = xy.check(graph, model, samples, hardware=hardware, box=box, seed=seed, progress=progress)
    if report:
        from spinloom.plots.xy_accuracy import write_check_report

        write_check_report(report, result)
    layers = [asdict(layer) for layer in result.layers]
    fields = {**sizes(result.graph), **result.accuracy.fields(), "bound": result.bound, "layers": layers}
    fields |= {"verdict": result.verdict, "start_disagreement": result.start_disagreement}
    finish(f"{result.verdict}\n\n{result}\n{wrote(report)}".rstrip(), fields, as_json, result.doubts)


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
    repeats: Annotated[int, typer.Option(help="Machines built at each point.")] = 10,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Sweep phase noise (rad), coupling bits or static disorder, and plot agreement and accuracy with error bars."""
    from spinloom import xy
    from spinloom.core.files import check_outputs, together
    from spinloom.core.kinds import Output, picture_output
    from spinloom.plots.style import save_figure
    from spinloom.plots.xy_accuracy import tolerance_figure
    from spinloom.xy.checks.tolerances import KIND

    numbers = out / "tolerance.nc"
    picture = out / "tolerance.png"
    check_outputs(Output(numbers, KIND), picture_output(picture), inputs=[graph, samples, labels, model, hardware])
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
    with together():
        result.save(numbers)
        save_figure(tolerance_figure(result.dataset), picture)
    fields = {str(name): variable.values for name, variable in result.dataset.variables.items()}
    finish(f"{result}\n{wrote(numbers, picture)}", {**fields, "out": out}, as_json, result.doubts)
