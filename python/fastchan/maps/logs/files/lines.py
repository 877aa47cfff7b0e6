"""The lines of GPX, KML and GeoJSON files, as a sheet of their corners with an empty row after each line."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from .geojson import crs_of
from .json_records import documents
from .kml_gpx import elements
from .points import with_points
from .sheets import NotALogError, Sheet

Corners = Sequence[Sequence[Any]]  # each east and then north, as spelled


def gpx_lines(text: str) -> Sheet:
    """A planner writes one way both as a track and, by its turns alone, as a route. So tracks come first."""
    found: dict[str, list[Corners]] = {"trkseg": [], "rte": []}
    for line, _ in elements(text, set(found)):
        # Garmin's routes follow the road in points of their own.
        corners = [(own.get("lon"), own.get("lat")) for own in line.iter() if own.tag in ("trkpt", "rtept", "rpt")]
        found[line.tag] += [corners] * (len(corners) > 1)
    return _sheet(found["trkseg"] or found["rte"], "the GPX file holds no track or route")


def kml_lines(text: str) -> Sheet:
    lines: list[Corners] = []
    for line, _ in elements(text, {"LineString", "Track"}):
        places = re.sub(r"\s*,\s*", ",", line.findtext("coordinates", "")).split()
        lines.append([own.split(",") for own in places] or [(own.text or "").split() for own in line.iter("coord")])
    # A track has an empty place where it has a time but no fix.
    return _sheet(([own for own in line if own] for line in lines), "the KML holds no path or track")


def geojson_lines(text: str) -> Sheet:
    try:
        parts = [
            own for document in documents(text) for own in (document if isinstance(document, list) else [document])
        ]
        if len(systems := {crs_of(own) for own in parts}) > 1:
            raise ValueError("the GeoJSON mixes several CRSs; export it in WGS 84")
        lines = [list(line) for own in parts for line in _lines_in(own)]
    except json.JSONDecodeError as error:
        raise ValueError(f"the JSON is damaged or cut short ({error}); export it again") from None
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise ValueError("the JSON is not well-formed GeoJSON; export the line again") from None
    return _sheet(lines, "the GeoJSON holds no LineString", *systems)


def _lines_in(part: dict[str, Any]) -> Iterator[Corners]:
    if (kind := part.get("type")) in ("LineString", "MultiLineString"):
        yield from [part["coordinates"]] if kind == "LineString" else part["coordinates"]
    for own in *part.get("features", ()), *part.get("geometries", ()), part.get("geometry"):
        yield from _lines_in(own) if own else ()


def _sheet(lines: Iterable[Corners], lack: str, crs: str = "EPSG:4326") -> Sheet:
    rows = []
    for number, line in enumerate(lines, 1):
        for corner in line:
            east = north = math.nan
            with suppress(TypeError, ValueError):
                east, north = map(float, corner[:2] if isinstance(corner, list | tuple) else ())
            if not math.isfinite(east + north):
                raise ValueError(f"segment {number} has a corner that is no position, {str(corner)[:60]}")
            rows.append((east, north, np.nan))
        rows += [(np.nan,) * 3] * bool(line)
    if not rows:
        raise NotALogError(f"{lack}; draw the way as a line, and export that")
    return with_points(Sheet([], lambda _: (pd.DataFrame(index=range(len(rows))), 0)), np.array(rows), crs, 0)
