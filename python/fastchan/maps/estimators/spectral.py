"""The spectral fill as an estimator."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import backend_for
from fastchan._checks import whole_number
from fastchan.maps.estimators.gridded import GriddedRegressor
from fastchan.maps.kriging.spectral import spectral_fill


class SpectralMMSE(GriddedRegressor):
    """MMSE whose covariance follows the interference fringes, tile by tile. A scikit-learn regressor.

    It needs about a quarter of the cells sampled, and cells no larger than a few wavelengths. On routes and sparse
    surveys `MMSE` is better; `Auto` tells which.

    Args:
        resolution: The side of a cell, in metres; chosen from the samples if None.
        tile: The side of a tile, from 8 to 32 cells.
        device: "cpu", "cuda" or "cuda:N". By default, where the input is.

    Attributes:
        map_db_: After `fit`, the filled map [y, x]. Where it is NaN, and outside it, `MMSE` answers.
        grid_: Its cells.
    """

    def __init__(self, resolution: float | None = None, tile: int = 16, device: str | None = None) -> None:
        self.resolution, self.tile, self.device = resolution, tile, device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from samples.

        Args:
            X: Positions [n, 2] in metres, x east and y north.
            y: Levels [n], in dB or dBm.

        Returns:
            This estimator.

        Raises:
            ValueError: The shapes differ, a number is not finite, or an option is out of range.
        """
        with backend_for(X, y, device=self.device) as backend:
            return self._fit(backend, X, y)

    def _fill(self, measured: NDArray[np.float64]) -> NDArray[np.float64]:
        return spectral_fill(measured, whole_number("tile", self.tile, 8, 32))
