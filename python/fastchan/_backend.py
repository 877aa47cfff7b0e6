"""Chooses where a call runs. No other module knows whether its arrays are NumPy's or CuPy's.

NumPy's functions pass device arrays on to CuPy's. Only making an array, and calling SciPy, need a module from here.
"""

import copy
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

import numpy as np

from fastchan import _cpu
from fastchan._checks import device_parts, whole_number
from fastchan._jobs import Job
from fastchan._progress import Bar

Array: TypeAlias = Any  # NumPy on the CPU; CuPy on the GPU, or a torch tensor where the caller gave one

P = ParamSpec("P")
T = TypeVar("T")

MIN_DRIVER = 580


class Backend:
    """One call's view of a device: its array module `xp`, its kernels and its stream."""

    def __init__(self, xp: ModuleType, native: ModuleType, device: str, stream: int, caller_kind: str) -> None:
        self.xp, self.native, self.device, self.stream = xp, native, device, stream
        self.caller_kind = caller_kind
        self.progress = Bar("Computing")

    @property
    def kind(self) -> str:
        """The device without its number."""
        return self.device.partition(":")[0]

    def run(self, job: Job) -> None:
        try:
            getattr(self.native, type(job).__name__)(self, job)
        finally:
            self.progress.close()

    def allocate(self, num_bytes: int) -> Array:
        return self.xp.empty(num_bytes, np.uint8)

    def array(self, values: Any, dtype: Any = np.float64, name: str = "the input") -> Array:
        """`values` on this device, C-ordered and aligned; copied only where that takes a copy."""
        kind = _kind(values)
        if kind == "torch":
            values = self.xp.from_dlpack(_resolved(values))
        elif kind == "host":
            values = _host_array(values, dtype, name)
        return self.xp.asarray(values, dtype=dtype, order="C")

    def to_host(self, values: Array) -> Any:
        return values if self.xp is np else self.xp.asnumpy(values)

    def give(self, values: Array) -> Array:
        """`values` as the kind of array that the caller passed."""
        if self.caller_kind == "torch":
            return sys.modules["torch"].from_dlpack(values)
        return self.to_host(values) if self.caller_kind == "host" else values


HOST = Backend(np, _cpu, "cpu", 0, "host")  # for short calls, which looking at their arrays would slow


class Resident(Generic[T]):
    """An array or a job's struct that is made on the host, and copied once to each device and stream that needs it."""

    def __init__(self, tables: T) -> None:
        self._tables = tables
        self._copies: dict[tuple[str, int], T] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (self._tables,)

    def on(self, backend: Backend) -> T:
        if backend.xp is np:
            return self._tables
        if (key := (backend.device, backend.stream)) not in self._copies:
            self._copies[key] = map_arrays(backend.xp.asarray, self._tables)
        return self._copies[key]


def map_arrays(change: Callable[[Array], Array], value: T) -> T:
    """`value` with each array changed, also those in a job's nested structs."""
    if isinstance(value, SimpleNamespace):
        changed = copy.copy(value)
        vars(changed).update({name: map_arrays(change, field) for name, field in vars(value).items()})
        return changed
    return change(value) if isinstance(value, np.ndarray) or _kind(value) == "cupy" else value


def array_module(array: Array) -> Any:
    """NumPy or CuPy, to make arrays where `array` is."""
    return np if isinstance(array, np.ndarray) else load_cuda()[0]


def scipy_module(name: str, array: Array) -> Any:
    """SciPy's module of that name, or CuPy's if `array` is on a GPU."""
    return import_module(f"scipy.{name}" if isinstance(array, np.ndarray) else f"cupyx.scipy.{name}")


def vecdot(a: Array, b: Array) -> Array:
    """As NumPy's, which CuPy lacks."""
    return np.vecdot(a, b) if isinstance(a, np.ndarray) else (a.conj() * b).sum(axis=-1)


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """Keeps `torch.compile` out of `function`, whose NumPy calls it would try to turn into torch's."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        torch = sys.modules.get("torch")
        own = torch.compiler.disable(function) if torch and torch.compiler.is_compiling() else function
        return own(*arguments, **options)

    return call


def wants_gradient(values: Any) -> bool:
    return getattr(values, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()


def _resolved(tensor: Any) -> Any:
    """torch marks a tensor as conjugated or negated without changing its memory, and DLPack drops the marks."""
    return tensor.detach().resolve_conj().resolve_neg()


def _host_array(values: Any, dtype: Any, name: str) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(dtype), np.nan)
    try:
        values = np.asarray(_resolved(values) if hasattr(values, "resolve_conj") else values)
        if values.dtype.kind == "c" and np.dtype(dtype).kind != "c":
            raise TypeError("it is complex")
        values = np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a regular array of real numbers: {error}") from error
    return values if values.flags.aligned else values.copy()


def _kind(values: Any) -> str:
    if type(values) is np.ndarray:
        return "host"
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        return "torch" if values.is_cuda else "host"
    return "cupy" if hasattr(values, "__cuda_array_interface__") else "host"


def on_host(values: Any) -> Any:
    """A NumPy array of `values`, wherever they are."""
    with backend_for(values) as backend:
        if backend.xp is np and hasattr(values, "resolve_conj"):
            values = _resolved(values)
        return np.asarray(values) if backend.xp is np else backend.to_host(backend.array(values, None))


def load_cuda() -> tuple[ModuleType, ModuleType]:
    """CuPy and the CUDA kernels, or a RuntimeError that says what is missing."""
    try:
        native = import_module("fastchan._cuda")
    except ImportError as error:
        raise RuntimeError(
            "this fastchan was built without CUDA: put the CUDA toolkit's nvcc on PATH and install it again"
        ) from error
    runtime, driver, gpus = native.probe()
    if driver // 1000 < runtime // 1000:
        found = f"the NVIDIA driver supports only CUDA {driver // 1000}" if driver else "no NVIDIA driver was found"
        raise RuntimeError(
            f"{found}: install one for CUDA {runtime // 1000} (version {MIN_DRIVER} or later for CUDA 13)"
        )
    if gpus == 0:
        raise RuntimeError("the NVIDIA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES")
    install = f'pip install "cupy-cuda{runtime // 1000}x[ctk]>=14"'
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise RuntimeError(f"CuPy is not installed: {install}") from error
    if not hasattr(cupy.cuda.Stream, "from_external"):
        raise RuntimeError(f"CuPy {cupy.__version__} is too old: {install}")
    return cupy, native


@contextmanager
def backend_for(*arrays: Any, device: str | None = None, result_on_device: bool = False) -> Iterator[Backend]:
    """The back end of the first array that is on a GPU, or else that of `device` (None: the CPU)."""
    resident: Any = next((array for array in arrays if _kind(array) != "host"), None)
    kind = "host" if resident is None else _kind(resident)
    if kind == "host" and device in (None, "cpu"):
        yield Backend(np, _cpu, "cpu", 0, kind)
        return
    name, number = device_parts(device or "cuda")
    if name == "cpu":
        raise ValueError("the arrays are on a GPU but the work is on the CPU: move them, or use device='cuda'")
    cupy, native = load_cuda()
    if kind == "host":
        index = cupy.cuda.runtime.getDevice() if number is None else number
        if index >= (gpus := native.probe()[2]):
            raise ValueError(f"there is no {device}: the driver sees {gpus} GPU{'s' * (gpus > 1)}, numbered from 0")
    else:
        index = resident.device.index if kind == "torch" else cupy.asarray(resident).device.id
        if number not in (None, index):
            raise ValueError(f"the arrays are on cuda:{index} but the work is on {device}: move them there")
    with ExitStack() as stack:
        stack.enter_context(cupy.cuda.Device(index))
        if kind == "torch":
            stream = sys.modules["torch"].cuda.current_stream(index).cuda_stream
            # torch's own streams speak this protocol only in its latest releases.
            stack.enter_context(cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream))))
        caller_kind = "cupy" if kind == "host" and result_on_device else kind
        yield Backend(cupy, native, f"cuda:{index}", cupy.cuda.get_current_stream().ptr, caller_kind)


def num_threads() -> int:
    return _cpu.num_threads()


def set_num_threads(count: int | None) -> None:
    """Limit the kernels' threads.

    Args:
        count: How many they may use; None for every core that the process may run on.

    Raises:
        ValueError: `count` is not a whole number from 1 to 4,096.
    """
    _cpu.set_num_threads(0 if count is None else whole_number("the number of threads", count, 1, 4096))


def describe() -> dict[str, str]:
    try:
        gpu = f"{load_cuda()[1].probe()[2]} ready"
    except RuntimeError as error:
        gpu = f"not usable ({error})"
    levels = ", ".join(_cpu.available_levels())
    return {"instruction set": f"{_cpu.level()} (of {levels})", "threads": str(num_threads()), "GPU": gpu}


def describe_gpu(device: str) -> str:
    if device_parts(device)[0] != "cuda":
        raise ValueError(f"--device must name a GPU, cuda or cuda:N, not {device!r}")
    with backend_for(device=device) as backend:
        cupy, (runtime, driver, _) = backend.xp, backend.native.probe()
        card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    built, allowed = (f"{version // 1000}.{version % 1000 // 10}" for version in (runtime, driver))
    return (
        f"{backend.device}, {card['name'].decode()} (sm_{card['major']}{card['minor']}); "
        f"built with CUDA {built}, driver for CUDA {allowed}, CuPy {cupy.__version__}"
    )


if _level := os.environ.get("FASTCHAN_LEVEL"):
    _cpu.set_level(_level)
if _threads := os.environ.get("FASTCHAN_THREADS"):
    set_num_threads(int(_threads))
