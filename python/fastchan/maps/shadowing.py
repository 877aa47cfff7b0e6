"""The statistical model of a map: a trend, and correlated shadowing around it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastchan._backend import Array, Backend
from fastchan._checks import number, positive


@dataclass(frozen=True)
class Shadowing:
    """The covariance std_db² exp(-d / distance_m) at distance d, plus noise_std_db² at d = 0.

    A second term of the same form may be added. With `stretch` above 1, correlation reaches that many
    times further along `angle_deg` (anticlockwise from east) than across it.
    """

    std_db: float = 8.0
    distance_m: float = 20.0
    noise_std_db: float = 3.0
    second_std_db: float = 0.0
    second_distance_m: float = 1.0
    stretch: float = 1.0
    angle_deg: float = 0.0

    def __post_init__(self) -> None:
        for name in ("std_db", "noise_std_db", "second_std_db"):
            number(name, getattr(self, name), 0, 1e7)
        for name in ("distance_m", "second_distance_m"):
            number(name, positive(name, getattr(self, name)), 1e-12)
        number("stretch", self.stretch, 1, 1000)
        number("angle_deg", self.angle_deg)

    @property
    def total_std_db(self) -> float:
        """The spread of a measurement far from every sample."""
        return math.hypot(self.std_db, self.second_std_db, self.noise_std_db)

    @property
    def fields(self) -> tuple[float, ...]:
        """The covariance as the kernels take it."""
        variance = max(self.std_db**2 + self.second_std_db**2, 1e-10 * self.noise_std_db**2, 1e-24)
        second_share, noise = self.second_std_db**2 / variance, self.noise_std_db**2 / variance
        return variance, self.distance_m, second_share, self.second_distance_m, noise

    def warp(self, xp: Any, xy: Array) -> Array:
        """Positions [n, 2] in which the covariance is the same in every direction."""
        if self.stretch == 1:
            return xy
        cos, sin = math.cos(math.radians(self.angle_deg)), math.sin(math.radians(self.angle_deg))
        x, y = xy[:, 0], xy[:, 1]
        return xp.stack([(cos * x + sin * y) / self.stretch, cos * y - sin * x], axis=1)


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
    def fit(cls, backend: Backend, xy: Array, values: Array, transmitter: Any = None) -> "Trend":
        """Least squares."""
        mean = float(values.mean())
        if transmitter is None:
            return cls(mean)
        if np.shape(transmitter) not in ((2,), (3,)):
            raise ValueError(f"transmitter must be (x, y) or (x, y, height) in metres, not {transmitter!r}")
        x, y, height, *_ = (*(number("transmitter", v) for v in np.asarray(transmitter).tolist()), 0.0)
        squared = (xy[:, 0] - x) ** 2 + (xy[:, 1] - y) ** 2 + height**2
        nearest = math.sqrt(max(float(squared.min()), min(1.0, 1e-4 * float(squared.max())), 1e-12))
        slope = cls(0.0, 1.0, (x, y, height), nearest).at(backend.xp, xy[:, 0], xy[:, 1])
        middle = float(slope.mean())
        slope -= middle
        spread = float((slope * slope).mean())
        # Samples at nearly one distance, such as a ring, say nothing about the exponent.
        exponent = float((slope * values).mean()) / spread if spread > 0.1**2 else 0.0
        return cls(mean - exponent * middle, exponent, (x, y, height), nearest)

    def at(self, xp: Any, x: Array, y: Array) -> Array:
        if self.transmitter is None:
            return self.level_db
        east, north, height = self.transmitter
        squared = xp.maximum((x - east) ** 2 + (y - north) ** 2 + height**2, self.nearest_m**2)
        return self.level_db - 5 * self.exponent * xp.log10(squared)
