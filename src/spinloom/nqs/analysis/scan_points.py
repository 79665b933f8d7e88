"""The axes of a scan, and the work at one of its points."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError, whole_number
from spinloom.core.estimates import Estimate
from spinloom.core.files import PathLike
from spinloom.core.limits import MOST_SAMPLES, MOST_STEPS
from spinloom.core.ranges import Values, parse_values
from spinloom.nqs.analysis.measurement import LABELS
from spinloom.nqs.analysis.observables import checked_operator, measure
from spinloom.nqs.analysis.spectrum import check_spectrum_size, spectrum
from spinloom.nqs.analysis.weight_profile import weights
from spinloom.nqs.classical.thermodynamics import thermal
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.train import train
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.models import model
from spinloom.nqs.system.operators import Operator
from spinloom.nqs.wavefunctions.protocol import character_of

if TYPE_CHECKING:
    import xarray as xr

Lattices = Lattice | PathLike | Sequence[Lattice | PathLike]

_LEAST = {"alpha": 1, "steps": 1, "samples": 2, "magnetisation": -(2**31), "seed": 0}  # The options of training.
_MOST = {"steps": MOST_STEPS, "samples": MOST_SAMPLES}
_MOST_LATTICES = 1_000


def parse_lattices(lattices: Lattices, periodic: bool) -> tuple[str, dict[Any, Lattice]]:
    """Read `chain:32,64`, `chain:8:32:8` or `square:4x4,4x6`, and return the name and the labels of their axis.

    The axis is `length`, unless that would not tell the lattices apart; it is then `shape`.
    """
    several = re.fullmatch(r"\s*(\w{2,})\s*:([-\d\s,:xX×]+)", lattices) if isinstance(lattices, str) else None
    if several:
        sizes = [
            size
            for part in several[2].split(",")
            for size in ([part] if re.search("[xX×]", part) else [f"{n:.0f}" for n in parse_values("the length", part)])
        ]
        lattices = [f"{several[1]}:{size}" for size in sizes]
    listed = lattices if isinstance(lattices, Sequence) and not isinstance(lattices, str) else [lattices]
    whole_number("the number of lattices", len(listed), 1, _MOST_LATTICES)
    distinct = {_digest(each): each for each in (Lattice.parse(name, periodic=periodic) for name in listed)}
    parsed = sorted(distinct.values(), key=lambda lattice: (lattice.sites, lattice.shape))
    for axis, labels in (
        ("length", [lattice.shape[0] for lattice in parsed]),
        ("shape", ["x".join(map(str, lattice.shape)) for lattice in parsed]),
    ):
        if len(set(labels)) == len(parsed):
            return axis, dict(zip(labels, parsed, strict=True))
    raise InputError(f"Expected the lattices of a scan to differ in size; got {parsed}.")


def parse_options(options: Mapping[str, Values | None]) -> dict[str, list[Any]]:
    """The values of each numeric option that is given."""
    values: dict[str, list[Any]] = {}
    for name, given in options.items():
        if given is not None:
            values[name] = parse_values(name, given)
            if name in _LEAST:
                most = _MOST.get(name, 2**53 - 1)
                values[name] = [whole_number(name, value, _LEAST[name], most) for value in values[name]]
    return values


@dataclass(frozen=True)
class PointJob:
    """All that the points of a scan share. It holds the lattices themselves, so a worker needs no file."""

    model: str
    size_axis: str
    lattices: Mapping[Any, Lattice]
    fixed: Mapping[str, Any]
    symmetry: str | None
    complex_weights: bool | None
    biases: bool | None
    temperatures: list[float] | None
    precision: float
    measure: bool
    operators: Mapping[str, Operator]
    gap: bool
    accuracy: float | None

    @property
    def settings(self) -> dict[str, Any]:
        """The job in JSON's types."""
        plain = ("model", "symmetry", "complex_weights", "biases", "temperatures", "precision")
        terms = {
            name: hashlib.sha256("\n".join(each.lines()).encode()).hexdigest()[:8]
            for name, each in self.operators.items()
        }
        physics = {"measure": self.measure, "operators": terms, "gap": self.gap, "accuracy": self.accuracy}
        return (
            {name: getattr(self, name) for name in plain}
            | {"lattices": list(map(lattice_record, self.lattices.values())), **self.fixed}
            | {name: value for name, value in physics.items() if value}
        )

    def check(self, point: Mapping[str, Any]) -> None:
        """Refuse at once a point whose model or RBM makes no sense."""
        alpha = {**self.fixed, **point}.get("alpha", 1)
        hamiltonian = self._hamiltonian(point)
        ansatz = Ansatz.suited_to(hamiltonian, alpha, self.symmetry, self.complex_weights, self.biases)
        for name, operator in self.operators.items():
            checked_operator(operator, name, hamiltonian.sites)
        if self.gap:
            check_spectrum_size(hamiltonian)
        if ansatz.is_complex and self.temperatures:
            raise InputError("Expected real weights for the thermal analysis; these would be complex.")

    def __call__(self, **point: Any) -> tuple[State, "xr.Dataset"]:
        options = {name: value for name, value in {**self.fixed, **point}.items() if name in _LEAST}
        kind: dict[str, Any] = {name: getattr(self, name) for name in ("symmetry", "complex_weights", "biases")}
        state = train(self._hamiltonian(point), accuracy=self.accuracy, **kind, **options)
        results = _describe(state)
        if self.measure or self.accuracy:
            results["sector"] = _sector_label(state)
        if self.measure:
            results.update(_measured(state, self.operators))
        if self.gap:
            levels = spectrum(state.hamiltonian, seed=state.seed)
            results.update({"gap": levels.gap.mean, "gap_error": levels.gap.error, "resolved": not levels.doubts})
        if self.temperatures:
            heat = thermal(state, self.temperatures, precision=self.precision, seed=state.seed).dataset
            heat = heat.drop_vars(["method", "sweeps", "autocorrelation_time"])
            results.update(heat.rename(energy="thermal_energy", energy_error="thermal_energy_error"))
        return state, results

    def _hamiltonian(self, point: Mapping[str, Any]) -> Hamiltonian:
        parameters = {
            name: value for name, value in {**self.fixed, **point}.items() if name not in (*_LEAST, self.size_axis)
        }
        return model(self.model, self.lattices[point[self.size_axis]], **parameters)


def _describe(state: State) -> "xr.Dataset":
    """The energy is the best rung's, and the tails are those of the plain RBM, if there is one."""
    import xarray as xr

    missing = Estimate(np.nan, np.nan)
    tails = [weights(state, branch).tail for branch in state.branches] or [missing]
    energies = [branch.energy for branch in state.branches] or [missing]
    by_branch = {
        "energy": [each.mean for each in energies],
        "energy_error": [each.error for each in energies],
        "w_tail": [each.mean for each in tails],
        "w_tail_error": [each.error for each in tails],
        "converged": [float(branch.converged) for branch in state.branches] or [np.nan],
    }
    variables: dict[str, Any] = {
        "energy": state.energy.mean,
        "energy_error": state.energy.error,
        "energy_bias": state.energy_bias,
        "w_tail": tails[0].mean,
        "w_tail_error": tails[0].error,
        "variance": state.energy.variance,
        "exact_energy": np.nan if state.exact_energy is None else state.exact_energy,
        "relative_error": np.nan if state.relative_error is None else state.relative_error,
        "converged": state.converged,
        "steps_taken": state.steps,
    }
    magnetisation = state.wave_function.sector.magnetisation
    variables["sector_magnetisation"] = np.nan if magnetisation is None else float(magnetisation)
    variables |= {f"branch_{name}": ("branch", values) for name, values in by_branch.items()}
    return xr.Dataset(variables, {"branch": [branch.name for branch in state.branches] or ["none"]}).sortby("branch")


def _sector_label(state: State) -> str:
    character = character_of(state.wave_function)
    return ", ".join(filter(None, [str(state.wave_function.sector), character.label if character else ""]))


def _measured(state: State, operators: Mapping[str, Operator]) -> "xr.Dataset":
    """The numbers of `measure`, with its energy as `ground_energy`."""
    found = measure(state, operators=operators, exact=False, seed=state.seed)
    names = [name for name in (*LABELS, "operator_mean", "operator_imaginary") if name not in ("variance", "v_score")]
    kept = found.dataset[[name + part for name in names if name in found.dataset for part in ("", "_error", "_bias")]]
    kept = kept.rename({f"energy{part}": f"ground_energy{part}" for part in ("", "_error", "_bias")})
    return kept.drop_vars("is_hermitian", errors="ignore").drop_attrs().assign(measured=not found.doubts)


def lattice_record(lattice: Lattice) -> str:
    """How a scan's settings name a lattice."""
    return f"{lattice} {_digest(lattice)}"


def _digest(lattice: Lattice) -> str:
    edges = lattice.edges.astype("<i8").tobytes() + lattice.weights.astype("<f8").tobytes()
    return hashlib.sha256(edges).hexdigest()[:8]
