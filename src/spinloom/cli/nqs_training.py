"""`spinloom nqs train`."""

from pathlib import Path
from typing import Annotated

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Json, Scheduler, Seed, finish, progress_bars
from spinloom.cli.nqs_models import ModelOptions, takes_model

app = typer.Typer()


@app.command()
@takes_model
def train(
    model: ModelOptions,
    out: options.StateOut = None,
    accuracy: Annotated[
        float | None, typer.Option(metavar="RELATIVE", help="A bound on the energy's error.  [default: aim at 1e-4]")
    ] = None,
    time: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Spend this long.  [default: 1 to 15 minutes at most]")
    ] = None,
    ansatz: Annotated[
        str | None,
        typer.Option(help="rbm (plain), projected, pairs or product.  [default: a ladder that suits the model]"),
    ] = None,
    momentum: options.Momentum = None,
    alpha: Annotated[int | None, typer.Option(help="The RBM's hidden units for each site.  [default: 1]")] = None,
    symmetry: options.Symmetry = None,
    complex_weights: options.Complex = None,
    biases: options.Biases = None,
    magnetisation: options.Magnetisation = None,
    steps: Annotated[int | None, typer.Option(help="Take this many steps.  [default: until converged]")] = None,
    samples: Annotated[int | None, typer.Option(help="Samples for each step.  [default: suits the RBM]")] = None,
    start: Annotated[Path | None, typer.Option(help="Climb on from this state file.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Save the run here as it goes, and resume from it.")] = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find a ground state. Exits with 3 if it may be wrong by more than 5e-3, or than the --accuracy.

    --alpha, --symmetry, --complex, --biases, --steps and --samples ask for the plain RBM alone.

    Example: spinloom nqs train --model j1j2 --lattice square:6x6 --j2 0.5 --out state.nc
    """
    from spinloom import nqs

    options.check_state_output(out, [*model.inputs, start], checkpoint)
    hamiltonian = model.build()
    with progress_bars() as progress:
        state = nqs.train(
            hamiltonian,
            accuracy=accuracy,
            time=time,
            ansatz=ansatz,
            momentum=options.parse_momentum(momentum),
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
            scheduler=scheduler,
            progress=progress,
        )
    out = options.save_state(state, out)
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
        "rungs": [
            {
                "name": rung.name,
                "energy": rung.energy.mean,
                "energy_error": rung.energy.error,
                "variance": rung.energy.variance,
            }
            for rung in state.rungs
        ],
        "out": out,
    }
    finish(f"{state}\n\nWrote {out}", fields, as_json, state.doubts)
