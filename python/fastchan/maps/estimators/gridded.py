"""The common shape of the estimators that fill a grid and answer from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import Array, Backend, backend_for, on_host
from fastchan.maps.estimators.base import MapRegressor
from fastchan.maps.estimators.mmse import InnerMMSE
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.grid import Grid, quantize
from fastchan.maps.spatial.resolution import choose_cells

MAX_FILLED_CELLS = 2**26  # a quarter of the limit for a grid, since these models keep several copies


def bin_samples(xy: NDArray[Any], values: NDArray[Any], resolution: float | None) -> tuple[NDArray[Any], Grid]:
    resolution, box = choose_cells(on_host(xy), resolution)
    grid = Grid.covering(box, resolution)
    if grid.size > MAX_FILLED_CELLS:
        raise ValueError(f"the grid has {grid.size:,} cells and this model's limit is {MAX_FILLED_CELLS:,}: coarsen it")
    return quantize(xy, values, grid=grid).mean, grid


def look_up(table: NDArray[Any], grid: Grid, xy: NDArray[Any]) -> NDArray[np.float64]:
    """The cells of `table` that hold `xy`; NaN outside."""
    cells = grid.locate(xy)
    return np.where(cells >= 0, table.ravel()[cells], np.nan)


class ArrayRegressor(MapRegressor):
    """An estimator whose `_estimate` sees arrays of the device that it was fitted on, wherever the caller's are."""

    _caller_kind = "host"

    def _host_records(self, xy: ArrayLike, value_db: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        with backend_for(xy, value_db) as backend:
            points, values, _ = self._samples_to_fit(backend, xy, value_db)
            return backend.to_host(points), backend.to_host(values)

    def _estimate(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        raise NotImplementedError

    def _answer(self, xy: ArrayLike | Grid, estimate: Callable[[Array], Array]) -> Any:
        """`estimate` at positions [n, 2] or on a grid. Its last axis runs over them."""
        on_cpu = self._fitted_device() == "cpu"
        with backend_for(xy, device=None if on_cpu else self.device_) as backend:
            points = self._positions(backend, xy.centers() if isinstance(xy, Grid) else xy)
            self._check_asked(inputs.bounds(backend, points))
            found = backend.array(estimate(backend.to_host(points) if on_cpu else points))
            if isinstance(xy, Grid):
                backend.caller_kind, found = self._caller_kind, found.reshape(*found.shape[:-1], *xy.shape)
            return backend.give(found)

    def predict(self, X: ArrayLike) -> Array:
        """Estimate the level at positions.

        Args:
            X: Positions [n, 2] in metres, x east and y north.

        Returns:
            Levels [n], in the samples' unit.

        Raises:
            ValueError: A position is not finite, or looks like degrees where the samples are in UTM metres.
        """
        return self._answer(X, self._estimate)

    def predict_grid(self, grid: Grid) -> Array:
        """The level [y, x] at the centre of each cell of `grid`."""
        return self._answer(grid, self._estimate)


class GriddedRegressor(ArrayRegressor):
    """After `fit`, `map_db_` [y, x] is the filled `grid_`. Outside it, and where it is NaN, MMSE answers."""

    resolution: float | None

    def _fill(self, measured: NDArray[np.float64]) -> NDArray[np.float64]:
        raise NotImplementedError

    def _fit(self, backend: Backend, xy: ArrayLike, value_db: ArrayLike) -> Self:
        points, values, _ = self._samples_to_fit(backend, xy, value_db)
        return self._fit_checked(backend, points, values)

    def _fit_checked(self, backend: Backend, points: Array, values: Array) -> Self:
        measured, self.grid_ = bin_samples(points, values, self.resolution)
        self._filled, self._elsewhere = self._fill(measured), InnerMMSE().fit(points, values)
        self.map_db_, self.device_, self._caller_kind = backend.give(self._filled), backend.device, backend.caller_kind
        return self

    def _estimate(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        values = look_up(self._filled, self.grid_, xy)
        if (missing := np.isnan(values)).any():
            values[missing] = self._elsewhere.predict(xy[missing])
        return values
