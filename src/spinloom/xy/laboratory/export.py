"""Graphs and schedules for other programs: CSV tables, and GraphML."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np

from spinloom.core.files import PathLike, atomic_path, together
from spinloom.core.tables import as_text
from spinloom.core.threads import pieces
from spinloom.xy.graph import SpinGraph
from spinloom.xy.laboratory.operation import Operation, operation
from spinloom.xy.laboratory.schedule import Schedule
from spinloom.xy.machine.running import GraphLike

Columns = Mapping[str, np.ndarray]  # In a column of objects, None is an empty cell.

# Each file, and how its header starts.
GRAPH_FILES = {
    "spins.csv": ("spin", "role"),
    "couplings.csv": ("source", "target"),
    "outputs.csv": ("output", "spin"),
    "machine.csv": ("setting", "value"),
    "graph.graphml": (),
}
SCHEDULE_FILES = {"pinned.csv": ("slot", "spin"), "steps.csv": ("step", "slot"), "readout.csv": ("output", "slot")}

_LINES_AT_ONCE = 65_536
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_GRAPHML_TYPES = {
    **dict.fromkeys(("role", "layer", "outputs"), "string"),
    **dict.fromkeys(("level", "input_index", "site", "site_row", "site_column"), "int"),
}


def export_graph(graph: GraphLike | Operation, folder: PathLike) -> list[Path]:
    """Write all that it takes to build a graph and to run it, as CSV tables and as GraphML.

    Args:
        graph: A graph, a result that holds one, or its file. For other samples, hardware or condensates than the
            default ones, give its `operation`.
        folder: For `spins.csv`, `couplings.csv`, `outputs.csv`, `machine.csv` and `graph.graphml`.

    Returns:
        Their paths.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> len(xy.export_graph(graph, "laboratory"))
    5
    """
    settings = graph if isinstance(graph, Operation) else operation(graph)
    graph = settings.graph
    spins = {**_spin_columns(graph), **_site_columns(graph), **_drive_columns(graph)}
    couplings = {"source": graph.source, "target": graph.target, "coupling": graph.coupling}
    if graph.hardware.coupling_steps:
        couplings["level"] = np.where(
            np.isnan(settings.level), np.array(None), np.nan_to_num(settings.level).astype(int)
        )
    couplings["rate"] = settings.rate
    if not graph.reciprocal:
        couplings |= {"condensate_rate": settings.condensate_rate, "condensate_delay": settings.delay}
    outputs = {"output": np.arange(len(graph.output_spin)), **_output_columns(graph)}
    figures = np.array([(name, *figure) for name, figure in settings.figures().items()], object)
    machine = dict(zip(("setting", "value", "unit"), figures.T, strict=True))
    return _write_all(folder, GRAPH_FILES, [*map(_csv, (spins, couplings, outputs, machine)), _graphml(graph, spins)])


def export_schedule(schedule: Schedule, folder: PathLike) -> list[Path]:
    """Write the tables that run a schedule, and return their paths.

    Args:
        schedule: From `self_lock`.
        folder: For `pinned.csv`, `steps.csv` and `readout.csv`.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> [path.name for path in xy.export_schedule(xy.self_lock(graph), "program")]
    ['pinned.csv', 'steps.csv', 'readout.csv']
    """
    graph = schedule.graph
    slot = schedule.slot
    pinned = graph.pinned_spin
    settings = {name: column[pinned] for name, column in _spin_columns(graph).items() if name not in ("level", "layer")}
    order = np.lexsort((slot[graph.target], schedule.step[graph.target]))
    target = graph.target[order]
    steps = {
        "step": schedule.step[target],
        "slot": slot[target],
        "source_slot": slot[graph.source[order]],
        "coupling": graph.coupling[order],
        "spin": target,
    }
    readout = {"output": np.arange(len(graph.output_spin)), "slot": slot[graph.output_spin], **_output_columns(graph)}
    return _write_all(folder, SCHEDULE_FILES, [_csv({"slot": slot[pinned], **settings}), _csv(steps), _csv(readout)])


def _only_for(graph: SpinGraph, spins: np.ndarray, values: np.ndarray) -> np.ndarray:
    column = np.full(graph.n_spins, None)
    column[spins] = values
    return column


def _site_columns(graph: SpinGraph) -> Columns:
    placed = np.flatnonzero(graph.site >= 0)
    topology = graph.hardware.topology
    columns = {"site": graph.site[placed]} if len(placed) else {}
    if columns and topology and topology.shape:
        columns["site_row"], columns["site_column"] = np.divmod(columns["site"], topology.shape[1])
    return {name: _only_for(graph, placed, values) for name, values in columns.items()}


def _drive_columns(graph: SpinGraph) -> Columns:
    """What the references of each working spin add up to, -Σ J e^{iθ}: one laser can stand for them all."""
    drive = graph.drive + graph.drive.T if graph.reciprocal else graph.drive
    total = (drive[:, graph.reference_spin] @ np.exp(1j * graph.reference_phase))[graph.working_spin]
    parts = {"drive_strength": np.abs(total), "drive_phase": np.angle(total)}
    return {name: _only_for(graph, graph.working_spin, values) for name, values in parts.items()}


def _spin_columns(graph: SpinGraph) -> Columns:
    only_for = partial(_only_for, graph)
    role = np.full(graph.n_spins, "working", object)
    role[graph.input_spin] = "input"
    role[graph.reference_spin] = "reference"
    return {
        "spin": np.arange(graph.n_spins),
        "role": role,
        "level": graph.level,
        "layer": only_for(np.arange(len(graph.layer)), np.array(graph.layer_names, object)[graph.layer]),
        "reference_phase": only_for(graph.reference_spin, graph.reference_phase),
        "input_index": only_for(graph.input_spin, graph.input_index),
        "input_scale": only_for(graph.input_spin, graph.input_scale),
        "input_offset": only_for(graph.input_spin, graph.input_offset),
    }


def _output_columns(graph: SpinGraph) -> Columns:
    columns = {name: getattr(graph, f"output_{name}") for name in ("spin", "carrier", "scale", "offset")}
    if len(graph.classes) == len(graph.output_spin):
        columns["class"] = np.array(graph.classes, object)
    return columns


def _chunks(columns: Sequence[np.ndarray]) -> Iterator[list[list[object]]]:
    """The columns as Python values, a bounded number of rows at a time."""
    for piece in pieces(len(columns[0]), _LINES_AT_ONCE):
        yield [column[piece].tolist() for column in columns]


def _csv(columns: Columns) -> Iterator[str]:
    yield ",".join(columns) + "\n"
    for chunk in _chunks(list(columns.values())):
        text = io.StringIO()
        guarded = (
            [as_text(cell) if isinstance(cell, str) else cell for cell in cells] if column.dtype == object else cells
            for column, cells in zip(columns.values(), chunk, strict=True)
        )
        csv.writer(text, lineterminator="\n").writerows(zip(*guarded, strict=True))
        yield text.getvalue()


def _graphml(graph: SpinGraph, spins: Columns) -> Iterator[str]:
    """Written line by line, since graph libraries need about a kilobyte for each of millions of edges."""
    outputs = np.full(graph.n_spins, None)
    for number, spin in enumerate(graph.output_spin):
        outputs[spin] = f"{outputs[spin] or ''} {number}".lstrip()
    data = {**{name: column for name, column in spins.items() if name != "spin"}, "outputs": outputs}
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for name in data:
        yield f'<key id="{name}" for="node" attr.name="{name}" attr.type="{_GRAPHML_TYPES.get(name, "double")}"/>\n'
    yield '<key id="J" for="edge" attr.name="coupling" attr.type="double"/>\n'
    yield f'<graph edgedefault="{"undirected" if graph.reciprocal else "directed"}">\n'
    for chunk in _chunks([spins["spin"], *data.values()]):
        for spin, *values in zip(*chunk, strict=True):
            known = ((name, value) for name, value in zip(data, values, strict=True) if value is not None)
            cells = "".join(
                f'<data key="{name}">{escape(_NOT_XML.sub(" ", str(value)))}</data>' for name, value in known
            )
            yield f'<node id="{spin}">{cells}</node>\n'
    for chunk in _chunks([graph.source, graph.target, graph.coupling]):
        yield "".join(map('<edge source="{}" target="{}"><data key="J">{}</data></edge>\n'.format, *chunk))
    yield "</graph>\n</graphml>\n"


def _write_all(folder: PathLike, names: Iterable[str], files: Sequence[Iterable[str]]) -> list[Path]:
    """Replace no file until all are written, so that a folder never mixes two graphs."""
    paths = [Path(folder) / name for name in names]
    with together():
        for path, lines in zip(paths, files, strict=True):
            with (
                atomic_path(path) as scratch,
                scratch.open("w", encoding="utf-8", errors="replace", newline="") as file,
            ):
                file.writelines(lines)
    return paths
