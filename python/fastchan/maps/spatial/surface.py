"""The ground and what stands on it, and the diffraction loss that they put on a path."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend, Resident, backend_for
from fastchan._checks import number, positive
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.grid import Grid

RECEIVER_HEIGHT_M = 1.5
EARTH_RADIUS_M = 6371e3 * 4 / 3  # the effective one, under the standard atmosphere's refraction
_OWN_ROOF_M = 15.0  # the antenna clears what stands this near to it
_LIGHT_M_MHZ = 299.8  # as ITU-R P.1812 rounds it
_MOST_HEIGHT_M = 1e5


@dataclass(frozen=True, eq=False)
class Raster:
    """`heights_m` [y, x] at the centres of `grid`'s cells, of which there are at least two each way."""

    heights_m: NDArray[np.float32]
    grid: Grid

    def __post_init__(self) -> None:
        if self.heights_m.shape != self.grid.shape or min(self.grid.shape) < 2:
            raise ValueError(f"heights_m must have its grid's shape, of 2 x 2 or more, not {self.heights_m.shape}")
        if not np.isfinite(self.heights_m).all():
            raise ValueError("heights_m must be finite: fill its voids")


def _height_map(raster: Raster | None) -> Resident[jobs.HeightMap]:
    if raster is None:
        return Resident(jobs.HeightMap(grid=Grid(0, 0, 1, (2, 2))._struct))
    both_ways = np.concatenate([raster.heights_m, raster.heights_m.T], axis=None, dtype=np.float32)
    return Resident(jobs.HeightMap(grid=raster.grid._struct, metres=both_ways))


@dataclass(frozen=True, eq=False)
class Surface:
    """`terrain` is above the sea, and `buildings` are above the terrain, each on its own grid.

    Beyond the terrain's grid the ground keeps the height of its edge, and without terrain it is at 0. Nothing beyond
    a grid is an obstacle.
    """

    terrain: Raster | None = None
    buildings: Raster | None = None
    earth_radius_m: float = EARTH_RADIUS_M

    def __reduce__(self) -> tuple[Any, ...]:
        return Surface, (self.terrain, self.buildings, self.earth_radius_m)  # without the kernels' larger copies

    @property
    def rasters(self) -> dict[str, Raster]:
        """Those that were given, by name."""
        return {name: own for name, own in (("terrain", self.terrain), ("buildings", self.buildings)) if own}

    @cached_property
    def _ground(self) -> Resident[jobs.HeightMap]:
        return _height_map(self.terrain)

    @cached_property
    def _roofs(self) -> Resident[jobs.HeightMap]:
        if self.buildings is None or self.terrain is None:
            return _height_map(self.buildings)
        grid, roofs = self.buildings.grid, self.buildings.heights_m.astype(np.float32)
        for row, y in zip(roofs, grid.y, strict=True):  # all centres at once would take ten times the memory
            row += self.ground_m(np.column_stack([grid.x, np.full(len(row), y)]))
        return _height_map(Raster(roofs, grid))

    def _ground_under(self, backend: Backend, xy: Array) -> Array:
        """`xy` is checked on the way."""
        out, bad_row = backend.xp.empty(len(xy)), backend.xp.full(1, len(xy))
        ground, limit = self._ground.on(backend), inputs.MAX_POSITION_M
        backend.run(
            jobs.GroundHeights(xy=xy, count=len(xy), ground=ground, position_limit=limit, out=out, bad_row=bad_row)
        )
        if (row := int(bad_row[0])) < len(xy):
            inputs.refuse_row(backend, row, xy)
        return out

    def ground_m(self, xy: ArrayLike) -> Array:
        """The ground's height at each of `xy` [n, 2], or at one [2], bilinear between the terrain's cells."""
        with backend_for(xy) as backend:
            return backend.give(self._ground_under(backend, inputs.positions(backend, _rows(xy))))

    def diffraction_db(
        self,
        antenna: tuple[float, float, float],
        xy: ArrayLike,
        frequency_mhz: float,
        receiver_height_m: float = RECEIVER_HEIGHT_M,
        device: str | None = None,
    ) -> Array:
        """Bullington's loss from an antenna at (x, y, height above the ground) to each of `xy` [n, 2]."""
        x, y, height_m = antenna
        antenna_m = self.ground_m([x, y])[0] + number("the antenna's height", height_m, 0, _MOST_HEIGHT_M)
        with backend_for(xy, device=device) as backend:
            xy = inputs.positions(backend, _rows(xy))
            out = backend.xp.empty(len(xy))
            backend.run(
                jobs.Bullington(
                    xy=xy,
                    ground_m=self._ground_under(backend, xy),
                    count=len(xy),
                    ground=self._ground.on(backend),
                    roofs=self._roofs.on(backend),
                    x=x,
                    y=y,
                    antenna_m=antenna_m,
                    receiver_m=number("receiver_height_m", receiver_height_m, 0, _MOST_HEIGHT_M),
                    clear_m=_OWN_ROOF_M,
                    wavelength_m=_LIGHT_M_MHZ / positive("frequency_mhz", frequency_mhz),
                    earth_radius_m=self.earth_radius_m,
                    out=out,
                )
            )
            return backend.give(out)


def _rows(xy: Any) -> Any:
    return [xy] if np.shape(xy) == (2,) else xy
