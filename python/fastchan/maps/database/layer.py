"""One transmitter's map: from its records to a level and a spread in every cell they say something about."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.spatial.grid import Grid

MIN_CELLS = 5
MAX_LAYER_CELLS = 2**25
_LEAST_WEIGHT = 1e-4
_BATCH_CELLS = 2**20


@dataclass(frozen=True)
class Recipe:
    """What a database fixes at its first build. Cell centres lie at `origin` plus multiples of `resolution`."""

    resolution: float
    origin: tuple[float, float] = (0.0, 0.0)
    model: str = "auto"
    refine: bool = False
    positions: dict[str, tuple[float, ...]] = field(default_factory=dict)  # of transmitters, by cell_id

    def cells_of(self, xy: NDArray[np.float64]) -> NDArray[np.int64]:
        """Each position's (column, row), counted from the origin."""
        return np.floor((xy - self.origin) / self.resolution + 0.5).astype(np.int64)

    def grid(self, low: Any, high: Any) -> Grid:
        """The grid from cell `low` to cell `high`, each a (column, row)."""
        columns, rows = (np.subtract(high, low) + 1).tolist()
        x_min, y_min = np.multiply(low, self.resolution) + self.origin
        return Grid(x_min, y_min, self.resolution, (rows, columns))

    def estimator(self, cell_id: str, device: str | None = None) -> Any:
        from fastchan.maps.estimators.auto.auto import Auto
        from fastchan.maps.estimators.mmse import MMSE

        if self.model == "mmse":
            return MMSE(transmitter=self.positions.get(cell_id), device=device)
        return Auto(self.resolution, self.refine, self.positions.get(cell_id), device=device)


@dataclass(frozen=True, eq=False)
class Layer:
    """Arrays are [y, x] on `grid`; `value_db` and `std_db` are NaN where the records say nothing."""

    grid: Grid
    value_db: NDArray[np.float32]
    std_db: NDArray[np.float32]
    count: NDArray[np.int32]  # records in each cell
    model: dict[str, Any]

    def to_xarray(self) -> Any:
        import xarray

        arrays = {name: (("y", "x"), getattr(self, name)) for name in ("value_db", "std_db", "count")}
        return xarray.Dataset(arrays, {"x": self.grid.x, "y": self.grid.y})


class CellMeans(NamedTuple):
    """One sample a cell, at its records' centroid, so that a receiver standing still counts once."""

    cells: NDArray[np.int64]
    xy: NDArray[np.float64]
    values: NDArray[np.float64]
    weights: NDArray[np.float64] | None  # that of each cell's newest record; None if all are equal
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, records: NDArray[np.float64], recipe: Recipe) -> "CellMeans":
        """From rows of (x, y, value, weight), whose order does not matter."""
        cells = recipe.cells_of(records[:, :2])
        order = np.lexsort((*records.T, *cells.T))
        records, cells = records[order], cells[order]
        starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)])
        weights = np.maximum(records[:, 3] / max(records[:, 3].max(), 1e-300), 1e-300)
        means = np.add.reduceat(records[:, :3] * weights[:, None], starts) / np.add.reduceat(weights, starts)[:, None]
        newest = np.maximum.reduceat(weights, starts).clip(_LEAST_WEIGHT)
        counts = np.diff(np.r_[starts, len(records)])
        return cls(cells[starts], means[:, :2], means[:, 2], None if (newest == 1).all() else newest, counts)


def _reach(model: Any, xy: NDArray[np.float64], resolution: float) -> float:
    """How far from a sample the map says more than its prior.

    That is until the correlation falls to 0.3, which explains a tenth of the variance. A range beyond a
    tenth of the survey's diagonal cannot be told from a trend, and is not trusted.
    """
    from fastchan.maps.spatial.resolution import spacing

    diagonal = math.hypot(*np.ptp(np.quantile(xy, [0.005, 0.995], axis=0, method="nearest"), axis=0))
    return max(
        min(1.2 * model.shadowing_.distance_m, diagonal / 10), min(3 * spacing(xy), diagonal / 4), 1.5 * resolution
    )


def fit_layer(cell_id: str, records: NDArray[np.float64], recipe: Recipe, device: str | None = None) -> Layer | None:
    """The layer for rows of (x, y, value, weight); None if they fall in too few cells."""
    from scipy import ndimage

    means = CellMeans.of(records, recipe)
    if len(means.cells) < MIN_CELLS:
        return None
    low, high = means.cells.min(axis=0), means.cells.max(axis=0)
    if np.prod(high - low + 1.0) > MAX_LAYER_CELLS:
        columns, rows = high - low + 1
        raise ValueError(
            f"transmitter {cell_id} spans {rows:,} x {columns:,} cells, past the limit of {MAX_LAYER_CELLS:,}: "
            f"use a coarser resolution than {recipe.resolution:g} m, or look for stray positions"
        )
    model = recipe.estimator(cell_id, device).fit(means.xy, means.values, means.weights)
    reach = _reach(model, means.xy, recipe.resolution)
    margin = int(reach / recipe.resolution)
    grid = recipe.grid(low - margin, high + margin)
    count = np.zeros(grid.shape, np.int32)
    count[tuple((means.cells - low + margin).T[::-1])] = means.counts
    near = np.flatnonzero(ndimage.distance_transform_edt(count == 0) <= reach / recipe.resolution)
    out = np.full((2, grid.size), np.nan, np.float32)
    for start in range(0, len(near), _BATCH_CELLS):
        rows, columns = np.divmod(cells := near[start : start + _BATCH_CELLS], grid.shape[1])
        out[:, cells] = model.predict(np.column_stack([grid.x[columns], grid.y[rows]]), return_std=True)
    description = {
        "choice": getattr(model, "choice_", {"exponential": 1.0}),
        "shadowing": asdict(model.shadowing_),
        "trend": asdict(model.trend_) | {"transmitter": list(model.trend_.transmitter or ())},
        "reach_m": reach,
    }
    value_db, std_db = out.reshape(2, *grid.shape)
    return Layer(grid, value_db, std_db, count, description)
