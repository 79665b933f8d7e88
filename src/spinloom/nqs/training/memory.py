"""The log-derivatives of the last few steps, which tell the metric S along directions that one step's samples miss.

The correction δ of a direction minimises |O δ - e|² + Σ_age fading^age |O_age δ|² + n·shift |δ|². It fits the new
samples without undoing what the earlier ones have settled, as in recursive least squares. That holds while the rows
change little from step to step, so it serves a wave function that is already near its goal.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spinloom.core.threads import parallel_map
from spinloom.nqs.training.solver import by_conjugate_gradients, solve_shifted
from spinloom.nqs.wavefunctions.jacobians import Jacobian, StoredJacobian

_FADING = 0.85
_MOST_ROWS = 3072  # Beyond so many, their factorisation costs more than new samples do.
_MOST_ENTRIES = 2**26
_PRODUCTS_PER_THREAD = 1e7


def steps_in_memory(wanted: int, rows: int, parameters: int) -> int:
    """How many steps of so many `rows` fit, the newest included. As many rows as twice the parameters are enough."""
    most_rows = min(_MOST_ROWS, _MOST_ENTRIES // parameters, 2 * parameters)
    return max(1, min(wanted, most_rows // rows))


@dataclass
class Memory:
    """The `rows` of up to so many `steps`, newest first, and their `gram` matrix."""

    steps: int
    rows: list[np.ndarray] = field(default_factory=list)
    gram: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))

    def natural_gradient(self, jacobian: Jacobian, energies: np.ndarray, shift: float) -> np.ndarray:
        """Remember the rows of the `jacobian`, and solve for δ in the space of all the remembered samples."""
        assert isinstance(jacobian, StoredJacobian)
        self._add(jacobian)
        samples = jacobian.samples
        shifts = np.repeat(samples * shift / _FADING ** np.arange(len(self.rows)), samples)
        try:
            weights = solve_shifted(self.gram.copy(), shifts, np.pad(energies, (0, len(self.gram) - samples)))
        except np.linalg.LinAlgError:
            self.forget()
            return by_conjugate_gradients(jacobian, energies, shift)
        by_step = weights.conj().reshape(len(self.rows), samples)
        return np.asarray(np.sum([own @ rows for own, rows in zip(by_step, self.rows, strict=True)], axis=0).conj())

    def forget(self) -> None:
        self.rows = []
        self.gram = np.empty((0, 0))

    def arrays(self) -> dict[str, Any]:
        return {"recent_rows": np.array(self.rows), "recent_gram": self.gram} if self.rows else {}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Undo `arrays`."""
        if "recent_rows" in saved:
            self.rows = list(saved["recent_rows"])
            self.gram = saved["recent_gram"]

    def _add(self, jacobian: StoredJacobian) -> None:
        samples = jacobian.samples
        adjoint = jacobian.rows.conj().T
        self.rows = [jacobian.rows, *self.rows][: steps_in_memory(self.steps, samples, jacobian.parameters)]
        each = parallel_map if samples * adjoint.size > _PRODUCTS_PER_THREAD else map
        overlaps = np.vstack(list(each(lambda rows: rows @ adjoint, self.rows)))
        kept = len(overlaps) - samples
        gram = np.empty((len(overlaps), len(overlaps)), jacobian.dtype)
        gram[samples:, samples:] = self.gram[:kept, :kept]
        gram[:samples] = overlaps.conj().T
        gram[:, :samples] = overlaps
        self.gram = gram
