"""Every kernel compiles for sm_90, for the argument types that the backend passes. Needs no device.

CuPy has no public way to compile without a device, so this uses its private transpiler.
"""

import importlib
import inspect
import re
from functools import partial

import cuda_threads
import numpy as np
import pytest
from cuda_arrays import state, xp
from cuda_stand_in import MODULES, backend_module, make_problem, scores, stand_in

DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["bool", "float16", "float32", "float64"]
TRAPS = {
    "a variable of 32 bits or fewer": r"(?m)^\s*(for \()?(unsigned )?(int|short|char|float) \w+( =|;)",
    "a cast to float32": r"\(float\)",
    "a float32 literal": r"\df\b",
    "a thread index that is not widened first": r"(?<!\(long long\)\()\b(\w+Idx|\w+Dim)\.",
    "an index that is narrowed by slicing": r"_slicing",
}


def widened(empty_codes, n_codes, n_rows, n_features, fewer_codes, width=None):
    return empty_codes(n_rows, n_features, n_codes, width)


@pytest.fixture(scope="module")
def launches():
    """The kernels and argument types of fits and predictions on the stand-in."""
    cuda_threads.launches.clear()
    backend_module("cuda")._open.cache_clear()
    with stand_in() as backend:
        for algorithm, kind in [
            ("discrete", "stumps"),
            ("MH", "sparse"),
            ("R2", "deep"),
            ("SAMME", "weights"),
        ]:
            model, X, y, weight = make_problem(algorithm, kind, n_estimators=2, device="cuda")
            scores(model.fit(X, y, weight), xp.asarray(X.toarray() if kind == "sparse" else X))
        for dtype in DTYPES:
            values = np.asarray([[0, 1], [1, 1], [1, 0]], dtype, order="F" if "8" in dtype else "C")
            make_problem("SAMME", "stumps")[0].fit(xp.asarray(values), [0, 1, 1])
        for n_codes in (1 << 16, 1 << 17):  # wide codes would take too many rows to come about by themselves
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(backend, "empty_codes", partial(widened, backend.empty_codes, n_codes))
                for algorithm, kind in [("discrete", "stumps"), ("R2", "stumps"), ("SAMME", "deep")]:
                    model, X, y, _ = make_problem(algorithm, kind, n_estimators=2)
                    scores(model.fit(xp.asarray(X), y), xp.asarray(X))
    return sorted(cuda_threads.launches, key=str)


@pytest.fixture(scope="module")
def transpiled(launches):
    """Each launch as C++, with the index code for small arrays and for those over 2 GB."""
    pytest.importorskip("cupy")
    return [
        transpile(getattr(importlib.import_module(module), name), types, is_small)
        for module, name, types in launches
        for is_small in (True, False)
    ]


def transpile(kernel, argument_types, is_small=True):
    from cupyx.jit import _compile, _cuda_typerules, _cuda_types

    types = [
        _cuda_types.CArray(*kind, is_small)
        if isinstance(kind, tuple)
        else _cuda_typerules.get_ctype_from_scalar(kernel._mode, kind(1))
        for kind in argument_types
    ]
    return _compile.transpile(kernel._func, ["__global__"], kernel._mode, types, _cuda_types.void)


def compile_to_ptx(results):
    """Compile in one program, since reading the headers is most of the time."""
    from cuda import pathfinder
    from cupy._core import core
    from cupy_backends.cuda.libs import nvrtc

    try:
        pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("needs NVRTC")
    if (runtime_headers := pathfinder.find_nvidia_header_directory("cudart")) is None:
        pytest.skip("needs the CUDA runtime's headers")
    source = [f"#include <{name}>" for name in (*core._cupy_header_list, "cupy/float16.cuh")]
    source += [f"namespace kernel{n} {{\n{result.code}\n}}" for n, result in enumerate(results)]
    includes = *core._get_cccl_include_options(), f"-I{core._get_header_dir_path()}", f"-I{runtime_headers}"
    program = nvrtc.createProgram("\n".join(source), "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(
            program, (*includes, *results[0].options, "-w", "-ftz=true", "-default-device", "-arch=sm_90")
        )
        assert nvrtc.getCUBIN(program)
        return nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program), pytrace=False)
    finally:
        nvrtc.destroyProgram(program)


def traps_in(code):
    return [trap for trap, pattern in TRAPS.items() if re.search(pattern, code)]


def test_no_kernel_is_left_out(launches):
    defined = {
        (value.function.__module__, value.function.__name__)
        for name in MODULES
        for value in vars(backend_module(name.rpartition(".")[2])).values()
        if isinstance(value, cuda_threads.Kernel)
    }
    assert defined == {launch[:2] for launch in launches}


def test_kernels_compile_with_native_integer_atomics_only(transpiled):
    ptx = compile_to_ptx(transpiled)
    assert ptx.count(".entry ") == len(transpiled)
    atomics = set(re.findall(r"\b(?:atom|red)\.([\w.]+)", ptx))
    assert atomics == {"shared.add.u32", "global.add.u32", "global.add.u64", "global.cas.b32"}
    assert ".local" not in ptx


def test_generated_code_avoids_the_traps(transpiled):
    assert {(result.func_name, trap) for result in transpiled for trap in traps_in(result.code)} == set()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_every_trap_is_recognised():
    jit = pytest.importorskip("cupyx.jit")

    @jit.rawkernel()
    def careless(out):
        total = 0.0
        total += out[jit.grid(1) * 2][0]
        out[0][0] = np.float32(out[1][0]) + total

    assert traps_in(transpile(careless, [("float64", 2, True)]).code) == list(TRAPS)


def test_the_namespace_is_that_of_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    from gpuboost._arrays import namespace_of
    from gpuboost.backends.cuda import CudaBackend

    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(256, 8, None, device_id=0), 0)  # never read
    assert CudaBackend(0).xp is namespace_of(cupy.ndarray(1, memptr=memory))


def test_cupy_has_every_function_and_keyword_that_was_used(launches):
    pytest.importorskip("cupy")
    real = importlib.import_module("array_api_compat.cupy")
    assert ("argmax", 1, ("axis",)) in state.calls
    for name, n_arguments, keywords in state.calls:
        function = getattr(real, name)
        if inspect.isfunction(function):
            inspect.signature(function).bind(*range(n_arguments), **dict.fromkeys(keywords))
