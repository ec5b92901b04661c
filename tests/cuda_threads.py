"""A stand-in for cupyx.jit that runs a kernel's own Python body on the CPU.

Every CUDA thread is a generator that yields at barriers; blocks and threads take their turns in a
random order. It fails on an index out of bounds, on a barrier that some threads miss, and on shared
memory that is read before it is written or that two threads race for. It cannot show what only
the compiler or the hardware does.
"""

import inspect
import random
from functools import cached_property
from types import SimpleNamespace

import numpy as np
from cuda_arrays import DeviceArray, unwrap

launches = set()  # (module, kernel, argument types); an array's type is (dtype, ndim, is contiguous)
_order = random.Random(0)
_block = SimpleNamespace()


class KernelError(AssertionError):
    pass


class _Memory:
    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        self.visit(index, "read")
        return self.values[index]

    def __setitem__(self, index, value):
        self.visit(index, "write")
        self.values[index] = value

    def visit(self, index, how):
        # NumPy refuses an index that is too large, but wraps a negative one.
        places = index if type(index) is tuple else (index,)
        if len(places) != len(self.shape) or min(places) < 0:
            raise KernelError(f"index {index} in an array of shape {self.shape}")


class _SharedMemory(_Memory):
    def __init__(self, values):
        super().__init__(values)
        self.written, self.visits = set(), {}  # the visits since the last barrier

    def visit(self, index, how):
        super().visit(index, how)
        if how == "write":
            self.written.add(index)
        elif index not in self.written:
            raise KernelError(f"shared cell {index} is used before it is written")
        thread, visits = jit.threadIdx.x, self.visits.setdefault(index, {})
        for other_how, threads in visits.items():
            if (how == "write" or how != other_how) and threads != {thread}:
                raise KernelError(f"race for shared cell {index}: {other_how}, then {how}")
        visits.setdefault(how, set()).add(thread)


def _shared_memory(dtype, size):
    assert size is None
    if _block.shared is None:
        _block.shared = _SharedMemory(np.empty(_block.shared_bytes // np.dtype(dtype).itemsize, dtype))
    return _block.shared


def _atomic_add(memory, index, value):
    memory.visit(index, "atomic")
    old = memory.values[index]
    if old.dtype not in (np.int32, np.uint32, np.uint64) or value.dtype != old.dtype:
        raise KernelError(f"atomic addition of {value.dtype} to {old.dtype}")
    memory.values[index] = np.add(old, value)  # the function wraps around without a warning
    return old


def _atomic_cas(memory, index, expected, value):
    old = memory[index]
    if old == expected:
        memory[index] = value
    return old


class Kernel:
    def __init__(self, function, source=None):
        self.function, self.source = function, source or inspect.getsource(function)

    @cached_property
    def _thread(self):
        """The body as a generator of the line numbers of its barriers, and at last None."""
        lines = [*self.source.splitlines()[1:], "    yield None"]
        body = "\n".join(line.replace("jit.syncthreads()", f"yield {n}") for n, line in enumerate(lines))
        padding, scope = "\n" * self.function.__code__.co_firstlineno, {}
        exec(
            compile(padding + body, inspect.getfile(self.function), "exec"), self.function.__globals__, scope
        )
        return scope[self.function.__name__]

    def __call__(self, grid, block, arguments, shared_mem=0):
        (n_blocks,), (n_threads,) = grid, block
        if not (0 < n_blocks < 2**31 and 0 < n_threads <= 1024 and shared_mem <= 48 << 10):
            raise KernelError(f"invalid launch: {grid}, {block}, {shared_mem} bytes")
        launches.add((self.function.__module__, self.function.__name__, tuple(map(_type_of, arguments))))
        values = [_Memory(unwrap(a)) if isinstance(a, DeviceArray) else np.int64(a) for a in arguments]
        jit.gridDim.x, jit.blockDim.x = np.uint32(n_blocks), np.uint32(n_threads)
        for index in _order.sample(range(n_blocks), n_blocks):
            jit.blockIdx.x, _block.shared, _block.shared_bytes = np.uint32(index), None, shared_mem
            _run_block([(np.uint32(thread), self._thread(*values)) for thread in range(n_threads)])


def _run_block(threads):
    barriers = set()
    while barriers != {None}:
        _order.shuffle(threads)
        barriers = set()
        for jit.threadIdx.x, thread in threads:
            barriers.add(next(thread))
        if len(barriers) > 1:
            raise KernelError(f"threads wait at different barriers: {barriers}")
        if _block.shared is not None:
            _block.shared.visits.clear()


def _type_of(argument):
    if isinstance(argument, DeviceArray):
        return argument.dtype.name, argument.ndim, argument.values.flags.c_contiguous
    if not isinstance(argument, int | np.integer):
        raise TypeError(f"{type(argument)} is not supported for RawKernel")
    return type(argument)


jit = SimpleNamespace(
    **{name: SimpleNamespace() for name in ("threadIdx", "blockIdx", "blockDim", "gridDim")},
    rawkernel=lambda mode, device=False: (lambda function: function) if device else Kernel,
    shared_memory=_shared_memory,
    atomic_add=_atomic_add,
    atomic_cas=_atomic_cas,
)
