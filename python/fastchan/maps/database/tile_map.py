"""The served level of one network on one floor, as tiles. It needs no pandas, so that one look-up is quick."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan.maps.database.answer import Answer, answer_of, check_metres, positions_of
from fastchan.maps.database.tile_index import Found, TileIndex
from fastchan.maps.database.tiles import Planes, Tiles
from fastchan.maps.model.recipe import Recipe

LEVEL, SPREAD, SERVER, SERVICE = range(4)  # the planes; the last is the share of passes that had service
GAP, COUNT = SERVER, SERVICE  # in their place a layer has the distance to its samples, and its records in the cell


class Readable(Protocol):
    ids: NDArray[np.object_]

    def look_up(self, xy: Any) -> Found: ...


def is_hole(layer: Planes, served: Planes) -> NDArray[np.bool_]:
    """No transmitter reaches where the network does not."""
    return (served[..., LEVEL] == -np.inf) & ~np.isnan(layer[..., LEVEL])


@dataclass(frozen=True, eq=False)
class TileMap:
    tiles: Tiles
    servers: list[str]

    @cached_property
    def index(self) -> TileIndex:
        return TileIndex(self.tiles, self.servers)

    @cached_property
    def has_holes(self) -> bool:
        return bool((self.tiles.flat[:, LEVEL] == -np.inf).any())

    def look_up(self, xy: Any, layers: Readable | None = None) -> Found:
        """The served level, or that of `layers` with its holes."""
        value, std, best = (layers or self.index).look_up(xy)
        if layers is not None and self.has_holes:
            hole = is_hole(value[:, None], self.index.look_up(xy)[0][:, None])
            value[hole], std[hole], best[hole] = -np.inf, np.nan, -1
        return value, std, best

    def query(
        self,
        xy: ArrayLike | None = None,
        *,
        lat: ArrayLike | None = None,
        lon: ArrayLike | None = None,
        layers: Readable | None = None,
    ) -> Answer:
        value, std, best = self.look_up(positions_of(xy, lat, lon, self.tiles.recipe.crs), layers)
        check_metres(xy, value, self.tiles)
        return answer_of(self.tiles.recipe.scale, value, std, (layers or self.index).ids.take(best))

    def rendered(self, layers: Readable, recipe: Recipe, keys: NDArray[np.int64]) -> Tiles:
        """What `look_up` gives for `layers` in every cell of some tiles, with the planes of a served level."""
        tiles = Tiles.blank(recipe, keys)
        for centers, planes in tiles.batches():
            planes[:, LEVEL], planes[:, SPREAD], planes[:, SERVER] = self.look_up(centers, layers)
            planes[:, SERVICE] = planes[:, LEVEL] != -np.inf
        return tiles
