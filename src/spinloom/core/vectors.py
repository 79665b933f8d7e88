"""Vectors for kernels, with +, -, * and /. LLVM maps them onto whatever registers the processor has.

One holds `WIDTH` float32, or `LANES` float64 or complex128. Numba vectorises a plain loop well, but not one that reads
and writes many rows at once, as a butterfly or a block of a matrix product does.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numba.extending
import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike

from spinloom.core.threads import kernel

WIDTH = 16
LANES = 8
_CACHE_LINE = 64
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_REGISTERS = {
    types.float32: ir.VectorType(ir.FloatType(), WIDTH),
    types.float64: _DOUBLES,
    types.complex128: ir.VectorType(ir.DoubleType(), 2 * LANES),  # All real parts, and then all imaginary ones.
}
_INTERLEAVED = [lane + part * LANES for lane in range(LANES) for part in range(2)]
_intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, number: Any) -> None:
        self.number = number
        super().__init__(f"vector({number})")


numba.extending.register_model(_Vector)(
    lambda manager, kind: numba.extending.models.PrimitiveModel(manager, kind, _REGISTERS[kind.number])
)


def aligned(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """An empty array that starts on a cache line. A vector that straddles two takes twice as long to load."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.empty(size + _CACHE_LINE, np.uint8)
    first = -space.ctypes.data % _CACHE_LINE
    return space[first : first + size].view(dtype).reshape(shape)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    first = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(first, _REGISTERS[kind.dtype].as_pointer()), [index])


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Vector number `index` of a contiguous array of any shape."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = builder.load(_address(context, builder, array, *values), align=4, typ=_REGISTERS[array.dtype])
        if array.dtype == types.complex128:
            return _shuffled(builder, vector, vector, np.argsort(_INTERLEAVED).tolist())
        return vector

    return _Vector(array.dtype)(array, types.intp), code


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Undo `load`. A real number stands for a vector of its copies."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, imaginary = _parts(builder, values[2], array.dtype)
        if array.dtype == types.complex128:
            vector = _shuffled(builder, vector, imaginary or _DOUBLES(None), _INTERLEAVED)
        builder.store(vector, _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, value), code


@_intrinsic
def times_i(_: Any, vector: Any) -> Any:
    """Multiply by i the complex numbers whose real parts fill the first half, and whose imaginary parts the second."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _shuffled(builder, builder.fneg(values[0]), values[0], list(range(WIDTH // 2, WIDTH + WIDTH // 2)))

    return vector(vector), code


class _Parts(NamedTuple):
    real: Any
    imaginary: Any = None


def _shuffled(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(picks))(picks))


def _parts(builder: Any, value: Any, number: Any) -> _Parts:
    """A number or a vector as real registers, for arithmetic in the precision of `number`."""
    register = _REGISTERS[types.float32] if number == types.float32 else _DOUBLES
    if value.type == register:
        return _Parts(value)
    if isinstance(value.type, ir.VectorType):
        return _Parts(*(_shuffled(builder, value, value, list(range(at, at + LANES))) for at in (0, LANES)))
    first = builder.insert_element(register(ir.Undefined), value, ir.IntType(32)(0))
    return _Parts(_shuffled(builder, first, first, [0] * register.count))


def _arithmetic(builder: Any, instruction: str, left: _Parts, right: _Parts) -> _Parts:
    def real(name: str, first: Any, second: Any) -> Any:
        return getattr(builder, name)(first, second, flags=["contract", "nsz"])

    a, b = left
    c, d = right
    if b is None and d is None:
        return _Parts(real(instruction, a, c))
    if instruction in ("fadd", "fsub"):
        return _Parts(real(instruction, a, c), real(instruction, b or _DOUBLES(None), d or _DOUBLES(None)))
    if d is None:
        return _Parts(real(instruction, a, c), real(instruction, b, c))
    if instruction == "fdiv":  # 1/(c + id) = (c - id)/(c² + d²)
        norm = real("fdiv", _DOUBLES([1.0] * LANES), real("fadd", real("fmul", c, c), real("fmul", d, d)))
        return _arithmetic(builder, "fmul", left, _Parts(real("fmul", c, norm), builder.fneg(real("fmul", d, norm))))
    if b is None:
        return _arithmetic(builder, "fmul", right, left)
    return _Parts(
        real("fsub", real("fmul", a, c), real("fmul", b, d)), real("fadd", real("fmul", a, d), real("fmul", b, c))
    )


def _result(left: Any, right: Any) -> _Vector | None:
    """The type of arithmetic on a vector and another, or a real number, of the same precision."""
    if not isinstance(left, _Vector) and not isinstance(right, _Vector):
        return None
    numbers = {getattr(each, "number", each) for each in (left, right)}
    if numbers == {types.float64, types.complex128} and types.complex128 not in (left, right):
        return _Vector(types.complex128)
    return _Vector(numbers.pop()) if len(numbers) == 1 else None


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_parts(builder, value, signature.return_type.number) for value in values)
        real, imaginary = _arithmetic(builder, instruction, *operands)
        return real if imaginary is None else _shuffled(builder, real, imaginary, list(range(2 * LANES)))

    apply = _intrinsic(lambda _, left, right: (_result(left, right)(left, right), code))  # type: ignore[misc]

    def typed(left, right):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambda, bare.
        return (lambda left, right: apply(left, right)) if _result(left, right) else None

    numba.extending.overload(operation)(typed)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@kernel
def polynomial(coefficients: tuple[Any, ...], x: Any) -> Any:
    """Horner's rule, for a number or a vector. The highest power comes first."""
    value = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        value = value * x + coefficient
    return value
