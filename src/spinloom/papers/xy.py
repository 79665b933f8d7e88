"""Reproduce "XY Neural Networks" (Stroev and Berloff, arXiv:2103.17244), and set compiled graphs beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spinloom import xy
from spinloom.core.files import PathLike, check_writable
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.papers import xy_circuits as paper
from spinloom.papers import xy_figures as figures
from spinloom.papers.xy_figures import DOMAIN, Scores
from spinloom.plots.graphs import draw_graph, draw_schedule
from spinloom.plots.report import Picture, Section, Table, write_report
from spinloom.xy.blocks import Spin

Numbers = dict[str, Any]

_INTRODUCTION = (
    "N. Stroev and N. G. Berloff build neural networks from XY spins, each of which settles at arg(−Σ J e^{iθ}) over "
    "its sources (arXiv:2103.17244). Every result here was computed for this report. The figures are rebuilt from "
    "their captions, so a circuit that the paper gives only as a drawing is a reconstruction."
)
_LEGEND = (
    "Inputs are at the top and outputs are yellow. Green spins are references, drawn beside each spin that they pull "
    "on. Unlabelled couplings are −1, and positive ones are red."
)


@dataclass(frozen=True, repr=False)
class Reproduction(Summarised):
    """The report, and its numbers by section: blocks, f1, f2, circles, moons and self_locking."""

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
            rows |= {f"{name}, {model}": f"{accuracy:.1%} right" for model, accuracy in scores}
        locked = self.numbers["self_locking"]
        rows["self-locking"] = f"{locked['spins']} spins in {locked['steps']} steps"
        return {**rows, "report": str(self.path)}


def reproduce(out_dir: PathLike, *, quick: bool = False, seed: int = 0, progress: Progress = silent) -> Reproduction:
    """Write `xy.html` in `out_dir`, with Figures 1 to 8, Tables 1 to 4 and both programs. `quick` uses fewer points."""
    path = check_writable(Path(out_dir) / "xy.html")
    count = 1000 if quick else 10_000
    studies: dict[str, Callable[[], tuple[Section, Numbers]]] = {
        "blocks": _blocks,
        "f1": partial(_function, 3, "F1", paper.F1, paper.f1_circuit(), seed),
        "f2": partial(_function, 4, "F2", paper.F2, paper.f2_circuit(), seed),
        "circles": partial(_circles, count, seed),
        "moons": partial(_moons, count, seed),
        "self_locking": _self_locking,
        "optimal_couplings": partial(_optimal_couplings, 15 if quick else 57),
    }
    sections, numbers = [], {}
    for done, (name, study) in enumerate(studies.items()):
        progress("Reproducing the XY paper", done, len(studies) + 1)
        section, numbers[name] = study()
        sections.append(section)
    write_report(path, "XY Neural Networks, reproduced", _INTRODUCTION, sections)
    progress("Reproducing the XY paper", len(studies) + 1, len(studies) + 1)
    return Reproduction(path, numbers)


def _blocks() -> tuple[Section, Numbers]:
    x, (u, v) = DOMAIN[:, None], (side.reshape(-1, 1) for side in np.meshgrid(DOMAIN[::10], DOMAIN[::10]))
    pairs = np.hstack([u, v])
    cases: dict[str, tuple[str, Callable[..., Spin], np.ndarray, np.ndarray]] = {
        "scale": ("x / 4", partial(xy.Circuit.scale, factor=0.25), x, x / 4),
        "negate": ("−x", xy.Circuit.negate, x, -x),
        "half_sum": ("(x + y) / 2, on ±1.55", xy.Circuit.half_sum, 0.99 * pairs, 0.99 * (u + v) / 2),
        "activation": ("1.5 tanh 4x + x/2", xy.Circuit.activation, x, figures.activation_target(x)),
        "saturate": ("0.75 tanh 4x", xy.Circuit.saturate, x, 0.75 * np.tanh(4 * x)),
        "leaky_relu": ("max(x, 0.01 x)", xy.Circuit.leaky_relu, x, np.maximum(x, 0.01 * x)),
        "maximum": ("max(x, y), on ±π/4", xy.Circuit.maximum, pairs / 2, np.maximum(u, v) / 2),
        "softmax": ("1 / (1 + exp(y − x))", xy.Circuit.softmax, pairs, 1 / (1 + np.exp(v - u))),
        "decide": (
            "(π/2) sign x, for |x| > 0.1",
            xy.Circuit.decide,
            x[abs(x) > 0.1, None],
            np.pi / 2 * np.sign(x[abs(x) > 0.1, None]),
        ),
    }
    numbers = {}
    for name, (_, block, rows, wanted) in cases.items():
        circuit = xy.Circuit()
        graph = circuit.graph(block(circuit, *(circuit.input() for _ in rows.T)))
        numbers[name] = {"spins": graph.spins, "max_error": float(np.abs(xy.simulate(graph, rows) - wanted).max())}
    columns: dict[str, list[Any]] = {
        "Block": list(cases),
        "Stands for": [case[0] for case in cases.values()],
        "Working spins": [found["spins"] for found in numbers.values()],
        "Largest error": [f"{found['max_error']:.2g}" for found in numbers.values()],
    }
    parts: list[Picture | Table] = [
        Picture(
            figures.basic_blocks(),
            f"Figure 1. From the left: scaling, two scalings, the half sum, and the half sum with "
            f"the activation. {_LEGEND}",
        ),
        Picture(
            figures.block_responses(),
            "Figure 2. Responses of the blocks. The paper gives no J for the middle block of the negation; "
            "1.54 makes its slope −1.",
        ),
        Table(columns, "Absolute errors, on the working domain ±π/2 unless stated."),
    ]
    return Section("The blocks", parts), numbers


def _function(
    figure: int, name: str, function: paper.TanhNetwork, circuit: xy.SpinGraph, seed: int
) -> tuple[Section, Numbers]:
    compiled = xy.compile(function.to_onnx(), np.linspace(DOMAIN[0], DOMAIN[-1], 256)[:, None], seed=seed).graph
    exact = function(DOMAIN[:, None])
    numbers = {
        kind: {
            **_size(graph),
            "max_error": float(np.abs(xy.simulate(graph, DOMAIN[:, None]) - exact).max() / np.ptp(exact)),
        }
        for kind, graph in (("paper", circuit), ("compiled", compiled))
    }
    parts: list[Picture | Table] = [
        Picture(
            figures.function_fit(function, circuit, compiled),
            f"Figure {figure}, top. The function {name}, from the paper's blocks and from the compiler.",
        ),
        _comparison(numbers, "Errors are relative to the range of the function."),
        Picture(draw_graph(circuit), f"Figure {figure}, bottom. The circuit of blocks."),
    ]
    return Section(f"The function {name}", parts), numbers


def _circles(count: int, seed: int) -> tuple[Section, Numbers]:
    programs = {kind: paper.circles_program(corrected=kind == "corrected") for kind in ("as printed", "corrected")}
    models: dict[str, Scores] = {
        "Table 1": _scores(paper.TABLE_1),
        "Table 2 as printed": _scores(paper.TABLE_2),
        "Table 2 corrected": lambda x: paper.spin_features(paper.TABLE_2, x).mean(axis=1) + paper.TABLE_2.output[0][-1],
        **{f"program {kind}": _scores(partial(xy.simulate, graph)) for kind, graph in programs.items()},
    }
    note = (
        "The paper does not give the ratio of the rings; here it is 0.3. Table 2 works with R(z/3) for tanh z and its "
        "bias on the mean of the features. The program works with x12 = x11 and g = −0.38. These corrections need not "
        "be the authors' values."
    )
    data = partial(paper.circles, count)
    return _classification("Circles", 5, note, data, seed, paper.TABLE_1, programs["corrected"], models)


def _moons(count: int, seed: int) -> tuple[Section, Numbers]:
    def centred(seed: int) -> tuple[np.ndarray, np.ndarray]:
        points, labels = paper.moons(count, seed)
        return points - paper.MOONS_SHIFT, labels

    def uncentred(model: Scores) -> Scores:
        return lambda x: model(x + paper.MOONS_SHIFT)

    graph = paper.moons_program()
    program = _scores(partial(xy.simulate, graph))
    models: dict[str, Scores] = {
        "Table 3 corrected": _scores(paper.TABLE_3_CORRECTED),
        "Table 3 as printed": uncentred(_scores(paper.TABLE_3)),
        "Table 4 as printed": uncentred(_scores(paper.TABLE_4)),
        "Table 4 corrected": lambda x: paper.spin_features(paper.TABLE_4, x).sum(axis=1) + paper.TABLE_4.output[0][-1],
        "program as printed": uncentred(program),
        "program corrected": program,
    }
    note = (
        "Each corrected model takes x − 0.5 for x, which is the axis of the maps; the program needs no other change. "
        "Table 3 also takes 6.0 for the −3.5880 that repeats an entry of Table 1, and Table 4 takes R(z/3) for tanh z."
    )
    return _classification("Moons", 6, note, centred, seed, paper.TABLE_3_CORRECTED, graph, models)


def _classification(
    title: str,
    figure: int,
    note: str,
    data: Callable[[int], tuple[np.ndarray, np.ndarray]],
    seed: int,
    network: paper.TanhNetwork,
    program: xy.SpinGraph,
    models: dict[str, Scores],
) -> tuple[Section, Numbers]:
    """The first of the `models` is the `network`. It is compiled on other points than those that score it."""
    (points, labels), source = data(seed), next(iter(models))
    compiled = xy.compile(network.to_onnx(), data(seed + 1)[0], seed=seed).graph
    models = {**models, "compiled": _scores(partial(xy.simulate, compiled))}
    classes = {name: model(points) > 0 for name, model in models.items()}
    accuracy = {name: float(np.mean(found == labels)) for name, found in classes.items()}
    logits = network(points)
    graphs: Numbers = {
        kind: {**_size(graph), "agreement": float(np.mean(classes[name] == classes[source]))}
        for kind, name, graph in (("paper", "program corrected", program), ("compiled", "compiled", compiled))
    }
    graphs["compiled"]["max_error"] = float(np.abs(xy.simulate(compiled, points) - logits).max() / np.ptp(logits))
    mapped = {name: models[name] for name in (source, "program as printed", "program corrected", "compiled")}
    parts: list[str | Picture | Table] = [
        note,
        Table(
            {"Model": list(accuracy), "Accuracy": [f"{share:.1%}" for share in accuracy.values()]},
            f"On {len(points):,} points with noise 0.1.",
        ),
        Picture(
            figures.decision_maps(points[:200], labels[:200], network, mapped),
            f"Figure {figure}, top and middle. Decision regions, with the zeros of the network's hidden sums in "
            "black, and below them each model's score.",
        ),
        _comparison(graphs, f"Against the network of {source}. The paper's program gives a class, and no logits."),
        Picture(draw_graph(program), f"Figure {figure}, bottom. The corrected program."),
        Picture(draw_graph(compiled), "The compiled network, without the values of its couplings."),
    ]
    return Section(title, parts), {"accuracy": accuracy, **graphs}


def _self_locking() -> tuple[Section, Numbers]:
    graph = paper.figure_7_circuit()
    schedule = xy.self_lock(graph, spins=8, steps=8)
    difference = schedule.verify(DOMAIN[:, None])
    parts: list[Picture | dict[str, str]] = [
        Picture(draw_graph(graph), "Figure 7, left. F_t(0.5 (x + 1.4)), with a spin for each block."),
        Picture(draw_schedule(schedule), "Figure 7, right. The same spins, by number, on a pool of self-locking ones."),
        {**schedule.summary(), "difference in the outputs": f"{difference:.1g} of their range"},
    ]
    return Section("Self-locking", parts), {"spins": schedule.spins, "steps": schedule.steps, "max_error": difference}


def _optimal_couplings(points: int) -> tuple[Section, Numbers]:
    factors = [-1, -0.5, -0.25, 0.1, 0.25, 0.75, 1.25, 2]
    numbers = {norm: [xy.scaling_coupling(factor, norm) for factor in factors] for norm in ("slope", "l1", "linf")}
    headings = ("J for small signals", "J best in L¹", "J best in L∞")
    columns = {
        name: [f"{coupling:.4f}" for coupling in found] for name, found in zip(headings, numbers.values(), strict=True)
    }
    parts: list[Picture | Table] = [
        Picture(
            figures.approximation_errors(points),
            "Figure 8. The paper's caption of (c) drops the factor 1.5. The half sum is exact, so (d) shows rounding.",
        ),
        Table({"k": factors, **columns}),
    ]
    return Section("The best couplings", parts), {"factor": factors, **numbers}


def _scores(model: Scores) -> Scores:
    """One score for each point, positive for class 1, from a model of one output or two."""

    def score(x: np.ndarray) -> np.ndarray:
        y = model(x)
        return np.asarray(y[:, 1] - y[:, 0] if y.shape[1] == 2 else y[:, 0])

    return score


def _size(graph: xy.SpinGraph) -> Numbers:
    return {"spins": graph.spins, "couplings": graph.couplings, "depth": graph.depth}


def _comparison(graphs: Numbers, caption: str) -> Table:
    layout = {
        "spins": ("Working spins", ","),
        "couplings": ("Couplings", ","),
        "depth": ("Depth", ","),
        "agreement": ("Agreement", ".2%"),
        "max_error": ("Largest error", ".2g"),
    }
    columns = {
        heading: [format(found[key], form) if key in found else "–" for found in graphs.values()]
        for key, (heading, form) in layout.items()
        if key in graphs["compiled"]
    }
    return Table({"Graph": ["The paper's blocks", "Compiled"], **columns}, caption)
