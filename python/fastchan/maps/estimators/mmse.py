"""MMSE on scattered points."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike

from fastchan._backend import Array, Backend, backend_for
from fastchan._checks import whole_number
from fastchan.maps.estimators.base import MapRegressor
from fastchan.maps.kriging import knn
from fastchan.maps.kriging.fitting import fit_shadowing
from fastchan.maps.kriging.samples import Samples
from fastchan.maps.kriging.shadowing import Shadowing
from fastchan.maps.kriging.trend import Trend
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.kdtree import Targets


class MMSE(MapRegressor):
    """The MMSE (kriging) estimate from the nearest samples, with its standard deviation. A scikit-learn regressor.

    Args:
        neighbors: How many distinct positions each estimate draws on, up to 1,024.
        shadowing: The covariance; fitted if None.
        transmitter: Its (x, y) or (x, y, height) in metres, for a trend of path loss whose exponent is drawn towards 3.
            Without it the trend is the mean.
        device: "cpu", "cuda" or "cuda:N". By default, where the input is.

    Attributes:
        shadowing_: After `fit`, the `Shadowing` in use.
        trend_: After `fit`, the `Trend`.

    Examples:
        >>> model = maps.MMSE(shadowing=maps.Shadowing(8, 50, 2)).fit([[0, 0], [10, 0]], [-80, -90])
        >>> np.round(model.predict([[5, 0]], return_std=True), 1).tolist()
        [[-85.0], [3.5]]
    """

    def __init__(
        self,
        neighbors: int = 32,
        shadowing: Shadowing | None = None,
        transmitter: ArrayLike | None = None,
        device: str | None = None,
    ) -> None:
        self.neighbors, self.shadowing, self.transmitter, self.device = (
            neighbors,
            shadowing,
            transmitter,
            device,
        )

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from samples.

        Args:
            X: Positions [n, 2] in metres, x east and y north.
            y: Levels [n], in dB or dBm.
            sample_weight: Weights [n], which divide each row's noise variance; 0 leaves the row out.

        Returns:
            This estimator.

        Raises:
            ValueError: The shapes differ, a number is not finite, or an option is out of range.
        """
        self._neighbors = whole_number("neighbors", self.neighbors, 1, knn.MAX_NEIGHBORS)
        if not isinstance(self.shadowing, Shadowing | None):
            raise ValueError(f"shadowing must be a maps.Shadowing or None, not {self.shadowing!r}")
        with backend_for(X, y, device=self.device) as backend:
            xp = backend.xp
            points, values, weights = self._samples_to_fit(backend, X, y, sample_weight)
            warped = self.shadowing._warp(xp, points) if self.shadowing else points

            def around(trend: Trend) -> Samples:
                return Samples(backend, warped, values - trend._at(xp, points[:, 0], points[:, 1]), weights)

            self.trend_ = Trend.fit(backend, points, values, self.transmitter, weights)
            if self.transmitter is None:
                self._samples = around(self.trend_)
                self.shadowing_ = self.shadowing or fit_shadowing(backend, self._samples)
            else:
                shrunk = partial(
                    self.trend_._shrunk, backend.to_host(points[:: Trend._stride(len(points))]), len(points)
                )
                # The trend and the shadowing each need the other, so a rough shadowing starts them off.
                rough = Shadowing(float(values.std()), self._box.diagonal / 8 + 1e-9, 0)
                self.shadowing_ = self.shadowing or fit_shadowing(backend, around(shrunk(rough)))
                self.trend_ = shrunk(self.shadowing_)
                self._samples = around(self.trend_)
            self.device_, self._caller_kind = backend.device, backend.caller_kind
        return self

    def _estimate(self, backend: Backend, targets: Targets, x: Array, y: Array, return_std: bool) -> Any:
        mean, std = self._samples.estimate(backend, targets, self.shadowing_, self._neighbors)
        mean += self.trend_._at(backend.xp, x, y)
        if not return_std:
            return backend.give(mean)
        return backend.give(mean), backend.give(self.trend_._widened(backend.xp, x, y, std, self.shadowing_))

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Estimate the level at positions.

        Args:
            X: Positions [n, 2] in metres, x east and y north.
            return_std: Whether to give the standard deviation too.

        Returns:
            Levels [n] in the samples' unit; with `return_std`, also the spread [n] of a new measurement in dB, noise
            included.

        Raises:
            ValueError: A position is not finite, or looks like degrees where the samples are in UTM metres.
        """
        with backend_for(X, device=self._fitted_device()) as backend:
            points = self._positions(backend, X)
            warped = self.shadowing_._warp(backend.xp, points)
            targets = Targets.at(backend, warped)
            self._check_asked(targets.box if warped is points else inputs.bounds(backend, points))
            return self._estimate(backend, targets, points[:, 0], points[:, 1], return_std)

    def predict_grid(self, grid: Grid, return_std: bool = False) -> Any:
        """As `predict`, with its `return_std`, at the centre of each cell of `grid`, in arrays [y, x]."""
        with backend_for(device=self._fitted_device()) as backend:
            backend.caller_kind = self._caller_kind
            if self.shadowing_.stretch != 1:
                mean, std = (
                    part.reshape(grid.shape)
                    for part in map(backend.give, self.predict(backend.array(grid.centers()), True))
                )
                return (mean, std) if return_std else mean
            targets, x, y = Targets.on(grid), backend.array(grid.x), backend.array(grid.y)[:, None]
            self._check_asked(targets.box)
            return self._estimate(backend, targets, x, y, return_std)


class InnerMMSE(MMSE):
    """An `MMSE` inside another estimator, which has checked the whole query. A part of it may look like degrees."""

    def _check_asked(self, box: inputs.Box) -> None:
        pass
