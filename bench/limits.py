"""Each kernel's share of this machine's arithmetic or memory limit, as measured in the same run.

    python bench/limits.py

The arithmetic limit is a large float32 matrix product. The memory limit is reading the input once and
filling a new output once, on the same threads. Only the operations that the formula needs are counted.
"""

from collections.abc import Callable

import numpy as np
import torch

from fastchan import maps, phy
from speed import best_time, readable


def traffic(inputs: list[np.ndarray], output_bytes: int) -> float:
    tensors = [torch.from_numpy(array) for array in inputs]
    return best_time(
        lambda: ([t.sum() for t in tensors], torch.from_numpy(np.empty(output_bytes // 4, np.float32)).fill_(1))
    )


def row(name: str, call: Callable[[], object], bound: str, floor_s: float) -> None:
    seconds = best_time(call)
    print(f"| {name} | {readable(seconds)} | {bound} | {readable(floor_s)} | {floor_s / seconds:.0%} |", flush=True)


def main() -> None:
    rng = np.random.default_rng(0)
    matrix = rng.random((3000, 3000), np.float32)
    flops = 2 * 3000**3 / best_time(lambda: matrix @ matrix)
    print(
        f"Matrix product: {flops / 1e9:.0f} GFLOP/s\n\n| Kernel | Time | Limit | Time at the limit | Share |\n"
        + "|---" * 5
        + "|"
    )

    xy, values, grid = rng.uniform(0, 500, (10**7, 2)), rng.normal(-90, 8, 10**7), maps.Grid(0, 0, 1, (501, 501))
    row(
        "`quantize`, 10M records on a given grid",
        lambda: maps.quantize(xy, values, grid=grid),
        "memory",
        traffic([xy, values], 12 * grid.size),
    )
    holed = np.where(rng.random((3000, 3000)) < 0.5, -90.0, np.nan)
    row("`knn_fill`, 9M cells, half known, k=3", lambda: maps.knn_fill(holed), "memory", traffic([holed], holed.nbytes))
    knn, targets = maps.KNN().fit(xy[: 10**6], values[: 10**6]), xy[-(10**6) :]
    row(
        "`KNN.predict`, 1M in 1M, k=3",
        lambda: knn.predict(targets),
        "memory",
        traffic([xy[: 10**6], values[: 10**6], targets], 8 * 10**6),
    )
    for k in 32, 128:
        model = maps.MMSE(k, maps.Shadowing()).fit(xy[:25_000], values[:25_000])
        # The factorisation, and 26 operations for each covariance: a distance and an exponential.
        work = grid.size * (k**3 / 3 + 13 * k**2)
        row(
            f"`MMSE.predict`, 251k targets, k={k}",
            lambda model=model: model.predict(targets[: grid.size]),
            "arithmetic",
            work / flops,
        )
    row(
        "`sound`, 15,500 slots",
        lambda: phy.sound("TDLC300-70", phy.SRS(), 15_500, 10, 7),
        "memory",
        traffic([], 15_500 * 3072),
    )


if __name__ == "__main__":
    main()
