"""A trained state and its file."""

import json
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.estimates import LARGEST_R_HAT, Estimate
from spinloom.core.files import PathLike, load_dataset, save_dataset
from spinloom.core.summary import Summarised
from spinloom.nqs.rbm import RBM
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.signs import has_sign_problem

if TYPE_CHECKING:
    import xarray as xr

KIND, VERSION = "spinloom state", 1


@dataclass(frozen=True, eq=False)
class Branch:
    """Where training ended from one start.

    `energy` comes from fresh samples of `rbm`. `history` holds the sampled energy of each step. For a
    translation-invariant RBM, `late_weights` holds the mean filters of each of the equal, consecutive stretches of
    late steps that were averaged into `rbm`; it is empty otherwise. An imported RBM has no history; its `name` tells
    how the file was read, and it is `converged` unless that reading is in doubt.
    """

    name: str
    rbm: RBM
    energy: Estimate
    converged: bool
    history: np.ndarray = field(default_factory=lambda: np.empty(0))
    late_weights: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False, repr=False)
class State(Summarised):
    """An RBM for the ground state of a Hamiltonian. The first of its `branches` is the lowest, and is the result."""

    hamiltonian: Hamiltonian
    branches: tuple[Branch, ...]
    exact_energy: float | None
    seed: int

    @property
    def rbm(self) -> RBM:
        return self.branches[0].rbm

    @property
    def energy(self) -> Estimate:
        return self.branches[0].energy

    @property
    def steps(self) -> int:
        return len(self.branches[0].history)

    @property
    def relative_error(self) -> float | None:
        """(E - E_exact)/|E_exact|, where the exact energy is known."""
        return (self.energy.mean - self.exact_energy) / abs(self.exact_energy) if self.exact_energy else None

    @property
    def doubts(self) -> list[str]:
        """The reasons not to trust this state in full, as sentences."""
        doubts = []
        if not self.branches[0].converged and not self.steps:
            doubts.append(
                "The imported RBMSymm may be misread: its file does not name its group, and under none of the usual "
                "ones are these weights a trained state of this model. Check the model, and give the --group."
            )
        elif not self.branches[0].converged:
            doubts.append(f"Training had not converged after {self.steps} steps. Give it more steps or more samples.")
        if not self.energy.mixed:
            doubts.append(f"The chains disagree (R-hat {self.energy.r_hat:.2f} > {LARGEST_R_HAT}): trust no error bar.")
        if not self.rbm.is_complex and has_sign_problem(self.hamiltonian):
            doubts.append("The model has a sign problem, so real weights may miss its ground state. Use complex ones.")
        return doubts

    @property
    def converged(self) -> bool:
        return not self.doubts

    def summary(self) -> dict[str, str]:
        energy = self.energy
        rows = {"Model": repr(self.hamiltonian), "RBM": repr(self.rbm), "Energy": str(energy)}
        if self.exact_energy is not None:
            rows["Exact energy"] = f"{self.exact_energy:.10g}"
        if self.relative_error is not None:
            rows["Relative error"] = f"{self.relative_error:.2e}"
        rows["Variance"] = f"{energy.variance:.3g}"
        rows["Sampling"] = f"R-hat {energy.r_hat:.3f}, autocorrelation time {energy.autocorrelation_time:.1f}"
        if self.steps:
            verdict = "converged" if self.converged else "NOT converged"
            rows["Training"] = f"{verdict} after {self.steps} steps from the {self.branches[0].name} start"
        else:
            rows["Read as"] = self.branches[0].name + ("" if self.branches[0].converged else " (NOT confirmed)")
        if self.branches[1:]:
            rows["Other starts"] = "; ".join(f"{branch.name} {branch.energy}" for branch in self.branches[1:])
        return rows

    def save(self, path: PathLike) -> None:
        """Write the state as netCDF."""
        save_dataset(path, KIND, VERSION, self.to_dataset())

    @classmethod
    def load(cls, path: PathLike) -> "State":
        """Read a state that `save` or `spinloom nqs train` wrote."""
        dataset = load_dataset(path, KIND, VERSION)
        try:
            return cls.from_dataset(dataset)
        except (KeyError, ValueError, TypeError) as error:
            raise InputError(f"Expected a whole state in {path}; a part is missing or damaged ({error}).") from error

    def to_dataset(self) -> "xr.Dataset":
        """The content of the file. Each branch's variables start with `branchK_`."""
        import xarray as xr

        hamiltonian, lattice = self.hamiltonian, self.hamiltonian.lattice
        variables: dict[str, Any] = {
            "edges": (("edge", "end"), lattice.edges),
            "edge_weights": ("edge", lattice.weights),
            "bonds": (("bond", "end"), hamiltonian.bonds),
            "zz": ("bond", hamiltonian.zz),
            "exchange": ("bond", hamiltonian.exchange),
            "x": ("site", hamiltonian.x),
            "z": ("site", hamiltonian.z),
        }
        for index, branch in enumerate(self.branches):
            variables |= _branch_variables(f"branch{index}_", branch)
        description = {
            "model": hamiltonian.name,
            "parameters": json.dumps(dict(hamiltonian.parameters)),
            "lattice": lattice.kind,
            "shape": np.array(lattice.shape),
            "periodic": int(lattice.periodic),
            "branches": len(self.branches),
            "exact_energy": np.nan if self.exact_energy is None else self.exact_energy,
            "seed": str(self.seed),
        }
        return xr.Dataset(variables, attrs=description)

    @classmethod
    def from_dataset(cls, data: "xr.Dataset") -> "State":
        """Undo `to_dataset`."""
        about = data.attrs
        shape = tuple(np.atleast_1d(about["shape"]).tolist())
        lattice = Lattice(
            about["lattice"], shape, bool(about["periodic"]), data["edges"].data, data["edge_weights"].data
        )
        bonds, zz, exchange, x, z = (data[name].data for name in ("bonds", "zz", "exchange", "x", "z"))
        hamiltonian = Hamiltonian(lattice, bonds, zz, exchange, x, z, about["model"], json.loads(about["parameters"]))
        branches = tuple(_read_branch(f"branch{index}_", data) for index in range(about["branches"]))
        for rbm in (branch.rbm for branch in branches):
            if not (rbm.visible == hamiltonian.sites and np.isfinite(rbm.weights.sum() + rbm.a.sum() + rbm.b.sum())):
                raise ValueError("the weights are not finite, or do not fit the lattice")
        exact = None if np.isnan(about["exact_energy"]) else float(about["exact_energy"])
        return cls(hamiltonian, branches, exact, int(about["seed"]))


def _branch_variables(prefix: str, branch: Branch) -> dict[str, Any]:
    """netCDF has no complex numbers, so imaginary parts are variables of their own."""
    rbm = branch.rbm
    arrays = {"a": rbm.a, "b": rbm.b, "weights": rbm.weights, "late_weights": branch.late_weights}
    if rbm.is_complex:
        arrays |= {f"{name}_imag": array.imag for name, array in arrays.items()}
    arrays |= {"sign_sites": rbm.sign_sites.astype(np.int8), "history": branch.history}
    variables: dict[str, Any] = {
        prefix + name: ([f"{prefix}{name.removesuffix('_imag')}_{axis}" for axis in range(array.ndim)], array.real)
        for name, array in arrays.items()
    }
    about = {"start": branch.name, "converged": int(branch.converged), "translation": int(rbm.translation)}
    if rbm.magnetisation is not None:
        about["magnetisation"] = rbm.magnetisation
    return variables | {prefix + "energy": ("statistic", np.array(astuple(branch.energy)), about)}


def _read_branch(prefix: str, data: "xr.Dataset") -> Branch:
    def read(name: str) -> np.ndarray:
        real: np.ndarray = data[prefix + name].data
        return real + 1j * data[f"{prefix}{name}_imag"].data if f"{prefix}{name}_imag" in data else real

    about = data[prefix + "energy"].attrs
    rbm = RBM.of(
        read("weights"),
        read("a"),
        read("b"),
        translation=bool(about["translation"]),
        sign_sites=read("sign_sites"),
        magnetisation=int(about["magnetisation"]) if "magnetisation" in about else None,
    )
    energy = Estimate(*read("energy").tolist())
    return Branch(about["start"], rbm, energy, bool(about["converged"]), read("history"), read("late_weights"))
