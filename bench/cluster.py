"""The served map of a made-up fleet, on workers of 2 GB of which one is killed on the way.

python bench/cluster.py FOLDER --millions 100             # needs 25 GB there, and removes the rows afterwards
python bench/cluster.py FOLDER --millions 4 --compare     # also in this process, and as a database
"""

import argparse
import os
import resource
import shutil
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
import psutil
from dask.distributed import Client, LocalCluster

import fastchan
from fastchan import distributed, maps
from fastchan.distributed.cluster import WORKER_SETTINGS
from fastchan.maps.spatial.projection import unproject

CRS, CORNER = "EPSG:32633", np.array([480_000.0, 5_330_000.0])
STREET_M, STEPS, MAST_M = 200.0, 16, 800.0  # a row each second, so 16 to a block
VEHICLES, SHIFT_S, PARKED = 250, 8000, 10  # a day is 2 million rows, of which those parked are at one depot
ROWS_A_KM2 = 110_000
OPERATORS, SENSITIVITY_DBM = ("00101", "00102"), -112.0
OFFSETS_DB = np.random.default_rng(0).normal(0, 1.5, VEHICLES)  # of each van's receiver


def truth(xy: np.ndarray, operator: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean level and the server."""
    shifted = xy + 300 * operator
    masts = np.floor(shifted / MAST_M)
    distance_m = np.hypot(*(shifted - (masts + 0.5) * MAST_M).T)
    rng, level = np.random.default_rng(operator), -30 - 26 * np.log10(np.hypot(distance_m, 30))
    for length_m in np.geomspace(120, 4000, 12):
        angle, phase = rng.uniform(0, 2 * np.pi, 2)
        level += 3 * np.sin((2 * np.pi / length_m * xy @ [np.cos(angle), np.sin(angle)] + phase).astype(np.float32))
    return level, (256 * (1000 + masts @ [1, 1000]) + 1).astype(np.int64)


def write_day(folder: Path, side_m: float, day: int) -> None:
    rng, blocks = np.random.default_rng([1, day]), round(side_m / STREET_M)
    headings = rng.choice([0, 1, -1], (VEHICLES, SHIFT_S // STEPS), p=[0.7, 0.15, 0.15]).cumsum(axis=1)
    moves = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])[(headings + rng.integers(4, size=(VEHICLES, 1))) % 4]
    way = rng.integers(blocks, size=(VEHICLES, 1, 2)) + moves.repeat(STEPS, axis=1).cumsum(axis=1) / STEPS
    xy = STREET_M * abs((way + blocks) % (2 * blocks) - blocks)  # turned back at the edge of town
    xy[:PARKED] = STREET_M * (blocks // 2) + rng.uniform(10, 50, (PARKED, 1, 2))
    drift = np.sin(np.arange(SHIFT_S) / rng.uniform(10, 30, (VEHICLES, 1)) + rng.uniform(0, 7, (VEHICLES, 1)))
    errors = 2 * drift + OFFSETS_DB[:, None] + rng.normal(0, 2, drift.shape)
    start = pd.Timestamp(2026, 3, 1, 6) + pd.Timedelta(days=day)
    for number, operator in enumerate(OPERATORS):
        own, vehicles = xy[number::2].reshape(-1, 2), np.arange(VEHICLES)[number::2]
        level, server = truth(own, number)
        level += errors[number::2].ravel()
        lat, lon = unproject(CORNER + own + rng.normal(0, 2, own.shape), CRS)
        seconds = (60 * vehicles[:, None] + np.arange(SHIFT_S)).ravel()
        table = pd.DataFrame({"time": start + pd.to_timedelta(seconds, "s"), "lat": lat.round(7), "lon": lon.round(7)})
        table["device"] = pd.Categorical.from_codes(vehicles.repeat(SHIFT_S), [f"van {n}" for n in range(VEHICLES)])
        table["technology"] = pd.Categorical.from_codes(1 * (lost := level < SENSITIVITY_DBM), ["LTE", "no service"])
        table["cell_id"], table["rsrp"] = (
            pd.Series(server, dtype="Int64").mask(lost),
            np.where(lost, np.nan, level.round()),
        )
        (part := folder / f"day={start:%Y-%m-%d}" / f"operator={operator}").mkdir(parents=True)
        table.to_parquet(part / "part-0.parquet", row_group_size=250_000)


def measured(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float, int, int]:
    """With its processor time, and the peak memory of its process so far."""
    start, result = time.process_time(), work(*arguments)
    return result, time.process_time() - start, os.getpid(), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Meter:
    """A mapper that takes each stage's times, and kills a worker in the middle of one of them."""

    def __init__(self, mapper: Callable[..., Any], kill_in: str | None) -> None:
        self._mapper, self._kill_in, self.peaks = mapper, kill_in, dict[int, int]()
        self.stages: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))

    def __call__(self, work: Any, *columns: Any) -> Iterator[Any]:
        name, start = work.func.__name__, time.perf_counter()
        for done, (result, seconds, process, peak) in enumerate(self._mapper(partial(measured, work), *columns), 1):
            self.peaks[process] = peak
            self.stages[name] += 1, seconds, time.perf_counter() - start
            start = time.perf_counter()
            if name == self._kill_in and done > len(columns[0]) // 2:
                self._kill_in = None
                threading.Timer(1, os.kill, (process, signal.SIGKILL)).start()
                print(f"Killing worker {process} after {done} of {len(columns[0])} tasks of {name}", flush=True)
            yield result

    def say(self) -> None:
        for name, (tasks, processor, wall) in self.stages.items():
            print(f"  {name}: {tasks:.0f} tasks, {processor:.0f} s of processor, {wall:.0f} s of wall time")
        print("  peak memory:", ", ".join(f"{peak / 1e9:.2f} GB in {process}" for process, peak in self.peaks.items()))


def streets(side_m: float) -> np.ndarray:
    xy = np.random.default_rng(2).uniform(0, round(side_m / STREET_M) * STREET_M, (200_000, 2))
    xy[::2, 0], xy[1::2, 1] = ((own / STREET_M).round() * STREET_M for own in (xy[::2, 0], xy[1::2, 1]))
    return xy


def reference_of(tiles: maps.TileFolder) -> str:
    return tiles.maps[tiles.choose(operator=OPERATORS[0])[0]].entry["model"]["phones"]["reference"]


def say_errors(source: Any, phone: str, side_m: float) -> None:
    """Against the truth and against new readings, both as the van that the map stands for has them."""
    xy = streets(side_m)
    (level, server), answer = truth(xy, 0), source.query(CORNER + xy, operator=OPERATORS[0], phone=phone)
    clear, hole = level > SENSITIVITY_DBM + 6, answer.value_db == -np.inf
    (low, high), known = answer.interval(), clear & np.isfinite(answer.value_db)
    own = level + OFFSETS_DB[int(phone.split()[1])]
    new = own + np.random.default_rng(3).normal(0, np.sqrt(2 + 4 + 1 / 12), len(xy))
    print(
        f"  {np.mean(~np.isnan(answer.value_db)):.2%} of the streets are mapped; "
        f"RMSE {np.sqrt(np.mean((answer.value_db - own)[known] ** 2)):.2f} dB from the true mean; "
        f"the 90% intervals hold {np.mean(((new >= low) & (new <= high))[known]):.1%}; "
        f"server right in {np.mean(answer.cell_id[known] == [f'LTE/00101/{own}' for own in server[known]]):.1%}; "
        f"holes in {hole[level < SENSITIVITY_DBM - 3].mean():.1%} of the ground 3 dB under the sensitivity, "
        f"and {hole[clear].mean():.2%} of that 6 dB over"
    )


def compare(folder: Path, tiles: maps.TileFolder, side_m: float) -> None:
    here = distributed.build_tiles(folder / "rows", folder / "here.tiles", 5)
    files = [path.relative_to(here.path) for path in here.path.rglob("*") if path.is_file()]
    same = sum((here.path / own).read_bytes() == (tiles.path / own).read_bytes() for own in files)
    print(f"In this process: {same} of {len(files)} files are the same, bit for bit")
    (folder / "flat").mkdir()
    for number, path in enumerate(sorted((folder / "rows").rglob("*.parquet"))):
        table = pd.read_parquet(path, partitioning=None).assign(operator=path.parent.name.partition("=")[2])
        table.to_parquet(folder / "flat" / f"{number}.parquet")
    database = maps.ChannelDatabase.build(maps.read_log(folder / "flat"), 5)
    shutil.rmtree(folder / "flat")
    print("As a database:")
    say_errors(database, reference_of(tiles), side_m)
    everywhere = np.random.default_rng(4).uniform(-300, side_m + 300, (200_000, 2))
    for name, xy in ("on the streets", streets(side_m)), ("anywhere", everywhere):
        ours, theirs = (
            own.query(CORNER + xy, operator=OPERATORS[0], phone=reference_of(tiles)) for own in (tiles, database)
        )
        both = np.isfinite(ours.value_db) & np.isfinite(theirs.value_db)
        apart = abs(ours.value_db[both] - theirs.value_db[both])
        print(
            f"  tiles against it, {name}: {np.sqrt(np.mean(apart**2)):.2f} dB RMS, 99% within "
            f"{np.quantile(apart, 0.99):.2f}; spread {np.mean(ours.std_db[both] / theirs.std_db[both]):.3f} times; "
            f"holes differ in {np.mean(np.isinf(ours.value_db) != np.isinf(theirs.value_db)):.2%}, "
            f"and what is mapped in {np.mean(np.isnan(ours.value_db) != np.isnan(theirs.value_db)):.2%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--millions", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--compare", action="store_true")
    given = parser.parse_args()
    days = range(given.millions * 10**6 // (VEHICLES * SHIFT_S))
    rows, side_m = given.folder / "rows", 1000 * np.sqrt(given.millions * 1e6 / ROWS_A_KM2)
    rows.mkdir(parents=True)
    try:
        with ProcessPoolExecutor(given.workers) as pool:
            list(pool.map(partial(write_day, rows, side_m), days))
        size = sum(path.stat().st_size for path in rows.rglob("*.parquet"))
        print(
            f"{len(days) * VEHICLES * SHIFT_S:,} rows, {size / 1e9:.1f} GB, {side_m / 1000:.0f} km a side", flush=True
        )
        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": "2GB"}
        options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        fastchan.set_num_threads(1)
        os.environ["FASTCHAN_THREADS"] = "1"  # for the worker that replaces the killed one too
        dask.config.set(WORKER_SETTINGS)
        with LocalCluster(n_workers=given.workers, **options) as cluster, Client(cluster) as client:
            meter, start = Meter(distributed.mapper(client), "decide_batch"), time.perf_counter()
            before = time.process_time()
            tiles = distributed.build_tiles(rows, given.folder / "fleet.tiles", 5, mapper=meter)
            wall, own = time.perf_counter() - start, time.process_time() - before
        workers = sum(stage[1] for stage in meter.stages.values())
        print(f"{wall:.0f} s of wall time; {workers:.0f} s of processor in finished tasks, and {own:.0f} s here")
        meter.say()
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"  this process, with the scheduler: {peak / 1e9:.2f} GB; load average {psutil.getloadavg()[2]:.1f}")
        size = sum(path.stat().st_size for path in tiles.path.rglob("*"))
        for entry in tiles.report["maps"]:
            print("  ", {name: entry[name] for name in ("name", "rows", "blocks", "thinned_blocks", "held_out")})
        print(f"  {size / 1e9:.2f} GB of tiles; dropped: {tiles.report['dropped']}")
        say_errors(tiles, reference_of(tiles), side_m)
        if given.compare:
            compare(given.folder, tiles, side_m)
    finally:
        shutil.rmtree(rows)


if __name__ == "__main__":
    main()
