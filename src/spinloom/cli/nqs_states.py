"""`spinloom nqs exact`, `sample`, `export` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.cli.nqs_models import ModelOptions, takes_model
from spinloom.cli.nqs_options import StateFile

app = typer.Typer()
_DEFAULT_SPINS = "spins.npy"

Convention = Annotated[
    str | None,
    typer.Option(
        help="NetKet's Hilbert space: spin, inverted (also all before NetKet 3.16) or qubit.  [default: spin]"
    ),
]


@app.command()
@takes_model
def exact(
    model: ModelOptions,
    magnetisation: options.Magnetisation = None,
    momentum: options.Momentum = None,
    state: Annotated[
        Path | None, typer.Option(help="Also give this state's overlap. Alone, it names the model.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the exact ground-state energy, by free fermions, the Bethe ansatz or Lanczos.

    Example: spinloom nqs exact --model j1j2 --lattice square:4x4 --j2 0.5
    """
    from spinloom import nqs

    saved = None if state is None else nqs.State.load(state)
    hamiltonian = saved.hamiltonian if saved and model.is_empty else model.build()
    with progress_bars() as progress:
        result = nqs.exact(
            hamiltonian,
            saved,
            magnetisation=magnetisation,
            momentum=options.parse_momentum(momentum),
            progress=progress,
        )
    names = ("energy", "method", "magnetisation", "momentum", "overlap", "fidelity", "rbm_energy")
    finish(result, {name: getattr(result, name) for name in names}, as_json)


@app.command()
def sample(
    state: StateFile,
    out: Annotated[
        Path | None,
        typer.Option(help="The file: .npy, .npz, .csv or .tsv.  [default: spins.npy, or a free name like it]"),
    ] = None,
    samples: Annotated[int, typer.Option(help="How many configurations.")] = 4096,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw spin configurations from |Ψ|², such as the --data that xy compile needs for an exported RBM.

    Example: spinloom nqs sample state.nc --out spins.npy
    """
    from spinloom import nqs
    from spinloom.core.files import check_outputs, destination, free_name
    from spinloom.core.tables import array_output, write_array

    check_outputs(array_output(out or free_name(_DEFAULT_SPINS)), inputs=[state])
    saved = nqs.State.load(state)
    with progress_bars() as progress:
        spins = nqs.sample(saved, samples, seed=seed, progress=progress)
    with destination(out, _DEFAULT_SPINS) as out:
        write_array(out, spins)
    finish(f"Wrote {len(spins):,} configurations to {out}", {"samples": len(spins), "out": out}, as_json)


@app.command()
def export(
    state: StateFile,
    out: Annotated[Path, typer.Option(help="Arrays (.npz), a network (.onnx) or NetKet's variables (.mpack).")],
    convention: Convention = None,
    as_json: Json = False,
) -> None:
    """Write the RBM for other programs.

    Example: spinloom nqs export state.nc --out rbm.npz
    """
    from spinloom import nqs
    from spinloom.core.files import check_outputs
    from spinloom.nqs.formats.interchange import export_output

    check_outputs(export_output(out), inputs=[state])
    saved = nqs.State.load(state)
    holds = nqs.export(saved, out, convention=convention)
    fields = {"out": out, "holds": holds, "visible": saved.rbm.visible, "hidden": saved.rbm.hidden}
    finish(options.naming_the_rung(f"Wrote {out}, which holds {holds}", saved), fields, as_json, saved.rbm_doubts)


@app.command("import")
@takes_model
def import_state(
    weights: Annotated[Path, typer.Argument(help="NetKet's RBM or RBMSymm (.mpack), or arrays a, b and W (.npz).")],
    model: ModelOptions,
    out: options.StateOut = None,
    marshall: Annotated[
        bool | None, typer.Option(help="Whether NetKet's operator had sign_rule on.  [default: detected]")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(
            help="Of RBMSymm: translation, space, automorphism, point, or a file of permutations.  [default: detected]"
        ),
    ] = None,
    magnetisation: Annotated[int | None, typer.Option(help="Σz, twice total_sz.  [default: the least]")] = None,
    convention: Convention = None,
    merge_bonds: Annotated[
        bool, typer.Option("--merge-bonds", help="Count once, as NetKet does, the bonds that a short period doubles.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Make a state file from weights trained elsewhere. NetKet's Ising(h, J) is --field h --coupling -J.

    Example: spinloom nqs import log.mpack --model heisenberg --lattice chain:20 --out state.nc
    """
    from spinloom import nqs
    from spinloom.nqs.formats.interchange import import_notes

    options.check_state_output(out, [weights, *model.inputs, group])
    hamiltonian = model.build()
    with progress_bars() as progress:
        state = nqs.import_state(
            weights,
            hamiltonian,
            marshall=marshall,
            group=group,
            magnetisation=magnetisation,
            convention=convention,
            merge_bonds=merge_bonds,
            seed=seed,
            progress=progress,
        )
    out = options.save_state(state, out)
    notes = import_notes(weights, state.hamiltonian, convention)
    for note in notes:
        typer.echo(f"Note: {note}", err=True)
    fields = {**options.energy_fields(state), "read_as": state.branches[0].name, "notes": notes, "out": out}
    finish(f"{state}\n\nWrote {out}", fields, as_json, state.doubts)
