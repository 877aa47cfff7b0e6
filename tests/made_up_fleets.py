"""A few vans that drive a town's streets for some days, on two operators, with one hole."""

import numpy as np
import pandas as pd

from fastchan.maps.spatial.projection import unproject

CRS, CORNER, SIDE_M = "EPSG:32633", np.array([480_000.0, 5_330_000.0]), 3000.0
HOLE, HOLE_M = np.array([1500.0, 1500.0]), 200.0
OPERATORS = "00101", "00102"
_STREET_M, _STEP_M = 500.0, 20.0


def level(xy):
    return -85 + 10 * np.sin(xy[:, 0] / 170) * np.cos(xy[:, 1] / 230)


def streets():
    """One way through all of them, as metres from the `CORNER`."""
    along = np.arange(0, SIDE_M + 1, _STEP_M)
    across = np.arange(0, SIDE_M + 1, _STREET_M)
    lines = [np.column_stack([along[:: (-1) ** turn], 0 * along + y]) for turn, y in enumerate(across)]
    return np.vstack([*lines, *(line[:, ::-1] for line in lines)])


def fleet(days=2):
    """Vans 0 and 1 are on the first operator, and van 2 on the second, which is 10 dB weaker. Van 1 reads 3 dB high."""
    rng, parts = np.random.default_rng(0), []
    for day in range(days):
        for van, offset_db in enumerate([0, 3, -10]):
            xy = streets()[: None if van == 0 else -100]
            lat, lon = unproject(CORNER + xy + rng.normal(0, 1, xy.shape), CRS)
            start, lost = pd.Timestamp(2026, 3, 1 + day, 8 + van), np.hypot(*(xy - HOLE).T) < HOLE_M
            rsrp = (level(xy) + offset_db + rng.normal(0, 2, len(xy))).round(1)
            own = {"time": start + pd.to_timedelta(2 * np.arange(len(xy)), "s"), "lat": lat, "lon": lon}
            own |= {"device": f"van {van}", "operator": OPERATORS[van // 2]}
            own |= {"technology": np.where(lost, "no service", "LTE"), "rsrp": np.where(lost, np.nan, rsrp)}
            own |= {
                "sinr": (own["rsrp"] + 95) / 2,
                "cell_id": pd.Series(1 + xy[:, 0] // 1100, dtype="Int64").mask(lost),
            }
            parts.append(pd.DataFrame(own).round({"lat": 7, "lon": 7}))
    return pd.concat(parts, ignore_index=True)


def contents(folder):
    """Of a folder of tiles, the bytes of each file by its name."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
