"""One transmitter's map, which is fitted or unpacked when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan._progress import Bar
from fastchan._threads import side_by_side
from fastchan.maps.database.tiles import Tiles, check_size
from fastchan.maps.logs.quantities import unit_of_differences
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.nearest import NearestSampleDistance
from fastchan.maps.spatial.projection import parse_crs

MAX_ARRAY_CELLS = 2**25  # half a gigabyte, with four planes


class FittedLayer(NamedTuple):
    """The planes of `tiles` are the level, its standard deviation, the gap to a sample and the records' count."""

    tiles: Tiles
    model: dict[str, Any]


class Layer:
    """One transmitter's own map, from `ChannelDatabase.layers`. It is fitted when it is first used.

    Attributes:
        grid: The cells of the arrays.
        value_db: The level [y, x] in the database's unit; NaN where the records say nothing.
        std_db: The standard deviation [y, x] of a new measurement, in dB.
        count: The records [y, x] in each cell.
        model: The fitted model, as plain data.
    """

    def __init__(
        self,
        fit: FittedLayer | Callable[[], FittedLayer],
        known_model: Callable[[], dict[str, Any] | None] | None = None,
    ) -> None:
        self._fit, self._known_model = fit, known_model

    @property
    def awaits_fit(self) -> bool:
        return callable(self._fit)

    @property
    def _fitted(self) -> FittedLayer:
        # Not a cached_property, whose lock in Python 3.11 would let only one layer be fitted at a time.
        if callable(fit := self._fit):
            self._fit, self._known_model = (fit := fit()), None
        return fit

    @property
    def tiles(self) -> Tiles:
        return self._fitted.tiles

    @property
    def model(self) -> dict[str, Any]:
        known = self._known_model
        return (known and known()) or self._fitted.model

    @property
    def grid(self) -> Grid:
        low, high = self.tiles.box
        if np.prod(high - low + 1.0) > MAX_ARRAY_CELLS:
            raise ValueError(
                f"this layer spans more than the limit of {MAX_ARRAY_CELLS:,} cells for one array: "
                "query it, or write it as a GeoTIFF"
            )
        return self.tiles.recipe.grid(low, high)

    @cached_property
    def _dense(self) -> NDArray[np.float32]:
        return self.tiles.dense(*self.tiles.box).reshape(*self.grid.shape, 4)

    @cached_property
    def _moments(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self.tiles.recipe.scale.moments(self._dense[..., 0], self._dense[..., 1])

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

    @cached_property
    def usual_gap_m(self) -> float:
        """A distance from the layer's samples that places on its own routes rarely exceed."""
        xy = np.concatenate([centers[planes[:, 3] > 0] for centers, planes in self.tiles.batches()])
        return 1.5 * float(np.quantile(NearestSampleDistance(xy)(xy[:: len(xy) // 2000 + 1], rank=1), 0.95))

    def to_xarray(self) -> Any:
        """With its units, and its CRS as the CF conventions have it, so that GDAL and rioxarray place it."""
        import xarray

        grid, recipe = self.grid, self.tiles.recipe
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


def fit_all(layers: Collection[Layer]) -> list[Tiles]:
    """Their tiles. Layers are small, so several are fitted side by side."""
    found, cells = [], 0
    with Bar("Mapping transmitters") as bar:
        for tiles in side_by_side(lambda layer: layer.tiles, layers):
            found.append(tiles)
            check_size(cells := cells + len(tiles.flat), tiles.recipe)
            bar(len(found) / len(layers))
    return found
