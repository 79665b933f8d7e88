"""The result of a search for levels: its gap, its doubts, its table and its file."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from spinloom.core.estimates import Estimate, with_error
from spinloom.core.files import PathLike, load_dataset, save_dataset
from spinloom.core.summary import Summarised

if TYPE_CHECKING:
    import xarray as xr

KIND, VERSION = "spinloom spectrum", 1
TRAINED = "each trained in its sector"
BUILT = "built on the ground state"
_LEVELS_SHOWN = 80

Row = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum(Summarised):
    """The low-lying levels of a model.

    Attributes:
        dataset: Their labels, momenta, energies and excitation energies, lowest first along `level`.

    >>> nqs.spectrum(nqs.heisenberg("chain:4"), momenta=[0], magnetisation=0, time=1).levels[0]["label"]
    'S = 0, k = 0, χ = (+)'
    """

    dataset: "xr.Dataset"

    @property
    def gap(self) -> Estimate:
        """To the lowest level that is distinct from the ground level, or NaN. Its error includes the bias."""
        return Estimate(float(self.dataset.gap), float(self.dataset.gap_error))

    @property
    def levels(self) -> list[Row]:
        """Each level's variables by name, as plain numbers, lists and text."""
        data = self.dataset.drop_vars(
            [name for name, each in self.dataset.variables.items() if "level" not in each.dims]
        )
        return [{str(name): each.data[n].tolist() for name, each in data.items()} for n in range(data.sizes["level"])]

    @property
    def doubts(self) -> list[str]:
        """The reasons not to trust the gap in full, as sentences."""
        gap = self.gap
        accuracy = self.dataset.accuracy
        if math.isnan(gap.mean):
            return ["No level is distinct from the ground level within the errors, so there is no gap to give."]
        if gap.error > 2 * accuracy * gap.mean:
            remedy = (
                "Give it more --time."
                if self.dataset.method == TRAINED
                else "A smaller --accuracy shrinks the error, but not the bias."
            )
            return [f"The gap is uncertain by {gap.error / gap.mean:.1%}, and not {accuracy:.1%}. {remedy}"]
        return []

    def table(self) -> dict[str, list[str]]:
        shown = self.levels[:_LEVELS_SHOWN]
        return {
            "Sector": [each["label"] for each in shown],
            "Energy": [_text(each["energy"], each["energy_error"]) for each in shown],
            "Excitation": [_text(each["excitation"], each["excitation_error"]) for each in shown],
            "Bias": [f"{each['excitation_bias']:.1g}" for each in shown],
        }

    def summary(self) -> dict[str, str]:
        data = self.dataset
        count = self.dataset.sizes["level"]
        rows = {
            "Model": data.model,
            "Ground level": f"{_text(float(data.energy[0]), float(data.energy_error[0]))}, at {data.label.data[0]}",
        }
        if not math.isnan(self.gap.mean):
            rows["Gap"] = f"{self.gap}, to {data.label.data[int(data.gap_level)]}"
        rows["Levels"] = f"{count}, {data.method}" + (
            f"; the lowest {_LEVELS_SHOWN} are shown" if count > _LEVELS_SHOWN else ""
        )
        return rows

    def save(self, path: PathLike) -> None:
        """Write `dataset` to `path` as netCDF."""
        save_dataset(path, KIND, VERSION, self.dataset)

    @classmethod
    def load(cls, path: PathLike) -> "Spectrum":
        """Read what `save` or `spinloom nqs spectrum` wrote to `path`."""
        return cls(load_dataset(path, KIND, VERSION))


def _text(value: float, error: float) -> str:
    return with_error(value, error) if error > 1e-9 * abs(value) else f"{value:.7g}"
