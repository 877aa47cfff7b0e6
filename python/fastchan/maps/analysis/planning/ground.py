"""The ground that a plan covers: its heights, where they end, and the cells around its antennas."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from fastchan._arrays import Mask, Vector
from fastchan._files import PathLike
from fastchan.maps.database.tiles import SIDE, Tiles, check_size, keys_of
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.sites.rasters import Tile, find_tiles
from fastchan.maps.sites.terrain import read_surface
from fastchan.maps.spatial.inputs import Box, corners
from fastchan.maps.spatial.projection import transform
from fastchan.maps.spatial.surface import Raster, Surface


def box_around(xy: Vector, margin_m: float = 0.0) -> Box:
    low, high = corners(xy)
    return Box(*(low - margin_m).tolist(), *(high + margin_m).tolist())


@dataclass(frozen=True)
class Heights:
    """The files that were given, and in their absence the rasters that a database `stored`."""

    terrain: PathLike | None
    buildings: PathLike | None
    crs: str | None
    stored: Mapping[str, Raster] = field(default_factory=dict, compare=False)

    def read(self, box: Box, resolution_m: float = 0.0) -> Surface | None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* lies off it")  # a plan ends at the `outline`, and says so itself
            read = read_surface(self.terrain, self.buildings, self.crs, box, resolution_m=resolution_m)
        rasters = {**self.stored, **read.rasters}
        return Surface(rasters.get("terrain"), rasters.get("buildings")) if rasters else None

    def outline(self, box: Box) -> Any:
        """The part of `box` that has terrain; all of it if the ground is taken as flat."""
        parts = [shapely.box(*box)]
        if self.terrain is not None:
            try:
                parts = [self._outline_of(own) for own in find_tiles(Path(self.terrain).resolve(True), self.crs, box)]
            except ValueError as error:
                raise ValueError(re.sub("the (survey|log)", "the sites", str(error), count=1)) from None
        elif "terrain" in self.stored:
            west, east, south, north = self.stored["terrain"].grid.extent
            parts = [shapely.box(west, south, east, north)]
        return shapely.union_all(parts).intersection(shapely.box(*box))

    def _outline_of(self, tile: Tile) -> Any:
        (left, top, width, height), place = tile.window, tile.place
        edge = shapely.box(left, top, left + width, top + height).segmentize(max(width, height) / 16)
        x, y = place[:2, :2] @ shapely.get_coordinates(edge).T + place[:2, 2:]
        xy = np.transpose((x, y) if self.crs is None else transform(tile.crs.to_wkt(), self.crs, x, y))
        return shapely.Polygon(xy).buffer(tile.cell_m / 10, join_style="mitre")  # which closes the seams


def inside(area: Any, xy: Vector) -> Mask:
    (x, y), (west, south, east, north) = xy.T, area.bounds
    found = (west <= x) & (x <= east) & (south <= y) & (y <= north)
    if found.any() and not area.covers(shapely.box(*box_around(xy.compress(found, axis=0)))):
        found[found] = shapely.intersects_xy(area, x[found], y[found])
    return found


def tiles_around(recipe: Recipe, xy: Vector, radius_m: float, area: Any) -> Tiles:
    """Blank ones, for the part of `area` within `radius_m` of any of `xy`."""
    shapely.prepare(area)
    keys = np.empty(0, np.int64)
    for place in np.unique(xy, axis=0):
        west, south, east, north = area.intersection(shapely.box(*box_around(place[None], radius_m))).bounds
        if not np.isnan(west):
            low, high = recipe.cells_of(np.array([[west, south], [east, north]])) // SIDE
            check_size(np.prod(high - low + 1.0) * SIDE**2, recipe)
            cells = SIDE * np.mgrid[low[0] : high[0] + 1, low[1] : high[1] + 1].reshape(2, -1).T
            gaps = abs(recipe.centers(cells + (SIDE - 1) / 2) - place) - SIDE / 2 * recipe.resolution
            keys = np.union1d(keys, keys_of(cells[np.hypot(*gaps.clip(0).T) <= radius_m]))
            check_size(len(keys) * SIDE**2, recipe)
    return Tiles.blank(recipe, keys)
