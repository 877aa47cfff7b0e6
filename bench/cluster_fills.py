"""Tiled maps on a local cluster: the overhead beside one process, and a job five times a worker's memory.

python bench/cluster_fills.py
"""

import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster

import fastchan
from fastchan import distributed, maps

PARTITION, WORKER_BYTES = 500_000, 700 * 10**6
SHADOWING = maps.Shadowing()


def partition(index: int, side_m: float) -> pd.DataFrame:
    """Records from all over the area, which is the worst case for the shuffle."""
    rng = np.random.default_rng(index)
    x, y = rng.uniform(0, side_m, (2, PARTITION))
    return pd.DataFrame(
        {"x": x, "y": y, "value_db": -90 + 8 * np.sin(x / 40) * np.cos(y / 60) + rng.normal(0, 3, PARTITION)}
    )


def on_cluster(records: int, side_m: float) -> tuple[float, float]:
    """The seconds taken, and the map's mean."""
    start = time.perf_counter()
    frame = dd.from_map(partition, range(records // PARTITION), side_m=side_m)
    mean = distributed.build_maps(frame, 1.0, maps.MMSE(shadowing=SHADOWING))["all"].value_db.mean().compute()
    return time.perf_counter() - start, mean


def main() -> None:
    start = time.perf_counter()
    table = pd.concat([partition(index, 3000) for index in range(20)])
    xy = table[["x", "y"]].to_numpy()
    model = maps.MMSE(shadowing=SHADOWING).fit(xy, table["value_db"])
    mean = model.predict_grid(maps.Grid.around(xy, 1.0), return_std=True)[0].mean()
    print(f"One process, 10M records on 3000 x 3000 cells: {time.perf_counter() - start:.1f} s, mean {mean:.6f}")
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_BYTES,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(fastchan.set_num_threads, 1)
        on_cluster(PARTITION, 100)
        print("Two workers, the same: {:.1f} s, mean {:.6f}".format(*on_cluster(10**7, 3000)), flush=True)
        records = PARTITION * (5 * WORKER_BYTES // 24 // PARTITION + 1)
        seconds, _ = on_cluster(records, 12_000)
        print(
            f"Two workers of 0.7 GB, {records / 1e6:.0f}M records ({24 * records / 1e9:.1f} GB) "
            f"on 12000 x 12000 cells: {seconds:.0f} s"
        )


if __name__ == "__main__":
    main()
