"""Figures and reports on how well a graph of spins follows its source model."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from spinloom.core.files import PathLike
from spinloom.plots.report import Picture, Section, Table, write_report
from spinloom.plots.style import COLOURS, panels
from spinloom.xy.checks.checking import Check
from spinloom.xy.checks.sweeps import AXES

MOST_POINTS = 4000


def accuracy_figure(check: Check) -> Figure:
    """The graph's outputs against the model's, and the error after each layer."""
    figure, (left, right) = panels(2)
    every = slice(None, None, 1 + check.outputs.size // MOST_POINTS)
    wanted, found = check.source_outputs.ravel()[every], check.outputs.ravel()[every]
    left.axline((wanted[0], wanted[0]), slope=1, color="#bbbbbb", linewidth=1, zorder=0)
    left.plot(wanted, found, ".", markersize=2)
    left.set(xlabel="output of the model", ylabel="output of the spins")
    for label, errors in (
        ("largest", [layer.max_error for layer in check.layers]),
        ("RMS", [layer.rms_error for layer in check.layers]),
    ):
        right.semilogy(np.maximum(errors, 1e-16), "o-", markersize=4, label=label)
    if len(check.layers) <= 24:
        names = [layer.name if len(layer.name) <= 16 else "…" + layer.name[-15:] for layer in check.layers]
        right.set_xticks(range(len(names)), names, rotation=40, ha="right", parse_math=False)
    else:
        right.set_xlabel("layer")
    right.set_ylabel("error / range of the layer")
    right.legend(frameon=False)
    return figure


def check_section(check: Check, title: str = "Where accuracy went") -> Section:
    """The summary, the table of layers and their figure, for a report."""
    caption = (
        "Each row is a nonlinear node with the linear nodes before it. Swing is peak to peak. A margin near 0 means "
        "that a spin's drives nearly cancel. Errors include those of earlier layers."
    )
    picture = Picture(accuracy_figure(check), "Left: a perfect graph lies on the line. Right: the error, by layer.")
    return Section(title, [check.summary(), *check.doubts, Table(check.table(), caption), picture])


def write_check_report(path: PathLike, check: Check) -> None:
    introduction = "The graph was simulated with the spin equation alone, and the model was run by ONNX Runtime."
    write_report(path, "A graph of spins against its source model", introduction, [check_section(check)])


def tolerance_figure(dataset: xr.Dataset) -> Figure:
    """Each score against the longest swept key, with a curve for each setting of the others."""
    key = max(map(str, dataset.dims), key=dataset.sizes.__getitem__)
    others = [str(dimension) for dimension in dataset.dims if dimension != key]
    labels = {"agreement": "agreement (%)", "accuracy": "accuracy (%)", "rms": "RMS error / output range"}
    shown = [name for name in labels if name in dataset]
    figure, axes = panels(len(shown), width=4.2)
    x = dataset[key].values
    for number, index in enumerate(np.ndindex(*(dataset.sizes[other] for other in others))):
        curve = dataset.isel(dict(zip(others, index, strict=True)))
        label = ", ".join(f"{AXES[other]} {curve[other].item():g}" for other in others)
        for panel, name in zip(axes, shown, strict=True):
            scale, colour = 1 if name == "rms" else 100, COLOURS[number % len(COLOURS)]
            y, error = scale * curve[name].values, scale * curve[f"{name}_error"].values
            panel.errorbar(x, y, error, fmt="o-", markersize=4, capsize=2, color=colour, label=label)
    for panel, name in zip(axes, shown, strict=True):
        panel.set(xlabel=AXES[key], ylabel=labels[name])
        if key == "coupling_bits":
            panel.set_xticks(x)
        elif x[0] > 0 and x[-1] > 9 * x[0]:
            panel.set_xscale("log")
    if (dataset["rms"] > 0).all():
        axes[-1].set_yscale("log")
    if others:
        axes[0].legend(frameon=False)
    return figure
