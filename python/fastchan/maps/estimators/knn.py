"""KNN on scattered points."""

from __future__ import annotations

from typing import Self

from numpy.typing import ArrayLike

from fastchan._backend import Array, Backend, backend_for
from fastchan.maps.estimators.base import MapRegressor
from fastchan.maps.kriging import knn
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.kdtree import KDTree, Targets


class KNN(MapRegressor):
    """The mean of the nearest samples. A scikit-learn regressor.

    With fewer than `k` samples, all are used. On a sample, distance weights return that sample.

    Args:
        k: How many samples to average, up to 1,024.
        weights: "distance" for inverse distance, or "uniform".
        device: "cpu", "cuda" or "cuda:N". By default, where the input is.

    Examples:
        >>> maps.KNN(k=2).fit([[0, 0], [10, 0]], [-80, -90]).predict([[5, 0]])
        array([-85.])
    """

    def __init__(self, k: int = 3, weights: str = "distance", device: str | None = None) -> None:
        self.k, self.weights, self.device = k, weights, device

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
        knn.check_options(self.k, self.weights)
        with backend_for(X, y, device=self.device) as backend:
            xy, values, _ = self._samples_to_fit(backend, X, y)
            self._tree, self._values = KDTree(backend, xy), values.copy()
            self.device_, self._caller_kind = backend.device, backend.caller_kind
        return self

    def _estimate(self, backend: Backend, targets: Targets, out: Array) -> Array:
        self._check_asked(targets.box)
        k, by_distance = knn.check_options(self.k, self.weights)
        knn.average(backend, self._tree, self._values, targets, k, by_distance, out)
        return backend.give(out)

    def predict(self, X: ArrayLike) -> Array:
        """Estimate the level at positions.

        Args:
            X: Positions [n, 2] in metres, x east and y north.

        Returns:
            Levels [n], in the samples' unit.

        Raises:
            ValueError: A position is not finite, or looks like degrees where the samples are in UTM metres.
        """
        with backend_for(X, device=self._fitted_device()) as backend:
            targets = Targets.at(backend, self._positions(backend, X))
            return self._estimate(backend, targets, backend.xp.empty(targets.shape))

    def predict_grid(self, grid: Grid) -> Array:
        """The level [y, x] at the centre of each cell of `grid`."""
        with backend_for(device=self._fitted_device()) as backend:
            backend.caller_kind = self._caller_kind
            return self._estimate(backend, Targets.on(grid), backend.xp.full(grid.shape, float("nan")))
