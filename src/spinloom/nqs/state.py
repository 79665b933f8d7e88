"""A trained state: a ladder of wave functions for one Hamiltonian."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError
from spinloom.core.estimates import LARGEST_R_HAT, Estimate
from spinloom.core.files import PathLike
from spinloom.core.summary import Summarised
from spinloom.core.threads import serial_blas
from spinloom.nqs.bias import energy_bias
from spinloom.nqs.sampling.full_sums import amplitudes, is_summed
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.signs import has_sign_problem
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.projected import network_of

LARGEST_TRUSTED_ERROR = 5e-3  # Relative. Beyond it, a state is often in the wrong phase.


def _empty() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class Branch:
    """Where the training of a plain RBM ended from one start.

    Attributes:
        name: Of the start. For an imported RBM, it tells how the file was read.
        rbm: The result.
        energy: From fresh samples of `rbm`, or from a full sum.
        converged: Whether training settled. An imported RBM counts as converged unless its reading is in doubt.
        history: The sampled energy of each step. An imported RBM has none.
        late_weights: For a translation-invariant RBM, the mean filters of each of the equal, consecutive stretches of
            late steps that were averaged into `rbm`. It is empty otherwise.
        unsmoothed_weights: The filters as training left them, if they were then smoothed.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> state.branches[0].rbm.hidden
    8
    """

    name: str
    rbm: RBM
    energy: Estimate
    converged: bool
    history: np.ndarray = field(default_factory=_empty)
    late_weights: np.ndarray = field(default_factory=_empty)
    unsmoothed_weights: np.ndarray = field(default_factory=_empty)


@dataclass(frozen=True, eq=False)
class Rung:
    """One wave function of the ladder that `train` climbs.

    Attributes:
        name: What kind of wave function it is.
        wave_function: As trained.
        energy: Of all sites together, with its sampling error.
        history: The sampled energy of each step.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> state.rungs[-1].energy == state.energy
    True
    """

    name: str
    wave_function: WaveFunction
    energy: Estimate
    history: np.ndarray = field(default_factory=_empty)


@dataclass(frozen=True, eq=False, repr=False)
class State(Summarised):
    """A variational ground state.

    Attributes:
        hamiltonian: The model.
        branches: The plain RBM from each start, lowest first. There are none if the ladder began without it.
        exact_energy: The true energy, where it is cheap to find. With a fixed sector, it is that sector's.
        seed: Of the training.
        higher_rungs: The wave functions beyond the plain RBM, each better than the last.
        magnetisation: Σz, if it was fixed and not searched for.
        momentum: Likewise, in units of 2π over the length of each axis.
        accuracy: The relative error that was asked for, if any.
        warnings: What training found to be wrong with the result, as sentences.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> state.save("state.nc")
    >>> nqs.State.load("state.nc").amplitudes(np.ones((3, 8))).shape
    (3,)
    """

    hamiltonian: Hamiltonian
    branches: tuple[Branch, ...]
    exact_energy: float | None
    seed: int
    higher_rungs: tuple[Rung, ...] = ()
    magnetisation: int | None = None
    momentum: tuple[int, ...] | None = None
    accuracy: float | None = None
    warnings: tuple[str, ...] = ()

    @property
    def rungs(self) -> tuple[Rung, ...]:
        """From the cheapest wave function to the best."""
        plain = (Rung("plain RBM", each.rbm, each.energy, each.history) for each in self.branches[:1])
        return (*plain, *self.higher_rungs)

    @property
    def wave_function(self) -> WaveFunction:
        """That of the best rung."""
        return self.rungs[-1].wave_function

    @property
    def rbm(self) -> RBM:
        """The plain RBM of the first rung."""
        if not self.branches:
            raise InputError(
                f"This needs a plain RBM, and the state has only a {self.wave_function}. Train with --ansatz rbm."
            )
        return self.branches[0].rbm

    @property
    def network(self) -> Any:
        """A new copy of the trained `torch.nn.Module`. Any signs, projection and pair product lie outside it."""
        network = network_of(self.wave_function)
        if network is None:
            raise InputError(f"This needs a state that was trained with a network; got one with {self.wave_function}.")
        return network.module()

    @property
    def energy(self) -> Estimate:
        """That of the best rung, with its sampling error."""
        return self.rungs[-1].energy

    @property
    def energy_bias(self) -> float:
        """An estimate of how far `energy` lies above the true one. It owes nothing to `exact_energy`."""
        return energy_bias(self.hamiltonian, [rung.energy for rung in self.rungs])

    @property
    def steps(self) -> int:
        """Of all the rungs."""
        return sum(len(rung.history) for rung in self.rungs)

    @property
    def relative_error(self) -> float | None:
        """(E - E_exact)/|E_exact| where the exact energy is known, with both counted from the mean of all levels."""
        return self._relative_error(self.energy)

    def amplitudes(self, spins: ArrayLike) -> np.ndarray:
        """Ψ of the best rung, with its signs and 0 outside its sector, up to one common factor.

        Args:
            spins: Rows of z = ±1, shaped (configurations, sites).
        """
        rows = np.asarray(spins)
        sites = self.hamiltonian.sites
        if rows.ndim == 0 or rows.shape[-1] != sites or not np.isin(rows, (-1, 1)).all():
            raise InputError(f"Expected rows of {sites} spins, each 1 or -1; got an array shaped {rows.shape}.")
        with serial_blas():
            return amplitudes(self.wave_function, rows.reshape(-1, sites).astype(float)).reshape(rows.shape[:-1])

    @property
    def doubts(self) -> list[str]:
        """The reasons not to trust this state in full, as sentences."""
        doubts = [] if self.higher_rungs else self._doubts_about_training()
        return [*doubts, *self.warnings, *self._doubts_about(self.energy, self.energy_bias, self.accuracy)]

    @property
    def rbm_doubts(self) -> list[str]:
        """The reasons not to trust its plain RBM."""
        energy = self.branches[0].energy
        above_best = energy.mean - self.energy.mean if self.higher_rungs else 0
        return self._doubts_about_training() + self._doubts_about(energy, above_best + self.energy_bias, None)

    @property
    def converged(self) -> bool:
        """Whether nothing casts doubt on the result."""
        return not self.doubts

    def summary(self) -> dict[str, str]:
        energy = self.energy
        rows = {
            "Model": repr(self.hamiltonian),
            "Wave function" if self.higher_rungs else "RBM": repr(self.wave_function),
        }
        rows["Energy"] = f"{energy.mean:.10g}, by a full sum" if is_summed(energy) else str(energy)
        rows["Estimated bias"] = f"{self.energy_bias:.1e} ({self.energy_bias / self._scale:.1e} of the energy)"
        if self.exact_energy is not None:
            rows["Exact energy"] = f"{self.exact_energy:.10g}"
            rows["Relative error"] = f"{self.relative_error:.2e}"
        rows["Variance"] = f"{energy.variance:.3g}"
        if not is_summed(energy):
            rows["Sampling"] = f"R-hat {energy.r_hat:.3f}, autocorrelation time {energy.autocorrelation_time:.1f}"
        if self.higher_rungs:
            return rows | {
                f"Rung {number}": f"{_brief(rung.energy)}, {rung.name}" for number, rung in enumerate(self.rungs, 1)
            }
        first, *others = self.branches
        if self.steps:
            verdict = "converged" if first.converged else "NOT converged"
            rows["Training"] = f"{verdict} after {self.steps} steps from the {first.name} start"
        else:
            rows["Read as"] = first.name + ("" if first.converged else " (NOT confirmed)")
        if others:
            rows["Other starts"] = "; ".join(f"{branch.name} {_brief(branch.energy)}" for branch in others)
        return rows

    def save(self, path: PathLike) -> None:
        """Write the state to `path` as netCDF."""
        from spinloom.nqs.state_files import save_state

        save_state(self, path)

    @classmethod
    def load(cls, path: PathLike, network: Any = None) -> "State":
        """Read a state that `save` or `spinloom nqs train` wrote.

        Args:
            path: Its file.
            network: If it was trained with one, a `torch.nn.Module` of the same definition, which is left as it is.
                A copy takes the saved weights, on the module's device.
        """
        from spinloom.nqs.state_files import load_state

        return load_state(path, network)

    @property
    def _scale(self) -> float:
        return self.hamiltonian.error_scale(self.energy.mean if self.exact_energy is None else self.exact_energy)

    def _relative_error(self, energy: Estimate) -> float | None:
        return None if self.exact_energy is None else (energy.mean - self.exact_energy) / self._scale

    def _doubts_about_training(self) -> list[str]:
        first = self.branches[0]
        doubts = []
        if not first.converged and not len(first.history):
            doubts.append(
                "The imported RBMSymm may be misread: its file does not name its group, and under none of the usual "
                "ones are these weights a trained state of this model. Check the model, and give the --group."
            )
        elif not first.converged:
            doubts.append(
                f"Training had not converged after {len(first.history)} steps. Give it more steps or more samples."
            )
        if not first.rbm.is_complex and has_sign_problem(self.hamiltonian):
            doubts.append("The model has a sign problem, so real weights may miss its ground state. Use complex ones.")
        return doubts

    def _doubts_about(self, energy: Estimate, bias: float, accuracy: float | None) -> list[str]:
        doubts = []
        if not energy.mixed:
            doubts.append(f"The chains disagree (R-hat {energy.r_hat:.2f} > {LARGEST_R_HAT}): trust no error bar.")
        known = self._relative_error(energy)
        error = bias / self._scale if known is None else known
        bound = min(LARGEST_TRUSTED_ERROR, accuracy or 1)
        if error - (0 if known is None else 2 * energy.error / self._scale) > bound:
            whose = "The energy" if energy is self.energy else "The energy of the plain RBM"
            size = f"{error:.1e} above the exact one" if known is not None else f"too high by an estimated {error:.1e}"
            doubts.append(f"{whose} is {size}, which is more than {bound:.0e}. {self._remedy(energy)}".strip())
        return doubts

    def _remedy(self, energy: Estimate) -> str:
        if energy is not self.energy:
            return ""
        if not self.steps:
            return "Check the model and its signs: NetKet's Ising(h, J) is --field h --coupling -J."
        return "Climb on with --start and --time." if self.higher_rungs else "Climb on with --start and --accuracy."


def _brief(energy: Estimate) -> str:
    return f"{energy.mean:.8g}" if is_summed(energy) else str(energy)
