"""`spinloom nqs train`."""

from pathlib import Path
from typing import Annotated

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Backend, Json, Seed, finish, progress_bars

app = typer.Typer()


@app.command()
def train(
    lattice: options.LatticeName,
    out: options.StateOut = Path("state.nc"),
    model: options.Model = "tfi",
    open_boundaries: options.Open = False,
    field: options.Field = None,
    longitudinal: options.Longitudinal = None,
    coupling: options.Coupling = None,
    delta: options.Delta = None,
    j2: options.J2 = None,
    alpha: Annotated[int, typer.Option(help="Hidden units for each site.")] = 1,
    symmetry: options.Symmetry = None,
    complex_weights: options.Complex = None,
    biases: options.Biases = None,
    magnetisation: Annotated[int | None, typer.Option(help="Fix Σz.  [default: that of the ground state]")] = None,
    steps: Annotated[int | None, typer.Option(help="Take this many steps.  [default: until converged]")] = None,
    samples: Annotated[int | None, typer.Option(help="Samples for each step.  [default: suits the RBM]")] = None,
    start: Annotated[Path | None, typer.Option(help="Start from the weights in this state file.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Save the run here as it goes, and resume from it.")] = None,
    backend: Backend = "cpu",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find a ground state as an RBM. Exits with 3 if training has not converged.

    Example: spinloom nqs train --model tfi --lattice chain:256 --field 0.9 --out state.nc
    """
    from spinloom import nqs
    from spinloom.core.files import check_outputs

    check_outputs(out, checkpoint, inputs=[lattice.strip(), start])
    parameters = {"field": field, "longitudinal": longitudinal, "coupling": coupling, "delta": delta, "j2": j2}
    hamiltonian = nqs.model(model, lattice, periodic=not open_boundaries, **parameters)
    with progress_bars() as progress:
        state = nqs.train(
            hamiltonian,
            alpha=alpha,
            symmetry=symmetry,
            complex_weights=complex_weights,
            biases=biases,
            magnetisation=magnetisation,
            steps=steps,
            samples=samples,
            seed=seed,
            start=None if start is None else nqs.State.load(start),
            checkpoint=checkpoint,
            progress=progress,
        )
    state.save(out)
    fields = {
        **options.energy_fields(state),
        "relative_error": state.relative_error,
        "converged": state.converged,
        "r_hat": state.energy.r_hat,
        "autocorrelation_time": state.energy.autocorrelation_time,
        "steps": state.steps,
        "branches": [
            {"start": branch.name, "energy": branch.energy.mean, "energy_error": branch.energy.error}
            for branch in state.branches
        ],
        "out": out,
    }
    finish(state, fields, as_json, state.doubts)
