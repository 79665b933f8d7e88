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
    """Where the spins ended in each sample, and how they got there. Times are in ps."""

    model: Oscillator
    run: Run  # The outputs, NaN in rows that left the range where the graph holds.
    closed_form: np.ndarray  # What the spin equation gives on ideal hardware.
    accuracy: Accuracy  # Against the closed form.
    settling_time: np.ndarray  # When the last spin of each sample locked, without noise. NaN if one never did.
    unlocked: sparse.csr_array  # (samples, all spins): True where a spin failed to lock.
    traced_spin: np.ndarray  # The outputs and a spread of other working spins.
    traced_level: np.ndarray
    trace_time: np.ndarray
    trace_phase: np.ndarray  # (times, traced spins), in the first sample.
    seed: int

    @property
    def outputs(self) -> np.ndarray:
        return self.run.outputs

    @property
    def max_error(self) -> float:
        return self.accuracy.max_error

    @property
    def agreement(self) -> float | None:
        return self.accuracy.agreement

    @property
    def unlocked_rows(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.unlocked.indptr))

    @property
    def unlocked_spins(self) -> np.ndarray:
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
        spins, rows = len(self.unlocked_spins), len(self.unlocked_rows)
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
