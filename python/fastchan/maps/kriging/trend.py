"""The level that a map has apart from shadowing: a constant, or path loss."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._backend import Array, Backend
from fastchan._checks import number
from fastchan.maps.kriging.shadowing import Shadowing

# Free space has 2, and TR 38.901's blocked paths 3.2 to 3.9.
_PRIOR_EXPONENT, _PRIOR_EXPONENT_STD = 3.0, 1.2
# Shadowing on scales wider than a survey looks like its level, but differs elsewhere. TR 38.901 has 4 to 8 dB in all.
_WIDER_SHADOWING_DB = 5.0
_LEAST_SPREAD = 0.1**2  # samples at nearly one distance, such as a ring, say nothing about the exponent
_MOST_POSITIONS = 100  # that stand for the survey in `shrunk`


def _place(transmitter: Any) -> tuple[float, float, float]:
    if np.shape(transmitter) not in ((2,), (3,)):
        raise ValueError(f"transmitter must be (x, y) or (x, y, height) in metres, not {transmitter!r}")
    x, y, height, *_ = (*(number("transmitter", part) for part in np.asarray(transmitter).tolist()), 0.0)
    return x, y, height


@dataclass(frozen=True)
class Trend:
    """The level apart from shadowing, as `MMSE` fits it: level_db - 10 exponent log10(distance in metres).

    Attributes:
        level_db: The level 1 m from the transmitter, or everywhere without one, in the samples' unit.
        exponent: The path-loss exponent.
        transmitter: Its (x, y, height above the receiver), in metres; None for a constant level.
        nearest_m: The least distance that counts, so that the level does not climb where no sample supports it.
        level_std_db: The uncertainty of the level, in dB.
        exponent_std: The uncertainty of the exponent.
        mean_shape: The samples' mean of -10 log10(distance), about which the exponent turns the trend.
        center: The samples' middle (x, y) in metres, where the trend is most certain.
        radius_m: How far the samples reach from there.
    """

    level_db: float
    exponent: float = 0.0
    transmitter: tuple[float, float, float] | None = None
    nearest_m: float = 1.0
    level_std_db: float = 0.0
    exponent_std: float = 0.0
    mean_shape: float = 0.0
    center: tuple[float, float] = (0.0, 0.0)
    radius_m: float = 0.0

    @classmethod
    def fit(cls, backend: Backend, xy: Array, values: Array, transmitter: Any = None, weights: Array = None) -> Trend:
        # Least squares.
        shape = cls.shape(transmitter, *cls._distance_range(xy, transmitter))
        return shape._scaled(shape._moments(backend.xp, xy, values, weights))

    # The steps of `fit`, which a cluster runs on parts of the data.

    @staticmethod
    def _distance_range(xy: Array, transmitter: Any) -> tuple[float, float]:
        if transmitter is None:
            return 1.0, 1.0
        x, y, height = _place(transmitter)
        squared = (xy[:, 0] - x) ** 2 + (xy[:, 1] - y) ** 2 + height**2
        return math.sqrt(squared.min()), math.sqrt(squared.max())

    @classmethod
    def shape(cls, transmitter: Any, nearest_m: float, farthest_m: float) -> Trend:
        # The trend with a level of 0 and an exponent of 1.
        if transmitter is None:
            return cls(0.0)
        return cls(0.0, 1.0, _place(transmitter), max(nearest_m, min(1.0, farthest_m / 100), 1e-6))

    def _moments(self, xp: Any, xy: Array, values: Array, weights: Array = None) -> Any:
        """The weighted sums of 1, value, shape, shape² and shape times value."""
        terms = [values]
        if self.transmitter is not None:
            shape = self._at(xp, xy[:, 0], xy[:, 1])
            terms += [shape, shape * shape, shape * values]
        total = len(values) if weights is None else float(weights.sum())
        return np.array([total, *(float((term if weights is None else term * weights).sum()) for term in terms)])

    def _scaled(self, moments: Any) -> Trend:
        mean, *others = (moments[1:] / moments[0]).tolist()
        if self.transmitter is None:
            return Trend(mean)
        middle, square, cross = others
        exponent = (cross - middle * mean) / spread if (spread := square - middle**2) > _LEAST_SPREAD else 0.0
        return Trend(mean - exponent * middle, exponent, self.transmitter, self.nearest_m, mean_shape=middle)

    def _shrunk(self, xy: NDArray[np.float64], count: int, shadowing: Shadowing) -> Trend:
        """A least-squares trend drawn towards the physical prior, as far as shadowing could explain its slope.

        `xy` are on the host: the `count` positions that it was fitted to, or a fair sample of them.
        """
        xy = xy[:: self._stride(len(xy))]
        shape = self._shape_at(np, *xy.T)
        covariance = shadowing._covariance(xy)

        def variance(weights: NDArray[np.float64]) -> float:
            """Of the mean over all samples of weight times residual."""
            own, size = float(weights**2 @ covariance.diagonal()), len(weights)
            shared = max(float(weights @ covariance @ weights) - own, 0) / max(size * (size - 1), 1)
            return shared + shadowing.total_std_db**2 * float(np.mean(weights**2)) / count

        spread = float(shape.var())
        doubt = variance(shape - shape.mean()) / spread**2 if spread > _LEAST_SPREAD else math.inf
        trust = _PRIOR_EXPONENT_STD**2 / (_PRIOR_EXPONENT_STD**2 + doubt)
        exponent = _PRIOR_EXPONENT + trust * (self.exponent - _PRIOR_EXPONENT)
        x, y = center = xy.mean(axis=0).tolist()
        return replace(
            self,
            level_db=self.level_db + (self.exponent - exponent) * self.mean_shape,
            exponent=exponent,
            level_std_db=math.sqrt(variance(np.ones(len(xy)))),
            exponent_std=_PRIOR_EXPONENT_STD * math.sqrt(1 - trust),
            center=(x, y),
            radius_m=float(np.hypot(*(xy - center).T).max()),
        )

    @staticmethod
    def _stride(count: int) -> int:
        """Every this many of `count` positions are enough for `_shrunk`."""
        return -(-count // _MOST_POSITIONS)

    def _widened(self, xp: Any, x: Array, y: Array, std: Array, shadowing: Shadowing) -> Array:
        """A kriging standard deviation with the trend's own doubt, which counts as far as the trend is relied on."""
        if self.transmitter is None:
            return std
        relied = xp.maximum(std**2 - shadowing.noise_std_db**2, 0) / shadowing.variance
        own = self.level_std_db**2 + (self.exponent_std * (self._shape_at(xp, x, y) - self.mean_shape)) ** 2
        distance = ((x - self.center[0]) ** 2 + (y - self.center[1]) ** 2) ** 0.5
        beyond = xp.maximum(1 - self.radius_m / xp.maximum(distance, 1e-9), 0)
        unseen = max(2 * _WIDER_SHADOWING_DB**2 - shadowing.variance - self.level_std_db**2, 0)
        return (std**2 + xp.maximum(relied, beyond) ** 2 * own + beyond**2 * unseen) ** 0.5

    def _shape_at(self, xp: Any, x: Array, y: Array) -> Array:
        assert self.transmitter is not None
        east, north, height = self.transmitter
        return -5 * xp.log10(xp.maximum((x - east) ** 2 + (y - north) ** 2 + height**2, self.nearest_m**2))

    def _at(self, xp: Any, x: Array, y: Array) -> Array:
        return self.level_db if self.transmitter is None else self.level_db + self.exponent * self._shape_at(xp, x, y)
