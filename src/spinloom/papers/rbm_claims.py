"""The claims of Nomura's paper, each judged by our own numbers."""

from dataclasses import dataclass

import xarray as xr

from spinloom.core.estimates import Estimate
from spinloom.papers.rbm_study import CRITICAL, DISORDERED, ORDERED, Study


@dataclass(frozen=True)
class Claim:
    """What the paper says, what we find, and the test that decides whether it `holds`."""

    figure: int
    claim: str
    found: str
    test: str
    holds: bool


def judge(study: Study) -> list[Claim]:
    """The claims, in the order of their figures."""
    return [*_of_energies(study), *_of_tails(study), *_of_heat(study)]


def _of_energies(study: Study) -> list[Claim]:
    worst = study.longest.isel(study.longest["relative_error"].argmax(...))
    error = Estimate(100 * float(worst["relative_error"]), 100 * float(worst["energy_error"] / -worst["exact_energy"]))
    field = float(worst["field"])
    return [
        Claim(2, "The energy is off by at most 0.1%", f"At most {error} %", "rounds to 0.1%", error.mean < 0.15),
        Claim(
            2, "The error is largest near Γ = 1", f"At Γ = {field:.4g}", "within 0.05", abs(field - CRITICAL) < 0.051
        ),
    ]


def _of_tails(study: Study) -> list[Claim]:
    data = study.scan.dataset
    lengths = study.lengths
    scaled = data[["w_tail", "w_tail_error"]] * data["length"]
    ordered = _by_length(scaled.sel(field=ORDERED), "w_tail")
    disordered = _by_length(scaled.sel(field=DISORDERED), "w_tail")[-1]
    falls = _by_length(data, "critical_field")
    return [
        Claim(
            3,
            f"W saturates at a finite value at Γ = {ORDERED}",
            f"L·W_tail = {ordered[-1]}",
            "over 5 errors from 0",
            ordered[-1].mean > 5 * ordered[-1].error,
        ),
        Claim(
            3,
            f"The tail vanishes at Γ = {DISORDERED}",
            f"L·W_tail = {disordered}",
            "under 0.02",
            abs(disordered.mean) < 0.02,
        ),
        Claim(
            4,
            "The tail's fall sharpens at Γ = 1 as L grows",
            "It falls at Γ = " + _listed(falls, lengths),
            "narrows, and ends within 0.02",
            falls[-1].error < falls[0].error and abs(falls[-1].mean - CRITICAL) <= 0.02,
        ),
        Claim(
            4,
            "L·W_tail converges in the ordered phase",
            f"At Γ = {ORDERED}: " + _listed(ordered, lengths),
            "the last two within 10%",
            abs(ordered[-1].mean - ordered[-2].mean) < 0.1 * ordered[-1].mean,
        ),
    ]


def _of_heat(study: Study) -> list[Claim]:
    ordered, disordered = (study.heat_by_length.sel(field=field) for field in (ORDERED, DISORDERED))
    growing = _by_length(ordered, "peak_height")
    flat = _by_length(disordered, "peak_height")
    place = _by_length(ordered, "peak_temperature")[-1]
    order = _by_length(ordered.sel(temperature=1), "magnetisation")
    variance = study.heat_by_field["energy_variance"].max("temperature")
    below = variance.where(variance["field"] <= ORDERED)
    above = variance.where(variance["field"] >= DISORDERED)
    return [
        Claim(
            5,
            f"At Γ = {ORDERED} the RBM has a thermal transition",
            "The peak of C is " + _listed(growing, study.lengths),
            "grows with L by over 10%",
            growing[-1].mean > 1.1 * growing[0].mean,
        ),
        Claim(
            5,
            "T = 1 lies in its paramagnetic phase",
            f"The peak is at T = {place}; at T = 1, ⟨|m|⟩ is " + _listed(order, study.lengths),
            "peak below 1, and ⟨|m|⟩ falls with L",
            place.mean < 1 and order[-1].mean < order[0].mean,
        ),
        Claim(
            5,
            f"At Γ = {DISORDERED} there is only a crossover",
            "The peak of C is " + _listed(flat, study.lengths),
            "grows with L by under 10%",
            flat[-1].mean < 1.1 * flat[0].mean,
        ),
        Claim(
            6,
            "The energy variance changes in kind at Γ = 1",
            f"Its maximum over T is at least {below.min():.2f} for Γ ≤ {ORDERED}, "
            f"and at most {above.max():.2f} for Γ ≥ {DISORDERED}",
            "a ratio over 1.5",
            bool(below.min() > 1.5 * above.max()),
        ),
    ]


def _by_length(data: xr.Dataset, name: str) -> list[Estimate]:
    return list(map(Estimate, data[name].values.tolist(), data[f"{name}_error"].values.tolist()))


def _listed(values: list[Estimate], lengths: list[int]) -> str:
    return ", ".join(f"{value} (L = {length})" for value, length in zip(values, lengths, strict=True))
