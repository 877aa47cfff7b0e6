"""Logs with a known answer."""

import numpy as np
import pandas as pd
from scipy import signal

from fastchan import maps

SITES = {"LTE/a/west": (0, 150), "LTE/a/east": (600, 150)}


def level(xy, site):
    return -40 - 25 * np.log10(np.hypot(*(np.asarray(xy, float) - site).T) + 20)


def two_sites(count=300, seed=0, east=(0, 600), day=1, offset_db=0.0):
    """Both sites heard all over a strip, in local metres."""
    rng, parts = np.random.default_rng(seed), []
    for name, site in SITES.items():
        xy = rng.uniform([east[0], 0], [east[1], 300], (count, 2))
        values = level(xy, site) + offset_db + rng.normal(0, 0.5, count)
        parts.append(pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "value_db": values, "cell_id": name}))
    table = pd.concat(parts, ignore_index=True).assign(technology="LTE", operator="a", time=pd.Timestamp(2026, 1, day))
    return maps.Log(table, unit="dBm")


def joined(*logs):
    return maps.Log(pd.concat([log.table for log in logs], ignore_index=True), unit="dBm")


def hot_corner(path, lat, lon, name="1"):
    """A CSV of an area twice as wide as high from (lat, lon), hottest in the north-east."""
    east, north = np.random.default_rng(0).random((2, 500))
    lons = (lon + 0.02 * east + 180) % 360 - 180
    pd.DataFrame(
        {"lat": lat + 0.006 * north, "lon": lons, "rsrp": -110 + 20 * east + 20 * north, "cell_id": name}
    ).to_csv(path, index=False)
    return path


def road_level(x):
    return -90 + 9 * np.sin(x / 130) + 4 * np.sin(x / 47)


def drives(count, seed=0, pass_db=3.0, length_m=3000):
    """Passes along one road, a day apart, at 10 m a row. Each has an error of its own that lasts about 100 m."""
    rng, parts = np.random.default_rng(seed), []
    for day in range(count):
        x = np.arange(0, length_m, 10.0) + rng.uniform(0, 10)
        error = signal.lfilter([0.436], [1, -0.9], rng.normal(0, pass_db, len(x)))
        values = road_level(x) + error + rng.normal(0, 1.5, len(x))
        times = pd.Timestamp(2026, 1, 1) + pd.Timedelta(days=day + 100 * seed) + pd.to_timedelta(range(len(x)), "s")
        servers = ((x + rng.normal(0, 20)) // 500).clip(0).astype(int).astype(str)
        columns = {"x": x, "y": rng.normal(0, 3) + rng.normal(0, 0.5, len(x)), "value_db": values, "time": times}
        parts.append(pd.DataFrame(columns | {"cell_id": servers}))
    return pd.concat(parts, ignore_index=True)
