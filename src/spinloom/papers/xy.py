"""Reproduce "XY Neural Networks" (Stroev and Berloff, arXiv:2103.17244), and set compiled graphs beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from spinloom.core.files import PathLike, check_outputs
from spinloom.core.kinds import REPORT, Output
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.papers import xy_block_studies as blocks
from spinloom.papers import xy_circuits as paper
from spinloom.papers import xy_machine_studies as machines
from spinloom.papers import xy_network_studies as networks
from spinloom.papers.xy_block_studies import Numbers
from spinloom.plots.report import Section, write_report

_INTRODUCTION = (
    "N. Stroev and N. G. Berloff build neural networks from XY spins, each of which settles at arg(−Σ J e^{iθ}) over "
    "its sources (arXiv:2103.17244). Every result here was computed for this report. The figures are rebuilt from "
    "their captions, so a circuit that the paper gives only as a drawing is a reconstruction."
)


@dataclass(frozen=True, repr=False)
class Reproduction(Summarised):
    """The report, and its numbers by section: blocks, f1, f2, circles, moons, hamiltonians and self_locking."""

    path: Path
    numbers: Numbers

    def summary(self) -> dict[str, str]:
        rows = {}
        for name in ("f1", "f2"):
            rows[name.upper()] = "; ".join(
                f"{kind}: {found['spins']} spins, error {found['max_error']:.2g}"
                for kind, found in self.numbers[name].items()
            )
        for name in ("circles", "moons"):
            scores = self.numbers[name]["accuracy"].items()
            rows |= {f"{name.capitalize()}, {model}": f"{accuracy:.1%} right" for model, accuracy in scores}
            rows[f"{name.capitalize()}, at 0.01 rad"] = "; ".join(
                f"{model}: {by_noise[0.01]:.1%}" for model, by_noise in self.numbers[name]["under_noise"].items()
            )
            found = self.numbers["hamiltonians"][name]
            rows[f"{name.capitalize()}, reciprocal"] = (
                f"{found['polariton']:.1%} right on {found['condensates']} condensates; a flawed device goes from "
                f"{found['flawed']:.1%} to {found['trained_on_device']:.1%} when trained on"
            )
        locked = self.numbers["self_locking"]
        rows["Self-locking"] = f"{locked['spins']} spins in {locked['steps']} steps"
        return {**rows, "Report": str(self.path)}


def reproduce(out_dir: PathLike, *, quick: bool = False, seed: int = 0, progress: Progress = silent) -> Reproduction:
    """Write `xy.html` in `out_dir`, with Figures 1 to 8, Tables 1 to 4 and both programs, and a true XY machine.

    `quick` uses fewer points, the `seed` draws them, and `progress` is told of each section.
    """
    path = Path(out_dir, "xy.html")
    check_outputs(Output(path, REPORT))
    count = 1000 if quick else 10_000
    studies: dict[str, Callable[[], tuple[Section, Numbers]]] = {
        "blocks": blocks.responses,
        "f1": partial(networks.function_study, 3, "F1", paper.F1, paper.f1_circuit(), seed),
        "f2": partial(networks.function_study, 4, "F2", paper.F2, paper.f2_circuit(), seed),
        "circles": partial(networks.circles, count, seed),
        "moons": partial(networks.moons, count, seed),
        "hamiltonians": partial(machines.hamiltonians, 200 if quick else 2000, seed),
        "self_locking": blocks.self_locking,
        "optimal_couplings": partial(blocks.optimal_couplings, 15 if quick else 57),
    }
    sections = []
    numbers = {}
    for done, (name, study) in enumerate(studies.items()):
        progress("Reproducing the XY paper", done, len(studies) + 1)
        section, numbers[name] = study()
        sections.append(section)
    write_report(path, "XY Neural Networks, reproduced", _INTRODUCTION, sections)
    progress("Reproducing the XY paper", len(studies) + 1, len(studies) + 1)
    return Reproduction(path, numbers)
