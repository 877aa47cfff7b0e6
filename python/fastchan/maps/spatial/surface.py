"""The ground and what stands on it, and the diffraction loss that they put on a path."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._arrays import Vector
from fastchan.maps.spatial.grid import Grid

RECEIVER_HEIGHT_M = 1.5
EARTH_RADIUS_M = 6371e3 * 4 / 3  # the effective one, under the standard atmosphere's refraction
_OWN_ROOF_M = 15.0  # the antenna clears what stands this near to it


@dataclass(frozen=True, eq=False)
class Raster:
    """`heights_m` [y, x] at the centres of `grid`'s cells."""

    heights_m: NDArray[np.float32]
    grid: Grid

    def at(self, xy: Vector) -> Vector:
        """Bilinear between the centres, and level beyond the outermost."""
        from scipy.ndimage import map_coordinates

        cells = (xy - [self.grid.x_min, self.grid.y_min]) / self.grid.resolution
        return map_coordinates(self.heights_m, cells.T[::-1], float, order=1, mode="nearest")


@dataclass(frozen=True, eq=False)
class Surface:
    """`terrain` is above the sea, and `buildings` are above the terrain. Without terrain the ground is at 0."""

    terrain: Raster | None = None
    buildings: Raster | None = None
    earth_radius_m: float = EARTH_RADIUS_M

    @property
    def rasters(self) -> dict[str, Raster]:
        """Those that were given, by name."""
        return {name: own for name, own in (("terrain", self.terrain), ("buildings", self.buildings)) if own}

    def ground_m(self, xy: ArrayLike) -> Vector:
        """The ground's height at each of `xy` [n, 2]."""
        xy = np.asarray(xy, float).reshape(-1, 2)
        return np.zeros(len(xy)) if self.terrain is None else self.terrain.at(xy)

    @cached_property
    def _top(self) -> Raster:
        if self.buildings is None:
            return self.terrain or Raster(np.zeros((1, 1), np.float32), Grid(0, 0, 1000, (1, 1)))
        grid = self.buildings.grid
        return Raster(self.buildings.heights_m + self.ground_m(grid.centers()).reshape(grid.shape).astype("f4"), grid)

    def diffraction_db(
        self,
        antenna: tuple[float, float, float],
        xy: ArrayLike,
        frequency_mhz: float,
        receiver_height_m: float = RECEIVER_HEIGHT_M,
        device: str | None = None,
    ) -> Vector:
        """Bullington's loss from an antenna at (x, y, height above the ground) to each of `xy` [n, 2]."""
        xy, top = np.asarray(xy, float).reshape(-1, 2), self._top
        losses, start = np.zeros(len(xy)), self.ground_m(antenna[:2])[0] + antenna[2]
        for part in (slice(first, first + 2048) for first in range(0, len(xy), 2048)):
            paths, ends = xy[part] - antenna[:2], self.ground_m(xy[part])[:, None] + receiver_height_m
            length = np.hypot(*paths.T).clip(1)[:, None]
            t = np.linspace(0, 1, int(np.clip(length.max() / top.grid.resolution, 3, 150)))[1:-1]
            above = top.at((paths[:, None] * t[:, None]).reshape(-1, 2) + antenna[:2]).reshape(-1, len(t))
            above += length**2 * t * (1 - t) / (2 * self.earth_radius_m) - (start + (ends - start) * t)
            above[length * t < _OWN_ROOF_M] = -1e4
            a, b = (above / t).max(axis=1), (above / (1 - t)).max(axis=1)
            nu = np.where(a > 0, np.sqrt(abs(a * b)), (above / np.sqrt(t * (1 - t))).max(axis=1))
            nu *= np.sqrt(2 * frequency_mhz / 299.8 / length[:, 0])
            edge = np.where(nu > -0.78, 6.9 + 20 / np.log(10) * np.arcsinh(nu - 0.1), 0)
            losses[part] = edge + (1 - np.exp(-edge / 6)) * (10 + 2e-5 * length[:, 0])
        return losses
