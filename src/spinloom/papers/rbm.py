"""Y. Nomura, Investigating Network Parameters in Neural-Network Quantum States, J. Phys. Soc. Jpn. 91, 054709."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from spinloom.core.files import PathLike, check_outputs, together
from spinloom.core.kinds import REPORT, Output, picture_output
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.papers import rbm_figures as figures
from spinloom.papers.rbm_claims import Claim, judge
from spinloom.papers.rbm_study import FULL, ORDERED, QUICK, Study, run_study
from spinloom.plots.report import Picture, Section, Table, write_report
from spinloom.plots.style import save_figure

_INTRODUCTION = (
    "Y. Nomura (J. Phys. Soc. Jpn. 91, 054709, 2022) trained an RBM on the transverse-field Ising ring, and found the "
    "quantum phase transition at Γ = 1 in its weights. Every number here was computed afresh. Error bars are one "
    "standard error, and are often smaller than their points."
)
_CAVEAT = "This quick run has shorter rings than the paper, so claims about long rings need not hold in it."


@dataclass(frozen=True, repr=False)
class Reproduction(Summarised):
    """The report, the paper's claims beside our findings, and the numbers behind them."""

    path: Path
    claims: list[Claim]
    numbers: dict[str, Any]
    doubts: list[str]
    quick: bool

    def summary(self) -> dict[str, str]:
        rows = {claim.claim: f"{_verdict(claim)}. {claim.found}" for claim in self.claims}
        return rows | ({"Note": _CAVEAT} if self.quick else {}) | {"Report": str(self.path)}


def reproduce(out_dir: PathLike, *, quick: bool = False, seed: int = 0, progress: Progress = silent) -> Reproduction:
    """Write `rbm.html`, with Figures 1 to 6, and `rbm.png` in `out_dir`. `quick` stops at 64 sites, on a coarse grid.

    The states and the data stay in a folder beside the report, so an interrupted run resumes.
    """
    path = Path(out_dir, "rbm.html")
    overview = Path(out_dir, "rbm.png")
    check_outputs(Output(path, REPORT), picture_output(overview))
    folder = path.with_name(f"rbm-{'quick' if quick else 'full'}-seed{seed}")
    study = run_study(QUICK if quick else FULL, folder, seed, progress)
    claims = judge(study)
    sections = [Section("The paper's claims", [_claims_table(claims), *study.doubts]), *_figure_sections(study)]
    introduction = f"{_INTRODUCTION} {_CAVEAT}" if quick else _INTRODUCTION
    with together():
        write_report(path, "The weights of a neural quantum state, reproduced", introduction, sections)
        save_figure(figures.overview(study), overview)
    scan = study.scan.dataset
    heat = study.heat_by_length
    of_scan = ("length", "field", "relative_error", "w_tail", "w_tail_error", "critical_field", "critical_field_error")
    of_heat = ("field", "peak_temperature", "peak_temperature_error", "peak_height", "peak_height_error")
    numbers = {
        "claims": [asdict(claim) for claim in claims],
        "scan": {name: scan[name].values for name in of_scan},
        "specific_heat": {name: heat[name].values for name in of_heat},
    }
    return Reproduction(path, claims, numbers, study.doubts, quick)


def _verdict(claim: Claim) -> str:
    return "Holds" if claim.holds else "Not seen"


def _claims_table(claims: list[Claim]) -> Table:
    return Table(
        {
            "Figure": [claim.figure for claim in claims],
            "The paper says": [claim.claim for claim in claims],
            "We find": [claim.found for claim in claims],
            "Verdict (and its test)": [f"{_verdict(claim)} ({claim.test})" for claim in claims],
        }
    )


def _figure_sections(study: Study) -> list[Section]:
    length = study.lengths[-1]
    pictures = {
        "The network": Picture(
            figures.network(study),
            f"Nine sites of the ring of {length}. Each hidden spin meets every visible one through W(i − j), with no "
            f"biases. Line widths and numbers are the weights trained at Γ = {ORDERED}.",
        ),
        "The energy": Picture(figures.energies(study), "The RBM's energy against the exact one, from free fermions."),
        "The weights against distance": Picture(
            figures.profiles(study),
            f"L = {length}. The distance d counts from the largest weight, whose peak is cut off. Bands are errors. "
            "Training smooths the far weights as much as cross-validation supports, which is why they show no noise.",
        ),
        "The tail": Picture(
            figures.tails(study),
            "W_tail is the mean weight within L/16 of the far side of the ring. Each point is trained from an ordered "
            "and from a disordered start, and the lower energy counts. Where the two end in different states, the "
            "higher is drawn hollow in (b).",
        ),
        "The specific heat": Picture(
            figures.specific_heats(study),
            "The RBM as a classical system of 2L spins. At the dotted line, T = 1, it gives the wave function.",
        ),
        "The energy variance": Picture(
            figures.variances(study),
            "C·T² of the classical system. The bright ridge is its thermal transition; (b) cuts across it.",
        ),
    }
    return [Section(f"Figure {n}. {title}", [picture]) for n, (title, picture) in enumerate(pictures.items(), 1)]
