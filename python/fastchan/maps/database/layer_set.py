"""Transmitters' layers, fitted when first used, and the rule for the best of several.

Most phones log only the cell that serves them, so a layer knows nothing of the ground where it lost. A layer
therefore competes only where its samples are about as near as any competitor's: otherwise its guess would
paper over a weak spot that another transmitter's samples show.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastchan._progress import Bar
from fastchan._threads import side_by_side
from fastchan.maps.database.tile_index import Found, TileIndex
from fastchan.maps.database.tile_map import COUNT, TileMap
from fastchan.maps.database.tiles import SIDE, Tiles, check_size
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial.nearest import NearestSampleDistance

_MERGING_SHARE = 0.5  # positions for each cell of the map; merging takes about half as long a cell, in order


class FittedLayer(NamedTuple):
    tiles: Tiles
    model: dict[str, Any]


class LayerSource:
    """A layer, or the call that makes it. `known_model` gives its model without that, where it can."""

    def __init__(
        self,
        fit: FittedLayer | Callable[[], FittedLayer],
        known_model: Callable[[], dict[str, Any] | None] | None = None,
    ) -> None:
        self._fit, self._known_model = fit, known_model

    @property
    def awaits_fit(self) -> bool:
        return callable(self._fit)

    @property
    def fitted(self) -> FittedLayer:
        # Not a cached_property, whose lock in Python 3.11 would let only one layer be fitted at a time.
        if callable(fit := self._fit):
            self._fit, self._known_model = (fit := fit()), None
        return fit

    @property
    def model(self) -> dict[str, Any]:
        known = self._known_model
        return (known and known()) or self.fitted.model

    @cached_property
    def support_m(self) -> float:
        """A distance from the layer's samples that places on its own routes rarely exceed."""
        xy = np.concatenate([centers[planes[:, COUNT] > 0] for centers, planes in self.fitted.tiles.batches()])
        return 1.5 * float(np.quantile(NearestSampleDistance(xy)(xy[:: len(xy) // 2000 + 1], rank=1), 0.95))


def fit_all(layers: Collection[LayerSource]) -> list[Tiles]:
    """Their tiles. Layers are small, so several are fitted side by side."""
    found, cells = [], 0
    with Bar("Mapping transmitters") as bar:
        for tiles in side_by_side(lambda layer: layer.fitted.tiles, layers):
            found.append(tiles)
            check_size(cells := cells + len(tiles.flat), tiles.recipe)
            bar(len(found) / len(layers))
    return found


class LayerSet:
    """Layers in one index."""

    def __init__(self, layers: Mapping[str, LayerSource], recipe: Recipe) -> None:
        parts = [*fit_all(layers.values()), Tiles.blank(recipe, np.empty(0, np.int64))]
        keys = np.concatenate([part.keys for part in parts])
        owners = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part.keys) for part in parts])
        order = np.argsort(keys, kind="stable")
        planes, places = np.empty((len(keys), *parts[0].planes.shape[1:]), np.float32), np.argsort(order)
        for part, own in zip(parts, np.split(places, np.cumsum([len(part.keys) for part in parts[:-1]])), strict=True):
            planes[own] = part.planes
        self.index = TileIndex(Tiles(recipe, keys[order], planes), list(layers), owners[order])
        self.layers, self.recipe, self.keys = layers, recipe, np.unique(keys)
        self.last_merged: tuple[BestOf, TileIndex] | None = None


class BestOf:
    """The strongest of some of a set's layers."""

    def __init__(self, layers: LayerSet, names: Collection[str]) -> None:
        self._set, self.ids, active = layers, layers.index.ids, set(names)
        supports = [
            (own.support_m if len(active) > 1 else 0) if name in active else -1 for name, own in layers.layers.items()
        ]
        self.support_m = np.array(supports, np.float32)

    def look_up(self, xy: Any) -> Found:
        """Many positions are answered from one merged map, with one read each rather than one a layer."""
        own = self._set
        if (last := own.last_merged) is None or last[0] is not self:
            is_many = len(getattr(xy, "shape", ())) == 2 and len(xy) >= _MERGING_SHARE * len(own.keys) * SIDE**2
            if len(own.layers) < 2 or not is_many:
                return own.index.look_up(xy, self.support_m)
            merged = Tiles.blank(own.recipe, own.keys)
            for centers, planes in merged.batches():
                planes[:, :3] = np.column_stack(own.index.look_up(centers, self.support_m))
            last = own.last_merged = self, TileMap(merged, list(own.layers)).index
        return last[1].look_up(xy)
