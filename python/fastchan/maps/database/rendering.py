"""Filling tiles from a model's fields."""

import json
import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._arrays import Vector
from fastchan._threads import side_by_side
from fastchan.maps.database.layer_set import FittedLayer
from fastchan.maps.database.tile_map import COUNT, LEVEL, SPREAD
from fastchan.maps.database.tiles import SIDE, Planes, Tiles, check_size, corners_of, keys_of
from fastchan.maps.model.layers import Field, Transmitter
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial.nearest import NearestSampleDistance

_FARTHEST_CELL = 2**30
_FILLED_TILES = 64  # at a time, whose arrays stay in the cache


class Ground:
    """The cells that hold `xy`, and those within `reach_m` of them."""

    def __init__(self, recipe: Recipe, xy: Vector, reach_m: float) -> None:
        check_size(np.pi * (reach_m / recipe.resolution) ** 2, recipe)
        if abs(cells := recipe.cells_of(xy)).max() > _FARTHEST_CELL:
            raise ValueError(f"positions lie too far from the origin for cells of {recipe.resolution:g} m")
        keys = np.sort((cells[:, 1] + _FARTHEST_CELL) << 32 | cells[:, 0] + _FARTHEST_CELL)
        keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
        self._cells = np.array([keys & 0xFFFFFFFF, keys >> 32]).T - _FARTHEST_CELL
        self._recipe, self._reach_m, self._centers = recipe, reach_m, recipe.centers(self._cells)
        self._gaps_to = NearestSampleDistance(self._centers)

    def tile_keys(self) -> NDArray[np.int64]:
        recipe, half = self._recipe, (SIDE - 1) / 2
        keys, margin = np.unique(keys_of(self._cells)), math.ceil(self._reach_m / recipe.resolution / SIDE)
        for shift in 0, 32:
            check_size(len(keys) * SIDE**2, recipe)
            keys = np.unique(keys[:, None] + (np.arange(-margin, margin + 1) << shift))
        middles = recipe.centers(corners_of(keys) + half)
        return keys[self._gaps_to(middles) <= self._reach_m + math.sqrt(2) * half * recipe.resolution]

    def fill(self, planes: Planes, centers: Vector, field: Field) -> None:
        """Those of the cells [n, 4] that it reaches. None is surer than the nearest cell that was measured."""
        nearest = self._gaps_to.nearest(centers)
        gaps = np.sqrt(sum(axis**2 for axis in (self._centers.take(nearest, axis=0) - centers).T))
        if not len(rows := np.flatnonzero((gaps <= self._reach_m * (1 + 1e-9)) & self._recipe.inside(centers))):
            return
        nearest, gaps, place = nearest[rows], gaps[rows], np.full(len(self._centers), -1, np.int32)
        place[nearest[gaps == 0]] = np.flatnonzero(gaps == 0)
        others = np.unique(nearest[place[nearest] < 0])
        place[others] = len(rows) + np.arange(len(others))
        found = field.planes(np.vstack([centers.take(rows, axis=0), self._centers[others]]), np.r_[gaps, 0 * others])
        for plane, values in enumerate(found):
            own = values[: len(rows)]
            planes[rows, plane] = (
                np.where(values[place[nearest]] > own, values[place[nearest]], own) if plane == SPREAD else own
            )


def render(recipe: Recipe, field: Field, only: NDArray[np.int64] | None = None) -> Tiles:
    """The tiles that a field reaches; or of them, `only` some."""
    ground = Ground(recipe, field.ground, field.reach_m)
    tiles = Tiles.blank(recipe, ground.tile_keys() if only is None else np.intersect1d(ground.tile_keys(), only))

    def fill(first: int) -> None:
        centers, planes = tiles.batch(first, _FILLED_TILES)
        ground.fill(planes, centers, field)

    list(side_by_side(fill, range(0, len(tiles.keys), _FILLED_TILES)))
    return tiles.trimmed()


def planes_at(recipe: Recipe, fields: Sequence[Field], xy: Vector) -> Planes:
    """What the fields' tiles would hold at `xy`, without the rest of the map."""
    planes = np.full((len(xy), 4), np.nan, np.float32)
    for field in reversed(fields):
        Ground(recipe, field.ground, field.reach_m).fill(planes, recipe.centers(recipe.cells_of(xy)), field)
    return planes


def render_layer(recipe: Recipe, parts: Sequence[Transmitter], joints: Sequence[Any] = ()) -> FittedLayer:
    """From a transmitter in each of its regions, with the region's joint model if it has a site there."""
    fields = [own.sited_field(joint) if joint else own.field() for own, joint in zip_longest(parts, joints)]
    tiles = Tiles.stacked([render(recipe, field) for field in fields])
    if len(tiles.keys):
        cells = tiles.locate(recipe.cells_of(np.vstack([own.rows[["x", "y"]] for own in parts])))
        counts = np.bincount(cells[cells >= 0], minlength=len(tiles.flat))
        tiles.flat[:, COUNT] = np.where(np.isnan(tiles.flat[:, LEVEL]), np.nan, counts)
    return FittedLayer(tiles, json.loads(json.dumps(fields[0].description)))
