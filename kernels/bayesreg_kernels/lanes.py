"""A number for each of several chains or points, which kernels compute on at once.

Sparse algebra has loops too short for LLVM to vectorise. So a row of an array with `LANES` columns is
read as one SIMD value, `Lanes`, which has the arithmetic of a number. A formula that is written with
operators and `special` then serves one number, a NumPy array or all the lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bayesreg_kernels.arrays import Floats

LANES = 16

_ELEMENTS = {types.float64: ir.DoubleType(), types.int64: ir.IntType(64), types.boolean: ir.IntType(1)}


class Lanes(types.Type):  # type: ignore[misc]
    """The Numba type of `LANES` values of one ``dtype``."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(_ELEMENTS[kind.dtype], LANES))


_REALS, _FLAGS = Lanes(types.float64), Lanes(types.boolean)


def aligned(rows: int) -> Floats:
    """Return zeros with a column for each lane, whose rows start on cache lines."""
    room = np.zeros(rows * LANES + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + rows * LANES].reshape(rows, LANES)


def _widened(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """Return a value as the type ``wanted``; a single number is copied to every lane."""
    if isinstance(kind, Lanes) or not isinstance(wanted, Lanes):
        return context.cast(builder, value, kind, wanted)
    blank, first = context.get_value_type(wanted)(ir.Undefined), ir.IntType(32)(0)
    one = builder.insert_element(blank, context.cast(builder, value, kind, wanted.dtype), first)
    return builder.shuffle_vector(one, blank, ir.VectorType(ir.IntType(32), LANES)(None))


def _operator(
    function: Any, on_reals: Callable[..., Any] | None, on_bits: str = "", gives: Any = None
) -> None:
    """Let a binary operator take lanes on either side."""

    def result(left: Any, right: Any) -> Any:
        kinds = [kind for kind in (left, right) if isinstance(kind, Lanes)]
        return (gives or kinds[0]) if kinds else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted = next(kind for kind in signature.args if isinstance(kind, Lanes))
        pair = [
            _widened(context, builder, *given, wanted)
            for given in zip(arguments, signature.args, strict=True)
        ]
        return on_reals(builder, *pair) if on_reals and wanted == _REALS else getattr(builder, on_bits)(*pair)

    type_callable(function)(lambda _: result)
    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *pair)(generate)


for _name in ("add", "sub", "mul", "truediv"):
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name)):
        _code = "f" + _name.removeprefix("true")
        _operator(_function, lambda b, *pair, code=_code: getattr(b, code)(*pair, flags=["contract"]), _name)
for _function, _code in ((operator.lt, "<"), (operator.gt, ">")):
    _operator(_function, lambda b, *pair, code=_code: b.fcmp_ordered(code, *pair), gives=_FLAGS)
for _name, _code in {"lshift": "shl", "rshift": "ashr", "and_": "and_", "or_": "or_"}.items():
    _operator(getattr(operator, _name), None, _code)


def _llvm_call(name: str, builder: Any, value: Any) -> Any:
    signature = ir.FunctionType(value.type, [value.type])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64"), [value]
    )


def _function_of_reals(function: Any, generate: Callable[[Any, Any], Any]) -> None:
    type_callable(function)(lambda _: lambda x: x if x == _REALS else None)
    lower_builtin(function, Lanes)(lambda _context, builder, _signature, given: generate(builder, given[0]))


_function_of_reals(operator.neg, lambda builder, x: builder.fneg(x))
_function_of_reals(abs, lambda builder, x: _llvm_call("fabs", builder, x))
_function_of_reals(np.sqrt, lambda builder, x: _llvm_call("sqrt", builder, x))


def _select(_context: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose between two real numbers without a branch, in each lane if any argument has lanes."""
    kinds = condition, chosen, otherwise
    wanted = _REALS if any(isinstance(kind, Lanes) for kind in kinds) else types.float64

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        pair = [_widened(context, builder, given[i], kinds[i], wanted) for i in (1, 2)]
        return builder.select(given[0], *pair)

    return wanted(*kinds), generate


def bit_cast(source: Any, target: Any) -> Any:
    """Return the kernel function that reads the bits of a ``source``, or of its lanes, as a ``target``."""

    def typer(_context: Any, value: Any) -> Any:
        given, wanted = (Lanes(source), Lanes(target)) if isinstance(value, Lanes) else (source, target)

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(wanted))

        return wanted(given), generate

    return intrinsic(typer)


def _address(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    # Loops over lanes are vectorised already, and mostly short. To unroll them would only slow the compiler.
    builder.function.attributes.add("optsize")
    data = context.make_array(signature.args[0])(context, builder, given[0]).data
    first = builder.gep(data, [builder.mul(given[1], given[1].type(LANES))])
    return builder.bitcast(first, context.get_value_type(_REALS).as_pointer())


def _get(_context: Any, array: Any, _row: Any) -> Any:
    """Return a row of a contiguous array that has a column for each lane."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, signature, given), align=8)

    return _REALS(array, types.intp), generate


def _put(_context: Any, array: Any, _row: Any, value: Any) -> Any:
    """Write lanes, or one number for them all, to a row of such an array."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        lanes = _widened(context, builder, given[2], value, _REALS)
        builder.store(lanes, _address(context, builder, signature, given), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, value), generate


def _in_every_lane(_context: Any, value: Any) -> Any:
    """Return a number in every lane."""

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        return _widened(context, builder, given[0], value, _REALS)

    return _REALS(value), generate


def _any_lane(_context: Any, flags: Any) -> Any:
    """Tell whether a comparison holds in any lane."""

    def generate(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        bits = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(given[0], bits), bits(0))

    return types.boolean(flags), generate


# Numba passes each its typing context, so callers see one argument fewer.
select: Callable[[Any, Any, Any], Any] = intrinsic(_select)
get: Callable[[Floats, Any], Any] = intrinsic(_get)
put: Callable[[Floats, Any, Any], None] = intrinsic(_put)
in_every_lane: Callable[[float], Any] = intrinsic(_in_every_lane)
any_lane: Callable[[Any], bool] = intrinsic(_any_lane)
