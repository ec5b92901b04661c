"""How the CPU kernels are compiled."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, register_jitable

from gpuboost._layout import scalars


class _OptionalCache(FunctionCache):
    """A full disk or a damaged file costs a compilation, not the fit."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):  # whatever unpickling a damaged file raises
            return super().load_overload(*arguments)
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run without the GIL. Kernels allocate nothing."""
    # Without numba's runtime, taking a view of an array does not count references.
    options = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # a read-only install with no writable cache folder
        compiled._cache = _OptionalCache(function)
    return compiled


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call. The cache notices edits to it only from the same file."""
    return numba.njit(
        error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options
    )(function)


@cache
def compiled_formula(formula: Callable[..., Any]) -> Any:
    """Let kernels call an elementwise formula on scalars. The cache notices edits to it."""
    return register_jitable(error_model="numpy", _nrt=False)(inspect.unwrap(formula))


def inlined_helper(function: Callable[..., Any]) -> Any:
    """Like `helper`, for one that returns a view, which numba allows here only if it is inlined."""
    return helper(function, inline="always")


def reordering_helper(function: Callable[..., Any]) -> Any:
    """Like `helper`, with floating-point sums taken in vector order."""
    return helper(function, fastmath={"reassoc"})


goes_left, in_set, split_of = helper(scalars.goes_left), helper(scalars.in_set), helper(scalars.split_of)
units_of, multiplied = map(helper, scalars.weight_formulas(helper(lambda w: numba.int64(np.floor(w))), max))


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` of a 1-D contiguous array; any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], function_type)
        builder.call(function, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.void(array, index), generate


@intrinsic
def add_vector(typing_context: Any, sums: Any, place: Any, values: Any) -> Any:
    """Add a tuple of int64 to `sums[place:]` in one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(64), len(values))
        data = context.make_array(sums)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector_type.as_pointer())
        vector = ir.Constant(vector_type, None)
        for index, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            vector = builder.insert_element(vector, value, ir.IntType(32)(index))
        builder.store(builder.add(builder.load(address, align=8), vector), address, align=8)
        return context.get_dummy_value()

    return types.void(sums, types.int64, values), generate
