"""The result of a measurement: its values, its doubts, its tables and its file."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from spinloom.core.errors import choose
from spinloom.core.estimates import LARGEST_R_HAT, Estimate, with_error
from spinloom.core.files import PathLike, load_dataset, save_dataset
from spinloom.core.summary import Summarised

if TYPE_CHECKING:
    import xarray as xr

KIND, VERSION = "spinloom measurement", 2
_CORRELATIONS_SHOWN = 10
_BONDS_SHOWN = 24
_DISTINCT = 5  # Error bars.
LABELS = {
    "energy": "Energy",
    "variance": "Variance",
    "v_score": "V-score",
    "magnetisation_z": "⟨z⟩ per site",
    "magnetisation_x": "⟨x⟩ per site",
    "abs_magnetisation": "⟨|Σz|⟩/N",
    "magnetisation_squared": "⟨(Σz)²⟩/N²",
    "order_squared": "Order parameter²",
    "binder": "Binder ratio",
    "structure_factor_peak": "Peak of S(q)",
    "correlation_length": "Correlation length",
    "exponent": "Exponent of zz",
    "dimer_order": "Dimer order²",
    "chirality": "Chirality",
    "chiral_order": "Chiral order²",
    "renyi2": "Rényi-2 entropy",
}


@dataclass(frozen=True)
class Observable(Estimate):
    """A measured value, with all that is known of its error.

    Attributes:
        mean: The value. For an operator that is not Hermitian, that of its Hermitian part.
        error: Its standard error, from sampling.
        variance: Of one sample.
        autocorrelation_time: The number of draws that are worth one independent draw.
        r_hat: Compares the halves of all chains. It is near 1 when they all sample one distribution.
        bias: The estimated size of the error that more samples would not remove.
        exact: The exact value, or None.
        imaginary: The rest of an operator that is not Hermitian.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> value = nqs.expect(state, nqs.Operator.parse("X0"), variational=True)
    >>> round(value.exact, 2), abs(value.mean - value.exact) < 0.02
    (0.26, True)
    """

    bias: float = math.nan
    exact: float | None = None
    imaginary: "Observable | None" = None

    def __str__(self) -> str:
        notes = [f"bias {self.bias:.2g}"] if self.bias > 1e-12 else []
        notes += [] if self.exact is None else [f"exact {round(self.exact, 12) + 0:.7g}"]
        text = _text(self.mean, self.error) + (f" ({', '.join(notes)})" if notes else "")
        return text if self.imaginary is None else f"{text} + i [{self.imaginary}]"


@dataclass(frozen=True, eq=False, repr=False)
class Measurement(Summarised):
    """Observables of a state. `measurement["binder"]` gives a number as an `Observable`.

    Attributes:
        dataset: Each NAME with NAME_error, NAME_bias and, where it is cheap, NAME_exact.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> measurement = nqs.measure(state, variational=True)
    >>> round(measurement["binder"].exact, 2)
    0.66
    """

    dataset: "xr.Dataset"

    def __getitem__(self, name: str) -> Observable:
        numbers = [
            str(each) for each, values in self.dataset.items() if not values.ndim and f"{each}_error" in self.dataset
        ]
        return _observable(self.dataset, name if name in numbers else choose("the observable", name, numbers))

    @property
    def operators(self) -> dict[str, Observable]:
        """The value of each operator that was given, by its name."""
        names = self.dataset.operator.data.tolist() if "operator" in self.dataset.coords else []
        return {name: operator_value(self.dataset.sel(operator=name)) for name in names}

    @property
    def doubts(self) -> list[str]:
        """The reasons not to trust these values in full, as sentences."""
        doubts = self.dataset.attrs.get("warnings", "").splitlines()
        if self.dataset.r_hat > LARGEST_R_HAT:
            doubts.append(f"The chains disagree (R-hat {self.dataset.r_hat:.2f} > {LARGEST_R_HAT}). Take more samples.")
        if math.isnan(self["renyi2"].mean):
            doubts.append("Noise hides the Rényi-2 entropy. Take more samples, or a smaller region.")
        if np.isnan(self.dataset.xx).any():
            doubts.append("The weights are so large that the ratios for xx and yy overflow.")
        return list(doubts)

    def table(self) -> dict[str, list[str]]:
        """The correlations with the nearest sites. Sites at one distance share a row only if their values agree."""
        data = self.dataset
        origin = 0 if isinstance(data.origin, str) else int(data.origin)
        distances = data.get("distance", data.site).data.round(9)
        shown: list[int] = []
        for distance in np.unique(np.delete(distances, origin)):
            sites = np.flatnonzero(distances == distance)
            shown += sorted(sites[group].min() for group in alike(data.zz.data[sites], data.zz_error.data[sites]))
        if len(shown) > _CORRELATIONS_SHOWN:
            shown[_CORRELATIONS_SHOWN - 1 : -1] = []  # The farthest stays, since it shows long-range order.
        rows = data.isel(site=shown)
        columns = {f"From site {origin} to": list(map(str, shown))}
        for name in ("zz", "xx", "yy"):
            columns[name] = list(map(_text, rows[name].data, rows[f"{name}_error"].data))
            if f"{name}_bias" in rows:
                columns[f"{name} bias"] = [f"{each:.1g}" for each in rows[f"{name}_bias"].data.round(12)]
        return columns | ({"exact zz": [f"{each:.6f}" for each in rows.zz_exact.data]} if "zz_exact" in rows else {})

    def summary(self) -> dict[str, str]:
        data = self.dataset
        rows = {"Model": data.model}
        rows |= {label: str(self[name]) for name, label in LABELS.items() if name in data}
        if "exponent" in data and not self["exponent"].error < 0.1:  # The correlations have sunk into the noise.
            del rows[LABELS["exponent"]]
        rows[LABELS["renyi2"]] += f" for {data.sizes['region']} of {data.sizes['site']} sites"
        if "structure_factor_peak" in data:
            peak = data.wave_vector.data[data.structure_factor.data.round(9).argmax()]
            rows["Peak of S(q)"] += f" at q/π = ({', '.join(f'{each + 0:.3g}' for each in (peak / np.pi).round(9))})"
        rows |= {f"⟨{name}⟩": str(value) for name, value in self.operators.items()}
        rows |= self._bond_rows()
        if data.attrs.get("broken_symmetry"):
            rows["Broken symmetry"] = data.broken_symmetry
        return rows | {"Method": self._method()}

    def save(self, path: PathLike) -> None:
        """Write `dataset` to `path` as netCDF."""
        save_dataset(path, KIND, VERSION, self.dataset)

    @classmethod
    def load(cls, path: PathLike) -> "Measurement":
        """Read what `save` or `spinloom nqs measure` wrote to `path`."""
        return cls(load_dataset(path, KIND, VERSION))

    def _bond_rows(self) -> dict[str, str]:
        """One row for each set of bonds whose energies agree, strongest first."""
        data = self.dataset
        if "bond_energy" not in data:
            return {}
        groups = alike(data.bond_energy.data, data.bond_energy_error.data)
        groups.sort(key=lambda group: -abs(data.bond_energy.data[group[0]]))
        rows = {}
        for group in groups[:_BONDS_SHOWN]:
            bond = data.isel(bond=group.min())
            label = "Bond {}-{}".format(*bond.bond_sites.data) + (
                f" and {len(group) - 1} alike" if len(group) > 1 else ""
            )
            energy = _text(float(bond.bond_energy), float(bond.bond_energy_error))
            rows[label] = f"energy {energy}, zz {_observable(bond, 'bond_zz')}"
        rest = sum(map(len, groups[_BONDS_SHOWN:]))
        return rows | ({"Weaker bonds": f"{rest} more, in bond_energy and in the figure"} if rest else {})

    def _method(self) -> str:
        data = self.dataset
        method = data.attrs.get("method", "sampling")
        if method == "projection":
            return f"the ground state, by projecting {data.walkers:,} walkers for a time {data.projection_time:.3g}"
        if method == "full sum":
            return f"the wave function, summed over {data.samples:,} configurations"
        more = f" ({data.diagonal_samples:,} for products of z)" if "diagonal_samples" in data.attrs else ""
        return f"the wave function, from {data.samples:,} samples{more} with R-hat {data.r_hat:.3f}"


def operator_value(data: "xr.Dataset") -> Observable:
    """That of the one operator which `data` holds."""
    real, imaginary = (_observable(data, name) for name in ("operator_mean", "operator_imaginary"))
    return real if data.is_hermitian else replace(real, imaginary=imaginary)


def alike(values: np.ndarray, errors: np.ndarray) -> list[np.ndarray]:
    """The places of `values` in groups that agree within their `errors`, lowest first."""
    order = values.argsort(kind="stable")
    starts = [0]
    for place, index in enumerate(order):
        first = order[starts[-1]]
        if (
            values[index] - values[first]
            > _DISTINCT * math.hypot(errors[index], errors[first]) + 1e-6 * abs(values[first]) + 1e-9
        ):
            starts.append(place)
    return np.split(order, starts[1:]) if len(order) else []


def _observable(data: "xr.Dataset", name: str) -> Observable:
    bias, exact = (float(data.get(f"{name}_{part}", math.nan)) for part in ("bias", "exact"))
    return Observable(
        float(data[name]), float(data[f"{name}_error"]), bias=bias, exact=None if math.isnan(exact) else exact
    )


def _text(value: float, error: float) -> str:
    return with_error(value, error) if error > 1e-12 else f"{round(value, 12) + 0:.7g}"
