"""The blocks of Stroev and Berloff (arXiv:2103.17244, sections II and V), for building circuits by hand.

Every block is made of F((θ₁|J₁), (θ₂|J₂), ...) = arg(-Σ J e^{iθ}). Most are approximate, and are meant for phases in
the working domain, ±π/2.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError, choose, finite_number, whole_number
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.graph import SpinGraph

WORKING_DOMAIN = math.pi / 2
ACTIVATION_COUPLING = -0.9
NEGATION_COUPLING = 1 + 1 / (1.9**2 * 0.8**3)  # Gives the six-block chain the slope -1.
_GRID_POINTS = 4001


def scaling_response(x: ArrayLike, coupling: float, *, inverting: bool = False) -> np.ndarray:
    """F((x|-1), (π|J)) = arg(J + e^{ix}), or, if `inverting`, F((x|1), (π|J)) = arg(J - e^{ix})."""
    return np.asarray(np.angle(coupling + (-1 if inverting else 1) * np.exp(1j * np.asarray(x))))


def scaling_error(factor: float, coupling: float, norm: str = "linf", limit: float = WORKING_DOMAIN) -> float:
    """How far one block is from `factor` · x on ±`limit`: the integral of |error| ("l1") or its maximum ("linf")."""
    x = np.linspace(-limit, limit, _GRID_POINTS)
    error = np.abs(scaling_response(x, coupling, inverting=factor < 0) - factor * x)
    return float(np.trapezoid(error, x) if choose("the norm", norm, ("l1", "linf")) == "l1" else error.max())


def scaling_coupling(factor: float, norm: str = "slope", limit: float = WORKING_DOMAIN) -> float:
    """J(k): the coupling to the π reference with which one block multiplies by k.

    Args:
        factor: k.
        norm: "slope" is exact for small signals: 1/k - 1, or 1 - 1/k for k < 0. "l1" and "linf" minimise that error.
        limit: They do so for phases within ± this, in rad.

    >>> xy.scaling_coupling(0.25)
    3.0
    """
    from scipy.optimize import minimize_scalar

    if finite_number("the factor", factor) == 0:
        raise InputError("Expected a factor other than 0, which would need an infinite coupling. Use a constant.")
    if not 0 < limit < math.pi:
        raise InputError(f"Expected a limit between 0 and π; got {limit}.")

    def coupling(log_slope: float) -> float:
        return math.exp(-log_slope) - math.copysign(1, factor)

    if choose("the norm", norm, ("slope", "l1", "linf")) == "slope":
        return 1 / abs(factor) - math.copysign(1, factor)
    best = minimize_scalar(
        lambda log_slope: scaling_error(factor, coupling(log_slope), norm, limit),
        bounds=math.log(abs(factor)) + np.array([-2.0, 7.0]),
        options={"xatol": 1e-10},
    )
    return coupling(best.x)


def steering_couplings(phase: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The couplings to references at 0 and π/2 that hold a spin at `phase`. This is how a laboratory sets an input."""
    return -np.cos(phase), -np.sin(phase)


@dataclass(frozen=True)
class Spin:
    """A spin of a circuit. Blocks act on its phase θ; as an output it is read as gain · θ + offset."""

    circuit: "Circuit" = field(repr=False)
    number: int
    gain: float = 1.0
    offset: float = 0.0


class Circuit:
    """Adds the paper's blocks one after another. Each method returns the spin that holds its result.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.simulate(graph, [[0.2, 0.4]]).round(6)
    array([[0.3]])
    """

    def __init__(self) -> None:
        self._builder = GraphBuilder()
        self._builder.layer = "blocks"
        self._features = 0

    def input(self, scale: float = 1.0, offset: float = 0.0) -> Spin:
        """A spin pinned at `scale` · x + `offset` radians, where x is the next feature of a sample."""
        spins = self._builder.inputs([self._features], scale, offset)
        self._builder.watch(spins, 0.0, math.pi)
        self._features += 1
        return Spin(self, int(spins[0]))

    def constant(self, phase: float) -> Spin:
        """The reference spin at `phase`. All blocks that use a phase share one spin."""
        return Spin(self, self._builder.reference(finite_number("a reference's phase", phase)))

    def block(self, *terms: tuple[Spin, float]) -> Spin:
        """The paper's F((θ₁|J₁), (θ₂|J₂), ...): one spin with these `terms`, each a spin and its coupling."""
        if not any(finite_number("a coupling", coupling) for _, coupling in terms):
            raise InputError("Expected a block with at least one coupling other than 0.")
        sources = self._numbers(*(spin for spin, _ in terms))
        return Spin(self, int(self._builder.combine([sources], [-coupling for _, coupling in terms])[0]))

    def against_pi(self, x: Spin, coupling: float, *, inverting: bool = False) -> Spin:
        """F((`x`|-1), (π|J)), or, if `inverting`, F((`x`|1), (π|J)), where J is the `coupling`."""
        return self.block((x, 1 if inverting else -1), (self.constant(math.pi), coupling))

    def steered(self, phase: float) -> Spin:
        """A working spin held at `phase` by two references, as the paper proposes for inputs."""
        real, imaginary = steering_couplings(phase)
        return self.block((self.constant(0), float(real)), (self.constant(math.pi / 2), float(imaginary)))

    def scale(self, x: Spin, factor: float, norm: str = "slope", limit: float = WORKING_DOMAIN) -> Spin:
        """About `factor` · `x`, in one spin, by `scaling_coupling` with its `norm` and `limit`. ½ and 1 are exact."""
        return self.against_pi(x, scaling_coupling(factor, norm, limit), inverting=factor < 0)

    def negate(self, x: Spin, coupling: float = NEGATION_COUPLING) -> Spin:
        """About minus `x`, in the paper's six blocks: shrink twice, invert with `coupling`, and grow three times."""
        x = self.against_pi(self.against_pi(self.against_pi(x, 0.9), 0.9), coupling, inverting=True)
        for _ in range(3):
            x = self.against_pi(x, -0.2)
        return x

    def half_sum(self, x: Spin, y: Spin) -> Spin:
        """(`x` + `y`) / 2, exactly, while the two differ by less than π."""
        return self.mean(x, y)

    def mean(self, *spins: Spin) -> Spin:
        """The circular mean of the `spins`, which is near the ordinary one for small phases."""
        return self.block(*((spin, -1) for spin in spins))

    def difference(self, x: Spin, y: Spin) -> Spin:
        """About `x` - `y`, held at an eighth of its size, since only small phases negate well."""
        return replace(self.half_sum(self._quarter(x), self.scale(self._quarter(y), -1)), gain=8)

    def activation(self, x: Spin, coupling: float = ACTIVATION_COUPLING) -> Spin:
        """The spin `x` set `against_pi` with this `coupling`. By default it gives about 1.5 tanh 4x + x/2."""
        return self.against_pi(x, coupling)

    def saturate(self, x: Spin) -> Spin:
        """The paper's R(`x`), about 0.75 tanh 4x: the half sum of the activation and -x/2."""
        return self.half_sum(self.activation(x), self.scale(self.scale(x, 0.5), -1))

    def leaky_relu(self, x: Spin) -> Spin:
        """The soft ramp 1.5 (1 + tanh 0.8 (`x` - 1.5)) that stands for LeakyReLU, held at a quarter of its size."""
        return self._ramp(self.scale(self.half_sum(x, self.constant(-1.5)), 0.4))

    def maximum(self, x: Spin, y: Spin) -> Spin:
        """About max(`x`, `y`) on ±π/4, at an eighth of its size: the mean of y + ramp(x - y) and x + ramp(y - x)."""

        def branch(one: Spin, other: Spin) -> Spin:
            shifted = self.half_sum(self.difference(one, other), self.constant(-1.5 / 8))
            return self.half_sum(self._ramp(self.scale(shifted, 3.2)), self._quarter(other))

        return replace(self.half_sum(branch(x, y), branch(y, x)), gain=8)

    def softmax(self, x: Spin, y: Spin, sharpness: float = 1.0) -> Spin:
        """The first of the two probabilities for the logits `sharpness` · (`x`, `y`), as ½ + R(gap / 8) / 1.5."""
        return replace(self.saturate(self.scale(self.difference(x, y), sharpness)), gain=1 / 1.5, offset=0.5)

    def decide(self, x: Spin, repeats: int = 4) -> Spin:
        """About (π/2) sign `x`. So many `repeats` of the activation drive the phase towards ±π; a block halves it."""
        for _ in range(whole_number("repeats", repeats, most=40)):
            x = self.activation(x)
        return self.scale(x, 0.5)

    def graph(self, *outputs: Spin, scale: float = 1.0) -> SpinGraph:
        """The circuit so far, with each of the `outputs` read in its own units and multiplied by `scale`."""
        if not outputs:
            raise InputError("Expected at least one output spin.")
        gains, offsets = scale * np.array([(spin.gain, spin.offset) for spin in outputs]).T
        return self._builder.build(self._numbers(*outputs), scale=gains, offset=offsets)

    def _quarter(self, x: Spin) -> Spin:
        return self.scale(self.scale(x, 0.5), 0.5)

    def _ramp(self, z: Spin) -> Spin:
        """(1.5 + 1.5 tanh 4z) / 4."""
        return replace(self.half_sum(self.saturate(z), self.constant(0.75)), gain=4)

    def _numbers(self, *spins: Spin) -> list[int]:
        for spin in spins:
            if not isinstance(spin, Spin) or spin.circuit is not self:
                raise InputError(f"Expected a spin of this circuit; got {spin!r}. For a number, use `constant`.")
        return [spin.number for spin in spins]
