"""Polygons and lines from GIS files, in a survey's own metres."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.spatial import projection

_LINES, _POLYGONS, _COLLECTION = (1, 5), (3, 6), 7  # shapely's numbers, for one and for several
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


def _parts_of(shape: Any, kinds: tuple[int, int]) -> list[Any]:
    import shapely

    if shapely.get_type_id(shape) in (kinds[1], _COLLECTION):
        return [part for own in shape.geoms for part in _parts_of(own, kinds)]
    return [shape] * int(shapely.get_type_id(shape) == kinds[0])


def _layers(
    path: str | os.PathLike[str], crs: str | None, kinds: tuple[int, int], box: tuple[float, ...] | None = None
) -> Iterator[tuple[NDArray[Any], dict[str, NDArray[Any]]]]:
    """The shapes of those `kinds` in each layer that has any, and their fields. `box` is what matters, in `crs`.

    With no `crs` the coordinates are taken as they stand.
    """
    import pyogrio
    import shapely

    local = Path(path).resolve(strict=True)  # GDAL would fetch a URL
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
            # A KML's zone often comes with the point that holds its label.
            for place in np.flatnonzero(shapely.get_type_id(shapes) == _COLLECTION):
                if parts := _parts_of(shapes[place], kinds):
                    shapes[place] = (shapely.multipolygons if kinds == _POLYGONS else shapely.multilinestrings)(parts)
            if (kept := np.isin(shapely.get_type_id(shapes), kinds)).any():
                columns = {str(name): field[kept] for name, field in zip(meta["fields"], fields, strict=True)}
                yield reprojected(shapes[kept], source, crs, str(path)), columns
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise ValueError(
            f"{path} is no GIS file that can be read, such as GeoJSON, KML or GeoPackage: {error}"
        ) from None


def _polygon_layers(
    path: str | os.PathLike[str], crs: str | None, box: tuple[float, ...] | None = None
) -> Iterator[tuple[NDArray[Any], dict[str, NDArray[Any]]]]:
    import shapely

    columns = None
    for shapes, columns in _layers(path, crs, _POLYGONS, box):
        yield shapely.make_valid(shapes), columns
    if columns is None:
        raise ValueError(f"{path} holds no polygon{' near the survey' * (box is not None)}")


def read_lines(path: str | os.PathLike[str], crs: str | None) -> NDArray[np.float64] | None:
    """The corners [n, 2] of every line, with NaN after each; None if there is none."""
    lines = [line for shapes, _ in _layers(path, crs, _LINES) for own in shapes for line in _parts_of(own, _LINES)]
    return np.array([xy for line in lines for xy in (*line.coords, (np.nan, np.nan))]) if lines else None


def read_polygons(
    path: str | os.PathLike[str], crs: str | None, box: tuple[float, ...] | None = None
) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
    """Those of the first layer that has any."""
    return next(_polygon_layers(path, crs, box))


def read_zones(path: str | os.PathLike[str], crs: str | None) -> list[tuple[str, Any]]:
    """Every polygon, since each folder of a KML file is a layer, with its name; or else its number, from 1.

    A name that several have is followed by the number.
    """
    zones: list[tuple[str, Any]] = []
    for shapes, columns in _polygon_layers(path, crs):
        fields = [columns[own] for word in _ZONE_FIELDS for own in columns if re.search(word, own, re.IGNORECASE)]
        fields += [own for own in columns.values() if own.dtype == object and len(set(map(str, own))) == len(own) > 1]
        for shape, *labels in zip(shapes, *fields, strict=True):
            names = (str(own).strip().removesuffix(".0") for own in labels if own is not None and own == own)
            zones.append((next(filter(None, names), str(len(zones) + 1)), shape))
    counts = Counter(name for name, _ in zones)
    return [(name + f" ({number})" * (counts[name] > 1), shape) for number, (name, shape) in enumerate(zones, 1)]


def area_of(within: Any, crs: str | None) -> Any:
    """One shape from a file, from WKT or from shapely.

    The last two are in longitude and latitude if there is a `crs`.
    """
    import shapely

    is_wkt = isinstance(within, str) and re.match(r"(?i)\s*(multi)?polygon\s*\(", within)
    if is_wkt and (within := shapely.from_wkt(within, on_invalid="ignore")) is None:
        raise ValueError("within is not valid WKT: write POLYGON((lon lat, lon lat, ...)), ending where it starts")
    if not isinstance(within, shapely.Geometry):
        return shapely.union_all([own for shapes, _ in _polygon_layers(within, crs) for own in shapes])
    if shapely.get_type_id(within) not in _POLYGONS:
        raise ValueError(f"within must be a polygon, not a {within.geom_type}")
    return shapely.make_valid(reprojected(within, "EPSG:4326", crs, "within"))


def within_both(wkt: str | None, area: Any) -> str | None:
    """What an earlier clip and a further one, if there are any, leave."""
    if area is None:
        return wkt
    import shapely

    return shapely.to_wkt(area if wkt is None else area.intersection(shapely.from_wkt(wkt)), rounding_precision=3)
