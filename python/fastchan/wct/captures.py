"""A user's own array of SRS, from a .npy or .mat file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.phy import SRS, descramble

AXES = ("slot", "rx", "port", "symbol", "subcarrier")
MAX_BYTES = 2**33


def _variables(path: Path) -> dict[str, NDArray[Any]]:
    import h5py
    from scipy import io

    if path.suffix.lower() == ".npy":
        return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
    if not h5py.is_hdf5(path):
        return {name: array for name, array in io.loadmat(path).items() if not name.startswith("__")}
    with h5py.File(path) as file:  # MATLAB's -v7.3, which reverses the axes
        stored = {
            name: item[()].T
            for name, item in file.items()
            if isinstance(item, h5py.Dataset) and item.nbytes <= MAX_BYTES
        }
    return {name: a["real"] + 1j * a["imag"] if a.dtype.names == ("real", "imag") else a for name, a in stored.items()}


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


def _guess_axes(shape: tuple[int, ...], sizes: dict[str, tuple[int, ...]]) -> list[str]:
    """The standard order with any axes of size 1 left out, if only one reading fits."""
    readings = []
    for kept in range(2 ** len(AXES)):
        names = [name for bit, name in enumerate(AXES) if kept >> bit & 1]
        own = dict.fromkeys(AXES, 1) | dict(zip(names, shape, strict=False))
        if len(names) == len(shape) and all(own[name] in allowed for name, allowed in sizes.items()):
            readings.append((tuple(own.values()), names))
    if len({full for full, _ in readings}) != 1:
        wanted = ", ".join(f"{name} {'/'.join(map(str, allowed[:2]))}" for name, allowed in sizes.items())
        raise ValueError(
            f"the array's shape {list(shape)} {'is ambiguous for' if readings else 'does not fit'} this layout "
            f"(slot, {wanted}): "
            "give the layout with --num-rb, --comb, --num-symbols and --num-rx, or the order with --axes"
        )
    return readings[0][1]


def as_slots(
    array: NDArray[Any], srs: SRS, num_rx: int | None, axes: list[str] | None, is_grid: bool, first_slot: int
) -> Any:
    """Descrambled SRS [slot, rx, port, symbol, subcarrier], from an array of it or of resource grids."""
    sizes: dict[str, Any] = {
        "rx": (num_rx,) if num_rx else tuple(range(1, 9)) if array.ndim >= 5 - is_grid else (2,),
        "port": (1,) if is_grid else (srs.num_ports,),
        "symbol": (srs.num_symbols, 14) if is_grid else (srs.num_symbols,),
        "subcarrier": range(srs.carrier_subcarriers, 4097) if is_grid else (srs.num_subcarriers,),
    }
    axes = axes or _guess_axes(array.shape, sizes)
    if len(axes) != array.ndim or len(set(axes) & set(AXES)) != len(axes):
        raise ValueError(f"--axes must name each of the array's {array.ndim} axes once, from {', '.join(AXES)}")
    order = axes + [name for name in AXES if name not in axes]
    full = array.reshape(array.shape + (1,) * (len(AXES) - array.ndim)).transpose([order.index(name) for name in AXES])
    return descramble(full[:, :, 0], srs, first_slot) if is_grid else full
