"""A drive test of a made-up town, with its street plan."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.image import imsave
from scipy import ndimage

from fastchan.maps.spatial.sites import DISTANCE, HORIZONTAL, Site

PLAN_M = 2.0  # a pixel of the plan
_STREET_M, _BLOCKS = 160.0, (13, 8)
PLAN_ORIGIN = (-_STREET_M, -_STREET_M)
_MASTS = {"Mill": (380, 900, 20), "Market": (1130, 420, 70), "Harbour": (1790, 1010, 40)}  # x, y, and the first azimuth
_TUNNEL = (640, 960), 160.0  # along x, under this street


def _route(rng: np.random.Generator, turns: int) -> np.typing.NDArray[np.float64]:
    """A position each 12 m, always on along the street that has been driven least."""
    corner, driven, places = (int(rng.integers(_BLOCKS[0])), 0), Counter[frozenset[tuple[int, int]]](), []
    for _ in range(turns):
        ways = [(corner[0] + dx, corner[1] + dy) for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1))]
        ways = [way for way in ways if 0 <= way[0] <= _BLOCKS[0] and 0 <= way[1] <= _BLOCKS[1]]
        way = min(ways, key=lambda own: driven[frozenset((corner, own))] + rng.random())
        driven[frozenset((corner, way))] += 1
        places.append(np.linspace(corner, way, 13, endpoint=False) * _STREET_M)
        corner = way
    return np.concatenate(places) + rng.normal(0, 1.5, (13 * turns, 2))


def _servers(levels: np.typing.NDArray[np.float64]) -> list[int]:
    """A cell takes over once it leads by 3 dB, in levels [cell, row] that are averaged over three rows."""
    filtered = ndimage.uniform_filter1d(levels, 3)
    servers = [int(filtered[:, 0].argmax())]
    for own in filtered.T[1:]:
        servers.append(int(own.argmax()) if own.max() > own[servers[-1]] + 3 else servers[-1])
    return servers


def write_town(folder: Path) -> None:
    """drive.csv and plan.png, whose lower left corner is one street's spacing before the origin."""
    rng = np.random.default_rng(4)
    sites = {
        f"{mast} {sector + 1}": Site(x, y, mast, 25.0, first + 120.0 * sector)
        for mast, (x, y, first) in _MASTS.items()
        for sector in range(3)
    }
    xy = np.concatenate([_route(rng, 130) for _ in range(3)])
    fields = {mast: ndimage.gaussian_filter(rng.normal(size=(80, 120)), 3.5) for mast in _MASTS}
    levels = np.empty((len(sites), len(xy)))
    for own, site in zip(levels, sites.values(), strict=True):
        features, field = site.features(xy, None), fields[site.mast]
        shadows = ndimage.map_coordinates(7 * field / field.std(), xy.T[::-1] / 20 + 4, order=1)
        own[:] = -73 + 4 * features[:, DISTANCE] + 0.7 * features[:, HORIZONTAL] + shadows + rng.normal(0, 2.5, len(xy))
    best = levels[servers := _servers(levels), np.arange(len(xy))]
    others = np.sum(10 ** (levels / 10), axis=0) - 10 ** (best / 10)
    table = pd.DataFrame({"x_m": xy[:, 0], "y_m": xy[:, 1], "cell_id": np.array(list(sites))[servers]})
    table["time"] = pd.Timestamp(2026, 5, 4, 9) + pd.to_timedelta(np.arange(len(xy)), "s")
    table["rsrp"], table["sinr"] = best.round().clip(max=-45), (best - 10 * np.log10(0.4 * others + 10**-11.8)).round(1)
    (west, east), street = _TUNNEL
    table.loc[table["x_m"].between(west + 15, east - 15) & (abs(table["y_m"] - street) < 8), "cell_id"] = "no service"
    table.to_csv(folder / "drive.csv", index=False)

    x, y = np.meshgrid(*(np.arange(0, (count + 2) * _STREET_M, PLAN_M) for count in _BLOCKS))
    is_street = np.minimum((x + 10) % _STREET_M, (y + 10) % _STREET_M) < 20
    imsave(folder / "plan.png", np.where(is_street, 1, 0.8)[::-1], cmap="gray", vmin=0, vmax=1)
