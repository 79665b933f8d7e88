"""The result of following a graph in time."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from spinloom import __version__
from spinloom.core.summary import Summarised
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.data.listing import first_few
from spinloom.xy.dynamics.oscillators import Oscillator
from spinloom.xy.machine.running import Run

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Evolution(Summarised):
    """Where the spins ended in each sample, and how they got there. Times are in ps, and phases in rad.

    Attributes:
        model: The dynamics.
        run: The outputs, NaN in rows that left the range where the graph holds.
        closed_form: What the spin equation gives on ideal hardware, shaped (samples, outputs).
        accuracy: Against the closed form.
        settling_time: When the last spin of each sample locked, without noise. NaN if one never did.
        unlocked: True where a spin failed to lock, shaped (samples, all spins).
        traced_spin: The outputs and a spread of other working spins.
        traced_level: The level of each of those in the graph.
        trace_time: Shaped (times,).
        trace_phase: In the first sample, shaped (times, traced spins).
        seed: Of the run.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> evolution = xy.evolve(graph, [[0.2, 0.4]])
    >>> evolution.settling_time.shape, evolution.unlocked_spins.size
    ((1,), 0)
    """

    model: Oscillator
    run: Run
    closed_form: np.ndarray
    accuracy: Accuracy
    settling_time: np.ndarray
    unlocked: sparse.csr_array
    traced_spin: np.ndarray
    traced_level: np.ndarray
    trace_time: np.ndarray
    trace_phase: np.ndarray
    seed: int

    @property
    def outputs(self) -> np.ndarray:
        """Those of the `run`, shaped (samples, outputs)."""
        return self.run.outputs

    @property
    def max_error(self) -> float:
        """The largest error of any output against the closed form, over its range."""
        return self.accuracy.max_error

    @property
    def agreement(self) -> float | None:
        """How often the labels are those of the closed form. None where there are no labels to read."""
        return self.accuracy.agreement

    @property
    def unlocked_rows(self) -> np.ndarray:
        """The rows in which some spin failed to lock."""
        return np.flatnonzero(np.diff(self.unlocked.indptr))

    @property
    def unlocked_spins(self) -> np.ndarray:
        """The spins that failed to lock in some row."""
        return np.unique(self.unlocked.indices)

    @property
    def doubts(self) -> tuple[str, ...]:
        """A sentence for each reason not to trust the outputs."""
        unlocked = (
            f"Spins failed to lock in {len(self.unlocked_rows):,} of {len(self.outputs):,} rows, whose outputs are "
            f"still moving. Spins: {first_few(self.unlocked_spins)}. Rows: {first_few(self.unlocked_rows)}. "
            "Try a longer duration, less noise or detuning, or a graph with larger margins."
        )
        return (unlocked, *self.run.doubts) if self.unlocked.nnz else self.run.doubts

    @property
    def trace(self) -> "xr.Dataset":
        """The phases of the traced spins against time, in the first sample."""
        import xarray as xr

        settings = {key: float(value) for key, value in asdict(self.model).items() if value is not None}
        return xr.Dataset(
            {"phase": (("time", "spin"), self.trace_phase)},
            {"time": self.trace_time, "spin": self.traced_spin, "level": ("spin", self.traced_level)},
            {"model": self.model.name, **settings, "seed": self.seed, "spinloom_version": __version__},
        )

    def summary(self) -> dict[str, str]:
        times = self.settling_time[np.isfinite(self.settling_time)]
        spins = len(self.unlocked_spins)
        rows = len(self.unlocked_rows)
        devices = self.run.accuracy.scores() if self.run.accuracy and self.run.accuracy.devices > 1 else {}
        return {
            **replace(self.run, accuracy=None).summary(),
            "Dynamics": f"{self.model.name.capitalize()}, at the rate {self.model.rate:.3g} /ps",
            "Settling time": f"{np.median(times):.4g} ps (median), {times.max():.4g} ps (longest)"
            if times.size
            else "no row settled",
            "Unlocked spins": f"{spins:,}, in {rows:,} of {len(self.outputs):,} rows" if spins else "none",
            "Compared with": "the closed form on ideal hardware",
            **self.accuracy.scores(),
            **{f"{label}, in closed form": value for label, value in devices.items()},
        }
