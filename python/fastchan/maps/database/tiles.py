"""A map stored only where something is known, so that a long route or two distant cities keep fine cells."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan._threads import side_by_side
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.nearest import NearestSampleDistance

Cells = NDArray[np.int64]  # [n, 2]: column and row, counted from the origin
Planes = NDArray[np.float32]  # [..., 4]; the first is the level, NaN where unknown

Evaluate = Callable[[Vector, Vector], Sequence[Vector]]  # cells' planes, from their centres and gaps to a sampled cell
SIDE = 32  # as in the BestServer kernel
MAX_TILED_CELLS = 2**27
_ZERO = 2**31 // SIDE  # keeps a key's halves positive
_FARTHEST_CELL = 2**30
_BATCH_TILES = 512
_FILLED_TILES = 64  # at a time, whose arrays stay in the cache
_INSIDE = np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE))).reshape(2, -1)


def keys_of(cells: Cells) -> NDArray[np.int64]:
    tiles = cells // SIDE + _ZERO
    return tiles[:, 1] << 32 | tiles[:, 0]


def _corners(keys: NDArray[np.int64]) -> Cells:
    return (np.column_stack([keys & 0xFFFFFFFF, keys >> 32]) - _ZERO) * SIDE


def check_size(cells: float, recipe: Recipe) -> None:
    if cells > MAX_TILED_CELLS:
        raise ValueError(
            f"the maps would hold {cells:.3g} cells or more, past the limit of {MAX_TILED_CELLS:,}: "
            f"use a coarser resolution than {recipe.resolution:g} m, or look for stray positions"
        )


def _parts(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


class Ground:
    """The cells that hold `xy`, and those within `reach_m` of them."""

    def __init__(self, recipe: Recipe, xy: Vector, reach_m: float) -> None:
        if abs(cells := recipe.cells_of(xy)).max() > _FARTHEST_CELL:
            raise ValueError(f"positions lie too far from the origin for cells of {recipe.resolution:g} m")
        keys = np.sort((cells[:, 1] + _FARTHEST_CELL) << 32 | cells[:, 0] + _FARTHEST_CELL)
        keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
        self._cells = np.array([keys & 0xFFFFFFFF, keys >> 32]).T - _FARTHEST_CELL
        self._recipe, self._reach_m, self._gaps_to = recipe, reach_m, NearestSampleDistance(recipe.centers(self._cells))

    def tile_keys(self) -> NDArray[np.int64]:
        recipe, half = self._recipe, (SIDE - 1) / 2
        keys, margin = np.unique(keys_of(self._cells)), math.ceil(self._reach_m / recipe.resolution / SIDE)
        for shift in 0, 32:
            check_size(len(keys) * SIDE**2, recipe)
            keys = np.unique(keys[:, None] + (np.arange(-margin, margin + 1) << shift))
        middles = recipe.centers(_corners(keys) + half)
        return keys[self._gaps_to(middles) <= self._reach_m + math.sqrt(2) * half * recipe.resolution]

    def reached(self, centers: Vector) -> tuple[NDArray[np.intp], Vector]:
        """The rows of the cells that it reaches, and their gaps."""
        gaps = self._gaps_to(centers)
        rows = np.flatnonzero((gaps <= self._reach_m * (1 + 1e-9)) & self._recipe.inside(centers))
        return rows, gaps[rows]

    def fill(self, planes: Planes, rows: NDArray[np.intp], centers: Vector, evaluate: Evaluate) -> None:
        """Those `rows` of `planes` [n, 4] that it reaches."""
        near, gaps = self.reached(centers)
        for plane, values in enumerate(evaluate(centers.take(near, axis=0), gaps) if len(near) else ()):
            planes[rows[near], plane] = values

    def at(self, xy: Vector, evaluate: Evaluate) -> Planes:
        """What `Tiles.around` would hold at `xy`, without the rest of the map."""
        planes = np.full((len(xy), 4), np.nan, np.float32)
        self.fill(planes, np.arange(len(xy)), self._recipe.centers(self._recipe.cells_of(xy)), evaluate)
        return planes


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
    def around(
        cls, recipe: Recipe, xy: Vector, reach_m: float, evaluate: Evaluate, only_near: Vector | None = None
    ) -> "Tiles":
        """The cells within `reach_m` of those that hold `xy`; or of them, those that `only_near` reaches too."""
        check_size(np.pi * (reach_m / recipe.resolution) ** 2, recipe)
        ground = Ground(recipe, xy, reach_m)
        seeds = ground if only_near is None else Ground(recipe, only_near, reach_m)
        tiles = cls.blank(recipe, seeds.tile_keys())
        corners = tiles.corners

        def fill(part: slice) -> None:
            centers, planes = tiles._batch(corners, part)
            rows = np.arange(len(centers)) if seeds is ground else seeds.reached(centers)[0]
            ground.fill(planes, rows, centers if seeds is ground else centers[rows], evaluate)

        list(side_by_side(fill, _parts(len(corners), _FILLED_TILES)))
        return tiles.trimmed()

    def widened(self, keys: NDArray[np.int64]) -> "Tiles":
        """A copy that has these tiles too."""
        tiles = Tiles.blank(self.recipe, np.union1d(self.keys, keys))
        tiles.planes[np.searchsorted(tiles.keys, self.keys)] = self.planes
        return tiles

    def overlay(self, patch: "Tiles") -> None:
        """Take the cells that `patch` knows. Its tiles are all here."""
        own = np.searchsorted(self.keys, patch.keys)
        self.planes[own] = np.where(np.isnan(patch.planes[..., :1]), self.planes[own], patch.planes)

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
        return _corners(self.keys)

    def _batch(self, corners: Cells, part: slice) -> tuple[Vector, Planes]:
        cells = (corners[part].T[..., None] + _INSIDE[:, None]).reshape(2, -1).T
        return self.recipe.centers(cells), self.planes[part].reshape(-1, 4)

    def batches(self, size: int = _BATCH_TILES) -> Iterator[tuple[Vector, Planes]]:
        """The centres [n, 2] of all cells, with a view [n, 4] of their planes."""
        corners = self.corners
        return (self._batch(corners, part) for part in _parts(len(corners), size))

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
