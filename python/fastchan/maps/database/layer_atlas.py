"""Layers packed for look-ups, and the rule for the best of several.

Most phones log only the cell that serves them, so a layer knows nothing of the ground where it lost. A layer
therefore competes only where its samples are about as near as any competitor's: otherwise its guess would
paper over a weak spot that another transmitter's samples show.
"""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.database.atlas import Atlas
from fastchan.maps.database.layer import Layer, fit_all
from fastchan.maps.database.recipe import Recipe
from fastchan.maps.database.tiles import Tiles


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
        self._layers = layers

    def awake(self, names: Collection[str] | None = None) -> NDArray[np.float32]:
        """The `usual_gaps` that let only these layers compete, or all."""
        chosen = self._layers.keys() if names is None else set(names)
        if len(chosen) == 1:  # it has nothing to compete with
            return np.array([0 if name in chosen else -1 for name in self._layers], "f4")
        return np.array([layer.usual_gap_m if name in chosen else -1 for name, layer in self._layers.items()], "f4")


def best_of(layers: Mapping[str, Layer], recipe: Recipe) -> Tiles:
    """The layers as one map, with the planes of a served one."""
    atlas = LayerAtlas(layers, recipe)
    keys, awake = np.unique(np.concatenate([layer.tiles.keys for layer in layers.values()])), atlas.awake()
    tiles = Tiles.blank(recipe, keys)
    for centers, planes in tiles.batches():
        planes[:, 0], planes[:, 1], planes[:, 2] = atlas.look_up(centers, awake)
        planes[:, 3] = 1
    return tiles
