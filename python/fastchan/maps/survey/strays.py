"""Finding the few fixes that lie far from all others, such as a phone's last known place."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan._arrays import Mask, Vector
from fastchan.maps.logs.groups import run_starts
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.squares import square_numbers

_EARTH_RADIUS_M = 6_371_000.0
_MAX_GROUP = 5  # more distinct positions than this, near each other, are a survey
_GAP_M = (1_000.0, 20_000.0)  # the gap that makes a stray grows with the survey, between these
_SPOT_M, _LEAST_SITE_SPOTS = 4.0, 10
_TOP_SPEED, _LEAST_READINGS = 150.0, 3  # m/s, and rows of a spot test
_JITTER_M = 100.0  # a stuck fix wanders less than this
_BLOCK_M = 500.0  # its diagonal is below the least gap, so a crowded block holds no stray


def on_plane(lat: Vector, lon: Vector) -> Vector:
    """Positions `[n, 2]` in metres, by Lambert's azimuthal projection around one of them, which has no seam."""
    middle = np.argpartition(lat, len(lat) // 2)[len(lat) // 2]
    north, east, center = np.radians(lat - lat[middle]), np.radians(lon - lon[middle]), math.radians(lat[middle])
    ring = np.cos(north + center)
    sag = 2 * ring * np.sin(east / 2) ** 2
    scale = _EARTH_RADIUS_M * np.sqrt(2 / np.maximum(1 + np.cos(north) - math.cos(center) * sag, 1e-3))
    return np.array([scale * ring * np.sin(east), scale * (np.sin(north) + math.sin(center) * sag)]).T


def find_strays(points: Vector, seconds: Vector) -> Mask:
    """Which of `points` (`[n, 2]`, metres) are isolated, against the log's own spacing, and were not travelled to."""
    if _fills_every_block(points):
        return np.zeros(len(points), bool)
    # A stuck fix that jitters fills many small squares, but few large ones; a survey holds more of the records.
    jittering = _isolated(points, _JITTER_M)
    if jittering.any():
        # A short walk, as round a building, is a second site however small a part of the log it is.
        own = points[jittering]
        spots = pd.Series(square_numbers(own, _SPOT_M)).groupby(square_numbers(own, _GAP_M[1])).transform("nunique")
        jittering[jittering] = spots.to_numpy() < _LEAST_SITE_SPOTS
    stray = _isolated(points, 1.0) | (jittering & (jittering.mean() < 0.05))
    return stray & ~_visited(points, seconds, stray) if stray.any() else stray


def _visited(points: Vector, seconds: Vector, isolated: Mask) -> Mask:
    """The rows of spot tests: places with several readings, and time enough to get there and away again."""
    order, place = np.argsort(seconds), square_numbers(points, _GAP_M[0])
    moved = np.linalg.norm(np.diff(points[order], axis=0), axis=1)
    leaps = np.flatnonzero(moved > _GAP_M[0] + _TOP_SPEED * np.diff(seconds[order]))
    doubtful = np.isin(place, place[np.r_[order[leaps], order[leaps + 1], np.flatnonzero(np.isnan(seconds))]])
    return isolated & ~doubtful & (np.bincount(place)[place] >= _LEAST_READINGS)


def _fills_every_block(points: Vector) -> bool:
    """Whether each position has company nearby, as in most large logs, which then need no closer look."""
    places = points[run_starts(np.maximum.accumulate(square_numbers(points, _JITTER_M)))]
    return (
        len(places) > _MAX_GROUP
        and NearestSampleDistance(places)(places, rank=_MAX_GROUP).max() + 3 * _JITTER_M <= _GAP_M[0]
    )


def _isolated(points: NDArray[np.float64], place_m: float) -> NDArray[np.bool_]:
    # Distinct places, so that a phone stuck on one wrong fix does not keep itself company.
    place = square_numbers(points, place_m)
    places = points[run_starts(np.maximum.accumulate(place))]
    company = min(_MAX_GROUP, (len(places) - 1) // 3)
    stray = np.zeros(len(places), bool)
    if company:
        # A dozen places stand for a crowded block, which keeps the tree small.
        block = pd.Series(square_numbers(places, _BLOCK_M))
        sample = np.flatnonzero(block.groupby(block).cumcount() < 12)
        reach = NearestSampleDistance(places[sample])(places[sample], rank=company)
        radius = np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1))
        stray[sample] = reach > max(20 * np.median(reach), np.clip(20 * radius, *_GAP_M))
    return stray[place]
