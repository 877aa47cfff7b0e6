"""What a coverage map and a comparison share: tiles of planes, cut into the rectangles that outputs draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.database.tiles import SIDE, Cells, Planes, Tiles
from fastchan.maps.spatial.grid import Grid
from fastchan.maps.spatial.regions import find_regions
from fastchan.maps.survey.keys import MapKey

if TYPE_CHECKING:
    from fastchan.maps.analysis.classes import Classes

_LEAST_GAP_M = 500.0
_MOST_REGIONS_SHARE = 0.05  # of the square around them all; regions that fill more are drawn as one


class Window(NamedTuple):
    """A rectangle of a map, with its planes [y, x, 4]."""

    grid: Grid
    planes: Planes


class Band(NamedTuple):
    """Of a raster."""

    name: str
    unit: str
    values: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Sheet:
    tiles: Tiles
    key: MapKey
    crs: str | None
    unit: str
    name: str  # of the quantity, such as "RSRP"; "" for a level that its log did not name
    threshold_db: float

    @cached_property
    def regions(self) -> list[tuple[Cells, Cells]]:
        """The first and last cell of each part that lies far from the others, widest first; mostly there is one."""
        low, high = self.tiles.boxes
        recipe, span = self.tiles.recipe, np.max(high.max(axis=0) - low.min(axis=0)) + 1.0
        region = find_regions(recipe.centers(low), max(_LEAST_GAP_M, recipe.resolution * max(3 * SIDE, span / 50)))
        boxes = [(low[region == own].min(axis=0), high[region == own].max(axis=0)) for own in range(region.max() + 1)]
        filled = sum((np.max(last - first) + 1.0) ** 2 for first, last in boxes)
        return boxes if filled < _MOST_REGIONS_SHARE * span**2 else [self.tiles.box]

    def _window(self, low: Cells, high: Cells, most_side: int) -> Window:
        """From cell `low` to cell `high`, thinned to at most `most_side` cells a side."""
        step = int(np.max(high - low)) // most_side + 1
        return Window(self.tiles.recipe.grid(low, high, step), self.tiles.dense(low, high, step))

    @property
    def better(self) -> str:
        return self.tiles.recipe.scale.quantity.better

    @property
    def heading(self) -> str:
        return self.key.heading

    @property
    def classes(self) -> "Classes":
        """Of the first band."""
        raise NotImplementedError

    def _bands(self, planes: Planes) -> list[Band]:
        raise NotImplementedError

    @property
    def tags(self) -> dict[str, Any]:
        return {"threshold_db": self.threshold_db}
