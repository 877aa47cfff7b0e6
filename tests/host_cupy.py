"""A stand-in for CuPy over NumPy, so that the Python side of the GPU path runs without a GPU.

Like CuPy's, its arrays refuse to mix with host arrays, and the CUDA bindings accept no others.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

# Only functions that CuPy has too: a new one is added here after a look at CuPy's reference.
FUNCTIONS = """arange argmax argmin bincount concatenate empty exp flatnonzero full isnan log10 maximum minimum
ones pad stack where zeros"""


def _unwrapped(value):
    if isinstance(value, list | tuple):
        return type(value)(_unwrapped(item) for item in value)
    if type(value) is np.ndarray and value.ndim:
        raise TypeError("a host array was mixed with device arrays")
    return value.view(np.ndarray) if isinstance(value, DeviceArray) else value


def _on_device(function):
    def call(*args, **options):
        result = function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in options.items()})
        return result.view(DeviceArray) if isinstance(result, np.ndarray) else result

    return call


class DeviceArray(np.ndarray):
    device = SimpleNamespace(id=0)

    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _on_device(getattr(ufunc, method))(*inputs, **options)


def make_cupy():
    return SimpleNamespace(
        **{name: _on_device(getattr(np, name)) for name in FUNCTIONS.split()},
        fft=SimpleNamespace(fft=_on_device(np.fft.fft), ifft=_on_device(np.fft.ifft)),
        asarray=lambda values, dtype=None, order=None: np.asarray(values, dtype, order).view(DeviceArray),
        asnumpy=np.array,
        cuda=SimpleNamespace(
            Device=nullcontext,
            runtime=SimpleNamespace(getDevice=lambda: 0),
            get_current_stream=lambda: SimpleNamespace(ptr=0),
        ),
    )
