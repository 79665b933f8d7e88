"""The options that describe a spin model, shared by the `nqs` commands."""

from typing import Annotated

import typer

Model = Annotated[str, typer.Option(help="tfi, heisenberg, xxz or j1j2.")]
LatticeName = Annotated[str, typer.Option("--lattice", help="chain:L, square:AxB, triangular:AxB or an edge list.")]
Open = Annotated[bool, typer.Option("--open", help="Open boundaries instead of periodic ones.")]
Field = Annotated[float | None, typer.Option(help="Γ in -Γ Σx.  [default: 1 for tfi, else 0]")]
Longitudinal = Annotated[float | None, typer.Option(help="h in -h Σz.  [default: 0]")]
Coupling = Annotated[float | None, typer.Option(help="J: -J Σzz for tfi, +J Σσ·σ for the others.  [default: 1]")]
Delta = Annotated[float | None, typer.Option(help="Δ of xxz.  [default: 1]")]
J2 = Annotated[float | None, typer.Option("--j2", help="The second-neighbour coupling of j1j2.  [default: 0.5]")]

Symmetry = Annotated[str | None, typer.Option(help="translation or none.  [default: translation where it is safe]")]
Complex = Annotated[
    bool | None, typer.Option("--complex/--real", help="Weights.  [default: complex for a sign problem]")
]
Biases = Annotated[bool | None, typer.Option("--biases/--no-biases", help="[default: unless symmetry rules them out]")]
