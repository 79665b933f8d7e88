"""`spinloom nqs exact`, `measure`, `sample`, `export` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from spinloom.cli import nqs_options as options
from spinloom.cli.common import Json, Seed, finish, progress_bars
from spinloom.cli.nqs_options import FigureFile, Out, StateFile
from spinloom.core.errors import InputError

app = typer.Typer()


@app.command()
def exact(
    lattice: Annotated[str | None, typer.Option(help="As for nqs train.  [default: the model of --state]")] = None,
    model: Annotated[str | None, typer.Option(help="tfi, heisenberg, xxz or j1j2.  [default: tfi]")] = None,
    open_boundaries: options.Open = False,
    field: options.Field = None,
    longitudinal: options.Longitudinal = None,
    coupling: options.Coupling = None,
    delta: options.Delta = None,
    j2: options.J2 = None,
    state: Annotated[Path | None, typer.Option(help="Also give this state's overlap with the ground state.")] = None,
    as_json: Json = False,
) -> None:
    """Find the exact ground-state energy, by free fermions, the Bethe ansatz or Lanczos.

    Example: spinloom nqs exact --model j1j2 --lattice square:4x4 --j2 0.5
    """
    from spinloom import nqs

    parameters = {"field": field, "longitudinal": longitudinal, "coupling": coupling, "delta": delta, "j2": j2}
    saved = None if state is None else nqs.State.load(state)
    if lattice is not None:
        hamiltonian = nqs.model(model or "tfi", lattice, periodic=not open_boundaries, **parameters)
    elif saved is None or model or open_boundaries or any(value is not None for value in parameters.values()):
        raise InputError("Expected a model with its --lattice, or a --state alone; got no --lattice.")
    else:
        hamiltonian = saved.hamiltonian
    with progress_bars() as progress:
        result = nqs.exact(hamiltonian, saved, progress=progress)
    names = ("energy", "method", "magnetisation", "overlap", "fidelity", "rbm_energy")
    finish(result, {name: getattr(result, name) for name in names}, as_json)


@app.command()
def measure(
    state: StateFile,
    out: Out = None,
    figure: FigureFile = None,
    samples: Annotated[int | None, typer.Option(help="[default: 65,536, and fewer above 512 sites]")] = None,
    origin: Annotated[
        int | None, typer.Option(help="Correlate from this site.  [default: 0, averaged over any translation symmetry]")
    ] = None,
    region: Annotated[
        str | None, typer.Option(help="Sites for the entropy, as 0,1,5 or 0:7.  [default: the first half]")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Measure magnetisations, correlations, structure factor, Rényi-2 entropy and V-score, with error bars.

    Example: spinloom nqs measure state.nc --out observables.nc
    """
    from spinloom import nqs
    from spinloom.core.files import check_outputs
    from spinloom.core.ranges import parse_values

    check_outputs(out, figure, inputs=[state])
    saved = nqs.State.load(state)
    sites = None if region is None else parse_values("the region", region)
    with progress_bars() as progress:
        result = nqs.measure(saved, samples=samples, origin=origin, region=sites, seed=seed, progress=progress)
    data = result.dataset
    if out is not None:
        result.save(out)
    options.draw(result, figure)
    fields = {str(name): values.data for name, values in data.variables.items()} | data.attrs | {"seed": seed}
    finish(result, fields, as_json, result.doubts)


@app.command()
def sample(
    state: StateFile,
    out: Annotated[Path, typer.Option(help="The file to write: .npy, .npz, .csv or .tsv.")] = Path("spins.npy"),
    samples: Annotated[int, typer.Option(help="How many configurations.")] = 4096,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw spin configurations from |Ψ|², such as the --data that xy compile needs for an exported RBM.

    Example: spinloom nqs sample state.nc --out spins.npy
    """
    from spinloom import nqs
    from spinloom.core.files import check_outputs
    from spinloom.core.tables import check_array_path, write_array

    check_outputs(check_array_path(out), inputs=[state])
    saved = nqs.State.load(state)
    with progress_bars() as progress:
        spins = nqs.sample(saved, samples, seed=seed, progress=progress)
    write_array(out, spins)
    finish(f"Wrote {len(spins):,} configurations to {out}", {"samples": len(spins), "out": out}, as_json)


@app.command()
def export(
    state: StateFile,
    out: Annotated[Path, typer.Option(help="Arrays (.npz), a network (.onnx) or NetKet's variables (.mpack).")],
    as_json: Json = False,
) -> None:
    """Write the RBM for other programs.

    Example: spinloom nqs export state.nc --out rbm.npz
    """
    from spinloom import nqs
    from spinloom.core.files import check_outputs

    check_outputs(out, inputs=[state])
    saved = nqs.State.load(state)
    holds = nqs.export(saved, out)
    fields = {"out": out, "holds": holds, "visible": saved.rbm.visible, "hidden": saved.rbm.hidden}
    finish(f"Wrote {holds} to {out}", fields, as_json)


@app.command("import")
def import_state(
    weights: Annotated[Path, typer.Argument(help="NetKet's RBM or RBMSymm (.mpack), or arrays a, b and W (.npz).")],
    lattice: options.LatticeName,
    out: options.StateOut = Path("state.nc"),
    model: options.Model = "tfi",
    open_boundaries: options.Open = False,
    field: options.Field = None,
    longitudinal: options.Longitudinal = None,
    coupling: options.Coupling = None,
    delta: options.Delta = None,
    j2: options.J2 = None,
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
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Make a state file from weights trained elsewhere. NetKet's Ising(h, J) is --field h --coupling -J.

    Example: spinloom nqs import log.mpack --model heisenberg --lattice chain:20 --out state.nc
    """
    from spinloom import nqs
    from spinloom.core.files import check_outputs

    check_outputs(out, inputs=[weights, lattice.strip(), group])
    parameters = {"field": field, "longitudinal": longitudinal, "coupling": coupling, "delta": delta, "j2": j2}
    hamiltonian = nqs.model(model, lattice, periodic=not open_boundaries, **parameters)
    with progress_bars() as progress:
        state = nqs.import_state(
            weights,
            hamiltonian,
            marshall=marshall,
            group=group,
            magnetisation=magnetisation,
            seed=seed,
            progress=progress,
        )
    state.save(out)
    fields = {**options.energy_fields(state), "read_as": state.branches[0].name, "out": out}
    finish(state, fields, as_json, state.doubts)
