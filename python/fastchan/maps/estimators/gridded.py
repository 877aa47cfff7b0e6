"""The common shape of the estimators that fill a grid and answer from it."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import Array, backend_for
from fastchan.maps.estimators.base import MapRegressor
from fastchan.maps.estimators.mmse import MMSE
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.grid import Grid, quantize
from fastchan.maps.spatial.resolution import choose_cells

MAX_CELLS = 2**26


def bin_samples(xy: NDArray[Any], values: NDArray[Any], resolution: float | None) -> tuple[NDArray[Any], Grid]:
    resolution, box = choose_cells(xy, resolution)
    grid = Grid.covering(box, resolution)
    if grid.size > MAX_CELLS:
        raise ValueError(f"the grid has {grid.size:,} cells and this model's limit is {MAX_CELLS:,}: coarsen it")
    return quantize(xy, values, grid=grid).mean, grid


def look_up(table: NDArray[Any], grid: Grid, xy: NDArray[Any]) -> NDArray[np.float64]:
    """The cells of `table` that hold `xy`; NaN outside."""
    cells = grid.locate(xy)
    return np.where(cells >= 0, table.ravel()[cells], np.nan)


class HostRegressor(MapRegressor):
    """An estimator that takes arrays from any device, and works on host copies."""

    def _host_records(self, xy: ArrayLike, value_db: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        with backend_for(xy, value_db) as backend:
            points, values = self._checked(backend, xy, value_db)
            return backend.to_host(points), backend.to_host(values)

    def _estimate(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        raise NotImplementedError

    def _answer(self, xy: ArrayLike, estimate: Any) -> Any:
        self._fitted_device()
        with backend_for(xy) as backend:
            points = inputs.positions(backend, xy)
            inputs.bounds(backend, points)
            return backend.give(backend.array(estimate(backend.to_host(points))))

    def predict(self, xy: ArrayLike) -> Array:
        return self._answer(xy, self._estimate)

    def predict_grid(self, grid: Grid) -> Array:
        """The level [y, x] at the centre of each cell."""
        return self.predict(grid.centers()).reshape(grid.shape)


class GriddedRegressor(HostRegressor):
    """After `fit`, `map_db_` [y, x] is the filled `grid_`. Outside it, and where it is NaN, MMSE answers."""

    resolution: float | None

    def _fill(self, measured: NDArray[np.float64]) -> NDArray[np.float64]:
        raise NotImplementedError

    def fit(self, xy: ArrayLike, value_db: ArrayLike) -> Self:
        points, values = self._host_records(xy, value_db)
        measured, grid = bin_samples(points, values, self.resolution)
        self.map_db_, self.grid_ = self._fill(measured), grid
        self._elsewhere = MMSE().fit(points, values)
        self.device_ = "cpu"
        return self

    def _estimate(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        values = look_up(self.map_db_, self.grid_, xy)
        if (missing := np.isnan(values)).any():
            values[missing] = self._elsewhere.predict(xy[missing])
        return values
