"""A stand-in for CuPy's arrays on NumPy's, as strict as CuPy and with a record of every transfer.

It has two devices. An array never turns into a NumPy array or mixes with one, and is computed on
only while its device is current.
"""

import operator
import weakref
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import array_api_strict
import numpy as np

state = SimpleNamespace(
    device=0, forbidden=False, uploads=0, calls=set(), arrays=weakref.WeakValueDictionary()
)
_SHAPED_BY_DATA = {"nonzero", "unique_values", "unique_counts", "unique_inverse", "unique_all", "clip"}


class TransferError(AssertionError):
    pass


@contextmanager
def no_transfers():
    """Fail on anything that would wait for the device or upload to it."""
    state.forbidden = True
    try:
        yield
    finally:
        state.forbidden = False


def _transfer(what):
    if state.forbidden:
        raise TransferError(what)
    state.uploads += what == "upload"


class Device:
    def __init__(self, index=None):
        self.id = state.device if index is None else index

    def __enter__(self):
        if self.id not in (0, 1):
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        self.previous, state.device = state.device, self.id
        return self

    def __exit__(self, *error):
        state.device = self.previous


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values, device=None):
        if values.dtype.kind not in "biuf":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self.values, self.device_id = np.asarray(values), state.device if device is None else device
        self.shape, self.dtype, self.ndim, self.size = values.shape, values.dtype, values.ndim, values.size
        state.arrays[id(self)] = self

    @property
    def device(self):
        return Device(self.device_id)

    @property
    def T(self):  # noqa: N802
        return DeviceArray(self.values.T, self.device_id)

    def view(self, dtype):
        return DeviceArray(self.values.view(dtype), self.device_id)

    def get(self):
        _transfer("read")
        return self.values.copy()

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __reduce__(self):
        raise TypeError("This pickle would need CuPy to load.")

    def __dlpack_device__(self):
        return 2, self.device_id

    def __len__(self):
        return len(self.values)

    def __getitem__(self, key):
        parts = _index(key)
        if any(isinstance(part, np.ndarray) for part in parts):
            return DeviceArray(unwrap(self)[parts])
        return DeviceArray(self.values[parts if ... in parts else (*parts, ...)], self.device_id)

    def __setitem__(self, key, value):
        unwrap(self)[_index(key)] = unwrap(value)


def _index(key):
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list | np.ndarray):
            part = _asarray(part)
        if isinstance(part, DeviceArray) and part.dtype == bool:
            _transfer("read")
        parts.append(unwrap(part))
    return tuple(parts)


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, DeviceArray):
        if value.device_id != state.device:
            raise ValueError(f"The array is on device {value.device_id}, but {state.device} is current.")
        return value.values
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def _wrap(result):
    if isinstance(result, tuple):
        return tuple(map(_wrap, result))
    return DeviceArray(result) if isinstance(result, np.ndarray | np.generic) else result


def _on_device(function):
    def call(*arguments, **options):
        return _wrap(function(*unwrap(arguments), **{name: unwrap(v) for name, v in options.items()}))

    return call


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "lshift", "rshift"):
    for _form in ("", "r", "i"):
        setattr(DeviceArray, f"__{_form}{_name}__", _on_device(getattr(np.ndarray, f"__{_form}{_name}__")))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(DeviceArray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
for _name in ("astype", "copy", "max", "min", "reshape"):
    setattr(DeviceArray, _name, _on_device(getattr(np.ndarray, _name)))
for _name, _kind in {"int": int, "float": float, "bool": bool, "index": operator.index}.items():
    setattr(DeviceArray, f"__{_name}__", lambda self, kind=_kind: kind(self.get()))


def _asarray(data, dtype=None, order=None):
    if isinstance(data, DeviceArray):
        if data.device_id == state.device:
            return DeviceArray(np.asarray(data.values, dtype, order))
        data = data.values
    if not np.isscalar(data):
        _transfer("upload")
    return DeviceArray(np.array(data, dtype, order=order or "K"))


def _empty(shape, dtype=float):
    """Fresh device memory holds junk."""
    return DeviceArray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 113, dtype))


def _function(name):
    """The standard's function of that name, or else no such attribute."""
    if name.startswith("_") or not hasattr(array_api_strict, name):
        raise AttributeError(name)
    plain = getattr(np, name)
    if isinstance(plain, type) or not callable(plain):
        return plain
    special = {"asarray": _asarray, "empty": _empty, "empty_like": lambda x: _empty(x.shape, x.dtype)}
    function = special.get(name) or _on_device(plain)

    def call(*arguments, **options):
        state.calls.add((name, len(arguments), tuple(options)))
        if name in _SHAPED_BY_DATA:
            _transfer("read")
        if name == "repeat" and not isinstance(arguments[1], int):
            raise TypeError("CuPy repeats by an integer only.")
        if name == "take" and not isinstance(arguments[1], DeviceArray):
            _transfer("upload")
        return function(*arguments, **options)

    return call


xp = ModuleType("array_api_compat.cupy")
xp.__getattr__ = _function

cupy = ModuleType("cupy")
cupy.ndarray, cupy.asarray = DeviceArray, _asarray
cupy.fabs, cupy.floor, cupy.log = np.fabs, np.floor, np.log  # for the scalars of kernels
cupy.cuda = SimpleNamespace(Device=Device, runtime=SimpleNamespace(memGetInfo=lambda: (1 << 30, 1 << 31)))
cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 1 << 20)
