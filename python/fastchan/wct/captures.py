"""A user's own array of SRS, from a .npy or .mat file."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.phy import SRS, descramble
from fastchan.phy.estimation.front_end import batches_of
from fastchan.phy.srs.tones import Layout

AXES = ("slot", "rx", "port", "symbol", "subcarrier")
MAX_BYTES = 2**33


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A MATLAB variable, or what a struct holds at any depth, as name.field or name(2).field."""
    if not getattr(value, "dtype", np.dtype(int)).names:
        yield name, value
        return
    for number, entry in enumerate(value.ravel(order="F"), 1):
        for field in value.dtype.names:
            yield from _fields(f"{name}({number}).{field}" if value.size > 1 else f"{name}.{field}", entry[field])


def _variables(path: Path) -> dict[str, NDArray[Any]]:
    import h5py
    from scipy import io

    if path.suffix.lower() == ".npy":
        return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
    if not h5py.is_hdf5(path):
        return dict(field for item in io.loadmat(path).items() for field in _fields(*item))
    stored = {}

    def keep(name: str, item: Any) -> None:
        # Only complex arrays: reading a damaged text can hang HDF5.
        usable = isinstance(item, h5py.Dataset) and (item.dtype.kind == "c" or item.dtype.names == ("real", "imag"))
        if usable and item.nbytes <= MAX_BYTES and item.ndim and not name.startswith("#"):
            stored[name.replace("/", ".")] = item[()].T

    with h5py.File(path) as file:  # MATLAB's -v7.3, which reverses the axes and makes structs groups
        file.visititems(keep)
    return {name: a["real"] + 1j * a["imag"] if a.dtype.names else a for name, a in stored.items()}


def read_array(path: Path, variable: str | None) -> NDArray[Any]:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} has {size / 2**30:.1f} GiB and the limit is {MAX_BYTES // 2**30} GiB: split it")
    try:
        found = _variables(path)
    except Exception as error:  # the two readers raise a dozen kinds
        raise ValueError(f"{path} is damaged or is not a {path.suffix} file of numbers: {error}") from error
    usable = [name for name, array in found.items() if getattr(array, "dtype", np.dtype(int)).kind == "c"]
    if variable in usable or (variable is None and len(usable) == 1):
        return found[variable or usable[0]]
    if not usable:
        raise ValueError(f"{path} holds no complex array: join the real and imaginary parts before saving")
    raise ValueError(f"name one of the complex arrays of {path} with --variable: {', '.join(usable)}")


def _readings(shape: tuple[int, ...], sizes: dict[str, tuple[int, ...]]) -> dict[tuple[int, ...], list[str]]:
    """The ways to read `shape` in the standard order with axes of size 1 left out: the full shape, and the names."""
    readings: dict[tuple[int, ...], list[str]] = {}
    for kept in range(2 ** len(AXES)):
        names = [name for bit, name in enumerate(AXES) if kept >> bit & 1]
        own = dict.fromkeys(AXES, 1) | dict(zip(names, shape, strict=False))
        if len(names) == len(shape) and all(own[name] in allowed for name, allowed in sizes.items()):
            readings.setdefault(tuple(own.values()), names)
    return readings


def _guess_axes(shape: tuple[int, ...], sizes: dict[str, tuple[int, ...]], options: str) -> list[str]:
    """The standard order, if it fits in one way only and MATLAB's reversed one does not fit too."""
    readings, reverse = list(_readings(shape, sizes).values()), list(_readings(shape[::-1], sizes).values())
    if len(readings) == 1 and reverse and sum(size > 1 for size in shape) > 1:
        raise ValueError(
            f"the array's shape {list(shape)} is ambiguous: say which order it has, with "
            f"--axes {','.join(readings[0])} or --axes {','.join(reverse[0][::-1])}"
        )
    if len(readings) != 1:
        wanted = ", ".join(f"{name} {'/'.join(map(str, allowed[:2]))}" for name, allowed in sizes.items())
        raise ValueError(
            f"the array's shape {list(shape)} {'is ambiguous for' if readings else 'does not fit'} this layout "
            f"(slot, {wanted}): "
            f"give the layout with {options} and --num-rx, or the order with --axes"
        )
    return readings[0]


def in_standard_order(
    array: NDArray[Any], srs: Layout, num_rx: int | None, axes: list[str] | None, is_grid: bool
) -> Any:
    """A view [slot, rx, port, symbol, subcarrier] of an array of SRS, or of resource grids, which have one port."""
    on_grid = srs if is_grid and isinstance(srs, SRS) else None
    if is_grid and not on_grid:
        raise ValueError("--grid is for SRS: leave it out with --tones")
    has_rx_axis = array.ndim >= (5 - is_grid if isinstance(srs, SRS) else 3)
    sizes: dict[str, Any] = {
        "rx": (num_rx,) if num_rx else tuple(range(1, 9)) if has_rx_axis else (2,) if isinstance(srs, SRS) else (1,),
        "port": (1,) if is_grid else (srs.num_ports,),
        "symbol": (srs.num_symbols, 14) if is_grid else (srs.num_symbols,),
        "subcarrier": range(on_grid.carrier_subcarriers, 4097) if on_grid else (srs.num_subcarriers,),
    }
    axes = axes or _guess_axes(
        array.shape, sizes, "--num-rb, --comb, --num-symbols" if isinstance(srs, SRS) else "--tones"
    )
    if len(axes) != array.ndim or len(set(axes) & set(AXES)) != len(axes):
        raise ValueError(f"--axes must name each of the array's {array.ndim} axes once, from {', '.join(AXES)}")
    order = axes + [name for name in AXES if name not in axes]
    return array.reshape(array.shape + (1,) * (len(AXES) - array.ndim)).transpose([order.index(name) for name in AXES])


def read_batches(y: Any, layout: Any, is_grid: bool = False, first_slot: int = 0) -> Iterator[NDArray[np.complex64]]:
    """Descrambled slots, a few thousand at a time, from `in_standard_order` or from a data set."""
    mapped = y
    while not isinstance(mapped, mmap.mmap | None):
        mapped = getattr(mapped, "base", None)
    for batch in batches_of(y, layout):
        yield descramble(batch[:, :, 0], layout, first_slot) if is_grid else np.array(batch, np.complex64, order="C")
        first_slot += len(batch)
        if mapped is not None:  # or the pages that were read would count as the process's memory
            mapped.madvise(mmap.MADV_DONTNEED)
