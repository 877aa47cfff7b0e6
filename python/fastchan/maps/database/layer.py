"""One transmitter's map, which is fitted or unpacked when it is first used."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.database.layer_set import LayerSource
from fastchan.maps.database.tile_map import TileMap, is_hole
from fastchan.maps.database.tiles import Tiles
from fastchan.maps.logs.quantities import unit_of_differences
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.projection import parse_crs

MAX_ARRAY_CELLS = 2**25  # half a gigabyte, with four planes


class Layer:
    """One transmitter's own map, from `ChannelDatabase.layers`. It is fitted when it is first used.

    Attributes:
        grid: The cells of the arrays.
        value_db: The level [y, x] in the database's unit; NaN where the records say nothing, and -inf where
            the network has no service.
        std_db: The standard deviation [y, x] of a new measurement, in dB.
        count: The records [y, x] in each cell.
        model: The fitted model, as plain data.
    """

    def __init__(self, source: LayerSource, served: TileMap) -> None:
        self._source, self._served = source, served

    @property
    def _tiles(self) -> Tiles:
        return self._source.fitted.tiles

    @property
    def model(self) -> dict[str, Any]:
        return self._source.model

    @property
    def grid(self) -> Grid:
        low, high = self._tiles.box
        if np.prod(high - low + 1.0) > MAX_ARRAY_CELLS:
            raise ValueError(
                f"this layer spans more than the limit of {MAX_ARRAY_CELLS:,} cells for one array: "
                "query it, or write it as a GeoTIFF"
            )
        return self._tiles.recipe.grid(low, high)

    @cached_property
    def _dense(self) -> NDArray[np.float32]:
        shape, box = self.grid.shape, self._tiles.box
        planes = self._tiles.dense(*box).reshape(*shape, 4)
        if self._served.has_holes:
            planes[is_hole(planes, self._served.tiles.at(self.grid.centers()).reshape(planes.shape)), :2] = (
                -np.inf,
                np.nan,
            )
        return planes

    @cached_property
    def _moments(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self._tiles.recipe.scale.moments(self._dense[..., 0], self._dense[..., 1])

    @property
    def value_db(self) -> NDArray[np.float32]:
        return self._moments[0]

    @property
    def std_db(self) -> NDArray[np.float32]:
        return self._moments[1]

    @property
    def count(self) -> NDArray[np.int32]:
        """The records in each cell."""
        return np.nan_to_num(self._dense[..., 3]).astype(np.int32)

    def to_xarray(self) -> Any:
        """With its units, and its CRS as the CF conventions have it, so that GDAL and rioxarray place it."""
        import xarray

        grid, recipe = self.grid, self._tiles.recipe
        units = {"value_db": recipe.unit, "std_db": unit_of_differences(recipe.unit), "count": "1"}
        mapping = {"grid_mapping": "spatial_ref"} if recipe.crs else {}
        arrays = {name: (("y", "x"), getattr(self, name), {"units": unit} | mapping) for name, unit in units.items()}
        axes = {
            name: (name, values, {"units": "m", "axis": name.upper(), "standard_name": f"projection_{name}_coordinate"})
            for name, values in (("x", grid.x), ("y", grid.y))
        }
        return xarray.Dataset(
            arrays, axes | ({"spatial_ref": ((), 0, parse_crs(recipe.crs).to_cf())} if recipe.crs else {})
        )
