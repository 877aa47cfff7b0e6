"""Finding the few fixes that lie far from all others, such as a phone's last known place."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .tracks import square_numbers

_EARTH_RADIUS_M = 6_371_000.0
_MAX_GROUP = 5  # more distinct positions than this, near each other, are a survey
_GAP_M = (1_000.0, 20_000.0)  # the gap that makes a stray grows with the survey, between these
_SPOT_M, _LEAST_SITE_SPOTS = 4.0, 10
_BLOCK_M = 500.0  # its diagonal is below the least gap, so a crowded block holds no stray


def on_sphere(lat: NDArray[np.float64], lon: NDArray[np.float64]) -> NDArray[np.float64]:
    """Positions `[n, 3]` in metres, with no seam at the 180th meridian or the poles."""
    lat, lon = np.radians(lat), np.radians(lon)
    ring = _EARTH_RADIUS_M * np.cos(lat)
    return np.column_stack([ring * np.cos(lon), ring * np.sin(lon), _EARTH_RADIUS_M * np.sin(lat)])


def find_strays(points: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which of `points` (`[n, 2]` or `[n, 3]`, metres) are isolated, against the log's own spacing."""
    # A stuck fix that jitters fills many small squares, but few large ones; a survey holds more of the records.
    jittering = _isolated(points, 100.0)
    if jittering.any():
        # A short walk, as round a building, is a second site however small a part of the log it is.
        own = points[jittering]
        spots = pd.Series(square_numbers(own, _SPOT_M)).groupby(square_numbers(own, _GAP_M[1])).transform("nunique")
        jittering[jittering] = spots.to_numpy() < _LEAST_SITE_SPOTS
    return _isolated(points, 1.0) | (jittering & (jittering.mean() < 0.05))


def _isolated(points: NDArray[np.float64], place_m: float) -> NDArray[np.bool_]:
    from scipy.spatial import KDTree  # SciPy loads only where it is used, since a query needs none of it

    # Distinct places, so that a phone stuck on one wrong fix does not keep itself company.
    place = square_numbers(points, place_m)
    places = points[np.flatnonzero(~pd.Series(place).duplicated())]
    company = min(_MAX_GROUP, (len(places) - 1) // 3)
    stray = np.zeros(len(places), bool)
    if company:
        # A dozen places stand for a crowded block, which keeps the tree small.
        block = pd.Series(square_numbers(places, _BLOCK_M))
        sample = np.flatnonzero(block.groupby(block).cumcount() < 12)
        reach = KDTree(places[sample]).query(places[sample], k=[company + 1])[0][:, 0]
        radius = np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1))
        stray[sample] = reach > max(20 * np.median(reach), np.clip(20 * radius, *_GAP_M))
    return stray[place]
