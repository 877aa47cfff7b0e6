"""A raster of building heights, or a file of footprints, on a survey's own grid."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.logs.cells import metres
from fastchan.maps.logs.names import ALIASES, squash
from fastchan.maps.logs.shapes import read_polygons
from fastchan.maps.spatial.buildings import Buildings
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.inputs import Box

_RASTERS = (".tif", ".tiff", ".asc", ".img", ".jp2")
_FINEST_M, _MOST_CELLS_A_SIDE, _MARGIN_M = 2.0, 4096, 300.0
_STOREY_M, _USUAL_HEIGHT_M, _MOST_HEIGHT_M = 3.0, 10.0, 1000.0
_OPEN_GROUND_M = 3.0  # in a raster of heights, at least a twentieth of the cells are lower than this


def _from_raster(path: Path, crs: str | None, shape: tuple[int, int], transform: Any) -> NDArray[np.float32]:
    import rasterio
    from rasterio.vrt import WarpedVRT

    try:
        with (
            warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
            rasterio.open(path) as raster,
        ):
            if crs is not None and raster.crs is None:
                raise ValueError(f"{path} does not say which CRS it is in; save it with one")
            # In local metres nothing is projected, so any one CRS will do for both sides.
            source, target = (raster.crs, crs) if crs else ("EPSG:3857", "EPSG:3857")
            grid = {"crs": target, "transform": transform, "height": shape[0], "width": shape[1]}
            with WarpedVRT(raster, src_crs=source, dtype="float32", nodata=np.nan, **grid) as warped:
                heights, has_gaps = warped.read(1), raster.nodata is not None
    except rasterio.errors.RasterioError as error:
        raise ValueError(f"{path} cannot be read as a raster: {error}") from None
    if not (known := (heights >= 0) & (heights <= _MOST_HEIGHT_M)).any() and np.isnan(heights).all():
        raise ValueError(f"{path} does not cover the survey")
    # Where the ground is left out as no data, every height that remains is a building's.
    filled = not has_gaps or np.isfinite(heights).mean() > 0.9
    if filled and (lowest := np.nanquantile(heights, 0.05)) > _OPEN_GROUND_M:
        raise ValueError(
            f"{path} is {lowest:.0f} m high or more nearly everywhere, so it looks like elevation: "
            "give heights above the ground, such as a surface model less a terrain model"
        )
    return np.where(known, heights, 0)


def _from_footprints(path: Path, crs: str | None, shape: tuple[int, int], transform: Any) -> NDArray[np.float32]:
    from rasterio.features import rasterize
    from rasterio.transform import array_bounds

    shapes, fields = read_polygons(path, crs, array_bounds(*shape, transform))
    heights, fields = pd.Series(np.nan, range(len(shapes))), {squash(name): field for name, field in fields.items()}
    for kind, factor in ("metres", 1.0), ("storeys", _STOREY_M):
        for name in (name for name in ALIASES["building_height"][kind] if name in fields):
            own = factor * pd.Series(metres(pd.Series(fields[name])))
            heights = heights.fillna(own.where(own.between(0.1, _MOST_HEIGHT_M)))
    heights = heights.fillna(heights.median() if heights.notna().any() else _USUAL_HEIGHT_M).sort_values()
    return rasterize(zip(shapes[heights.index], heights, strict=True), shape, transform=transform, dtype="float32")


def read_buildings(path: str | os.PathLike[str], crs: str | None, box: Box) -> Buildings:
    """Over `box`, which holds the samples and their sites."""
    from rasterio import Affine

    box = Box(*np.add(box, _MARGIN_M * np.array([-1, -1, 1, 1])).tolist())
    grid = Grid.covering(box, max(_FINEST_M, max(box.x_max - box.x_min, box.y_max - box.y_min) / _MOST_CELLS_A_SIDE))
    west, _, _, north = grid.extent
    local = Path(path).resolve(strict=True)  # GDAL would fetch a URL
    read = _from_raster if local.suffix.lower() in _RASTERS else _from_footprints
    heights = read(local, crs, grid.shape, Affine(grid.resolution, 0, west, 0, -grid.resolution, north))
    return Buildings(np.ascontiguousarray(heights[::-1], np.float32), grid)
