"""Correlated shadowing around a trend."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array
from fastchan._checks import number, positive

Z90 = 1.6448536269514722  # standard deviations each way that hold 90%


def fit_std_db(count: int) -> float:
    """What a model fitted to so few samples may be off by, even if they all agree: 6 dB for one, 1 dB for ten."""
    return 6.0 / count**0.75


@dataclass(frozen=True)
class Shadowing:
    """The covariance of levels a distance d apart: std_db² exp(-d / distance_m), plus noise_std_db² at d = 0.

    Attributes:
        std_db: The standard deviation of the shadowing, in dB.
        distance_m: The distance over which its correlation falls to 1/e, in metres.
        noise_std_db: The standard deviation of a measurement's own error, in dB.
        second_std_db: That of a second term of the same form, in dB; 0 for none.
        second_distance_m: The second term's correlation distance, in metres.
        stretch: How many times further the correlation reaches along `angle_deg` than across it.
        angle_deg: That direction, in degrees anticlockwise from east.

    Raises:
        ValueError: A spread is negative, a distance is not positive, or `stretch` is below 1.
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
    def variance(self) -> float:
        """Of both terms together, in dB²; never quite 0."""
        return max(self.std_db**2 + self.second_std_db**2, 1e-10 * self.noise_std_db**2, 1e-24)

    @property
    def _struct(self) -> jobs.Covariance:
        """The covariance as the kernels take it."""
        variance = self.variance
        return jobs.Covariance(
            variance=variance,
            distance=self.distance_m,
            second_share=self.second_std_db**2 / variance,
            second_distance=self.second_distance_m,
            noise=self.noise_std_db**2 / variance,
        )

    def _covariance(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        """Between every two of the positions [n, 2], without the noise."""
        x, y = self._warp(np, xy).T
        apart = np.sqrt((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2)
        terms = (self.std_db, self.distance_m), (self.second_std_db, self.second_distance_m)
        return sum((std**2 * np.exp(-apart / distance) for std, distance in terms if std), np.zeros_like(apart))

    def _warp(self, xp: Any, xy: Array) -> Array:
        """Positions [n, 2] in which the covariance is the same in every direction."""
        if self.stretch == 1:
            return xy
        cos, sin = math.cos(math.radians(self.angle_deg)), math.sin(math.radians(self.angle_deg))
        x, y = xy[:, 0], xy[:, 1]
        return xp.stack([(cos * x + sin * y) / self.stretch, cos * y - sin * x], axis=1)
