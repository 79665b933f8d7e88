"""Vectors of `WIDTH` float32 for kernels, with +, - and *. LLVM maps them onto whatever registers the processor has.

Numba vectorises a plain loop well, but not one that reads and writes many rows at once, as a butterfly does.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba.extending
from llvmlite import ir
from numba import types

from spinloom.core.threads import kernel

WIDTH = 16
_REGISTER = ir.VectorType(ir.FloatType(), WIDTH)
_intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("vector")


_VECTOR = _Vector()
numba.extending.register_model(_Vector)(
    lambda manager, kind: numba.extending.models.PrimitiveModel(manager, kind, _REGISTER)
)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    first = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(first, _REGISTER.as_pointer()), [index])


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Vector number `index` of a contiguous float32 array of any shape."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4, typ=_REGISTER)

    return _VECTOR(array, types.intp), code


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Undo `load`."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _VECTOR), code


@_intrinsic
def times_i(_: Any, vector: Any) -> Any:
    """Multiply by i the complex numbers whose real parts fill the first half, and whose imaginary parts the second."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _shuffled(builder, builder.fneg(values[0]), values[0], list(range(WIDTH // 2, WIDTH + WIDTH // 2)))

    return _VECTOR(_VECTOR), code


def _shuffled(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), WIDTH)(picks))


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Give vectors an operator. A float32 on either side stands for a vector of its copies."""

    def widened(builder: Any, value: Any) -> Any:
        if value.type == _REGISTER:
            return value
        first = builder.insert_element(_REGISTER(ir.Undefined), value, ir.IntType(32)(0))
        return _shuffled(builder, first, first, [0] * WIDTH)

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*(widened(builder, value) for value in values), flags=["contract"])

    apply = _intrinsic(lambda _, left, right: (_VECTOR(left, right), code))

    def typed(left, right):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambda, bare.
        if {left, right} in ({_VECTOR}, {_VECTOR, types.float32}):
            return lambda left, right: apply(left, right)
        return None

    numba.extending.overload(operation)(typed)


for _operation, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_operation, _instruction)


@kernel
def polynomial(coefficients: tuple[Any, ...], x: Any) -> Any:
    """Horner's rule, for a number or a vector. The highest power comes first."""
    value = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        value = value * x + coefficient
    return value
