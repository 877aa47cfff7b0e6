"""A raster of building heights, or a file of footprints, on a survey's own grid."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastchan.maps.logs.cells import metres
from fastchan.maps.logs.names import ALIASES, squash
from fastchan.maps.logs.shapes import read_polygons
from fastchan.maps.sites.rasters import driver_of, find_tiles, grid_over, least_cell_m, read_tiles, transform_of
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.inputs import Box
from fastchan.maps.spatial.surface import Raster

_STOREY_M, _USUAL_HEIGHT_M, _MOST_HEIGHT_M = 3.0, 10.0, 1000.0
_OPEN_GROUND_M = 3.0  # in a raster of heights, at least a twentieth of the cells are lower than this


def _from_raster(path: Path, crs: str | None, box: Box, grid: Grid) -> NDArray[np.float32]:
    heights, covered = read_tiles(find_tiles(path, crs, box), crs, grid, "nearest")
    if not covered.any():
        raise ValueError(f"{path} does not cover the survey")
    # Where the ground is left out as no data, every height that remains is a building's.
    filled = np.isfinite(heights[covered]).mean() > 0.9
    if filled and (lowest := np.nanquantile(heights, 0.05)) > _OPEN_GROUND_M:
        raise ValueError(
            f"{path} is {lowest:.0f} m high or more nearly everywhere, so it looks like elevation: "
            "give it as the terrain, or give heights above the ground, such as a surface model less a terrain model"
        )
    return np.where((heights >= 0) & (heights <= _MOST_HEIGHT_M), heights, 0)


def _from_footprints(path: Path, crs: str | None, box: Box, grid: Grid) -> NDArray[np.float32]:
    from rasterio.features import rasterize

    shapes, fields = read_polygons(path, crs, box)
    heights, fields = pd.Series(np.nan, range(len(shapes))), {squash(name): field for name, field in fields.items()}
    for kind, factor in ("metres", 1.0), ("storeys", _STOREY_M):
        for name in (name for name in ALIASES["building_height"][kind] if name in fields):
            own = factor * pd.Series(metres(pd.Series(fields[name])))
            heights = heights.fillna(own.where(own.between(0.1, _MOST_HEIGHT_M)))
    heights = heights.fillna(heights.median() if heights.notna().any() else _USUAL_HEIGHT_M).sort_values()
    footprints = zip(shapes[heights.index], heights, strict=True)
    return rasterize(footprints, grid.shape, transform=transform_of(grid), dtype="float32")[::-1]


def read_buildings(path: Path, crs: str | None, box: Box) -> Raster:
    read = _from_raster if driver_of(path) or path.is_dir() else _from_footprints
    grid = grid_over(box, least_cell_m(box))
    return Raster(np.ascontiguousarray(read(path, crs, box, grid), np.float32), grid)
