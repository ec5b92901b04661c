"""A numba type for eight numbers in a vector register, so that a scalar formula runs on eight windows.

A scalar beside lanes is cast to their type and repeated. Integers wrap, and `>>` shifts zeros in.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

N_LANES = 8
_WORD = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), N_LANES))


def _picks(lanes: list[int]) -> Any:
    return ir.Constant(ir.VectorType(_WORD, N_LANES), lanes)


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), None)
    first = builder.insert_element(empty, context.cast(builder, value, given, lanes.dtype), _WORD(0))
    return builder.shuffle_vector(first, empty, _picks([0] * N_LANES))


def _common(*operands: Any) -> Lanes | None:
    found = {operand for operand in operands if isinstance(operand, Lanes)}
    return found.pop() if len(found) == 1 else None


def _define(function: Callable[..., Any], instruction: str) -> None:
    is_comparison = not instruction[0].isalpha()

    def result(left: Any, right: Any) -> Lanes | None:
        lanes = _common(left, right)
        return Lanes(types.boolean) if lanes and is_comparison else lanes

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes: Any = _common(*signature.args)
        pair = [
            _as_lanes(context, builder, *each, lanes) for each in zip(arguments, signature.args, strict=True)
        ]
        if isinstance(lanes.dtype, types.Float):
            if is_comparison:
                return builder.fcmp_ordered(instruction, *pair)
            return getattr(builder, f"f{instruction}")(*pair)
        if is_comparison:
            return (builder.icmp_signed if lanes.dtype.signed else builder.icmp_unsigned)(instruction, *pair)
        return getattr(builder, instruction)(*pair)

    type_callable(function)(lambda context: result)
    for operands in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(function, *operands)(generate)


for _function, _instruction in {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.and_: "and_",
    operator.rshift: "lshr",
    operator.lt: "<",
    operator.ge: ">=",
    operator.eq: "==",
}.items():
    _define(_function, _instruction)


def _caster(dtype: Any) -> Any:
    lanes = Lanes(dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(given := signature.args[0], Lanes) or given == lanes:
            return _as_lanes(context, builder, arguments[0], given, lanes)
        if isinstance(given.dtype, types.Float):
            convert = builder.fpext if dtype == types.float64 else builder.fptrunc
        elif isinstance(dtype, types.Float):
            convert = builder.sitofp if given.dtype.signed else builder.uitofp
        else:
            convert = builder.zext
        return convert(arguments[0], context.get_value_type(lanes))

    return intrinsic(lambda typing_context, value: (lanes(value), generate))


whole, unsigned, single, double = map(_caster, (types.int32, types.uint32, types.float32, types.float64))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for lane in (0, N_LANES - 1):
            cgutils.do_boundscheck(context, builder, builder.add(index, index.type(lane)), array.nitems)
    pointer = context.get_value_type(Lanes(array_type.dtype)).as_pointer()
    return builder.bitcast(builder.gep(array.data, [index]), pointer)


@intrinsic
def load(typing_context: Any, array: Any, place: Any, offset: Any) -> Any:
    """Return the entries of a 1-D contiguous array from `place + offset` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            _address(context, builder, array, arguments[0], builder.add(*arguments[1:])), align=1
        )

    return Lanes(array.dtype)(array, types.int64, types.int64), generate


@intrinsic
def store(typing_context: Any, array: Any, place: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=1)
        return context.get_dummy_value()

    return types.void(array, types.int64, Lanes(array.dtype)), generate


@intrinsic
def where(typing_context: Any, mask: Any, chosen: Any, other: Any) -> Any:
    lanes = _common(chosen, other) or Lanes(chosen)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = zip(arguments[1:], signature.args[1:], strict=True)
        return builder.select(arguments[0], *(_as_lanes(context, builder, *each, lanes) for each in pair))

    return lanes(mask, chosen, other), generate


@intrinsic
def sqrt(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, name = arguments[0].type, f"llvm.sqrt.v{N_LANES}f{values.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), name)
        return builder.call(function, arguments)

    return values(values), generate


@intrinsic
def bits_of(typing_context: Any, mask: Any) -> Any:
    """Return a mask as an integer whose lowest bit is the first lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(N_LANES)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def running_sum(typing_context: Any, values: Any, before: Any) -> Any:
    """Return the cumulative sums of integer `values`, going on from the last lane of `before`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, zeros = arguments[0], ir.Constant(arguments[0].type, None)
        for span in (1, 2, 4):  # the second half of each run of 2 * span lanes gains the first half's total
            sources = [lane // span * span - 1 if lane & span else N_LANES for lane in range(N_LANES)]
            sums = builder.add(sums, builder.shuffle_vector(sums, zeros, _picks(sources)))
        return builder.add(sums, builder.shuffle_vector(arguments[1], zeros, _picks([N_LANES - 1] * N_LANES)))

    return values(values, before), generate
