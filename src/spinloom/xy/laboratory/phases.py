"""Files of phases: those that each spin is expected to take, and those that a laboratory measured."""

import csv
import os
import re
from pathlib import Path

import numpy as np

from spinloom.core.cells import Name
from spinloom.core.columns import Table, check_encoding, is_frame
from spinloom.core.containers import npz_names
from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, atomic_path, check_outputs, save_arrays
from spinloom.core.kinds import Output, table_output
from spinloom.core.tables import read_table
from spinloom.xy.data.ids import Ids
from spinloom.xy.data.samples import Samples, read_samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import flawless

KIND, VERSION = "table of phases", 1
MAX_PHASES = 250_000_000
_HEADER = ("row", "spin", "phase", "margin")
_SPIN_NAMES = ("spin", "spin number", "spin id")
_ROW_NAMES = ("row", "sample", "sample id")
_RADIANS = {
    **dict.fromkeys(("rad", "radian", "radians"), 1.0),
    **dict.fromkeys(("deg", "degree", "degrees", "°"), np.pi / 180),
    **dict.fromkeys(("turns", "cycles"), 2 * np.pi),
    **dict.fromkeys(("pi", "π"), np.pi),
    "mrad": 1e-3,
}


def phases_output(path: PathLike, graph: SpinGraph, rows: int) -> Output:
    """For `check_outputs`: the file that `write_phases` is to write for so many `rows`."""
    suffix = choose(f"the suffix of {path}", Path(path).suffix, (".npz", ".csv"))
    if rows * graph.n_spins > MAX_PHASES:
        raise InputError(
            f"A file holds at most {MAX_PHASES:,} phases, which is {MAX_PHASES // graph.n_spins:,} rows of this graph; "
            f"got {rows:,} rows."
        )
    return Output(path, KIND) if suffix == ".npz" else table_output(path, _HEADER)


def write_phases(path: PathLike, graph: SpinGraph, samples: Samples) -> None:
    """Write every spin's noise-free phase and margin in each sample.

    Args:
        path: An `.npz` file holds `phase` (rad) and `margin`, shaped (samples, spins). A `.csv` file has the columns
            row, spin, phase and margin.
        graph: A `SpinGraph`.
        samples: An array, a data frame or a data file, whose first axis counts the samples.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.write_phases("phases.npz", graph, [[0.2, 0.4]])
    >>> np.load("phases.npz")["phase"].round(6)
    array([[0.2, 0.4, 0.3]])
    """
    rows = graph.rows(samples)
    check_outputs(phases_output(path, graph, len(rows)))
    stream = Machine(graph, flawless(graph)).stream(rows)
    if Path(path).suffix.lower() == ".npz":
        phase, margin = np.empty((2, len(rows), graph.n_spins))
        for piece, states in stream:
            phase[piece] = states.phase
            margin[piece] = states.margin
        save_arrays(path, KIND, VERSION, {"phase": phase, "margin": margin})
        return
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_HEADER)
        for piece, states in stream:
            row, spin = np.indices(states.field.shape)
            columns = (piece.start + row, spin, states.phase, states.margin)
            writer.writerows(zip(*(column.ravel().tolist() for column in columns), strict=True))


def phase_table(measured: Samples | Table, graph: SpinGraph) -> Table:
    """Open a file, a data frame or an array of phases."""
    if isinstance(measured, Table):
        return measured
    if isinstance(measured, str | os.PathLike):
        path = f"{measured}:phase" if "phase" in npz_names(Path(measured)) else measured
        return read_table(path, len(graph.output_spin))
    if is_frame(measured):
        return Table.of_frame(measured)
    return Table("the array", read_samples(measured).array)


def read_phases(measured: Samples | Table, graph: SpinGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return the spins that were measured, and their phases shaped (samples, spins), NaN where one is missing.

    A table has a column for every spin, or for every output, or columns named like `spin 7` or `output 0`, or the
    columns spin and phase (and row). Phases are in radians, unless the header names another unit.
    """
    table = phase_table(measured, graph)
    if not table.names:
        return _by_width(table.values, graph, table.source)
    if (spin := table.column(*_SPIN_NAMES)) is not None:
        phase = table.index("phase", "measured phase", "theta", "angle")
        return _by_line(table, spin, _radians(table, table.require("phase") if phase is None else [phase])[:, 0], graph)
    for word, spins in (("spin", np.arange(graph.n_spins)), ("output", graph.output_spin)):
        named = [re.fullmatch(word + r"(\d{1,9})", Name.of(name).stem) for name in table.names]
        if columns := {column: int(match[1]) for column, match in enumerate(named) if match}:
            if len(set(columns.values())) < len(columns) or max(columns.values()) >= len(spins):
                raise InputError(f"Expected columns for distinct {word}s from 0 to {len(spins) - 1} in {table.source}.")
            return spins[list(columns.values())], _radians(table, list(columns))
    return _by_width(_radians(table, table.features()), graph, table.source)


def sample_ids(table: Table) -> Ids:
    """The columns that name the samples of `read_phases`, or None if the table has no header."""
    if not table.names:
        return table.row_labels or None
    if table.index(*_SPIN_NAMES) is None:
        return table.ids()
    row = table.index(*_ROW_NAMES)
    if row is None:
        return {}
    _, first_lines = np.unique(table.numbers([row]), return_index=True)
    return {table.names[row]: np.take(table.text(row), first_lines).tolist()}


def _radians(table: Table, columns: list[int]) -> np.ndarray:
    units = (Name.of(check_encoding(table.names[column], table.source)).unit or "rad" for column in columns)
    scales = [_RADIANS[choose(f"the unit of phases in {table.source}", unit, _RADIANS)] for unit in units]
    return np.asarray(table.numbers(columns) * scales)


def _by_width(values: np.ndarray, graph: SpinGraph, source: Path | str) -> tuple[np.ndarray, np.ndarray]:
    table = values.reshape(len(values), -1)
    for spins in (np.arange(graph.n_spins), graph.output_spin):
        for phase in (table, table.T) if table.shape[1] == 1 else (table,):  # One sample may stand in one column.
            if phase.shape[1] == len(spins):
                return spins, phase.astype(float, copy=False)
    raise InputError(
        f"Expected a row for each sample, with the phases of all {graph.n_spins:,} spins or of the "
        f"{len(graph.output_spin):,} output spins; got an array shaped {values.shape} in {source}."
    )


def _by_line(table: Table, spin: np.ndarray, phase: np.ndarray, graph: SpinGraph) -> tuple[np.ndarray, np.ndarray]:
    for line in np.flatnonzero((spin % 1 != 0) | (spin < 0) | (spin >= graph.n_spins))[:1]:
        raise InputError(f"Expected a spin from 0 to {graph.n_spins - 1}; got {spin[line]:g} in {table.place(line)}.")
    row = table.column(*_ROW_NAMES)
    samples, row = np.unique(np.zeros(len(spin)) if row is None else row, return_inverse=True)
    spins, column = np.unique(spin.astype(int), return_inverse=True)
    if len(samples) * len(spins) > MAX_PHASES:
        raise InputError(f"Expected at most {MAX_PHASES:,} phases; {table.source} spans {len(samples) * len(spins):,}.")
    _, first = np.unique(row * len(spins) + column, return_index=True)
    for line in np.setdiff1d(np.arange(len(spin)), first)[:1]:
        raise InputError(f"Expected each spin once in each row; spin {spin[line]:.0f} returns in {table.place(line)}.")
    values = np.full((len(samples), len(spins)), np.nan)
    values[row, column] = phase
    return spins, values
