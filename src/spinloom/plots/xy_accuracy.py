"""Figures and reports on how well a graph of spins follows its source model."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from spinloom.core.files import PathLike
from spinloom.plots.report import Picture, Section, Table, write_report
from spinloom.plots.style import panels, shortened, slices
from spinloom.xy.checks.checking import Check
from spinloom.xy.checks.tolerances import AXES
from spinloom.xy.machine.verdict import ranges_of

MOST_POINTS = 4000


def accuracy_figure(check: Check) -> Figure:
    """The error of each output against its value, and the error after each layer."""
    figure, (left, *others) = panels(2 if check.layers else 1, width=5.0)
    ranges = ranges_of(check.graph, check.source_outputs)
    low = check.source_outputs.min(axis=0)
    error = ((check.outputs - check.source_outputs) / ranges).ravel()
    is_shared = np.ptp(ranges) == 0
    wanted = (check.source_outputs if is_shared else (check.source_outputs - low) / ranges).ravel()
    shown = np.random.default_rng(0).permutation(len(error))[:MOST_POINTS]
    shown = np.append(shown, np.nan_to_num(np.abs(error)).argmax())
    left.axhline(0, color="#bbbbbb", linewidth=1, zorder=0)
    left.plot(wanted[shown], error[shown], ".", markersize=2)
    label = "output of the model" if is_shared else "output of the model, within its range"
    left.set(xlabel=label, ylabel="error of the spins / output range")
    if not others:
        return figure
    (right,) = others
    layers = check.layers
    if layers[0].max_error < 1e-12:  # Exact inputs would stretch the axis by ten decades.
        layers = layers[1:]
    for label, errors in (
        ("largest", [layer.max_error for layer in layers]),
        ("RMS", [layer.rms_error for layer in layers]),
    ):
        right.semilogx(np.clip(errors, 1e-16, 1e16), range(len(layers)), "o-", markersize=4, label=label)
    if len(layers) <= 20:
        names = [shortened(layer.name, 24) for layer in layers]
        right.set_yticks(range(len(names)), names, size=9, parse_math=False)
    else:
        right.set_ylabel("layer")
    right.invert_yaxis()
    right.xaxis.set_minor_formatter(NullFormatter())
    right.set_xlabel("error / range of the layer")
    right.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def check_section(check: Check, title: str = "Where accuracy went") -> Section:
    """The summary, the table of layers and their figure, for a report."""
    caption = (
        "Each row is a nonlinear node with the linear nodes before it. Swing is peak to peak. A margin near 0 means "
        "that a spin's drives nearly cancel. Errors include those of earlier layers."
    )
    if not check.layers:
        return Section(title, [check.summary(), Picture(accuracy_figure(check), "The error of the outputs.")])
    picture = Picture(accuracy_figure(check), "Left: the error of the outputs. Right: the error after each layer.")
    return Section(title, [check.summary(), Table(check.table(), caption), picture])


def write_check_report(path: PathLike, check: Check) -> None:
    """The verdict, and then what it rests on."""
    title = "The graph fails its check" if check.doubts else "The graph passes its check"
    method = "The graph was simulated with the spin equation alone, and the model was run by ONNX Runtime."
    details = check_section(check)
    write_report(
        path, title, " ".join([check.verdict, *check.doubts[1:]]), [Section(details.title, [method, *details.parts])]
    )


def tolerance_figure(dataset: xr.Dataset) -> Figure:
    """Each score against the longest swept key, with a curve for each setting of the others."""
    key = max(map(str, dataset.dims), key=dataset.sizes.__getitem__)
    others = [str(dimension) for dimension in dataset.dims if dimension != key]
    labels = {"agreement": "agreement (%)", "accuracy": "accuracy (%)", "rms": "RMS error / output range"}
    shown = [name for name in labels if name in dataset]
    figure, axes = panels(len(shown), width=4.2)
    x = dataset[key].values
    for curve in slices(dataset, others):
        label = ", ".join(f"{AXES[other]} {curve[other].item():g}" for other in others)
        for panel, name in zip(axes, shown, strict=True):
            scale = 1 if name == "rms" else 100
            y = scale * curve[name].values
            error = scale * curve[f"{name}_error"].values
            panel.errorbar(x, y, error, fmt="o-", markersize=4, capsize=2, label=label)
    for panel, name in zip(axes, shown, strict=True):
        panel.set(xlabel=AXES[key], ylabel=labels[name])
        if key == "coupling_bits":
            panel.set_xticks(x)
        elif x[-1] > 9 * (least := x[x > 0].min(initial=np.inf)):
            if x[0] > 0:
                panel.set_xscale("log")
            else:
                panel.set_xscale("symlog", linthresh=least)
    if (dataset["rms"] > 0).all():
        axes[-1].set_yscale("log")
    if others:
        axes[0].legend(frameon=False)
    return figure
