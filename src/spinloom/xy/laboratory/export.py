"""Graphs and schedules for other programs: CSV tables, and GraphML."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np

from spinloom.core.files import PathLike, atomic_path
from spinloom.core.tables import as_text
from spinloom.core.threads import pieces
from spinloom.xy.graph import SpinGraph
from spinloom.xy.laboratory.schedule import Schedule
from spinloom.xy.machine.running import GraphLike, as_graph

Columns = Mapping[str, np.ndarray]  # In a column of objects, None is an empty cell.

GRAPH_FILES = ("spins.csv", "couplings.csv", "outputs.csv", "graph.graphml")
SCHEDULE_FILES = ("pinned.csv", "steps.csv", "readout.csv")

_LINES_AT_ONCE = 65_536
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_GRAPHML_TYPES = {"role": "string", "layer": "string", "level": "int", "input_index": "int", "outputs": "string"}


def export_graph(graph: GraphLike, folder: PathLike) -> list[Path]:
    """Write `spins.csv`, `couplings.csv`, `outputs.csv` and `graph.graphml` in a folder, and return their paths."""
    graph = as_graph(graph)
    spins = _spin_columns(graph)
    couplings = {"source": graph.source, "target": graph.target, "coupling": graph.coupling}
    outputs = {"output": np.arange(len(graph.output_spin)), **_output_columns(graph)}
    return _write_all(folder, GRAPH_FILES, [_csv(spins), _csv(couplings), _csv(outputs), _graphml(graph, spins)])


def export_schedule(schedule: Schedule, folder: PathLike) -> list[Path]:
    """Write `pinned.csv`, `steps.csv` and `readout.csv`, which together run the schedule, and return their paths."""
    graph, slot = schedule.graph, schedule.slot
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


def _spin_columns(graph: SpinGraph) -> Columns:
    def only_for(spins: np.ndarray, values: np.ndarray) -> np.ndarray:
        column = np.full(graph.n_spins, None)
        column[spins] = values
        return column

    role = np.full(graph.n_spins, "working", object)
    role[graph.input_spin], role[graph.reference_spin] = "input", "reference"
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
    return {**columns, "class": np.array(graph.classes, object)} if graph.classes else columns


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
    yield '<key id="J" for="edge" attr.name="coupling" attr.type="double"/>\n<graph edgedefault="directed">\n'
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


def _write_all(folder: PathLike, names: Sequence[str], files: Sequence[Iterable[str]]) -> list[Path]:
    """Replace no file until all are written, so that a folder never mixes two graphs."""
    paths = [Path(folder) / name for name in names]
    with ExitStack() as stack:
        scratches = [stack.enter_context(atomic_path(path)) for path in paths]
        for scratch, lines in zip(scratches, files, strict=True):
            with scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
                file.writelines(lines)
    return paths
