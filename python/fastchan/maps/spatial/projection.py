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
    """The UTM zone that holds most of the positions, or polar stereographic beyond 84 N and 80 S."""
    lat, lon = _degrees(lat, lon)
    known = np.isfinite(lat) & np.isfinite(lon)
    if not known.any():
        raise ValueError("lat and lon hold no finite position; give at least one to choose a CRS")
    # A zone between two distant surveys would suit neither.
    zones = ((lon[known] + 180) // 6).astype(int) % 60
    centre_lat = lat[known][zones == (zone := int(np.bincount(zones).argmax()))].mean()
    if not -80 <= centre_lat <= 84:
        return "EPSG:32661" if centre_lat > 0 else "EPSG:32761"
    return f"EPSG:{(32601 if centre_lat >= 0 else 32701) + zone}"


def project(lat: ArrayLike, lon: ArrayLike, crs: str) -> NDArray[np.float64]:
    """Positions `[n, 2]` as (east, north) in `crs`; not finite where the projection does not reach."""
    lat, lon = _degrees(lat, lon)
    return transform(_WGS84, crs, lon, lat).T.copy()


def unproject(xy: ArrayLike, crs: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Latitudes `[n]` and longitudes `[n]` of the positions `xy` `[n, 2]`, given as (east, north)."""
    points = np.atleast_2d(np.asarray(xy, dtype=np.float64))
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"xy has shape {points.shape}; give positions as [n, 2]")
    lon, lat = transform(crs, _WGS84, points[:, 0], points[:, 1])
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


def scale_factors(lat: ArrayLike, lon: ArrayLike, crs: str) -> NDArray[np.float64]:
    """[2, n]: how long a metre to the north, and one to the east, are in the metric `crs` at each place."""
    import pyproj

    lat, lon = _degrees(lat, lon)
    ends = (pyproj.Geod(ellps="WGS84").fwd(lon, lat, 0 * lat + azimuth, 0 * lat + 1) for azimuth in (0, 90))
    with np.errstate(invalid="ignore"):
        steps = [project(north, east, crs) - project(lat, lon, crs) for east, north, _ in ends]
    return np.nan_to_num(np.linalg.norm(steps, axis=2), nan=np.inf, posinf=np.inf)


def north_deg(xy: ArrayLike, crs: str | None) -> float:
    """The bearing of true north at one position, clockwise from the y axis; 0 in local metres."""
    if crs is None:
        return 0.0
    lat, lon = unproject(xy, crs)
    east, north = np.diff(project((lat + np.array([-1e-5, 1e-5])).clip(-90, 90), lon.repeat(2), crs), axis=0)[0]
    return float(np.degrees(np.arctan2(east, north)))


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


def transform(source: str, target: str, east: NDArray[np.float64], north: NDArray[np.float64]) -> NDArray[np.float64]:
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
