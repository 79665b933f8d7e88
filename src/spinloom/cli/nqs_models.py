"""The options that describe a Hamiltonian, declared once for all the `nqs` commands."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spinloom.core.errors import InputError

if TYPE_CHECKING:
    from spinloom.nqs import Hamiltonian, Lattice

Command = Callable[..., None]

PARAMETERS = {
    "field": "Γ in -Γ Σx.  [default: 1 for tfi, else 0]",
    "longitudinal": "h in -h Σz.  [default: 0]",
    "coupling": "J: -J Σzz for tfi, +J Σσ·σ for the others, and V of rydberg.  [default: 1]",
    "delta": "Δ of xxz.  [default: 1]",
    "j2": "The second-neighbour coupling of j1j2.  [default: 0.5]",
    "jx": "The xx coupling of xyz and kitaev.  [default: 1]",
    "jy": "Their yy coupling.  [default: 1]",
    "jz": "Their zz coupling.  [default: 1]",
    "detuning": "δ of rydberg.  [default: 0]",
    "rabi": "Ω of rydberg.  [default: 1]",
    "power": "Couple all pairs, by J over this power of their distance.  [default: 6 for rydberg]",
}
ModelName = Annotated[
    str | None, typer.Option(help="tfi, heisenberg, xxz, j1j2, xyz, kitaev or rydberg.  [default: tfi]")
]
Open = Annotated[bool, typer.Option("--open", help="Open boundaries instead of periodic ones.")]
_LATTICES = "chain:L, square:AxB, triangular:AxB, honeycomb:AxB, kagome:AxB, cubic:AxBxC or an edge list."


@dataclass(frozen=True)
class ModelOptions:
    """What the user said about the Hamiltonian."""

    lattice: Annotated[str | None, typer.Option(help=_LATTICES)] = None
    model: ModelName = None
    hamiltonian: Annotated[
        Path | None, typer.Option(help="A file of terms such as -0.5 X0 Y3, in place of a model.")
    ] = None
    coordinates: Annotated[
        Path | None, typer.Option(help="A table of where the sites of an edge list or of terms lie.")
    ] = None
    open_boundaries: Open = False
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not any(vars(self).values())

    @property
    def inputs(self) -> list[Any]:
        """The files that it may name."""
        return [self.lattice and self.lattice.strip(), self.hamiltonian, self.coordinates]

    def build(self) -> "Hamiltonian":
        from spinloom import nqs

        if self.lattice is None and self.open_boundaries:
            raise InputError("Expected a --lattice, since --open belongs to it. Terms have only the bonds they name.")
        if self.hamiltonian and (self.model or self.parameters):
            extra = "model" if self.model else next(iter(self.parameters))
            raise InputError(f"Expected either --hamiltonian or a named model; got --{extra} too.")
        lattice = None if self.lattice is None else nqs.Lattice.parse(self.lattice, periodic=not self.open_boundaries)
        if self.hamiltonian is None:
            if lattice is None:
                raise InputError("Expected a model with its --lattice, or a --hamiltonian; got no --lattice.")
            return nqs.model(self.model or "tfi", self._placed(lattice), **self.parameters)
        terms = nqs.Hamiltonian.of(self.hamiltonian, lattice)
        return nqs.Hamiltonian.of(self.hamiltonian, self._placed(terms.lattice)) if self.coordinates else terms

    def _placed(self, lattice: "Lattice") -> "Lattice":
        return lattice.placed(self.coordinates) if self.coordinates else lattice


def takes_parameters(kind: Any, **option: Any) -> Callable[[Command], Command]:
    """Turn a command's argument `parameters` into one option of this `kind` for each parameter of the models."""
    options = {
        name: (Annotated[kind | None, typer.Option(f"--{name}", help=text, **option)], None)
        for name, text in PARAMETERS.items()
    }
    return _expanding(
        "parameters", options, lambda **given: {name: value for name, value in given.items() if value is not None}
    )


def takes_model(command: Command) -> Command:
    """Turn a command's argument `model` into the options of a `ModelOptions`."""
    declared = inspect.signature(ModelOptions).parameters
    options = {name: (each.annotation, each.default) for name, each in declared.items()}
    return takes_parameters(float)(_expanding("model", options, ModelOptions)(command))


def _expanding(
    name: str, options: Mapping[str, tuple[Any, Any]], gather: Callable[..., Any]
) -> Callable[[Command], Command]:
    """Typer sees `options`, with their annotations and defaults, where the command gets one argument from `gather`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def expanded(**given: Any) -> None:
            gathered = gather(**{key: given.pop(key) for key in options})
            command(**given, **{name: gathered})

        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(key, keyword, annotation=kind, default=default)
            for key, (kind, default) in options.items()
        ]
        own = inspect.signature(command).parameters.values()
        shown = [new for each in own for new in (added if each.name == name else [each.replace(kind=keyword)])]
        expanded.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        expanded.__annotations__ = {each.name: each.annotation for each in shown}
        return expanded

    return decorate
