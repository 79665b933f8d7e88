"""Functions of the real `vectors` of a kernel."""

from collections.abc import Callable
from typing import Any

import numba.extending
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

_intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic


def _call(builder: Any, name: str, result: Any, values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    """Call one of LLVM's own functions, in its form for the type of the last of the `values`."""
    vector = values[-1].type
    kind = ir.FunctionType(result, [value.type for value in values])
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(get_or_insert_function(builder.module, kind, full_name), values, fastmath=fastmath)


def _calling(name: str) -> Callable[..., Any]:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, name, values[0].type, values)

    return code


@_intrinsic
def square_root(_: Any, vector: Any) -> Any:
    """Correctly rounded."""
    return vector(vector), _calling("sqrt")


@_intrinsic
def nearest_whole(_: Any, vector: Any) -> Any:
    """Halves go to the even side."""
    return vector(vector), _calling("rint")


@_intrinsic
def larger(_: Any, first: Any, second: Any) -> Any:
    """The `first` where it is above the `second`, and else that."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return first(first, second), code


@_intrinsic
def sum_of_lanes(_: Any, vector: Any) -> Any:
    """In any order."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = values[0].type.element
        return _call(builder, "vector.reduce.fadd", number, [number(0), values[0]], ("reassoc", "nsz"))

    return vector.number(vector), code
