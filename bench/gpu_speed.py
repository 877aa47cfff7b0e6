"""The GPU kernels beside torch and CuPy on the same card, with the data already there. bench/gpu.sh runs this."""

from collections.abc import Callable

import cupy
import torch

from case import OURS, Case, Contenders
from cases_maps import SHADOWING, torch_mmse
from cases_phy import torch_floor
from fastchan import maps, phy
from speed import best_time, print_table

RANDOM = cupy.random.default_rng(0)


def sounding() -> Contenders:
    srs = phy.SRS()
    return {
        OURS: lambda: phy.sound("TDLC300-70", srs, 10**6, 10, 7, device="cuda"),
        "torch": torch_floor(srs, 10**6, 2, "cuda"),
    }


def mmse() -> Contenders:
    from cupyx.scipy.spatial import KDTree

    xy, targets, values = (
        6000 * RANDOM.random((10**6, 2)),
        6000 * RANDOM.random((10**6, 2)),
        RANDOM.standard_normal(10**6),
    )
    # The peer is given its neighbours; fastchan builds its tree and finds them.
    tensors = [torch.from_dlpack(array) for array in (xy, values, targets, KDTree(xy).query(targets, 32)[1])]
    return {
        OURS: lambda: maps.MMSE(32, SHADOWING).fit(xy, values).predict(targets, return_std=True),
        "torch": lambda: torch_mmse(*tensors, batch=100_000),
    }


def fill() -> Contenders:
    from cupyx.scipy.spatial import KDTree

    grid = cupy.where(RANDOM.random((2000, 2000)) < 0.5, RANDOM.standard_normal((2000, 2000)), cupy.nan)

    def peer() -> object:
        empty = cupy.isnan(grid)
        distance, rows = KDTree(cupy.argwhere(~empty).astype("f4")).query(cupy.argwhere(empty).astype("f4"), 3)
        return (grid[~empty][rows] / distance).sum(axis=1) / (1 / distance).sum(axis=1)

    return {OURS: lambda: maps.knn_fill(grid), "CuPy": peer}


def quantize() -> Contenders:
    xy, values, grid = 999 * RANDOM.random((10**8, 2)), RANDOM.standard_normal(10**8), maps.Grid(0, 0, 1, (1000, 1000))

    def peer() -> object:
        cells = (xy[:, 1] + 0.5).astype("i4") * 1000 + (xy[:, 0] + 0.5).astype("i4")
        return cupy.bincount(cells, values) / cupy.bincount(cells)

    return {OURS: lambda: maps.quantize(xy, values, grid=grid), "CuPy": peer}


def finished(call: Callable[[], object]) -> float:
    return best_time(lambda: (call(), cupy.cuda.Device().synchronize()))


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), f"CuPy {cupy.__version__}, torch {torch.__version__}", sep="; ")
    cases = [
        Case("1M SRS slots (goal on an H100: 10 ms)", sounding, {"torch": 3}),
        Case("1M MMSE targets, k=32, with std (33 ms)", mmse, {"torch": 5}),
        Case("knn_fill, 4M cells, half known, k=3 (2 ms)", fill, {"CuPy": 5}),
        Case("quantize, 100M records (20 ms)", quantize, {"CuPy": 2}),
    ]
    print_table(cases, finished)
