"""A map packed for look-ups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import backend_for
from fastchan.maps.database.tiles import Tiles
from fastchan.maps.spatial import inputs

Found = tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]


def _directory(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """An open hash table, at most a quarter full, of (key, first, end) for each run of the sorted keys."""
    distinct, first, count = np.unique(keys, return_index=True, return_counts=True)
    table = np.zeros((4 << len(distinct).bit_length(), 3), np.int64)
    rows = np.column_stack([distinct, first, first + count])
    slots = (distinct.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).view(np.int64)
    while len(rows):
        slots %= len(table)
        free = table[slots, 2] == 0
        table[slots[free]] = rows[free]
        waiting = table[slots, 0] != rows[:, 0]
        rows, slots = rows[waiting], slots[waiting] + 1
    return table


class TileIndex:
    """One map whose third plane numbers `names`, or with `owners`, layers: each tile's number in `names`."""

    def __init__(self, tiles: Tiles, names: Sequence[str], owners: NDArray[np.int32] | None = None) -> None:
        self.ids, directory = np.array([*names, None], object), _directory(tiles.keys)
        x, y = tiles.recipe.origin
        self.struct = jobs.TiledMap(
            x_origin=x,
            y_origin=y,
            resolution=tiles.recipe.resolution,
            directory=directory,
            directory_size=len(directory),
            cells=tiles.planes,
            owners=owners,
        )

    def look_up(self, xy: Any, support_m: NDArray[np.float32] | None = None) -> Found:
        """The level, its standard deviation and the server's place in `ids` (or -1), at `xy` [n, 2] or [2]."""
        with backend_for() as backend:
            points = xy if hasattr(xy, "columns") else backend.array(xy, name="xy")
            points = inputs.positions(backend, points[None] if points.shape == (2,) else points)
            count = len(points)
            value, std, best = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count + 1, np.int64)
            best[count] = count
            backend.run(
                jobs.BestServer(
                    xy=points, count=count, map=self.struct, support_m=support_m, value=value, std=std, best=best
                )
            )
            if best[count] < count:
                inputs.refuse_row(backend, int(best[count]), points)
        return value, std, best[:count]
