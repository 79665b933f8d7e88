"""The sections that set the XY paper's functions and classifiers beside compiled graphs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from spinloom import xy
from spinloom.papers import xy_circuits as paper
from spinloom.papers import xy_figures as figures
from spinloom.papers.xy_block_studies import Numbers
from spinloom.papers.xy_figures import DOMAIN, Scores
from spinloom.plots.graphs import draw_graph
from spinloom.plots.report import Picture, Section, Table

NOISES = (0.0, 1e-6, 0.01)  # rad


def function_study(
    figure: int, name: str, function: paper.TanhNetwork, circuit: xy.SpinGraph, seed: int
) -> tuple[Section, Numbers]:
    """The section of a `figure` that sets a `function` of some `name` beside its `circuit` and its compiled graph."""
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


def circles(count: int, seed: int) -> tuple[Section, Numbers]:
    """The section on the circles, scored on `count` points that the `seed` draws."""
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


def moons(count: int, seed: int) -> tuple[Section, Numbers]:
    """The section on the moons, scored on `count` points that the `seed` draws."""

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
    points, labels = data(seed)
    source = next(iter(models))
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
    robust = xy.compile(network.to_onnx(), data(seed + 1)[0], hardware="noisy", method="lower", seed=seed).graph
    rivals = {"the paper's blocks": program, "compiled for ideal": compiled, "compiled for noisy": robust}
    under_noise = {name: _under_noise(graph, points, labels, seed) for name, graph in rivals.items()}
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
        Table(
            {
                "Graph": list(rivals),
                "Working spins": [graph.spins for graph in rivals.values()],
                **{f"{noise:g} rad": [f"{found[noise]:.1%}" for found in under_noise.values()] for noise in NOISES},
            },
            "Accuracy under phase noise. A graph compiled for ideal hardware owes its precision to tiny swings.",
        ),
        Picture(draw_graph(program), f"Figure {figure}, bottom. The corrected program."),
        Picture(draw_graph(compiled), "The compiled network, without the values of its couplings."),
    ]
    return Section(title, parts), {"accuracy": accuracy, "under_noise": under_noise, **graphs}


def _under_noise(graph: xy.SpinGraph, points: np.ndarray, labels: np.ndarray, seed: int) -> dict[float, float]:
    """The accuracy at each of the NOISES."""
    models = {
        noise: partial(xy.simulate, graph, hardware=xy.Hardware(phase_noise=noise), seed=seed) for noise in NOISES
    }
    return {noise: float(np.mean((_scores(model)(points) > 0) == labels)) for noise, model in models.items()}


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
