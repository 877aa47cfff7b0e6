"""Whole commands and calls, beside another installed version of fastchan in the same run.

    python bench/commands.py [--baseline OTHER/bin/python] [--rounds 3] [WORD ...]

The two take turns, each in a new process, and the best time of each counts. Words select the cases by name.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from drive_test import drive_test
from fastchan import maps, phy

SAMPLE_LOG = Path(__file__).parents[1] / "tests/data/logs/gnettrack.txt"
PICTURE_AND_RASTER = "-o", "map.png", "-o", "map.tif"
_RNG = np.random.default_rng(0)


def seconds_of(call: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def update(rows: int) -> float:
    database = maps.ChannelDatabase.build(maps.read_log("before.csv"))
    return seconds_of(partial(database.update, maps.read_log(f"drive{rows}.csv")), 1)


def query_layers(count: int) -> float:
    """The best of all layers, on a lattice of sites with the same ground and samples however many they are."""
    import pandas as pd

    xy, across = _RNG.uniform(0, 8000, (150_000, 2)), round(count**0.5 * 1.1)
    ids = (xy[:, 0] * across // 8000 * (count // across) + xy[:, 1] * (count // across) // 8000).astype(int)
    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": _wavy(xy / 10), "cell_id": ids.astype(str)})
    database = maps.ChannelDatabase.build(maps.Log(table), 20, model="mmse")
    targets, names = _RNG.uniform(0, 8000, (10**6, 2)), list(database.layers)
    database.query(targets[:1], names)
    # Each call leaves another layer out, so that none finds its work done by the one before.
    return min(seconds_of(partial(database.query, targets, names[:i] + names[i + 1 :]), 1) for i in range(3))


def _wavy(xy: np.ndarray) -> np.ndarray:
    return -90 + 6 * np.sin(xy[:, 0] / 20) * np.cos(xy[:, 1] / 33) + _RNG.normal(0, 2, len(xy))


def auto_fit(count: int) -> float:
    xy = _RNG.uniform(0, 500, (count, 2))
    return seconds_of(partial(maps.Auto().fit, xy, _wavy(xy)))


def predict_grid(count: int, neighbors: int) -> float:
    xy = _RNG.uniform(0, 500, (count, 2))
    model = maps.MMSE(neighbors, maps.Shadowing()).fit(xy, _wavy(xy))
    return seconds_of(partial(model.predict_grid, maps.Grid(0, 0, 1, (501, 501))), 7)


def city(rows: int, in_order: bool, transmitters: int = 200) -> None:
    drive_test(rows, transmitters, in_order=in_order).to_csv("log.csv", index=False)


def drive_after_a_million(rows: int) -> None:
    table = drive_test(10**6 + rows, in_order=True)
    table[: 10**6].to_csv("before.csv", index=False)
    table[10**6 :].to_csv(f"drive{rows}.csv", index=False)


def capture(slots: int) -> None:
    np.save("y.npy", phy.sound("EVA5-high", phy.SRS(), slots, 10, 7, continuous=True, impairments=phy.Impairments()))


def sample() -> None:
    shutil.copy(SAMPLE_LOG, "log.csv")


MAP, PLACE = ("map", "log.csv", *PICTURE_AND_RASTER), ("--lat", "48.2095", "--lon", "16.3714")
# By name: what writes the input, and a call that times itself or commands of which the last is timed.
CASES: dict[str, tuple] = {
    "`map`, the sample log": (sample, MAP),
    "`query`, one place": (sample, ("map", "log.csv", "-o", "db.nc", "--overwrite"), ("query", "db.nc", *PLACE)),
    "`map`, 100,000 driven rows": (partial(city, 10**5, True), MAP),
    "`map`, 300,000 scattered rows of 120 cells": (partial(city, 3 * 10**5, False, 120), MAP),
    "`map`, 1M driven rows": (partial(city, 10**6, True), MAP),
    "`update` of 1M rows with a drive of 3,600": (partial(drive_after_a_million, 3600), partial(update, 3600)),
    "1M queries, the best of 20 layers": (int, partial(query_layers, 20)),
    "1M queries, the best of 1,500 layers": (int, partial(query_layers, 1500)),
    "`Auto.fit`, 100,000 samples": (int, partial(auto_fit, 10**5)),
    "`MMSE.predict_grid`, 251k cells, k=32, 2,500 samples": (int, partial(predict_grid, 2500, 32)),
    "`MMSE.predict_grid`, 251k cells, k=32, 25,000 samples": (int, partial(predict_grid, 25_000, 32)),
    "`MMSE.predict_grid`, 251k cells, k=64, 25,000 samples": (int, partial(predict_grid, 25_000, 64)),
    "`recognize --continuous`, 100,000 slots": (partial(capture, 10**5), ("recognize", "y.npy", "--continuous")),
}


def measure(python: str, name: str) -> tuple[float, float]:
    """Seconds, and the process's peak memory in GB."""
    for step in CASES[name][1:]:
        words = [__file__, "--call", name] if callable(step) else ["-m", "fastchan", *step]
        start = time.perf_counter()
        with subprocess.Popen([python, *words], stdout=subprocess.PIPE, text=True) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, f"{words} failed"
    return float(printed) if callable(step) else time.perf_counter() - start, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--baseline", type=os.path.abspath, help="a Python that has the other version")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--call", help=argparse.SUPPRESS)
    parser.add_argument("--write", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call or options.write:
        print(CASES[options.call][1]() if options.call else CASES[options.write][0]())
        return
    print("| Work | Now | Baseline | Speed-up |\n|---|---|---|---|")
    for name in (name for name in CASES if any(word in name for word in options.words or [""])):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            # In a process of its own, since a child's peak memory starts at its parent's.
            subprocess.run([sys.executable, __file__, "--write", name], check=True, stdout=subprocess.DEVNULL)
            pythons = [sys.executable, *filter(None, [options.baseline])]
            rounds = []
            for _ in range(options.rounds):
                Path("db.nc").unlink(missing_ok=True)
                rounds.append([measure(python, name) for python in pythons])
        best = np.min(rounds, axis=0)
        cells = [f"{seconds:.3g} s, {peak:.2f} GB" for seconds, peak in best]
        print(f"| {name} | {' | '.join(cells)} |" + f" {best[-1, 0] / best[0, 0]:.1f}x |" * (len(best) > 1), flush=True)


if __name__ == "__main__":
    main()
