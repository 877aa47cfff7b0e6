"""The level that a map has apart from shadowing: a constant, or path loss."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastchan._backend import Array, Backend
from fastchan._checks import number


def _place(transmitter: Any) -> tuple[float, float, float]:
    if np.shape(transmitter) not in ((2,), (3,)):
        raise ValueError(f"transmitter must be (x, y) or (x, y, height) in metres, not {transmitter!r}")
    x, y, height, *_ = (*(number("transmitter", part) for part in np.asarray(transmitter).tolist()), 0.0)
    return x, y, height


@dataclass(frozen=True)
class Trend:
    """level_db - 10 exponent log10(distance to the transmitter in metres), or just level_db without one.

    `transmitter` is (x, y, height above the receiver). The distance is held at `nearest_m` or more,
    so that the level does not climb without bound where no sample supports it.
    """

    level_db: float
    exponent: float = 0.0
    transmitter: tuple[float, float, float] | None = None
    nearest_m: float = 1.0

    @classmethod
    def fit(cls, backend: Backend, xy: Array, values: Array, transmitter: Any = None, weights: Array = None) -> "Trend":
        """Least squares."""
        shape = cls.shape(transmitter, *cls.distance_range(xy, transmitter))
        return shape.scaled(shape.moments(backend.xp, xy, values, weights))

    # The steps of `fit`, which a cluster runs on parts of the data.

    @staticmethod
    def distance_range(xy: Array, transmitter: Any) -> tuple[float, float]:
        if transmitter is None:
            return 1.0, 1.0
        x, y, height = _place(transmitter)
        squared = (xy[:, 0] - x) ** 2 + (xy[:, 1] - y) ** 2 + height**2
        return math.sqrt(squared.min()), math.sqrt(squared.max())

    @classmethod
    def shape(cls, transmitter: Any, nearest_m: float, farthest_m: float) -> "Trend":
        """The trend with a level of 0 and an exponent of 1."""
        if transmitter is None:
            return cls(0.0)
        return cls(0.0, 1.0, _place(transmitter), max(nearest_m, min(1.0, farthest_m / 100), 1e-6))

    def moments(self, xp: Any, xy: Array, values: Array, weights: Array = None) -> Any:
        """The weighted sums of 1, value, shape, shape² and shape times value."""
        terms = [values]
        if self.transmitter is not None:
            shape = self.at(xp, xy[:, 0], xy[:, 1])
            terms += [shape, shape * shape, shape * values]
        total = len(values) if weights is None else float(weights.sum())
        return np.array([total, *(float((term if weights is None else term * weights).sum()) for term in terms)])

    def scaled(self, moments: Any) -> "Trend":
        mean, *others = (moments[1:] / moments[0]).tolist()
        if self.transmitter is None:
            return Trend(mean)
        middle, square, cross = others
        # Samples at nearly one distance, such as a ring, say nothing about the exponent.
        exponent = (cross - middle * mean) / spread if (spread := square - middle**2) > 0.1**2 else 0.0
        return Trend(mean - exponent * middle, exponent, self.transmitter, self.nearest_m)

    def at(self, xp: Any, x: Array, y: Array) -> Array:
        if self.transmitter is None:
            return self.level_db
        east, north, height = self.transmitter
        squared = xp.maximum((x - east) ** 2 + (y - north) ** 2 + height**2, self.nearest_m**2)
        return self.level_db - 5 * self.exponent * xp.log10(squared)
