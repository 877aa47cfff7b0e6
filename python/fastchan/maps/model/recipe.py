"""What a database fixes at its first build."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.model.scale import Scale
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.sites import Site
from fastchan.maps.spatial.surface import Raster, Surface


@dataclass(frozen=True)
class Recipe:
    """Cell centres lie at `origin` plus multiples of `resolution`."""

    resolution: float
    origin: tuple[float, float] = (0.0, 0.0)
    model: str = "auto"
    refine: bool = False
    positions: dict[str, tuple[float, ...]] = field(default_factory=dict)  # of transmitters, by cell_id
    network: tuple[str, str] = ("", "")  # the technology and operator that answer by default
    floor: str = ""
    phone: str = ""  # whose readings the maps stand for
    sites: tuple[tuple[str, Site], ...] = ()  # by the ids that their list gives them
    surface: Surface | None = None
    scale: Scale = field(default_factory=Scale)
    area: str | None = None  # WKT; the maps end at its edge
    crs: str | None = None
    unit: str = "dB"
    layer_resolution: float | None = None  # where the layers are too many for the served map's cells

    @property
    def of_layers(self) -> "Recipe":
        return self if self.layer_resolution is None else replace(self, resolution=self.layer_resolution)

    @property
    def heights(self) -> dict[str, Raster]:
        """Those of "terrain" and "buildings" that were given."""
        return {} if self.surface is None else self.surface.rasters

    def road_m(self, step_m: float) -> float:
        """Samples this close are of the same ground: a road's lanes and pavements, with the error of GPS."""
        return max(3 * step_m, 30.0 * (self.crs is not None))

    def cells_of(self, xy: NDArray[np.float64]) -> NDArray[np.int64]:
        """Each position's (column, row), counted from the origin."""
        # NumPy is slow to broadcast along rows of two, and several times as fast a column at a time.
        columns = [(xy[..., axis] - self.origin[axis]) / self.resolution + 0.5 for axis in (0, 1)]
        return np.floor(columns).astype(np.int64).T

    def centers(self, cells: Any) -> NDArray[np.float64]:
        centers = np.multiply(cells, self.resolution, dtype=float, order="C")
        for axis in 0, 1:
            centers[..., axis] += self.origin[axis]
        return centers

    def grid(self, low: Any, high: Any, step: int = 1) -> Grid:
        """The grid from cell `low` to cell `high`, each a (column, row), of every `step`-th cell."""
        columns, rows = (np.subtract(high, low) // step + 1).tolist()
        x_min, y_min = self.centers(low).tolist()
        return Grid(x_min, y_min, step * self.resolution, (rows, columns))

    def inside(self, xy: NDArray[np.float64]) -> NDArray[np.bool_] | bool:
        if self.area is None:
            return True
        import shapely

        return shapely.intersects_xy(shapely.from_wkt(self.area), *xy.T)

    def estimator(self, cell_id: str, device: str | None = None) -> Any:
        from fastchan.maps.estimators.auto.auto import Auto
        from fastchan.maps.estimators.mmse import MMSE

        if self.model == "mmse":
            return MMSE(transmitter=self.positions.get(cell_id), device=device)
        return Auto(self.resolution, self.refine, self.positions.get(cell_id), device=device)

    def asks_for_estimator(self, cell_id: str) -> bool:
        return self.model == "mmse" or self.refine or cell_id in self.positions
