"""A made-up drive test of any size."""

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree


def _streets(rng: np.random.Generator, rows: int, side_m: float) -> np.ndarray:
    """A drive at 10 m a row that turns at random, on streets 200 m apart."""
    turns = rng.choice([-1, 0, 0, 0, 0, 1], rows // 20 + 1).cumsum()
    heading = np.array([(10, 0), (0, 10), (-10, 0), (0, -10)])[turns % 4].repeat(20, axis=0)[:rows]
    return abs((heading.cumsum(axis=0) + side_m / 2) % (2 * side_m) - side_m) + rng.normal(0, 2, (rows, 2))


def drive_test(rows: int, transmitters: int = 200, side_m: float = 12_000, in_order: bool = False) -> pd.DataFrame:
    """Streets on a grid through a city; each row reports one of the three nearest sites."""
    rng = np.random.default_rng(0)
    if in_order:
        xy = _streets(rng, rows, side_m)
    else:
        xy = rng.uniform(0, side_m, (rows, 2))
        across = np.arange(rows), rng.integers(2, size=rows)
        xy[across] = np.round(xy[across] / 200) * 200 + rng.normal(0, 3, rows)
    distances, sites = cKDTree(rng.uniform(0, side_m, (transmitters, 2))).query(xy, 3)
    pick = np.arange(rows), rng.choice(3, rows, p=[0.7, 0.2, 0.1])[np.arange(rows) // (30 if in_order else 1)]
    shadowing = 1.8 * np.sin(xy @ rng.normal(0, 0.01, (2, 20)) + sites[pick][:, None]).sum(axis=1)
    level = -5 - 32 * np.log10(distances[pick] + 30) + shadowing + rng.normal(0, 2, rows)
    columns = {"Latitude": 48.1 + xy[:, 1] / 111_200, "Longitude": 11.5 + xy[:, 0] / 74_300}
    return pd.DataFrame(columns | {"RSRP": level.round(), "eci": 1000 + sites[pick]}).round(6)


def timed_drive(rows: int, transmitters: int = 200) -> pd.DataFrame:
    """A row a second, with a technology, an operator and the SINR, as a phone logs them."""
    table = drive_test(rows, transmitters, in_order=True)
    times = pd.Timestamp("2026-03-14") + pd.to_timedelta(np.arange(rows), "s")
    sinr = (table["RSRP"] + 100) / 2 + np.random.default_rng(1).normal(0, 3, rows)
    return table.assign(Time=times, Technology="LTE", Operator="26201", SINR=sinr.round())


def wardrive(access_points: int, scans: int, side_m: float = 8000) -> pd.DataFrame:
    """In WiGLE's columns: each scan lists the access points within reach, which stand along the streets."""
    rng = np.random.default_rng(0)
    xy = _streets(rng, scans, side_m)
    places = xy[rng.integers(scans, size=access_points)] + rng.normal(0, 20, (access_points, 2))
    distances, points = cKDTree(places).query(xy, 12)
    level = (
        -35 - 28 * np.log10(distances + 3) + rng.normal(0, 4, access_points)[points] + rng.normal(0, 3, points.shape)
    )
    scan, rank = np.nonzero(level > -90)
    macs = np.array(["02:00:00:" + ":".join(f"{byte:02x}" for byte in own.to_bytes(3)) for own in range(access_points)])
    columns = {"MAC": macs[points[scan, rank]], "SSID": "", "RSSI": level[scan, rank].round(), "Type": "WIFI"}
    columns["FirstSeen"] = pd.Timestamp("2026-03-14") + pd.to_timedelta(scan, "s")
    columns |= {"CurrentLatitude": 48.1 + xy[scan, 1] / 111_200, "CurrentLongitude": 11.5 + xy[scan, 0] / 74_300}
    return pd.DataFrame(columns).round({"CurrentLatitude": 6, "CurrentLongitude": 6})
