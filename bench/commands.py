"""Whole commands and calls, beside another installed version of fastchan in the same run.

    python bench/commands.py [--baseline OTHER/bin/python] [--rounds 3] [--data FOLDER] [--skip WORD] [WORD ...]

The two take turns, each in a new process, and the best time of each counts. Words select the cases by name. FOLDER
holds the surveys `cork` and `duke`.
"""

import argparse
import json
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

from case import MissingDataError, data_file
from drive_test import drive_test, timed_drive, wardrive
from fastchan import maps, phy, wct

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


def recognize_slot() -> float:
    recognizer = wct.Likelihood()
    y = phy.sound("EVA5-low", recognizer.srs, 1, 20, 1, impairments=recognizer.impairments)
    return seconds_of(partial(recognizer.predict, y), 3000)


def city(rows: int, in_order: bool, transmitters: int = 200) -> None:
    drive_test(rows, transmitters, in_order=in_order).to_csv("log.csv", index=False)


def rotated(rows: int, files: int) -> None:
    Path("logs").mkdir()
    for number, part in timed_drive(rows).groupby(np.arange(rows) * files // rows):
        part.to_csv(f"logs/{number:04}.csv", index=False)


def uplinks(count: int, files: int) -> None:
    """As The Things Stack stores them, each heard by one gateway."""
    Path("logs").mkdir()
    for number, part in timed_drive(count).groupby(np.arange(count) * files // count):
        messages = (
            {
                "end_device_ids": {"device_id": "tracker"},
                "received_at": f"{row.Time.isoformat()}Z",
                "uplink_message": {
                    "f_cnt": row.Index,
                    "decoded_payload": {"latitude": row.Latitude, "longitude": row.Longitude},
                    "rx_metadata": [{"gateway_ids": {"gateway_id": f"gw{row.eci}"}, "rssi": row.RSRP, "snr": row.SINR}],
                },
            }
            for row in part.itertuples()
        )
        Path(f"logs/{number:04}.json").write_text("\n".join(map(json.dumps, messages)))


def two_drives(rows: int) -> None:
    table = timed_drive(2 * rows)
    table[:rows].to_csv("before.csv", index=False)
    table[rows:].to_csv("after.csv", index=False)


def drive_and_line(rows: int) -> None:
    (table := timed_drive(rows)).to_csv("log.csv", index=False)
    table.loc[:2000:20, ["Latitude", "Longitude"]].to_csv("line.csv", index=False)


def access_points(count: int) -> None:
    wardrive(count, 60_000).to_csv("log.csv", index=False)


def survey(name: str) -> None:
    Path(name).symlink_to(data_file(name))


def drive_after_a_million(rows: int) -> None:
    table = drive_test(10**6 + rows, in_order=True)
    table[: 10**6].to_csv("before.csv", index=False)
    table[10**6 :].to_csv(f"drive{rows}.csv", index=False)


def capture(slots: int) -> None:
    np.save("y.npy", phy.sound("EVA5-high", phy.SRS(), slots, 10, 7, continuous=True, impairments=phy.Impairments()))


def sample() -> None:
    shutil.copy(SAMPLE_LOG, "log.csv")


MAP, PLACE = ("map", "log.csv", *PICTURE_AND_RASTER), ("--lat", "48.2095", "--lon", "16.3714")
DUKE = "map", "duke/samples.csv.gz", "--sites", "duke/sites.csv", *PICTURE_AND_RASTER
FOLDER, DRIVE = ("map", "logs", *PICTURE_AND_RASTER), partial(drive_and_line, 3 * 10**5)
# By name: what writes the input, and a call that times itself or commands of which the last is timed.
CASES: dict[str, tuple] = {
    "`map`, the sample log": (sample, MAP),
    "`query`, one place": (sample, ("map", "log.csv", "-o", "db.nc", "--overwrite"), ("query", "db.nc", *PLACE)),
    "`map`, 100,000 driven rows": (partial(city, 10**5, True), MAP),
    "`map`, 300,000 scattered rows of 120 cells": (partial(city, 3 * 10**5, False, 120), MAP),
    "`map`, 1M driven rows": (partial(city, 10**6, True), MAP),
    "`map`, 10M driven rows": (partial(city, 10**7, True), MAP),
    "`map`, 100,000 timed rows in one file": (partial(rotated, 10**5, 1), FOLDER),
    "`map`, 100,000 timed rows in 1,000 files": (partial(rotated, 10**5, 1000), FOLDER),
    "`map`, 100,000 uplinks in one file": (partial(uplinks, 10**5, 1), FOLDER),
    "`map`, 100,000 uplinks in 1,000 files": (partial(uplinks, 10**5, 1000), FOLDER),
    "`map`, 50,000 access points": (partial(access_points, 50_000), MAP),
    "`map`, Cork to a page": (partial(survey, "cork"), ("map", "cork", "-o", "map.html")),
    "`map --sites`, Duke": (partial(survey, "duke"), DUKE),
    "`compare`, two logs of 150,000 rows to a page": (
        partial(two_drives, 150_000),
        ("compare", "before.csv", "after.csv", "-o", "change.html"),
    ),
    "`map`, a drive of 300,000 rows": (DRIVE, MAP),
    "`check`, a drive of 300,000 rows": (DRIVE, ("check", "log.csv", "--target", "rsrp > -130 in 50%")),
    "`diagnose`, a drive of 300,000 rows": (DRIVE, ("diagnose", "log.csv")),
    "`locate`, a drive of 300,000 rows": (DRIVE, ("locate", "log.csv")),
    "`route`, a drive of 300,000 rows": (DRIVE, ("route", "log.csv", "line.csv")),
    "`update` of 1M rows with a drive of 3,600": (partial(drive_after_a_million, 3600), partial(update, 3600)),
    "1M queries, the best of 20 layers": (int, partial(query_layers, 20)),
    "1M queries, the best of 1,500 layers": (int, partial(query_layers, 1500)),
    "`Auto.fit`, 100,000 samples": (int, partial(auto_fit, 10**5)),
    "`MMSE.predict_grid`, 251k cells, k=32, 2,500 samples": (int, partial(predict_grid, 2500, 32)),
    "`MMSE.predict_grid`, 251k cells, k=32, 25,000 samples": (int, partial(predict_grid, 25_000, 32)),
    "`MMSE.predict_grid`, 251k cells, k=64, 25,000 samples": (int, partial(predict_grid, 25_000, 64)),
    "`Likelihood`, one impaired slot": (int, recognize_slot),
    "`recognize --continuous`, 100,000 slots": (partial(capture, 10**5), ("recognize", "y.npy", "--continuous")),
}


def measure(python: str, name: str, by_processor: bool) -> tuple[float, float]:
    """Seconds, and the process's peak memory in GB; NaN if that version lacks the command."""
    for step in CASES[name][1:]:
        words = [__file__, "--call", name] if callable(step) else ["-m", "fastchan", *step]
        start = time.perf_counter()
        with subprocess.Popen([python, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if "No such command" in printed and python != sys.executable:
            return np.nan, np.nan
        assert status == 0, f"{words} failed: {printed}"
    seconds = usage.ru_utime + usage.ru_stime if by_processor else time.perf_counter() - start
    return float(printed.split()[-1]) if callable(step) else seconds, usage.ru_maxrss / 1e6


def compared(name: str, pythons: list[str], rounds: int, by_processor: bool) -> list[str]:
    """A row's cells."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # In a process of its own, since a child's peak memory starts at its parent's.
        lack = subprocess.run([sys.executable, __file__, "--write", name], check=True, stdout=subprocess.PIPE).stdout
        if lack:
            return [lack.decode().strip()]
        found = []
        for _ in range(rounds):
            Path("db.nc").unlink(missing_ok=True)
            found.append([measure(python, name, by_processor) for python in pythons])
    best = np.min(found, axis=0)
    cells = [f"{seconds:.3g} s, {peak:.2f} GB" if seconds > 0 else "" for seconds, peak in best]
    return cells + [f"{best[-1, 0] / best[0, 0]:.1f}x" * (best[-1, 0] > 0).item()] * (len(best) > 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--skip", action="append", default=[], help="leave out the cases with this in their names")
    parser.add_argument("--baseline", type=os.path.abspath, help="a Python that has the other version")
    parser.add_argument("--data", type=os.path.abspath, help="the folder of measured surveys")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--processor", action="store_true", help="time commands by the processor, on a busy machine")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    parser.add_argument("--write", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.data:
        os.environ["FASTCHAN_BENCH_DATA"] = options.data
    if options.call:
        print(CASES[options.call][1]())
    elif options.write:
        try:
            CASES[options.write][0]()
        except MissingDataError as error:
            print(error)
    else:
        print("| Work | Now | Baseline | Speed-up |\n|---|---|---|---|")
        pythons = [sys.executable, *filter(None, [options.baseline])]
        for name in CASES:
            if any(word in name for word in options.words or [""]) and not any(word in name for word in options.skip):
                cells = compared(name, pythons, options.rounds, options.processor)
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
