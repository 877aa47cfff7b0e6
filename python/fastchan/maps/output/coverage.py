"""The best server over a whole area, as arrays."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan._checks import number
from fastchan.maps.database.database import ChannelDatabase
from fastchan.maps.spatial.grid import Grid

MAX_CELLS = 2**25
_BATCH_CELLS = 2**20
DEFAULT_THRESHOLD_DBM = -110.0


@dataclass(frozen=True, eq=False)
class Coverage:
    """Arrays are [y, x] on `grid`, NaN where nothing is known. `best` indexes `cell_ids`, and is -1 there."""

    grid: Grid
    value_db: NDArray[np.float32]
    std_db: NDArray[np.float32]
    best: NDArray[np.int32]
    sampled: NDArray[np.bool_]
    cell_ids: list[str]
    threshold_db: float
    crs: str | None
    unit: str

    @classmethod
    def of(cls, database: ChannelDatabase, threshold_db: float | None = None, **selection: Any) -> "Coverage":
        """The transmitters are those of `database.select(**selection)`.

        The threshold defaults to -110 for levels in dBm, and to the records' median for uncalibrated dB.
        """
        names, recipe = database.select(**selection), database.recipe
        if not names:
            raise ValueError("none of the chosen transmitters has enough samples to be mapped in this network")
        layers = [database.layers[name] for name in names]
        corners = recipe.cells_of(np.array([(layer.grid.x_min, layer.grid.y_min) for layer in layers]))
        low, high = corners.min(axis=0), (corners + [layer.grid.shape[::-1] for layer in layers]).max(axis=0)
        step = math.ceil(math.sqrt(np.prod(high - low, dtype=float) / MAX_CELLS))
        fine = recipe.grid(low, low)
        columns, rows = (-((low - high) // step)).tolist()
        grid = Grid(fine.x_min, fine.y_min, step * fine.resolution, (rows, columns))
        if step > 1:
            warnings.warn(
                f"the transmitters span too much for {fine.resolution:g} m cells in one raster, so it has "
                f"{grid.resolution:g} m: choose some of them for full detail",
                stacklevel=2,
            )
        (value, std), best = np.empty((2, *grid.shape), np.float32), np.empty(grid.shape, np.int32)
        table, band = database.atlas.table(names), max(1, _BATCH_CELLS // columns)
        for part in (slice(row, row + band) for row in range(0, rows, band)):
            xy = np.stack(np.broadcast_arrays(grid.x, grid.y[part, None]), axis=-1).reshape(-1, 2)
            value[part], std[part], best[part] = (
                found.reshape(-1, columns) for found in database.atlas.best(xy, table)
            )
        sampled = np.zeros(grid.shape, bool)
        for layer, corner in zip(layers, corners - low, strict=True):
            sampled[tuple(((np.argwhere(layer.count) + corner[::-1]) // step).T)] = True
        if threshold_db is None:
            own = database.records.loc[database.records["cell_id"].isin(names), "value_db"]
            threshold_db = DEFAULT_THRESHOLD_DBM if database.unit == "dBm" else round(float(own.median()))
        return cls(
            grid, value, std, best, sampled, names, number("threshold", threshold_db), database.crs, database.unit
        )

    @property
    def probability(self) -> NDArray[np.float32]:
        """That a measurement of the best server exceeds the threshold."""
        return special.ndtr((self.value_db - self.threshold_db) / np.maximum(self.std_db, np.float32(1e-9)))
