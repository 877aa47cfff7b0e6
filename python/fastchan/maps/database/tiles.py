"""A map stored only where something is known, so that a long route or two distant cities keep fine cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial import inputs

Cells = NDArray[np.int64]  # [n, 2]: column and row, counted from the origin
Planes = NDArray[np.float32]  # [..., 4]; the first is the level, NaN where unknown

SIDE = 32  # as in the BestServer kernel
MAX_TILED_CELLS = 2**27
_ZERO = 2**31 // SIDE  # keeps a key's halves positive
_BATCH_TILES = 512
_INSIDE = np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE))).reshape(2, -1)


def keys_of(cells: Cells) -> NDArray[np.int64]:
    tiles = cells // SIDE + _ZERO
    return tiles[:, 1] << 32 | tiles[:, 0]


def corners_of(keys: NDArray[np.int64]) -> Cells:
    return (np.column_stack([keys & 0xFFFFFFFF, keys >> 32]) - _ZERO) * SIDE


def check_size(cells: float, recipe: Recipe) -> None:
    if cells > MAX_TILED_CELLS:
        raise ValueError(
            f"the maps would hold {cells:.3g} cells or more, past the limit of {MAX_TILED_CELLS:,}: "
            f"use a coarser resolution than {recipe.resolution:g} m, or look for stray positions"
        )


@dataclass(frozen=True, eq=False)
class Tiles:
    recipe: Recipe
    keys: NDArray[np.int64]  # sorted
    planes: Planes  # [tile, y, x, 4]
    known_plane: int = 0  # NaN where nothing is known

    @classmethod
    def blank(cls, recipe: Recipe, keys: NDArray[np.int64]) -> "Tiles":
        check_size(len(keys) * SIDE**2, recipe)
        return cls(recipe, keys, np.full((len(keys), SIDE, SIDE, 4), np.nan, np.float32))

    @classmethod
    def stacked(cls, parts: "list[Tiles]") -> "Tiles":
        """Each cell from the first of the parts that knows it."""
        if len(parts) == 1:
            return parts[0]
        tiles = cls.blank(parts[0].recipe, np.unique(np.concatenate([part.keys for part in parts])))
        for part in reversed(parts):
            own = np.searchsorted(tiles.keys, part.keys)
            tiles.planes[own] = np.where(np.isnan(part.planes[..., :1]), tiles.planes[own], part.planes)
        return tiles

    @classmethod
    def of_cells(cls, recipe: Recipe, cells: Cells, planes: Planes) -> "Tiles":
        tiles = cls.blank(recipe, np.unique(keys_of(cells)))
        tiles.flat[tiles.locate(cells)] = planes
        return tiles

    @property
    def flat(self) -> Planes:
        return self.planes.reshape(-1, 4)

    @property
    def corners(self) -> Cells:
        """Each tile's south-west cell."""
        return corners_of(self.keys)

    def batch(self, first: int, size: int) -> tuple[Vector, Planes]:
        """The centres [n, 2] of some tiles' cells, with a view [n, 4] of their planes."""
        cells = (corners_of(self.keys[first : first + size]).T[..., None] + _INSIDE[:, None]).reshape(2, -1).T
        return self.recipe.centers(cells), self.planes[first : first + size].reshape(-1, 4)

    def batches(self, size: int = _BATCH_TILES) -> Iterator[tuple[Vector, Planes]]:
        return (self.batch(first, size) for first in range(0, len(self.keys), size))

    def trimmed(self) -> "Tiles":
        used = ~np.isnan(self.planes[..., 0]).all(axis=(1, 2))
        return self if used.all() else Tiles(self.recipe, self.keys[used], self.planes[used])

    @cached_property
    def boxes(self) -> tuple[Cells, Cells]:
        """For each tile, the first and the last column and row that hold something."""
        known = ~np.isnan(self.planes[..., self.known_plane])
        used = np.stack([known.any(axis=1), known.any(axis=2)], axis=1)
        return self.corners + used.argmax(axis=2), self.corners + SIDE - 1 - used[..., ::-1].argmax(axis=2)

    @property
    def box(self) -> tuple[Cells, Cells]:
        return self.boxes[0].min(axis=0), self.boxes[1].max(axis=0)

    @cached_property
    def extent(self) -> inputs.Box:
        """Around the tiles' south-west corners, in metres."""
        return inputs.Box(*np.concatenate(inputs.corners(self.recipe.centers(self.corners))))

    def locate(self, cells: Cells) -> NDArray[np.intp]:
        """Each cell's row in `flat`, or -1."""
        keys = keys_of(cells)
        tile = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[tile] == keys, (tile * SIDE + cells[:, 1] % SIDE) * SIDE + cells[:, 0] % SIDE, -1)

    def at(self, xy: Vector) -> Planes:
        rows = self.locate(self.recipe.cells_of(xy))
        return np.where(rows[:, None] >= 0, self.flat[rows], np.float32("nan"))

    def dense(self, low: Cells, high: Cells, step: int = 1) -> Planes:
        """[y, x, 4] on `recipe.grid(low, high, step)`."""
        out = np.full((*self.recipe.grid(low, high, step).shape, 4), np.nan, np.float32)
        corners = self.corners
        first, end = (
            -((low - np.maximum(corners, low)) // step),
            (np.minimum(corners + SIDE - 1, high) - low) // step + 1,
        )
        inside = first * step + low - corners
        for tile in np.flatnonzero((end > first).all(axis=1)):
            (left, bottom), (right, top), (x, y) = first[tile], end[tile], inside[tile]
            out[bottom:top, left:right] = self.planes[tile, y::step, x::step][: top - bottom, : right - left]
        return out
