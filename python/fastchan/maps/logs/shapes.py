"""Polygons from GIS files, in a survey's own metres."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.spatial import projection

_POLYGONS = (3, 6)  # shapely's numbers for a polygon and for several
_ZONE_FIELDS = ("^name$", "name", "zone|cluster|district|label|title", "id$")  # that may name one, best first


def reprojected(shapes: Any, source: str | None, crs: str | None, name: str) -> Any:
    import shapely

    if crs is None:
        return shapes
    if source is None:
        raise ValueError(f"{name} does not say which CRS it is in; save it with one")
    try:
        return shapely.transform(shapes, lambda xy: projection.project(*projection.unproject(xy, source), crs))
    except ValueError as error:
        raise ValueError(f"{name} does not hold positions in {source}: {error}") from None


def _polygon_layers(
    path: str | os.PathLike[str], crs: str | None, box: tuple[float, ...] | None = None
) -> Iterator[tuple[NDArray[Any], dict[str, NDArray[Any]]]]:
    """The polygons of each layer that has any, and their fields. `box` is the part that matters, in `crs`.

    With no `crs` the coordinates are taken as they stand.
    """
    import pyogrio
    import shapely

    local, columns = Path(path).resolve(strict=True), None  # GDAL would fetch a URL
    try:
        for layer, _ in pyogrio.list_layers(local):
            source, window = pyogrio.read_info(local, layer=layer)["crs"], box
            if box is not None and crs is not None and source is not None:
                from rasterio.warp import transform_bounds

                window = transform_bounds(crs, source, *box)
            meta, _, packed, fields = pyogrio.raw.read(local, layer=layer, bbox=window, force_2d=True)
            shapes = shapely.from_wkb([] if packed is None else packed, on_invalid="fix")
            if broken := int(shapely.is_missing(shapes).sum()):
                warnings.warn(f"{path}: {broken:,} features have no readable shape, and are left out", stacklevel=2)
            if (kept := np.isin(shapely.get_type_id(shapes), _POLYGONS)).any():
                columns = {str(name): field[kept] for name, field in zip(meta["fields"], fields, strict=True)}
                yield shapely.make_valid(reprojected(shapes[kept], source, crs, str(path))), columns
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise ValueError(
            f"{path} is no GIS file that can be read, such as GeoJSON, KML or GeoPackage: {error}"
        ) from None
    if columns is None:
        raise ValueError(f"{path} holds no polygon{' near the survey' * (box is not None)}")


def read_polygons(
    path: str | os.PathLike[str], crs: str | None, box: tuple[float, ...] | None = None
) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
    """Those of the first layer that has any."""
    return next(_polygon_layers(path, crs, box))


def read_zones(path: str | os.PathLike[str], crs: str | None) -> list[tuple[str, Any]]:
    """Every polygon, since each folder of a KML file is a layer, with its name; or else its number, from 1."""
    zones: list[tuple[str, Any]] = []
    for shapes, columns in _polygon_layers(path, crs):
        fields = [columns[own] for word in _ZONE_FIELDS for own in columns if re.search(word, own, re.IGNORECASE)]
        for shape, *labels in zip(shapes, *fields, strict=True):
            names = (str(own).strip().removesuffix(".0") for own in labels if own is not None and own == own)
            zones.append((next(filter(None, names), str(len(zones) + 1)), shape))
    return zones


def area_of(within: Any, crs: str | None) -> Any:
    """One shape from a file, from WKT or from shapely.

    The last two are in longitude and latitude if there is a `crs`.
    """
    import shapely

    is_wkt = isinstance(within, str) and re.match(r"(?i)\s*(multi)?polygon\s*\(", within)
    if is_wkt and (within := shapely.from_wkt(within, on_invalid="ignore")) is None:
        raise ValueError("within is not valid WKT: write POLYGON((lon lat, lon lat, ...)), ending where it starts")
    if not isinstance(within, shapely.Geometry):
        return shapely.union_all(read_polygons(within, crs)[0])
    if shapely.get_type_id(within) not in _POLYGONS:
        raise ValueError(f"within must be a polygon, not a {within.geom_type}")
    return shapely.make_valid(reprojected(within, "EPSG:4326", crs, "within"))


def within_both(wkt: str | None, area: Any) -> str | None:
    """What an earlier clip and a further one, if there are any, leave."""
    if area is None:
        return wkt
    import shapely

    return shapely.to_wkt(area if wkt is None else area.intersection(shapely.from_wkt(wkt)), rounding_precision=3)
