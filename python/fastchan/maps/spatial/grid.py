"""The grid, and averaging records into it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, backend_for
from fastchan._checks import number, positive, whole_number
from fastchan.maps.spatial import inputs


@dataclass(frozen=True)
class Grid:
    """Square cells, indexed [y, x] with row 0 southmost.

    Attributes:
        x_min: The x of the centre of cell [0, 0], in metres.
        y_min: Its y, in metres.
        resolution: The side of a cell, in metres.
        shape: (rows, columns).

    Raises:
        ValueError: A value is not finite or out of range, or there are over 2²⁸ cells.

    Examples:
        >>> maps.Grid(0, 0, 10, (2, 3)).x
        array([ 0., 10., 20.])
    """

    x_min: float
    y_min: float
    resolution: float
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        if np.shape(self.shape) != (2,):
            raise ValueError(f"shape must be (rows, columns), not {self.shape!r}")
        limit = inputs.MAX_POSITION_M
        checked = {
            "x_min": number("x_min", self.x_min, -limit, limit),
            "y_min": number("y_min", self.y_min, -limit, limit),
            "resolution": positive("resolution", self.resolution),
            "shape": tuple(whole_number("shape", size, 1) for size in self.shape),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.size > inputs.MAX_GRID_CELLS:
            raise ValueError(
                f"a grid of {self.shape[0]:.10g} x {self.shape[1]:.10g} cells is past the limit of "
                f"{inputs.MAX_GRID_CELLS:,}: use a coarser resolution than {self.resolution:g} m, "
                "or drop stray positions"
            )

    @classmethod
    def around(cls, xy: ArrayLike, resolution: float) -> Grid:
        """The smallest grid that starts at the least x and y of some positions, and holds them all.

        Args:
            xy: Positions [n, 2], in metres.
            resolution: The side of a cell, in metres.
        """
        with backend_for(xy) as backend:
            xy = inputs.positions(backend, xy)
            if len(xy) == 0:
                raise ValueError("xy is empty: at least one position is needed")
            return cls.covering(inputs.bounds(backend, xy), resolution)

    @classmethod
    def covering(cls, box: inputs.Box, resolution: float) -> Grid:
        resolution = positive("resolution", resolution)
        rows, columns = (
            math.floor(min(span / resolution, 1e30) + 0.5) + 1
            for span in (box.y_max - box.y_min, box.x_max - box.x_min)
        )
        return cls(box.x_min, box.y_min, resolution, (rows, columns))

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def x(self) -> NDArray[np.float64]:
        """The centre of each column."""
        return self.x_min + self.resolution * np.arange(self.shape[1], dtype=float)

    @property
    def y(self) -> NDArray[np.float64]:
        """The centre of each row."""
        return self.y_min + self.resolution * np.arange(self.shape[0], dtype=float)

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The outer edges (west, east, south, north), as `imshow(..., origin="lower")` takes them."""
        west, south = self.x_min - self.resolution / 2, self.y_min - self.resolution / 2
        return west, west + self.shape[1] * self.resolution, south, south + self.shape[0] * self.resolution

    @property
    def _struct(self) -> jobs.Grid:
        """The grid as the kernels take it."""
        height, width = self.shape
        return jobs.Grid(x_min=self.x_min, y_min=self.y_min, resolution=self.resolution, height=height, width=width)

    def centers(self, mask: Any = None) -> NDArray[np.float64]:
        """The positions [n, 2] of all cells, or of those set in `mask` [y, x], row by row."""
        rows, columns = np.nonzero(np.ones(self.shape, bool) if mask is None else mask)
        return np.column_stack([self.x[columns], self.y[rows]])

    def _snapped(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        """The centres [n, 2] of the cells that hold `xy` [n, 2], on the grid's lattice even beyond its edges."""
        origin = np.array([self.x_min, self.y_min])
        return origin + self.resolution * np.floor((xy - origin) / self.resolution + 0.5)

    def locate(self, xy: NDArray[np.float64]) -> NDArray[np.int64]:
        """The flat index of the cell that holds each of `xy` [n, 2], or -1 outside the grid."""
        column = np.floor((xy[:, 0] - self.x_min) / self.resolution + 0.5)
        row = np.floor((xy[:, 1] - self.y_min) / self.resolution + 0.5)
        inside = (column >= 0) & (column < self.shape[1]) & (row >= 0) & (row < self.shape[0])
        return np.where(inside, row * self.shape[1] + column, -1).astype(np.int64)


class Binned(NamedTuple):
    """Records averaged into cells, as `quantize` returns them.

    Attributes:
        mean: The mean [y, x] of each cell's values, in their unit; NaN where it has none.
        count: The records [y, x] in each cell.
        grid: The cells.
    """

    mean: Array
    count: Array
    grid: Grid


def quantize(
    xy: ArrayLike,
    value_db: ArrayLike,
    resolution: float | None = None,
    *,
    grid: Grid | None = None,
    device: str | None = None,
) -> Binned:
    """Average records into square cells, in dB.

    Args:
        xy: Positions [n, 2] in metres, x east and y north.
        value_db: Levels [n], in dB or dBm.
        resolution: The side of a cell in metres, for a grid that just holds the records.
        grid: A grid of your own instead. Records outside it are left out.
        device: "cpu", "cuda" or "cuda:N". By default, where the input is.

    Returns:
        Each cell's mean and count, and the grid.

    Raises:
        ValueError: The shapes differ, a number is not finite, or not exactly one of `resolution` and `grid` is given.

    Examples:
        >>> maps.quantize([[0, 0], [1, 0], [10, 0]], [-80, -90, -70], resolution=10).mean
        array([[-85., -70.]])
    """
    if (resolution is None) == (grid is None):
        raise ValueError("give either resolution or grid")
    with backend_for(xy, value_db, device=device) as backend:
        xp = backend.xp
        xy, values = inputs.records(backend, xy, value_db)
        if grid is None:
            box = inputs.bounds(backend, xy)
            inputs.warn_if_degrees(box)
            grid = Grid.covering(box, positive("resolution", resolution))
        mean, count, bad_row = xp.empty(grid.shape), xp.empty(grid.shape, np.int32), xp.full(1, len(xy))
        backend.run(
            jobs.Quantize(
                xy=xy,
                values=values,
                count=len(xy),
                grid=grid._struct,
                position_limit=inputs.MAX_POSITION_M,
                value_limit=inputs.MAX_VALUE_DB,
                mean=mean,
                counts=count,
                bad_row=bad_row,
            )
        )
        if (row := int(bad_row[0])) < len(xy):
            inputs.refuse_row(backend, row, xy, values)
        return Binned(backend.give(mean), backend.give(count), grid)
