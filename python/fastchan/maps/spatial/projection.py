"""Latitude and longitude (WGS 84, degrees) to metres and back."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._threads import side_by_side

if TYPE_CHECKING:
    from pyproj import CRS, Transformer

_WGS84 = "EPSG:4326"
_LARGE, _PARTS = 400_000, 4  # each thread sets its projection up anew, which takes milliseconds


def choose_crs(lat: ArrayLike, lon: ArrayLike) -> str:
    """The UTM zone at the centre of the positions, or polar stereographic beyond 84 N and 80 S."""
    lat, lon = _degrees(lat, lon)
    known = np.isfinite(lat) & np.isfinite(lon)
    if not known.any():
        raise ValueError("lat and lon hold no finite position; give at least one to choose a CRS")
    centre_lat = lat[known].mean()
    if centre_lat > 84:
        return "EPSG:32661"
    if centre_lat < -80:
        return "EPSG:32761"
    # The mean of directions, since the plain mean of 179 and -179 is on the far side of the Earth.
    angle = np.radians(lon[known])
    centre_lon = np.degrees(np.arctan2(np.sin(angle).mean(), np.cos(angle).mean()))
    zone = int((centre_lon + 180) // 6) % 60 + 1
    return f"EPSG:{(32600 if centre_lat >= 0 else 32700) + zone}"


def project(lat: ArrayLike, lon: ArrayLike, crs: str) -> NDArray[np.float64]:
    """Positions `[n, 2]` as (east, north) in `crs`; not finite where the projection does not reach."""
    lat, lon = _degrees(lat, lon)
    return _transform(_WGS84, crs, lon, lat).T.copy()


def unproject(xy: ArrayLike, crs: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Latitudes `[n]` and longitudes `[n]` of the positions `xy` `[n, 2]`, given as (east, north)."""
    points = np.atleast_2d(np.asarray(xy, dtype=np.float64))
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"xy has shape {points.shape}; give positions as [n, 2]")
    lon, lat = _transform(crs, _WGS84, points[:, 0], points[:, 1])
    return lat, lon


@lru_cache(maxsize=32)
def parse_crs(crs: str) -> CRS:
    """The horizontal part of a geographic or projected CRS."""
    import pyproj

    try:
        parsed = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise ValueError(f"crs {crs!r} is not known; give a code such as EPSG:32633") from None
    if not (parsed.is_projected or parsed.is_geographic):
        raise ValueError(f"crs {crs!r} is not a map's CRS; give a projected one such as EPSG:32633")
    return parsed.to_2d() if len(parsed.axis_info) > 2 else parsed


def is_metric(crs: str) -> bool:
    """Whether `crs` is projected and counts in metres."""
    parsed = parse_crs(crs)
    return parsed.is_projected and all(axis.unit_conversion_factor == 1 for axis in parsed.axis_info)


def scale_error(lat: float, lon: float, crs: str) -> float:
    """The share by which short distances in the metric `crs` are wrong at a place."""
    import pyproj

    lons, lats, _ = pyproj.Geod(ellps="WGS84").fwd([lon, lon], [lat, lat], [0, 90], [1, 1])
    xy = project([lat, *lats], [lon, *lons], crs)
    if not np.isfinite(xy).all():
        return np.inf
    return float(np.abs(np.linalg.norm(xy[1:] - xy[0], axis=1) - 1).max())


def _degrees(lat: ArrayLike, lon: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    lat, lon = (np.atleast_1d(np.asarray(a, dtype=np.float64)) for a in (lat, lon))
    if lat.ndim != 1 or lat.shape != lon.shape:
        raise ValueError(f"lat has shape {lat.shape} and lon {lon.shape}; give both as [n]")
    for name, values, limit in (("lat", lat, 90), ("lon", lon, 360)):
        beyond = np.flatnonzero(np.abs(values) > limit)
        if beyond.size:
            row = beyond[0]
            raise ValueError(f"{name}[{row}] is {values[row]:g}; give degrees from -{limit} to {limit}")
    return lat, lon


def _transform(source: str, target: str, east: NDArray[np.float64], north: NDArray[np.float64]) -> NDArray[np.float64]:
    # pyproj takes an array of one item for a scalar, which some NumPy versions warn about.
    point = (east[0], north[0]) if len(east) == 1 else (east, north)
    if len(east) > _LARGE:  # pyproj leaves the interpreter's lock, and its transformers may be shared
        parts = zip(np.array_split(east, _PARTS), np.array_split(north, _PARTS), strict=True)
        return np.hstack(list(side_by_side(lambda part: _transformer(source, target).transform(*part), parts)))
    return np.array(_transformer(source, target).transform(*point), dtype=np.float64).reshape(2, -1)


@lru_cache(maxsize=32)
def _transformer(source: str, target: str) -> Transformer:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(parse_crs(source), parse_crs(target), always_xy=True)
    except pyproj.exceptions.ProjError:
        raise ValueError(f"there is no way from {source} to {target}; give a CRS of the Earth") from None
