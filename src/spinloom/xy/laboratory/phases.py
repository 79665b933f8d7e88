"""Files of phases: those that each spin is expected to take, and those that a laboratory measured."""

import csv
import os
import re
import zipfile
from pathlib import Path

import numpy as np

from spinloom.core.cells import Name
from spinloom.core.columns import Table
from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, atomic_path, check_writable, save_arrays
from spinloom.core.tables import read_table
from spinloom.xy.data.samples import Samples, read_samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import flawless

KIND, VERSION = "table of phases", 1
MAX_PHASES = 250_000_000
_RADIANS = {
    **dict.fromkeys(("rad", "radian", "radians"), 1.0),
    **dict.fromkeys(("deg", "degree", "degrees", "°"), np.pi / 180),
    **dict.fromkeys(("turns", "cycles"), 2 * np.pi),
    **dict.fromkeys(("pi", "π"), np.pi),
    "mrad": 1e-3,
}


def check_phases_path(path: PathLike, graph: SpinGraph, rows: int) -> Path:
    """Refuse what `write_phases` would refuse. Call it before the work."""
    choose(f"the suffix of {path}", Path(path).suffix, (".npz", ".csv"))
    if rows * graph.n_spins > MAX_PHASES:
        raise InputError(
            f"A file holds at most {MAX_PHASES:,} phases, which is {MAX_PHASES // graph.n_spins:,} rows of this graph; "
            f"got {rows:,} rows."
        )
    return check_writable(path)


def write_phases(path: PathLike, graph: SpinGraph, samples: Samples) -> None:
    """Write every spin's noise-free phase and margin in each sample.

    An `.npz` file holds `phase` and `margin`, shaped (samples, spins). A `.csv` file has the columns row, spin, phase
    and margin.
    """
    rows = graph.rows(samples)
    stream = Machine(graph, flawless(graph)).stream(rows)
    if check_phases_path(path, graph, len(rows)).suffix.lower() == ".npz":
        phase, margin = np.empty((2, len(rows), graph.n_spins))
        for piece, states in stream:
            phase[piece], margin[piece] = states.phase, states.margin
        save_arrays(path, KIND, VERSION, {"phase": phase, "margin": margin})
        return
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("row", "spin", "phase", "margin"))
        for piece, states in stream:
            row, spin = np.indices(states.field.shape)
            columns = (piece.start + row, spin, states.phase, states.margin)
            writer.writerows(zip(*(column.ravel().tolist() for column in columns), strict=True))


def read_phases(measured: Samples, graph: SpinGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return the spins that were measured, and their phases shaped (samples, spins), NaN where one is missing.

    A table has a column for every spin, or for every output, or columns named like `spin 7`, or the columns spin and
    phase (and row). Phases are in radians, unless the header names another unit.
    """
    if isinstance(measured, str | os.PathLike):
        table = read_table(f"{measured}:phase" if _holds_phase(Path(measured)) else measured, len(graph.output_spin))
    elif hasattr(measured, "iloc") and hasattr(measured, "columns"):
        table = Table.of_frame(measured)
    else:
        table = Table("the array", read_samples(measured).array)
    if not table.names:
        return _by_width(table.values, graph, table.source)
    spin, phase = table.column("spin", "spin number", "spin id"), table.index("phase", "measured phase", "theta")
    if spin is not None and phase is not None:
        return _by_line(table, spin, _radians(table, [phase])[:, 0], graph)
    named = [re.fullmatch(r"spin(\d{1,9})", Name.of(name).stem) for name in table.names]
    columns = {column: int(match[1]) for column, match in enumerate(named) if match}
    if not columns:
        return _by_width(_radians(table, table.features()), graph, table.source)
    if len(set(columns.values())) < len(columns) or max(columns.values()) >= graph.n_spins:
        raise InputError(f"Expected columns for distinct spins from 0 to {graph.n_spins - 1} in {table.source}.")
    return np.array(list(columns.values())), _radians(table, list(columns))


def _radians(table: Table, columns: list[int]) -> np.ndarray:
    units = (Name.of(table.names[column]).unit or "rad" for column in columns)
    scales = [_RADIANS[choose(f"the unit of phases in {table.source}", unit, _RADIANS)] for unit in units]
    return np.asarray(table.numbers(columns) * scales)


def _holds_phase(path: Path) -> bool:
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "phase.npy" in archive.namelist()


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
    row = table.column("row", "sample", "sample id")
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
