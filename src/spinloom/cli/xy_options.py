"""Arguments, options and messages that the `xy` commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from spinloom.core.kinds import Output
    from spinloom.xy import Hardware, SpinGraph

DATA_FILE = "as a table, a workbook or an array. The first axis counts samples."
MACHINES = (
    "a TOML file, or one of ideal, precise, noisy, polariton, lasers, reciprocal, polariton-reciprocal, "
    "lasers-reciprocal and cmos"
)

Graph = Annotated[Path, typer.Argument(metavar="GRAPH.npz", help="A spin graph.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A neural network.")]
Samples = Annotated[str, typer.Argument(metavar="SAMPLES", help=f"Inputs, {DATA_FILE}")]
OtherHardware = Annotated[str | None, typer.Option(help=f"Not the graph's own machine, but {MACHINES}.")]


def check_graph_output(out: Path, *others: "Output", inputs: Iterable[Any]) -> None:
    """Before the work, refuse a file for a graph, or any other output, that would destroy something."""
    from spinloom.core.files import check_outputs
    from spinloom.core.kinds import Output
    from spinloom.xy.graph import KIND

    check_outputs(Output(out, KIND), *others, inputs=inputs)


def sizes(graph: "SpinGraph") -> dict[str, Any]:
    """What `--json` says of a graph."""
    return {
        "spins": graph.spins,
        "input_spins": len(graph.input_spin),
        "references": len(graph.reference_spin),
        "couplings": graph.couplings,
        "depth": graph.depth,
        "reciprocal": graph.reciprocal,
        "hardware": hardware_fields(graph.hardware),
    }


def hardware_fields(hardware: "Hardware") -> dict[str, Any]:
    """Every key of the hardware, with the rate that it runs at."""
    return {**vars(hardware), "coupling_rate": hardware.rate}


def wrote(*files: Path | None) -> str:
    """A line for each file that was asked for."""
    return "\n".join(f"Wrote {file}" for file in files if file)
