"""Giving a log's rows positions in metres."""

import numpy as np

from fastchan._arrays import Vector
from fastchan.maps.logs.groups import seconds_of
from fastchan.maps.logs.log import Log, drop_rows
from fastchan.maps.spatial import projection
from fastchan.maps.spatial.squares import square_numbers
from fastchan.maps.survey.strays import find_strays, on_plane

_MOST_NAMED_STRAYS = 5
_MAX_SCALE_ERROR = 0.02


def _drop_strays(log: Log, columns: list[str]) -> Vector:
    """Returns those `columns` of the rows that stay and have a fix."""
    given, stray = log.table[columns].to_numpy(), np.zeros(len(log.table), bool)
    given = given.compress(fixed := ~np.isnan(given[:, 0]), axis=0)
    points = given if columns[0] == "x" else on_plane(*given.T)
    stray[fixed] = found = find_strays(points, seconds_of(log.table)[fixed])
    if found.any():
        places = log.table.loc[stray, columns].groupby(square_numbers(points[found], 1000.0)).agg(["first", "size"])
        # To a kilometre, since it is often a home.
        named = [
            f"{round(a, 2):.8g}, {round(b, 2):.8g} ({count:,})" for a, count, b, _ in places.itertuples(index=False)
        ]
        more = f"; and {len(named) - _MOST_NAMED_STRAYS:,} more places" * (len(named) > _MOST_NAMED_STRAYS)
        log.notes.append(f"rows far from all others are dropped, near {'; '.join(named[:_MOST_NAMED_STRAYS])}{more}")
    drop_rows(log, "stray position", stray)
    return given.compress(~found, axis=0)


def place(log: Log, crs: str | None) -> None:
    """Drop the strays, settle the CRS, and give every row that has a fix x and y in it."""
    if (planar := "x" in log.table) and crs is None:
        _drop_strays(log, ["x", "y"])
        return
    if planar and crs is not None:
        _add_degrees(log, crs)
    elif crs is not None and projection.parse_crs(crs).is_projected and not projection.is_metric(crs):
        raise ValueError(f"crs {crs} does not count in metres; give one that does, or none for UTM")
    lat, lon = _drop_strays(log, ["lat", "lon"]).T

    def distortion(crs: str) -> float:
        extremes = [lat.argmin(), lat.argmax(), lon.argmin(), lon.argmax()]
        return float(abs(projection.scale_factors(lat[extremes], lon[extremes], crs) - 1).max())

    # Web Mercator counts in metres, but not in those on the ground.
    keep = crs and projection.is_metric(crs) and not (planar and distortion(crs) > _MAX_SCALE_ERROR)
    log.crs = crs if crs and keep else projection.choose_crs(lat, lon)
    if planar and not keep:
        log.notes.append(f"positions are converted from {crs} to {log.crs}, to have true metres")
    if distortion(log.crs) > _MAX_SCALE_ERROR:
        log.notes.append(
            f"{log.crs} distorts the cells of this log by over {_MAX_SCALE_ERROR:.0%}; "
            "give a better --crs, or map distant regions apart"
        )
    lat, lon = log.table[["lat", "lon"]].to_numpy().T
    xy = projection.project(lat, lon, log.crs).round(4)  # so that a fix stays one place whatever its 15th digit
    if planar and keep:
        original = log.table[["x", "y"]].to_numpy()
        xy = np.where(np.isnan(original), xy, original)
    xy[np.isnan(lat)] = np.nan
    log.table[["x", "y"]] = xy
    drop_rows(log, "outside the CRS", ~np.isfinite(xy[:, 0] + xy[:, 1]) & ~np.isnan(lat))


def _add_degrees(log: Log, crs: str) -> None:
    table = log.table.reindex(columns=log.table.columns.union(["lat", "lon"]))
    rows = table["x"].notna().to_numpy()
    lat, lon = projection.unproject(table.loc[rows, ["x", "y"]], crs)
    table.loc[rows, "lat"], table.loc[rows, "lon"] = lat, lon
    outside = ~((table["lat"].abs() <= 90) & (table["lon"].abs() <= 360)).to_numpy() & rows
    if 2 * outside.sum() > rows.sum():
        raise ValueError(
            f"columns {log.columns['x']!r} and {log.columns['y']!r} do not hold positions in {crs}; "
            "give the right --crs, with east as --x"
        )
    log.table = table
    drop_rows(log, "impossible position", outside)
