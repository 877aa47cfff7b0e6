"""A stand-in for CuPy over NumPy, so that the Python side of the GPU path runs without a GPU.

Like CuPy's, its arrays refuse to mix with host arrays or to become them unasked; the CUDA bindings accept no others.
"""

import importlib.util
from contextlib import nullcontext
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
import scipy

GPU_BACKENDS = [pytest.param("cuda", marks=pytest.mark.gpu)]
if importlib.util.find_spec("fastchan._cuda_on_host"):
    GPU_BACKENDS.append("cuda_on_host")

# Only functions that CuPy has too: a new one is added here after a look at CuPy's reference.
FUNCTIONS = """angle arange argmax argmin argsort ascontiguousarray bincount clip column_stack concatenate count_nonzero
cumsum einsum empty empty_like exp flatnonzero full interp isnan log10 maximum median minimum nan_to_num nanmean
nanmedian nansum ndim nonzero ones ones_like outer pad repeat roll shape stack tile unique vstack where zeros"""
SCIPY = {"fft": "dct fftshift ifft irfft2 rfft2", "ndimage": "gaussian_filter maximum_filter uniform_filter"}
transfers = None  # each copy between host and device, while a test listens


def _unwrapped(value, may_be_host=False):
    if isinstance(value, list | tuple):
        return type(value)(_unwrapped(item, may_be_host) for item in value)
    if isinstance(value, np.ndarray) and value.ndim and not may_be_host:
        raise TypeError("a host array was mixed with device arrays")
    return value.host if isinstance(value, DeviceArray) else value


def _wrapped(value):
    if isinstance(value, tuple):
        return tuple(map(_wrapped, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    def call(*args, **options):
        if "where" in options:
            raise TypeError("CuPy's reductions and ufuncs take no `where`")
        return _wrapped(function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in options.items()}))

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    device = SimpleNamespace(id=0)

    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.host, name)
        return _on_device(found) if callable(found) else _wrapped(found)

    __cuda_array_interface__ = property(attrgetter("host.__array_interface__"))

    def __array__(self, *_, **__):
        raise TypeError("a device array was converted to a host array unasked")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return NotImplemented if ufunc is np.vecdot else _on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, types, args, options):
        return _on_device(function)(*args, **options) if function.__name__ in FUNCTIONS.split() else NotImplemented

    def __getitem__(self, index):
        return _wrapped(self.host[_unwrapped(index, may_be_host=True)])

    def __setitem__(self, index, value):
        self.host[_unwrapped(index, may_be_host=True)] = _unwrapped(value)

    def __iter__(self):
        return map(_wrapped, self.host)

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __float__(self):
        return float(self.host)


def _noted(copy):
    if transfers is not None:
        transfers.append(copy)
    return copy


def _upload(values, dtype=None, order=None):
    if isinstance(values, DeviceArray):
        return DeviceArray(np.asarray(values.host, dtype, order))
    return DeviceArray(_noted(np.array(values, dtype, order=order or "K")))


def _download(values):
    return _noted(np.array(_unwrapped(values, may_be_host=True)))


def _module(source, names, **others):
    return SimpleNamespace(**{name: _on_device(getattr(source, name)) for name in names.split()}, **others)


def make_cupyx():
    return {f"cupyx.scipy.{name}": _module(getattr(scipy, name), names) for name, names in SCIPY.items()}


def make_cupy():
    runtime = SimpleNamespace(
        getDevice=lambda: 0, getDeviceProperties=lambda _: {"name": b"host", "major": 0, "minor": 0}
    )
    return _module(
        np,
        FUNCTIONS,
        __version__="0",
        fft=_module(np.fft, "fft ifft"),
        add=_module(np.add, "at"),
        lib=SimpleNamespace(stride_tricks=_module(np.lib.stride_tricks, "sliding_window_view")),
        asarray=_upload,
        asnumpy=_download,
        cuda=SimpleNamespace(Device=nullcontext, runtime=runtime, get_current_stream=lambda: SimpleNamespace(ptr=0)),
    )
