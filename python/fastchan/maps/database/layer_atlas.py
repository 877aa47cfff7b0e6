"""Layers packed for look-ups, and the rule for the best of several.

Most phones log only the cell that serves them, so a layer knows nothing of the ground where it lost. A layer
therefore competes only where its samples are about as near as any competitor's: otherwise its guess would
paper over a weak spot that another transmitter's samples show.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.database.atlas import Atlas, Found
from fastchan.maps.database.layer import Layer, fit_all
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.tiles import SIDE, Tiles

_MERGING_SHARE = 0.5  # positions for each cell of the map; merging takes about half as long a cell, in order


class LayerAtlas(Atlas):
    def __init__(self, layers: Mapping[str, Layer], recipe: Recipe) -> None:
        parts = [*fit_all(layers.values()), Tiles.blank(recipe, np.empty(0, np.int64))]
        keys = np.concatenate([part.keys for part in parts])
        owners = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part.keys) for part in parts])
        order = np.argsort(keys, kind="stable")
        planes, places = np.empty((len(keys), *parts[0].planes.shape[1:]), np.float32), np.argsort(order)
        for part, own in zip(parts, np.split(places, np.cumsum([len(part.keys) for part in parts[:-1]])), strict=True):
            planes[own] = part.planes
        super().__init__(Tiles(recipe, keys[order], planes), list(layers), owners[order])
        self._layers, self._recipe, self._keys = layers, recipe, np.unique(keys)
        self._last_merged: tuple[Any, Atlas] | None = None

    def merged(self, usual_gaps: NDArray[np.float32] | None) -> Tiles:
        """The best layer in each cell as one map, with the planes of a served one."""
        tiles = Tiles.blank(self._recipe, self._keys)
        for centers, planes in tiles.batches():
            planes[:, 0], planes[:, 1], planes[:, 2] = super().look_up(centers, usual_gaps)
            planes[:, 3] = 1
        return tiles

    def look_up(self, xy: Any, usual_gaps: NDArray[np.float32] | None = None) -> Found:
        """Many positions are answered from the `merged` map, with one read each rather than one a layer."""
        if (last := self._last_merged) is None or last[0] is not usual_gaps:
            is_many = len(getattr(xy, "shape", ())) == 2 and len(xy) >= _MERGING_SHARE * len(self._keys) * SIDE**2
            if len(self._layers) < 2 or not is_many:
                return super().look_up(xy, usual_gaps)
            last = self._last_merged = usual_gaps, Atlas(self.merged(usual_gaps), list(self._layers))
        return last[1].look_up(xy)

    @cached_property
    def all_awake(self) -> NDArray[np.float32]:
        return self.awake(self._layers)

    def awake(self, names: Collection[str]) -> NDArray[np.float32]:
        """The `usual_gaps` that let only these layers compete."""
        chosen = set(names)
        if len(chosen) == 1:  # it has nothing to compete with
            return np.array([0 if name in chosen else -1 for name in self._layers], "f4")
        return np.array([layer.usual_gap_m if name in chosen else -1 for name, layer in self._layers.items()], "f4")


def best_of(layers: Mapping[str, Layer], recipe: Recipe) -> Tiles:
    """The layers as one map, with the planes of a served one."""
    atlas = LayerAtlas(layers, recipe)
    return atlas.merged(atlas.all_awake)
