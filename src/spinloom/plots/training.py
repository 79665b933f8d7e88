"""The course of training."""

import numpy as np
from matplotlib.figure import Figure

from spinloom.nqs import State
from spinloom.plots.style import panels


def training_figure(state: State) -> Figure:
    """The energy at each step of each start and rung: as a relative error where the exact energy is known."""
    figure, (panel,) = panels(width=6.4)
    exact = state.exact_energy
    for branch in state.branches:
        energies = (branch.history - exact) / abs(exact) if exact else branch.history
        panel.plot(np.arange(1, len(energies) + 1), energies, linewidth=0.8, label=branch.name)
    done = len(state.branches[0].history) if state.branches else 0
    for rung in state.higher_rungs:
        energies = (rung.history - exact) / abs(exact) if exact else rung.history
        panel.plot(done + np.arange(1, len(energies) + 1), energies, linewidth=0.8, label=rung.name)
        done += len(energies)
    final = state.relative_error if exact else state.energy.mean
    panel.axhline(final, color="0.3", linestyle="--", linewidth=1, label="averaged weights")
    panel.set(xlabel="Step", xscale="log", ylabel="Relative energy error" if exact else "Energy")
    if final is not None and exact:
        panel.set(yscale="log", ylim=(max(final, 1e-6) / 4, None))
    panel.legend(frameon=False)
    return figure
