"""A line that a user gives, cut into even steps in a database's metres."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fastchan._arrays import Rows, Vector
from fastchan.maps.logs.positions import read_line
from fastchan.maps.logs.shapes import read_lines
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.projection import project

MAX_STEPS = 200_000


class Steps(NamedTuple):
    """Each is [step]."""

    ends: Vector  # [step, 2, 2]: where each begins and ends
    xy: Vector  # [step, 2]: its middle
    length_m: Vector
    segment: Rows


def corners_of(line: Any, lat: ArrayLike | None, lon: ArrayLike | None, crs: str | None) -> Vector:
    """[n, 2], with NaN between segments."""
    if isinstance(line, str | os.PathLike):
        drawn = read_lines(line, crs) if Path(line).suffix.lower() in (".gpkg", ".shp") else None
        line = read_line(line, crs) if drawn is None else drawn  # a layer of points lists the corners
    if isinstance(line, pd.DataFrame) and lat is None and lon is None:
        if {"lat", "lon"} <= set(line) and (crs or not {"x", "y"} <= set(line)):
            line, lat, lon = None, line["lat"], line["lon"]
        elif {"x", "y"} <= set(line):
            line = line[["x", "y"]]
        else:
            raise ValueError(f"the line needs columns lat and lon, or x and y, not {', '.join(map(str, line))}")
    if (line is None) == (lat is None and lon is None) or (lat is None) != (lon is None):
        raise ValueError("give either a line, or lat and lon")
    if lat is not None and lon is not None:
        if crs is None:
            raise ValueError("the line is in degrees, and the database in local metres: give the line as x and y")
        xy = project(lat, lon, crs)
        xy[np.isnan(np.add(lat, lon))] = np.nan
    else:
        try:
            xy = np.array(line, float)
        except (TypeError, ValueError):
            raise ValueError(f"line must be a file or positions [n, 2], not this {type(line).__name__}") from None
        if xy.ndim != 2 or xy.shape[1] != 2:
            raise ValueError(f"line must have shape [n, 2], x east and y north in metres, not {list(xy.shape)}")
    if (abs(xy) > inputs.MAX_POSITION_M).any():
        raise ValueError("the line reaches too far from the database's ground to be measured in its metres")
    return xy


def steps_of(corners: Vector, step_m: float) -> Steps:
    """Of at most `step_m`. Segments that meet within a step are joined, and the gaps between others have no length."""
    rows = np.flatnonzero(~np.isnan(corners).any(axis=1))
    xy = corners[rows]
    legs = np.hypot(*np.diff(xy, axis=0).T)
    breaks = np.flatnonzero((np.diff(rows) > 1) & (legs > step_m))
    legs[breaks] = 0
    along = np.r_[0, legs.cumsum()]
    if not along[-1]:
        raise ValueError("the line has no length: give at least two different positions")
    lengths = np.diff(along[np.r_[0, breaks, -1]])
    if (counts := np.ceil(lengths / step_m - 1e-9)).sum() > MAX_STEPS:
        raise ValueError(
            f"the line's {along[-1] / 1000:,.0f} km take more than the limit of {MAX_STEPS:,} steps of {step_m:g} m: "
            "give a longer step, or a part of the line"
        )
    counts = counts.astype(np.intp)
    segment = np.arange(len(counts)).repeat(counts)
    length_m = (lengths / counts.clip(1))[segment]
    # A metre in each gap keeps the end of one segment apart from the start of the next.
    places = (length_m.cumsum() + segment)[:, None] - length_m[:, None] * [1, 0.5, 0]
    along += np.searchsorted(breaks, np.arange(len(xy)))
    found = np.stack([np.interp(places, along, axis) for axis in xy.T], axis=2)
    return Steps(found[:, ::2], found[:, 1].copy(), length_m, pd.factorize(segment)[0] + 1)
