"""The served level of one network on one floor, and the layers of its transmitters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastchan.maps.database.atlas import Atlas
from fastchan.maps.database.layer import Layer
from fastchan.maps.database.layer_atlas import LayerAtlas, best_of
from fastchan.maps.database.phones import Phones
from fastchan.maps.database.tiles import Tiles


@dataclass(frozen=True, eq=False)
class ServedMap:
    """The planes of `tiles` are the level, its standard deviation, the likeliest server's place in `servers` (or -1),
    and the share of passes that had service."""

    tiles: Tiles
    servers: list[str]
    model: dict[str, Any]
    layers: dict[str, Layer]

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas(self.tiles, self.servers)

    @cached_property
    def phones(self) -> Phones:
        return Phones(**self.model.get("phones", {}))

    @cached_property
    def has_holes(self) -> bool:
        return bool((self.tiles.flat[:, 0] == -np.inf).any())

    def best_of(self, names: list[str]) -> Tiles:
        """The best of these layers, with the planes of the served level."""
        tiles = best_of({name: self.layers[name] for name in names}, self.tiles.recipe)
        for centers, planes in tiles.batches() if self.has_holes else ():
            planes[(self.atlas.look_up(centers)[0] == -np.inf) & np.isfinite(planes[:, 0])] = -np.inf, np.nan, -1, 0
        return tiles

    @cached_property
    def layer_atlas(self) -> LayerAtlas:
        return LayerAtlas(self.layers, self.tiles.recipe)

    def atlas_with(self, names: list[str]) -> LayerAtlas:
        """One that holds these layers. A lone one leaves the others unfitted."""
        if len(names) > 1:
            return self.layer_atlas
        return LayerAtlas({name: self.layers[name] for name in names}, self.tiles.recipe)
