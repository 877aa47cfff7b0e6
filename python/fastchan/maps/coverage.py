"""The best server over a whole area, as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan._checks import number
from fastchan.maps.database import ChannelDatabase
from fastchan.maps.grid import Grid

MAX_CELLS = 2**26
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
        if np.prod(high - low, dtype=float) > MAX_CELLS:
            raise ValueError(
                f"the transmitters span {high[1] - low[1]:,} x {high[0] - low[0]:,} cells, past the limit of "
                f"{MAX_CELLS:,} for one picture: choose some of them, or a coarser resolution"
            )
        grid = recipe.grid(low, high - 1)
        value, std = np.full((2, *grid.shape), np.nan, np.float32)
        best, sampled = np.full(grid.shape, -1, np.int32), np.zeros(grid.shape, bool)
        for index, (layer, (column, row)) in enumerate(zip(layers, corners - low, strict=True)):
            place = np.s_[row : row + layer.grid.shape[0], column : column + layer.grid.shape[1]]
            wins = ~np.isnan(layer.value_db) & ~(layer.value_db <= value[place])
            for whole, part in (value, layer.value_db), (std, layer.std_db), (best, index):
                np.copyto(whole[place], part, where=wins)
            sampled[place] |= layer.count > 0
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
