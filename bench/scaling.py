"""Time and peak memory for samples onto a large grid, at two sizes a factor of ten apart.

python bench/scaling.py
"""

import multiprocessing
import resource
import time

import numpy as np

from fastchan import maps

WORK = {
    "`quantize` and `knn_fill`": lambda xy, values, grid: maps.knn_fill(maps.quantize(xy, values, grid=grid).mean),
    "`quantize` and `mmse_fill`": lambda xy, values, grid: maps.mmse_fill(
        maps.quantize(xy, values, grid=grid).mean, maps.Shadowing(), 1
    ),
    "`KNN`, `predict_grid`": lambda xy, values, grid: maps.KNN().fit(xy, values).predict_grid(grid),
    "`MMSE`, `predict_grid`": lambda xy, values, grid: maps.MMSE().fit(xy, values).predict_grid(grid, True),
    "`MMSE`, `predict`": lambda xy, values, grid: maps.MMSE().fit(xy, values).predict(grid.centers(), True),
}


def measure(name: str, count: int, side: int) -> str:
    rng = np.random.default_rng(0)
    xy, values, seconds = rng.uniform(0, side - 1, (count, 2)), rng.normal(-90, 8, count), []
    for _ in range(2):
        start = time.perf_counter()
        WORK[name](xy, values, maps.Grid(0, 0, 1, (side, side)))
        seconds.append(time.perf_counter() - start)
    return f"{min(seconds):.3g} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


if __name__ == "__main__":
    print("| Work | 1M onto 1265 x 1265 | 10M onto 4000 x 4000 |\n|---|---|---|")
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for work in WORK:
            cells = [pool.apply(measure, (work, *size)) for size in ((10**6, 1265), (10**7, 4000))]
            print(f"| {work} | {' | '.join(cells)} |", flush=True)
