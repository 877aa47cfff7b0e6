"""A database's layers packed for look-ups, and the rule for the best server.

Most phones log only the cell that serves them, so a layer knows nothing of the ground where it lost. A layer
therefore competes only where its samples are about as near as any competitor's: otherwise its guess would
paper over a weak spot that another transmitter's samples show.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fastchan._backend import backend_for
from fastchan.maps.database.layer import Layer
from fastchan.maps.spatial import inputs
from fastchan.maps.spatial.resolution import Gaps


def _usual_gap(layer: Layer) -> float:
    """A distance from the layer's samples that places on its own routes rarely exceed."""
    xy = layer.grid.centers(layer.count)
    return 1.5 * float(np.quantile(Gaps(xy)(xy[:: len(xy) // 2000 + 1], rank=1), 0.95))


class Atlas:
    """`layers` are the given ones, in order of name, as views of the packed cells."""

    def __init__(self, layers: dict[str, Layer]) -> None:
        self.cells = np.empty((sum(layer.grid.size for layer in layers.values()), 3), np.float32)
        self.layers: dict[str, Layer] = {}
        self._rows, start = {}, 0
        for name, layer in sorted(layers.items()):
            cells = self.cells[start : start + layer.grid.size].reshape(*layer.grid.shape, 3)
            cells[..., 0], cells[..., 1] = layer.value_db, layer.std_db
            cells[..., 2] = ndimage.distance_transform_edt(layer.count == 0, layer.grid.resolution)
            self.layers[name] = Layer(layer.grid, cells[..., 0], cells[..., 1], layer.count, layer.model)
            self._rows[name] = *layer.grid.fields, start, _usual_gap(layer)
            start += layer.grid.size

    def table(self, names: Sequence[str]) -> NDArray[np.float64]:
        """The competitors, as `best` takes them."""
        return np.array([self._rows[name] for name in names], float)

    def best(
        self, xy: Any, table: NDArray[np.float64]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]:
        """The level, its standard deviation and the row of `table` that wins (or -1), at `xy` [n, 2] or [2]."""
        with backend_for() as backend:
            points = backend.array(xy, name="xy")
            points = inputs.positions(backend, points[None] if points.shape == (2,) else points)
            count = len(points)
            value, std, best = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count + 1, np.int64)
            best[count] = count
            backend.run("BestServer", points, count, table, len(table), self.cells, value, std, best, best[count:])
            if best[count] < count:
                inputs.refuse_row(backend, int(best[count]), points)
        return value, std, best[:count]
