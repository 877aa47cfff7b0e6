"""Building heights around a survey, and the diffraction loss that they put on a path."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan.maps.spatial.grid import Grid

RECEIVER_HEIGHT_M = 1.5
_SIDESTEPS_M = (-8.0, 0.0, 8.0)  # paths are averaged, since neither GPS nor footprints place an edge to the metre
_OWN_ROOF_M = 15.0  # the antenna clears what stands this near to it
_PROFILE = 1 - np.linspace(0.1, 0.99, 40) ** 2  # shares of the way to the receiver, closest where its shadows fall
_MOST_LOSS_DB = 40.0  # reflections carry the signal where diffraction loses more
_BATCH = 4096


@dataclass(frozen=True, eq=False)
class Buildings:
    """`heights_m` [y, x] above the ground, on `grid`. The ground is taken as flat, and as open beyond the grid."""

    heights_m: NDArray[np.float32]
    grid: Grid

    def diffraction_db(self, antenna: tuple[float, float, float], xy: Vector, frequency_mhz: float) -> Vector:
        """The loss from an antenna at (x, y, height) to each of `xy` [n, 2]."""
        losses = np.zeros(len(xy))
        for part in (slice(start, start + _BATCH) for start in range(0, len(xy), _BATCH)):
            paths = xy[part] - antenna[:2]
            across = paths[:, ::-1] * [-1, 1] / np.maximum(np.hypot(*paths.T), 1)[:, None]
            for step in _SIDESTEPS_M:
                losses[part] += self._bullington_db(antenna, paths + step * across, 299.79 / frequency_mhz)
        return losses / len(_SIDESTEPS_M)

    def _bullington_db(self, antenna: tuple[float, float, float], paths: Vector, wavelength_m: float) -> Vector:
        """One knife edge where the horizons of both ends cross, as in ITU-R P.526, section 4.5.1."""
        length = np.maximum(np.hypot(*paths.T), 1)
        cells = self.grid.locate((paths[:, None] * _PROFILE[:, None]).reshape(-1, 2) + antenna[:2])
        cells = cells.reshape(len(paths), len(_PROFILE))
        heights = self.heights_m.ravel()[cells] * (cells >= 0) * (length[:, None] * _PROFILE > _OWN_ROOF_M)
        above = heights - (antenna[2] + (RECEIVER_HEIGHT_M - antenna[2]) * _PROFILE)
        # With slopes a and b above the direct line, the edge's parameter is sqrt(2 a b length / wavelength).
        slopes = (above / _PROFILE).max(axis=1).clip(0) * (above / (1 - _PROFILE)).max(axis=1).clip(0) / length**2
        nu = np.sqrt(2 * slopes * length / wavelength_m)
        loss = 6.9 + 20 / math.log(10) * np.arcsinh(nu - 0.1)
        return np.where(nu > 0, loss, 0).clip(max=_MOST_LOSS_DB)
