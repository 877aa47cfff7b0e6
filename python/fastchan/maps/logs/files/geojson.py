"""GeoJSON points. Not read by GDAL, which picks its driver by content and has some that follow links."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from .points import with_points
from .rows import Row, flatten, sheet_of
from .sheets import NotALogError, Sheet


def read_geojson(records: Sequence[Row]) -> Sheet:
    """`records` are collections, or features as in GeoJSON Lines."""
    rows, points, others = [], [], 0
    try:
        systems = {crs_of(record) for record in records}
        for feature in (feature for record in records for feature in record.get("features", [record])):
            geometry = feature.get("geometry") or {"type": "Point"}
            place = geometry.get("coordinates") or []
            if geometry["type"] == "MultiPoint" and len(place) == 1:
                place = place[0]
            elif geometry["type"] != "Point":
                others += 1
                continue
            for row in flatten(feature.get("properties") or {}):
                rows.append(row)
                points.append([*place, None, None, None][:3])
    except (AttributeError, KeyError) as error:
        raise ValueError(f"the GeoJSON has a malformed feature or CRS ({error}); export it again") from None
    if len(systems) > 1:
        raise ValueError("the GeoJSON mixes several CRSs; export it in WGS 84")
    if not rows:
        raise NotALogError("the GeoJSON holds no points; export each measurement as a point")
    return with_points(sheet_of(rows), np.array(points, dtype=np.float64), systems.pop(), others)


def crs_of(record: Row) -> str:
    """RFC 7946 has only WGS 84, but GIS programs still write the "crs" member of 2008."""
    if not record.get("crs"):
        return "EPSG:4326"
    properties = record["crs"]["properties"]
    name = str(properties.get("name") or f"EPSG:{properties.get('code')}")
    if name.endswith("CRS84"):
        return "EPSG:4326"
    if code := re.search(r"(?i)EPSG\b.*[:/](\d+)$", name):
        return f"EPSG:{code[1]}"
    raise ValueError("the GeoJSON gives its CRS by a link or an unknown name; export it in WGS 84")
