"""Cutting one transmitter's grid into tiles, each with a halo that is sure to hold its neighbours."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.nearest import NearestSampleDistance

_MOST_SUBSAMPLED = 1024  # positions a tile; more make the halos tighter
_PROBES = 33  # along a tile's side


@dataclass(frozen=True)
class Tiling:
    """Tiles of `side` cells, numbered row by row."""

    grid: Grid
    side: int

    @property
    def shape(self) -> tuple[int, int]:
        return math.ceil(self.grid.shape[0] / self.side), math.ceil(self.grid.shape[1] / self.side)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def centers(self, tile: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The x of the tile's columns and the y of its rows."""
        row, column = (self.side * index for index in divmod(tile, self.shape[1]))
        return self.grid.x[column : column + self.side], self.grid.y[row : row + self.side]

    def _index(self, position: Any, axis: int) -> Any:
        start = (self.grid.y_min, self.grid.x_min)[axis]
        return np.clip((position - start) / (self.side * self.grid.resolution), 0, self.shape[axis] - 1).astype(int)

    def home(self, xy: NDArray[np.float64]) -> NDArray[np.int64]:
        return self._index(xy[:, 1], 0) * self.shape[1] + self._index(xy[:, 0], 1)

    def halo_subsample(self, xy: NDArray[np.float64], k: int, share: float = 1.0) -> NDArray[np.float64]:
        """About `share` of each tile's distinct positions, but at least 2k, and a bounded number. A hash picks them."""
        bits = np.ascontiguousarray(xy + 0.0).view(np.uint64)
        mixed = bits[:, 0] * np.uint64(0x9E3779B97F4A7C15)
        mixed = ((mixed ^ mixed >> np.uint64(31)) + bits[:, 1]) * np.uint64(0xBF58476D1CE4E5B9)
        home = self.home(xy)
        rows = np.unique(home.astype(np.uint64) << np.uint64(40) | mixed >> np.uint64(24), return_index=True)[1]
        counts = np.bincount(home[rows])
        ends = counts.cumsum() - counts + np.maximum(np.minimum(share * counts, _MOST_SUBSAMPLED), 2 * k)
        return xy[rows[np.arange(len(rows)) < ends[home[rows]]]]

    def halos(self, subsample: NDArray[np.float64], k: int, stretch: float) -> NDArray[np.float64]:
        """Each tile's box (west, south, east, north), grown until it holds k of the subsample around every cell.

        The k-th nearest record is never further than the k-th nearest of the subsample, and that distance changes
        no faster than the position does, so a few probes bound it for the whole tile.
        """
        if len(subsample) < k:
            return np.tile([-np.inf, -np.inf, np.inf, np.inf], (len(self), 1))
        gaps, boxes = NearestSampleDistance(subsample), np.empty((len(self), 4))
        for tile in range(len(self)):
            x, y = (np.linspace(axis[0], axis[-1], _PROBES) for axis in self.centers(tile))
            probes, slack = (
                np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2),
                math.hypot(x[1] - x[0], y[1] - y[0]) / 2,
            )
            radius = ((gaps(probes, k - 1) + slack) * stretch * (1 + 1e-6) + slack + 1e-6)[:, None]
            boxes[tile] = *(probes - radius).min(axis=0), *(probes + radius).max(axis=0)
        return boxes

    def destinations(self, xy: NDArray[np.float64], boxes: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Pairs (row, tile) for every record in every halo."""
        order = np.argsort(self.home(xy), kind="stable")
        rows, tiles = [], []
        for group in np.split(order, np.flatnonzero(np.diff(self.home(xy[order]))) + 1):
            x, y = xy[group].T.copy()
            overlap = (boxes[:, :2] <= (x.max(), y.max())).all(axis=1) & (boxes[:, 2:] >= (x.min(), y.min())).all(
                axis=1
            )
            for tile in np.flatnonzero(overlap):
                west, south, east, north = boxes[tile]
                rows.append(group[(x >= west) & (x <= east) & (y >= south) & (y <= north)])
                tiles.append(np.full(len(rows[-1]), tile))
        return np.concatenate([np.empty(0, int), *rows]), np.concatenate([np.empty(0, int), *tiles])
